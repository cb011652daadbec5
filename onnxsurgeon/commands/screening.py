"""Runs a circuit's integer program on samples, and finds those that have no proof or whose result is not the original's."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import comparison, ranges
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.interpreter import Trace, encoded, interpret
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import CannotFix, SurgeonError
from onnxsurgeon.model.data.batches import Samples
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


def screened(folder: CircuitFolder, samples: Samples) -> tuple[dict[int, Trace], dict[int, SurgeonError]]:
    """Return the traces of the samples that have a proof, and why each of the others has none."""
    present = samples.present
    numbers, given = list(present), list(present.values())
    own = traces(folder, given)
    refused: dict[int, SurgeonError] = {numbers[at]: why for at, why in refusals(folder, given, own).items()}
    accepted = {at: trace for at, trace in zip(numbers, own) if at not in refused}
    return accepted, dict(sorted({**refused, **samples.faults}.items()))


def published(folder: CircuitFolder, trace: Trace) -> Array:
    """Return the integers that a proof of this trace shows."""
    return flat([trace.values[y] for y in folder.program.outputs])


def refusals(folder: CircuitFolder, samples: Sequence[Tensors], own: Sequence[Trace]) -> dict[int, CannotFix]:
    """For each sample that has no proof, return the reason and what would help. `own` holds their traces."""
    found = {
        at: CannotFix(x.refusal, UNCALIBRATED if x.is_uncalibrated else "Correct the input.")
        for at, x in enumerate(own)
        if x.refusal
    }
    for at, outlier in ranges.outliers(folder.ranges, folder.schema, samples).items():
        wider = shlex.quote(outlier.wider_range)
        found[at] = CannotFix(str(outlier), f"To prove such inputs, compile with --range {wider}.")
    return dict(sorted(found.items()))


def mismatches(folder: CircuitFolder, samples: Sequence[Tensors], own: Mapping[int, Trace]) -> dict[int, str]:
    """Say how the result of each of these traces differs from that of the folder's original, where it does."""
    if not own or not (answers := comparison.kept_answers(folder, {at: samples[at] for at in own})):
        return {}
    results = {at: ports.decoded(folder.manifest.outputs, published(folder, x)) for at, x in own.items()}
    return comparison.compared(folder, results, answers).mismatches
