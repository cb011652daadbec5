"""Keeps onnxruntime's products of 8-bit integers exact.

On a processor with AVX2 and without VNNI, onnxruntime multiplies unsigned activations with signed weights in pairs
whose sums saturate at 16 bits. Its result is then not the model's, and can be a quarter off. With unsigned weights it
is exact, and adding 128 to the weights and to their zero point changes nothing else.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

# The positions of the weights and of their zero point among the operands.
OPERANDS = {"MatMulInteger": (1, 3), "DynamicQuantizeMatMul": (1, 3), "MatMulIntegerToFloat": (1, 5)}


def saturating_products(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the products of dynamically quantized activations, which are unsigned, with signed weights."""
    signed = {x.name for x in graph.initializer if x.data_type == TensorProto.INT8}
    unsigned = {node.output[0] for node in graph.node if node.op_type == "DynamicQuantizeLinear"}
    return [
        node
        for node in graph.node
        if node.op_type in OPERANDS and node.input[1] in signed
        if node.input[0] in unsigned or node.op_type == "DynamicQuantizeMatMul"
    ]


def make_weights_unsigned(graph: onnx.GraphProto) -> None:
    """Convert the weights of those products as the model runs, so that no weight has to be read here."""
    steps: dict[str, list[onnx.NodeProto]] = {}
    for node in saturating_products(graph):
        for at in OPERANDS[node.op_type]:
            node.input.extend([""] * (at + 1 - len(node.input)))
            given = node.input[at] or "onnxsurgeon zero"
            wide, raised, node.input[at] = (f"{given} {form}" for form in ("widened", "raised", "unsigned"))
            steps[given] = [
                helper.make_node("Cast", [given], [wide], to=TensorProto.INT32),
                helper.make_node("Add", [wide, "onnxsurgeon half"], [raised]),
                helper.make_node("Cast", [raised], [node.input[at]], to=TensorProto.UINT8),
            ]
    if steps:
        constants = {"onnxsurgeon zero": np.int8(0), "onnxsurgeon half": np.int32(128)}
        graph.initializer.extend(
            onnx.numpy_helper.from_array(np.array(x), name) for name, x in constants.items()
        )
        graph.node.extend(
            node for own in steps.values() for node in own
        )  # onnxruntime sorts the nodes itself.
