"""A compiled circuit, and the commands on it: `run`, `setup`, `prove` and `solidity`."""

import shlex
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import comparison, ranges
from onnxsurgeon.commands.commit import checked_opening
from onnxsurgeon.commands.results import Accuracy, accuracy, write_csv
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.constraints.noise import noise_reads_secrets
from onnxsurgeon.compiler.ir.interpreter import Trace, encoded, interpret
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.data.columns import Columns, labelled
from onnxsurgeon.model.data.datasets import Data, chosen, files_of
from onnxsurgeon.model.files.atomic import refuse_overwriting, require_place, scratch_folder, staged
from onnxsurgeon.options import StrPath
from onnxsurgeon.proving import ports
from onnxsurgeon.proving import srs as reference_string
from onnxsurgeon.proving.calldata import encoded as as_calldata
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.claim import sentences
from onnxsurgeon.proving.commitments import require_context
from onnxsurgeon.proving.folder import KEY, CircuitFolder
from onnxsurgeon.proving.forecast import Forecast, forecast
from onnxsurgeon.proving.formats import Source
from onnxsurgeon.proving.one_part import require_one_part
from onnxsurgeon.proving.prover import Binding, Prover
from onnxsurgeon.proving.solidity import Contracts, contracts
from onnxsurgeon.surgery.checks.fidelity import Answers, Fidelity

WITNESSES_AT_ONCE = 16  # the samples that `run --witness` holds in memory together
UNCALIBRATED = "If such inputs are to be proved, add some to the data of `compile`, or state their --range."
MISMATCH = (
    "Compile with a lower --tolerance. To prove the circuit's result all the same, give --allow-mismatch."
)
MAY_LEAK = (
    "this folder is from an earlier release, whose proofs of such a model can reveal a few of the input's values. "
    "Compile the model again"
)
KEEPS_NO_ORIGINAL = (
    "this folder is from an earlier release and keeps no original, so its results are not compared with one. "
    "Compile the model again"
)

# Is called with the forecast and the number of parts that are done: once before the work begins, and then after each part.
Watcher = Callable[[Forecast, int], object]


@dataclass(frozen=True)
class Run:
    """The results of `Circuit.run`. The dictionaries are keyed by the sample's index."""

    outputs: list[Tensors | None]  # for each sample; None for one that is refused
    refused: dict[int, str]  # why a sample has no proof
    fidelity: Fidelity | None  # None only for a folder that keeps no original
    accuracy: Accuracy | None  # None without `label`
    mismatches: dict[int, str]  # how a result that `prove` would refuse differs from the original's


def load(path: StrPath) -> "Circuit":
    """Open the circuit that `compile` wrote to a folder, and check that its files are whole."""
    return Circuit(Path(path))


class Circuit:
    """A compiled model, which can be run, set up and proved. `compile` and `load` return one.

    Its methods take `data` as a path, as arrays by input name, as one array for the only input, or with a
    tokenizer as a list of texts.
    """

    def __init__(self, path: Path) -> None:
        """Open the circuit folder at this path."""
        self._folder = folder = CircuitFolder.open(path)
        self._prover = Prover(folder)
        self._schema = folder.schema
        self.path = folder.path
        self.key_path = folder.path / KEY
        self.inputs = folder.schema.taken
        self.outputs = folder.manifest.outputs
        self.public_inputs = folder.manifest.public_inputs
        self.warnings: list[str] = []  # those of the last call

    @property
    def claim(self) -> list[str]:
        """What its proofs show and what they keep secret, as sentences."""
        return sentences(
            self._folder.manifest.terms, self.public_inputs, [x.input for x in self._schema.lookups]
        )

    @property
    def forecast(self) -> Forecast:
        """The time, memory and disk that a proof is expected to take on this machine."""
        with ExitStack() as stack:
            return forecast(self._folder, self._prover.workers(None, stack).count)

    def run(
        self,
        data: Data,
        *,
        tokenizer: StrPath | None = None,
        against: StrPath | onnx.ModelProto | None = None,
        witness: bool = False,
        label: str | None = None,
        output: StrPath | None = None,
    ) -> Run:
        """Compute exactly what the circuit will, and compare that with the original, or with the model `against`.

        With `witness`, ezkl must arrive at the same integers. `label` names a table's column of true answers,
        and `output` a CSV file for the results.
        """
        if output is not None:
            original = files_of(against) if isinstance(against, str | Path) else set()
            refuse_overwriting(Path(output), files_of(data) | self._folder.files | original, "-o")
        samples = self._read(data := labelled(data, label), tokenizer)
        traces = self._traces(samples, set())
        refused = {at: error.message for at, error in self._refusals(samples, traces).items()}
        published = {at: self._published(x) for at, x in enumerate(traces) if at not in refused}
        if witness:
            self._compare_witnesses(samples, published)
        results = {at: ports.decoded(self.outputs, integers) for at, integers in published.items()}
        accepted = {at: samples[at] for at in results}
        if against is None:
            answers = self._kept_answers(accepted)
        else:
            answers = comparison.answers_of(against, self._folder, accepted)
        answers = answers and answers.apart_from_padding(samples)
        compared = comparison.compared(self._folder, results, answers) if answers else None
        ours = self._spelt(results)
        theirs = self._spelt(answers.expected) if answers else None
        truths = Columns(data, self.inputs).truths() if label is not None else []
        batch = (len(truths) + samples.padding) // len(samples)
        done = Run(
            [samples.without_padding(at, ours[at]) if at in ours else None for at in range(len(samples))],
            refused,
            compared.fidelity if compared else None,
            accuracy(self.outputs, truths, ours, theirs, batch) if truths else None,
            compared.mismatches if compared else {},
        )
        if done.accuracy and (unknown := listed(done.accuracy.unknown_truths)):
            self.warnings.append(f"the model gives nothing like these truths: {unknown}")
        if output is not None:
            write_csv(Path(output), self.outputs, done.outputs, done.refused, done.mismatches)
        return done

    def setup(
        self,
        *,
        srs: StrPath | None = None,
        trial_srs: bool = False,
        cluster: str | None = None,
        watcher: Watcher | None = None,
    ) -> Path:
        """Make the keys, once for any number of proofs, and return the path of the verifier's key.

        By default ezkl downloads the public SRS. `srs` names a copy of it, and `trial_srs` makes one whose
        maker can forge proofs. `cluster` is the address of a Dask scheduler.
        """
        require_extra("ezkl", "ezkl")
        if srs is not None and trial_srs:
            raise BadInput("--srs and --trial-srs do not go together.", "Give only one of them.")
        prover = self._prover
        chosen = reference_string.choose(prover.home, prover.logrows, Path(srs) if srs else None, trial_srs)
        self.warnings = list(reference_string.remarks(chosen, prover.logrows, is_from_file=bool(srs)))
        with ExitStack() as stack:
            workers = prover.workers(cluster, stack)
            ahead = forecast(self._folder, workers.count, prover.templates_without_keys(chosen), proves=False)
            if not cluster:  # a cluster's keys go to its own disks
                ahead = ahead.fitting(self.path)
            _follow(prover.set_up(chosen, workers), ahead, 0, watcher)
        return self.key_path

    def prove(
        self,
        data: Data,
        output: StrPath | None = None,
        *,
        sample: int | None = None,
        tokenizer: StrPath | None = None,
        cluster: str | None = None,
        calldata: StrPath | None = None,
        context: str | None = None,
        opening: Source | None = None,
        allow_mismatch: bool = False,
        watcher: Watcher | None = None,
    ) -> dict[str, Any]:
        """Prove the outputs for one input, and return the proof as parsed JSON.

        With `output` the proof is written too, and a call that was interrupted resumes.

        The proof holds for its `context` alone. A circuit that commits to its input needs the `opening` that `commit`
        made. `calldata` names a file for the same proof as a call of the contract that `solidity` writes. A result with
        another label than the original's, or beyond the tolerance, is refused unless `allow_mismatch` is true.
        """
        require_extra("ezkl", "ezkl")
        prover = self._prover
        path = Path(output) if output else None
        used = (
            files_of(data)
            | self._folder.files
            | ({Path(opening)} if isinstance(opening, str | Path) else set())
        )
        if calldata:
            require_one_part(self._folder)
            refuse_overwriting(
                Path(calldata), used | {Path(x) for x in (output, tokenizer) if x}, "--calldata"
            )
            require_place(Path(calldata))
        given = chosen(self._read(data, tokenizer), sample)
        binding = self._binding(given, context, opening)
        (trace,) = self._traces([given], prover.needed_tensors)
        for refusal in self._refusals([given], [trace]).values():
            raise CannotFix(f"this input has no proof: {refusal.message}.", refusal.advice)
        self._require_match(given, trace, allow_mismatch)
        if any(map(noise_reads_secrets, self._folder.wirings)):
            self.warnings.append(MAY_LEAK)
        key, srs = prover.key_and_srs()
        checkpoint = Checkpoint()
        with ExitStack() as stack:
            if path:
                refuse_overwriting(path, used, "-o")
                require_place(path)
            workers = prover.workers(cluster, stack)
            if path and len(key.parts) > 1:
                secrets = flat([trace.values[x] for x in self._folder.program.inputs])
                checkpoint.keep_beside(path, key.digest.encode() + binding.subject + secrets.tobytes(), stack)
            new_keys = [] if cluster else prover.templates_without_keys(srs)
            ahead = forecast(self._folder, workers.count, new_keys, done=checkpoint.parts).fitting(self.path)
            _follow(
                prover.prove(trace, binding, srs, workers, checkpoint), ahead, len(checkpoint.parts), watcher
            )
            proof = prover.assemble(key, checkpoint, binding, self._published(trace))
            content = msgspec.json.encode(proof)
            if path:
                with staged(path) as draft:
                    draft.write_bytes(content + b"\n")
            if calldata:
                with staged(Path(calldata)) as draft:
                    draft.write_text(f"0x{as_calldata(proof, key).hex()}\n")
            checkpoint.discard()
        return dict(msgspec.json.decode(content))

    def solidity(self, folder: StrPath) -> Contracts:
        """Write contracts that verify this circuit's proofs on an EVM chain. It must be set up, and have one part."""
        require_extra("ezkl", "ezkl")
        require_one_part(self._folder)
        written = contracts(self._prover.verifier_key())
        written.write(Path(folder))
        self.warnings = written.warnings
        return written

    def _binding(self, sample: Tensors, context: str | None, opening: Source | None) -> Binding:
        require_context(context)
        if (terms := self._folder.manifest.terms) is None and context is not None:
            message = "this folder is from an earlier release, whose proofs have no context."
            raise BadInput(message, "Compile the model again.")
        return Binding(context, checked_opening(opening, terms.record if terms else None, sample))

    def _read(self, data: Data, tokenizer: StrPath | None) -> Samples:
        samples, self.warnings = self._schema.read(data, str(tokenizer) if tokenizer else None, lenient=True)
        return samples

    def _traces(self, samples: Sequence[Tensors], keep: set[Tensor]) -> list[Trace]:
        program = self._folder.program
        integers = [encoded(program, self._schema.feeds(given).values()) for given in samples]
        return interpret(program, integers, {*program.outputs, *keep}, is_cut=len(self._folder.parts) > 1)

    def _published(self, trace: Trace) -> Array:
        return flat([trace.values[y] for y in self._folder.program.outputs])

    def _compare_witnesses(self, samples: Sequence[Tensors], published: dict[int, Array]) -> None:
        require_extra("ezkl", "ezkl")
        numbers = list(published)
        with scratch_folder() as scratch:
            for first in range(0, len(numbers), WITNESSES_AT_ONCE):
                batch = numbers[first : first + WITNESSES_AT_ONCE]
                traces = self._traces([samples[at] for at in batch], self._prover.needed_tensors)
                for at, integers in zip(batch, self._prover.outputs_in_ezkl(traces, scratch), strict=True):
                    if not np.array_equal(integers, published[at]):
                        raise CannotFix(
                            f"ezkl's witness differs on sample {at}.",
                            "This is a fault of onnxsurgeon; please report it.",
                        )

    def _spelt(self, results: dict[int, Tensors]) -> dict[int, Tensors]:
        return {at: ports.spelt(self.outputs, found) for at, found in results.items()}

    def _refusals(self, samples: Sequence[Tensors], traces: Sequence[Trace]) -> dict[int, CannotFix]:
        """For each sample that has no proof, return the reason and what would help."""
        found = {
            at: CannotFix(x.refusal, UNCALIBRATED if x.is_uncalibrated else "Correct the input.")
            for at, x in enumerate(traces)
            if x.refusal
        }
        for at, outlier in ranges.outliers(self._folder.ranges, self._schema, samples).items():
            wider = shlex.quote(outlier.wider_range)
            found[at] = CannotFix(str(outlier), f"To prove such inputs, compile with --range {wider}.")
        return dict(sorted(found.items()))

    def _kept_answers(self, samples: Mapping[int, Tensors]) -> Answers | None:
        if (answers := comparison.kept_answers(self._folder, samples)) is None:
            self.warnings.append(KEEPS_NO_ORIGINAL)
        return answers

    def _require_match(self, sample: Tensors, trace: Trace, allow_mismatch: bool) -> None:
        answers = self._kept_answers({0: sample})
        if not answers:
            return
        results = {0: ports.decoded(self.outputs, self._published(trace))}
        for mismatch in comparison.compared(self._folder, results, answers).mismatches.values():
            if not allow_mismatch:
                raise CannotFix(
                    f"the circuit's result for this input is not the original's: {mismatch}.", MISMATCH
                )
            self.warnings.append(f"the proved result is not the original's: {mismatch}")


def _follow(work: Generator[int], ahead: Forecast, done: int, watcher: Watcher | None) -> None:
    tell = watcher or (lambda ahead, done: None)
    tell(ahead, done)
    with closing(work):  # which stops the workers
        for count, _ in enumerate(work, start=done + 1):
            tell(ahead, count)
