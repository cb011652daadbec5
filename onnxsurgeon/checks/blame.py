"""Finds the node at which a backend fails or goes wrong, by running beginnings of the model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx_ir import Value

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_tract
from onnxsurgeon.checks.compare import TOLERANCE, compare
from onnxsurgeon.files.load import without_annotations
from onnxsurgeon.files.protos import label, names_read, needed_nodes
from onnxsurgeon.files.save import SplitModel, save, split
from onnxsurgeon.graph.values import dtype, is_constant
from onnxsurgeon.surgery.passes import Operation

SLACK_STEPS = 2  # of fixed point, which a tensor of tiny values may be off by


class Prefixes:
    """The file's own nodes, not the folded ones: the backend is to see what it saw before."""

    def __init__(self, operation: Operation, scratch: Path) -> None:
        self._source, self._path = operation.source, scratch / "prefix.onnx"
        self._values = operation.resolved.folder.values
        self._nodes = [
            node
            for node in needed_nodes(self._source.model.graph, self._source.output_names)
            if any(map(self._is_computed, node.output))
        ]

    def first_refused(self, attempt: Callable[[Path], object]) -> str | None:
        """The first node with which `attempt` fails on the model's skeleton."""

        def fails(count: int) -> bool:
            onnx.save(self._prefix(count)[0].skeleton(), self._path)
            try:
                attempt(self._path)
            except BackendFailure:
                return True
            return False

        return self._bisect(fails)

    def first_wrong_in_tract(self, feeds: Tensors) -> str | None:
        return self._first_wrong(
            feeds, lambda given, names: call(run_tract, self._path, [given], names)[0], TOLERANCE, 0
        )

    def first_wrong_in_ezkl(
        self, feeds: Tensors, arguments: Mapping[str, Any], tolerance: float
    ) -> str | None:
        def witness(given: Tensors, names: list[str]) -> Tensors:
            return dict(zip(names, call(prover.witness_at, self._path, given, arguments).outputs))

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

        found = self._bisect(differs, stop=lambda: bool(wrong))
        return next((_describe(node) for node in self._nodes if wrong and wrong[0] in node.output), found)

    def _bisect(self, is_bad: Callable[[int], bool], stop: Callable[[], bool] = lambda: False) -> str | None:
        good, bad = 0, len(self._nodes)
        if not bad or not is_bad(bad):
            return None
        while bad - good > 1 and not stop():
            middle = (good + bad) // 2
            good, bad = (good, middle) if is_bad(middle) else (middle, bad)
        return _describe(self._nodes[bad - 1])

    def _prefix(self, count: int) -> tuple[SplitModel, list[str]]:
        """The first nodes, with every tensor that they compute as an output."""
        model = without_annotations(self._source.model)
        names = [name for node in self._nodes[:count] for name in node.output if self._is_computed(name)]
        graph, nodes = model.graph, needed_nodes(self._source.model.graph, names)
        read = {name for node in nodes for name in names_read(node)}
        inputs = [value for value in graph.input if value.name in read]
        weights = [tensor for tensor in graph.initializer if tensor.name in read]
        outputs = [
            onnx.helper.make_tensor_value_info(name, dtype(self._tensor(name)), None) for name in names
        ]
        graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, inputs, outputs, weights))
        return split(model, self._source.weights), names

    def _tensor(self, name: str) -> Any:
        return self._values.get(name)

    def _is_computed(self, name: str) -> bool:
        return isinstance(value := self._tensor(name), Value) and not is_constant(value)


def _matches(got: Any, expected: Any, tolerance: float, slack: float) -> bool:
    if got.size != expected.size:
        return False
    if expected.dtype.kind == "f" and np.abs(got.reshape(expected.shape) - expected).max(initial=0) <= slack:
        return True
    return compare([{"": got.reshape(expected.shape)}], [{"": expected}], tolerance).mismatch is None


def _describe(node: onnx.NodeProto) -> str:
    return f"{label(node)} ({node.op_type})"
