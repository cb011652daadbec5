"""Real numbers as integers with a scale and an offset. Constant factors and addends only change those two."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Shape, Tensor, TooWide, compact, numbered
from onnxsurgeon.encoding import Encoding

SPARE_BITS = 2  # by which a rounded constant is finer than the values that it meets
ON_GRID = 1e-9  # of a step
WIDEST_SUM = 56  # bits
WIDEST_UNALIGNED = 28  # so that it still fits with a factor as wide as itself


@dataclass(frozen=True, eq=False)
class Fixed:
    """ints * scale + offset. A constant element has a scale of 0."""

    ints: Tensor
    scale: Array
    offset: Array

    @classmethod
    def of(cls, ints: Tensor, scale: Array | float = 1.0, offset: Array | float = 0.0) -> "Fixed":
        if ints.op == "constant" and not ints.peak:
            scale = 0
        return cls(ints, compact(np.asarray(scale, np.float64)), compact(np.asarray(offset, np.float64)))

    @classmethod
    def encoded(cls, ints: Tensor, encoding: Encoding) -> "Fixed":
        return cls.of(ints, encoding.scale, -encoding.zero * encoding.scale)

    @property
    def shape(self) -> Shape:
        return self.ints.shape

    def numbers(self, integers: Array) -> Array:
        return np.asarray((integers - self.pivot) * self.scale + self.at_pivot)

    @property
    def at_pivot(self) -> Array:
        near_zero = self.offset + self.pivot * self.scale
        return np.where(np.abs(near_zero) < ON_GRID * np.abs(self.scale), 0, near_zero)

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.element_bounds
        return float(low.min()), float(high.max())

    @property
    def element_bounds(self) -> tuple[Array, Array]:
        ends = [end * self.scale + self.offset for end in (self.ints.low, self.ints.high)]
        return np.asarray(np.minimum(*ends)), np.asarray(np.maximum(*ends))

    @property
    def pivot(self) -> Array:
        """The integer that stands for the number nearest to 0. Rounding a scale about it keeps small numbers right."""
        at_zero = -self.offset / np.where(self.scale == 0, np.inf, self.scale)
        return np.asarray(np.clip(np.rint(at_zero), self.ints.low, self.ints.high))

    @property
    def is_integral(self) -> bool:
        return not (self.scale % 1).any() and not (self.offset % 1).any()


class Arithmetic:
    """Results are exact where the scales allow, and otherwise right to `bits`. Nothing is rounded off but by `narrow`."""

    def __init__(self, ints: ProgramBuilder, bits: int) -> None:
        self.ints, self.bits = ints, bits

    def constant(self, numbers: Array) -> Fixed:
        return Fixed.of(self.ints.constant(np.zeros(numbers.shape, np.int8)), 0, numbers)

    def affine(self, x: Fixed, factor: Array | float = 1.0, addend: Array | float = 0.0) -> Fixed:
        shape = np.broadcast_shapes(x.shape, np.shape(factor), np.shape(addend))
        return Fixed.of(self.ints.expand(x.ints, shape), x.scale * factor, x.offset * factor + addend)

    def expand(self, x: Fixed, shape: Shape) -> Fixed:
        """One that has turned out to be constant says so."""
        if x.ints.op == "constant" or not x.scale.any():
            return self.constant(
                np.broadcast_to(x.offset + (x.ints.elements * x.scale if x.scale.any() else 0), shape)
            )
        return Fixed(self.ints.expand(x.ints, shape), x.scale, x.offset)

    def moved(self, sources: Sequence[Fixed], move: Callable[..., Array]) -> Fixed:
        """`move` takes one array per source, and rearranges their elements."""

        def along(parts: list[Array]) -> Array:
            if all(part.ndim == 0 and part == parts[0] for part in parts):
                return parts[0]
            return move(*(np.broadcast_to(part, x.shape) for part, x in zip(parts, sources)))

        firsts = np.cumsum([0, *(x.ints.size for x in sources)])
        positions = move(*(numbered(x.shape, first) for x, first in zip(sources, firsts)))
        taken = self.ints.take([x.ints for x in sources], np.asarray(positions))
        return Fixed.of(taken, along([x.scale for x in sources]), along([x.offset for x in sources]))

    def add(self, a: Fixed, b: Fixed) -> Fixed:
        if not a.scale.any() or not b.scale.any():
            x, constant = (a, b) if a.scale.any() else (b, a)
            return self.affine(x, addend=constant.offset)
        unit = self._unit([a, b], np.broadcast_shapes(a.shape, b.shape))
        (first, offset), (second, more) = self._scaled(a, unit), self._scaled(b, unit)
        return Fixed.of(self.ints.add(first, second), unit, offset + more)

    def subtract(self, a: Fixed, b: Fixed) -> Fixed:
        if not a.scale.any() or not b.scale.any():
            return self.add(a, self.affine(b, -1))
        unit = self._unit([a, b], np.broadcast_shapes(a.shape, b.shape))
        (first, offset), (second, less) = self._scaled(a, unit), self._scaled(b, unit)
        return Fixed.of(self.ints.sub(first, second), unit, offset - less)

    def multiply(self, a: Fixed, b: Fixed) -> Fixed:
        if not a.scale.any() or not b.scale.any():
            x, constant = (a, b) if a.scale.any() else (b, a)
            return self.affine(x, constant.offset)
        ((first,), unit), ((second,), other) = self.centred([a]), self.centred([b])
        return Fixed.of(self.ints.mul(first, second), unit * other)

    def matmul(self, a: Fixed, b: Fixed) -> Fixed:
        ((first,), unit), ((second,), other) = self.centred([a], axis=-1), self.centred([b], axis=-2)
        return Fixed.of(self.ints.matmul(first, second), unit * other)

    def sum(self, x: Fixed) -> Fixed:
        scaled, unit, offset = self.aligned(x, axis=-1)
        return Fixed.of(self.ints.sum(scaled), unit, np.broadcast_to(offset, x.shape).sum(-1, keepdims=True))

    def ordered(self, x: Fixed) -> Fixed:
        """With one positive scale and one offset along the last axis, so that the integers compare as the numbers do."""
        scaled, unit, offset = self.aligned(x, axis=-1)
        if compact(offset).shape[-1:] in ((), (1,)):
            return Fixed.of(scaled, unit, offset)
        (centred,), unit = self.centred([x], axis=-1)
        return Fixed.of(centred, unit)

    def is_not_negative(self, x: Fixed, strictly: bool = False) -> Tensor:
        """Exact for the number that x stands for."""
        ints, is_constant = self.ints, x.scale == 0
        rising = ints.times(x.ints, np.where(x.scale < 0, -1, 1))
        edge = -x.offset / np.where(is_constant, 1, np.abs(x.scale))
        edge = np.where(
            (np.abs(edge - np.rint(edge)) < ON_GRID * np.abs(edge).clip(max=1)), np.rint(edge), edge
        )
        least = np.floor(edge) + 1 if strictly else np.ceil(edge)
        least = np.where(is_constant, np.where(least <= 0, -np.inf, np.inf), least)
        return ints.is_not_negative(ints.plus(rising, -np.clip(least, rising.low, rising.high + 1)))

    def relu(self, x: Fixed, longest_table: int) -> Fixed:
        ints, (scaled, zero, unit) = self.ints, self.encoded(x)
        if zero.ndim == 0 and scaled.high - scaled.low < longest_table:
            table = np.maximum(np.arange(scaled.low, scaled.high + 1) - zero, 0)
            return Fixed.of(ints.lookup(ints.constant(table), ints.plus(scaled, -scaled.low)), unit)
        centred = ints.plus(scaled, -zero)
        return Fixed.of(ints.mul(centred, ints.is_not_negative(centred), (0, max(centred.high, 0))), unit)

    def absolute(self, x: Fixed) -> Fixed:
        ints, ((centred,), unit) = self.ints, self.centred([x])
        sign = ints.plus(ints.times(ints.is_not_negative(centred), 2), -1)
        return Fixed.of(ints.mul(centred, sign, (0, centred.peak)), unit)

    def choose(self, condition: Tensor, a: Fixed, b: Fixed) -> Fixed:
        ints = self.ints
        if not a.scale.any() and b.scale.any():
            return self.choose(ints.sub(ints.constant(1), condition), b, a)
        if not b.scale.any():
            if not a.scale.any():
                return self.affine(Fixed.of(condition), a.offset - b.offset, b.offset)
            if not b.offset.any():
                return self.multiply(a, Fixed.of(condition))
        (first, second), unit = self.centred([a, b])
        chosen = ints.add(second, ints.mul(condition, ints.sub(first, second)))
        return Fixed.of(ints.known(chosen, min(first.low, second.low), max(first.high, second.high)), unit)

    def floor(self, x: Fixed) -> Fixed:
        if x.is_integral:
            return x
        finest = np.abs(x.scale[x.scale != 0]).min(initial=1)
        is_dyadic = not (np.log2(np.abs(x.scale[x.scale != 0])) % 1).any()
        bits = max(math.ceil(-math.log2(finest)), 0) + (0 if is_dyadic else x.ints.width + SPARE_BITS)
        scaled, offset = self._scaled(x, np.array(2.0**-bits))
        return Fixed.of(self.ints.floor(self.ints.plus(scaled, np.floor(offset * 2.0**bits + ON_GRID)), bits))

    def narrow(self, x: Fixed, step: Array, zero: int, width: int, exact_step: bool = False) -> Fixed:
        """Rounded to `width` bits, at about that step. An input that leaves them is refused."""
        try:
            return self._narrow(x, step, zero, width, exact_step)
        except TooWide:  # its scales lie too far apart to be aligned, unless it first loses its lowest bits
            coarse = self.trimmed(x, WIDEST_UNALIGNED)
        return self._narrow(coarse, step, zero, width, exact_step, coarse.ints.width + SPARE_BITS)

    def trimmed(self, x: Fixed, width: int) -> Fixed:
        """Without its lowest bits, so that about `width` remain. It is rounded about 0, so no number changes its sign."""
        spare = max(x.ints.width - width, 0)
        centred = self.ints.plus(x.ints, 2**spare // 2 - x.pivot.astype(np.int64))
        return Fixed.of(self.ints.floor(centred, spare), x.scale * 2**spare, x.at_pivot)

    def _narrow(
        self, x: Fixed, step: Array, zero: int, width: int, exact_step: bool, most_bits: int = 2**10
    ) -> Fixed:
        sizes = np.where(x.scale == 0, step, np.abs(x.scale))
        if exact_step and (np.log2(sizes / step) % 1).any():
            bits = max(math.ceil(np.log2(step / sizes).max()), 0) + width + SPARE_BITS
        else:
            bits = max(math.ceil(np.log2(step / sizes).max() - ON_GRID), 0)
            if not exact_step:  # one that is a power of two of x's own needs no rounded factor
                step = sizes * 2.0 ** np.ceil(np.log2(step / sizes) - ON_GRID)
        bits = min(bits, most_bits)
        scaled, offset = self._scaled(x, unit := compact(np.asarray(step * 2.0**-bits)))
        raised = self.ints.plus(scaled, np.rint(offset / unit) + (zero << bits) + (1 << bits) // 2)
        encoding = Encoding(compact(np.asarray(step)), np.array(zero))
        return Fixed.encoded(self.ints.shift(raised, bits, width, encoding=encoding), encoding)

    def aligned(self, x: Fixed, axis: int) -> tuple[Tensor, Array, Array]:
        """Integers with one positive scale along the axis; that scale; and the offset that remains."""
        scaled, offset = self._scaled(x, unit := self._unit([x], x.shape, axis))
        return scaled, unit, offset

    def centred(
        self, values: Sequence[Fixed], axis: int | None = None, finest: Array | float | None = None
    ) -> tuple[list[Tensor], Array]:
        """Integers without an offset, and the scale that they share. `finest` is a size that an offset must resolve."""
        unit = self._unit_with_offsets(values, axis, finest)
        scaled = [self._scaled(x, unit) for x in values]
        return [self.ints.plus(x, np.rint(offset / unit)) for x, offset in scaled], unit

    def encoded(self, x: Fixed) -> tuple[Tensor, Array, Array]:
        """Integers, the one that stands for 0, and their scale."""
        scaled, offset = self._scaled(x, unit := self._unit_with_offsets([x], None, None))
        if np.abs(offset / unit).max() >= 2**WIDEST_SUM:
            raise TooWide
        return scaled, compact(np.asarray(np.rint(-offset / unit), np.int64)), unit

    def whole(self, x: Fixed) -> Tensor:
        """The integers that x, which is whole, stands for."""
        if not x.is_integral:
            x = self.floor(self.affine(x, addend=0.5))
        return self.ints.plus(self.ints.times(x.ints, x.scale), x.offset)

    def _scaled(self, x: Fixed, unit: Array) -> tuple[Tensor, Array]:
        factor = np.rint(x.scale / unit)
        if not factor.any():
            return self.ints.expand(self.ints.constant(0), x.shape), x.offset + x.pivot * x.scale
        return self.ints.times(x.ints, factor), x.offset + x.pivot * (x.scale - factor * unit)

    def _unit(self, values: Sequence[Fixed], shape: Shape, axis: int | None = None) -> Array:
        """The coarsest step of which every scale is a multiple, or nearly so."""
        sizes = np.abs(np.broadcast_arrays(*(np.array(x.scale, ndmin=len(shape)) for x in values)))
        axes = (0,) if axis is None else (0, axis)
        unit = np.where(sizes == 0, np.inf, sizes).min(axes, keepdims=True)
        unit = np.where(np.isinf(unit), unit.min(initial=1.0), unit)
        ratios = sizes / unit
        if all(x.is_integral for x in values) and (ratios % 1).any():
            return np.array(1.0)
        if (
            uneven := ratios[np.abs(ratios - np.rint(ratios)) > ratios * 2.0 ** -(self.bits + 2 * SPARE_BITS)]
        ).size:
            unit = unit * 2.0 ** -max(math.ceil(self.bits + SPARE_BITS - math.log2(uneven.min())), 0)
        has_room = all(x.ints.peak < 2 ** (WIDEST_SUM - self.bits - 2 * SPARE_BITS) for x in values)
        if has_room and not all(
            x.is_integral for x in values
        ):  # a term far below the others' range is rounded away
            reach = sizes.max(axes, keepdims=True) * min(max(x.ints.peak, 1) for x in values)
            unit = unit * 2.0 ** np.ceil(np.log2(np.maximum(reach * 2.0**-WIDEST_SUM / unit, 1)))
        return compact(unit[0])

    def _unit_with_offsets(
        self, values: Sequence[Fixed], axis: int | None, finest: Array | float | None
    ) -> Array:
        unit = self._unit(values, np.broadcast_shapes(*(x.shape for x in values)), axis)
        steps = [x.offset / unit for x in values]
        if all(np.allclose(x, np.rint(x), rtol=0, atol=ON_GRID) for x in steps):
            return unit
        if all(x.is_integral for x in values):
            return np.array(1.0)
        if finest is None:
            finest = max(float(np.abs(x.bounds).max()) for x in values) * 2.0 ** -(self.bits + SPARE_BITS + 2)
        return compact(np.asarray(unit * 2.0 ** -np.ceil(np.log2(np.maximum(unit / finest, 1)))))
