"""Pools, as reductions over gathered windows."""

import functools

import numpy as np

from onnxsurgeon.rulekit import (
    TRACT,
    Builder,
    Node,
    Replacement,
    attribute,
    is_used,
    operands,
    rank,
    result,
    rule,
    shape,
)

from ._windows import patches, tap_axes, windows


@rule(
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    example="(float[1,2,3,3] x) => (y) { y = GlobalAveragePool(x) }",
)
def global_pool(node: Node, op: Builder) -> Replacement:
    """A global pool is a reduction over the spatial axes."""
    x, power = operands(node)[0], attribute(node, "p", 2)
    axes = list(range(2, rank(x)))
    if node.op_type == "GlobalLpPool":
        return op.Pow(op.ReduceSum(op.Pow(op.Abs(x), power), axes), 1 / power)
    return (op.ReduceMax if node.op_type == "GlobalMaxPool" else op.ReduceMean)(x, axes)


@rule(
    "MaxPool",
    example="""(float[1,1,4,5] x) => (y) {
        y = MaxPool<kernel_shape = [3, 2], pads = [1, 0, 1, 0], strides = [2, 2], ceil_mode = 1>(x)
    }""",
    near_misses=[{"(y)": "(y, positions)", "y =": "y, positions ="}],
)
def max_pool(node: Node, op: Builder) -> Replacement:
    """ezkl's MaxPool pads with zeros, which beat negative values, and ignores dilation and ceil_mode."""
    if any(map(is_used, node.outputs[1:])):
        return None
    axes = windows(node)
    y = op.ReduceMax(patches(op, operands(node)[0], axes, zero_padded=False), tap_axes(axes))
    return op.reshape(y, shape(result(node)))


@rule(
    "AveragePool",
    "LpPool",
    example="(float[1,1,4,5] x) => (y) { y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x) }",
)
def average_pool(node: Node, op: Builder) -> Replacement:
    """ezkl's AveragePool always counts the padding, and ignores ceil_mode."""
    x, axes, power = operands(node)[0], windows(node), attribute(node, "p", 2)
    terms = op.Pow(op.Abs(x), power) if node.op_type == "LpPool" else x
    total = op.reshape(
        op.ReduceSum(patches(op, terms, axes, zero_padded=True), tap_axes(axes)), shape(result(node))
    )
    if node.op_type == "LpPool":
        return op.Pow(total, 1 / power)
    with_padding = attribute(node, "count_include_pad", 0)
    counts = [(w.taps < w.length + w.after if with_padding else w.inside).sum(axis=1) for w in axes]
    count = functools.reduce(np.multiply.outer, counts)
    return op.Mul(total, op.const(1 / (count.flat[0] if np.ptp(count) == 0 else count), like=x))


@rule(
    "AveragePool",
    "LpPool",
    "MaxPool",
    targets=[TRACT],
    opset=19,
    example="(float[1,1,4,5] x) => (y) { y = AveragePool<kernel_shape = [2, 2], dilations = [2, 2]>(x) }",
    near_misses=[{", dilations = [2, 2]": ""}],
)
def pool_for_tract(node: Node, op: Builder) -> Replacement:
    """tract lacks LpPool; at opset 18, AveragePool has no dilations and ceil_mode keeps a window of padding."""
    dilated = node.op_type == "AveragePool" and "dilations" in node.attributes
    shortened = attribute(node, "ceil_mode", 0) and any(w.outputs < w.rounded_up for w in windows(node))
    if not dilated and not shortened and node.op_type != "LpPool":
        return None
    return (max_pool if node.op_type == "MaxPool" else average_pool).function(node, op)
