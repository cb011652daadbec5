"""`compile`: make the model static, calibrate, find the cheapest exact circuit, check it, and write it."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx
from onnx_ir import Value

from onnxsurgeon import limits
from onnxsurgeon.checks.compare import TOLERANCE
from onnxsurgeon.checks.fidelity import Answers, Fidelity
from onnxsurgeon.checks.piecewise import reference_for
from onnxsurgeon.checks.reference import Reference
from onnxsurgeon.commands.circuit import Circuit
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.columns import labelled
from onnxsurgeon.data.datasets import Data
from onnxsurgeon.data.intake import Intake
from onnxsurgeon.data.labels import class_names
from onnxsurgeon.data.samples import sample
from onnxsurgeon.engine.rule import EZKL
from onnxsurgeon.errors import BadInput, CannotFix, counted
from onnxsurgeon.files import notes
from onnxsurgeon.files.atomic import scratch_folder
from onnxsurgeon.files.legend import Legend
from onnxsurgeon.files.load import Source, load, path_of
from onnxsurgeon.graph.values import dtype, is_float, size
from onnxsurgeon.integer.calibration import Calibration, static_model
from onnxsurgeon.options import Budget, Options, Progress, StrPath
from onnxsurgeon.parts.search import Design, best_design
from onnxsurgeon.proofs import ports, writing
from onnxsurgeon.proofs.formats import ElementType, Port
from onnxsurgeon.surgery.account import interface_changes
from onnxsurgeon.surgery.embeddings_outside import NOT_PROVED
from onnxsurgeon.surgery.passes import Surgery

ENOUGH_SAMPLES = 30
UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Summary:
    bits: int  # of a usual tensor
    samples: int
    held_out: int  # these had no say in the ranges
    fidelity: Fidelity
    changes: list[str]
    checks: list[str]  # what the circuit demands of an input, beyond its ranges
    inexact: list[str]  # steps whose own bounds come on top of the tolerance
    warnings: list[str]


class Compiled(Circuit):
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
    **options: Any,
) -> Compiled:
    """Turn a model into exact integer circuits, calibrated on `data`. The other options are those of `fix`.

    Without `output`, the circuit's folder lasts as long as the object that is returned.
    """
    if data is None:
        raise BadInput("compile needs samples to choose its ranges from.", "Give some as data=.")
    chosen, budget = Options.from_keywords(options), Budget.of(tolerance, memory)
    with scratch_folder() as scratch:
        compilation = Compilation(
            load(path_of(model, scratch)),
            chosen,
            labelled(data, label),
            str(tokenizer) if tokenizer else None,
        )
        if output is not None:
            return compilation.run(Path(output), budget, public_input)
        folder = Path(tempfile.mkdtemp(prefix="onnxsurgeon-"))
        removal = weakref.finalize(compilation, shutil.rmtree, folder, ignore_errors=True)
        circuit = compilation.run(folder, budget, public_input)
        removal.detach()
        weakref.finalize(circuit, shutil.rmtree, folder, ignore_errors=True)
        return circuit


class Compilation:
    def __init__(
        self, source: Source, options: Options, data: Data, tokenizer: str | None, progress: Progress = str
    ) -> None:
        if options.target != EZKL:
            raise BadInput("circuits are for ezkl.", "Leave out --target.")
        progress("folding and rewriting")
        self._surgery, self._progress = static_model(source, options), progress
        self._model, self._intake = self._surgery.model, _intake(self._surgery)
        self._samples, self._remarks = self._intake.read(data, tokenizer)
        self._intake = self._intake if tokenizer else self._intake.remembering(data)

    def run(self, output: Path, budget: Budget, public_input: bool) -> Compiled:
        writing.require_writable(output)
        _require_publishable(self._model.outputs | (self._model.inputs if public_input else {}))
        with scratch_folder() as scratch:
            self._progress("measuring value ranges in onnxruntime")
            feeds = list(map(self._intake.feeds, self._samples))
            calibration = Calibration(self._model, feeds, self._intake.lookups, scratch)
            answers = self._answers(scratch)
            calibration.ignored = answers.ignored
            design = best_design(calibration, budget, public_input, self._progress)
        outputs, inputs = self._outputs(design), self._inputs(design) if public_input else []
        agreement = answers.fidelity(
            dict(enumerate(design.outcome.results)), [x.name for x in ports.scored(outputs)]
        )
        # The search saw only what the rules made.
        inexact = {rule.name: rule for rule, _ in self._model.firings if rule.bound}.values()
        if mismatch := agreement.mismatch(budget.tolerance + TOLERANCE + sum(rule.bound for rule in inexact)):
            raise CannotFix(
                f"the circuit does not match the original: {mismatch}.",
                "`onnxsurgeon fix` with the same --data names the rule to blame.",
            )
        writing.write(output, design.plan, self._intake, outputs, inputs, self._progress)
        summary = Summary(
            bits=design.precision.bits,
            samples=len(feeds),
            held_out=0 if design.is_widened else len(calibration.held_out),
            fidelity=agreement,
            changes=interface_changes(self._surgery),
            checks=list(dict.fromkeys(rule.checks for rule, _ in self._model.firings if rule.checks)),
            inexact=[f"{rule.assumes} ({rule.name}, within {rule.bound:.1%} more)" for rule in inexact],
            warnings=list(self._warnings(design)),
        )
        return Compiled(output, summary)

    def _outputs(self, design: Design) -> list[Port]:
        names, lowered = class_names(self._surgery.source.path), design.lowered
        found = [
            ports.port(name, dtype(value).numpy(), y.shape, encoding)
            for (name, value), y, encoding in zip(
                self._model.outputs.items(), lowered.program.outputs, lowered.encodings
            )
        ]
        legend = self._intake.legend
        classes = {x.name: names for x in ports.scored(found)} | legend.classes
        return [ports.described(x, classes.get(x.name, []), legend.strings.get(x.name, [])) for x in found]

    def _inputs(self, design: Design) -> list[Port]:
        """Floats are doubles here. A shorter type could print two inputs alike for which the outputs differ."""
        found = [
            ports.port(
                name, np.dtype(float) if is_float(value) else dtype(value).numpy(), x.shape, x.encoding
            )
            for (name, value), x in zip(self._model.inputs.items(), design.lowered.program.inputs)
            if x.encoding
        ]
        columns = {x.name: x.columns for x in self._intake.taken}
        strings = {name: [*known, UNKNOWN] for name, known in self._intake.legend.strings.items()}
        return [ports.described(x, columns.get(x.name, []), strings.get(x.name, [])) for x in found]

    def _answers(self, scratch: Path) -> Answers:
        model, (original, caveat) = self._model, reference_for(self._surgery, scratch)
        self._remarks += filter(None, [caveat])
        reference = Reference(original, model.original_inputs, [], model.last_token_outputs)
        others = sample(model.original_inputs, seed=0)
        return Answers(
            reference, {at: self._intake.for_original(x, others) for at, x in enumerate(self._samples)}
        )

    def _warnings(self, design: Design) -> Iterator[str]:
        yield from [*self._surgery.solution.binding.warnings, *self._remarks]
        if len(self._samples) < ENOUGH_SAMPLES:
            yield (
                f"only {counted(len(self._samples), 'sample')}: other inputs may be out of range, or further off. "
                f"Give {ENOUGH_SAMPLES} or more, like those that you will prove"
            )
        if design.is_widened:
            yield "a held-out sample left the ranges of the others, so they now cover all; try more samples with `run`"
        if self._intake.lookups:
            yield NOT_PROVED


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


def _intake(surgery: Surgery) -> Intake:
    """The model may be a fixed one, whose embeddings are outside already."""
    model, source = surgery.model, surgery.source
    stored = embeddings.load_tables(source.path) if notes.read(source.model, notes.EMBEDDINGS_OUTSIDE) else []
    ids = {lookup.input: lookup.ids for lookup in stored}
    taken = {(x := ids.get(own.name, own)).name: x for own in model.original_inputs_in_use}
    last_token = {*model.last_token_outputs, *notes.read(source.model, notes.LAST_TOKEN)}
    lookups = [x for x in (*stored, *model.lookups) if x.input in model.inputs]
    return Intake(
        list(taken.values()),
        model.original_inputs,
        list(model.inputs),
        lookups,
        model.pinned,
        sorted(last_token),
        model.legend or Legend(),
    )
