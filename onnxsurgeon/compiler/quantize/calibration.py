"""Runs a static model on the samples and on made-up inputs, and records what its tensors held."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx_ir import Value

from onnxsurgeon.backends import messages
from onnxsurgeon.backends.attempts import Attempt, attempts
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Loader, Tensors, load_onnxruntime, load_reference
from onnxsurgeon.compiler.quantize import plan
from onnxsurgeon.compiler.quantize.input_ranges import InputColumns, Stated, observed_columns
from onnxsurgeon.compiler.quantize.judged import Judged
from onnxsurgeon.compiler.quantize.plan import CalibratedModel, LoweringPlan, nodes_to_lower, plan_lowering
from onnxsurgeon.compiler.quantize.preparation import Prepared
from onnxsurgeon.compiler.quantize.probes import Exploration, Explorer, Probe
from onnxsurgeon.compiler.quantize.statistics import Statistics, measure
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import Role, describe_input
from onnxsurgeon.model.data.embeddings import Lookup
from onnxsurgeon.model.data.samples import is_finite
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.save import save
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.model.graph.values import is_constant, is_used, operands, size, upstream
from onnxsurgeon.surgery.checks.tolerance import LEAST_SHARE, whole_floors
from onnxsurgeon.surgery.model import StaticModel

HELD_OUT_EVERY = 4  # Every fourth sample is held out.
PROBING_WORK = 2**26  # Made-up inputs may take this much work, counted in the elements that nodes read.
NODE_WORK = 128  # Running any node costs as much as this many elements.
FEWEST_RUNS = 48  # Even the largest model is run on this many.
MOST_RUNS = 2**14  # No model is run on more than these for one task,
SLOW_RUNS = 256  # nor on more than these in ONNX's reference evaluator.


@dataclass(frozen=True)
class Runner:
    """Runs the static model, from a file in which every tensor is an output."""

    loader: Loader
    path: Path
    names: dict[Value, str]

    def attempts(self, samples: Sequence[Tensors], wanted: Mapping[str, Value]) -> list[Attempt]:
        """Return the wanted tensors for each sample, or the reason why the model fails on it."""
        names = list(dict.fromkeys(self.names[value] for value in wanted.values()))
        found = call(attempts, self.loader, self.path, samples, names)
        return [x if isinstance(x, str) else self.renamed(x, wanted) for x in found]

    def measure(
        self, groups: Sequence[Mapping[int, Tensors]], wanted: Mapping[str, Value]
    ) -> tuple[list[dict[Value, Statistics]], dict[int, Tensors]]:
        """Return the statistics of every tensor for each group of samples, and the wanted tensors by sample."""
        kept = [self.names[value] for value in wanted.values()]
        statistics, found = call(measure, self.loader, self.path, list(self.names.values()), groups, kept)
        by_value = [{value: own[name] for value, name in self.names.items() if own} for own in statistics]
        return by_value, {at: self.renamed(results, wanted) for at, results in found.items()}

    def renamed(self, results: Tensors, wanted: Mapping[str, Value]) -> Tensors:
        """Return those of the wanted tensors that are among the file's results, under the caller's names."""
        return {name: results[own] for name, x in wanted.items() if (own := self.names[x]) in results}


@dataclass(frozen=True)
class Calibration:
    """What running the model has shown. Each sample and each probe comes with the results that it should give.

    Every fourth sample is held out: it has no say in the ranges of inner tensors, and so shows whether those have
    enough headroom for unseen inputs.
    """

    runner: Runner
    judged: Judged
    outputs: dict[str, Value]
    samples: list[Probe]
    probes: list[Probe]
    numerics: plan.Numerics
    _model: CalibratedModel  # Its statistics are those of the samples that are not held out.
    _held_out: Mapping[Value, Statistics]
    _anchors: Mapping[Value, Statistics]
    _embeddings: Mapping[Value, Statistics]  # Those of the whole table, for an input that takes rows of one.

    @property
    def held_out(self) -> list[int]:
        """The numbers of the samples that are held out."""
        return _held_out(len(self.samples))

    @property
    def has_stated_ranges(self) -> bool:
        """Whether --range names any column."""
        return any(x.range.is_stated.any() for x in self._model.columns.values())

    def lowering_plan(self, with_held_out: bool, has_unlike_outputs: bool = False) -> LoweringPlan:
        """Plan the lowering, with ranges that cover the held-out samples too if `with_held_out` is true."""
        seen = {}
        for value, own in self._model.seen.items():
            own = own | self._held_out[value] if with_held_out and self._held_out else own
            ends = self._embeddings.get(value, own)  # Any row of the table may come.
            seen[value] = replace(own, low=ends.low, high=ends.high, anchors=self._anchors.get(value))
        return plan_lowering(replace(self._model, seen=seen), self.numerics, has_unlike_outputs)


def observe(
    model: StaticModel, samples: Sequence[Tensors], lookups: Sequence[Lookup]
) -> dict[str, InputColumns]:
    """Return what the samples say of the columns of each input that holds plain numbers."""
    flags, embeddings = (model.label_map or LabelMap()).missing, {x.input for x in lookups}
    found = {}
    for x in model.original_inputs:
        if x.role is Role.NUMBERS and x.name in model.inputs.keys() - embeddings:
            flag = flags.get(x.name, "")
            is_missing = np.stack([feeds[flag] for feeds in samples]) if flag in model.inputs else None
            found[x.name] = observed_columns(np.stack([feeds[x.name] for feeds in samples]), is_missing)
    return found


def calibrate(
    prepared: Prepared,
    samples: Sequence[Tensors],
    lookups: Sequence[Lookup],
    observed: Mapping[str, InputColumns],
    stated: Stated,
    scratch: Path,
) -> Calibration:
    """Run the model on the samples, and then on inputs that are made up from their columns and the stated ranges."""
    model, judged = prepared.surgery.model, Judged.of(prepared.surgery.model)
    checks = {node.rpartition(" (")[0]: rule.checks for rule, node in model.firings if rule.checks}
    wanted = model.outputs | judged.values
    runner, (own, held_out), expected = _measured(_runner(prepared, scratch), samples, wanted, checks)
    movable = {name: x for name, x in observed.items() if name in stated or samples[0][name].dtype != bool}
    answered = list(map(Probe, samples, expected))
    found = _explored(runner, answered, wanted, judged, movable, stated)
    anchors = runner.measure([dict(enumerate(found.anchors))], {})[0][0] if found.anchors else {}

    inputs, roles = model.inputs, {x.name: x for x in model.original_inputs}
    missing = (model.label_map or LabelMap()).missing
    calibrated = CalibratedModel(
        {value: roles.get(name) or describe_input(value) for name, value in inputs.items()},
        model.outputs,
        {inputs[name]: inputs[flag] for name, flag in missing.items() if {name, flag} <= inputs.keys()},
        prepared.column_functions,
        own,
        {inputs[name]: columns for name, columns in {**observed, **found.columns}.items()},
        checks,
    )
    probes = [Probe(x.feeds, runner.renamed(x.expected, wanted)) for x in found.probes]
    # A model has a label map if it was exported with the operators of ai.onnx.ml, or was fixed from such a one.
    numerics = plan.NEURAL if model.label_map is None else plan.TABULAR
    embeddings = {inputs[x.input]: Statistics.of(x.table()[None]) for x in lookups if x.input in inputs}
    return Calibration(
        runner, judged, model.outputs, answered, probes, numerics, calibrated, held_out, anchors, embeddings
    )


def _runner(prepared: Prepared, scratch: Path) -> Runner:
    model, path = prepared.surgery.model, scratch / "calibration.onnx"
    nodes = nodes_to_lower(list(model.outputs.values()), prepared.column_functions)
    computed = [y for node in nodes for y in node.outputs if is_used(y)]
    every = dict.fromkeys([*model.inputs.values(), *computed, *model.outputs.values()])
    names = {value: f"value {at}" for at, value in enumerate(every)}
    save(export(model.inputs, {name: value for value, name in names.items()}), path, path.name)
    return Runner(load_onnxruntime, path, names)


def _held_out(count: int) -> list[int]:
    return list(range(HELD_OUT_EVERY - 1, count, HELD_OUT_EVERY))


def _measured(
    runner: Runner, samples: Sequence[Tensors], wanted: Mapping[str, Value], checks: Mapping[str, str]
) -> tuple[Runner, list[dict[Value, Statistics]], list[Tensors]]:
    """A runner that works, the statistics of both groups of samples, and the wanted tensors of each sample."""
    held_out = {at: samples[at] for at in _held_out(len(samples))}
    groups = [{at: feeds for at, feeds in enumerate(samples) if at not in held_out}, held_out]
    try:
        statistics, found = runner.measure(groups, wanted)
    except BackendFailure as failure:
        if runner.loader is load_onnxruntime and "NOT_IMPLEMENTED" in failure.message:
            return _measured(replace(runner, loader=load_reference), samples, wanted, checks)
        demands = f" The circuit checks that {'; '.join(dict.fromkeys(checks.values()))}." if checks else ""
        raise CannotFix(
            f"the model does not run on the calibration data: {messages.explained(failure.message)}.",
            f"Give inputs that it takes.{demands}",
        ) from None
    return runner, statistics, [found[at] for at in range(len(samples))]


def _explored(
    runner: Runner,
    samples: Sequence[Probe],
    wanted: Mapping[str, Value],
    judged: Judged,
    observed: Mapping[str, InputColumns],
    stated: Stated,
) -> Exploration:
    """The inputs' final ranges, and made-up inputs within them. A larger model gets fewer of those."""
    essential = wanted.keys() - judged.scores.keys() - judged.ranked.keys()
    for at in (at for at, x in enumerate(samples) if not is_finite({y: x.expected[y] for y in essential})):
        raise CannotFix(f"the model gives NaN or infinity on sample {at}.", "Leave it out of the data.")
    if not observed:
        return Exploration({}, [], [])
    nodes = list(upstream(runner.names, is_constant))
    elements = sum(size(x) // (8 if is_constant(x) else 1) for node in nodes for x in operands(node))
    affordable = PROBING_WORK // (NODE_WORK * len(nodes) + elements + 1)
    runs = min(max(affordable, FEWEST_RUNS), SLOW_RUNS if runner.loader is load_reference else MOST_RUNS)
    floors = whole_floors([x.expected for x in samples])
    usual = {runner.names[wanted[name]]: float(floor) / LEAST_SHARE for name, floor in floors.items()}
    deciding = dict.fromkeys(runner.names[value] for value in (judged.deciding | judged.scores).values())
    explorer = Explorer(runner.loader, runner.path, [x.feeds for x in samples], usual, list(deciding), runs)
    return call(explorer.explore, observed, stated)
