"""Control flow and sequences whose course is known while the graph is built.

A sequence is a Python list of values, and an optional is its element, so neither reaches the result.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx_ir import Value

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.model.files.protos import label, names_read, needed_nodes
from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.evaluate import integers
from onnxsurgeon.model.graph.infer import NeedsConstant
from onnxsurgeon.model.graph.values import is_constant, rank, shape

Item = Value | list[Value]
RunBody = Callable[[onnx.GraphProto, Sequence[Item]], list[Item]]


def handles(node: onnx.NodeProto, inputs: Sequence[Item | None]) -> bool:
    """Tell whether the node is control flow or works on sequences, so that `unroll` must replace it."""
    if node.op_type == "Identity":
        return any(isinstance(item, list) for item in inputs)
    return node.op_type.startswith(("If", "Loop", "Optional", "Scan")) or (
        "Sequence" in node.op_type and node.op_type != "ReverseSequence"
    )


def unroll(node: onnx.NodeProto, inputs: Sequence[Any], op: Builder, run: RunBody) -> list[Item]:
    """Replace such a node by plain ones, and return its outputs. `run` builds a subgraph for given arguments."""
    try:
        attrs = {attr.name: onnx.helper.get_attribute_value(attr) for attr in node.attribute}
        match node.op_type:
            case "If":
                return run(attrs["then_branch" if _decided(node, inputs[0])[0] else "else_branch"], [])
            case "Loop":
                return _loop(node, inputs, attrs["body"], op, run)
            case "Scan":
                return _scan(node, inputs, attrs, op, run)
        return _sequence(node, inputs, attrs, op, run)
    except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise BadInput(
            f"{label(node)} ({node.op_type}) is malformed or reads past the end of a sequence: {error}.",
            "Check the sizes, and that the original runs in onnxruntime.",
        ) from error


def _decided(node: onnx.NodeProto, value: Value) -> list[int]:
    if not is_constant(value):
        raise NeedsConstant(
            f"the course of {label(node)} ({node.op_type}) depends on the data, and a circuit has only one.",
            value,
        )
    return integers(value)


def _limit_trips(node: onnx.NodeProto, trips: int) -> None:
    if trips > limits.LOOP_TRIPS:
        raise CannotFix(
            f"{label(node)} ({node.op_type}) repeats more often than the limit of {limits.LOOP_TRIPS:,}.",
            "Choose a shorter length, or export the model with a loop that ends.",
        )


def _loop(
    node: onnx.NodeProto, inputs: Sequence[Any], body: onnx.GraphProto, op: Builder, run: RunBody
) -> list[Item]:
    count, condition, *state = inputs
    trips = limits.LOOP_TRIPS + 1 if count is None else _decided(node, count)[0]
    going: Any = op.const(True) if condition is None else condition
    steps: list[list[Any]] = []
    may_end_early = condition is not None and _condition_varies(body)
    while len(steps) < trips and _decided(node, going)[0]:
        still_going, *results = run(body, [op.const(np.int64(len(steps))), going, *state])
        going = going if condition is None else still_going
        runs_to_the_end = not may_end_early and _decided(node, going)[0]
        _limit_trips(node, trips if runs_to_the_end else len(steps) + 1)
        steps.append(results[len(state) :])
        state = results[: len(state)]
    return [*state, *(op.stack(collected, 0) for collected in zip(*steps))]


def _condition_varies(body: onnx.GraphProto) -> bool:
    """Whether it depends on the step's number or on the loop's state."""
    condition, (step, _, *state) = body.output[0].name, body.input
    read = {condition, *(name for node in needed_nodes(body, [condition]) for name in names_read(node))}
    return any(value.name in read for value in (step, *state))


def _scan(
    node: onnx.NodeProto, inputs: Sequence[Any], attrs: dict[str, Any], op: Builder, run: RunBody
) -> list[Item]:
    kept = len(inputs) - attrs["num_scan_inputs"]
    state = list(inputs[:kept])
    scanned = inputs[kept:]
    zeros = [0] * (len(inputs) + len(node.output))
    axes, backwards = attrs.get("scan_input_axes", zeros), attrs.get("scan_input_directions", zeros)
    trips = shape(scanned[0])[axes[0]]
    _limit_trips(node, trips)
    steps: list[list[Any]] = []
    for step in range(trips):
        entries = [
            op.pick(x, axis, trips - 1 - step if back else step)
            for x, axis, back in zip(scanned, axes, backwards)
        ]
        results = run(attrs["body"], [*state, *entries])
        state = results[:kept]
        steps.append(results[kept:])
    layouts = zip(
        zip(*steps), attrs.get("scan_output_axes", zeros), attrs.get("scan_output_directions", zeros)
    )
    return [*state, *(op.stack(parts[::-1] if back else parts, axis) for parts, axis, back in layouts)]


def _sequence(
    node: onnx.NodeProto, inputs: Sequence[Any], attrs: dict[str, Any], op: Builder, run: RunBody
) -> list[Item]:
    padded: list[Any] = [*inputs, None, None, None]
    first, second, third = padded[:3]
    match node.op_type:
        case "Identity" | "Optional" | "OptionalGetElement":
            return [first]
        case "OptionalHasElement":
            return [op.const(first is not None)]
        case "SequenceEmpty" | "SequenceConstruct":
            return [list(inputs)]
        case "SequenceLength":
            return [op.const(np.int64(len(first)))]
        case "SequenceAt":
            return [first[_decided(node, second)[0]]]
        case "SequenceInsert":
            position = len(first) if third is None else _decided(node, third)[0]
            return [[*first[:position], second, *first[position:]]]
        case "SequenceErase":
            remaining = list(first)
            del remaining[-1 if second is None else _decided(node, second)[0]]
            return [remaining]
        case "ConcatFromSequence":
            return [(op.stack if attrs.get("new_axis") else op.concat)(first, attrs["axis"])]
        case "SplitToSequence":
            return [_split(node, first, second, attrs, op)]
        case "SequenceMap":
            rows = [[x[index] if isinstance(x, list) else x for x in inputs] for index in range(len(first))]
            columns: Any = zip(*(run(attrs["body"], row) for row in rows))
            return [list(column) for column in columns]
    raise ValueError("there is no such operator")


def _split(
    node: onnx.NodeProto, x: Value, split: Value | None, attrs: dict[str, Any], op: Builder
) -> list[Value]:
    axis = attrs.get("axis", 0)
    length = shape(x)[axis]
    sizes = [1] if split is None else _decided(node, split)
    if split is None or rank(split) == 0:
        _limit_trips(node, length // sizes[0])
        sizes = [min(sizes[0], length - start) for start in range(0, length, sizes[0])]
    if split is None and not attrs.get("keepdims", 1):
        return [op.pick(x, axis, position) for position in range(length)]
    return [op.take(x, axis, range(end - count, end)) for end, count in zip(np.cumsum(sizes), sizes)]
