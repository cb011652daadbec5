"""Reciprocals and roots, by hints. Their precision is relative to the smallest values seen."""

import math

import numpy as np

from onnxsurgeon.integer.fixed import Arithmetic, Fixed
from onnxsurgeon.integer.grids import WIDEST, Precision
from onnxsurgeon.integer.program import Encoding, TooWide, compact
from onnxsurgeon.integer.statistics import Statistics

HEADROOM = 2  # at least, below the smallest divisor seen
RADICAND_BITS = 60


def reciprocal(math_: Arithmetic, x: Fixed, seen: Statistics, precision: Precision, signed: bool) -> Fixed:
    ints, typical = math_.ints, float(seen.row_peak.value)
    least, most = min(seen.least, typical), max(seen.peaks.max(), typical)
    (divisor,), unit = math_.centred([x], finest=least * 2.0**-precision.bits)
    sign = ints.plus(ints.times(ints.is_not_negative(divisor), 2), -1) if signed else ints.constant(1)
    divisor = ints.mul(divisor, sign, (0, divisor.peak))
    spread = typical / least * (16 / min(seen.samples, 16)) ** 0.5
    top = math.ceil(math.log2(HEADROOM * precision.spare_headroom * spread / least))
    width = min(top + math.ceil(math.log2(most)) + precision.bits - 2, WIDEST)
    numerator = compact(np.rint(2.0 ** (width - top) / unit).clip(1))
    step = compact(1 / (numerator * unit))
    quotient = ints.quotient(ints.constant(numerator), divisor, width, encoding=Encoding(step, np.array(0)))
    return Fixed.of(ints.mul(quotient, sign), step)


def root(math_: Arithmetic, x: Fixed, seen: Statistics, bits: int) -> Fixed:
    least = min(seen.least, float(seen.row_peak.value))
    (radicand,), unit = math_.centred([x], finest=least * 2.0**-bits)
    wanted = bits + 1 - math.floor(math.log2(least / unit.max()) / 2)
    more = max(min(wanted, (RADICAND_BITS - radicand.peak.bit_length()) // 2), 0)
    if more < wanted - 4 and radicand.width > WIDEST + 2:
        raise TooWide  # its bounds are far above its values, which rounding mends
    return Fixed.of(math_.ints.root(math_.ints.times(radicand, 4**more)), np.sqrt(unit) / 2**more)
