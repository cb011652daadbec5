"""onnxruntime's attention and matrix operators, by their published specification."""

import math

import numpy as np
import onnx_ir as ir

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    Node,
    Replacement,
    Value,
    attribute,
    dtype,
    expand_definition,
    operands,
    optional,
    rank,
    rule,
    shape,
    size,
)


@rule(
    "com.microsoft.Attention",
    targets=ALL_TARGETS,
    example="""(float[1,3,2] x, int32[1,3] mask) => (y)
    <float[2,6] w = {1, -1, 0.5, 2, 0, 1, 0.5, 1, -2, 1, 1, -1}, float[6] b = {0, 1, 0, -1, 0.5, 0}> {
        y = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, mask)
    }""",
    near_misses=[{"unidirectional": "do_rotary"}, {"unidirectional": "past_present_share_buffer"}],
)
def fused_attention(node: Node, op: Builder) -> Replacement:
    """Self-attention with its input projection, and an optional mask, cache and bias."""
    x, weights = operands(node)[:2]
    bias, mask, past, score_bias = (optional(node, index) for index in range(2, 6))
    if attribute(node, "past_present_share_buffer", 0) or attribute(node, "do_rotary", 0):
        return None
    widths = attribute(node, "qkv_hidden_sizes", [shape(weights)[1] // 3] * 3)
    columns = [range(end - width, end) for end, width in zip(np.cumsum(widths), widths)]
    q, k, v = (
        _heads(op, node, op.plus(op.MatMul(x, op.take(weights, 1, part)), bias and op.take(bias, 0, part)))
        for part in columns
    )
    if past is not None:
        k, v = op.concat([op.pick(past, 0, 0), k], 2), op.concat([op.pick(past, 0, 1), v], 2)
    y, _ = _attend(op, node, q, k, v, mask, score_bias)
    return [y, op.stack([k, v], 0) if shape(k) == shape(v) else None]


@rule(
    "com.microsoft.MultiHeadAttention",
    targets=ALL_TARGETS,
    example="""(float[1,2,4] q, float[1,3,4] k, float[1,3,4] v) => (y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)
    }""",
    near_misses=[
        {"] v": "] v, float[1,2,8,2] past, int32[1] used", "k, v)": 'k, v, "", "", "", past, past, used)'}
    ],
)
def multi_head_attention(node: Node, op: Builder) -> Replacement:
    """Self- or cross-attention on projected inputs, apart or packed."""
    query = operands(node)[0]
    key, value, bias, mask, score_bias, past_key, past_value, shared = (
        optional(node, i) for i in range(1, 9)
    )
    if shared is not None:
        return None
    packed = [x for x in (query, key, value) if x is not None]
    parts = [
        part
        for x in packed
        for part in ([op.pick(x, 3, i) for i in range(shape(x)[3])] if rank(x) == 5 else [x])
    ]
    if key is not None and rank(key) == 4:  # a cross-attention cache: split into heads, and with its bias in
        q = _heads(op, node, op.plus(query, bias and op.take(bias, 0, range(shape(query)[-1]))))
        k, v = parts[1:]
    else:
        flat = [op.reshape(part, [*shape(part)[:2], -1]) for part in parts]
        ends = np.cumsum([shape(part)[-1] for part in flat])
        biases = [
            bias and op.take(bias, 0, range(end - shape(part)[-1], end)) for part, end in zip(flat, ends)
        ]
        q, k, v = (_heads(op, node, op.plus(part, offset)) for part, offset in zip(flat, biases))
    if past_key is not None and past_value is not None:
        k, v = op.concat([past_key, k], 2), op.concat([past_value, v], 2)
    y, scores = _attend(op, node, q, k, v, mask, score_bias)
    return [y, k, v, scores]


def _heads(op: Builder, node: Node, x: Value) -> Value:
    return op.transpose(op.reshape(x, [*shape(x)[:2], attribute(node, "num_heads"), -1]), [0, 2, 1, 3])


def _attend(
    op: Builder, node: Node, q: Value, k: Value, v: Value, mask: Value | None, bias: Value | None
) -> tuple[Value, Value]:
    batch, _, new, width = shape(q)
    total = shape(k)[2]
    scores = op.MatMul(q, op.transpose(k, [0, 1, 3, 2]))
    scores = op.plus(op.times(scores, attribute(node, "scale", 0.0) or 1 / math.sqrt(width)), bias)
    lowest = float(np.finfo(dtype(q).numpy()).min)
    if mask is not None:
        fill = op.const(max(attribute(node, "mask_filter_value", -10000.0), lowest), like=q)
        scores = op.Add(scores, op.Where(_visible(op, mask, batch, new, total), 0, fill))
    if attribute(node, "unidirectional", 0):
        scores = op.Where(op.const(np.tri(new, total, total - new, dtype=bool)), scores, lowest)
    mixed = op.MatMul(op.Softmax(scores, axis=3), v)
    return op.reshape(op.transpose(mixed, [0, 2, 1, 3]), [batch, new, -1]), scores


def _visible(op: Builder, mask: Value, batch: int, new: int, total: int) -> Value:
    if rank(mask) == 4:  # made for the longest sequence
        mask = op.take(op.take(mask, 2, range(total - new, total)), 3, range(total))
    if rank(mask) > 1:
        return op.reshape(op.Greater(mask, 0), [shape(mask)[0], 1, -1, shape(mask)[-1]])
    positions = op.const(np.arange(total), like=mask)
    ends, *starts = (
        op.reshape(op.take(mask, 0, range(at, at + batch)), [batch, 1, 1, 1])
        for at in range(0, batch * (2 if size(mask) == 2 * batch else 1), batch)
    )
    before_end = op.Less(positions, ends)
    return op.And(before_end, op.GreaterOrEqual(positions, starts[0])) if starts else before_end


@rule(
    "com.microsoft.RotaryEmbedding",
    targets=ALL_TARGETS,
    example="""(float[1,2,4] x, int64[1,2] positions) => (y)
    <float[3,1] cos = {1, 0.54, -0.42}, float[3,1] sin = {0, 0.84, 0.91}> {
        y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)
    }""",
    near_misses=[{"Embedding": "Embedding<scale = 2.0>"}, {"Embedding": "Embedding<is_packed_batching = 1>"}],
)
def rotary_embedding(node: Node, op: Builder) -> Replacement:
    """ONNX has since adopted this operator, with its inputs in another order. Expand that one."""
    x, positions, cos, sin = operands(node)
    if attribute(node, "scale", 1.0) != 1 or attribute(node, "is_packed_batching", 0):
        return None
    batch, length = shape(x)[0], shape(x)[-2]
    if size(positions) == 1:  # the first position, from which the others follow
        positions = op.expand(op.Add(op.reshape(positions, []), np.arange(length)), [batch, length])
    heads = attribute(node, "num_heads", 0) or (
        shape(x)[1] if rank(x) == 4 else shape(x)[2] // (2 * shape(cos)[1])
    )
    attrs = {name: attribute(node, name, 0) for name in ("interleaved", "rotary_embedding_dim")}
    standard = ir.node("RotaryEmbedding", [x, cos, sin, positions], {**attrs, "num_heads": heads})
    return expand_definition(standard, op, opset=23)


@rule(
    "com.microsoft.FusedMatMul",
    targets=ALL_TARGETS,
    example="""(float[2,3,2] a, float[2,4,3] b) => (y) {
        y = com.microsoft.FusedMatMul<alpha = 0.75, transA = 1, transB = 1>(a, b)
    }""",
)
def fused_matmul(node: Node, op: Builder) -> Replacement:
    """MatMul with a factor and transposes."""
    a, b = operands(node)

    def arranged(x: Value, side: str) -> Value:
        x = op.move_axis(x, 0, -2) if attribute(node, f"transBatch{side}", 0) else x
        return op.move_axis(x, -1, -2) if attribute(node, f"trans{side}", 0) and rank(x) > 1 else x

    return op.times(op.MatMul(arranged(a, "A"), arranged(b, "B")), attribute(node, "alpha", 1.0))


@rule(
    "com.microsoft.FusedGemm",
    "com.microsoft.FusedConv",
    targets=ALL_TARGETS,
    example='(float[2,3] a, float[3,2] b) => (y) { y = com.microsoft.FusedGemm<activation = "Relu">(a, b) }',
)
def fused_activation(node: Node, op: Builder) -> Replacement:
    """Gemm or Conv with the activation that follows it."""
    own = {name: attr for name, attr in node.attributes.items() if not name.startswith("activation")}
    y = op.plus(op.emit(node.op_type.removeprefix("Fused"), node.inputs[:3], own)[0], optional(node, 3))
    activation, parameters = attribute(node, "activation"), attribute(node, "activation_params", [])
    if activation == "Clip":
        return op.Clip(y, *parameters)
    named = {name: attribute(node, f"activation_{name}") for name in ("alpha", "beta", "gamma")}
    return op.emit(activation, [y], {**named, **dict(zip(named, parameters))})
