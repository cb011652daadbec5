"""Indices that are computed. ezkl knows none from the end, and bounds only the offset into the flattened tensor.

That bound suffices for Gather, which applies each index to the first row and to the last.
"""

import math

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    array,
    attribute,
    axis_of,
    dtype,
    interval,
    is_constant,
    is_integer,
    made_by,
    operands,
    rank,
    rule,
    scalar,
    scale,
    shape,
    size,
)

from .._shared.patterns import from_front, source, with_constant
from .._shared.whole import held, lies_in, long_division

ON_AXIS = "an index lies within its axis"
COMPARISON_ROWS = 12  # per index, where a table takes one row per position
LONGEST_TABLE = 1024


@rule(
    "Gather",
    "GatherElements",
    "ScatterElements",
    checks=ON_AXIS,
    example="""(float[4] x) => (y) <float[5] table = {0.5, -1, 2, 4, 3}> {
        size = Abs(x)
        bucket = Cast<to = 7>(size)
        y = Gather(table, bucket)
    }""",
    near_misses=["(float[5] x, int64[4] at) => (y) { y = Gather(x, at) }"],
)
def unscale_indices(node: Node, op: Builder) -> Replacement:
    """An index that was a float keeps the float's scale in ezkl. Rebuild it from its bits."""
    x, indices, *updates = operands(node)
    if not scale(indices):
        return None
    return op.like(node, x, on_axis(op, indices, shape(x)[axis_of(node)]), *updates)


@rule(
    "Gather",
    "GatherElements",
    "ScatterElements",
    checks=ON_AXIS,
    example="(float[2,4] x, int64[3] at) => (y) { y = Gather<axis = 1>(x, at) }",
    near_misses=[
        {", int64[3] at) => (y)": ") => (y) <int64[2] at = {-1, 1}>"},
        "(float[4] x) => (y) { at = ArgMax(x) y = Gather(x, at) }",
        """(float[4] x, int64[3] i) => (y) <int64 zero = {0}, int64 n = {4}> {
            below = Less(i, zero) raised = Add(i, n) at = Where(below, raised, i) y = Gather(x, at)
        }""",
    ],
)
def wrap_negative_indices(node: Node, op: Builder) -> Replacement:
    """Count run-time indices from the front, and hold them to their axis.

    An input then is no index itself, for which ezkl would drop the check that it is a whole number.
    """
    x, indices, *updates = operands(node)
    length, is_gather = shape(x)[axis_of(node)], node.op_type == "Gather"
    if is_constant(indices) or lies_in(indices, 0, math.inf if is_gather else length - 1):
        return None
    if is_gather and (_is_wrapped(indices, length) or _is_position_lookup(x, indices)):
        return None
    if is_gather and not _is_table_cheaper(indices, length):
        return op.like(node, x, from_front(op, _as_int64(op, indices), length))
    return op.like(node, x, on_axis(op, indices, length), *updates)


@rule(
    "GatherND",
    checks=ON_AXIS,
    example="(float[8,8,2] x, int64[2,2] at) => (y) { y = GatherND(x, at) }",
    near_misses=[{", int64[2,2] at) => (y)": ") => (y) <int64[1,2] at = {1, -1}>"}],
)
def gather_nd_by_offsets(node: Node, op: Builder) -> Replacement:
    """Turn run-time coordinates into offsets for one Gather."""
    x, coordinates = operands(node)
    if is_constant(coordinates):
        return None
    batch = attribute(node, "batch_dims", 0)
    rows = op.reshape(x, [-1, *shape(x)[batch + shape(coordinates)[-1] :]])
    return op.Gather(rows, _offsets(op, x, coordinates, batch))


@rule(
    "ScatterND",
    checks=ON_AXIS,
    example="(float[8,2] x, int64[1,1] at, float[1,2] row) => (y) { y = ScatterND(x, at, row) }",
    near_misses=[{"int64[1,1] at, float[1,2] row) => (y)": "float[1,2] row) => (y) <int64[1,1] at = {1}>"}],
)
def scatter_nd_by_offsets(node: Node, op: Builder) -> Replacement:
    """The same for a scatter."""
    x, coordinates, updates = operands(node)
    if is_constant(coordinates):
        return None
    width = math.prod(shape(x)[shape(coordinates)[-1] :])
    new = op.reshape(updates, [-1, width])
    offsets = op.expand(op.reshape(_offsets(op, x, coordinates, 0), [-1, 1]), shape(new))
    rows = op.ScatterElements(
        op.reshape(x, [-1, width]), offsets, new, reduction=attribute(node, "reduction")
    )
    return op.reshape(rows, shape(x))


@rule(
    "ScatterElements",
    example="(float[8,1] x, int64[8,1] at, float[8,1] new) => (y) { y = ScatterElements(x, at, x) }",
    near_misses=[
        {"[8,1] x": "[9,1] x", "at, x)": "at, new)"},
        "(float[2] x) => (y) <int64[2] at = {1, 0}> { y = ScatterElements(x, at, x) }",
    ],
)
def leave_scatter_a_rest(node: Node, op: Builder) -> Replacement:
    """ezkl fails on a scatter that leaves no element as it was. Add some that no index reaches."""
    (x, indices, updates), axis = operands(node), axis_of(node)
    if is_constant(indices) or size(indices) < size(x):
        return None
    length = shape(x)[axis]
    longer = op.take(x, axis, np.arange(size(indices) * length // size(x) + 1) % length)
    return op.take(op.like(node, longer, on_axis(op, indices, length), updates), axis, range(length))


def _offsets(op: Builder, x: Value, coordinates: Value, batch: int) -> Value:
    batch_shape = shape(x)[:batch] + (1,) * (rank(coordinates) - 1 - batch)
    offsets = op.const(np.arange(math.prod(batch_shape)).reshape(batch_shape))
    for axis, length in enumerate(shape(x)[batch : batch + shape(coordinates)[-1]]):
        offsets = op.Add(op.Mul(offsets, length), on_axis(op, op.pick(coordinates, -1, axis), length))
    return offsets


def on_axis(op: Builder, indices: Value, length: int) -> Value:
    """Counted from the front, at scale 0, and with an interval that lies within the axis."""
    indices = _as_int64(op, indices)
    if not scale(indices) and not lies_in(indices, 0, length - 1) and _is_table_cheaper(indices, length):
        return op.Gather(np.arange(2 * length) % length, op.Add(indices, length))
    inside = held(
        op, indices if interval(indices).low >= 0 else from_front(op, indices, length), 0, length - 1
    )
    if not scale(inside):
        return inside
    rebuilt, _ = long_division(op, inside, op.const(1, like=inside), (length - 1).bit_length())
    return rebuilt if lies_in(rebuilt, 0, length - 1) else op.Min(rebuilt, length - 1)


def _as_int64(op: Builder, indices: Value) -> Value:
    """A number that a cast to int32 changes is on no axis, so the cast can go."""
    earlier = source(indices, "Cast") if dtype(indices) == DataType.INT32 else None
    return op.cast(earlier if earlier is not None and is_integer(earlier) else indices, DataType.INT64)


def _is_table_cheaper(indices: Value, length: int) -> bool:
    return length <= min(COMPARISON_ROWS * size(indices), LONGEST_TABLE)


def _is_position_lookup(table: Value, indices: Value) -> bool:
    length, raised = size(table) // 2, with_constant(made_by(indices, "Add"))
    if not is_constant(table) or not is_integer(table) or raised is None or scalar(raised[1]) != length:
        return False
    return np.array_equal(array(table), np.tile(np.arange(length), 2))


def _is_wrapped(indices: Value, length: int) -> bool:
    if (choice := made_by(indices, "Where")) is None:
        return False
    below, raised, given = operands(choice)
    test, addition = made_by(below, "Less"), with_constant(made_by(raised, "Add"))
    if test is None or addition is None or test.inputs[0] is not given or addition[0] is not given:
        return False
    return scalar(test.inputs[1]) == 0 and scalar(addition[1]) == length
