"""Gathers and scatters. With constant indices they cost ezkl nothing, so much else is written as one."""

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Purpose,
    Replacement,
    Value,
    array,
    attribute,
    axis_of,
    dtype,
    interval,
    is_constant,
    operands,
    optional,
    rank,
    result,
    rule,
    shape,
    size,
)

from .._shared.patterns import from_front, positions_along, selection
from .padding import pad_axis


@rule(
    "Gather",
    example="(float[2,4] x) => (y) <int64[2] at = {-2, 1}> { y = Gather<axis = 1>(x, at) }",
    near_misses=[{"-2": "-1"}, "(float[2,4] x, int64[2] at) => (y) { y = Gather(x, at) }"],
)
def gather_from_front(node: Node, op: Builder) -> Replacement:
    """ezkl reads a constant index below -1 as 0."""
    x, indices = operands(node)
    if not is_constant(indices) or array(indices).min() >= -1:
        return None
    return op.like(node, x, array(indices) % shape(x)[axis_of(node)])


@rule(
    "Gather",
    purpose=Purpose.TIDY,
    example="(float[2,4] x) => (y) <int64[2,1] at = {-1, 1}> { y = Gather<axis = -1>(x, at) }",
    near_misses=[
        {"[2,1]": "[2]", "-1, 1": "3, 1"},
        "(float[2,4] x, int64[2] at) => (y) { y = Gather(x, at) }",
    ],
)
def plain_gather(node: Node, op: Builder) -> Replacement:
    """Make constant indices a list of positions, and a Slice where they are consecutive."""
    (x, indices), axis = operands(node), axis_of(node)
    if not is_constant(indices):
        return None
    if (kept := selection(node)) and (np.diff(kept.positions) != 1).any():
        return None
    return op.reshape(op.take(x, axis, array(indices) % shape(x)[axis]), shape(result(node)))


@rule(
    "GatherElements",
    "GatherND",
    "DepthToSpace",
    "SpaceToDepth",
    "ReverseSequence",
    example="(float[2,3] x) => (y) <int64[2,2] at = {1, -1, 0, 1}> { y = GatherND(x, at) }",
    near_misses=["(float[8,8] x, int64[2,2] at) => (y) { y = GatherElements(x, at) }"],
)
def rearrange_by_gather(node: Node, op: Builder) -> Replacement:
    """Run a fixed rearrangement on the elements' own numbers, and gather in the order that comes out."""
    x, *parameters = operands(node)
    if not all(map(is_constant, parameters)):
        return None
    order = array(op.like(node, _numbered(op, x), *parameters))
    return op.reshape(op.take(op.reshape(x, [-1]), 0, order), order.shape)


@rule(
    "ScatterElements",
    "ScatterND",
    example="(float[3,2] x, float[1,2] row) => (y) <int64[1,1] at = {-2}> { y = ScatterND(x, at, row) }",
    near_misses=[
        {"ScatterND": 'ScatterND<reduction = "add">'},
        "(float[8] x, int64[1] at, float[1] new) => (y) { y = ScatterElements(x, at, new) }",
    ],
)
def scatter_by_gather(node: Node, op: Builder) -> Replacement:
    """With constant indices, each element of the result is one element of the data or of the updates."""
    x, indices, updates = operands(node)
    if not is_constant(indices) or attribute(node, "reduction", "none") != "none":
        return None
    order = array(op.like(node, _numbered(op, x), indices, _numbered(op, updates, first=size(x))))
    if order.min() >= size(x):
        return op.reshape(op.take(op.reshape(updates, [-1]), 0, order - size(x)), shape(x))
    both = op.concat([op.reshape(x, [-1]), op.reshape(updates, [-1])], 0)
    return op.reshape(op.take(both, 0, order), shape(x))


@rule(
    "ScatterElements",
    "ScatterND",
    example="""(float[3] x, float[3] more) => (y) <int64[3] at = {1, 1, -1}> {
        y = ScatterElements<reduction = "add">(x, at, more)
    }""",
    near_misses=[
        {'"add"': '"none"', "[3] x": "[4] x", "1, 1, -1": "1, 0, -1"},
        {"more) => (y) <int64[3] at = {1, 1, -1}>": "more, int64[3] at) => (y)"},
    ],
)
def reduce_scatter_in_rounds(node: Node, op: Builder) -> Replacement:
    """ezkl ignores a scatter's reduction. Apply it in rounds, each with at most one update per element."""
    x, indices, updates = operands(node)
    reduction = attribute(node, "reduction", "none")
    if not is_constant(indices) or reduction not in ("add", "max", "min", "mul"):
        return None
    gather, attrs = node.op_type.replace("Scatter", "Gather"), {"axis": attribute(node, "axis")}
    targets = array(op.emit(gather, [_numbered(op, x), indices], attrs)[0]).astype(np.int64).ravel()
    flat, flat_updates, waiting = op.reshape(x, [-1]), op.reshape(updates, [-1]), np.arange(targets.size)
    while waiting.size:
        hit, first = np.unique(targets[waiting], return_index=True)
        combined = op.emit(
            reduction.capitalize(), [op.take(flat, 0, hit), op.take(flat_updates, 0, waiting[first])], {}
        )
        order = np.arange(size(x))
        order[hit] = size(x) + np.arange(hit.size)
        flat, waiting = op.take(op.concat([flat, *combined], 0), 0, order), np.delete(waiting, first)
    return op.reshape(flat, shape(x))


@rule("Tile", example="(float[2,3] x) => (y) <int64[2] times = {2, 3}> { y = Tile(x, times) }")
def tile_by_gather(node: Node, op: Builder) -> Replacement:
    """ezkl has no Tile."""
    x = operands(node)[0]
    for axis, length in enumerate(shape(result(node))):
        x = op.take(x, axis, np.arange(length) % shape(x)[axis])
    return x


@rule("Trilu", example="(float[2,3,4] x) => (y) <int64 k = {-1}> { y = Trilu<upper = 0>(x, k) }")
def triangle_by_where(node: Node, op: Builder) -> Replacement:
    """ezkl's Trilu is for rank 3 alone. Gather from the input and one zero, or mask where the diagonal is computed."""
    x, diagonal = operands(node)[0], optional(node, 1)
    distance = op.Sub(positions_along(op, -1, x), positions_along(op, -2, x))
    keep = (op.GreaterOrEqual if attribute(node, "upper", 1) else op.LessOrEqual)(distance, diagonal or 0)
    if not is_constant(keep):
        return op.And(keep, x) if dtype(x) == DataType.BOOL else op.Where(keep, x, 0)
    *batch, height, width = shape(x)
    area = height * width
    with_zero = pad_axis(op, op.reshape(x, [*batch, area]), len(batch), 0, 1)
    order = np.where(array(keep).ravel(), np.arange(area), area)
    return op.reshape(op.take(with_zero, len(batch), order), shape(x))


@rule(
    "OneHot",
    example="(int64[3] i) => (y) <int64 depth = {5}, float[2] values = {-1, 2.5}> { y = OneHot(i, depth, values) }",
)
def one_hot_by_comparison(node: Node, op: Builder) -> Replacement:
    """ezkl ignores OneHot's two values and fails on a negative index."""
    indices, _, values = operands(node)
    y = result(node)
    axis = attribute(node, "axis", -1) % rank(y)
    column = op.reshape(op.cast(indices, DataType.INT64), [*shape(y)[:axis], 1, *shape(y)[axis + 1 :]])
    if interval(column).low < 0:
        column = from_front(op, column, shape(y)[axis])
    hot = op.Equal(column, positions_along(op, axis, y))
    if is_constant(values) and array(values).tolist() == [0, 1]:
        return op.cast(hot, y)
    return op.Where(hot, op.pick(values, 0, 1), op.pick(values, 0, 0))


def _numbered(op: Builder, x: Value, first: int = 0) -> Value:
    """Doubles, because onnxruntime has every rearrangement for them."""
    return op.const(np.arange(first, first + size(x), dtype=np.float64).reshape(shape(x)))
