"""Lowers a graph of primitives to an integer program, at one precision. It decides what is rounded, and where."""

import functools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Program, Tensor, TooWide, compact
from onnxsurgeon.compiler.quantize import column_tables, inverses, lookup_tables, weights
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.compiler.quantize.operators import Operand, Operators
from onnxsurgeon.compiler.quantize.orders import Orders, as_float32
from onnxsurgeon.compiler.quantize.parameters import WIDEST as WIDEST_GRID
from onnxsurgeon.compiler.quantize.parameters import (
    Channels,
    Precision,
    QuantizationParameters,
    grid_for,
    whole_range,
    with_less_headroom,
)
from onnxsurgeon.compiler.quantize.plan import LoweringPlan, passes_on
from onnxsurgeon.compiler.quantize.statistics import UnlikeChannels
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.interval import number_type
from onnxsurgeon.model.analysis.ranges import circuit_interval, interval
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.values import (
    describe,
    dtype,
    is_constant,
    is_float,
    only_reader,
    operands,
    rank,
    result,
    shape,
    size,
    upstream,
)

WIDEST = 52  # bits of a result whose operands could have been rounded first
WIDEST_OVER_DECADES = 60  # the same, where its small values must stay precise too
FACTOR_BITS = (29, 24, 18, 12)  # to which operands are cut, in turn, while a result is still too wide
NARROW_ENOUGH = 2  # bits beyond its grid, at which a tensor is not worth rounding
COMPARED_WHOLE = 2**31  # the range of a whole input that is only compared, such as a category


@dataclass(frozen=True)
class Lowered:
    program: Program
    encodings: list[Encoding]  # of its outputs; an input has its own
    values: Mapping[Value, Fixed]
    ranges: dict[str, InputRange]  # what it accepts of each input that holds plain numbers


class Lowering:
    """Results stay wide and exact for as long as they fit. They are rounded for weights, for tables, or to fit."""

    def __init__(self, plan: LoweringPlan, precision: Precision) -> None:
        self._plan, self._precision, self._ints = plan, precision, ProgramBuilder()
        self._math = Arithmetic(self._ints, precision.bits)
        self._operators = Operators(self._math, precision)
        self._orders = Orders(self._math, self._exact, self._operators.checks)
        self._wide: dict[Value, Fixed] = {}
        self._narrow: dict[Value, Fixed] = {}

    def run(self, public_inputs: bool = False) -> Lowered:
        inputs = [self._enter(value, described) for value, described in self._plan.model.inputs.items()]
        entered = dict(zip(self._plan.model.inputs, inputs))
        ranges = {value: self._accepted(value, entered[value]) for value in self._plan.model.columns}
        for value in (value for value, bounds in ranges.items() if bounds.is_stated.any()):
            self._hold_to_stated(value, ranges[value], entered)
        if public_inputs:
            self._hold_missing_to_zero(entered)
        for node in self._plan.nodes:
            self._ints.origin = self._plan.origin(node)
            if result(node) not in self._wide:
                self._wide[result(node)] = self._fitting(node)
        outputs, encodings = zip(*map(self._output, self._plan.model.outputs))
        published = [*outputs, *inputs] if public_inputs else outputs
        program = self._ints.program(inputs, published, self._operators.checks)
        named = {self._plan.model.inputs[value].name: bounds for value, bounds in ranges.items()}
        return Lowered(program, list(encodings), self._wide, named)

    def _enter(self, value: Value, described: Input) -> Tensor:
        self._ints.origin = f"the input {value.name}"
        if value not in self._plan.orders.inputs:
            self._wide[value] = self._narrow[value] = self._input(value, described)
            return self._wide[value].ints
        places = self._orders.input(value)
        if value in self._plan.needed:
            self._wide[value] = self._narrow[value] = self._orders.number(value, self._input_grid(value))
        return places

    def _accepted(self, value: Value, x: Tensor) -> InputRange:
        calibrated = self._plan.model.columns[value].range
        if not is_float(value):
            return calibrated.limited_to(x.low, x.high)
        return calibrated if value in self._wide else calibrated.limited_to(-math.inf, math.inf)

    def _hold_to_stated(self, value: Value, bounds: InputRange, inputs: Mapping[Value, Tensor]) -> None:
        """Checks that x - low and high - x are not negative, in the columns that --range names.

        A missing value is exempt, since the number beside its flag means nothing.
        """
        ints, x = self._ints, inputs[value]
        assert x.encoding is not None
        ints.origin, is_stated = (
            f"the range of the input {value.name}",
            bounds.along_axis(bounds.is_stated, rank(value)),
        )
        flag = inputs[self._plan.flags[value]] if value in self._plan.flags else ints.constant(0)
        applies = ints.times(ints.sub(ints.constant(1), flag), is_stated)
        for side, end in ((1, bounds.low), (-1, bounds.high)):
            edge = x.encoding.encode(bounds.along_axis(np.where(bounds.is_stated, end, 0), rank(value)))
            gap = ints.mul(ints.times(ints.plus(x, -edge), side), applies)
            self._operators.checks.append(ints.within(gap, 0, 2 ** gap.peak.bit_length() - 1))

    def _hold_missing_to_zero(self, inputs: Mapping[Value, Tensor]) -> None:
        """Or the prover could show any number beside a flag."""
        for value, flag in self._plan.flags.items():
            x, self._ints.origin = inputs[value], f"the missing values of {value.name}"
            assert x.encoding is not None
            shown = self._ints.mul(inputs[flag], self._ints.plus(x, -x.encoding.zero))
            self._operators.checks.append(self._ints.within(shown, 0, 0))

    def _input(self, value: Value, described: Input) -> Fixed:
        if is_float(value):
            grid = self._input_grid(value)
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
        if columns := self._plan.model.columns.get(value):
            wanted = columns.range.limited_to(low, high)
            low, high = min(low, int(wanted.low.min())), max(high, int(wanted.high.max()))
        low, high = min(low, int(seen.low.min())), max(high, int(seen.high.max()))
        return Fixed.of(self._ints.input(shape(value), low, high, Encoding(np.array(1.0), np.array(0))))

    def _input_grid(self, value: Value) -> QuantizationParameters:
        if (columns := self._plan.model.columns.get(value)) is None:
            return self._grid(value, Channels.EACH)
        return columns.grid(self._precision.bits + self._plan.extra_bits(value), rank(value))

    def _output(self, value: Value) -> tuple[Tensor, Encoding]:
        if not is_float(value):
            return self._math.whole(self._exact(value)), Encoding(np.array(1.0), np.array(0))
        try:
            ints, zero, scale = self._math.encoded(self._exact(value))
        except TooWide:
            ints, zero, scale = self._math.encoded(self._rounded(value))
        return ints, Encoding(scale, zero)

    def _fitting(self, node: Node) -> Fixed:
        """The node's result from its exact operands if that fits, and otherwise from ever more coarsely rounded ones."""
        first, found = self._at_hand if node.op_type in ("MatMul", "Mul") else self._exact, []
        widest = WIDEST_OVER_DECADES if self._plan.range_bits.get(result(node)) else WIDEST
        squeezed: list[Operand] = [functools.partial(self._squeezed, bits=bits) for bits in FACTOR_BITS]
        for turn, operand in enumerate([first, self._rounded, *squeezed]):
            with suppress(TooWide):
                found.append(self._lowered(node, operand))
                if found[-1].ints.width <= widest or turn > len(FACTOR_BITS) // 2:
                    break
        if found:
            return min(found, key=lambda y: y.ints.width)
        raise CannotFix(
            f"{describe(node)} cannot be computed exactly: its integers may need more than 62 bits.",
            "Export the model with floats there, or calibrate it on smaller whole numbers.",
        )

    def _lowered(self, node: Node, operand: Operand) -> Fixed:
        y, (x, *others) = result(node), operands(node)
        if y in self._plan.model.tables:
            self._narrow[y] = self._column_table(y, operand)
            return self._narrow[y]
        if y in self._plan.orders.ordered_operands:
            return self._orders.compare(node)
        if y in self._plan.curves:
            return self._curve(y, self._plan.curves[y], operand)
        if node.op_type == "MatMul" and _is_matrix(others[0]) and not interval(y).whole:
            return self._linear(node, self._rounded if operand == self._at_hand else operand)
        if node.op_type == "Reciprocal":
            signed = circuit_interval(x).low < 0
            self._narrow[y] = inverses.reciprocal(
                self._math, operand(x), self._plan.seen[x], self._unlike(x), self._precision, signed
            )
            return self._narrow[y]
        if division := self._plan.wide_division(node):
            self._narrow[y] = self._ratio(y, *division, operand)
            return self._narrow[y]
        if node.op_type == "Sqrt":
            bits = self._precision.bits + self._plan.more_bits.get(y, 0) // 2
            return inverses.root(self._math, operand(x), self._plan.seen[x], self._unlike(x), bits)
        exact = self._operators.lower(node, operand)
        if node.op_type == "Add" and self._plan.is_classical and dtype(y) == DataType.FLOAT:
            return as_float32(self._math, exact)
        return exact

    def _ratio(self, y: Value, dividend: Value, divisor: Value, operand: Operand) -> Fixed:
        a, unlike = self._math.expand(operand(dividend), shape(y)), self._unlike(divisor)
        grid = self._grid(y, Channels.BULK if self._unlike(y) else Channels.ALIKE, more_bits=1)
        finest = (unlike.least if unlike else self._plan.seen[divisor].smallest) * 2.0**-self._precision.bits
        return inverses.ratio(
            self._math, a, operand(divisor), grid, finest, circuit_interval(divisor).low < 0
        )

    def _linear(self, node: Node, operand: Operand) -> Fixed:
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
        rows = self._math.moved([operand(x)], lambda a: a.reshape(-1, shape(x)[-1]))
        addend = np.broadcast_to(bias, shape(y)).reshape(-1, shape(y)[-1])
        typical = float(self._plan.seen[x].row_size.value)
        # A table may read the product itself and take the constants in. The product then says what is needed.
        grid = self._grid(y, Channels.EACH, read_as=None if y in self._plan.needed else result(node))
        if grid.step.ndim > 1:  # The rows share their weights, so they must share their steps too.
            grid = self._shared_by_rows(y, grid)
        product = weights.linear(self._math, rows, array(matrix), addend, grid, typical, self._precision.limb)
        self._wide[y] = self._narrow[y] = self._math.moved([product], lambda a: a.reshape(shape(y)))
        return self._math.affine(self._wide[y], addend=-bias)

    def _shared_by_rows(self, y: Value, grid: QuantizationParameters) -> QuantizationParameters:
        """A grid with the range of the largest row and, as far as the bits allow, the step of the smallest."""
        steps = np.broadcast_to(grid.step, shape(y)).reshape(-1, shape(y)[-1])
        finer = min(int(np.log2(steps.max(0) / steps.min(0)).max()), WIDEST_GRID - grid.width)
        return QuantizationParameters(
            compact(steps.max(0) / 2**finer), grid.zero << finer, grid.width + finer
        )

    def _curve(self, y: Value, root: Value, operand: Operand) -> Fixed:
        x, seen = operand(root), self._plan.seen[root]
        grid = self._grid(root, Channels.ALIKE)
        if x.scale.ndim or x.offset.ndim or not x.scale or x.ints.width > grid.width:
            x = self._math.narrow(x, grid.step, grid.zero, grid.width, exact_step=x.scale.ndim > 0)
        function, usual = lookup_tables.function_of(y, root), (seen.low.min(), seen.high.max())
        return lookup_tables.tabulate(
            self._ints, function, x, self._grid(y, Channels.ALIKE), usual, self._precision.limb
        )

    def _column_table(self, y: Value, operand: Operand) -> Fixed:
        table = self._plan.model.tables[y]
        if y in self._plan.orders.ordered_operands:
            x, encoding = self._orders.places(table.argument), Encoding.by_order(np.float32)
        else:
            (x,), unit = self._math.centred(
                [operand(table.argument)], axis=-2 if rank(table.argument) > 1 else None
            )
            encoding = Encoding(unit, np.array(0))
        seen = self._plan.seen[table.argument], self._plan.seen[y]
        found = column_tables.tabulate(self._ints, table.function, x, encoding, *seen, self._precision.bits)
        return self._math.moved([found], lambda a: a.reshape(shape(y)))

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

    def _squeezed(self, value: Value, bits: int) -> Fixed:
        """With at most `bits` bits, which may be fewer than it should have, and at one scale unless channels are unlike."""
        x = self._rounded(value)
        if is_constant(value) or interval(value).whole or (x.ints.width <= bits and not x.scale.ndim):
            return x
        grid = self._grid(value, Channels.BULK if self._unlike(value) else Channels.ALIKE)
        grid = grid.coarser(max(grid.width - bits, 0))
        return self._math.narrow(x, grid.step, grid.zero, grid.width, exact_step=True)

    def _is_passed_on(self, value: Value) -> bool:
        node = value.producer()
        is_table = value in self._plan.curves or value in self._plan.model.tables
        return node is not None and not is_table and passes_on(node)

    def _unlike(self, value: Value) -> UnlikeChannels | None:
        """Channels are unlike for good only where those of an input or an output are. Elsewhere a small channel may wake at any time."""
        return self._plan.seen[value].unlike_channels() if self._plan.has_unlike_channels else None

    def _grid(
        self, value: Value, channels: Channels, more_bits: int = 0, read_as: Value | None = None
    ) -> QuantizationParameters:
        known, unlike = circuit_interval(value), self._unlike(value)
        low, high = self._wide[value].element_bounds if value in self._wide else (-math.inf, math.inf)
        bounds = np.asarray(np.maximum(low, known.low)), np.asarray(np.minimum(high, known.high))
        seen, read = self._plan.seen[value], read_as or value
        if self._plan.range_bits.get(read):
            # Its bits are needed at the small end. Channels share a step, or weights could not reach them all.
            channels, seen = channels if unlike else Channels.ALIKE, with_less_headroom(seen)
        channels = Channels.ALIKE if read in self._plan.roots else channels
        more, shares = self._plan.extra_bits(read) + more_bits, unlike.shares if unlike else 1.0
        if channels is Channels.ALIKE:  # One step must then serve the smallest channel too.
            more -= int(np.log2(np.min(shares)))
        return grid_for(seen, bounds, self._precision, channels, more, shares)


def _is_matrix(value: Value) -> bool:
    return is_constant(value) and size(value) == math.prod(shape(value)[-2:])
