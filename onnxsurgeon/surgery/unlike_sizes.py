"""Tells from a model's constants that ezkl's one scale will not do for all of its numbers."""

from collections.abc import Iterator

import numpy as np

from onnxsurgeon.model.analysis import features
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.traits import Trait, having
from onnxsurgeon.model.graph.values import is_constant, is_float, is_large, made_by, operands, rank, upstream
from onnxsurgeon.surgery.model import StaticModel

WIDEST_RATIO = 2**10  # beyond it, the small feature has a few bits left where the large one fits two legs
LARGEST_OUTPUT = 2**14  # two legs hold no more at the default scale, once a product has doubled it
SUMMING = (*having(Trait.MOVES), "Add", "Cast", "Concat", "ReduceSum")
ADVICE = "One scale serves such numbers badly; `onnxsurgeon compile` gives each its own"


def warnings(model: StaticModel) -> Iterator[str]:
    """Warn of features that differ greatly in size, or of a very large output.

    Call this before any rule has moved a constant.
    """
    numbers = {x.name for x in model.original_inputs if x.role is Role.NUMBERS}
    found = [
        (float(size), f"{name}[{at}]" if len(own) > 1 else name)
        for name, x in model.inputs.items()
        if name in numbers and is_float(x) and rank(x) <= 2
        for own in [features.sizes(x)]
        for at, size in enumerate(own)
        if size
    ]
    if found and max(found)[0] > WIDEST_RATIO * min(found)[0]:
        (small, first), (large, second) = min(found), max(found)
        yield f"the features differ in size: {second} is near {large:.2g}, and {first} near {small:.2g}. {ADVICE}"
    elif large_outputs := [
        (peak, name) for name in model.outputs if (peak := _offset(model, name)) > LARGEST_OUTPUT
    ]:
        yield "{1} reaches about {0:,.0f}. ".format(*max(large_outputs)) + ADVICE


def _offset(model: StaticModel, name: str) -> float:
    """The largest constant that is added to an output, or looked up for it."""
    nodes = upstream([model.outputs[name]], lambda x: not (is_float(x) and made_by(x, *SUMMING)))
    constants = (
        x for node in nodes for x in operands(node) if is_constant(x) and is_float(x) and not is_large(x)
    )
    peaks = (float(np.abs(array(x)).max(initial=0)) for x in constants)
    return max((peak for peak in peaks if peak < 2**40), default=0.0)  # the rest are a mask's fills
