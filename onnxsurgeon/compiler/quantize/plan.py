"""What holds for a lowering at every precision: which nodes it takes, which become tables, and what needs more bits."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnx_ir import Node, Value

from onnxsurgeon.compiler.quantize import lookup_tables
from onnxsurgeon.compiler.quantize.column_functions import Tabulated
from onnxsurgeon.compiler.quantize.input_ranges import InputColumns
from onnxsurgeon.compiler.quantize.norms import Norm, norm_of
from onnxsurgeon.compiler.quantize.ordinals import OrdinalPlan, plan_ordinals
from onnxsurgeon.compiler.quantize.parameters import Channels
from onnxsurgeon.compiler.quantize.statistics import Statistics
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.graph import values as graph
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import is_constant, is_float, operands, result, upstream

# An input that is compared or rounded gets these further bits, since a small error makes a jump.
JUMP_BITS = 10
LABEL_BITS = 4  # The scores that decide a small model's label get these further bits.
MOST_GAIN_BITS = 12  # No tensor gets more than these for the errors that its readers magnify.
MANY_DECADES = 8  # Values span many decades if the smallest lie this many bits below the usual ones.
MOST_RANGE_BITS = 30  # No tensor gets more than these for its smallest values.


@dataclass(frozen=True)
class Numerics:
    """The choices that differ between neural networks and models of tables, such as scikit-learn's."""

    # Whether an input that is compared enters as ordinals even if the model also computes with it. That costs gates.
    # It pays for a table, whose values often lie exactly on a tree's threshold.
    compares_exactly: bool
    # The further bits for scores that decide a label, and for the linear layers before them. In a small model they
    # cost little, and they keep near ties right.
    label_bits: int
    # Whether sums of a forest's votes are rounded as float32 rounds them, so that a tie goes as in onnxruntime.
    rounds_votes: bool
    # Which channels of a computed tensor get scales of their own.
    activations: Channels


NEURAL = Numerics(compares_exactly=False, label_bits=0, rounds_votes=False, activations=Channels.BULK)
TABULAR = Numerics(compares_exactly=True, label_bits=LABEL_BITS, rounds_votes=True, activations=Channels.EACH)


@dataclass(frozen=True)
class CalibratedModel:
    """A graph of primitives, with all that calibration has learnt of it."""

    inputs: Mapping[Value, Input]
    outputs: Mapping[str, Value]
    flags: Mapping[Value, Value]  # For an input that may be missing, the input that says so.
    column_functions: Mapping[Value, Tabulated]  # By their results.
    seen: Mapping[Value, Statistics]
    columns: Mapping[Value, InputColumns]  # For the inputs that hold plain numbers.
    checks: Mapping[str, str]  # What a rule's check demands, by the name of its node.


@dataclass(frozen=True)
class LoweringPlan:
    """The decisions that `plan_lowering` makes once, and that the lowering follows at each precision."""

    model: CalibratedModel
    numerics: Numerics
    has_unlike_channels: bool  # Whether the channels of an input or an output differ greatly in size.
    table_arguments: Mapping[Value, Value]  # For each value that a lookup table gives, the table's argument.
    ordinals: OrdinalPlan
    # Those to lower, in order. A table stands for its whole chain.
    nodes: list[Node] = field(default_factory=list)
    # The values that those nodes read as numbers, and the outputs.
    needed: set[Value] = field(default_factory=set)
    table_indices: set[Value] = field(default_factory=set)  # The values among them that index a table.
    norms: dict[Value, Norm] = field(
        default_factory=dict
    )  # Those that are lowered as a whole, by their results.
    # The sums that lead to one of those norms, such as a residual stream, each with the first such norm.
    streams: dict[Value, Norm] = field(default_factory=dict)
    siblings: dict[Norm, list[Norm]] = field(default_factory=dict)  # All the norms of one stream.
    # Further bits, since a reader magnifies errors.
    gain_bits: dict[Value, int] = field(default_factory=dict)
    # Further bits, since the smallest values count.
    range_bits: dict[Value, int] = field(default_factory=dict)

    @functools.cached_property
    def largest_size(self) -> int:
        """The number of elements of the largest computed tensor."""
        return max(map(graph.size, self.model.seen))

    def origin(self, node: Node) -> str:
        """Return how a refusal names the node. A rule's check is a Gather from a table of one entry."""
        if (y := result(node)) in self.model.column_functions:
            return self.model.column_functions[y].origin
        reads_one_entry = node.op_type == "Gather" and graph.shape(operands(node)[0]) == (1,)
        if reads_one_entry and node.name in self.model.checks:
            return f"{node.name}: that {self.model.checks[str(node.name)]}"
        return graph.describe(node)

    def extra_bits(self, x: Value) -> int:
        """Return the bits that a value needs beyond the precision's."""
        return max(self.gain_bits.get(x, 0), self.range_bits.get(x, 0))

    def is_passed_on(self, value: Value) -> bool:
        """Whether a computed value has no integers of its own, because its node only passes on an operand's."""
        is_table = value in self.table_arguments or value in self.model.column_functions
        return bool((node := value.producer()) and not (is_table or is_constant(value)) and passes_on(node))

    def whole_norm(self, node: Node) -> Norm | None:
        """Return the norm that ends in this node, unless its rows or its channels differ so much that one scale fails."""
        norm = norm_of(node)
        if norm is None or self.has_unlike_channels or self.range_bits.get(result(node)):
            return None
        return norm if self.model.seen[norm.root].bits_below_usual < MANY_DECADES else None

    def needs_no_rounding(self, y: Value) -> bool:
        """Whether all that reads a layer's result takes it as wide as it is: sums, norms and the outputs."""
        readers = [node for node in graph.readers(y) if result(node) in self.needed]
        if y in self.table_indices or any(result(node) in self.table_arguments for node in readers):
            return False
        return all(
            self.needs_no_rounding(result(x)) if passes_on(x) else x.op_type in ("Add", "Sub")
            for x in readers
        )

    def rectified_sum(self, y: Value) -> Value | None:
        """Return the sum that a value goes into, if only a Relu reads that, as at the end of a residual block."""
        if (add := graph.only_reader(y, "Add")) and not passes_on(add):
            is_rectified = graph.only_reader(total := result(add), "Relu") and total in self.needed
            return total if is_rectified and graph.shape(total) == graph.shape(y) else None
        reshape = graph.only_reader(y, "Reshape")
        keeps_channels = reshape and graph.shape(result(reshape))[-1:] == graph.shape(y)[-1:]
        return self.rectified_sum(result(reshape)) if reshape and keeps_channels else None

    def is_multiplied(self, y: Value) -> bool:
        """Whether a value goes into a product of two computed matrices, as a query or a key does."""
        return any(
            self.is_multiplied(result(x))
            if passes_on(x)
            else x.op_type == "MatMul" and not any(map(is_constant, operands(x)))
            for x in graph.readers(y)
        )

    def wide_division(self, node: Node) -> tuple[Value, Value] | None:
        """Return the dividend and the divisor, if the node multiplies by the reciprocal of values over many decades."""
        for dividend, factor in itertools.permutations(operands(node) if node.op_type == "Mul" else [], 2):
            inverse = graph.made_by(factor, "Reciprocal")
            if inverse and factor not in self.table_arguments and not is_constant(dividend):
                divisor = operands(inverse)[0]
                if divisor in self.model.seen and self.model.seen[divisor].bits_below_usual >= MANY_DECADES:
                    return dividend, divisor
        return None


def plan_lowering(model: CalibratedModel, numerics: Numerics, has_unlike_outputs: bool) -> LoweringPlan:
    """Find the tables and the comparisons, and then walk back from the outputs to see what each value is needed for."""
    every = list(nodes_to_lower(outputs := list(model.outputs.values()), model.column_functions))
    tables = lookup_tables.find_chains(node for node in every if result(node) not in model.column_functions)
    arguments = {y: function.argument for y, function in model.column_functions.items()}
    ordinals = plan_ordinals(model.inputs, every, outputs, arguments, numerics.compares_exactly)
    has_unlike_inputs = any(own.are_unlike for x, own in model.columns.items() if is_float(x))
    plan = LoweringPlan(model, numerics, has_unlike_inputs or has_unlike_outputs, tables, ordinals)
    plan.needed.update(outputs)
    for node in (node for node in reversed(every) if result(node) in plan.needed):
        plan.nodes.insert(0, node)
        if (y := result(node)) in ordinals.operands:
            plan.needed.update(ordinals.conditions_of(y))
        elif norm := plan.whole_norm(node):
            plan.siblings[norm] = plan.siblings[plan.streams[norm.x]] if norm.x in plan.streams else []
            plan.siblings[norm].append(norm)
            plan.norms[y] = plan.streams[norm.x] = norm
            plan.needed.add(norm.x)
            plan.gain_bits[norm.x] = max(plan.gain_bits.get(norm.x, 0), _centring_bits(model, norm))
        elif y in arguments:
            plan.needed.add(arguments[y])
            plan.gain_bits[arguments[y]] = MOST_GAIN_BITS
        else:
            read = [tables[y]] if y in tables else operands(node)
            plan.needed.update(read)
            if y in plan.streams and node.op_type == "Add":
                plan.streams.update({x: plan.streams[y] for x in read if x not in plan.streams})
            plan.table_indices.update(read if y in tables else ())
            for x in (x for x in read if not is_constant(x)):
                gain = min(_gain_bits(plan, node, x), MOST_GAIN_BITS)
                plan.gain_bits[x] = max(plan.gain_bits.get(x, 0), gain)
                span = min(_range_bits(plan, node, x), model.seen[x].bits_below_usual, MOST_RANGE_BITS)
                plan.range_bits[x] = max(plan.range_bits.get(x, 0), span)
    return plan


def nodes_to_lower(outputs: Sequence[Value], column_functions: Mapping[Value, Tabulated]) -> Iterator[Node]:
    """Yield each node after those that it reads. Of a column function, only the last node counts."""
    first = list(upstream([function.argument for function in column_functions.values()], is_constant))
    yield from first
    yield from filter(None, (y.producer() for y in column_functions))
    done = {*column_functions, *(y for node in first for y in node.outputs)}
    yield from upstream(outputs, lambda x: is_constant(x) or x in done)


def passes_on(node: Node) -> bool:
    """Whether the node only moves its operands' integers, or changes what they stand for."""
    constants = [is_constant(x) for x in operands(node)]
    if has(node, Trait.MOVES):
        return all(constants[1:])
    if node.op_type == "Cast":
        return is_float(result(node))
    return node.op_type in ("Concat", "Neg") or (node.op_type in ("Add", "Mul", "Sub") and any(constants))


def _centring_bits(model: CalibratedModel, norm: Norm) -> int:
    """A row whose mean is far larger than its deviation loses so many bits when it is centred."""
    return max(
        math.floor(math.log2(model.seen[norm.x].row_size.value / model.seen[norm.d].row_size.value)), 0
    )


def _gain_bits(plan: LoweringPlan, reader: Node, x: Value) -> int:
    """The logarithm of the factor by which the reader magnifies an error in x, relative to the sizes of both."""
    y, seen = result(reader), plan.model.seen[x]
    inherited = plan.gain_bits.get(y, 0)
    if y in plan.table_arguments:
        slope = lookup_tables.steepness(lookup_tables.function_of(y, x), seen.low.min(), seen.high.max())
        gain = slope * float(seen.row_peak.value) / float(plan.model.seen[y].row_peak.value)
        return max(math.ceil(math.log2(min(gain, 2.0**MOST_RANGE_BITS) or 1)) - 1, 0) + inherited
    if reader.op_type == "Reciprocal":
        return seen.bits_below_usual
    if reader.op_type == "Sqrt":
        return seen.bits_below_usual // 2 + inherited
    jumps = has(reader, Trait.COMPARES) or has(reader, Trait.ROUNDS)
    if jumps or reader.op_type in ("ArgMax", "ArgMin", "Sign"):
        return JUMP_BITS if _is_from_input(x) else plan.numerics.label_bits
    is_before_label = plan.numerics.label_bits and reader.op_type in ("MatMul", "Relu", "Where")
    return inherited if passes_on(reader) or is_before_label else 0


def _range_bits(plan: LoweringPlan, reader: Node, x: Value) -> int:
    """A logarithm or a division needs its smallest arguments as precise as its largest, relative to their size.

    Where those lie many decades apart, so do the values that they are computed from. A square doubles the number of
    decades, and a root halves it.
    """
    y, seen = result(reader), plan.model.seen
    if not is_float(x):
        return 0
    if y in plan.table_arguments or reader.op_type == "Reciprocal":
        steps = upstream([y], lambda value: value is x or is_constant(value))
        is_relative = any(node.op_type in ("Log", "Pow", "Reciprocal") for node in steps)
        return MOST_RANGE_BITS if is_relative and seen[x].bits_below_usual >= MANY_DECADES else 0
    if division := plan.wide_division(reader):
        return seen[division[1]].bits_below_usual if x is division[0] else 0
    if not (wanted := plan.range_bits.get(y, 0)) or not is_float(y):
        return 0
    if reader.op_type == "Mul" and not passes_on(reader):
        return wanted // 2 + 1 if reader.inputs[0] is reader.inputs[1] else 0
    return 2 * wanted + 2 if reader.op_type == "Sqrt" else wanted


def _is_from_input(x: Value) -> bool:
    while (node := x.producer()) and passes_on(node):
        x = next(operand for operand in operands(node) if not is_constant(operand))
    return node is None
