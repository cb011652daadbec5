"""Reciprocals and roots, by hints. Their precision is relative to the smallest values seen."""

import math

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor, TooWide, compact
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import WIDEST, Precision, QuantizationParameters
from onnxsurgeon.compiler.quantize.statistics import Statistics, UnlikeChannels
from onnxsurgeon.encoding import Encoding

HEADROOM = 2  # at least, below the smallest divisor seen
MOST_SPREAD = 2**10  # and at most this many times that
RADICAND_BITS, DIVIDEND_BITS = 60, 57


def reciprocal(
    math_: Arithmetic,
    x: Fixed,
    seen: Statistics,
    unlike: UnlikeChannels | None,
    precision: Precision,
    signed: bool,
) -> Fixed:
    ints, shares = math_.ints, unlike.shares if unlike else np.ones(())
    typical, most = seen.row_peak.value * shares, max(seen.peaks.max(), seen.row_peak.value) * shares
    least = np.minimum(unlike.least if unlike else seen.smallest, typical)
    (divisor,), unit = math_.centred([x], finest=least * 2.0**-precision.bits)
    sign = _sign(ints, divisor, signed)
    divisor = ints.mul(divisor, sign, (0, divisor.peak))
    spread = np.minimum(typical / least, MOST_SPREAD) * (16 / min(seen.samples, 16)) ** 0.5
    top = np.ceil(np.log2(HEADROOM * precision.spare_headroom * spread / least))
    width = min(int((top + np.ceil(np.log2(most))).max()) + precision.bits - 2, WIDEST)
    numerator = compact(np.rint(2.0 ** (width - top) / unit).clip(1))
    step = compact(1 / (numerator * unit))
    quotient = ints.quotient(ints.constant(numerator), divisor, width, encoding=Encoding(step, np.array(0)))
    return Fixed.of(ints.mul(quotient, sign), step)


def ratio(
    math_: Arithmetic, a: Fixed, b: Fixed, grid: QuantizationParameters, finest: Array | float, signed: bool
) -> Fixed:
    """a / b on the grid, by one division for each element. `finest` is the step that b must keep.

    Where b spans many decades, so does its reciprocal, and the product of that with a would not fit the integers.
    """
    ints, ((divisor,), unit) = math_.ints, math_.centred([b], finest=finest)
    if divisor.width + grid.width > DIVIDEND_BITS:
        (divisor,), unit = math_.centred([math_.trimmed(Fixed.of(divisor, unit), DIVIDEND_BITS - grid.width)])
    sign = _sign(ints, divisor, signed)
    divisor = ints.mul(divisor, sign, (0, divisor.peak))
    half = 2 ** (divisor.peak.bit_length() + grid.width)
    dividend = math_.narrow(a, unit * grid.step, half, half.bit_length())
    raised = ints.add(ints.mul(ints.plus(dividend.ints, -half), sign), ints.times(divisor, grid.zero))
    encoding = Encoding(compact(dividend.scale / unit), np.array(grid.zero))
    return Fixed.encoded(ints.quotient(raised, divisor, grid.width, encoding=encoding), encoding)


def _sign(ints: ProgramBuilder, x: Tensor, signed: bool) -> Tensor:
    return ints.plus(ints.times(ints.is_not_negative(x), 2), -1) if signed else ints.constant(1)


def root(math_: Arithmetic, x: Fixed, seen: Statistics, unlike: UnlikeChannels | None, bits: int) -> Fixed:
    least = unlike.least if unlike else np.array(seen.smallest)
    (radicand,), unit = math_.centred([x], finest=least * 2.0**-bits)
    wanted = bits + 1 - math.floor(np.log2((least / unit).min()) / 2)
    more = max(min(wanted, (RADICAND_BITS - radicand.peak.bit_length()) // 2), 0)
    if more < wanted - 4 and radicand.width > WIDEST + 2:
        raise TooWide  # its bounds are far above its values, which rounding mends
    return Fixed.of(math_.ints.root(math_.ints.times(radicand, 4**more)), np.sqrt(unit) / 2**more)
