"""What holds for a lowering at every precision: which nodes it takes, which become tables, and what needs more bits."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx_ir import Node, Value

from onnxsurgeon.compiler.quantize import lookup_tables
from onnxsurgeon.compiler.quantize.column_functions import Tabulated
from onnxsurgeon.compiler.quantize.input_ranges import InputColumns
from onnxsurgeon.compiler.quantize.orders import OrderPlan
from onnxsurgeon.compiler.quantize.statistics import Statistics
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    describe,
    is_constant,
    is_float,
    made_by,
    operands,
    result,
    shape,
    upstream,
)

STEP_BITS = (
    10  # More bits for an input to a comparison or a rounding, where a small error has a large effect.
)
LABEL_BITS = 4  # More bits for the scores that decide a small model's label, where they cost little.
MOST_MORE_BITS = 12
MANY_DECADES = 8  # The argument of a logarithm, or a divisor, spans many decades from this many bits on.
MOST_RANGE_BITS = 30


@dataclass(frozen=True)
class Calibrated:
    """A graph of primitives, with all that calibration has learnt of it."""

    inputs: Mapping[Value, Input]
    outputs: list[Value]
    tables: Mapping[Value, Tabulated]
    seen: Mapping[Value, Statistics]
    columns: Mapping[Value, InputColumns]  # of the inputs that hold plain numbers
    checks: Mapping[str, str]  # what a rule's check demands, by the name of its node
    label_map: LabelMap | None


class LoweringPlan:
    def __init__(self, model: Calibrated, has_unlike_outputs: bool) -> None:
        self.model, self.seen, self.is_classical = model, model.seen, model.label_map is not None
        named = {described.name: value for value, described in model.inputs.items()}
        missing = model.label_map.missing if model.label_map else {}
        self.flags = {
            named[name]: named[flag] for name, flag in missing.items() if {name, flag} <= named.keys()
        }
        self.has_unlike_channels = has_unlike_outputs or any(
            own.are_unlike for x, own in model.columns.items() if is_float(x)
        )
        every = list(nodes_to_lower(model.outputs, model.tables))
        self.curves = lookup_tables.find_curves(node for node in every if result(node) not in model.tables)
        arguments = {y: table.argument for y, table in model.tables.items()}
        self.orders = OrderPlan(model.inputs, every, model.outputs, arguments, self.is_classical)
        self.more_bits: dict[Value, int] = {}  # so that an error in the tensor is not magnified later
        self.range_bits: dict[Value, int] = {}  # so that its values far below the usual ones stay precise
        self.nodes: list[Node] = []
        self.needed = set(model.outputs)
        for node in reversed(every):
            if result(node) in self.needed:
                self.nodes.insert(0, node)
                self._require_operands(node)
        self.roots = {self.curves[y] for y in self.needed if y in self.curves}

    def origin(self, node: Node) -> str:
        """How a refusal names the node. A rule's check is a Gather from a table of one entry."""
        if (y := result(node)) in self.model.tables:
            return self.model.tables[y].origin
        if node.op_type == "Gather" and shape(operands(node)[0]) == (1,) and node.name in self.model.checks:
            return f"{node.name}: that {self.model.checks[str(node.name)]}"
        return describe(node)

    def wide_division(self, node: Node) -> tuple[Value, Value] | None:
        """The dividend and the divisor, if the node multiplies by the reciprocal of numbers that span many decades."""
        for dividend, factor in itertools.permutations(operands(node) if node.op_type == "Mul" else [], 2):
            if (
                (inverse := made_by(factor, "Reciprocal"))
                and factor not in self.curves
                and not is_constant(dividend)
            ):
                divisor = operands(inverse)[0]
                if divisor in self.seen and self.seen[divisor].bits_below_usual >= MANY_DECADES:
                    return dividend, divisor
        return None

    def extra_bits(self, x: Value) -> int:
        return max(self.more_bits.get(x, 0), self.range_bits.get(x, 0))

    def _require_operands(self, node: Node) -> None:
        y = result(node)
        if y in self.orders.ordered_operands:
            self.needed.update(self.orders.other_operands(y))
        elif y in self.model.tables:
            self.needed.add(argument := self.model.tables[y].argument)
            self.more_bits[argument] = MOST_MORE_BITS
        else:
            read = [self.curves[y]] if y in self.curves else operands(node)
            self.needed.update(read)
            for x in (x for x in read if not is_constant(x)):
                more = min(self._more_bits(node, x), MOST_MORE_BITS)
                self.more_bits[x] = max(self.more_bits.get(x, 0), more)
                span = min(self._range_bits(node, x), self.seen[x].bits_below_usual, MOST_RANGE_BITS)
                self.range_bits[x] = max(self.range_bits.get(x, 0), span)

    def _more_bits(self, reader: Node, x: Value) -> int:
        y, seen = result(reader), self.seen[x]
        if y in self.curves:
            slope = lookup_tables.steepness(lookup_tables.function_of(y, x), seen.low.min(), seen.high.max())
            gain = slope * float(seen.row_peak.value) / float(self.seen[y].row_peak.value)
            steepness = math.ceil(math.log2(min(gain, 2.0**MOST_RANGE_BITS) or 1)) - 1
            return max(steepness, 0) + self.more_bits.get(y, 0)
        if reader.op_type == "Reciprocal":  # Small values count as much as large ones.
            return seen.bits_below_usual
        if reader.op_type == "Sqrt":
            return seen.bits_below_usual // 2 + self.more_bits.get(y, 0)
        if (
            has(reader, Trait.COMPARES)
            or has(reader, Trait.ROUNDS)
            or reader.op_type in ("ArgMax", "ArgMin", "Sign")
        ):
            return STEP_BITS if _source(x).producer() is None else LABEL_BITS if self.is_classical else 0
        is_linear = self.is_classical and reader.op_type in ("MatMul", "Relu", "Where")
        return self.more_bits.get(y, 0) if passes_on(reader) or is_linear else 0

    def _range_bits(self, reader: Node, x: Value) -> int:
        """A logarithm or a division needs its smallest arguments as precise as its largest, relative to their size.

        Where those lie many decades apart, so do the values that they are computed from. A square doubles the
        number of decades, and a root halves it.
        """
        y = result(reader)
        if not is_float(x):
            return 0
        if y in self.curves or reader.op_type == "Reciprocal":
            steps = upstream([y], lambda value: value is x or is_constant(value))
            is_relative = any(node.op_type in ("Log", "Pow", "Reciprocal") for node in steps)
            is_wide = self.seen[x].bits_below_usual >= MANY_DECADES
            return MOST_RANGE_BITS if is_relative and is_wide else 0
        if division := self.wide_division(reader):
            return self.seen[division[1]].bits_below_usual if x is division[0] else 0
        if not (wanted := self.range_bits.get(y, 0)) or not is_float(y):
            return 0
        if reader.op_type == "Mul" and not passes_on(reader):
            return wanted // 2 + 1 if reader.inputs[0] is reader.inputs[1] else 0
        return 2 * wanted + 2 if reader.op_type == "Sqrt" else wanted


def nodes_to_lower(outputs: Sequence[Value], tables: Mapping[Value, Tabulated]) -> Iterator[Node]:
    """Each after those that it reads. Of a column function, only the last node counts."""
    first = list(upstream([table.argument for table in tables.values()], is_constant))
    yield from first
    yield from filter(None, (y.producer() for y in tables))
    done = {*tables, *(y for node in first for y in node.outputs)}
    yield from upstream(outputs, lambda x: is_constant(x) or x in done)


def passes_on(node: Node) -> bool:
    """Whether it only moves its operands' integers, or changes what they stand for."""
    constants = [is_constant(x) for x in operands(node)]
    if has(node, Trait.MOVES):
        return all(constants[1:])
    if node.op_type == "Cast":
        return is_float(result(node))
    return node.op_type in ("Concat", "Neg") or (node.op_type in ("Add", "Mul", "Sub") and any(constants))


def _source(x: Value) -> Value:
    while (node := x.producer()) and passes_on(node):
        x = next(operand for operand in operands(node) if not is_constant(operand))
    return x
