"""Everything that a rule needs, ours or yours. docs/writing-rules.md shows how to use it."""

from onnx_ir import DataType, Node, Value

from onnxsurgeon.circuit.cost import LOOKUPS, WORKING_SCALE, halvings, scale
from onnxsurgeon.circuit.magnitude import magnitude
from onnxsurgeon.engine.rule import ANY_OPERATOR, EZKL, TRACT, Purpose, Replacement, rule
from onnxsurgeon.graph.budget import is_tied
from onnxsurgeon.graph.builder import Builder
from onnxsurgeon.graph.evaluate import array, integers, scalar
from onnxsurgeon.graph.fold import expand_definition
from onnxsurgeon.graph.values import (
    Array,
    Fact,
    attribute,
    axis_of,
    dtype,
    is_constant,
    is_float,
    is_integer,
    is_used,
    made_by,
    only_reader,
    operands,
    optional,
    rank,
    readers,
    result,
    shape,
    size,
    upstream,
)

ALL_TARGETS = (EZKL, TRACT)

__all__ = [
    "ALL_TARGETS", "ANY_OPERATOR", "EZKL", "LOOKUPS", "TRACT", "WORKING_SCALE",
    "Array", "Builder", "DataType", "Fact", "Node", "Purpose", "Replacement", "Value",
    "array", "attribute", "axis_of", "dtype", "expand_definition", "halvings", "integers", "is_constant",
    "is_float", "is_integer", "is_tied", "is_used", "made_by", "magnitude", "only_reader", "operands",
    "optional", "rank", "readers", "result", "rule", "scalar", "scale", "shape", "size", "upstream",
]  # fmt: skip
