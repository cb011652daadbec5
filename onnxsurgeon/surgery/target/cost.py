"""Predicts ezkl's rows at its default settings.

A product adds its operands' scales, and a result above the working scale is divided back down: a
*rescale*, which costs more than anything else. So the model follows scales through the graph, and
adds each operator's own cells. docs/cost.md has the method and the measured error.

A product is priced term by term, as ezkl lays it out once the rule bind-products has rewritten it.
"""

import math
from collections.abc import Mapping
from types import MappingProxyType

import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.evaluate import scalar
from onnxsurgeon.model.graph.traits import Trait, has, having
from onnxsurgeon.model.graph.values import (
    Fact,
    attribute,
    axis_of,
    dtype,
    is_constant,
    is_float,
    made_by,
    only_reader,
    operands,
    rank,
    result,
    shape,
    size,
)
from onnxsurgeon.surgery.target.products import Product, product_of
from onnxsurgeon.surgery.target.scales import WORKING_SCALE

RESCALE = 23.0
CELL = 0.5  # a row holds two
INPUT, OUTPUT = 5.0, 10.5

PER_OUTPUT = {
    **dict.fromkeys([*having(Trait.LOOKUP), "Add", "Sub", "Neg", "Mul", "Pow", "Cast"], CELL),
    **dict.fromkeys(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"], 11.0),
    **{"Equal": 2.5, "Not": 3.0, "And": 2.5, "Or": 3.0, "Xor": 8.0, "Where": 3.0},
    **{"Abs": 5.5, "Relu": 8.0, "Sign": 8.0, "LeakyRelu": 13.0, "Max": 15.5, "Min": 15.5},
    **{"Floor": 21.5, "Ceil": 21.5, "Round": 32.0, "Sqrt": 52.0, "Reciprocal": 60.0},
}
PER_INPUT = {"ReduceSum": CELL, "ReduceMean": CELL, "ReduceProd": CELL, "ReduceMax": 12.0, "ReduceMin": 12.0, "ArgMax": 27.0, "ArgMin": 27.0, "TopK": 12.0, "Softmax": 14.5}  # fmt: skip
NO_CHANGE: Mapping[Value, int] = MappingProxyType({})


@Fact
def scale(value: Value) -> int:
    """The scale at which ezkl holds the value. Floats that come from integers are below the working scale."""
    node = value.producer()
    if node is None or is_constant(value):
        return WORKING_SCALE if is_float(value) else 0
    raw = _raw_scale(node, NO_CHANGE)
    return raw if _is_relabelling(node) else min(raw, WORKING_SCALE)


def rows(node: Node, scales: Mapping[Value, int] = NO_CHANGE) -> float:
    """Predict a node's rows.

    `scales` overrides the scales of some operands, to price a patch before it is applied.
    """
    if _is_fused_square(node):
        return CELL * size(result(node))
    if _raw_scale(node, scales) <= WORKING_SCALE or _is_relabelling(node):
        return _own_rows(node)
    return _own_rows(node) + RESCALE * size(result(node)) * _separate_sums(node)


def _separate_sums(node: Node) -> int:
    """Into how many products tract splits this one, each of which is rescaled."""
    if (product := product_of(node)) is None or node.op_type == "Conv":
        return 1
    return math.prod(
        joined_parts(x, axis)
        for term, x in zip(product.terms, product.factors)
        for axis, letter in enumerate(term)
        if letter not in product.kept
    )


def joined_parts(x: Value, axis: int) -> int:
    """Count the parts of the Concat that makes x along this axis, or return 1.

    tract multiplies each part separately.
    """
    if (reshape := made_by(x, "Reshape")) and shape(x)[axis] > 1:
        before = operands(reshape)[0]
        old, new = ([at for at, n in enumerate(shape(value)) if n > 1] for value in (before, x))
        if [shape(before)[at] for at in old] == [shape(x)[at] for at in new]:  # only axes of size 1 differ
            x, axis = before, old[new.index(axis % rank(x))]
    if turned := made_by(x, "Transpose"):
        x, axis = operands(turned)[0], attribute(turned, "perm", range(rank(x))[::-1])[axis % rank(x)]
    joined = made_by(x, "Concat")
    return len(joined.inputs) if joined and axis_of(joined) == axis % rank(x) else 1


def interface_rows(graph: ir.Graph) -> tuple[float, float]:
    """Predict the rows for the inputs, and those for the outputs."""
    return INPUT * sum(size(x) for x in graph.inputs if x.uses()), OUTPUT * sum(map(size, graph.outputs))


def total_rows(graph: ir.Graph) -> int:
    """Predict the rows of the whole circuit."""
    return round(sum(interface_rows(graph)) + sum(map(rows, graph)))


def logrows(graph: ir.Graph) -> int:
    """Predict the least `logrows` of the circuit: the base-2 logarithm of its rows rounded up, and at least 15."""
    return math.ceil(math.log2(max(total_rows(graph), 2**15)))


def halvings(node: Node) -> int:
    """Return k if the node multiplies by 2^-k, and 0 otherwise. ezkl does that exactly, by raising the scale."""
    factors = [scalar(x) for x in operands(node)] if node.op_type == "Mul" else []
    exponents = [-math.log2(factor) for factor in factors if factor is not None and 0 < factor < 1]
    return int(exponents[0]) if exponents and exponents[0].is_integer() else 0


def _is_relabelling(node: Node) -> bool:
    return bool(halvings(node)) or (node.op_type == "Cast" and is_float(result(node)))


def _is_fused_square(node: Node) -> bool:
    """tract turns a square that is only averaged into one operator, with one rescale per mean."""
    return (
        node.op_type == "Mul"
        and node.inputs[0] is node.inputs[1]
        and bool(only_reader(result(node), "ReduceMean"))
    )


def _raw_scale(node: Node, overrides: Mapping[Value, int]) -> int:
    values = operands(node)
    scales = [overrides[x] if x in overrides else scale(x) for x in values]
    if has(node, Trait.UNSCALED) or not scales:
        return 0
    if shift := halvings(node):
        return shift + next(s for s, x in zip(scales, values) if not is_constant(x))
    if node.op_type == "Mul" or has(node, Trait.CONTRACTS, Trait.NATIVE):
        return sum(scales if node.op_type == "Einsum" else scales[:2])
    if node.op_type == "Max" and len(values) == 2 and 0 in map(scalar, values):  # ezkl makes a Relu of it
        return next((s for s, x in zip(scales, values) if not is_constant(x)), WORKING_SCALE)
    if has(node, Trait.ALIGNS):
        return max(scales[1:] if node.op_type == "Where" else scales)
    match node.op_type:
        case "Reciprocal":
            return max(scales[0], WORKING_SCALE)
        case "Softmax" | "LeakyRelu" | "ReduceMean":
            return scales[0] + WORKING_SCALE
        case "ReduceProd":
            return scales[0] * (size(values[0]) // size(result(node)))
        case "Pow" if (exponent := scalar(values[1])) is not None and exponent.is_integer():
            return scales[0] * int(exponent)
        case "Pow":
            return next(s for s, x in zip(scales, values) if not is_constant(x))
    return scales[0]


def _own_rows(node: Node) -> float:
    values, outputs = operands(node), size(result(node))
    own = PER_OUTPUT.get(node.op_type, 0) * outputs + PER_INPUT.get(node.op_type, 0) * sum(
        map(size, values[:1])
    )
    match node.op_type:
        case "Max" if scalar(values[0]) == 0 or scalar(values[1]) == 0:
            return PER_OUTPUT["Relu"] * outputs
        case "Softmax":
            return own + PER_OUTPUT["Reciprocal"] * outputs / shape(values[0])[axis_of(node, -1)]
        case "ReduceMean" if (square := made_by(values[0], "Mul")) and _is_fused_square(square):
            return own + RESCALE * outputs
        case "Cast" if dtype(result(node)).is_integer() and scale(values[0]):
            return PER_OUTPUT["Floor"] * outputs
        case _ if has(node, Trait.INDEXED) and not is_constant(values[1]):
            return CELL * size(values[0]) + 1.5 * outputs
        case _ if product := product_of(node):
            has_bias = len(values) > len(product.factors)
            return outputs * (_rows_per_result(product) + CELL * has_bias)
        case "Conv" | "ConvTranspose":
            # ezkl first lays out the image and the kernels side by side. For each result it adds a bias, in a new row.
            per_result = math.ceil(math.prod(shape(values[1])[1:]) / 2) + 1
            return CELL * max(map(size, values[:2])) + outputs * per_result
        case "MaxPool":
            return PER_INPUT["ReduceMax"] * outputs * math.prod(attribute(node, "kernel_shape"))
        case "AveragePool":
            return outputs * (RESCALE + CELL * math.prod(attribute(node, "kernel_shape")))
    return own


def _rows_per_result(product: Product) -> int:
    """A dot product takes two terms a row. With more factors, ezkl multiplies and adds each term in steps."""
    terms = math.prod(product.lengths[letter] for letter in product.summed)
    return math.ceil(terms / 2) if len(product.factors) == 2 else 3 * terms - 1
