"""Explains a clash of shapes in terms of the inputs and flags that led to it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.errors import CannotFix, listed, shape_text
from onnxsurgeon.model.graph.evaluate import OutOfBounds
from onnxsurgeon.model.graph.infer import Conflict
from onnxsurgeon.model.graph.values import attribute, describe, is_constant, operands, rank, shape
from onnxsurgeon.options import Options

# Set on a value that was cut from a constant with fewer entries than the cut asked for.
SHORT_TABLE = "short table"


@dataclass(frozen=True)
class Demand:
    """A node needs `value` to have `size` on `axis`, to go with `other`."""

    value: Value
    axis: int
    size: int
    other: Value


def demands(node: Node, values: list[Value]) -> list[Demand]:
    """The sizes that must be equal and are not. A size that could broadcast demands nothing."""
    pairs: list[tuple[Value, int, Value, int, int]] = []
    if node.op_type == "Concat" and len({rank(value) for value in values}) == 1:
        free = attribute(node, "axis", 0) % max(rank(values[0]), 1)
        pairs = [
            (values[0], axis, other, axis, 1)
            for other in values[1:]
            for axis in range(rank(other))
            if axis != free
        ]
    elif len(values) > 1 and rank(values[0]) and rank(values[1]):
        a, b = values[:2]
        if node.op_type == "MatMul":
            pairs = [(a, rank(a) - 1, b, max(rank(b) - 2, 0), 1)]
        elif node.op_type == "Gemm" and rank(a) == rank(b) == 2:
            pairs = [(a, 1 - attribute(node, "transA", 0), b, attribute(node, "transB", 0), 1)]
        elif node.op_type == "Conv" and rank(a) == rank(b) > 2:
            pairs = [(a, 1, b, 1, attribute(node, "group", 1))]
    found = []
    for a, i, b, j, groups in pairs:
        if shape(a)[i] != shape(b)[j] * groups:
            found += [Demand(a, i, shape(b)[j] * groups, b), Demand(b, j, shape(a)[i], a)]
    return found


def explain(conflict: Conflict, options: Options) -> CannotFix:
    """Turn a clash of shapes into an error that names the inputs or the flags behind it."""
    node, values = conflict.node, conflict.operands
    if isinstance(conflict, OutOfBounds) and is_constant(values[0]):
        for name, numbers in options.pin.items():
            if conflict.index in np.ravel(numbers):
                return CannotFix(
                    f"--pin sets {name} to {conflict.index}, and the table {values[0].name} has {conflict.entries} entries.",
                    "Pin a lower value.",
                )
        return too_long(str(values[0].name), conflict.entries, conflict.index + 1, describe(node))
    behind = _nearest_first(values)
    for value in behind:
        if SHORT_TABLE in value.meta:
            table, entries, needed = value.meta[SHORT_TABLE]
            return too_long(table, entries, needed, describe(node))
    inputs = [value for value in behind if value.producer() is None and not is_constant(value)]
    inputs.sort(key=lambda value: value.name not in options.shape)
    if not inputs:
        return CannotFix(conflict.message, "Check the sizes, and that the original runs in onnxruntime.")
    shaped = inputs[0].name in options.shape
    advice = (
        "Leave out --shape if the size flags determine this input."
        if shaped
        else "Check the sizes that you gave."
    )
    for demand in demands(node, values):
        if demand.value is inputs[0]:
            return CannotFix(
                f"{demand.value.name} cannot be {shape_text(shape(demand.value))}: the graph joins it with "
                f"{shape_text(shape(demand.other))} at {describe(node)}, so axis {demand.axis} must be {demand.size}.",
                advice,
            )
    origin = listed((f"{value.name} ({shape_text(shape(value))})" for value in inputs), 3)
    return CannotFix(f"{conflict.message} These sizes come from {origin}.", advice)


def too_long(table: str, entries: int, wanted: int, where: str, tokens: int | None = None) -> CannotFix:
    """Make the error for a length beyond a table of positions.

    Give the requested length as `tokens` where positions do not count from 0.
    """
    excess = wanted - entries
    return CannotFix(
        f"the length is beyond the model's limit: the table {table} has {entries} positions, and {where} needs {wanted}.",
        f"Lower --seq, or --past and --seq together, by {excess}"
        + (f", to {tokens - excess}." if tokens else "."),
    )


def _nearest_first(values: Iterable[Value]) -> list[Value]:
    seen = dict.fromkeys(values)
    queue = deque(seen)
    while queue:
        if (node := queue.popleft().producer()) is not None:
            fresh = dict.fromkeys(operand for operand in operands(node) if operand not in seen)
            seen.update(fresh)
            queue.extend(fresh)
    return list(seen)
