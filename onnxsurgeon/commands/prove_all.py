"""`prove --all`: prove each sample of a data set into a folder, and keep the proofs there that are still good."""

import secrets
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from onnxsurgeon.commands import screening
from onnxsurgeon.commands.prove import MISMATCH, Request, as_file, folder_warnings, subject
from onnxsurgeon.compiler.ir.interpreter import Trace
from onnxsurgeon.errors import BadInput, Rejected, counted, listed
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.files.atomic import refuse_overwriting
from onnxsurgeon.proving import proof_folder
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.forecast import follow, forecast
from onnxsurgeon.proving.formats import Source
from onnxsurgeon.proving.proof_folder import ProofFolder, file_of
from onnxsurgeon.proving.prover import Binding
from onnxsurgeon.proving.verifier import verify_with
from onnxsurgeon.proving.workers import Workers

SAMPLES_PER_WORKER = 32  # of a circuit of one part, whose traces are held in memory together
CANNOT_RESUME = (
    "the secret by which proofs are recognised cannot be kept, so another run will prove every sample again. "
    "Set XDG_STATE_HOME to a private folder that you can write to"
)


@dataclass(frozen=True)
class Proofs:
    """The results of `Circuit.prove` with `all`, by the sample's index. It is true only if no sample was refused."""

    paths: dict[int, Path]  # the proof of each sample that has one
    skipped: list[int]  # the samples among those whose proofs were there already
    refused: dict[int, str]  # why each of the others has no proof, and what would help

    def __bool__(self) -> bool:
        return not self.refused


def prove_all(request: Request, samples: Samples, openings: Source | None, path: Path) -> Proofs:
    """Prove each sample that can be proved into the folder at `path`. `openings` is a folder too."""
    openings = _folder_of_openings(request, openings, path)
    for earlier in proof_folder.numbered_files(path).values():
        refuse_overwriting(earlier, request.used, "-o")
    run = _Run(request, samples)
    run.screen(openings)
    if (secret := proof_folder.users_secret()) is None:
        request.warnings.append(CANNOT_RESUME)
    with ExitStack() as stack:
        workers = request.prover.workers(request.cluster, stack)
        proofs = ProofFolder.open(path, secret or secrets.token_bytes(), stack)
        skipped = [at for at in run.bindings if run.has_proof(at, proofs)]
        if renamed := proofs.keep_only(set(skipped)):
            request.warnings.append(
                f"set aside {counted(len(renamed), 'file')} that {path} held for another input, key or context, "
                f"or that cannot be vouched for: {listed((x.name for x in renamed), 3)}"
            )
        if missing := sorted(run.bindings.keys() - skipped):
            run.prove(missing, workers, proofs)
    return Proofs({at: file_of(path, at) for at in run.bindings}, skipped, dict(sorted(run.refused.items())))


def _folder_of_openings(request: Request, given: Source | None, output: Path) -> Path | None:
    terms = request.folder.manifest.terms
    if terms is None or terms.record is None:
        request.binding({}, given)  # which refuses a needless opening
        return None
    if given is None or isinstance(given, bytes | dict) or not Path(given).is_dir():
        raise BadInput(
            "this circuit's proofs show a commitment, so --all needs a folder with an opening for each sample.",
            "Write each with `onnxsurgeon commit --sample N -o FOLDER/N.json`, and give --opening FOLDER.",
        )
    if Path(given).resolve().is_relative_to(output.resolve()):
        raise BadInput(f"the secret openings would be among the proofs in {output}.", "Choose another -o.")
    return Path(given)


class _Run:
    """The samples on their way to proofs. After `screen`, each is either in `bindings` or in `refused`."""

    def __init__(self, request: Request, samples: Samples) -> None:
        self._request = request
        self._folder = request.folder
        self._prover = request.prover
        self._samples = samples
        self._key, self._srs = request.prover.key_and_srs()
        self._model = self._key.digest
        self.bindings: dict[int, Binding] = {}
        self.refused: dict[int, str] = {}

    def screen(self, openings: Path | None) -> None:
        """Refuse each sample that `prove` would refuse by itself. The original is loaded once for all of them."""
        request, samples = self._request, self._samples
        screened = screening.screened(self._folder, samples.stacked)
        in_range, refusals = screened.results, screened.refusals | samples.faults
        self.refused = {at: f"{why.message.removesuffix('.')}. {why.advice}" for at, why in refusals.items()}
        for at, mismatch in screening.mismatches(self._folder, samples.stacked, in_range).items():
            if request.allow_mismatch:
                request.warnings.append(f"the result of sample {at} is not the original's: {mismatch}")
            else:
                self.refused[at] = f"the circuit's result is not the original's: {mismatch}. {MISMATCH}"
        for at in sorted(in_range.keys() - self.refused.keys()):
            try:
                self.bindings[at] = request.binding(samples[at], openings and file_of(openings, at))
            except (BadInput, Rejected) as error:
                self.refused[at] = f"{error.message} {error.advice}"
        request.warnings.extend(folder_warnings(self._folder))

    def has_proof(self, at: int, proofs: ProofFolder) -> bool:
        """Tell whether the folder holds a proof that was made for this very sample, key and binding, and verifies."""
        if (content := proofs.stored(at, self._subject(at))) is None:
            return False
        try:
            verify_with(self._key, content, True, self._request.context, None)
        except Rejected:
            return False
        return True

    def prove(self, numbers: list[int], workers: Workers, proofs: ProofFolder) -> None:
        """Prove these samples, and add each proof to the folder as soon as it is done."""
        new_keys = [] if self._request.cluster else self._prover.templates_without_keys(self._srs)
        ahead = forecast(self._folder, workers.count, new_keys, proofs=len(numbers)).fitting(proofs.path)
        way = self._side_by_side if len(self._key.parts) == 1 else self._in_turn
        follow(way(numbers, workers, proofs), ahead, 0, self._request.watcher)

    def _side_by_side(self, numbers: list[int], workers: Workers, proofs: ProofFolder) -> Generator[int]:
        step = SAMPLES_PER_WORKER * workers.count
        for group in (numbers[first : first + step] for first in range(0, len(numbers), step)):
            jobs = {at: (x, self.bindings[at], Checkpoint()) for at, x in zip(group, self._traces(group))}
            for at in self._prover.prove_each(jobs, self._srs, workers):
                trace, _, checkpoint = jobs[at]
                self._finish(at, trace, checkpoint, proofs)
                yield 0

    def _in_turn(self, numbers: list[int], workers: Workers, proofs: ProofFolder) -> Generator[int]:
        """A sample's own parts keep the workers busy, and its checkpoint lets it resume among them."""
        for at in numbers:
            (trace,) = self._traces([at])
            checkpoint = Checkpoint()
            with ExitStack() as stack:
                checkpoint.keep_beside(file_of(proofs.path, at), self._subject(at), stack, proofs.secret)
                yield from list(checkpoint.parts)
                yield from self._prover.prove(trace, self.bindings[at], self._srs, workers, checkpoint)
                self._finish(at, trace, checkpoint, proofs)

    def _finish(self, at: int, trace: Trace, checkpoint: Checkpoint, proofs: ProofFolder) -> None:
        published = screening.published(self._folder, trace)
        proof = self._prover.assemble(self._key, checkpoint, self.bindings[at], published)
        proofs.add(at, self._subject(at), as_file(proof))
        checkpoint.discard()

    def _traces(self, numbers: list[int]) -> list[Trace]:
        samples = Stack.of({at: self._samples[at] for at in numbers})
        traces = screening.screened(self._folder, samples, self._prover.needed_tensors).traces
        return [traces[at] for at in numbers]

    def _subject(self, at: int) -> bytes:
        return subject(self._model, self.bindings[at], self._samples[at])
