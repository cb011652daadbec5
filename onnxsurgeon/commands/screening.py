"""Runs a circuit's integer program on samples, and finds those that have no proof or whose result is not the original's."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.commands import comparison, ranges
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.interpreter import Trace, encoded, interpret_stacked, samples_at_once
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import CannotFix, SurgeonError
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder

UNCALIBRATED = "If such inputs are to be proved, add some to the data of `compile`, or state their --range."
KEEPS_NO_ORIGINAL = (
    "this folder is from an earlier release and keeps no original, so its results are not compared with one. "
    "Compile the model again"
)


@dataclass(frozen=True)
class Screened:
    """The samples that have a proof, with their outputs, and for each of the others the reason and what would help."""

    results: Stack
    integers: Array  # a row for each of the results, as its proof would publish it
    traces: dict[int, Trace]  # by the sample's number, and only if tensors were to be kept
    refusals: dict[int, SurgeonError]


def screened(folder: CircuitFolder, samples: Stack, keep: Collection[Tensor] | None = None) -> Screened:
    """Run the program on the samples. With `keep`, each also gets a trace of those tensors and of the outputs."""
    program, kept = folder.program, {*folder.program.outputs, *(keep or ())}
    rows = [np.zeros((0, sum(y.size for y in program.outputs)), np.int64)]
    traces, refusals = dict[int, Trace](), dict[int, SurgeonError]()
    for piece in samples.pieces(samples_at_once(program, kept)):
        inputs = encoded(program, folder.schema.feeds(piece.arrays).values())
        found = interpret_stacked(program, len(piece), inputs, kept, is_cut=len(folder.parts) > 1)
        for at, why in found.refusals.items():
            advice = UNCALIBRATED if at in found.uncalibrated else "Correct the input."
            refusals[int(piece.numbers[at])] = CannotFix(why, advice)
        rows.append(
            np.hstack([found.values[y].reshape(len(piece), -1) for y in program.outputs], dtype=np.int64)
        )
        if keep is not None:
            traces |= {number: found[at] for at, number in enumerate(piece)}
    for at, outlier in ranges.outliers(folder.ranges, folder.schema, samples).items():
        wider = shlex.quote(outlier.wider_range)
        refusals[at] = CannotFix(str(outlier), f"To prove such inputs, compile with --range {wider}.")
    has_proof = ~np.isin(samples.numbers, list(refusals))
    integers = np.vstack(rows)[has_proof]
    results = Stack(samples.numbers[has_proof], ports.decoded(folder.manifest.outputs, integers))
    return Screened(results, integers, traces, dict(sorted(refusals.items())))


def published(folder: CircuitFolder, trace: Trace) -> Array:
    """Return the integers that a proof of this trace shows."""
    return flat([trace.values[y] for y in folder.program.outputs])


def mismatches(folder: CircuitFolder, samples: Stack, results: Stack) -> dict[int, str]:
    """Say how each of these results differs from that of the folder's original, where it does."""
    if not results:
        return {}
    answers = comparison.kept_answers(folder, samples.only(results.numbers), one_by_one=True)
    return comparison.compared(folder, results, answers).mismatches if answers else {}
