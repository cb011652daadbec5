"""`compile`: make the model static, calibrate, find the cheapest exact circuit, check it, and write it."""

import functools
import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import onnx
from onnx_ir import Value

from onnxsurgeon import limits
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.backends.system import require_posix
from onnxsurgeon.commands import ranges
from onnxsurgeon.commands.circuit import Circuit
from onnxsurgeon.commands.commit import record_key
from onnxsurgeon.commands.disclosure import Wishes, hides_input, model_outputs, revealed_port
from onnxsurgeon.compiler.ir.program import compact
from onnxsurgeon.compiler.partition.profile import TimeProfile, seconds_with_public_weights, time_profile
from onnxsurgeon.compiler.quantize.accuracy import Examiner
from onnxsurgeon.compiler.quantize.calibration import Calibration, calibrate, observe
from onnxsurgeon.compiler.quantize.disclosure import Disclosure, encoding_of, fields
from onnxsurgeon.compiler.quantize.input_ranges import InputColumns, Stated
from onnxsurgeon.compiler.quantize.preparation import Prepared, prepare
from onnxsurgeon.compiler.quantize.search import SMALL_SECONDS, Design, best_design
from onnxsurgeon.errors import BadInput, CannotFix, counted, listed
from onnxsurgeon.model.data import embeddings
from onnxsurgeon.model.data.batches import Samples, batched
from onnxsurgeon.model.data.datasets import Data, labelled
from onnxsurgeon.model.data.preprocessors import is_stated
from onnxsurgeon.model.data.samples import sample
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files import notes
from onnxsurgeon.model.files.atomic import scratch_folder
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source, load, path_of
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.model.graph.values import dtype, is_float, size
from onnxsurgeon.options import ENOUGH_SAMPLES, Budget, Options, Progress, StrPath
from onnxsurgeon.proving import ports, writing
from onnxsurgeon.proving.equivalence import require_equivalent
from onnxsurgeon.proving.formats import ElementType, Port, Terms
from onnxsurgeon.surgery.account import interface_changes
from onnxsurgeon.surgery.checks.compare import TOLERANCE
from onnxsurgeon.surgery.checks.fidelity import Answers, Fidelity
from onnxsurgeon.surgery.checks.piecewise import original_at_its_sizes, reference_for
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.checks.tolerance import Tolerance
from onnxsurgeon.surgery.embeddings_outside import NOT_PROVED
from onnxsurgeon.surgery.engine.rule import EZKL, Rule
from onnxsurgeon.surgery.passes import Surgery

UNSTATED_IMAGES = (
    "no preprocessor_config.json lies beside the model, so pixels are not normalized. "
    "If the model was trained on normalized ones, give --image-mean and --image-std"
)
UNKNOWN = "(unknown)"  # how a proof shows a public category that the model does not know


@dataclass(frozen=True)
class Summary:
    """What `compile` chose and measured."""

    bits: int  # the precision of a typical tensor
    samples: int
    held_out: int  # the samples that had no say in the ranges
    fidelity: Fidelity
    probes: int  # made-up inputs within the ranges, on which the circuit was compared with the model too
    probes_beyond_tolerance: int
    ranges: list[ranges.ColumnRange]
    changes: list[str]
    checks: list[str]  # what the circuit demands of an input, beyond its ranges
    inexact: list[str]  # steps whose own bounds come on top of the tolerance
    warnings: list[str]
    time: TimeProfile  # where a proof's time will go


class Compiled(Circuit):
    """A circuit that has just been compiled, with the summary of that."""

    def __init__(self, path: Path, summary: Summary) -> None:
        super().__init__(path)
        self.summary = summary


def compile(
    model: StrPath | onnx.ModelProto,
    output: StrPath | None = None,
    data: Data | None = None,
    *,
    tokenizer: StrPath | None = None,
    label: str | None = None,
    tolerance: float = Budget.tolerance,
    memory: int | str = Budget.memory,
    public_input: bool = False,
    range: Mapping[str, Sequence[float]] | None = None,
    reveal: str | Sequence[str] = (),
    public: str | Sequence[str] = (),
    commit: bool = False,
    public_weights: bool = False,
    **options: Any,
) -> Compiled:
    """Turn a model into exact integer circuits, calibrated on `data`. The other options are those of `fix`.

    `range` holds the least and the largest number to accept, by the name of a column or of an input.
    `reveal` shows only a label or comparisons, `public` shows single inputs or columns, and `commit` has each proof
    show a commitment to its input. Without `output`, the circuit's folder lasts as long as the object that is returned.
    """
    if data is None:
        raise BadInput("compile needs samples to choose its ranges from.", "Give some as data=.")
    chosen = Options.from_keywords(options)
    budget = Budget.of(tolerance, memory)
    reveal, public = ([x] if isinstance(x, str) else list(x) for x in (reveal, public))
    wishes = Wishes(reveal, public, public_input, commit, public_weights)
    with scratch_folder() as scratch:
        compilation = Compilation.start(
            load(path_of(model, scratch)),
            chosen,
            wishes,
            data,
            label,
            str(tokenizer) if tokenizer else None,
        )
        if output is not None:
            return compilation.run(Path(output), budget, range or {})
        folder = Path(tempfile.mkdtemp(prefix="onnxsurgeon-"))
        removal = weakref.finalize(compilation, shutil.rmtree, folder, ignore_errors=True)
        circuit = compilation.run(folder, budget, range or {})
        removal.detach()
        weakref.finalize(circuit, shutil.rmtree, folder, ignore_errors=True)
        return circuit


class Compilation:
    """A static model and its samples, on their way to a circuit. `start` makes one, and `run` does the rest."""

    def __init__(
        self,
        prepared: Prepared,
        flags: list[str],
        disclosure: Disclosure,
        schema: InputSchema,
        samples: Samples,
        remarks: list[str],
        progress: Progress,
    ) -> None:
        self._prepared = prepared
        self._flags = flags
        self._disclosure = disclosure
        self._surgery = prepared.surgery
        self._model = prepared.surgery.model
        self._schema = schema
        self._samples = samples
        self._remarks = remarks
        self._progress = progress

    @classmethod
    def start(
        cls,
        source: Source,
        options: Options,
        wishes: Wishes,
        data: Data,
        label: str | None,
        tokenizer: str | None,
        progress: Progress = str,
    ) -> Self:
        """Make the model static, and read the samples."""
        require_posix()
        if options.target != EZKL:
            raise BadInput("`compile` makes circuits only for ezkl.", "Leave out --target.")
        progress("folding and rewriting")
        prepared = prepare(source, options, wishes.narrowed)
        prepared.surgery.model.kept_inputs = wishes.needed_inputs(prepared.surgery.model)
        schema = _schema(prepared.surgery)
        data = labelled(data, label, source.path)
        schema = schema if tokenizer else schema.remembering(data)
        samples, remarks = schema.read(data, tokenizer)
        if schema.images and not is_stated(data):
            remarks.append(UNSTATED_IMAGES)
        disclosure = wishes.disclosure(prepared.surgery, schema)
        return cls(prepared, [*options.flags, *wishes.flags], disclosure, schema, samples, remarks, progress)

    def run(
        self,
        output: Path,
        budget: Budget,
        wanted_ranges: Mapping[str, Sequence[float]],
        on_plan: Callable[[TimeProfile], object] = id,
    ) -> Compiled:
        """Calibrate, search for the cheapest circuit within the budget, compare it with the original, and write it.

        `on_plan` is told what a proof will take, before the parts are checked and written.
        """
        writing.require_writable(output)
        shown = self._disclosure
        public = {
            name: x for name, x in self._model.inputs.items() if shown.public_input or name in shown.as_given
        }
        _require_publishable(self._model.outputs | public)
        feeds = list(map(self._schema.feeds, self._samples))
        observed = observe(self._model, feeds, self._schema.lookups)
        stated = self._stated(wanted_ranges, observed)
        with scratch_folder() as scratch:
            self._progress("measuring value ranges in onnxruntime")
            calibration = calibrate(self._prepared, feeds, self._schema.lookups, observed, stated, scratch)
            answers = self._answers(scratch)
            examiner = Examiner.of(calibration, answers, budget.tolerance)
            design = best_design(examiner, budget.memory, shown, self._progress)
        on_plan(time := self._time(design, budget.memory))
        outputs = self._outputs(design)
        by_name = {y.name: y for y in outputs}
        tolerance = self._tolerance(examiner.tolerance)
        fidelity = _checked_fidelity(answers, design, outputs, tolerance)
        contents = writing.Contents(
            design.plan,
            self._schema,
            [revealed_port(x, by_name[x.output]) for x in shown.reveals] or outputs,
            self._inputs(design) if shown.public_input else self._selections(design),
            design.lowered.ranges,
            original_at_its_sizes(self._surgery),
            tolerance,
            self._terms(design),
            sha256(self._surgery.source.path),
            [*self._flags, *budget.flags, *_range_flags(wanted_ranges)],
            _key_seed(self._surgery.source, feeds),
        )
        tried = [list(x.feeds.values()) for x in (*calibration.samples, *calibration.probes)]
        is_as_measured = functools.partial(require_equivalent, design.lowered.program, inputs=tried)
        writing.write(output, contents, is_as_measured, self._progress)
        summary = self._summary(calibration, design, fidelity, budget.tolerance, time)
        return Compiled(output, summary)

    def _time(self, design: Design, memory: float) -> TimeProfile:
        """A small model keeps its contract under --public-weights, and so would gain nothing."""
        time = time_profile(design.plan)
        if self._disclosure.public_weights or time.seconds <= SMALL_SECONDS:
            return time
        public = seconds_with_public_weights(design.lowered.program, design.precision.limb, memory)
        return replace(time, with_public_weights=public) if public and 2 * public <= time.seconds else time

    def _stated(self, wanted: Mapping[str, Sequence[float]], observed: Mapping[str, InputColumns]) -> Stated:
        stated = ranges.resolve(wanted, self._schema, observed)
        bounds = {
            name: observed[name].with_stated(own).range.limited_to(-np.inf, np.inf)
            for name, own in stated.items()
        }
        for at, outlier in ranges.outliers(bounds, self._schema, self._samples.stacked).items():
            raise BadInput(
                f"in sample {at}, {outlier}.", "Widen that --range, or leave the sample out of the data."
            )
        return stated

    def _tolerance(self, searched: Tolerance) -> Tolerance:
        """Return the tolerance against the original. The search compared with the rules' result, so their
        bounds are added.
        """
        share = searched.share + TOLERANCE + sum(rule.bound for rule in self._inexact_rules)
        return Tolerance(
            share, {name: x for name, x in searched.floors.items() if name in self._model.outputs}
        )

    @property
    def _inexact_rules(self) -> list[Rule]:
        return list({rule.name: rule for rule, _ in self._model.firings if rule.bound}.values())

    def _summary(
        self,
        calibration: Calibration,
        design: Design,
        fidelity: Fidelity,
        tolerance: float,
        time: TimeProfile,
    ) -> Summary:
        caches = listed(self._prepared.hidden_caches, 2)
        probe_errors = design.outcome.probe_errors
        hidden = [f"left out the cache, which would give the input away ({caches}); --outputs can name it"]
        images = [f"images are {self._schema.images}"] if self._schema.images else []
        return Summary(
            bits=design.precision.bits,
            samples=len(self._samples),
            held_out=0 if design.is_widened else len(calibration.held_out),
            fidelity=fidelity,
            probes=len(probe_errors),
            probes_beyond_tolerance=sum(error > tolerance for error in probe_errors),
            ranges=list(ranges.column_ranges(design.lowered.ranges, self._schema)),
            changes=interface_changes(self._surgery) + (hidden if caches else []) + images,
            checks=list(dict.fromkeys(rule.checks for rule, _ in self._model.firings if rule.checks)),
            inexact=[f"{x.assumes} ({x.name}, within {x.bound:.1%} more)" for x in self._inexact_rules],
            warnings=list(self._warnings(design)),
            time=time,
        )

    def _outputs(self, design: Design) -> list[Port]:
        """Describe the model's own outputs, whether or not proofs show them."""
        found = []
        for y in model_outputs(self._surgery):
            integers, encoding = design.lowered.results[y.name]
            port = ports.port(y.name, np.dtype(y.type), integers.shape, encoding)
            found.append(ports.described(port, y.labels, y.names))
        return found

    def _terms(self, design: Design) -> Terms:
        shown = self._disclosure
        committed = fields(shown.committed, dict(zip(self._model.inputs, design.lowered.program.inputs)))
        record = record_key(committed, bool(self._schema.last_token)) if committed else None
        return Terms(hides_input(shown, self._schema), list(shown.reveals), record, shown.public_weights)

    def _selections(self, design: Design) -> list[Port]:
        """Describe what each --public shows."""
        entered, found = dict(zip(self._model.inputs, design.lowered.program.inputs)), []
        for selection in self._disclosure.public:
            x, encoding = selection.input, encoding_of(entered[selection.input.name])
            scale, zero = (compact(selection.of(own)) for own in (encoding.scale, encoding.zero))
            kind = np.dtype(float) if x.type.is_floating_point() else x.type.numpy()
            dims = selection.of(np.zeros(())).shape
            port = ports.port(selection.name, kind, dims, replace(encoding, scale=scale, zero=zero))
            columns = x.columns if selection.column is None and len(x.columns) > 1 else []
            found.append(ports.described(port, columns, [*x.names, UNKNOWN] if x.names else []))
        return found

    def _inputs(self, design: Design) -> list[Port]:
        """Describe the public inputs. Floats are doubles, since a shorter type could print two different inputs
        alike.
        """
        found = [
            ports.port(
                name, np.dtype(float) if is_float(value) else dtype(value).numpy(), x.shape, x.encoding
            )
            for (name, value), x in zip(self._model.inputs.items(), design.lowered.program.inputs)
            if x.encoding
        ]
        columns = {x.name: x.columns for x in self._schema.taken}
        strings = {name: [*known, UNKNOWN] for name, known in self._schema.label_map.strings.items()}
        return [ports.described(x, columns.get(x.name, []), strings.get(x.name, [])) for x in found]

    def _answers(self, scratch: Path) -> Answers:
        model = self._model
        original, caveat = reference_for(self._surgery, scratch)
        self._remarks += filter(None, [caveat])
        reference = Reference(original, model.original_inputs, [], model.last_token_outputs)
        others = sample(model.original_inputs, seed=0)
        feeds = {at: self._schema.for_original(x, others) for at, x in enumerate(self._samples)}
        answers = Answers.of(reference, feeds)
        if answers.failed:
            raise CannotFix(f"the original fails on sample {answers.failed[0]}.", "Leave it out of the data.")
        return answers.apart_from_padding(self._samples)

    def _warnings(self, design: Design) -> Iterator[str]:
        yield from [*self._surgery.solution.binding.warnings, *self._remarks]
        if len(self._samples) < ENOUGH_SAMPLES:
            yield (
                f"only {counted(len(self._samples), 'sample')}: other inputs may be out of range, or further off. "
                f"Give {ENOUGH_SAMPLES} or more, like those that you will prove"
            )
        if design.is_widened:
            yield "a held-out sample left the ranges of the others, so they now cover all; try more samples with `run`"
        if (design.outcome.risks > 1).any():
            yield (
                "the model jumps or magnifies errors, so no precision meets the tolerance on all unseen inputs. "
                "`prove` refuses those that miss it, but a dishonest prover could look for one"
            )
        for reveal in (x for x in self._disclosure.reveals if x.relation):
            answers = np.unique([reveal.of(found[reveal.output]) for found in design.outcome.results])
            if len(answers) == 1:
                yield f"{reveal.name} is {str(answers[0]).lower()} for every sample; check its number"
        if self._schema.lookups:
            yield NOT_PROVED


def _checked_fidelity(
    answers: Answers, design: Design, outputs: list[Port], tolerance: Tolerance
) -> Fidelity:
    """Compare the circuit with the original itself. Nearly tied scores may name another winner; whole numbers
    must be equal.
    """
    results = dict(enumerate(design.outcome.results))
    for at, mismatch in answers.compare(results, [], tolerance).mismatches.items():
        raise CannotFix(
            f"the circuit does not match the original on sample {at}: {mismatch}.",
            "`onnxsurgeon fix` with the same --data names the rule to blame.",
        )
    return answers.compare(results, [y.name for y in ports.scored(outputs)], tolerance).fidelity


def _key_seed(source: Source, samples: Sequence[Tensors]) -> str:
    """Derive the secret behind the key's salts from the model's bytes and the data, so that those give the same key.

    The hash is not the one by which the model is known, since that may be published.
    """
    seed = hashlib.blake2s(person=b"salts")
    for path in sorted(source.files, key=lambda path: (path != source.path, path.name)):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: seed)
    for x in (x for feeds in samples for x in feeds.values()):
        seed.update(x.tobytes())
    return seed.hexdigest()


def _range_flags(wanted: Mapping[str, Sequence[float]]) -> list[str]:
    return [word for name, (low, high) in wanted.items() for word in ("--range", f"{name}={low}:{high}")]


def _require_publishable(values: dict[str, Value]) -> None:
    for name, kind in ((name, dtype(value).numpy().name) for name, value in values.items()):
        if kind not in get_args(ElementType):
            raise CannotFix(
                f"a proof cannot show {name}, which is {kind}.", "Export the model with float32 there."
            )
    if (count := sum(map(size, values.values()))) > limits.PUBLIC_ELEMENTS:
        raise CannotFix(
            f"a proof would show {count:,} values, and the limit is {limits.PUBLIC_ELEMENTS:,}.",
            "Keep fewer with --outputs or --last-token.",
        )


def _schema(surgery: Surgery) -> InputSchema:
    """Describe how data becomes the model's inputs. The model may be a fixed one, whose embeddings are outside
    already.
    """
    model = surgery.model
    source = surgery.source
    stored = embeddings.load_tables(source.path) if notes.read(source.model, notes.EMBEDDINGS_OUTSIDE) else []
    ids = {lookup.input: lookup.ids for lookup in stored}
    taken = {(x := ids.get(own.name, own)).name: x for own in model.original_inputs_in_use}
    last_token = {*model.last_token_outputs, *notes.read(source.model, notes.LAST_TOKEN)}
    lookups = [x for x in (*stored, *model.lookups) if x.input in model.inputs]
    return InputSchema(
        batched(taken.values(), surgery.options.batch),
        batched(model.original_inputs, surgery.options.batch),
        list(model.inputs),
        lookups,
        model.pinned,
        sorted(last_token),
        model.label_map or LabelMap(),
    )
