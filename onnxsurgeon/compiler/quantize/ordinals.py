"""Compares floats exactly, by their ordinals.

An *ordinal* is a float's place in the order of all floats of its type. Ordinals compare as the floats do, so an input
that enters the circuit as one reaches the same side of every threshold as in onnxruntime. Nothing is rounded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.compiler.ir.program import Tensor, numbered
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import QuantizationParameters
from onnxsurgeon.encoding import DROPPED_BITS, Encoding
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.graph import values as graph
from onnxsurgeon.model.graph.evaluate import array, moved
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import dtype, is_constant, is_float, operands, result, shape

MANTISSA_BITS = 23  # A number that is derived from an ordinal keeps this many bits, as a float32 does.
EXPONENTS = 32  # Such a number counts as 0 if it is this many powers of two below its range.
SHARED_TABLE_BITS = 9  # Sums of votes up to this width all read one table, whatever their own bounds.


@dataclass(frozen=True)
class OrdinalPlan:
    """Which inputs enter as ordinals, and which nodes work on those."""

    inputs: set[Value]
    only_compared: set[Value]  # The inputs, whole ones too, with which the model computes nothing.
    # What each comparison or column function of ordinals reads, by its result.
    operands: dict[Value, list[Value]]

    def conditions_of(self, y: Value) -> list[Value]:
        """Return the conditions and the positions by which the operands of y's node were chosen."""
        choices = graph.upstream(self.operands[y], lambda x: is_constant(x) or not is_float(x))
        return [x for node in choices for x in operands(node) if not is_float(x) and not is_constant(x)]


def plan_ordinals(
    inputs: Mapping[Value, Input],
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    arguments: Mapping[Value, Value],
    compares_exactly: bool,
) -> OrdinalPlan:
    """Follow each input through the nodes that only choose among elements, and see whether it is compared there.

    An input that is only compared enters as ordinals. With `compares_exactly`, so does any that is compared at all.
    `arguments` holds each column function's argument by its result. Searching its table counts as comparing.
    """
    origins = {x: {x} for x, described in inputs.items() if described.role is Role.NUMBERS}
    compared, computed_with = set[Value](), set[Value]()
    for node in nodes:
        if (argument := arguments.get(result(node))) is not None:
            uses = compared if dtype(argument) == DataType.FLOAT else computed_with
            uses.update(origins.get(argument, ()))
            continue
        data = [x for x in _data(node) if not is_constant(x)]
        own = {start for x in data for start in origins.get(x, ())}
        is_pure = all(x in origins for x in data)
        if is_pure and has(node, Trait.COMPARES):
            compared |= own
        elif is_pure and _only_chooses(node):
            origins[result(node)] = own
        else:
            computed_with |= own
        computed_with.update(*(origins.get(x, ()) for x in operands(node) if x not in _data(node)))
    only_compared = compared.difference(computed_with, *(origins.get(y, ()) for y in outputs))
    candidates = compared if compares_exactly else only_compared
    entering = {x for x in candidates if dtype(x).numpy().name in DROPPED_BITS}

    ordered = set(entering)

    def are_ordered(values: Sequence[Value]) -> bool:
        return all(x in ordered or is_constant(x) for x in values)

    for node in nodes:
        y = result(node)
        if y in origins and is_float(y) and node.op_type != "Cast" and are_ordered(_data(node)):
            ordered.add(y)
    read = {result(node): operands(node) for node in nodes if has(node, Trait.COMPARES)}
    read |= {y: [x] for y, x in arguments.items() if dtype(x) == DataType.FLOAT}
    read = {y: values for y, values in read.items() if are_ordered(values) and any(map(origins.get, values))}
    return OrdinalPlan(entering, only_compared, read)


@dataclass(frozen=True)
class Ordinals:
    """Adds the operations on ordinals to a program."""

    arithmetic: Arithmetic
    exact: Callable[[Value], Fixed]  # Gives a value that is no ordinal, such as a condition or a position.
    # Each lookup is added here, since it refuses an index even if nothing reads its result.
    checks: list[Tensor]
    _known: dict[Value, Tensor] = field(default_factory=dict)

    def input(self, value: Value) -> Tensor:
        """Add an input. Every integer in its range is the ordinal of a finite float."""
        encoding = Encoding.by_order(kind := dtype(value).numpy())
        most = int(encoding.encode(np.array(np.finfo(kind).max)))
        self._known[value] = self.arithmetic.builder.input(shape(value), -most, most, encoding)
        return self._known[value]

    def of(self, value: Value) -> Tensor:
        """Return the ordinals of a value that is chosen from inputs and constants."""
        if value not in self._known:
            self._known[value] = self._chosen(value)
        return self._known[value]

    def compare(self, node: Node) -> Fixed:
        """Return the result of a comparison, as 0 or 1, from the sign of the gap between two ordinals."""
        builder, (a, b) = self.arithmetic.builder, map(self.of, operands(node))
        gap = builder.sub(a, b) if node.op_type.startswith("Greater") else builder.sub(b, a)
        if node.op_type == "Equal":
            at_least = builder.is_not_negative(gap)
            return Fixed.of(builder.sub(at_least, builder.is_not_negative(builder.plus(gap, -1)), (0, 1)))
        is_strict = not node.op_type.endswith("OrEqual")
        return Fixed.of(builder.is_not_negative(builder.plus(gap, -1) if is_strict else gap))

    def number(self, value: Value, target: QuantizationParameters) -> Fixed:
        """Return an input's number, sign * (2^23 + mantissa) * 2^exponent, requantized to the target.

        The circuit derives it from the ordinal's bits, so a prover cannot compare one number and compute with another.
        """
        builder, floats = self.arithmetic.builder, np.finfo(dtype(value).numpy())
        sign, bits = self.arithmetic.sign_and_magnitude(self._known[value])
        bits = builder.floor(bits, floats.nmant - DROPPED_BITS[floats.dtype.name] - MANTISSA_BITS)
        exponent = builder.floor(bits, MANTISSA_BITS)
        mantissa = builder.sub(bits, builder.times(exponent, 2**MANTISSA_BITS), (0, 2**MANTISSA_BITS - 1))
        top = np.ceil(np.log2(target.scale)) + target.width  # Each element is below 2^top.
        entries = int(top.max()) + floats.maxexp - 1
        powers = np.concatenate([np.zeros(max(entries - EXPONENTS, 0)), 2.0 ** np.arange(EXPONENTS)])
        index = builder.within(builder.plus(exponent, top.max() - top), 0, entries - 1)
        significand = builder.plus(mantissa, 2**MANTISSA_BITS)
        magnitude = builder.mul(significand, builder.lookup(builder.constant(powers[-entries:], True), index))
        x = Fixed.of(builder.mul(magnitude, sign), 2.0 ** (top - EXPONENTS - MANTISSA_BITS))
        return self.arithmetic.requantize(x, target)

    def _chosen(self, value: Value) -> Tensor:
        builder, node = self.arithmetic.builder, value.producer()
        if node is None or is_constant(value):
            return builder.constant(Encoding.by_order(dtype(value).numpy()).encode(array(value)))
        data = list(map(self.of, _data(node)))
        if node.op_type == "Neg":
            return builder.times(data[0], -1)
        if node.op_type == "Where":
            condition = builder.known(self.arithmetic.whole(self.exact(operands(node)[0])), 0, 1)
            return builder.expand(self.arithmetic.select(condition, *data), shape(value))
        firsts = np.cumsum([0, *(x.size for x in data)])
        marks = {x: numbered(shape(x), first) for x, first in zip(_data(node), firsts)}
        if (positions := moved(node, marks, -1)) is not None:
            return builder.take(data, positions)
        index = self.arithmetic.whole(self.exact(operands(node)[1]))
        self.checks.append(found := builder.lookup(data[0], builder.reshape(index, (-1,))))
        return builder.reshape(found, shape(value))


def as_float32(arithmetic: Arithmetic, x: Fixed) -> Fixed:
    """Round a forest's votes as float32 does, to 24 bits with ties to even, so that a tied vote goes the same way.

    This applies only to votes that are counted in large whole numbers. Any other sum is returned as it is.
    """
    builder, low, high = arithmetic.builder, x.bounds[0].min(), x.bounds[1].max()
    if not (x.is_integral and low >= 0 and 2 ** (MANTISSA_BITS + 1) < high < 2**widths.VOTES):
        return x
    total = arithmetic.whole(x)
    top = builder.floor(total, MANTISSA_BITS + 1)
    steps = 2 ** np.frexp(np.arange(2 ** (widths.VOTES - MANTISSA_BITS - 1)))[1]
    step = builder.lookup(builder.constant(steps[: 2 ** max(top.width, SHARED_TABLE_BITS)], True), top)
    # With y = total / step, rounding with ties to even is floor(y / 2 + 1 / 4) + ceil(y / 2 - 1 / 4).
    doubled, divisor = builder.times(total, 2), builder.times(step, 4)
    halves = [builder.add(doubled, step), builder.plus(builder.add(doubled, builder.times(step, 3)), -1)]
    count = builder.add(*(builder.quotient(half, divisor, MANTISSA_BITS + 1) for half in halves))
    return Fixed.of(builder.mul(count, step, (0, total.high + (total.high >> MANTISSA_BITS))))


def _data(node: Node) -> list[Value]:
    """The node's operands, but for a condition and for positions."""
    values = operands(node)
    return values[:1] if has(node, Trait.MOVES) else values[1:] if node.op_type == "Where" else values


def _only_chooses(node: Node) -> bool:
    """Whether each element of the node's result is an element of an operand, or the negative of one."""
    x, *others = operands(node)
    if has(node, Trait.MOVES, Trait.INDEXED):
        return node.op_type == "Gather" and (is_constant(others[0]) or graph.rank(x) == 1)
    if node.op_type == "Cast":  # A whole number stays itself.
        return not is_float(x) and dtype(result(node)) != DataType.BOOL
    return has(node, Trait.MOVES, Trait.NATIVE) or node.op_type in ("Concat", "Neg", "Where")
