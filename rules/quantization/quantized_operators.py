"""Operators that compute on quantized integers, as onnxruntime's quantizer writes them, back to floats."""

from typing import Any

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    dtype,
    made_by,
    operands,
    optional,
    rank,
    rule,
    shape,
)

from . import quantized
from .quantized import QUANTIZATION_BOUND, UNROUNDED, dequantized

UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")
BYTES = (DataType.INT8, DataType.UINT8)


@rule(
    "QLinearMatMul",
    "QLinearConv",
    *(f"com.microsoft.QLinear{name}" for name in ("Add", "Conv", "Mul")),
    targets=ALL_TARGETS,
    any_opset=True,
    example="""(uint8[2,3] x) => (y) <uint8[3,2] w = {1, 2, 30, 4, 5, 60}, float step = {0.5}, uint8 zero = {2}, float wide = {0.75}> {
        y = QLinearMatMul(x, step, zero, w, step, zero, wide, zero)
    }""",
)
def quantized_operator(node: Node, op: Builder) -> Replacement:
    """Dequantize, compute in floats and quantize, so that neighbouring operators' conversions cancel."""
    op_type = node.op_type.removeprefix("QLinear")
    values = [_channels_first(op, node, _floats(op, node, 0, axis=-2))]
    values.append(_floats(op, node, 3, axis=0 if op_type == "Conv" else -1))
    if (bias := optional(node, 8)) is not None:
        values.append(dequantized(op, bias, op.Mul(node.inputs[1], node.inputs[4]), None, 0))
    y = op.emit(op_type, values, _own_attributes(node))[0]
    return _rounded(op, node, _channels_back(op, node, y), 6, like=operands(node)[0])


@rule(
    *(f"com.microsoft.QLinear{name}" for name in UNARY),
    targets=ALL_TARGETS,
    example="""(uint8[2,3] x) => (y) <float step = {0.5}, uint8 zero = {8}, float fine = {0.25}> {
        y = com.microsoft.QLinearLeakyRelu<alpha = 0.5>(x, step, zero, fine, zero)
    }""",
)
def quantized_function(node: Node, op: Builder) -> Replacement:
    """The same for activations, pools and means."""
    x = _channels_first(op, node, _floats(op, node, 0))
    match node.op_type.removeprefix("QLinear"):
        case "Softmax" if attribute(node, "opset", 13) < 13:  # it then spans all axes from `axis` on
            rows = op.reshape(x, [*shape(x)[: attribute(node, "axis", -1)], -1])
            y = op.reshape(op.Softmax(rows, axis=-1), shape(x))
        case "ReduceMean":
            y = op.ReduceMean(x, attribute(node, "axes") or None, keepdims=attribute(node, "keepdims", 1))
        case op_type:
            y = op.emit(op_type, [x], _own_attributes(node))[0]
    return _rounded(op, node, _channels_back(op, node, y), 3, like=operands(node)[0])


@rule(
    "com.microsoft.QLinearConcat",
    "com.microsoft.QLinearWhere",
    targets=ALL_TARGETS,
    example="""(uint8[2,3] x) => (y) <float step = {0.5}, uint8 zero = {8}, float wide = {1}> {
        y = com.microsoft.QLinearConcat<axis = 1>(step, zero, x, step, zero, x, wide, zero)
    }""",
)
def quantized_merge(node: Node, op: Builder) -> Replacement:
    """The same for Concat and Where, whose operands each have a step of their own."""
    if node.op_type == "QLinearWhere":
        y = op.Where(node.inputs[0], _floats(op, node, 1), _floats(op, node, 4))
        return _rounded(op, node, y, 7, like=operands(node)[1])
    parts = [_floats(op, node, first) for first in range(2, len(node.inputs), 3)]
    return _rounded(op, node, op.concat(parts, attribute(node, "axis")), 0, like=operands(node)[2])


@rule(
    "com.microsoft.QGemm",
    targets=ALL_TARGETS,
    example="""(uint8[2,3] x) => (y) <uint8[3,2] w = {1, 2, 30, 4, 5, 60}, float step = {0.125}, uint8 zero = {2}> {
        y = com.microsoft.QGemm(x, step, zero, w, step, zero)
    }""",
)
def quantized_gemm(node: Node, op: Builder) -> Replacement:
    """The same for Gemm. Its bias joins the integer sums, and without a step its result stays a float."""
    a, b = _floats(op, node, 0), _floats(op, node, 3, axis=0 if attribute(node, "transB", 0) else 1)
    bias = optional(node, 6)
    bias = bias and op.Mul(op.cast(bias, a), op.Mul(node.inputs[1], node.inputs[4]))
    y = op.Gemm(a, b, bias, beta=attribute(node, "alpha", 1.0), **_own_attributes(node))
    return y if optional(node, 7) is None else _rounded(op, node, y, 7, like=operands(node)[0])


@rule(
    "com.microsoft.QuantizeLinear",
    "com.microsoft.DequantizeLinear",
    targets=ALL_TARGETS,
    example="""(uint8[6] x) => (y) <float step = {0.0625}, uint8 zero = {8}> {
        y = com.microsoft.DequantizeLinear(x, step, zero)
    }""",
)
def standard_quantization(node: Node, op: Builder) -> Replacement:
    """onnxruntime's own conversions differ from ONNX's only in taking more element types."""
    rounds = node.op_type == "QuantizeLinear"
    integers = optional(node, 2 if rounds else 0)
    if dtype(operands(node)[1]) == DataType.FLOAT and (integers is None or dtype(integers) in BYTES):
        return op.like(node, *node.inputs)
    return (quantized.quantize if rounds else quantized.dequantize).function(node, op)


@rule(
    "com.microsoft.DynamicQuantizeMatMul",
    "com.microsoft.MatMulIntegerToFloat",
    targets=ALL_TARGETS,
    bound=QUANTIZATION_BOUND,
    assumes=UNROUNDED,
    example="""(float[2,3] x) => (y) <int8[3,2] w = {50, -20, 30, 60, -45, 5}, float step = {0.01}> {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, step)
    }""",
)
def fused_dynamic_quantization(node: Node, op: Builder) -> Replacement:
    """Multiply the float activations by the dequantized weights, where onnxruntime has fused the steps."""
    x, weights = operands(node)[:2]
    if node.op_type == "DynamicQuantizeMatMul":
        step, zero, bias = (optional(node, index) for index in (2, 3, 4))
    else:
        x_step, step, x_zero, zero, bias = (optional(node, index) for index in range(2, 7))
        rounding = made_by(x, "DynamicQuantizeLinear")
        if rounding is not None and list(rounding.outputs) == [x, x_step, x_zero]:
            x = operands(rounding)[0]
        else:
            x = dequantized(op, x, x_step, x_zero, -1)
    return op.plus(op.MatMul(x, dequantized(op, weights, step, zero, -1)), bias)


@rule(
    "com.microsoft.DynamicQuantizeLSTM",
    targets=ALL_TARGETS,
    bound=QUANTIZATION_BOUND,
    assumes=UNROUNDED,
    example="""(float[3,1,2] x) => (y) <int8[1,2,4] w = {50, -50, 25, 60, 0, 50, 25, 50}, int8[1,1,4] r = {25, -50, 50, 12},
        float[1] step = {0.02}, int8[1] zero = {0}> {
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>(x, w, r, "", "", "", "", "", step, zero, step, zero)
    }""",
)
def dynamically_quantized_lstm(node: Node, op: Builder) -> Replacement:
    """The same for an LSTM, whose weights onnxruntime stores transposed."""

    def weights(index: int, first_parameter: int) -> Value:
        stored = operands(node)[index]
        step, zero = (
            x and op.reshape(x, [shape(stored)[0], 1, -1])
            for x in (optional(node, first_parameter), optional(node, first_parameter + 1))
        )
        return op.transpose(dequantized(op, stored, step, zero, 0), [0, 2, 1])

    inputs = [node.inputs[0], weights(1, 8), weights(2, 10), *node.inputs[3:8]]
    return op.emit("LSTM", inputs, dict(node.attributes), len(node.outputs))


def _floats(op: Builder, node: Node, first: int, axis: int = 0) -> Value:
    """The operand at `first`, which its step and its zero point follow."""
    x, step, zero = (optional(node, first + offset) for offset in range(3))
    assert x is not None
    return op.DequantizeLinear(x, step, zero, axis=axis if rank(x) > 1 else 0)


def _rounded(op: Builder, node: Node, y: Value, step_at: int, like: Value) -> Value:
    return op.QuantizeLinear(y, node.inputs[step_at], optional(node, step_at + 1) or op.const(0, like=like))


def _own_attributes(node: Node) -> dict[str, Any]:
    """Those that the float operator has too."""
    return {name: attr for name, attr in node.attributes.items() if name not in ("channels_last", "opset")}


def _channels_first(op: Builder, node: Node, x: Value) -> Value:
    return op.move_axis(x, -1, 1) if attribute(node, "channels_last", 0) else x


def _channels_back(op: Builder, node: Node, y: Value) -> Value:
    return op.move_axis(y, 1, -1) if attribute(node, "channels_last", 0) else y
