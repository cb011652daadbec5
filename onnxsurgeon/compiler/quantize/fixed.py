"""Fixed-point arithmetic: real numbers as tensors of integers with a scale and an offset.

A constant factor or addend only changes the scale and the offset, so it costs no gate. Sums and products are exact,
and their integers grow wider, until `Arithmetic.requantize` rounds them back to a usual width.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Shape, Tensor, TooWide, compact, numbered
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.parameters import USUAL_SPAN_BITS, QuantizationParameters
from onnxsurgeon.encoding import Encoding

SPARE_BITS = 2  # A rounded constant is this many bits finer than the values that it meets.
NEGLIGIBLE = 1e-9  # A difference below this share of a step comes from the doubles that hold the scales.


@dataclass(frozen=True, eq=False)
class Fixed:
    """A tensor of the numbers integers * scale + offset.

    The scale and the offset broadcast to its shape, so each element may have its own. An offset is more general than
    a zero point, since it need not be a whole number of steps. An element with a scale of 0 is a constant.
    """

    integers: Tensor
    scale: Array
    offset: Array

    @classmethod
    def of(cls, integers: Tensor, scale: Array | float = 1.0, offset: Array | float = 0.0) -> "Fixed":
        """Make one whose scale and offset keep only the axes along which they vary."""
        if integers.op == "constant" and not integers.peak:
            scale = 0
        return cls(integers, compact(np.asarray(scale, np.float64)), compact(np.asarray(offset, np.float64)))

    @classmethod
    def encoded(cls, integers: Tensor, encoding: Encoding) -> "Fixed":
        """Make one from a scale and a zero point."""
        return cls.of(integers, encoding.scale, -encoding.zero * encoding.scale)

    @property
    def shape(self) -> Shape:
        """The shape of the tensor."""
        return self.integers.shape

    @property
    def is_constant(self) -> bool:
        """Whether no element depends on the input. The offset then holds the numbers."""
        return not self.scale.any()

    @property
    def is_integral(self) -> bool:
        """Whether every number that it can hold is whole."""
        return not (self.scale % 1).any() and not (self.offset % 1).any()

    @property
    def is_plain(self) -> bool:
        """Whether its scales are powers of two, and its zero points 0 or powers of two, as a rounding leaves them."""
        zero_points = self.offset / np.where(self.scale == 0, np.nan, self.scale)
        return all(np.isin(np.abs(np.frexp(x)[0]), (0, 0.5)).all() for x in (self.scale, zero_points))

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the largest number that each element can hold."""
        ends = [end * self.scale + self.offset for end in (self.integers.low, self.integers.high)]
        return np.asarray(np.minimum(*ends)), np.asarray(np.maximum(*ends))

    @property
    def pivot(self) -> Array:
        """The integer that stands for the number nearest to 0.

        Where a scale must be rounded, the offset is corrected so that this number stays as it is. The error then
        grows with a number's magnitude, and small numbers stay right.
        """
        at_zero = -self.offset / np.where(self.scale == 0, np.inf, self.scale)
        return np.asarray(np.clip(np.rint(at_zero), self.integers.low, self.integers.high))

    @property
    def at_pivot(self) -> Array:
        """The number that the pivot stands for."""
        near_zero = self.offset + self.pivot * self.scale
        return np.where(np.abs(near_zero) < NEGLIGIBLE * np.abs(self.scale), 0, near_zero)

    def numbers(self, integers: Array) -> Array:
        """Return the numbers that these values of its integers stand for."""
        return np.asarray((integers - self.pivot) * self.scale + self.at_pivot)


@dataclass(frozen=True)
class Arithmetic:
    """Adds the integer operations for arithmetic on `Fixed` tensors to a program.

    Operands of a sum or a comparison are first brought to a common scale, the *unit*, by whole factors. That is exact
    where each scale is a multiple of the unit, as powers of two are. Otherwise each factor is rounded, with a relative
    error of at most 2^-(bits + 3). Only `requantize`, `trimmed` and `floor` round the data itself.
    """

    builder: ProgramBuilder
    bits: int
    limb: int = 1  # A rounding is cheapest if it takes off a multiple of so many bits.

    def constant(self, numbers: Array) -> Fixed:
        """Return a constant. It is exact, since its numbers stay in the offset."""
        return Fixed.of(self.builder.constant(np.zeros(numbers.shape, np.int8)), 0, numbers)

    def affine(self, x: Fixed, factor: Array | float = 1.0, addend: Array | float = 0.0) -> Fixed:
        """Return x * factor + addend, which is exact and costs no gate."""
        shape = np.broadcast_shapes(x.shape, np.shape(factor), np.shape(addend))
        return Fixed.of(self.builder.expand(x.integers, shape), x.scale * factor, x.offset * factor + addend)

    def expand(self, x: Fixed, shape: Shape) -> Fixed:
        """Broadcast x to a shape. If its integers have turned out to be constant, it becomes a constant."""
        if x.integers.op == "constant" or x.is_constant:
            numbers = x.offset if x.is_constant else x.offset + x.integers.elements * x.scale
            return self.constant(np.broadcast_to(numbers, shape))
        return Fixed(self.builder.expand(x.integers, shape), x.scale, x.offset)

    def moved(self, sources: Sequence[Fixed], move: Callable[..., Array]) -> Fixed:
        """Rearrange elements, with their scales and offsets. `move` does that to one array for each source."""

        def along(parts: list[Array]) -> Array:
            if all(part.ndim == 0 and part == parts[0] for part in parts):
                return parts[0]
            return move(*(np.broadcast_to(part, x.shape) for part, x in zip(parts, sources)))

        firsts = np.cumsum([0, *(x.integers.size for x in sources)])
        positions = move(*(numbered(x.shape, first) for x, first in zip(sources, firsts)))
        taken = self.builder.take([x.integers for x in sources], np.asarray(positions))
        return Fixed.of(taken, along([x.scale for x in sources]), along([x.offset for x in sources]))

    def reshape(self, x: Fixed, shape: Shape) -> Fixed:
        """Give x another shape, in which one size may be -1."""
        return self.moved([x], lambda elements: elements.reshape(shape))

    def add(self, a: Fixed, b: Fixed) -> Fixed:
        """Return a + b, at the unit of the two."""
        if a.is_constant or b.is_constant:
            x, constant = (b, a) if a.is_constant else (a, b)
            return self.affine(x, addend=constant.offset)
        unit = self._unit([a, b], np.broadcast_shapes(a.shape, b.shape))
        (first, offset), (second, more) = self._at_unit(a, unit), self._at_unit(b, unit)
        return Fixed.of(self.builder.add(first, second), unit, offset + more)

    def add_at(self, terms: Sequence[Fixed], step: float) -> Fixed:
        """Return the sum of some terms at one scale for all elements, with an error well below `step` for usual ones.

        Scales that are powers of two stay exact. Any other is rounded, and a term's error then grows with its integers.
        """
        units = [2.0 ** math.floor(math.log2(step))]
        for x in (x for x in terms if not x.is_constant):
            scales = np.abs(x.scale[x.scale != 0])
            usual = 2.0 ** max(x.integers.width - USUAL_SPAN_BITS, 0)
            units.append(units[0] / usual if (np.log2(scales) % 1).any() else scales.min())
        integers, offsets = zip(*(self._at_unit(x, np.array(min(units))) for x in terms))
        return Fixed.of(functools.reduce(self.builder.add, integers), min(units), sum(offsets))

    def subtract(self, a: Fixed, b: Fixed) -> Fixed:
        """Return a - b, at the unit of the two."""
        if a.is_constant or b.is_constant:
            return self.add(a, self.affine(b, -1))
        unit = self._unit([a, b], np.broadcast_shapes(a.shape, b.shape))
        (first, offset), (second, less) = self._at_unit(a, unit), self._at_unit(b, unit)
        return Fixed.of(self.builder.sub(first, second), unit, offset - less)

    def multiply(self, a: Fixed, b: Fixed) -> Fixed:
        """Return a * b. Once both are centred, the integers multiply and so do the scales."""
        if a.is_constant or b.is_constant:
            x, constant = (b, a) if a.is_constant else (a, b)
            return self.affine(x, constant.offset)
        ((first,), unit), ((second,), other) = self.centred([a]), self.centred([b])
        return Fixed.of(self.builder.mul(first, second), unit * other)

    def matmul(self, a: Fixed, b: Fixed) -> Fixed:
        """Return a @ b. Each is centred with one scale along the axis that is summed over."""
        ((first,), unit), ((second,), other) = self.centred([a], axis=-1), self.centred([b], axis=-2)
        return Fixed.of(self.builder.matmul(first, second), unit * other)

    def sum(self, x: Fixed) -> Fixed:
        """Return the sum over the last axis, which stays with a size of 1."""
        integers, unit, offset = self.aligned(x, axis=-1)
        offsets = np.broadcast_to(offset, x.shape).sum(-1, keepdims=True)
        return Fixed.of(self.builder.sum(integers), unit, offsets)

    def ordered(self, x: Fixed) -> Fixed:
        """Give each row of x one positive scale and one offset, so that its integers compare as its numbers do."""
        integers, unit, offset = self.aligned(x, axis=-1)
        if compact(offset).shape[-1:] in ((), (1,)):
            return Fixed.of(integers, unit, offset)
        (centred,), unit = self.centred([x], axis=-1)
        return Fixed.of(centred, unit)

    def first_largest(self, x: Fixed) -> Fixed:
        """Return the position of the first largest entry along the last axis, which stays with a size of 1.

        Each entry gets its position, counted from the end, in further low bits. The maximum then carries the position of
        the first among equal entries.
        """
        builder, rows, last = self.builder, self.ordered(x).integers, x.shape[-1] - 1
        bits = last.bit_length()
        top = builder.maximum(builder.plus(builder.times(rows, 2**bits), np.arange(last, -1, -1)))
        place = builder.sub(top, builder.times(builder.floor(top, bits), 2**bits), (0, last))
        return Fixed.of(place, -1, last)

    def is_not_negative(self, x: Fixed, strictly: bool = False) -> Tensor:
        """Return 1 where x >= 0, or x > 0 if `strictly`, and 0 elsewhere.

        This is exact, since the comparison becomes one of the integers with the least integer that passes.
        """
        builder, is_constant = self.builder, x.scale == 0
        rising = builder.times(x.integers, np.where(x.scale < 0, -1, 1))
        edge = -x.offset / np.where(is_constant, 1, np.abs(x.scale))
        is_whole = np.abs(edge - np.rint(edge)) < NEGLIGIBLE * np.abs(edge).clip(max=1)
        edge = np.where(is_whole, np.rint(edge), edge)
        least = np.floor(edge) + 1 if strictly else np.ceil(edge)
        least = np.where(is_constant, np.where(least <= 0, -np.inf, np.inf), least)
        return builder.is_not_negative(builder.plus(rising, -np.clip(least, rising.low, rising.high + 1)))

    def relu(self, x: Fixed, longest_table: int) -> Fixed:
        """Return max(x, 0), by a lookup if x has fewer than `longest_table` values, and otherwise by its sign."""
        builder, (integers, zero_point, unit) = self.builder, self.encoded(x)
        if zero_point.ndim == 0 and integers.high - integers.low < longest_table:
            entries = np.maximum(np.arange(integers.low, integers.high + 1) - zero_point, 0)
            table = builder.shared_constant(entries, is_public=x.is_plain)
            return Fixed.of(builder.lookup(table, builder.plus(integers, -integers.low)), unit)
        return Fixed.of(self.positive_part(builder.plus(integers, -zero_point)), unit)

    def positive_part(self, x: Tensor) -> Tensor:
        """Return max(x, 0) for integers, as x times the bit that says whether it is not negative."""
        return self.builder.mul(x, self.builder.is_not_negative(x), (0, max(x.high, 0)))

    def absolute(self, x: Fixed) -> Fixed:
        """Return |x|."""
        (centred,), unit = self.centred([x])
        return Fixed.of(self.sign_and_magnitude(centred)[1], unit)

    def sign_and_magnitude(self, x: Tensor, signed: bool = True) -> tuple[Tensor, Tensor]:
        """Return 1 or -1 for each integer, and its magnitude. Unless it is `signed`, the sign is 1 and costs nothing."""
        builder = self.builder
        sign = (
            builder.plus(builder.times(builder.is_not_negative(x), 2), -1) if signed else builder.constant(1)
        )
        return sign, builder.mul(x, sign, (0, x.peak))

    def choose(self, condition: Tensor, a: Fixed, b: Fixed) -> Fixed:
        """Return a where the condition is 1, and b where it is 0."""
        if a.is_constant and not b.is_constant:
            return self.choose(self.builder.sub(self.builder.constant(1), condition), b, a)
        if a.is_constant:
            return self.affine(Fixed.of(condition), a.offset - b.offset, b.offset)
        if b.is_constant and not b.offset.any():
            return self.multiply(a, Fixed.of(condition))
        (first, second), unit = self.centred([a, b])
        return Fixed.of(self.select(condition, first, second), unit)

    def select(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Make the same choice between integers, as b + condition * (a - b)."""
        chosen = self.builder.add(b, self.builder.mul(condition, self.builder.sub(a, b)))
        return self.builder.known(chosen, min(a.low, b.low), max(a.high, b.high))

    def floor(self, x: Fixed) -> Fixed:
        """Round x down to a whole number. That is exact if its scales are powers of two."""
        if x.is_integral:
            return x
        scales = np.abs(x.scale[x.scale != 0])
        bits = max(math.ceil(-math.log2(scales.min(initial=1))), 0)
        bits += x.integers.width + SPARE_BITS if (np.log2(scales) % 1).any() else 0
        integers, offset = self._at_unit(x, np.array(2.0**-bits))
        raised = self.builder.plus(integers, np.floor(offset * 2.0**bits + NEGLIGIBLE))
        return Fixed.of(self.builder.floor(raised, bits))

    def requantize(self, x: Fixed, target: QuantizationParameters, exact_scale: bool = False) -> Fixed:
        """Round x to the target's width and zero point. An input for which x leaves that range is refused.

        With x = q * u + offset and the new scale s, the circuit computes

            (q * M + round(offset / s * 2^k) + (zero point + 1/2) * 2^k) >> k,   where M = round(u / s * 2^k).

        The half makes the shift round to the nearest step, so the result is off by at most s / 2, and by 2^-k of that
        more for the offset. Usually s is the first power of two times u at or above the target's scale, so M is a
        power of two and exact. With `exact_scale` it is the target's own, and k grows until M adds under a quarter step.
        """
        try:
            return self._requantize(x, target, exact_scale)
        except TooWide:  # Its scales lie too far apart to be aligned, unless it first loses its lowest bits.
            coarse = self.trimmed(x, widths.UNALIGNED)
        return self._requantize(coarse, target, exact_scale, coarse.integers.width + SPARE_BITS)

    def truncated(self, x: Fixed, target: QuantizationParameters) -> Fixed:
        """Round an x whose integers start from 0, such as the gaps to a maximum, by a bare shift.

        That takes no addition, and shows that the integers are not negative. Each result stands for the middle of its step.
        """
        shift = max(math.ceil(math.log2(float(target.scale / abs(x.scale))) - NEGLIGIBLE), 0)
        step, half = x.scale * 2**shift, x.scale * (2**shift - 1) / 2
        integers = self.builder.shift(x.integers, shift, target.width, encoding=Encoding(step, np.array(0)))
        return Fixed.of(integers, step, x.offset + half)

    def trimmed(self, x: Fixed, width: int) -> Fixed:
        """Round off x's lowest bits until about `width` remain. This refuses no input, and 0 stays exactly 0."""
        spare = max(x.integers.width - width, 0)
        centred = self.builder.plus(x.integers, 2**spare // 2 - x.pivot.astype(np.int64))
        return Fixed.of(self.builder.floor(centred, spare), x.scale * 2**spare, x.at_pivot)

    def aligned(self, x: Fixed, axis: int) -> tuple[Tensor, Array, Array]:
        """Return x as integers with one positive scale along the axis, that scale, and the offset that remains."""
        integers, offset = self._at_unit(x, unit := self._unit([x], x.shape, axis))
        return integers, unit, offset

    def centred(
        self, values: Sequence[Fixed], axis: int | None = None, finest: Array | float | None = None
    ) -> tuple[list[Tensor], Array]:
        """Return each value as integers without an offset, and the scale that they share, also along `axis`.

        An offset is rounded to that scale. The scale is made finer if need be, so that this error stays below `finest`,
        which by default is 2^-(bits + 4) of the values' range.
        """
        unit = self._unit_with_offsets(values, axis, finest)
        at_unit = [self._at_unit(x, unit) for x in values]
        return [self.builder.plus(integers, np.rint(offset / unit)) for integers, offset in at_unit], unit

    def encoded(self, x: Fixed) -> tuple[Tensor, Array, Array]:
        """Return x as integers, their zero point and their scale. The offset is rounded as in `centred`."""
        integers, offset = self._at_unit(x, unit := self._unit_with_offsets([x], None, None))
        if np.abs(offset / unit).max() >= 2**widths.ALIGNED_TERM:
            raise TooWide
        return integers, compact(np.asarray(np.rint(-offset / unit), np.int64)), unit

    def plainly_encoded(self, x: Fixed) -> tuple[Tensor, Array, Array]:
        """Like `encoded`, but with a scale and a zero point that tell nothing of any weight that was folded into them.

        Powers of two stay as they are. Any other factor or addend is applied in the circuit.
        """
        if x.is_plain:
            return self.encoded(x)
        sizes = np.where(x.scale == 0, np.abs(x.offset), np.abs(x.scale))
        spare_bits = min(self.bits + 2 * SPARE_BITS, widths.ALIGNED_TERM - x.integers.peak.bit_length())
        if spare_bits < min(self.bits + SPARE_BITS, widths.ALIGNED_TERM - widths.QUANTIZED - 2):
            raise TooWide
        floor = np.abs(x.offset) * 2.0 ** (spare_bits - widths.ALIGNED_TERM)  # so that the offset fits too
        exponents = np.floor(np.log2(np.where(sizes > 0, np.maximum(sizes, floor), 1)))
        integers, offset = self._at_unit(x, unit := compact(np.asarray(2.0 ** (exponents - spare_bits))))
        return self.builder.plus(integers, np.rint(offset / unit)), np.array(0), unit

    def whole(self, x: Fixed) -> Tensor:
        """Return the whole numbers that x holds, as integers of scale 1."""
        if not x.is_integral:
            x = self.floor(self.affine(x, addend=0.5))
        return self.builder.plus(self.builder.times(x.integers, x.scale), x.offset)

    def _requantize(
        self, x: Fixed, target: QuantizationParameters, exact_scale: bool, longest_shift: int = 2**10
    ) -> Fixed:
        scale, own = target.scale, np.where(x.scale == 0, target.scale, np.abs(x.scale))
        if exact_scale and (np.log2(own / scale) % 1).any():
            shift = max(math.ceil(np.log2(scale / own).max()), 0) + target.width + SPARE_BITS
        else:
            shift = max(math.ceil(np.log2(scale / own).max() - NEGLIGIBLE), 0)
            if not exact_scale:
                scale = own * 2.0 ** np.ceil(np.log2(scale / own) - NEGLIGIBLE)
        shift = min(shift, longest_shift)
        padding = -shift % self.limb if shift else 0
        if x.integers.peak * (own / scale).max() * 2.0 ** (shift + padding) < 2**widths.ALIGNED_TERM:
            shift += padding if shift + padding + target.width < widths.ALIGNED_TERM else 0
        integers, offset = self._at_unit(x, unit := compact(np.asarray(scale * 2.0**-shift)))
        if (
            self.builder.keeps_origins_apart and integers is x.integers
        ):  # The next layer's factor may not be 1.
            integers = self.builder.apply("mul", [integers, self.builder.constant(1)])
        addend = np.rint(offset / unit) + (target.zero_point << shift) + (1 << shift) // 2
        encoding = Encoding(compact(np.asarray(scale)), np.array(target.zero_point))
        raised = self.builder.plus(integers, addend)
        rounded = self.builder.shift(raised, shift, target.width, encoding=encoding)
        return Fixed.encoded(rounded, encoding)

    def _at_unit(self, x: Fixed, unit: Array) -> tuple[Tensor, Array]:
        """x's integers times round(scale / unit), and the offset that keeps the number at its pivot."""
        factor = np.rint(x.scale / unit)
        if not factor.any():
            return self.builder.expand(self.builder.constant(0), x.shape), x.offset + x.pivot * x.scale
        return self.builder.times(x.integers, factor), x.offset + x.pivot * (x.scale - factor * unit)

    def _unit(self, values: Sequence[Fixed], shape: Shape, axis: int | None = None) -> Array:
        """The coarsest scale of which the values' scales are all multiples, or nearly so."""
        scales = np.abs(np.broadcast_arrays(*(np.array(x.scale, ndmin=len(shape)) for x in values)))
        axes = (0,) if axis is None else (0, axis)
        unit = np.where(scales == 0, np.inf, scales).min(axes, keepdims=True)
        unit = np.where(np.isinf(unit), unit.min(initial=1.0), unit)
        ratios, are_integral = scales / unit, all(x.is_integral for x in values)
        if are_integral and (ratios % 1).any():
            return np.array(1.0)
        uneven = ratios[np.abs(ratios - np.rint(ratios)) > ratios * 2.0 ** -(self.bits + 2 * SPARE_BITS)]
        if uneven.size:
            unit = unit * 2.0 ** -max(math.ceil(self.bits + SPARE_BITS - math.log2(uneven.min())), 0)
        peaks = [x.integers.peak for x in values]
        if not are_integral and max(peaks) < 2 ** (widths.ALIGNED_TERM - self.bits - 2 * SPARE_BITS):
            # A term that lies far below the range of the others is rounded away, so that the sum still fits.
            reach = scales.max(axes, keepdims=True) * max(min(peaks), 1)
            unit = unit * 2.0 ** np.ceil(np.log2(np.maximum(reach * 2.0**-widths.ALIGNED_TERM / unit, 1)))
        return compact(unit[0])

    def _unit_with_offsets(
        self, values: Sequence[Fixed], axis: int | None, finest: Array | float | None
    ) -> Array:
        """A unit of which the offsets are multiples too, or which is at least as fine as `finest`."""
        unit = self._unit(values, np.broadcast_shapes(*(x.shape for x in values)), axis)
        steps = [x.offset / unit for x in values]
        if all(np.allclose(x, np.rint(x), rtol=0, atol=NEGLIGIBLE) for x in steps):
            return unit
        if all(x.is_integral for x in values):
            return np.array(1.0)
        if finest is None:
            finest = max(float(np.abs(x.bounds).max()) for x in values) * 2.0 ** -(self.bits + SPARE_BITS + 2)
        return compact(np.asarray(unit * 2.0 ** -np.ceil(np.log2(np.maximum(unit / finest, 1)))))
