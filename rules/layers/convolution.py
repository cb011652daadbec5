"""Convolutions, and their passage to and from matrix products."""

import math

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    Node,
    Purpose,
    Replacement,
    Value,
    attribute,
    is_constant,
    is_float,
    is_product_in_conv,
    is_tied,
    only_reader,
    operands,
    optional,
    product_of,
    rank,
    result,
    rule,
    shape,
    size,
)

from .._shared.patterns import veiled, with_constant
from ..tensors.padding import pad_axis
from ._windows import patches, tap_axes, windows


@rule(
    "Conv",
    example="""(float[1,2,5] x) => (y) <float[2,1,2] w = {1, -0.5, 0.25, 2}> {
        y = Conv<group = 2, dilations = [2], auto_pad = "NOTSET">(x, w)
    }""",
    near_misses=[{"dilations": "strides"}],
)
def plain_conv(node: Node, op: Builder) -> Replacement:
    """ezkl needs the strides written out, takes no dilation, and needs a constant bias."""
    x, weights, bias = operands(node)[0], operands(node)[1], optional(node, 2)
    axes = windows(node)
    if any(window.dilation != 1 for window in axes) or (bias is not None and not is_constant(bias)):
        return _as_matmul(op, node)
    if "strides" in node.attributes and attribute(node, "auto_pad", "NOTSET") == "NOTSET":
        return None
    pads = [window.before for window in axes] + [window.after for window in axes]
    return op.Conv(
        x, weights, bias, group=attribute(node, "group", 1), pads=pads, strides=[w.stride for w in axes]
    )


@rule(
    "ConvTranspose",
    example="""(float[1,1,3] x) => (y) <float[1,2,3] w = {1, -0.5, 0.25, 2, 0, 1}> {
        y = ConvTranspose<strides = [2], pads = [1, 0], output_padding = [1]>(x, w)
    }""",
)
def transposed_conv(node: Node, op: Builder) -> Replacement:
    """ezkl's ConvTranspose is right only in its plainest form. It is a Conv over the input spread out with zeros."""
    x, weights, bias = operands(node)[0], operands(node)[1], optional(node, 2)
    groups, count = attribute(node, "group", 1), rank(x) - 2
    mode, extra = attribute(node, "auto_pad", "NOTSET"), attribute(node, "output_padding", [0] * count)
    axes = windows(node)
    for axis, w in enumerate(axes, start=2):
        reach = (w.kernel - 1) * w.dilation
        surplus = max((w.length - 1) * w.stride + extra[axis - 2] + reach + 1 - w.outputs, 0)
        implied = mode.startswith("SAME") or "output_shape" in node.attributes
        before = (surplus // 2 if mode == "SAME_UPPER" else surplus - surplus // 2) if implied else w.before
        position, gap = np.divmod(np.arange(w.outputs + reach) + before - reach, w.stride)
        present = (gap == 0) & (position >= 0) & (position < w.length)
        x = op.take(pad_axis(op, x, axis, 0, 1), axis, np.where(present, position, w.length))
        weights = op.take(weights, axis, np.arange(w.kernel)[::-1])
    inputs, per_group, *kernel = shape(weights)
    swapped = op.move_axis(op.reshape(weights, [groups, inputs // groups, per_group, -1]), 1, 2)
    weights = op.reshape(swapped, [groups * per_group, inputs // groups, *kernel])
    return op.Conv(x, weights, bias, group=groups, strides=[1] * count, dilations=[w.dilation for w in axes])


@rule(
    "Conv",
    purpose=Purpose.COST,
    example="""(float[1,2,4] x) => (y) <float[2,2,3] w = {1, -0.5, 0.25, 2, 0, 1, 0.5, 1, -1, 0, 0.75, 2}> {
        y = Conv<strides = [1], pads = [1, 1]>(x, w)
    }""",
    near_misses=[
        f"""(float[1,128,4] x) => (y) <float[128,128,2] tied = {{{", ".join(["0.5"] * 2**15)}}}> {{
            h = Conv<strides = [1]>(x, tied) y = Conv<strides = [1]>(h, tied)
        }}""",
        """(float[1,1,3,4] b, float[2,1,3,1] a) => (y) <int64[2] backwards = {1, 0}> {
            product = Conv<strides = [1, 1]>(b, a)
            turned = Gather<axis = 1>(product, backwards)
            y = Gather<axis = 1>(turned, backwards)
        }""",
    ],
)
def conv_to_matmul(node: Node, op: Builder) -> Replacement:
    """ezkl spends more rows on a Conv than on the same MatMul: for each weight, and for each result.

    Gathering the windows is free.
    """
    return None if is_product_in_conv(node) or is_tied(operands(node)[1]) else _as_matmul(op, node)


@rule(
    "Conv",
    purpose=Purpose.FINAL,
    example="""(float[2,5,5] x, float[2,2,2,2] w) => (y) <int64[4] to = {1, 2, 5, 5}, float quarter = {0.25}> {
        image = Reshape(x, to)
        smaller = Mul(image, quarter)
        y = Conv<strides = [1, 1]>(smaller, w)
    }""",
    near_misses=[
        {"[2,2,2,2] w": "[4,2,1,1] w"},
        {
            "float quarter": "int64[2] backwards = {1, 0}, float quarter",
            "y = Conv<strides = [1, 1]>(smaller, w)": "c = Conv<strides = [1, 1]>(smaller, w) y = Gather<axis = 1>(c, backwards)",
        },
    ],
)
def keep_conv_apart(node: Node, op: Builder) -> Replacement:
    """tract merges a Conv with the operators beside it, and ezkl can crash on the result. It cannot see through a Gather."""
    y = result(node)
    if product_of(node) or only_reader(y, "Gather"):  # tract makes no Conv of a 1x1 kernel
        return None
    if shape(y)[1] > 1:
        return veiled(op, y, 1)
    return op.take(
        veiled(op, op.take(y, 1, [0, 0]), 1), 1, [0]
    )  # tract would make a Slice of a Gather of one


def _as_matmul(op: Builder, node: Node) -> Value:
    x, weights, bias = operands(node)[0], operands(node)[1], optional(node, 2)
    axes, groups = windows(node), attribute(node, "group", 1)
    batch, filters, *spatial = shape(result(node))
    taps = tap_axes(axes)
    columns = op.transpose(
        patches(op, x, axes, zero_padded=True), [0, *(axis - 1 for axis in taps), 1, *taps]
    )
    depth = math.prod(shape(weights)[1:])
    kernels = op.transpose(op.reshape(weights, [groups, filters // groups, depth]), [0, 2, 1])
    if groups == 1:
        y = op.MatMul(op.reshape(columns, [batch, -1, depth]), op.reshape(kernels, [depth, filters]))
    else:
        y = op.move_axis(
            op.MatMul(op.move_axis(op.reshape(columns, [-1, groups, depth]), 1, 0), kernels), 0, 1
        )
    y = op.plus(op.reshape(y, [batch, -1, filters]), bias)
    return op.reshape(op.transpose(y, [0, 2, 1]), [batch, filters, *spatial])


@rule(
    "MatMul",
    purpose=Purpose.TIDY,
    targets=ALL_TARGETS,
    opt_in=True,
    example="""(float[1,3,2] x) => (y) <float[2,3] w = {1, -0.5, 0.25, 2, 0, 1}, float[3] b = {1, 0, -1}> {
        product = MatMul(x, w)
        y = Add(product, b)
    }""",
    near_misses=[
        {"] x": "] x, float[2,3] z", "x, w": "x, z"},
        {"float": "int64", "0.": ""},
        {"[2,3] w": "[1,2,3] w"},
        {"[1,3,2]": "[2]"},
    ],
)
def linear_to_conv(node: Node, op: Builder) -> Replacement:
    """Write a linear layer as a 1x1 Conv on (batch, channels, 1, sequence), the layout of Apple's Neural Engine."""
    x, weights = operands(node)
    if not is_constant(weights) or not is_float(x) or rank(weights) != 2 or rank(x) < 2:
        return None
    (depth, filters), batch = shape(weights), shape(x)[0] if rank(x) > 2 else 1
    addition = only_reader(result(node), "Add")
    pair = with_constant(addition)
    bias = pair[1] if pair and shape(pair[1])[-1:] == (filters,) and size(pair[1]) == filters else None
    channels_first = op.reshape(
        op.transpose(op.reshape(x, [batch, -1, depth]), [0, 2, 1]), [batch, depth, 1, -1]
    )
    kernels = op.reshape(op.transpose(weights, [1, 0]), [filters, depth, 1, 1])
    y = op.Conv(
        channels_first, kernels, bias and op.reshape(bias, [filters]), kernel_shape=[1, 1], strides=[1, 1]
    )
    replaced = result(addition) if addition and bias else result(node)
    return {
        replaced: op.reshape(op.transpose(op.reshape(y, [batch, filters, -1]), [0, 2, 1]), shape(replaced))
    }
