"""A compiled circuit: `run`, `setup` and `prove`."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.checks.fidelity import Answers, Fidelity
from onnxsurgeon.checks.original import Original
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.data.datasets import Data, files_of
from onnxsurgeon.errors import BadInput, CannotFix, counted, listed
from onnxsurgeon.files.atomic import refuse_overwriting, scratch_folder, staged
from onnxsurgeon.files.load import load as load_model
from onnxsurgeon.integer.program import Array, Tensor
from onnxsurgeon.integer.simulator import Trace, encoded, simulate
from onnxsurgeon.options import StrPath
from onnxsurgeon.parts.gates import flat
from onnxsurgeon.proofs import ports
from onnxsurgeon.proofs import srs as reference_string
from onnxsurgeon.proofs.folder import KEY, Folder
from onnxsurgeon.proofs.forecast import Forecast, forecast
from onnxsurgeon.proofs.prover import Prover
from onnxsurgeon.proofs.resume import Notebook
from onnxsurgeon.surgery.guessing import at_sizes_of

WITNESSES_AT_ONCE = 16
OUT_OF_RANGE = "If such inputs are to be proved, add some to the data of `compile`."

# Is told of the work ahead and how many parts are done: once before it begins, and then after each part.
Watcher = Callable[[Forecast, int], object]


@dataclass(frozen=True)
class Run:
    outputs: list[Tensors | None]  # for each sample; None for one that is refused
    refused: dict[int, str]  # why, by sample
    fidelity: Fidelity | None  # with `against`


def load(path: StrPath) -> "Circuit":
    """The circuit that `compile` wrote to a folder."""
    return Circuit(Path(path))


class Circuit:
    """Data is a file, arrays by input name, one array for the only input, or with a tokenizer a list of texts."""

    def __init__(self, path: Path) -> None:
        self.path, self.key_path, self._folder = path, path / KEY, Folder(path)
        self._prover, self._intake = Prover(self._folder), self._folder.intake
        self.inputs, self.outputs = self._intake.taken, self._folder.manifest.outputs
        self.warnings: list[str] = []  # of the last call

    @property
    def forecast(self) -> Forecast:
        """What a proof will take on this machine."""
        with ExitStack() as stack:
            return forecast(self._folder, self._prover.workers(None, stack).count)

    def run(
        self,
        data: Data,
        *,
        tokenizer: StrPath | None = None,
        against: StrPath | None = None,
        witness: bool = False,
    ) -> Run:
        """Compute exactly what the circuit will. With `witness`, ezkl must arrive at the same integers."""
        samples = self._read(data, tokenizer)
        traces = self._traces(samples, set())
        published = {at: self._published(x) for at, x in enumerate(traces) if x.refusal is None}
        if witness:
            self._compare_witnesses(samples, published)
        results = {at: ports.decoded(self.outputs, integers) for at, integers in published.items()}
        return Run(
            [results.get(at) for at in range(len(samples))],
            {at: x.refusal for at, x in enumerate(traces) if x.refusal},
            None if against is None else self._against(Path(against), samples, results),
        )

    def setup(
        self,
        *,
        srs: StrPath | None = None,
        trial_srs: bool = False,
        cluster: str | None = None,
        watcher: Watcher | None = None,
    ) -> Path:
        """Make the keys, once for any number of proofs. Returns the verifier's."""
        require_extra("ezkl", "ezkl")
        if srs is not None and trial_srs:
            raise BadInput("--srs and --trial-srs do not go together.", "Give one.")
        chosen = reference_string.choose(
            self._prover.home, self._prover.logrows, None if srs is None else Path(srs), trial_srs
        )
        self.warnings = reference_string.remarks(chosen, self._prover.logrows, is_from_file=srs is not None)
        with ExitStack() as stack:
            workers = self._prover.workers(cluster, stack)
            ahead = forecast(
                self._folder, workers.count, self._prover.shapes_without_keys(chosen), proves=False
            )
            _follow(
                self._prover.set_up(chosen, workers),
                ahead if cluster else ahead.fitting(self.path),
                0,
                watcher,
            )
        return self.key_path

    def prove(
        self,
        data: Data,
        output: StrPath | None = None,
        *,
        sample: int | None = None,
        tokenizer: StrPath | None = None,
        cluster: str | None = None,
        watcher: Watcher | None = None,
    ) -> dict[str, Any]:
        """The proof, as JSON's lists and dictionaries. With `output` it is written too, and an interrupted call resumes."""
        require_extra("ezkl", "ezkl")
        path = None if output is None else Path(output)
        if path is not None:
            refuse_overwriting(path, files_of(data) | self._folder.files, "-o")
        (trace,) = self._traces([_chosen(self._read(data, tokenizer), sample)], self._prover.crossing)
        if trace.refusal:
            raise CannotFix(f"this input has no proof: {trace.refusal}.", OUT_OF_RANGE)
        key, srs = self._prover.key()
        with ExitStack() as stack:
            draft = path and stack.enter_context(staged(path))  # first, so that a bad place costs no time
            workers = self._prover.workers(cluster, stack)
            secrets = flat([trace.values[x] for x in self._folder.program.inputs])
            notebook = Notebook(path if len(key.parts) > 1 else None, key.digest.encode() + secrets.tobytes())
            ahead = forecast(
                self._folder,
                workers.count,
                [] if cluster else self._prover.shapes_without_keys(srs),
                done=notebook.parts,
            )
            _follow(
                self._prover.prove(trace, srs, workers, notebook),
                ahead.fitting(self.path),
                len(notebook.parts),
                watcher,
            )
            content = msgspec.json.encode(self._prover.finished(key, notebook))
            if draft:
                draft.write_bytes(content + b"\n")
        notebook.close()
        return dict(msgspec.json.decode(content))

    def _read(self, data: Data, tokenizer: StrPath | None) -> list[Tensors]:
        samples, self.warnings = self._intake.read(data, str(tokenizer) if tokenizer else None, lenient=True)
        return samples

    def _traces(self, samples: Sequence[Tensors], keep: set[Tensor]) -> list[Trace]:
        program = self._folder.program
        integers = [encoded(program, self._intake.feeds(given).values()) for given in samples]
        return simulate(program, integers, {*program.outputs, *keep})

    def _published(self, trace: Trace) -> Array:
        return flat([trace.values[y] for y in self._folder.program.outputs])

    def _compare_witnesses(self, samples: Sequence[Tensors], published: dict[int, Array]) -> None:
        require_extra("ezkl", "ezkl")
        numbers = list(published)
        with scratch_folder() as scratch:
            for first in range(0, len(numbers), WITNESSES_AT_ONCE):
                batch = numbers[first : first + WITNESSES_AT_ONCE]
                traces = self._traces([samples[at] for at in batch], self._prover.crossing)
                for at, integers in zip(batch, self._prover.outputs_in_ezkl(traces, scratch), strict=True):
                    if not np.array_equal(integers, published[at]):
                        raise CannotFix(
                            f"ezkl's witness differs on sample {at}.",
                            "This is a fault of onnxsurgeon; please report it.",
                        )

    def _against(self, model: Path, samples: Sequence[Tensors], results: dict[int, Tensors]) -> Fidelity:
        source, names = load_model(model), [y.name for y in self.outputs]
        theirs = {value.name for value in source.inputs}
        given = self._intake.inputs_among(theirs)
        if strangers := [x.name for x in given if x.name not in theirs] + [
            x for x in names if x not in source.output_names
        ]:
            raise BadInput(
                f"{model} has no {listed(strangers)}.", "Give the model that the circuit was compiled from."
            )
        pinned = {name: values for name, values in self._intake.pinned.items() if name in theirs}
        inputs, others = at_sizes_of(source, given, names, pinned)
        with scratch_folder() as scratch:
            reference = Reference(Original(source, names, scratch), inputs, [], self._intake.last_token)
            feeds = {at: self._intake.for_original(samples[at], others) for at in results}
            return Answers(reference, feeds).fidelity(results, [y.name for y in ports.scored(self.outputs)])


def _chosen(samples: Sequence[Tensors], number: int | None) -> Tensors:
    if (number is None and len(samples) > 1) or not 0 <= (number or 0) < len(samples):
        raise BadInput(
            f"the data holds {counted(len(samples), 'sample')}, and a proof is of one.",
            f"Choose it with --sample, from 0 to {len(samples) - 1}.",
        )
    return samples[number or 0]


def _follow(work: Generator[int], ahead: Forecast, done: int, watcher: Watcher | None) -> None:
    tell = watcher or (lambda ahead, done: None)
    tell(ahead, done)
    with closing(work):  # which stops the workers
        for count, _ in enumerate(work, start=done + 1):
            tell(ahead, count)
