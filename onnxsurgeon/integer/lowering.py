"""Lowers a graph of primitives to an integer program, at one precision. It decides what is rounded, and where."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.analysis.interval import number_type
from onnxsurgeon.analysis.ranges import circuit_interval, interval
from onnxsurgeon.analysis.roles import Input, Role
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files.legend import Legend
from onnxsurgeon.graph.evaluate import array
from onnxsurgeon.graph.traits import Trait, has
from onnxsurgeon.graph.values import (
    describe,
    dtype,
    is_constant,
    is_float,
    only_reader,
    operands,
    result,
    shape,
    size,
    upstream,
)
from onnxsurgeon.integer import curves, inverses, weights
from onnxsurgeon.integer.fixed import Arithmetic, Fixed
from onnxsurgeon.integer.grids import Channels, Grid, Precision, grid_for, whole_range
from onnxsurgeon.integer.operators import Operand, Operators
from onnxsurgeon.integer.orders import OrderPlan, Orders, as_float32
from onnxsurgeon.integer.program import Encoding, Ints, Program, Tensor, TooWide
from onnxsurgeon.integer.statistics import Statistics

WIDEST = 52  # bits of a result whose operands could have been rounded first
FACTOR_BITS = 24
NARROW_ENOUGH = 2  # bits beyond its grid, at which a tensor is not worth rounding
STEP_BITS = 10  # more, for an input to a comparison or a rounding, where a small error has a large effect
LABEL_BITS = 4  # more, for the scores that decide a small model's label, where they cost little
MOST_MORE_BITS = 12
COMPARED_WHOLE = 2**31  # the range of a whole input that is only compared, such as a category


@dataclass(frozen=True)
class Lowered:
    program: Program
    encodings: list[Encoding]  # of its outputs; an input has its own
    values: Mapping[Value, Fixed]


class Blueprint:
    """What holds at every precision: the nodes to lower, the tables among them, and what needs more bits."""

    def __init__(
        self,
        inputs: Mapping[Value, Input],
        outputs: list[Value],
        seen: Mapping[Value, Statistics],
        checks: Mapping[str, str],
        legend: Legend | None,
    ) -> None:
        self.inputs, self.outputs, self.seen = inputs, outputs, seen
        self._checks, self.is_classical = checks, legend is not None
        named = {described.name: value for value, described in inputs.items()}
        missing = legend.missing if legend else {}
        self.flags = {
            named[name]: named[flag] for name, flag in missing.items() if {name, flag} <= named.keys()
        }
        every = list(upstream(outputs, is_constant))
        self.curves = curves.find_curves(every)
        self.orders = OrderPlan(inputs, every, outputs, self.is_classical)
        self.more_bits: dict[Value, int] = {}
        self.nodes: list[Node] = []
        needed = set(outputs)
        for node in reversed(every):
            if (y := result(node)) in needed:
                self.nodes.insert(0, node)
                if node in self.orders.comparisons:
                    needed.update(self.orders.other_operands(node))
                    continue
                read = [self.curves[y]] if y in self.curves else operands(node)
                needed.update(read)
                for x in filter(lambda x: not is_constant(x), read):
                    wanted = min(self._more_bits(node, x), MOST_MORE_BITS)
                    self.more_bits[x] = max(self.more_bits.get(x, 0), wanted)
        self.needed = needed
        self.roots = {self.curves[y] for y in needed if y in self.curves}

    def origin(self, node: Node) -> str:
        """A rule's check is a Gather from a table of one entry, which the model does not have."""
        if node.op_type == "Gather" and shape(operands(node)[0]) == (1,) and node.name in self._checks:
            return f"{node.name}: that {self._checks[str(node.name)]}"
        return describe(node)

    def _more_bits(self, reader: Node, x: Value) -> int:
        y, seen = result(reader), self.seen[x]
        if y in self.curves:
            slope = curves.steepness(curves.function_of(y, x), seen.low.min(), seen.high.max())
            gain = min(slope * float(seen.row_peak.value) / float(self.seen[y].row_peak.value), 2.0**WIDEST)
            return max(math.ceil(math.log2(gain or 1)) - 1, 0) + self.more_bits.get(y, 0)
        if reader.op_type in ("Reciprocal", "Sqrt"):  # small values count as much as large ones
            spread = max(
                math.ceil(math.log2(seen.row_peak.value / min(seen.least, seen.row_peak.value))) - 1, 0
            )
            return spread if reader.op_type == "Reciprocal" else spread // 2 + self.more_bits.get(y, 0)
        if (
            has(reader, Trait.COMPARES)
            or has(reader, Trait.ROUNDS)
            or reader.op_type in ("ArgMax", "ArgMin", "Sign")
        ):
            return STEP_BITS if _origin(x).producer() is None else LABEL_BITS if self.is_classical else 0
        is_linear = self.is_classical and reader.op_type in ("MatMul", "Relu", "Where")
        return self.more_bits.get(y, 0) if passes_on(reader) or is_linear else 0


def passes_on(node: Node) -> bool:
    """Whether it only moves its operands' integers, or changes what they stand for."""
    constants = [is_constant(x) for x in operands(node)]
    if has(node, Trait.MOVES):
        return all(constants[1:])
    if node.op_type == "Cast":
        return is_float(result(node))
    return node.op_type in ("Concat", "Neg") or (node.op_type in ("Add", "Mul", "Sub") and any(constants))


def _origin(x: Value) -> Value:
    while (node := x.producer()) and passes_on(node):
        x = next(operand for operand in operands(node) if not is_constant(operand))
    return x


class Lowering:
    """Results stay wide and exact for as long as they fit. They are rounded for weights, for tables, or to fit."""

    def __init__(self, blueprint: Blueprint, precision: Precision) -> None:
        self._plan, self._precision, self._ints = blueprint, precision, Ints()
        self._math = Arithmetic(self._ints, precision.bits)
        self._operators = Operators(self._math, precision)
        self._orders = Orders(self._math, self._exact, self._operators.checks)
        self._wide: dict[Value, Fixed] = {}
        self._narrow: dict[Value, Fixed] = {}

    def run(self, public_inputs: bool = False) -> Lowered:
        inputs = [self._enter(value, described) for value, described in self._plan.inputs.items()]
        if public_inputs:
            self._hold_missing_to_zero(dict(zip(self._plan.inputs, inputs)))
        for node in self._plan.nodes:
            self._ints.origin = self._plan.origin(node)
            if result(node) not in self._wide:
                self._wide[result(node)] = self._fitting(node)
        outputs, encodings = zip(*map(self._output, self._plan.outputs))
        published = [*outputs, *inputs] if public_inputs else outputs
        return Lowered(
            self._ints.program(inputs, published, self._operators.checks), list(encodings), self._wide
        )

    def _enter(self, value: Value, described: Input) -> Tensor:
        self._ints.origin = f"the input {value.name}"
        if value not in self._plan.orders.inputs:
            self._wide[value] = self._narrow[value] = self._input(value, described)
            return self._wide[value].ints
        places = self._orders.input(value)
        if value in self._plan.needed:
            self._wide[value] = self._narrow[value] = self._orders.number(
                value, self._grid(value, Channels.EACH)
            )
        return places

    def _hold_missing_to_zero(self, inputs: Mapping[Value, Tensor]) -> None:
        """Or the prover could show any number beside a flag."""
        for value, flag in self._plan.flags.items():
            x, self._ints.origin = inputs[value], f"the missing values of {value.name}"
            assert x.encoding is not None
            shown = self._ints.mul(inputs[flag], self._ints.plus(x, -x.encoding.zero))
            self._operators.checks.append(self._ints.within(shown, 0, 0))

    def _input(self, value: Value, described: Input) -> Fixed:
        if is_float(value):
            grid = self._grid(value, Channels.EACH)
            return Fixed.encoded(
                self._ints.input(shape(value), 0, 2**grid.width - 1, grid.encoding), grid.encoding
            )
        seen, of_type = self._plan.seen[value], number_type(dtype(value)).finite
        low, high = whole_range(seen, (of_type.low, of_type.high))
        if described.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS) and described.limit:
            low = 0 if "ids" in described.name else max(-described.limit, int(of_type.low))
            high = described.limit - 1
        elif described.role is Role.MASK:
            low, high = 0, 1
        elif described.role is Role.CATEGORIES:
            low, high = 0, len(described.names)
        elif value in self._plan.orders.only_compared:
            reach = max(COMPARED_WHOLE, high + 1)
            low, high = int(max(-reach, of_type.low)), int(min(reach - 1, of_type.high))
        low, high = min(low, int(seen.low.min())), max(high, int(seen.high.max()))
        return Fixed.of(self._ints.input(shape(value), low, high, Encoding(np.array(1.0), np.array(0))))

    def _output(self, value: Value) -> tuple[Tensor, Encoding]:
        if not is_float(value):
            return self._math.whole(self._exact(value)), Encoding(np.array(1.0), np.array(0))
        try:
            ints, zero, scale = self._math.encoded(self._exact(value))
        except TooWide:
            ints, zero, scale = self._math.encoded(self._rounded(value))
        return ints, Encoding(scale, zero)

    def _fitting(self, node: Node) -> Fixed:
        first, found = self._at_hand if node.op_type in ("MatMul", "Mul") else self._exact, []
        for operand in (first, self._rounded, self._squeezed):
            with suppress(TooWide):
                found.append(self._lowered(node, operand))
                if found[-1].ints.width <= WIDEST:
                    break
        if found:
            return min(found, key=lambda y: y.ints.width)
        raise CannotFix(
            f"{describe(node)} cannot be computed exactly: its integers may need more than 62 bits.",
            "Leave out the outputs that need it with --outputs, or compute it in floats.",
        )

    def _lowered(self, node: Node, operand: Operand) -> Fixed:
        y, (x, *others) = result(node), operands(node)
        if node in self._plan.orders.comparisons:
            return self._orders.compare(node)
        if y in self._plan.curves:
            return self._curve(y, self._plan.curves[y], operand)
        if node.op_type == "MatMul" and _is_matrix(others[0]) and not interval(y).whole:
            return self._linear(node)
        if node.op_type == "Reciprocal":
            signed = circuit_interval(x).low < 0
            self._narrow[y] = inverses.reciprocal(
                self._math, operand(x), self._plan.seen[x], self._precision, signed
            )
            return self._narrow[y]
        if node.op_type == "Sqrt":
            bits = self._precision.bits + self._plan.more_bits.get(y, 0) // 2
            return inverses.root(self._math, operand(x), self._plan.seen[x], bits)
        exact = self._operators.lower(node, operand)
        if node.op_type == "Add" and self._plan.is_classical and dtype(y) == DataType.FLOAT:
            return as_float32(self._math, exact)
        return exact

    def _linear(self, node: Node) -> Fixed:
        """With the constants that are added next, so that its sums are rounded once."""
        (x, matrix), y = operands(node), result(node)
        bias = np.zeros(())
        while (
            (addition := only_reader(y, "Add"))
            and passes_on(addition)
            and shape(result(addition)) == shape(y)
        ):
            bias, y = bias + array(next(filter(is_constant, operands(addition)))), result(addition)
        if y not in self._plan.seen or any(z in self._plan.curves for z in (y, result(node))):
            bias, y = np.zeros(()), result(node)
        rows = self._math.moved([self._rounded(x)], lambda a: a.reshape(-1, shape(x)[-1]))
        addend = np.broadcast_to(bias, shape(y)).reshape(-1, shape(y)[-1])
        typical = float(self._plan.seen[x].row_size.value)
        product = weights.linear(
            self._math,
            rows,
            array(matrix),
            addend,
            self._grid(y, Channels.EACH),
            typical,
            self._precision.limb,
        )
        self._wide[y] = self._narrow[y] = self._math.moved([product], lambda a: a.reshape(shape(y)))
        return self._math.affine(self._wide[y], addend=-bias)

    def _curve(self, y: Value, root: Value, operand: Operand) -> Fixed:
        x, seen = operand(root), self._plan.seen[root]
        grid = self._grid(root, Channels.ALIKE)
        if x.scale.ndim or x.offset.ndim or not x.scale or x.ints.width > grid.width:
            x = self._math.narrow(x, grid.step, grid.zero, grid.width, exact_step=x.scale.ndim > 0)
        function, usual = curves.function_of(y, root), (seen.low.min(), seen.high.max())
        return curves.tabulate(
            self._ints, function, x, self._grid(y, Channels.ALIKE), usual, self._precision.limb
        )

    def _exact(self, value: Value) -> Fixed:
        return (
            self._math.constant(array(value).astype(np.float64)) if is_constant(value) else self._wide[value]
        )

    def _at_hand(self, value: Value) -> Fixed:
        return self._narrow.get(value) or self._exact(value)

    def _rounded(self, value: Value) -> Fixed:
        """Rounded where its integers are made, since a move may multiply them. Whole numbers are only bounded."""
        for node in upstream(
            [value], lambda x: is_constant(x) or x in self._narrow or not self._is_passed_on(x)
        ):
            self._narrow[result(node)] = self._operators.lower(node, self._rounded)
        if is_constant(value) or value in self._narrow:
            return self._at_hand(value)
        channels = Channels.EACH if self._plan.is_classical else Channels.BULK
        x, grid, origin = self._wide[value], self._grid(value, channels), self._ints.origin
        self._ints.origin = describe(maker) if (maker := value.producer()) else origin
        if interval(value).whole and x.is_integral:
            low, high = whole_range(self._plan.seen[value], x.bounds)
            x = Fixed.of(
                self._ints.within(
                    self._math.whole(x), low, high, encoding=Encoding(np.array(1.0), np.array(0))
                )
            )
        elif x.ints.width > grid.width + NARROW_ENOUGH:
            x = self._math.narrow(x, grid.step, grid.zero, grid.width)
        self._narrow[value], self._ints.origin = x, origin
        return x

    def _squeezed(self, value: Value) -> Fixed:
        """At one scale, and with fewer bits than it should have if a product of two needs that."""
        x = self._rounded(value)
        if is_constant(value) or interval(value).whole or (x.ints.width <= FACTOR_BITS and not x.scale.ndim):
            return x
        grid = self._grid(value, Channels.ALIKE)
        fewer = max(grid.width - FACTOR_BITS, 0)
        step, zero, width = grid.step * 2**fewer, math.ceil(grid.zero / 2**fewer), grid.width - fewer
        return self._math.narrow(x, step, zero, width, exact_step=True)

    def _is_passed_on(self, value: Value) -> bool:
        node = value.producer()
        return node is not None and value not in self._plan.curves and passes_on(node)

    def _grid(self, value: Value, channels: Channels) -> Grid:
        known = circuit_interval(value)
        low, high = self._wide[value].bounds if value in self._wide else (-math.inf, math.inf)
        bounds, more = (max(low, known.low), min(high, known.high)), self._plan.more_bits.get(value, 0)
        channels = Channels.ALIKE if value in self._plan.roots else channels
        return grid_for(self._plan.seen[value], bounds, self._precision, channels, more)


def _is_matrix(value: Value) -> bool:
    return is_constant(value) and size(value) == math.prod(shape(value)[-2:])
