"""Says where a proof's predicted time goes, and what public weights would save."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import assert_never

from onnxsurgeon.compiler.constraints.cost import SECONDS, CostModel
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.partition.challenging import challenge
from onnxsurgeon.compiler.partition.parts import Plan
from onnxsurgeon.compiler.partition.planner import USABLE_SHARE
from onnxsurgeon.compiler.partition.segments import TYPICAL_FILL
from onnxsurgeon.surgery.target.profile import layer_named

FIRST_LAYER = "(first)"
OUTPUTS = "(outputs)"  # The layer and the kind of a part that only publishes or hashes.


@dataclass(frozen=True)
class TimeProfile:
    """The predicted CPU seconds of a proof. Each of the two mappings adds up to `seconds`."""

    seconds: float
    parts: int
    by_layer: dict[str, float]  # In the model's order.
    by_kind: dict[str, float]  # The dearest first.
    with_public_weights: float | None = None  # A rough estimate, where it is at most half of `seconds`.


def time_profile(plan: Plan) -> TimeProfile:
    """Share out each part's time among its tensors, by their estimated sizes. Links and idle rows are thus spread too."""
    by_layer, by_kind = defaultdict[str, float](float), defaultdict[str, float](float)
    layer = FIRST_LAYER
    for x, seconds in _shares(plan):
        layer = (layer_named([x.origin]) or layer) if x else OUTPUTS
        by_layer[layer] += seconds
        by_kind[_kind(x) if x else OUTPUTS] += seconds
    dearest_first = sorted(by_kind.items(), key=lambda pair: -pair[1])
    return TimeProfile(plan.seconds, len(plan.parts), dict(by_layer), dict(dearest_first))


def seconds_with_public_weights(program: Program, limb: int, memory: float) -> float | None:
    """Estimate a proof of an uncut program if its constants were public, as so many typical parts.

    Returns None if the memory holds no typical part.
    """
    model = CostModel(limb, limb + 1, memory * USABLE_SHARE)
    if not model.full_part.size:
        return None
    public = program.changed(lambda x: {"is_public": x.op == "constant"})
    size = model.size_of(challenge(public, model))
    return model.seconds(model.full_part) * size / (TYPICAL_FILL * model.full_part.size)


def _shares(plan: Plan) -> Iterator[tuple[Tensor | None, float]]:
    model = CostModel(plan.recipe.limb, plan.recipe.logrows, plan.recipe.memory)
    alike: dict[Hashable, Tensor] = {}  # The tiles and the slices of one tensor are measured only once.
    for part in plan.parts:
        keys = (
            (x.op, x.origin, x.shift, x.width, x.shape, *(y.shape for y in x.operands)) for x in part.computed
        )
        sizes = [model.computing(x).size for x in map(alike.setdefault, keys, part.computed)]
        if total := sum(sizes):
            yield from zip(part.computed, (SECONDS.of(part.layout) * size / total for size in sizes))
        else:
            yield None, SECONDS.of(part.layout)


def _kind(x: Tensor) -> str:
    match x.op:
        case "linear" | "affine" | "sums":
            return "weights"
        case "matmul":
            return "products"
        case "shift":
            return "roundings"
        case "lookup":
            return "tables"
        case "maximum":
            return "maxima"
        case "norm" | "root" | "quotient":
            return "roots, quotients"
        case "input" | "within":
            return "ranges"
        case "add" | "sub" | "mul" | "sum" | "constant" | "take":
            return "arithmetic"
    assert_never(x.op)
