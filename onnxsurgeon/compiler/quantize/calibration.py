"""Runs a static model on the samples and on made-up inputs, and records what its tensors held."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx_ir import DataType, Value

from onnxsurgeon.backends import messages
from onnxsurgeon.backends.attempts import Attempt, attempts
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Loader, Tensors, load_onnxruntime, load_reference
from onnxsurgeon.compiler.quantize.input_ranges import InputColumns, Stated, observed_columns
from onnxsurgeon.compiler.quantize.judged import Judged
from onnxsurgeon.compiler.quantize.plan import Calibrated, LoweringPlan, nodes_to_lower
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
from onnxsurgeon.model.graph.values import dtype, is_constant, is_used, operands, size, upstream
from onnxsurgeon.surgery.checks.tolerance import LEAST_SHARE, whole_floors
from onnxsurgeon.surgery.model import StaticModel

HELD_OUT_EVERY = 4
# Made-up inputs may take this much work, counted in elements, of which a node's fixed cost is worth NODE_WORK.
PROBING_WORK, NODE_WORK = 2**26, 128
FEWEST_RUNS, MOST_RUNS = 48, 2**14
SLOW_RUNS = 256  # at most, in ONNX's reference evaluator


@dataclass(frozen=True)
class Runner:
    """The static model as a file in which every tensor is an output."""

    loader: Loader
    path: Path
    names: dict[Value, str]

    def attempts(self, samples: Sequence[Tensors], wanted: Mapping[str, Value]) -> list[Attempt]:
        """The wanted tensors for each sample, or the reason why the model fails on it."""
        names = list(dict.fromkeys(self.names[value] for value in wanted.values()))
        found = call(attempts, self.loader, self.path, samples, names)
        return [x if isinstance(x, str) else self.renamed(x, wanted) for x in found]

    def renamed(self, results: Tensors, wanted: Mapping[str, Value]) -> Tensors:
        return {
            name: results[self.names[value]] for name, value in wanted.items() if self.names[value] in results
        }


@dataclass(frozen=True)
class Calibration:
    """Every fourth sample is held out: it has no say in the inner tensors' ranges, and must still meet the tolerance."""

    runner: Runner
    judged: Judged
    outputs: dict[str, Value]
    samples: list[Probe]
    probes: list[Probe]
    _model: Calibrated  # without its statistics
    _groups: list[
        dict[Value, Statistics]
    ]  # of the samples that are not held out, of the others, and of the anchors
    _embeddings: dict[Value, Statistics]

    @property
    def held_out(self) -> list[int]:
        return _held_out(len(self.samples))

    @property
    def has_stated_ranges(self) -> bool:
        return any(x.range.is_stated.any() for x in self._model.columns.values())

    def plan(self, with_held_out: bool, has_unlike_outputs: bool = False) -> LoweringPlan:
        own, held_out, anchors = self._groups
        groups = [own, held_out] if with_held_out and held_out else [own]
        seen = {
            value: replace(
                functools.reduce(operator.or_, (x[value] for x in groups)), anchors=anchors.get(value)
            )
            for value in own
        }
        for value, table in self._embeddings.items():  # Any row of the table may come.
            seen[value] = replace(seen[value], low=table.low, high=table.high)
        return LoweringPlan(replace(self._model, seen=seen), has_unlike_outputs)


def observe(
    model: StaticModel, samples: Sequence[Tensors], lookups: Sequence[Lookup]
) -> dict[str, InputColumns]:
    """What the samples say of the columns of each input that holds plain numbers."""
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
    model, judged = prepared.surgery.model, Judged.of(prepared.surgery.model)
    roles = {x.name: x for x in model.original_inputs}
    inputs = {value: roles.get(name) or describe_input(value) for name, value in model.inputs.items()}
    outputs = list(model.outputs.values())
    computed = [y for node in nodes_to_lower(outputs, prepared.tables) for y in node.outputs if is_used(y)]
    names = {value: f"value {at}" for at, value in enumerate(dict.fromkeys([*inputs, *computed, *outputs]))}
    path = scratch / "calibration.onnx"
    save(export(model.inputs, {name: value for value, name in names.items()}), path, path.name)

    checks = {node.rpartition(" (")[0]: rule.checks for rule, node in model.firings if rule.checks}
    wanted = model.outputs | judged.values
    runner, groups, expected = _measured(Runner(load_onnxruntime, path, names), samples, wanted, checks)
    looked_up = {model.inputs[x.input]: x for x in lookups if x.input in model.inputs}
    movable = {
        name: x
        for name, x in observed.items()
        if dtype(model.inputs[name]) != DataType.BOOL or name in stated
    }
    found = _explored(runner, samples, expected, wanted, judged, movable, stated)
    anchors = [dict(enumerate(found.anchors))]
    anchored = (
        call(measure, runner.loader, path, list(names.values()), anchors, [])[0] if found.anchors else [{}]
    )
    calibrated = Calibrated(
        inputs,
        outputs,
        prepared.tables,
        seen={},
        columns={model.inputs[name]: x for name, x in {**observed, **found.columns}.items()},
        checks=checks,
        label_map=model.label_map,
    )
    return Calibration(
        runner,
        judged,
        model.outputs,
        list(map(Probe, samples, expected)),
        [Probe(x.feeds, runner.renamed(x.expected, wanted)) for x in found.probes],
        calibrated,
        [{value: group[name] for value, name in names.items() if group} for group in (*groups, *anchored)],
        {value: Statistics.of(lookup.table()[None]) for value, lookup in looked_up.items()},
    )


def _held_out(count: int) -> list[int]:
    return list(range(HELD_OUT_EVERY - 1, count, HELD_OUT_EVERY))


def _measured(
    runner: Runner, samples: Sequence[Tensors], wanted: Mapping[str, Value], checks: Mapping[str, str]
) -> tuple[Runner, list[dict[str, Statistics]], list[Tensors]]:
    """A runner that works, the statistics of both groups of samples, and the wanted tensors of each sample."""
    held_out = {at: samples[at] for at in _held_out(len(samples))}
    groups = [{at: feeds for at, feeds in enumerate(samples) if at not in held_out}, held_out]
    kept = [runner.names[value] for value in wanted.values()]
    try:
        statistics, found = call(
            measure, runner.loader, runner.path, list(runner.names.values()), groups, kept
        )
    except BackendFailure as failure:
        if runner.loader is load_onnxruntime and "NOT_IMPLEMENTED" in failure.message:
            return _measured(replace(runner, loader=load_reference), samples, wanted, checks)
        demands = f" The circuit checks that {'; '.join(dict.fromkeys(checks.values()))}." if checks else ""
        raise CannotFix(
            f"the model does not run on the calibration data: {messages.explained(failure.message)}.",
            f"Give inputs that it takes.{demands}",
        ) from None
    return runner, statistics, [runner.renamed(found[at], wanted) for at in range(len(samples))]


def _explored(
    runner: Runner,
    samples: Sequence[Tensors],
    expected: Sequence[Tensors],
    wanted: Mapping[str, Value],
    judged: Judged,
    observed: Mapping[str, InputColumns],
    stated: Stated,
) -> Exploration:
    essential = [name for name in wanted if name not in judged.scores and name not in judged.ranked]
    for at, results in enumerate(expected):
        if not is_finite({name: results[name] for name in essential}):
            raise CannotFix(f"the model gives NaN or infinity on sample {at}.", "Leave it out of the data.")
    if not observed:
        return Exploration({}, [], [])
    nodes = list(upstream(runner.names, is_constant))
    work = sum(
        NODE_WORK + sum(size(x) // (8 if is_constant(x) else 1) for x in operands(node)) for node in nodes
    )
    runs = min(
        max(PROBING_WORK // (work + 1), FEWEST_RUNS),
        SLOW_RUNS if runner.loader is load_reference else MOST_RUNS,
    )
    usual = {
        runner.names[wanted[name]]: float(floor) / LEAST_SHARE
        for name, floor in whole_floors(expected).items()
    }
    deciding = [runner.names[value] for value in (judged.deciding | judged.scores).values()]
    explorer = Explorer(runner.loader, runner.path, samples, usual, list(dict.fromkeys(deciding)), runs)
    return call(explorer.explore, observed, stated)
