"""Runs a circuit's integer program on samples, and finds those that have no proof or whose result is not the original's."""

import shlex
from collections.abc import Collection, Iterable

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import comparison, ranges
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.interpreter import Trace, encoded, interpret, interpret_stacked, samples_at_once
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import CannotFix, SurgeonError
from onnxsurgeon.model.data.stacks import Stack, joined
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder

UNCALIBRATED = "If such inputs are to be proved, add some to the data of `compile`, or state their --range."
KEEPS_NO_ORIGINAL = (
    "this folder is from an earlier release and keeps no original, so its results are not compared with one. "
    "Compile the model again"
)


def traces(folder: CircuitFolder, samples: Iterable[Tensors], keep: Collection[Tensor] = ()) -> list[Trace]:
    """Run the program on each sample. A trace holds the outputs, and the tensors in `keep`."""
    program = folder.program
    integers = [encoded(program, folder.schema.feeds(given).values()) for given in samples]
    return interpret(program, integers, {*program.outputs, *keep}, is_cut=len(folder.parts) > 1)


def screened(folder: CircuitFolder, samples: Stack) -> tuple[Stack, dict[int, SurgeonError]]:
    """Return the outputs of the samples that have a proof, and for each of the others the reason and what would help."""
    program, pieces, refused = folder.program, [], dict[int, SurgeonError]()
    for piece in samples.pieces(samples_at_once(program, program.outputs)):
        inputs = encoded(program, folder.schema.feeds(piece.arrays).values())
        found = interpret_stacked(program, len(piece), inputs, program.outputs, is_cut=len(folder.parts) > 1)
        for at, why in found.refusals.items():
            advice = UNCALIBRATED if at in found.uncalibrated else "Correct the input."
            refused[int(piece.numbers[at])] = CannotFix(why, advice)
        integers = np.hstack(
            [found.values[y].reshape(len(piece), -1) for y in program.outputs], dtype=np.int64
        )
        pieces.append(Stack(piece.numbers, ports.decoded(folder.manifest.outputs, integers)))
    for at, outlier in ranges.outliers(folder.ranges, folder.schema, samples).items():
        wider = shlex.quote(outlier.wider_range)
        refused[at] = CannotFix(str(outlier), f"To prove such inputs, compile with --range {wider}.")
    return joined(pieces).rows(~np.isin(samples.numbers, list(refused))), dict(sorted(refused.items()))


def published(folder: CircuitFolder, trace: Trace) -> Array:
    """Return the integers that a proof of this trace shows."""
    return flat([trace.values[y] for y in folder.program.outputs])


def mismatches(folder: CircuitFolder, samples: Stack, results: Stack) -> dict[int, str]:
    """Say how each of these results differs from that of the folder's original, where it does."""
    if not results:
        return {}
    answers = comparison.kept_answers(folder, samples.only(results.numbers), one_by_one=True)
    return comparison.compared(folder, results, answers).mismatches if answers else {}
