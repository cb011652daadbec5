"""Normalizations, spelt out in one form: x * (1 / sqrt(mean(x * x) + epsilon))."""

from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Purpose,
    Replacement,
    Value,
    attribute,
    axis_of,
    dtype,
    operands,
    optional,
    rank,
    rule,
    shape,
    size,
)

from .._shared.patterns import along
from ..tensors.padding import pad_axis


class Normalized(NamedTuple):
    y: Value
    mean: Value | None
    inverse_deviation: Value


def normalize(op: Builder, x: Value, first_axis: int, epsilon: float, centre: bool = True) -> Normalized:
    axes = list(range(first_axis % rank(x), rank(x)))
    mean = op.ReduceMean(x, axes) if centre else None
    x = x if mean is None else op.Sub(x, mean)
    inverse = op.Reciprocal(op.Sqrt(op.Add(op.ReduceMean(op.Mul(x, x), axes), epsilon)))
    return Normalized(op.Mul(x, inverse), mean, inverse)


@rule(
    "LayerNormalization",
    "SimplifiedLayerNormalization",
    targets=ALL_TARGETS,
    example="""(float[2,4] x) => (y) <float[4] gain = {1, 0.5, 2, 1}, float[4] bias = {0, 1, -1, 0.5}> {
        y = LayerNormalization(x, gain, bias)
    }""",
)
def layer_norm(node: Node, op: Builder) -> Replacement:
    """Older tracts lack LayerNormalization, and other rules need to reach its parts."""
    x, gain = operands(node)[:2]
    centre = node.op_type == "LayerNormalization"
    norm = normalize(op, x, axis_of(node, -1), attribute(node, "epsilon", 1e-5), centre)
    statistics = [op.cast(value, DataType.FLOAT) for value in (norm.mean, norm.inverse_deviation) if value]
    return [op.plus(op.Mul(op.cast(norm.y, gain), gain), optional(node, 2)), *statistics]


@rule(
    "com.microsoft.SkipLayerNormalization",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    targets=ALL_TARGETS,
    example="""(float[1,2,4] x, float[1,2,4] skip) => (y, total) <float[4] gain = {1, 0.5, 2, 1}> {
        y, "", "", total = com.microsoft.SkipLayerNormalization(x, skip, gain)
    }""",
)
def skip_layer_norm(node: Node, op: Builder) -> Replacement:
    """onnxruntime's residual addition and norm in one."""
    x, skip, gain = operands(node)[:3]
    centre = node.op_type == "SkipLayerNormalization"
    total = op.Add(op.plus(x, optional(node, 4 if centre else 3)), skip)
    norm = normalize(op, total, -1, attribute(node, "epsilon", 1e-12), centre)
    y = op.plus(op.Mul(norm.y, gain), optional(node, 3) if centre else None)
    return [
        y,
        norm.mean or op.const(np.zeros(shape(norm.inverse_deviation)), like=x),
        norm.inverse_deviation,
        total,
    ]


@rule(
    "com.microsoft.EmbedLayerNormalization",
    targets=ALL_TARGETS,
    example="""(int32[1,2] ids) => (y, count)
    <float[3,4] words = {1, 0, -1, 2, 0.5, 1, 2, -1, 0, 0, 1, 3}, float[2,4] places = {0, 1, 0, -1, 2, 0, 1, 0},
     float[4] gain = {1, 0.5, 2, 1}, float[4] bias = {0, 1, -1, 0.5}, int32[1,2] mask = {1, 0}> {
        y, count = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, bias, mask)
    }""",
)
def embed_layer_norm(node: Node, op: Builder) -> Replacement:
    """onnxruntime's embedding lookups and norm in one."""
    ids, segment_ids, words, places, segments, gain, bias, mask, positions = (
        optional(node, i) for i in range(9)
    )
    assert ids is not None
    batch, length = shape(ids)
    total = op.Add(op.Gather(words, ids), op.Gather(places, positions or np.arange(length)))
    total = op.plus(total, segment_ids and op.Gather(segments, segment_ids))
    y = op.Add(op.Mul(normalize(op, total, -1, attribute(node, "epsilon", 1e-12)).y, gain), bias)
    count = op.ReduceSum(mask, [1], keepdims=0) if mask else op.const(np.zeros(batch, np.int32))
    return [y, count, total]


@rule(
    "InstanceNormalization",
    "GroupNormalization",
    targets=ALL_TARGETS,
    any_opset=True,
    example="""(float[1,2,5] x) => (y) <float[2] gain = {1, 0.5}, float[2] bias = {0, 1}> {
        y = InstanceNormalization(x, gain, bias)
    }""",
)
def group_norm(node: Node, op: Builder) -> Replacement:
    """Normalize each group of channels; an instance norm has one channel per group."""
    x, gain, bias = operands(node)
    batch, channels = shape(x)[:2]
    grouped = op.reshape(x, [batch, attribute(node, "num_groups", channels), -1])
    y = normalize(op, grouped, -1, attribute(node, "epsilon", 1e-5)).y
    y = op.reshape(y, [batch, size(gain), -1])  # opset 18 has a gain per group, and opset 21 one per channel
    return op.reshape(op.Add(op.Mul(y, along(op, gain, 1, y)), along(op, bias, 1, y)), shape(x))


@rule(
    "BatchNormalization",
    purpose=Purpose.TIDY,
    example="""(float[1,2,3] x) => (y)
    <float[2] gain = {1, 0.5}, float[2] bias = {0, 1}, float[2] mean = {0.5, -1}, float[2] variance = {2, 0.25}> {
        y = BatchNormalization(x, gain, bias, mean, variance)
    }""",
    near_misses=[
        {"y = BatchNormalization": "y, new_mean, new_variance = BatchNormalization<training_mode = 1>"}
    ],
)
def batch_norm(node: Node, op: Builder) -> Replacement:
    """Outside training, a batch norm is a factor and an offset per channel."""
    x, *parameters = operands(node)
    if attribute(node, "training_mode", 0):
        return None
    gain, bias, mean, variance = (
        along(op, op.cast(value, x), min(1, rank(x) - 1), x) for value in parameters
    )
    factor = op.Div(gain, op.Sqrt(op.Add(variance, attribute(node, "epsilon", 1e-5))))
    return op.Add(op.Mul(x, factor), op.Sub(bias, op.Mul(mean, factor)))


@rule("LpNormalization", example="(float[2,4] x) => (y) { y = LpNormalization(x) }")
def unit_length(node: Node, op: Builder) -> Replacement:
    """ezkl has no LpNormalization. A vector of zeros stays zero."""
    x, axes = operands(node)[0], [axis_of(node, -1)]
    length = op.ReduceL1(x, axes) if attribute(node, "p", 2) == 1 else op.ReduceL2(x, axes)
    return op.Div(x, op.Max(length, np.finfo(dtype(x).numpy()).tiny.item()))


@rule("LRN", example="(float[1,4,2,2] x) => (y) { y = LRN<size = 3, alpha = 0.5>(x) }")
def local_response_norm(node: Node, op: Builder) -> Replacement:
    """ezkl has no LRN."""
    x, width = operands(node)[0], attribute(node, "size")
    squares = pad_axis(op, op.Mul(x, x), 1, (width - 1) // 2, width // 2)
    total = op.Sum(*(op.take(squares, 1, range(start, start + shape(x)[1])) for start in range(width)))
    base = op.Add(op.Mul(total, attribute(node, "alpha", 1e-4) / width), attribute(node, "bias", 1.0))
    return op.Mul(x, op.Pow(base, -attribute(node, "beta", 0.75)))
