"""What ezkl computes correctly once the rules have run. Everything else is refused.

The list is of what is known to be right, by `make conformance`, not of what is known to be wrong.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon.model.graph.evaluate import array, is_computable, scalar
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    attribute,
    dtype,
    is_constant,
    is_float,
    is_used,
    operands,
    optional,
    rank,
)
from onnxsurgeon.surgery.target.cost import scale
from onnxsurgeon.surgery.target.products import is_product_in_conv, without_repeats

TYPES = {
    DataType[name]
    for name in "BOOL DOUBLE FLOAT FLOAT16 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()
}
LARGEST_CONSTANT = 2.0**40
EXACT_INTEGERS = 2**24  # constants reach the circuit through float32
# Operands that are weights or parameters. They are not read to look for huge entries.
UNREAD = {
    "Conv": (1,),
    "ConvTranspose": (1,),
    "Gather": (0,),
    "Gemm": (0, 1),
    "MatMul": (0, 1),
    "Slice": (1, 2, 3, 4),
}


def objections(graph: ir.Graph, largest_constant: float) -> Iterator[tuple[Node, str]]:
    """Yield each node that ezkl would refuse or get wrong, with the cause."""
    for node in graph:
        if cause := _to_operator(node) or _to_form(node) or _to_constants(node, largest_constant):
            yield node, cause


def type_objection(value: Value) -> str | None:
    """Return why ezkl cannot hold the value's element type, or None if it can."""
    return None if dtype(value) in TYPES else f"ezkl has no element type {dtype(value).name.lower()}"


def _to_operator(node: Node) -> str | None:
    if not has(node, Trait.NATIVE) and not has(node, Trait.RESPELT):
        return f"ezkl lacks {node.op_type} in this form, and no rule replaces it"
    return next(filter(None, map(type_objection, [*operands(node), *node.outputs])), None)


def _to_form(node: Node) -> str | None:
    values = operands(node)
    if any(map(is_used, node.outputs[1:])) and node.op_type != "Split":
        return f"ezkl computes only the first output of {node.op_type}"
    if has(node, Trait.INDEXED) and scale(values[1]):
        return "its indices are computed from floats, which ezkl misreads"
    match node.op_type:
        case "Pow" if scalar(values[1]) is None and (scalar(values[0]) or 0) <= 0:
            return "ezkl needs a constant exponent, or a constant positive base"
        case "ScatterElements" | "ScatterND" if attribute(node, "reduction", "none") != "none":
            return "ezkl ignores the reduction of a scatter"
        case "Pad" if attribute(node, "mode", "constant") != "constant" or (
            optional(node, 2) and scalar(values[2]) != 0
        ):
            return "ezkl pads with zeros only"
        case "Slice" if (steps := optional(node, 4)) is not None and (array(steps) != 1).any():
            return "ezkl is not relied on for steps"
        case "Dropout" if (training := optional(node, 2)) is not None and scalar(training) != 0:
            return "it drops at random, as in training"
        case "BatchNormalization" if attribute(node, "training_mode", 0):
            return "it is in training mode"
        case "Einsum" if any(rank(value) == 0 for value in values):
            return "ezkl cannot take a scalar operand"
    return None


def _to_constants(node: Node, largest: float) -> str | None:
    is_matmul = is_product_in_conv(node) or without_repeats(node) is not None
    unread = UNREAD.get("MatMul" if is_matmul else node.op_type, ())
    for index, value in enumerate(node.inputs):
        if value is None or not is_constant(value) or index in unread or not is_computable(value):
            continue
        elements = array(value)
        if is_float(value) and not (np.abs(elements.astype(np.float64)) < largest).all():
            worst = elements.ravel()[np.abs(elements).argmax()]
            return f"its constant holds {worst:.3g}, beyond fixed point, and is no attention mask that a rule knows"
        if not is_float(value) and (elements.astype(np.float32).astype(np.float64) != elements).any():
            return f"ezkl would round its integer constant, which is above {EXACT_INTEGERS:,}"
    return None
