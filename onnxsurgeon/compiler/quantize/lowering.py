"""Lowers a graph of primitives to an integer program, at one precision. It decides what is rounded, and where.

A rounding costs range checks, which are most of a circuit. So each result stays wide and exact for as long as it fits,
and is requantized only where a linear layer or a lookup table reads it, or where the next result would not fit.
"""

import functools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Program, Tensor, TooWide, compact
from onnxsurgeon.compiler.quantize import (
    column_tables,
    disclosure,
    inputs,
    inverses,
    lookup_tables,
    norms,
    weights,
    widths,
)
from onnxsurgeon.compiler.quantize import parameters as quantization
from onnxsurgeon.compiler.quantize.disclosure import Disclosure
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.compiler.quantize.norms import Norm
from onnxsurgeon.compiler.quantize.operators import Operand, Operators
from onnxsurgeon.compiler.quantize.ordinals import Ordinals, as_float32
from onnxsurgeon.compiler.quantize.parameters import (
    USUAL_SPAN_BITS,
    Channels,
    Precision,
    QuantizationParameters,
)
from onnxsurgeon.compiler.quantize.plan import LoweringPlan, passes_on
from onnxsurgeon.compiler.quantize.statistics import UnlikeChannels
from onnxsurgeon.encoding import WHOLE_NUMBERS, Encoding
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.ranges import circuit_interval, interval
from onnxsurgeon.model.graph import values as graph
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.reductions import less_its_maximum
from onnxsurgeon.model.graph.values import describe, is_constant, is_float, operands, rank, result, shape
from onnxsurgeon.reveals import Reveal

NARROW_ENOUGH = 2  # A tensor that is at most this many bits wider than it should be is not worth rounding.
# A tensor is minor if it has no more than so many elements, and no more than this share of the largest one's.
MINOR_ELEMENTS, MINOR_SHARE = 1024, 1 / 16


@dataclass(frozen=True)
class Lowered:
    """An integer program, and what its integers mean in the model's terms."""

    program: Program
    # The model's outputs by name, with their encodings. The program shows these, or else what is revealed of them.
    results: dict[str, tuple[Tensor, Encoding]]
    values: Mapping[Value, Fixed]  # The tensor that stands for each of the graph's values.
    ranges: dict[str, InputRange]  # What it accepts of each input that holds plain numbers.


def lower(plan: LoweringPlan, precision: Precision, shown: Disclosure | None = None) -> Lowered:
    """Return the integer program of a planned graph. It publishes its public inputs after its outputs."""
    lowering = _Lowering(plan, precision, shown or Disclosure())
    try:
        return lowering.run()
    except TooWide:
        raise CannotFix(
            f"{lowering.origin} cannot be computed exactly: its integers may need more than 62 bits.",
            "Give it smaller numbers, in the model, the data and the flags.",
        ) from None


class _Lowering:
    """The state of one lowering. Each value has an exact form, and a requantized one once something has needed that."""

    def __init__(self, plan: LoweringPlan, precision: Precision, shown: Disclosure) -> None:
        self._shown = shown
        self._plan, self._seen, self._precision = plan, plan.model.seen, precision
        self._builder = ProgramBuilder(
            is_public=shown.public_weights, keeps_origins_apart=precision.fills_limbs
        )
        self._arithmetic = Arithmetic(self._builder, precision.bits, precision.limb)
        self._operators = Operators(self._arithmetic, precision)
        self._ordinals = Ordinals(self._arithmetic, self._exact, self._operators.checks)
        self._wide: dict[Value, Fixed] = {}
        self._narrow: dict[Value, Fixed] = {}

    @property
    def origin(self) -> str:
        """The node, the input or the flag that is being lowered."""
        return self._builder.origin

    def run(self) -> Lowered:
        plan, checks = self._plan, self._operators.checks
        entered = {value: self._input(value) for value in plan.model.inputs}
        visible = [x for x in entered if self._shown.public_input or x.name in self._shown.as_given]
        checks += inputs.input_checks(self._builder, plan, entered, visible)
        for node in plan.nodes:
            self._builder.origin = plan.origin(node)
            if result(node) not in self._wide:
                self._wide[result(node)] = self._fitting(node)
        results = {name: self._output(y) for name, y in plan.model.outputs.items()}
        revealed = [self._revealed(x, *results[x.output]) for x in self._shown.reveals]
        # The results stay even where they are not shown, since their accuracy is measured.
        checks += [y for y, _ in results.values()]
        outputs = revealed or [y for y, _ in results.values()]
        public, record = self._disclosed(entered)
        program = self._builder.program(list(entered.values()), outputs + public, checks, record)
        ranges = {str(x.name): inputs.accepted_range(plan, x, entered[x]) for x in plan.model.columns}
        return Lowered(program, results, self._wide, ranges)

    def _revealed(self, reveal: Reveal, integers: Tensor, encoding: Encoding) -> Tensor:
        self._builder.origin, value = f"--reveal {reveal.name}", self._plan.model.outputs[reveal.output]
        y, kind = Fixed.encoded(integers, encoding), graph.dtype(value).numpy()
        try:
            return disclosure.revealed(self._arithmetic, reveal, y, kind)
        except TooWide:
            return disclosure.revealed(
                self._arithmetic, reveal, self._cut(value, widths.CUT_OPERANDS[0]), kind
            )

    def _disclosed(self, entered: Mapping[Value, Tensor]) -> tuple[list[Tensor], dict[int, Tensor]]:
        """The public inputs, and the record."""
        builder, shown, flags = self._builder, self._shown, self._plan.model.flags
        builder.origin = "the input as it was given"
        by_name = {str(value.name): x for value, x in entered.items()}
        given = {
            str(value.name): disclosure.as_given(
                builder, x, entered[flags[value]] if value in flags else None
            )
            for value, x in entered.items()
            if value.name in shown.as_given
        }
        public = [disclosure.selected(builder, x, given[x.input.name]) for x in shown.public]
        record = disclosure.recorded(builder, disclosure.fields(shown.committed, by_name), given)
        return list(entered.values()) if shown.public_input else public, record

    def _input(self, value: Value) -> Tensor:
        """An input enters as ordinals if it is compared or shown, as itself if it is whole, and quantized otherwise."""
        self._builder.origin = f"the input {value.name}"
        if value in self._plan.ordinals.inputs or self._shown.needs_ordinals(str(value.name)):
            x = self._ordinals.input(value)
            if value not in self._plan.needed:
                return x
            number = self._ordinals.number(value, self._input_parameters(value))
        elif is_float(value):
            parameters = self._input_parameters(value)
            x = self._builder.input(shape(value), 0, 2**parameters.width - 1, parameters.encoding)
            number = Fixed.encoded(x, parameters.encoding)
        else:
            x = self._builder.input(shape(value), *inputs.whole_bounds(self._plan, value), WHOLE_NUMBERS)
            number = Fixed.of(x)
        self._wide[value] = self._narrow[value] = number
        return x

    def _output(self, value: Value) -> tuple[Tensor, Encoding]:
        """An output is published as wide as it is, since rounding it would only cost gates."""
        if not is_float(value):
            return self._arithmetic.whole(self._exact(value)), WHOLE_NUMBERS
        is_in_key = not (self._shown.reveals or self._shown.public_weights)
        form = self._arithmetic.plainly_encoded if is_in_key else self._arithmetic.encoded
        try:
            integers, zero_point, scale = form(self._exact(value))
        except TooWide:
            integers, zero_point, scale = form(self._requantized(value))
        return integers, Encoding(scale, zero_point)

    def _fitting(self, node: Node) -> Fixed:
        """The node's result from its exact operands if that fits, and otherwise from ever more coarsely rounded ones."""
        is_product, spans_decades = node.op_type in ("MatMul", "Mul"), self._plan.range_bits.get(result(node))
        widest = widths.EXACT_RESULT_OVER_DECADES if spans_decades else widths.EXACT_RESULT
        forms: list[Operand] = [self._at_hand if is_product else self._exact, self._requantized]
        forms += [functools.partial(self._cut, bits=bits) for bits in widths.CUT_OPERANDS]
        last_resorts = forms[3:]  # These lose so much that any result which fits the integers is taken.
        found = []
        for operand in forms:
            with suppress(TooWide):
                found.append(self._lowered(node, operand))
                if found[-1].integers.width <= widest or operand in last_resorts:
                    break
        if found:
            return min(found, key=lambda y: y.integers.width)
        raise CannotFix(
            f"{describe(node)} cannot be computed exactly: its integers may need more than 62 bits.",
            "Export the model with floats there, or calibrate it on smaller whole numbers.",
        )

    def _lowered(self, node: Node, operand: Operand) -> Fixed:
        """The node's result, where `operand` gives the form in which it reads each value."""
        plan, y, (x, *others) = self._plan, result(node), operands(node)
        if y in plan.model.column_functions:
            self._narrow[y] = self._column_table(y, operand)
        elif y in plan.ordinals.operands:
            return self._ordinals.compare(node)
        elif norm := plan.norms.get(y):
            self._narrow[y] = self._normalized(y, norm, operand)
        elif y in plan.table_arguments:
            return self._table(y, plan.table_arguments[y], operand)
        elif node.op_type == "MatMul" and _is_matrix(others[0]) and not interval(y).whole:
            return self._linear(node, self._requantized if operand == self._at_hand else operand)
        elif node.op_type == "Reciprocal":
            argument = operand(x), self._seen[x], self._unlike(x)
            reader = max([y, *map(result, graph.readers(y))], key=graph.size)
            self._narrow[y] = inverses.reciprocal(
                self._arithmetic, *argument, self._precision_of(reader), _is_signed(x)
            )
        elif division := plan.wide_division(node):
            self._narrow[y] = self._ratio(y, *division, operand)
        elif node.op_type == "Relu" and self._precision.fills_limbs and not interval(y).whole:
            self._narrow[y] = self._operators.lower(node, lambda _: self._rounded_sum(x, operand(x)))
        elif node.op_type == "Sqrt":
            bits = self._precision.bits + plan.gain_bits.get(y, 0) // 2
            return inverses.root(self._arithmetic, operand(x), self._seen[x], self._unlike(x), bits)
        elif node.op_type == "Add" and y in plan.streams and not passes_on(node) and not interval(y).whole:
            total = self._arithmetic.add_at(
                [operand(x), operand(others[0])], self._step(plan.streams[y].d, y)
            )
            return self._arithmetic.expand(total, shape(y))
        elif node.op_type == "Add" and plan.numerics.rounds_votes and graph.dtype(y) == DataType.FLOAT:
            return as_float32(self._arithmetic, self._operators.lower(node, operand))
        else:
            return self._operators.lower(node, operand)
        return self._narrow[y]

    def _normalized(self, y: Value, norm: Norm, operand: Operand) -> Fixed:
        rows = self._arithmetic.add_at([operand(norm.x)], self._step(norm.d))
        alike = self._plan.siblings[norm] if self._precision.fills_limbs else []
        roots = [self._seen[own.root] for own in (norm, *alike)]
        return norms.normalized(
            self._builder, norm, rows, roots, self._precision_of(y), self._plan.extra_bits(y)
        )

    def _rounded_sum(self, value: Value, x: Fixed) -> Fixed:
        """Round what a Relu reads, so that one lookup is both the Relu and the rounding's range check."""
        target = self._parameters(value, Channels.EACH)
        return self._arithmetic.requantize(x, target) if x.integers.width > target.width else x

    def _precision_of(self, value: Value) -> Precision:
        is_minor = graph.size(value) <= min(MINOR_ELEMENTS, MINOR_SHARE * self._plan.largest_size)
        return self._precision.for_minor_tensors if is_minor else self._precision

    def _step(self, *values: Value) -> float:
        """A step that is fine beside a usual element of each of these values."""
        return min(float(self._seen[x].row_size.value) for x in values) * 2.0 ** (
            USUAL_SPAN_BITS - 1 - self._precision.bits
        )

    def _ratio(self, y: Value, dividend: Value, divisor: Value, operand: Operand) -> Fixed:
        a, unlike = self._arithmetic.expand(operand(dividend), shape(y)), self._unlike(divisor)
        target = self._parameters(y, Channels.BULK if self._unlike(y) else Channels.ALIKE, extra_bits=1)
        smallest = np.asarray(unlike.least if unlike else self._seen[divisor].smallest)
        finest = smallest / 2**self._precision.bits
        return inverses.ratio(self._arithmetic, a, operand(divisor), target, finest, _is_signed(divisor))

    def _linear(self, node: Node, operand: Operand) -> Fixed:
        """A product with weights. It takes in the constants that are added next, so that its sums are rounded once."""
        arithmetic, (x, matrix), y = self._arithmetic, operands(node), result(node)
        bias = np.zeros(())
        while (add := graph.only_reader(y, "Add")) and passes_on(add) and shape(result(add)) == shape(y):
            bias, y = bias + array(next(filter(is_constant, operands(add)))), result(add)
        if y not in self._seen or any(z in self._plan.table_arguments for z in (y, result(node))):
            bias, y = np.zeros(()), result(node)
        rows = arithmetic.reshape(operand(x), (-1, shape(x)[-1]))
        addend = np.broadcast_to(bias, shape(y)).reshape(-1, shape(y)[-1])
        # A table may read the product before the bias, and add that itself. The bits that the table needs are then
        # recorded for the product, and not for the sum.
        # A product of two tensors would have to align the channels again, in some layers and not in others.
        channels = (
            Channels.ALIKE if self._precision.is_one_limb and self._plan.is_multiplied(y) else Channels.EACH
        )
        target = self._parameters(y, channels, read_as=None if y in self._plan.needed else result(node))
        if target.scale.ndim > 1:
            target = _shared_by_rows(target, shape(y))
        typical = float(self._seen[x].row_size.value)
        if self._shown.public_weights and self._precision.fills_limbs and self._plan.needs_no_rounding(y):
            step = self._step(
                self._plan.streams[y].d if y in self._plan.streams else y
            ) / 2 ** self._plan.extra_bits(y)
            total = self._plan.rectified_sum(y)
            later = self._parameters(total, Channels.EACH) if total else None
            sizes = later if later and later.scale.ndim < 2 else step, typical, self._precision
            product = weights.exact_linear(arithmetic, rows, array(matrix), addend, *sizes)
            self._wide[y] = arithmetic.reshape(product, shape(y))
        else:
            product = weights.linear(
                arithmetic, rows, array(matrix), addend, target, typical, self._precision_of(y)
            )
            self._wide[y] = self._narrow[y] = arithmetic.reshape(product, shape(y))
        return arithmetic.affine(self._wide[y], addend=-bias)

    def _table(self, y: Value, argument: Value, operand: Operand) -> Fixed:
        """A chain of elementwise functions as one lookup. All elements share the table, and so need one scale."""
        x, seen, index = operand(argument), self._seen[argument], self._parameters(argument, Channels.ALIKE)
        is_gaps = (
            less_its_maximum(argument)
            and not (x.scale.ndim or x.offset.any() or x.integers.low)
            and x.scale < 0
        )
        if is_gaps and x.integers.width > index.width:
            x = self._arithmetic.truncated(x, index)
        elif x.scale.ndim or x.offset.ndim or not x.scale or x.integers.width > index.width:
            x = self._arithmetic.requantize(
                x, index, exact_scale=x.scale.ndim > 0 or self._precision.is_one_limb
            )
        function, target = lookup_tables.function_of(y, argument), self._parameters(y, Channels.ALIKE)
        if self._precision_of(y) != self._precision:  # A finer result would take a far longer table.
            target = target.coarser(quantization.MINOR_BITS if is_gaps else quantization.MINOR_BITS // 2)
        usual = seen.low.min(), seen.high.max()
        return lookup_tables.tabulate(self._arithmetic, function, x, target, usual, self._precision.limb)

    def _column_table(self, y: Value, operand: Operand) -> Fixed:
        argument, function, _ = self._plan.model.column_functions[y]
        if y in self._plan.ordinals.operands:
            x, encoding = self._ordinals.of(argument), Encoding.by_order(np.float32)
        else:
            row_axis = -2 if rank(argument) > 1 else None
            (x,), unit = self._arithmetic.centred([operand(argument)], axis=row_axis)
            encoding = Encoding(unit, np.array(0))
        seen = self._seen[argument], self._seen[y]
        found = column_tables.tabulate(self._builder, function, x, encoding, *seen, self._precision.bits)
        return self._arithmetic.reshape(found, shape(y))

    def _exact(self, value: Value) -> Fixed:
        """The value with all its bits."""
        if is_constant(value):
            return self._arithmetic.constant(array(value).astype(np.float64))
        return self._wide[value]

    def _at_hand(self, value: Value) -> Fixed:
        """The requantized value if that exists already, since it keeps a product narrow for free."""
        return self._narrow.get(value) or self._exact(value)

    def _requantized(self, value: Value) -> Fixed:
        """The value at its calibrated width. Whole numbers are never rounded, and are only held to a range.

        It is rounded where its integers are made and before any move, since a move may repeat them many times.
        """
        for node in graph.upstream([value], lambda x: x in self._narrow or not self._plan.is_passed_on(x)):
            self._narrow[result(node)] = self._operators.lower(node, self._requantized)
        if is_constant(value) or value in self._narrow:
            return self._at_hand(value)
        x, reader = self._wide[value], self._builder.origin
        target = self._parameters(value, self._plan.numerics.activations)
        self._builder.origin = describe(maker) if (maker := value.producer()) else reader
        if interval(value).whole and x.is_integral:
            low, high = quantization.whole_range(self._seen[value], (x.bounds[0].min(), x.bounds[1].max()))
            x = Fixed.of(self._builder.within(self._arithmetic.whole(x), low, high, encoding=WHOLE_NUMBERS))
        elif x.integers.width > target.width + NARROW_ENOUGH:
            x = self._arithmetic.requantize(x, target)
        self._narrow[value], self._builder.origin = x, reader
        return x

    def _cut(self, value: Value, bits: int) -> Fixed:
        """The value with at most `bits` bits, even if it should have more, and one scale unless its channels are unlike."""
        x = self._requantized(value)
        if is_constant(value) or interval(value).whole or (x.integers.width <= bits and not x.scale.ndim):
            return x
        target = self._parameters(value, Channels.BULK if self._unlike(value) else Channels.ALIKE)
        return self._arithmetic.requantize(x, target.coarser(max(target.width - bits, 0)), exact_scale=True)

    def _unlike(self, value: Value) -> UnlikeChannels | None:
        """The value's channels of steadily unlike size, in a model whose input or output has such channels.

        In any other model, a channel that was small in calibration may be large on unseen inputs.
        """
        return self._seen[value].unlike_channels() if self._plan.has_unlike_channels else None

    def _input_parameters(self, value: Value) -> QuantizationParameters:
        if (columns := self._plan.model.columns.get(value)) is None:
            return self._parameters(value, Channels.EACH)
        return columns.parameters(self._precision.input_bits + self._plan.extra_bits(value), rank(value))

    def _parameters(
        self, value: Value, channels: Channels, extra_bits: int = 0, read_as: Value | None = None
    ) -> QuantizationParameters:
        """The parameters for a value, with the bits that its readers need, or that the readers of `read_as` do."""
        seen, known, unlike = self._seen[value], circuit_interval(value), self._unlike(value)
        low, high = self._wide[value].bounds if value in self._wide else (-math.inf, math.inf)
        bounds = np.asarray(np.maximum(low, known.low)), np.asarray(np.minimum(high, known.high))
        read, shares = read_as or value, unlike.shares if unlike else 1.0
        if spans_decades := self._plan.range_bits.get(read):
            seen = quantization.with_less_headroom(seen)
        # Over many decades the channels share a scale too, or the next layer's weights could not reach them all.
        if read in self._plan.table_indices or (spans_decades and not unlike):
            channels = Channels.ALIKE
        extra_bits += self._plan.extra_bits(read)
        if channels is Channels.ALIKE:  # One scale must then serve the smallest channel too.
            extra_bits -= int(np.log2(np.min(shares)))
        return quantization.choose_parameters(
            seen,
            bounds,
            self._precision_of(value),
            channels,
            extra_bits,
            shares,
            read in self._plan.table_indices,
        )


def _shared_by_rows(target: QuantizationParameters, dims: tuple[int, ...]) -> QuantizationParameters:
    """A layer's rows share their weights, and so their scales: the largest row's range, at the smallest row's scale."""
    scales = np.broadcast_to(target.scale, dims).reshape(-1, dims[-1])
    finer = min(int(np.log2(scales.max(0) / scales.min(0)).max()), widths.QUANTIZED - target.width)
    scale = compact(scales.max(0) / 2**finer)
    return QuantizationParameters(scale, target.zero_point << finer, target.width + finer)


def _is_matrix(value: Value) -> bool:
    return is_constant(value) and graph.size(value) == math.prod(shape(value)[-2:])


def _is_signed(value: Value) -> bool:
    return circuit_interval(value).low < 0
