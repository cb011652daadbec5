"""Everything that a rule needs, ours or yours. docs/writing-rules.md shows how to use it."""

from onnx_ir import DataType, Node, Value

from onnxsurgeon.errors import CannotFix
from onnxsurgeon.limits import COMPUTE_BYTES, LOOP_TRIPS
from onnxsurgeon.model.analysis.magnitude import magnitude
from onnxsurgeon.model.analysis.ranges import Interval, circuit_interval, interval, intervals, unwrapped
from onnxsurgeon.model.graph.budget import is_tied
from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.evaluate import array, integers, kept_by_slice, moved, scalar
from onnxsurgeon.model.graph.fold import expand_definition
from onnxsurgeon.model.graph.reductions import less_its_maximum, reduced_axes
from onnxsurgeon.model.graph.traits import Trait, has, having
from onnxsurgeon.model.graph.values import (
    Array,
    Fact,
    attribute,
    axis_of,
    describe,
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
from onnxsurgeon.ordinals import floats_at, ordinals
from onnxsurgeon.surgery.engine.rule import ANY_OPERATOR, EZKL, TRACT, Purpose, Replacement, rule
from onnxsurgeon.surgery.target.cost import halvings, joined_parts, rows, scale, total_rows
from onnxsurgeon.surgery.target.products import Product, is_product_in_conv, product_of, without_repeats
from onnxsurgeon.surgery.target.scales import LOWEST_SCALE, REFERENCE_SCALE, WORKING_SCALE

ALL_TARGETS = (EZKL, TRACT)
LOOKUPS = frozenset(having(Trait.LOOKUP))

__all__ = [
    "ALL_TARGETS",
    "ANY_OPERATOR",
    "COMPUTE_BYTES",
    "EZKL",
    "LOOKUPS",
    "LOOP_TRIPS",
    "LOWEST_SCALE",
    "REFERENCE_SCALE",
    "TRACT",
    "WORKING_SCALE",
    "Array",
    "Builder",
    "CannotFix",
    "DataType",
    "Fact",
    "Interval",
    "Node",
    "Product",
    "Purpose",
    "Replacement",
    "Trait",
    "Value",
    "array",
    "attribute",
    "axis_of",
    "circuit_interval",
    "describe",
    "dtype",
    "expand_definition",
    "floats_at",
    "halvings",
    "has",
    "having",
    "integers",
    "interval",
    "intervals",
    "is_constant",
    "is_float",
    "is_integer",
    "is_product_in_conv",
    "is_tied",
    "is_used",
    "joined_parts",
    "kept_by_slice",
    "less_its_maximum",
    "made_by",
    "magnitude",
    "moved",
    "only_reader",
    "operands",
    "optional",
    "ordinals",
    "product_of",
    "rank",
    "readers",
    "reduced_axes",
    "result",
    "rows",
    "rule",
    "scalar",
    "scale",
    "shape",
    "size",
    "total_rows",
    "unwrapped",
    "upstream",
    "without_repeats",
]  # fmt: skip
