"""A compiled circuit, and the commands on it: `run`, `setup`, `prove` and `solidity`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

import msgspec
import numpy as np
import onnx

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import comparison, ranges, screening
from onnxsurgeon.commands.prove import Request, as_file, prove_one
from onnxsurgeon.commands.prove_all import Proofs, prove_all
from onnxsurgeon.commands.results import Accuracy, accuracy, as_classes, batch_of, write_csv
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.model.data.batches import Listing, Samples, Wanted
from onnxsurgeon.model.data.datasets import Data, chosen, files_of, labelled
from onnxsurgeon.model.data.images import image_files, is_images
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.data.truths import truths_of
from onnxsurgeon.model.files.atomic import refuse_overwriting, scratch_folder
from onnxsurgeon.options import StrPath
from onnxsurgeon.proving import ports
from onnxsurgeon.proving import srs as reference_string
from onnxsurgeon.proving.claim import sentences
from onnxsurgeon.proving.folder import KEY, CircuitFolder
from onnxsurgeon.proving.forecast import Forecast, Watcher, follow, forecast
from onnxsurgeon.proving.formats import Source
from onnxsurgeon.proving.one_part import require_one_part
from onnxsurgeon.proving.prover import Prover
from onnxsurgeon.proving.solidity import Contracts, contracts
from onnxsurgeon.surgery.checks.fidelity import Fidelity

WITNESSES_AT_ONCE = 16  # the samples that `run --witness` holds in memory together


@dataclass(frozen=True)
class Run:
    """The results of `Circuit.run`. The dictionaries are keyed by the sample's index."""

    outputs: Sequence[Tensors | None]  # for each sample; None for one that is refused
    refused: dict[int, str]  # why a sample has no proof
    fidelity: Fidelity | None  # None only for a folder that keeps no original
    accuracy: Accuracy | None  # None without `label`
    mismatches: dict[int, str]  # how a result that `prove` would refuse differs from the original's
    errors: Array  # each sample's largest error by the measure of --tolerance, or NaN if it was not compared
    tolerance: float | None  # the largest error that `prove` accepts; None for a folder that records none
    outliers: dict[str, int]  # how many samples leave the range of each column, the commonest first
    unreadable: list[int]  # the refused samples whose values could not be read
    files: list[Path]  # the images in their order, if the data is images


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

        With `witness`, ezkl must arrive at the same integers. `label` names the column or array of true answers,
        and `output` a CSV file for the results.
        """
        data = labelled(data, label)
        if output is not None:
            original = files_of(against) if isinstance(against, str | Path) else set()
            refuse_overwriting(Path(output), files_of(data) | self._folder.files | original, "-o")
        samples = self._read(data, tokenizer, Wanted(goes_on=True))
        truths, files = truths_of(data, self.inputs), image_files(data) if is_images(data) else []
        data.parsed.clear()  # A large table's cells take far more memory than its numbers.
        screened = screening.screened(self._folder, samples.stacked)
        results, refusals = screened.results, screened.refusals | samples.faults
        accepted = samples.stacked.only(results.numbers)
        if witness:
            self._compare_witnesses(accepted, screened.integers)
        if against is None:
            answers = comparison.kept_answers(self._folder, accepted)
        else:
            answers = comparison.answers_of(against, self._folder, accepted)
        if answers is None:
            self.warnings.append(screening.KEEPS_NO_ORIGINAL)
        answers = answers and answers.apart_from_padding(samples)
        compared = comparison.compared(self._folder, results, answers) if answers else None
        ours = self._spelt(results)
        theirs = self._spelt(answers.expected) if answers else None
        if files and truths:
            truths = as_classes(self.outputs, truths, self.warnings)
        batch, errors = batch_of(truths, samples), np.full(len(samples), np.nan)
        if answers and compared:
            errors[answers.expected.numbers] = compared.errors

        def outputs_of(at: int) -> Tensors | None:
            return samples.without_padding(at, ours[at]) if at in ours else None

        done = Run(
            outputs=Listing(len(samples), outputs_of),
            refused={at: x.message.removesuffix(".") for at, x in sorted(refusals.items())},
            fidelity=compared.fidelity if compared else None,
            accuracy=accuracy(self.outputs, truths, ours, theirs, batch) if truths else None,
            mismatches=compared.mismatches if compared else {},
            errors=errors,
            tolerance=self._folder.tolerance.share if self._folder.tolerance else None,
            outliers=ranges.outlier_counts(self._folder.ranges, self._schema, samples.stacked),
            unreadable=list(samples.faults),
            files=files,
        )
        if done.accuracy and (unknown := listed(done.accuracy.unknown_truths)):
            self.warnings.append(f"the model gives nothing like these truths: {unknown}")
        if output is not None:
            write_csv(Path(output), self.outputs, samples, ours, done.refused, done.mismatches, files)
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
        self.warnings = prover.repair()
        chosen = reference_string.choose(prover.home, prover.logrows, Path(srs) if srs else None, trial_srs)
        self.warnings += reference_string.remarks(chosen, prover.logrows, is_from_file=bool(srs))
        with ExitStack() as stack:
            workers = prover.workers(cluster, stack)
            ahead = forecast(self._folder, workers.count, prover.templates_without_keys(chosen), proves=False)
            if not cluster:  # a cluster's keys go to its own disks
                ahead = ahead.fitting(self.path)
            follow(prover.set_up(chosen, workers), ahead, 0, watcher)
        return self.key_path

    @overload
    def prove(
        self, data: Data, output: StrPath | None = None, *, all: Literal[False] = False, **options: Any
    ) -> dict[str, Any]: ...

    @overload
    def prove(self, data: Data, output: StrPath, *, all: Literal[True], **options: Any) -> Proofs: ...

    @overload
    def prove(self, data: Data, output: StrPath, *, all: bool, **options: Any) -> dict[str, Any] | Proofs: ...

    def prove(  # type: ignore[misc]  # the overloads leave its other keywords unnamed
        self,
        data: Data,
        output: StrPath | None = None,
        *,
        sample: int | None = None,
        all: bool = False,
        tokenizer: StrPath | None = None,
        cluster: str | None = None,
        calldata: StrPath | None = None,
        context: str | None = None,
        opening: Source | None = None,
        allow_mismatch: bool = False,
        watcher: Watcher | None = None,
    ) -> dict[str, Any] | Proofs:
        """Prove the outputs for one input, and return the proof as parsed JSON.

        With `output` the proof is written too, and a call that was interrupted resumes.

        The proof holds for its `context` alone. A circuit that commits to its input needs the `opening` that `commit`
        made. `calldata` names a file for the same proof as a call of the contract that `solidity` writes. A result with
        another label than the original's, or beyond the tolerance, is refused unless `allow_mismatch` is true.

        With `all`, sample N is proved to N.json in the folder `output`, unless its proof is there already. `opening`
        is then a folder of such files too. A refused sample raises no error, but is named in the result.
        """
        require_extra("ezkl", "ezkl")
        if all and (sample is not None or calldata):
            flag = "--calldata" if calldata else "--sample"
            raise BadInput(f"--all and {flag} do not go together.", f"Give {flag} for one proof at a time.")
        data = labelled(data)
        samples = self._read(data, tokenizer, Wanted(sample, goes_on=all))
        read = {Path(x) for x in (opening, tokenizer) if isinstance(x, str | os.PathLike)}
        used = files_of(data) | self._folder.files | read
        request = Request(
            self._folder, self._prover, used, context, cluster, allow_mismatch, watcher, self.warnings
        )
        path, calldata_path = (Path(x) if x else None for x in (output, calldata))
        if not all:
            proof = prove_one(request, chosen(samples, sample), opening, path, calldata_path)
            return dict(msgspec.json.decode(as_file(proof)))
        if path is None:
            raise BadInput("`all` needs a folder for the proofs.", "Give one as output=.")
        return prove_all(request, samples, opening, path)

    def solidity(self, folder: StrPath) -> Contracts:
        """Write contracts that verify this circuit's proofs on an EVM chain. It must be set up, and have one part."""
        require_extra("ezkl", "ezkl")
        require_one_part(self._folder)
        written = contracts(self._prover.verifier_key())
        written.write(Path(folder))
        self.warnings = written.warnings
        return written

    def _read(self, data: Data, tokenizer: StrPath | None, wanted: Wanted) -> Samples:
        samples, self.warnings = self._schema.read(data, str(tokenizer) if tokenizer else None, True, wanted)
        return samples

    def _compare_witnesses(self, samples: Stack, integers: Array) -> None:
        """Require that ezkl publishes these integers, which have a row for each sample."""
        require_extra("ezkl", "ezkl")
        rows = iter(integers)
        with scratch_folder() as scratch:
            for batch in samples.pieces(WITNESSES_AT_ONCE):
                traces = screening.screened(self._folder, batch, self._prover.needed_tensors).traces
                theirs = self._prover.outputs_in_ezkl(list(traces.values()), scratch)
                for at, published in zip(batch, theirs, strict=True):
                    if not np.array_equal(published, next(rows)):
                        raise CannotFix(
                            f"ezkl's witness differs on sample {at}.",
                            "This is a fault of onnxsurgeon; please report it.",
                        )

    def _spelt(self, results: Stack) -> Stack:
        return Stack(results.numbers, ports.spelt(self.outputs, results.arrays)) if results else results
