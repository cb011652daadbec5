"""Inputs that are compared enter as integers in the order of their floats, so that no comparison is ever rounded."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.compiler.ir.program import Tensor, numbered
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import QuantizationParameters
from onnxsurgeon.encoding import DROPPED_BITS, Encoding
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.graph.evaluate import array, moved
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    dtype,
    is_constant,
    is_float,
    operands,
    rank,
    result,
    shape,
    upstream,
)

MANTISSA_BITS = 23  # that a number keeps, where the model also computes with it
WIDEST_VOTES, SHARED_TABLE_BITS = 38, 9
EXPONENTS = 32  # below the largest; a smaller number counts as 0 there


class OrderPlan:
    """Which inputs enter by their order, and which nodes work on those integers.

    Those that are only compared do. In a classical model, whose data often lies on a threshold, so do the others that are.
    """

    def __init__(
        self,
        inputs: Mapping[Value, Input],
        nodes: Sequence[Node],
        outputs: Sequence[Value],
        arguments: Mapping[Value, Value],
        is_classical: bool,
    ) -> None:
        """`arguments` holds that of each column function, by its result. Its table is searched by comparisons."""
        origins = {x: {x} for x, described in inputs.items() if described.role is Role.NUMBERS}
        compared, computed_with = set[Value](), set[Value]()
        for node in nodes:
            if (argument := arguments.get(result(node))) is not None:
                (compared if dtype(argument) == DataType.FLOAT else computed_with).update(
                    origins.get(argument, ())
                )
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
        computed_with.update(*(origins.get(y, ()) for y in outputs))
        self.only_compared = compared - computed_with
        wanted = compared if is_classical else self.only_compared
        self.inputs = {x for x in wanted if dtype(x).numpy().name in DROPPED_BITS}
        ordered = set(self.inputs)
        for node in nodes:
            if result(node) in origins and is_float(result(node)) and node.op_type != "Cast":
                ordered |= (
                    {result(node)} if all(x in ordered or is_constant(x) for x in _data(node)) else set()
                )
        compared_by = {result(node): operands(node) for node in nodes if has(node, Trait.COMPARES)}
        compared_by |= {y: [x] for y, x in arguments.items() if dtype(x) == DataType.FLOAT}
        self.ordered_operands = {  # by the result of each comparison or column function that works on places
            y: values
            for y, values in compared_by.items()
            if all(x in ordered or is_constant(x) for x in values) and any(map(origins.get, values))
        }

    def other_operands(self, y: Value) -> list[Value]:
        """The conditions and positions by which its ordered operands were chosen."""
        choices = upstream(self.ordered_operands[y], lambda x: is_constant(x) or not is_float(x))
        return [x for node in choices for x in operands(node) if not is_float(x) and not is_constant(x)]


def _data(node: Node) -> list[Value]:
    """Its operands, but for a condition and for positions."""
    values = operands(node)
    return values[:1] if has(node, Trait.MOVES) else values[1:] if node.op_type == "Where" else values


def _only_chooses(node: Node) -> bool:
    x, *others = operands(node)
    if node.op_type == "Gather":
        return is_constant(others[0]) or rank(x) == 1
    if node.op_type == "Cast":  # a whole number stays itself
        return not is_float(x) and dtype(result(node)) != DataType.BOOL
    return node.op_type in ("Concat", "Expand", "Neg", "Reshape", "Slice", "Transpose", "Where")


class Orders:
    """`exact` gives any other value, such as a condition or a position."""

    def __init__(self, arithmetic: Arithmetic, exact: Callable[[Value], Fixed], checks: list[Tensor]) -> None:
        self._math, self._ints, self._exact, self._checks = arithmetic, arithmetic.ints, exact, checks
        self._known: dict[Value, Tensor] = {}

    def input(self, value: Value) -> Tensor:
        """Every integer in its range is a finite float."""
        encoding = Encoding.by_order(kind := dtype(value).numpy())
        most = int(encoding.encode(np.array(np.finfo(kind).max)))
        self._known[value] = self._ints.input(shape(value), -most, most, encoding)
        return self._known[value]

    def compare(self, node: Node) -> Fixed:
        ints, (a, b) = self._ints, map(self.places, operands(node))
        gap = ints.sub(a, b) if node.op_type.startswith("Greater") else ints.sub(b, a)
        if node.op_type == "Equal":
            return Fixed.of(
                ints.sub(ints.is_not_negative(gap), ints.is_not_negative(ints.plus(gap, -1)), (0, 1))
            )
        return Fixed.of(ints.is_not_negative(gap if node.op_type.endswith("OrEqual") else ints.plus(gap, -1)))

    def number(self, value: Value, grid: QuantizationParameters) -> Fixed:
        """An input's value, from its sign, exponent and mantissa, so that a prover cannot give two."""
        ints, floats, place = self._ints, np.finfo(dtype(value).numpy()), self._known[value]
        sign = ints.plus(ints.times(ints.is_not_negative(place), 2), -1)
        size = ints.mul(place, sign, (0, place.high))
        size = ints.floor(size, floats.nmant - DROPPED_BITS[floats.dtype.name] - MANTISSA_BITS)
        exponent = ints.floor(size, MANTISSA_BITS)
        mantissa = ints.sub(size, ints.times(exponent, 2**MANTISSA_BITS), (0, 2**MANTISSA_BITS - 1))
        top = np.ceil(np.log2(grid.step)) + grid.width  # each element is below 2^top
        longest = int(top.max()) + floats.maxexp - 1
        powers = np.concatenate([np.zeros(max(longest - EXPONENTS, 0)), 2.0 ** np.arange(EXPONENTS)])[
            -longest:
        ]
        index = ints.within(ints.plus(exponent, top.max() - top), 0, longest - 1)
        whole = ints.mul(ints.plus(mantissa, 2**MANTISSA_BITS), ints.lookup(ints.constant(powers), index))
        x = Fixed.of(ints.mul(whole, sign), 2.0 ** (top - EXPONENTS - MANTISSA_BITS))
        return self._math.narrow(x, grid.step, grid.zero, grid.width)

    def places(self, value: Value) -> Tensor:
        """The place of each element in the order of all floats."""
        if value not in self._known:
            self._known[value] = self._computed(value)
        return self._known[value]

    def _computed(self, value: Value) -> Tensor:
        ints, node = self._ints, value.producer()
        if node is None or is_constant(value):
            return ints.constant(Encoding.by_order(dtype(value).numpy()).encode(array(value)))
        data = list(map(self.places, _data(node)))
        if node.op_type == "Neg":
            return ints.times(data[0], -1)
        if node.op_type == "Where":
            (a, b), condition = data, ints.known(self._math.whole(self._exact(operands(node)[0])), 0, 1)
            chosen = ints.add(b, ints.mul(condition, ints.sub(a, b)))
            return ints.expand(ints.known(chosen, min(a.low, b.low), max(a.high, b.high)), shape(value))
        firsts = np.cumsum([0, *(math.prod(x.shape) for x in data)])
        marks = {x: numbered(shape(x), first) for x, first in zip(_data(node), firsts)}
        if (positions := moved(node, marks, -1)) is not None:
            return ints.take(data, positions)
        index = self._math.whole(self._exact(operands(node)[1]))
        self._checks.append(found := ints.lookup(data[0], ints.reshape(index, (-1,))))
        return ints.reshape(found, shape(value))


def as_float32(arithmetic: Arithmetic, x: Fixed) -> Fixed:
    """A forest's votes, if they are counted in large whole numbers, rounded as float32 does: to 24 bits, ties to even."""
    ints, (low, high) = arithmetic.ints, x.bounds
    if not (x.is_integral and low >= 0 and 2 ** (MANTISSA_BITS + 1) < high < 2**WIDEST_VOTES):
        return x
    total = arithmetic.whole(x)
    top = ints.floor(total, MANTISSA_BITS + 1)
    steps = 2 ** np.frexp(np.arange(2 ** (WIDEST_VOTES - MANTISSA_BITS - 1)))[1]
    step = ints.lookup(ints.constant(steps[: 2 ** max(top.width, SHARED_TABLE_BITS)]), top)
    # With y = total / step, that is floor(y / 2 + 1 / 4) + ceil(y / 2 - 1 / 4).
    doubled, divisor = ints.times(total, 2), ints.times(step, 4)
    halves = [ints.add(doubled, step), ints.plus(ints.add(doubled, ints.times(step, 3)), -1)]
    count = ints.add(*(ints.quotient(half, divisor, MANTISSA_BITS + 1) for half in halves))
    return Fixed.of(ints.mul(count, step, (0, total.high + (total.high >> MANTISSA_BITS))))
