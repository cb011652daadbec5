"""Intervals of numbers, their arithmetic, and what an element type makes of them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

import ml_dtypes
from onnx_ir import DataType


@dataclass(frozen=True, slots=True)
class Interval:
    """Every element that is not NaN lies in [low, high]. The ends for an integer type are ints.

    The arithmetic knows no element type: `NumberType.holding` rounds or wraps what it gives.
    """

    low: float
    high: float
    whole: bool  # every finite element is a whole number
    nan: bool = False  # an element may be NaN

    def __contains__(self, number: float) -> bool:
        if math.isnan(number):
            return self.nan
        return self.low <= number <= self.high and (not self.whole or _is_whole(number))

    def within(self, low: float, high: float) -> bool:
        """Tell whether every element lies in [low, high]. That is false if one may be NaN."""
        return not self.nan and low <= self.low and self.high <= high

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(-self.low, self.high)

    @property
    def finite(self) -> bool:
        """Whether no element can be infinite or NaN."""
        return not self.nan and self.peak < inf

    def between(self, low: float, high: float) -> "Interval":
        """Return an interval with these ends and the same flags."""
        return Interval(low, high, self.whole, self.nan)

    def __or__(self, other: "Interval") -> "Interval":
        return self._with(other, min(self.low, other.low), max(self.high, other.high))

    def __and__(self, other: "Interval") -> "Interval":
        """Intersect two intervals that describe the same elements.

        If they are disjoint, no such element exists, and the first is returned.
        """
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high, self.whole or other.whole, self.nan and other.nan) if low <= high else self

    def __neg__(self) -> "Interval":
        return self.between(-self.high, -self.low)

    def __abs__(self) -> "Interval":
        return self.between(max(self.low, -self.high, 0), self.peak)

    def __add__(self, other: "Interval") -> "Interval":
        cancels = (self.high == inf and other.low == -inf) or (self.low == -inf and other.high == inf)
        low, high = _number_or(self.low + other.low, -inf), _number_or(self.high + other.high, inf)
        return self._with(other, low, high, cancels)

    def __sub__(self, other: "Interval") -> "Interval":
        return self + -other

    def __mul__(self, other: "Interval") -> "Interval":
        undefined = (self.peak == inf and 0 in other) or (other.peak == inf and 0 in self)
        return self._with(other, *corners(lambda a, b: a * b if a and b else 0, self, other), undefined)

    def __truediv__(self, other: "Interval") -> "Interval":
        nan = self.nan or other.nan or self.peak == other.peak == inf
        if 0 in other:  # which may have either sign
            return Interval(-inf, inf, False, nan or 0 in self)
        return Interval(*corners(lambda a, b: _number_or(a / b, 0), self, other), False, nan)

    def squared(self) -> "Interval":
        """Bound x * x, which unlike a product of two intervals is never negative."""
        size = abs(self)
        return self.between(size.low * size.low, size.high * size.high)

    def maximum(self, other: "Interval") -> "Interval":
        """Bound the greater of two elements. If one is NaN, a kernel may return the other."""
        low = min(max(self.low, other.low), other.low if self.nan else inf, self.low if other.nan else inf)
        return self._with(other, low, max(self.high, other.high))

    def minimum(self, other: "Interval") -> "Interval":
        """Bound the lesser of two elements."""
        return -(-self).maximum(-other)

    def rounded(self, to_whole: Callable[[float], int]) -> "Interval":
        """Bound the elements after rounding them with a monotonic function such as `math.floor`."""
        low, high = (end if math.isinf(end) else to_whole(end) for end in (self.low, self.high))
        return Interval(low, high, True, self.nan)

    def widened(self, share: float, margin: float = 0) -> "Interval":
        """Each end moves out by a share of itself, which keeps its sign, and then by a margin."""
        grown = 1 + share
        shrunk = max(1 - share, math.ulp(0))
        low = self.low * (grown if self.low < 0 else shrunk)
        high = self.high * (grown if self.high > 0 else shrunk)
        return self.between(low - margin, high + margin)

    def _with(self, other: "Interval", low: float, high: float, nan: bool = False) -> "Interval":
        return Interval(low, high, self.whole and other.whole, self.nan or other.nan or nan)


def exactly(number: float) -> Interval:
    """Return the interval that holds one number."""
    return Interval(number, number, _is_whole(number))


def corners(function: Callable[[float, float], float], a: Interval, b: Interval) -> tuple[float, float]:
    """The extremes of a function that is monotonic in each argument."""
    ends = function(a.low, b.low), function(a.low, b.high), function(a.high, b.low), function(a.high, b.high)
    return min(ends), max(ends)


def _is_whole(number: float) -> bool:
    return math.isinf(number) or number % 1 == 0


def _number_or(number: float, fallback: float) -> float:
    return number if number == number else fallback


ANYTHING = Interval(-inf, inf, False, True)
NOT_NEGATIVE = Interval(0, inf, False, True)
ZERO, ONE, EITHER = exactly(0), exactly(1), Interval(0, 1, True)


@dataclass(frozen=True)
class NumberType:
    """Describes how an element type stores results.

    The base class is an integer type, which wraps what does not fit.
    """

    finite: Interval

    def holding(self, exact: Interval) -> Interval:
        """What a result may be once it is stored in this type."""
        if not exact.within(self.finite.low, self.finite.high):
            return self.finite
        return Interval(math.ceil(exact.low), math.floor(exact.high), True)

    def after(self, steps: int, exact: Interval) -> Interval:
        """Allow for this many roundings on the way to a result."""
        return exact

    def total(self, *terms: tuple[Interval, int]) -> Interval:
        """A sum, in any order, of so many elements from each interval."""
        return sum((term * exactly(count) for term, count in terms), ZERO)


@dataclass(frozen=True)
class FloatType(NumberType):
    """A floating-point type, which rounds and may overflow to infinity."""

    digits: int  # binary ones
    tiny: float  # the least positive number

    @property
    def epsilon(self) -> float:
        """The distance from 1 to the next larger number."""
        return 2.0 ** (1 - self.digits)

    def holding(self, exact: Interval) -> Interval:
        """Round the ends outwards.

        Rounding to nearest would be unsound, since onnxruntime keeps some float16 results in float32.
        """
        if exact.whole:
            exact = exact.between(exact.rounded(math.ceil).low, exact.rounded(math.floor).high)
        low = self._below(exact.low)
        high = 0.0 - self._below(-exact.high)
        return Interval(low, high, exact.whole or (low == high and _is_whole(low)), exact.nan)

    def is_exact(self, numbers: Interval) -> bool:
        """Tell whether the type holds every number in the interval without rounding."""
        return numbers.whole and numbers.peak < 2**self.digits

    def after(self, steps: int, exact: Interval) -> Interval:
        """Widen the interval by the error of this many roundings."""
        return exact if self.is_exact(exact) else exact.widened(steps * self.epsilon)

    def total(self, *terms: tuple[Interval, int]) -> Interval:
        """n additions err by at most n epsilons of the sum of the terms' sizes (Jeannerod and Rump)."""
        parts = [self.holding(term) * exactly(count) for term, count in terms]
        if not self.is_exact(sum(map(abs, parts), ZERO)):
            share = (sum(count for _, count in terms) + 2) * self.epsilon
            parts = [part.widened(share) for part in parts]
        parts = [self.holding(part) for part in parts]
        reach = self.holding(sum((part | ZERO for part in parts), ZERO))  # of the partial sums
        low, high = sum(part.low for part in parts), sum(part.high for part in parts)
        falls, rises = reach.low == -inf, reach.high == inf
        nan = reach.nan or (falls and rises)
        return self.holding(Interval(-inf if falls else low, inf if rises else high, reach.whole, nan))

    def _below(self, number: float) -> float:
        if number >= self.finite.high:
            return self.finite.high
        if number < self.finite.low:
            return -inf
        step = max(math.ldexp(1, math.frexp(number)[1] - self.digits), self.tiny)
        return math.floor(number / step) * step


@dataclass(frozen=True)
class OtherType(NumberType):
    """Strings, and short floats that saturate or lack infinities."""

    def holding(self, exact: Interval) -> Interval:
        """Claim nothing about the result."""
        return ANYTHING


@functools.cache
def number_type(element_type: DataType) -> NumberType:
    """Return the description of an element type."""
    if element_type == DataType.BOOL:
        return NumberType(EITHER)
    if element_type.is_integer():
        limits = ml_dtypes.iinfo(element_type.numpy())  # type: ignore[no-untyped-call]
        return NumberType(Interval(int(limits.min), int(limits.max), True))
    if element_type not in (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT, DataType.DOUBLE):
        return OtherType(ANYTHING)
    info = ml_dtypes.finfo(element_type.numpy())  # type: ignore[no-untyped-call]
    finite = Interval(float(info.min), float(info.max), False)
    return FloatType(finite, int(info.nmant) + 1, float(info.smallest_subnormal))
