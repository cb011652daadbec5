"""Scatters that combine their updates with the data. ezkl ignores the reduction."""

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    axis_of,
    dtype,
    is_constant,
    operands,
    rank,
    rule,
    shape,
    size,
)

from .._shared.patterns import by_halves
from .._shared.whole import wide
from .run_time_indices import ON_AXIS, on_axis

MOST_PAIRS = 2**24  # of an update and a place, each of which takes several rows
NEUTRAL = {"add": 0, "mul": 1}


@rule(
    "ScatterElements",
    "ScatterND",
    example="""(bool[3] x, bool[3] more) => (y) <int64[3] at = {1, 1, -1}> {
        y = ScatterElements<reduction = "add">(x, at, more)
    }""",
    near_misses=[{"bool": "float"}, {'"add"': '"none"', "1, 1, -1": "1, 0, -1", "[3] x": "[4] x"}],
)
def accumulate_booleans(node: Node, op: Builder) -> Replacement:
    """Booleans have no arithmetic. Their sum is their maximum, and their product their minimum."""
    x, indices, updates = operands(node)
    reduction = attribute(node, "reduction", "none")
    if dtype(x) != DataType.BOOL or reduction == "none":
        return None
    settings = {"axis": attribute(node, "axis"), "reduction": "max" if reduction in ("add", "max") else "min"}
    numbers = [op.cast(x, DataType.INT32), indices, op.cast(updates, DataType.INT32)]
    return op.cast(op.emit(node.op_type, numbers, settings)[0], x)


@rule(
    "ScatterElements",
    checks=ON_AXIS,
    example="""(float[2,4] x, int64[1,3] at, float[1,3] more) => (y) {
        y = ScatterElements<axis = 1, reduction = "add">(x, at, more)
    }""",
    near_misses=[
        {'"add"': '"none"'},
        {"int64[1,3] at, float[1,3] more) => (y)": "float[1,3] more) => (y) <int64[1,3] at = {1, 1, 0}>"},
        {"[2,4]": "[2,8000]", "[1,3]": "[1,8000]"},
    ],
)
def accumulate_by_comparison(node: Node, op: Builder) -> Replacement:
    """With run-time indices, offer each update to every place of its axis, and combine those that match."""
    (x, indices, updates), axis = operands(node), axis_of(node)
    reduction, length = attribute(node, "reduction", "none"), shape(x)[axis]
    if is_constant(indices) or reduction == "none" or size(indices) * length > MOST_PAIRS:
        return None

    def one_per_layer(value: Value) -> Value:
        dims = shape(value)
        return op.reshape(op.move_axis(value, axis, 0), [dims[axis], *dims[:axis], 1, *dims[axis + 1 :]])

    reached = whole = wide(op, x)
    for other in set(range(rank(x))) - {axis}:
        reached = op.take(reached, other, range(shape(indices)[other]))
    places = op.const(np.arange(length).reshape(-1, *[1] * (rank(x) - 1 - axis)))
    hits = op.Equal(one_per_layer(on_axis(op, indices, length)), places)
    offers = op.Where(hits, one_per_layer(wide(op, updates)), NEUTRAL.get(reduction, reached))
    combine = getattr(op, reduction.capitalize())
    combined = combine(reached, op.reshape(by_halves(op, combine, offers, 0), shape(reached)))
    return op.cast(_in_corner(op, whole, combined), x)


def _in_corner(op: Builder, x: Value, part: Value) -> Value:
    """x, with the part in place of the first entries of every axis."""
    axis = next((axis for axis in range(rank(x)) if shape(part)[axis] < shape(x)[axis]), None)
    if axis is None:
        return part
    cut = shape(part)[axis]
    first, rest = op.take(x, axis, range(cut)), op.take(x, axis, range(cut, shape(x)[axis]))
    return op.concat([_in_corner(op, first, part), rest], axis)
