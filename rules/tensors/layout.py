"""Operators that only move elements, in the few plain forms that backends and other rules know."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    Node,
    Purpose,
    Replacement,
    Trait,
    Value,
    axis_of,
    having,
    integers,
    is_constant,
    kept_by_slice,
    made_by,
    only_reader,
    operands,
    optional,
    rank,
    readers,
    result,
    rule,
    scalar,
    shape,
    size,
    upstream,
)

from .._shared.patterns import permutation, selection, source

ELEMENTWISE = having(Trait.ELEMENTWISE)
ALIGNED_PARTS = 100


@rule(
    "Reshape",
    example="(float[1,2,4] x) => (y) <int64[4] to = {0, 0, -1, 1}> { y = Reshape(x, to) }",
    near_misses=[{"0, 0, -1": "1, 2, -1"}],
)
def reshape_without_wildcards(node: Node, op: Builder) -> Replacement:
    """The tract inside ezkl misreads a Reshape target that holds both 0 and -1."""
    x, target = operands(node)
    return op.reshape(x, shape(result(node))) if {0, -1} <= set(integers(target)) else None


@rule(
    *having(Trait.RESHAPES),
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="(float[1,2,4] x) => (y) { y = Flatten<axis = 2>(x) }",
    near_misses=["(float[2,4] x) => (y) <int64[2] to = {4, 2}> { y = Reshape(x, to) }"],
)
def plain_reshape(node: Node, op: Builder) -> Replacement:
    """Write each change of shape as one Reshape with its sizes spelt out."""
    x, dims = operands(node)[0], shape(result(node))
    earlier = source(x, "Reshape")
    spelt_out = (
        node.op_type == "Reshape" and tuple(integers(operands(node)[1])) == dims and not node.attributes
    )
    return None if spelt_out and earlier is None and dims != shape(x) else op.reshape(earlier or x, dims)


@rule(
    "Transpose",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="""(float[2,3,4] x) => (y) <int64[4] to = {3, 1, 2, 4}> {
        a = Transpose<perm = [1, 0, 2]>(x)
        b = Reshape(a, to)
        y = Transpose<perm = [2, 1, 3, 0]>(b)
    }""",
    near_misses=[{"3, 1, 2, 4": "2, 1, 3, 4"}],
)
def merge_transposes(node: Node, op: Builder) -> Replacement:
    """Join two transposes, also across axes of size 1, and drop one that moves nothing."""
    x, perm = operands(node)[0], permutation(node)
    long_axes = [axis for axis in range(rank(x)) if shape(x)[axis] != 1]
    order = [long_axes.index(axis) for axis in perm if axis in long_axes]
    if order == sorted(order):
        return op.reshape(x, shape(result(node)))
    between = source(x, "Reshape") or x
    first = made_by(between, "Transpose")
    if first is None or _long(between) != _long(x):
        return None
    start = operands(first)[0]
    moved = [axis for axis in permutation(first) if shape(start)[axis] != 1]
    units = [axis for axis in range(rank(start)) if axis not in moved]
    return op.reshape(op.transpose(start, [*units, *(moved[axis] for axis in order)]), shape(result(node)))


@rule(
    "Split",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="(float[2,5] x) => (a, b) { a, b = Split<axis = 1, num_outputs = 2>(x) }",
)
def split_to_slices(node: Node, op: Builder) -> Replacement:
    """Write a Split as slices, so that each part can move or go on its own."""
    axis = axis_of(node)
    lengths = [shape(output)[axis] for output in node.outputs]
    return [
        op.take(operands(node)[0], axis, range(end - n, end)) for end, n in zip(np.cumsum(lengths), lengths)
    ]


@rule(
    "Slice",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="""(float[4,5] x) => (y)
    <int64[2] from = {-1, 1}, int64[2] to = {-9, 99}, int64[2] axes = {0, -1}, int64[2] steps = {-2, 1}> {
        y = Slice(x, from, to, axes, steps)
    }""",
    near_misses=["(float[4] x) => (y) <int64[1] a = {0}, int64[1] b = {2}> { y = Slice(x, a, b, a) }"],
)
def plain_slice(node: Node, op: Builder) -> Replacement:
    """Slice one axis at a time, within its bounds. Steps become a Gather."""
    x = operands(node)[0]
    if selection(node) and shape(result(node)) != shape(x):
        return None
    for axis, kept in kept_by_slice(node, shape(x)).items():
        x = op.take(x, axis, kept)
    return x


@rule(
    "Expand",
    targets=ALL_TARGETS,
    example="(float[3,1] x) => (y) <int64[3] to = {2, 1, 4}> { y = Expand(x, to) }",
    near_misses=[{"[3,1]": "[1,3,1]", "2, 1, 4": "2, 3, 4"}],
)
def plain_expand(node: Node, op: Builder) -> Replacement:
    """Give Expand its result's shape and rank. ONNX broadcasts both ways, and tract does not."""
    (x, target), dims = operands(node), shape(result(node))
    if tuple(integers(target)) == dims and rank(x) == len(dims):
        return None
    return op.expand(x, dims)


@rule(
    "Concat",
    targets=ALL_TARGETS,
    example="(float[2,0] empty, float[2,3] a, float[2,1] b) => (y) { y = Concat<axis = 1>(empty, a, b) }",
    near_misses=[{"[2,0]": "[2,2]"}],
)
def drop_empty_parts(node: Node, op: Builder) -> Replacement:
    """Leave out the parts of a Concat that have no elements, such as a cache at --past 0."""
    parts = operands(node)
    return None if len(parts) > 1 and all(map(size, parts)) else op.concat(parts, axis_of(node))


@rule(
    "Concat",
    example=f"""(float[1] x, int64[1] i) => (y) {{
        whole = Cast<to = 1>(i)
        y = Concat<axis = 0>({"x, " * ALIGNED_PARTS}whole)
    }}""",
    near_misses=[{"x, whole": "whole"}],
)
def concat_in_groups(node: Node, op: Builder) -> Replacement:
    """ezkl brings only the first 100 parts of a Concat to one scale."""
    parts, axis = operands(node), axis_of(node)
    if len(parts) <= ALIGNED_PARTS:
        return None
    starts = range(0, len(parts), ALIGNED_PARTS)
    return op.concat([op.concat(parts[start : start + ALIGNED_PARTS], axis) for start in starts], axis)


@rule(
    "Dropout",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="(float[4] x) => (y) { y = Dropout(x) }",
    near_misses=[
        {"(y)": "(y) <float ratio = {0.5}, bool training = {1}>", "(x)": "<seed = 1>(x, ratio, training)"}
    ],
)
def drop_dropout(node: Node, op: Builder) -> Replacement:
    """Outside training, Dropout keeps everything."""
    x, ratio, training = operands(node)[0], optional(node, 1), optional(node, 2)
    if training is not None and scalar(training) != 0 and scalar(ratio) != 0:
        return None
    return [x, op.expand(op.const(True), shape(x))]


@rule(
    "Transpose",
    targets=ALL_TARGETS,
    purpose=Purpose.TIDY,
    example="""(float[2,3] x) => (y) {
        turned = Transpose(x)
        active = Tanh(turned)
        gated = Mul(active, turned)
        y = Transpose(gated)
    }""",
    near_misses=[
        {"Mul(active, turned)": "Softmax(active)"},
        {"(y)": "(y, gated)"},
        {"(y)": "(y, active)"},
        {"] x": "] x, float[3,2] z", "active, turned": "active, z"},
        {
            "(y)": "(y) <int64[2] to = {2, 3}>",
            "y = Transpose(gated)": "z = Reshape(gated, to) y = Transpose(z)",
        },
        {
            "(y)": "(y, gated) <int64[3] to = {3, 1, 2}>",
            "y = Transpose(gated)": "z = Reshape(gated, to) y = Transpose(z)",
        },
    ],
)
def cancel_transposes(node: Node, op: Builder) -> Replacement:
    """Cancel a transpose against those before it, across the elementwise operators between two layers."""
    x, perm = operands(node)[0], permutation(node)
    start = source(x, "Reshape") or x
    if (
        not made_by(start, *ELEMENTWISE)
        or not only_reader(x)
        or not only_reader(start)
        or _long(start) != _long(x)
    ):
        return None
    inside = list(
        upstream([start], lambda value: not made_by(value, *ELEMENTWISE) or shape(value) != shape(start))
    )
    if any(result(n).is_graph_output() or not set(readers(result(n))) <= set(inside) for n in inside[:-1]):
        return None
    turned: dict[Value, Value] = {}
    for earlier in inside:
        for value in [value for value in operands(earlier) if value not in turned]:
            before = made_by(source(value, "Reshape") or value, "Transpose")
            if size(value) == 1:
                turned[value] = op.reshape(value, [])
            elif is_constant(value) or (
                before and shape(value) == shape(start) and _long(operands(before)[0]) == _long(result(node))
            ):
                long_sizes = iter(
                    n for n, full in zip(shape(op.with_rank(value, rank(start))), shape(start)) if full != 1
                )
                turned[value] = op.transpose(
                    op.reshape(value, [n if n == 1 else next(long_sizes) for n in shape(x)]), perm
                )
            else:
                return None
        turned[result(earlier)] = op.like(earlier, *(turned[value] for value in operands(earlier)))
    return turned[start]


def _long(x: Value) -> list[int]:
    return [n for n in shape(x) if n != 1]
