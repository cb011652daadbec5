"""Builds the Fourier transforms that exporters write in a form which opset 18 does not have."""

from onnx_ir import Node, Value

from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.evaluate import scalar
from onnxsurgeon.model.graph.infer import NeedsConstant
from onnxsurgeon.model.graph.values import attributes, describe, operands, optional, rank, shape

AXIS_IS_AN_INPUT = 20  # From this opset on, a DFT takes its axis as an input.
LAST_SIGNAL_AXIS = -2  # The axis after it holds the real and the imaginary part.


def transform_at_18(node: Node, op: Builder, opset: int) -> Value | None:
    """Return the same transform as opset 18 spells it, or None if the node needs no other spelling."""
    if node.domain or node.op_type not in ("DFT", "STFT") or not operands(node):
        return None
    signal = operands(node)[0]
    if node.op_type == "STFT" and rank(signal) == 2:
        # torch leaves out the last axis of a real signal. onnxruntime accepts that, and ONNX does not.
        return op.like(node, op.reshape(signal, (*shape(signal), 1)), *node.inputs[1:])
    if node.op_type == "DFT" and opset >= AXIS_IS_AN_INPUT:
        return op.DFT(signal, optional(node, 1), **{**attributes(node), "axis": _axis(node)})
    return None


def _axis(node: Node) -> int:
    given = optional(node, 2)
    if given is None:
        return LAST_SIGNAL_AXIS
    if (axis := scalar(given)) is None:
        raise NeedsConstant(
            f"the axis of {describe(node)} depends on the data, and a circuit needs a fixed one.", given
        )
    return int(axis)
