"""A static model in primitives, with what its tensors held on some samples."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxsurgeon.analysis.roles import describe_input
from onnxsurgeon.backends import messages
from onnxsurgeon.backends.attempts import attempts
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Loader, Tensors, load_onnxruntime, load_reference
from onnxsurgeon.checks.compare import Agreement, compare, floors_of, relative_error
from onnxsurgeon.data.embeddings import Lookup
from onnxsurgeon.data.samples import is_finite
from onnxsurgeon.engine.rule import Purpose
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files.load import Source
from onnxsurgeon.files.save import save
from onnxsurgeon.graph.export import export
from onnxsurgeon.graph.values import describe, dtype, is_constant, is_float, is_used, operands, upstream
from onnxsurgeon.integer.lowering import Blueprint, Lowered
from onnxsurgeon.integer.primitives import spell_in_primitives
from onnxsurgeon.integer.simulator import encoded, simulate
from onnxsurgeon.integer.statistics import Statistics, measure
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.passes import Surgery

HELD_OUT_EVERY = 4
STILL_USEFUL = ("select-early",)  # the other rules for cost and accuracy work round ezkl's one scale
ALSO_USEFUL = ("add-votes-in-turn",)  # of those for tract


def static_model(source: Source, options: Options) -> Surgery:
    needless = [
        rule.name
        for rule in all_rules()
        if rule.purpose not in (Purpose.NEEDED, Purpose.TIDY)
        and rule.name not in (*STILL_USEFUL, *options.enable)
    ]
    options = replace(options, skip=[*options.skip, *needless], enable=[*options.enable, *ALSO_USEFUL])
    surgery = Surgery(source, options, to_compile=True).run()
    spell_in_primitives(surgery.model.graph, surgery.rewriter.pool)
    return surgery


@dataclass(frozen=True)
class Outcome:
    """Of a program, on the samples."""

    results: list[Tensors]
    refusals: dict[int, str]  # by sample
    agreement: Agreement  # over the others


class Calibration:
    """Every fourth sample is held out: it has no say in the ranges, and must still meet the tolerance."""

    def __init__(
        self, model: StaticModel, samples: Sequence[Tensors], lookups: Sequence[Lookup], scratch: Path
    ) -> None:
        self._model, self.samples, self._lookups = model, samples, lookups
        self.ignored: Mapping[int, Tensors] = {}  # by sample, marks on the outputs at padded positions
        self.held_out = list(range(HELD_OUT_EVERY - 1, len(samples), HELD_OUT_EVERY))
        nodes = list(upstream(model.outputs.values(), is_constant))
        computed = [y for node in nodes for y in node.outputs if is_used(y)]
        self._names = {
            value: f"value {at}"
            for at, value in enumerate(
                dict.fromkeys([*model.inputs.values(), *computed, *model.outputs.values()])
            )
        }
        # A few labels can be right by luck, so the floats behind them are held to the tolerance too.
        self._deciding = {
            f"what {describe(node)} reads": x
            for node in upstream(model.outputs.values(), lambda value: is_float(value) or is_constant(value))
            for x in operands(node)
            if is_float(x) and not is_constant(x)
        }
        self._path = scratch / "calibration.onnx"
        save(
            export(model.inputs, {name: value for value, name in self._names.items()}),
            self._path,
            self._path.name,
        )
        self._loader: Loader = load_onnxruntime
        self._measure()

    def blueprint(self, with_held_out: bool) -> Blueprint:
        groups = [group for group in (self._measured if with_held_out else self._measured[:1]) if group]
        seen = {
            value: functools.reduce(operator.or_, (x[name] for x in groups))
            for value, name in self._names.items()
        }
        for lookup in [x for x in self._lookups if x.input in self._model.inputs]:  # any of its rows may come
            value, table = self._model.inputs[lookup.input], Statistics.of(lookup.table()[None])
            seen[value] = replace(seen[value], low=table.low, high=table.high)
        roles = {x.name: x for x in self._model.original_inputs}
        inputs = {
            value: roles.get(name) or describe_input(value) for name, value in self._model.inputs.items()
        }
        checks = {node.rpartition(" (")[0]: rule.checks for rule, node in self._model.firings if rule.checks}
        return Blueprint(inputs, list(self._model.outputs.values()), seen, checks, self._model.legend)

    def outcome(self, lowered: Lowered, tolerance: float) -> Outcome:
        program, live = lowered.program, set(lowered.program.tensors)
        probes = {
            name: x
            for name, value in self._deciding.items()
            if (x := lowered.values.get(value)) and x.ints in live
        }
        keep = {*program.outputs, *(x.ints for x in probes.values())}
        traces = simulate(program, [encoded(program, feeds.values()) for feeds in self.samples], keep)
        outputs = list(zip(self._model.outputs.items(), program.outputs, lowered.encodings))
        results = [
            {
                name: encoding.decode(x.values[y], dtype(value).numpy())
                for (name, value), y, encoding in outputs
            }
            for x in traces
        ]
        accepted = [at for at, trace in enumerate(traces) if trace.refusal is None]
        got = [
            results[at] | {name: x.numbers(traces[at].values[x.ints]) for name, x in probes.items()}
            for at in accepted
        ]
        expected = [{name: self._expected[at][name] for name in found} for at, found in zip(accepted, got)]
        ignored = [self.ignored.get(at, {}) for at in accepted]
        refusals = {at: trace.refusal for at, trace in enumerate(traces) if trace.refusal}
        return Outcome(results, refusals, compare(got, expected, tolerance, ignored, floors_of(expected)))

    def culprit(self, lowered: Lowered, tolerance: float) -> str | None:
        """The first node whose result is beyond the tolerance, on the first sample for which an output is."""
        results, program = self.outcome(lowered, tolerance).results, lowered.program
        pairs = enumerate(zip(results, self._expected))
        bad = next(
            (
                at
                for at, (got, want) in pairs
                if compare([got], [{n: want[n] for n in got}], tolerance).mismatch
            ),
            0,
        )
        values = {
            value: x for value, x in lowered.values.items() if x.ints in program.tensors and value.producer()
        }
        (trace,) = simulate(
            program, [encoded(program, self.samples[bad].values())], {x.ints for x in values.values()}
        )
        (expected,) = call(
            attempts, self._loader, self._path, [self.samples[bad]], [self._names[value] for value in values]
        )
        assert not isinstance(expected, str)  # it ran for the statistics
        for value, x in values.items():
            error = relative_error(x.numbers(trace.values[x.ints]), expected[self._names[value]])
            if error > tolerance and (node := value.producer()):
                return f"on sample {bad}, the result first parts from the original's at {describe(node)}"
        return None

    def _measure(self) -> None:
        judged = {name: self._names[value] for name, value in (self._model.outputs | self._deciding).items()}
        own = [at for at in range(len(self.samples)) if at % HELD_OUT_EVERY != HELD_OUT_EVERY - 1]
        groups = [{at: self.samples[at] for at in group} for group in (own, self.held_out)]
        try:
            self._measured, found = call(
                measure, self._loader, self._path, list(self._names.values()), groups, list(judged.values())
            )
        except BackendFailure as failure:
            if self._loader is load_onnxruntime and "NOT_IMPLEMENTED" in failure.message:
                self._loader = load_reference
                return self._measure()
            checks = "; ".join(dict.fromkeys(rule.checks for rule, _ in self._model.firings if rule.checks))
            raise CannotFix(
                f"the model does not run on the calibration data: {messages.explained(failure.message)}.",
                f"Give inputs that it takes. The circuit checks that {checks}."
                if checks
                else "Give inputs that it takes.",
            ) from None
        self._expected = [
            {name: found[at][key] for name, key in judged.items()} for at in range(len(self.samples))
        ]
        for at in [at for at, outputs in enumerate(self._expected) if not is_finite(outputs)][:1]:
            raise CannotFix(f"the model gives NaN or infinity on sample {at}.", "Leave it out of the data.")
