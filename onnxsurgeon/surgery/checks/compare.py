"""What it means for two results to match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.prover import Witness
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import shape_text
from onnxsurgeon.model.graph.values import Array

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Agreement:
    """The outcome of a comparison.

    `mismatch` describes a difference beyond the tolerance, and is None if there is none.
    """

    error: float  # the largest difference in a float output, as a share of that output's largest magnitude
    mismatch: str | None
    same_winner: float | None


def compare(
    got: Sequence[Tensors],
    expected: Sequence[Tensors],
    tolerance: float,
    ignored: Sequence[Mapping[str, Array]] = (),
    floors: Mapping[str, float] | None = None,
) -> Agreement:
    """Compare results sample by sample. Integers must be equal, and floats within the tolerance.

    The tolerance is relative to an output's largest magnitude, or to its entry in `floors` if that is larger.
    `ignored` marks, for each sample and output, the elements that have no meaning.
    """
    worst = 0.0
    mismatch = None
    winners = []
    for index, (results, references) in enumerate(zip(got, expected, strict=True)):
        for name, reference in references.items():
            value = np.asarray(results[name])
            if value.shape != reference.shape:
                return Agreement(
                    np.inf, f"{name} is {shape_text(value.shape)}, not {shape_text(reference.shape)}", None
                )
            left_out = ignored[index].get(name) if ignored else None
            if "logits" in name and reference.ndim > 1 and reference.shape[-1] > 1:
                same = value.argmax(-1) == reference.argmax(-1)
                winners.append(same.ravel() if left_out is None else same[~left_out.any(-1)])
            if left_out is not None:
                value, reference = value[~left_out], reference[~left_out]
            if reference.dtype.kind in "biuOU":
                if differing := int(np.count_nonzero(value != reference)):
                    mismatch = (
                        mismatch or f"{name} differs in {differing:,} of its {reference.size:,} elements"
                    )
            elif (error := relative_error(value, reference, (floors or {}).get(name, 0))) > worst:
                worst = error
                if error > tolerance:
                    mismatch = (
                        f"{name} is off by {error:.2g} of its largest magnitude, and the limit is {tolerance:.2g}"
                        if np.isfinite(error)
                        else f"{name} differs where one of the two is NaN, infinite or all 0"
                    )
    votes = np.concatenate(winners) if winners else np.zeros(0)
    return Agreement(worst, mismatch, float(votes.mean()) if votes.size else None)


def shaped_like(witnesses: Sequence[Witness], expected: Sequence[Tensors]) -> list[Tensors]:
    """Give ezkl's outputs, which are flat and unnamed, the names and shapes of the expected ones."""
    return [
        {
            name: y.reshape(like.shape) if y.size == like.size else y
            for y, (name, like) in zip(found.outputs, results.items())
        }
        for found, results in zip(witnesses, expected, strict=True)
    ]


def witness_agreement(
    witnesses: Sequence[Witness], expected: Sequence[Tensors], tolerance: float
) -> Agreement:
    """Compare the outputs in ezkl's witnesses with the expected results."""
    return compare(shaped_like(witnesses, expected), expected, tolerance)


def relative_error(value: Array, reference: Array, floor: float = 0) -> float:
    """Return the largest difference, divided by the reference's largest magnitude or by `floor` if that is
    larger.

    The error is infinite unless both have the same NaNs and infinities.
    """
    wide = np.result_type(reference.dtype, np.float32)
    value = value.astype(np.result_type(value.dtype, wide), copy=False)
    reference = reference.astype(wide, copy=False)
    if not (finite := np.isfinite(reference)).all():
        if not np.array_equal(value[~finite], reference[~finite], equal_nan=True):
            return np.inf
        value, reference = value[finite], reference[finite]
    difference = np.abs(value - reference).max(initial=0)
    largest = max(float(np.abs(reference).max(initial=0)), floor)
    if difference == 0:
        return 0.0
    return float(difference / largest) if largest and np.isfinite(difference) else np.inf
