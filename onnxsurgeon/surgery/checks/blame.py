"""Bisects for the rule after which a result is wrong, and for the node at which a backend fails."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx_ir import Value

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.attempts import attempts
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.model.files.load import without_annotations
from onnxsurgeon.model.files.protos import label, names_read, needed_nodes
from onnxsurgeon.model.files.save import SplitModel, save, split
from onnxsurgeon.model.graph.values import dtype, is_constant
from onnxsurgeon.surgery import simplifier
from onnxsurgeon.surgery.catalogue import is_indispensable
from onnxsurgeon.surgery.checks.backends import Failure, ezkl_parses
from onnxsurgeon.surgery.checks.compare import TOLERANCE, compare
from onnxsurgeon.surgery.checks.reference import Reference, Trial
from onnxsurgeon.surgery.last_token import cut
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.passes import Surgery, find_roles, run_simplifier

SLACK_STEPS = 2  # of fixed point, which a tensor of tiny values may be off by


def first_bad(count: int, is_bad: Callable[[int], bool]) -> int:
    """Find by bisection the least number for which `is_bad` holds, given that it holds for `count`."""
    return bisect.bisect_left(range(count), True, key=is_bad)


def blame_rule(surgery: Surgery, reference: Reference, trials: Sequence[Trial], scratch: Path) -> str:
    """Find the step after which the result is first wrong, and return advice for the user.

    The passes are deterministic, so a rerun with less fuel gives an earlier state of the same model.
    """

    def is_wrong_after(firings: int) -> bool:
        return is_wrong(Surgery(surgery.source, surgery.options, fuel=firings).run().model)

    def is_wrong(model: StaticModel) -> bool:
        path = scratch / "partial.onnx"
        save(model.export(), path, path.name)
        feeds = [model.feeds(x.feeds) for x in trials]
        try:
            runs = call(attempts, reference.original.loader, path, feeds, model.output_names)
        except BackendFailure:
            return True
        uncut = set(surgery.model.last_token_outputs) - set(model.last_token_outputs)
        got = [cut(run, uncut) for run in runs if not isinstance(run, str)]
        return len(got) < len(runs) or reference.compare(got, trials).mismatch is not None

    if surgery.options.simplify:
        rerun = Surgery(surgery.source, surgery.options)
        if not is_wrong(rerun.run(until=find_roles).model) and is_wrong(
            rerun.run(until=run_simplifier).model
        ):
            return f"The results first differ after onnx-simplifier. {simplifier.ADVICE}"
    if wrong := first_bad(len(surgery.model.firings), is_wrong_after):
        rule, node = surgery.model.firings[wrong - 1]
        stand_in = (
            ", and mend the node with a rule of your own (--rules FILE.py)" if is_indispensable(rule) else ""
        )
        return f"The results first differ after the rule {rule.name}, at {node}. Leave it out with --skip {rule.name}{stand_in}."
    if surgery.resize:
        return "Resizing changed what the model computes. Export it again at the new size, or with a dynamic one."
    return "They differ before any rule has run. If the model draws random numbers, export it in evaluation mode."


class Prefixes:
    """Runs a backend on the first n nodes of a model, and bisects over n for the node at which it fails.

    The nodes are the file's own and not the folded ones, so that the backend sees what it saw when it failed.
    """

    def __init__(self, surgery: Surgery, scratch: Path) -> None:
        self._source = surgery.source
        self._path = scratch / "prefix.onnx"
        self._values: Mapping[str, Any] = surgery.solution.folder.values
        self._nodes = [
            node
            for node in needed_nodes(self._source.model.graph, self._source.output_names)
            if any(map(self._is_computed, node.output))
        ]

    def first_refused_by_ezkl(self) -> str | None:
        """Describe the first node that ezkl cannot parse, if there is one."""
        return self._bisect(
            lambda n: isinstance(ezkl_parses(self._prefix(n)[0].skeleton(), self._path.parent), Failure)
        )

    def first_wrong_in_tract(self, feeds: Tensors) -> str | None:
        """Describe the first node at which tract fails or differs from onnxruntime, if there is one."""
        return self._first_wrong(
            feeds, lambda given, names: call(run_tract, self._path, [given], names)[0], TOLERANCE, 0
        )

    def first_wrong_in_ezkl(
        self, feeds: Tensors, arguments: Mapping[str, Any], tolerance: float
    ) -> str | None:
        """Describe the first node at which ezkl's witness fails or differs from onnxruntime, if there is one."""

        def witness(given: Tensors, names: list[str]) -> Tensors:
            return dict(zip(names, call(prover.witnesses_at, self._path, [given], arguments)[0].outputs))

        # Tensors of tiny values are suspected only where nothing else is wrong.
        slacks = SLACK_STEPS / 2 ** arguments["param_scale"], 0
        return next(
            filter(None, (self._first_wrong(feeds, witness, tolerance, slack) for slack in slacks)), None
        )

    def _first_wrong(
        self, feeds: Tensors, run: Callable[[Tensors, list[str]], Tensors], tolerance: float, slack: float
    ) -> str | None:
        wrong: list[str] = []

        def differs(count: int) -> bool:
            if wrong:  # a run has shown every value up to there
                return True
            model, names = self._prefix(count)
            save(model, self._path, self._path.name)
            given = {
                value.name: feeds[value.name] for value in model.proto.graph.input if value.name in feeds
            }
            expected = call(run_onnxruntime, self._path, [given], names)[0]
            try:
                got = run(given, names)
            except BackendFailure:
                return True
            wrong.extend(name for name in names if not _matches(got[name], expected[name], tolerance, slack))
            return bool(wrong)

        found = self._bisect(differs)
        return next((_describe(node) for node in self._nodes if wrong and wrong[0] in node.output), found)

    def _bisect(self, is_bad: Callable[[int], bool]) -> str | None:
        if not self._nodes or not is_bad(len(self._nodes)):
            return None
        return _describe(self._nodes[first_bad(len(self._nodes) - 1, lambda index: is_bad(index + 1))])

    def _prefix(self, count: int) -> tuple[SplitModel, list[str]]:
        """The first nodes, with every tensor that they compute as an output."""
        model = without_annotations(self._source.model)
        names = [name for node in self._nodes[:count] for name in node.output if self._is_computed(name)]
        graph = model.graph
        nodes = needed_nodes(self._source.model.graph, names)
        read = {name for node in nodes for name in names_read(node)}
        inputs = [value for value in graph.input if value.name in read]
        weights = [tensor for tensor in graph.initializer if tensor.name in read]
        outputs = [
            onnx.helper.make_tensor_value_info(name, dtype(self._values[name]), None) for name in names
        ]
        graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, inputs, outputs, weights))
        return split(model, self._source.weights), names

    def _is_computed(self, name: str) -> bool:
        return isinstance(value := self._values.get(name), Value) and not is_constant(value)


def _matches(got: Any, expected: Any, tolerance: float, slack: float) -> bool:
    if got.size != expected.size:
        return False
    if expected.dtype.kind == "f" and np.abs(got.reshape(expected.shape) - expected).max(initial=0) <= slack:
        return True
    return compare([{"": got.reshape(expected.shape)}], [{"": expected}], tolerance).mismatch is None


def _describe(node: onnx.NodeProto) -> str:
    return f"{label(node)} ({node.op_type})"
