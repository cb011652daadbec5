"""Reciprocals, quotients and square roots. The prover supplies each as a hint, so none needs a table.

An error in a small argument changes these functions most, so their precision is relative to the smallest argument that
calibration saw. Where the channels of the argument are `unlike`, each channel has a smallest one of its own.
"""

import math

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, TooWide, compact
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import ENOUGH_SAMPLES, Precision, QuantizationParameters
from onnxsurgeon.compiler.quantize.statistics import Statistics, UnlikeChannels
from onnxsurgeon.encoding import Encoding

DIVISOR_HEADROOM = 2  # A divisor may be at least this many times smaller than the smallest that was seen.
MOST_SPREAD = 2**10  # That headroom grows with the spread of the divisors, up to this factor.
LACKING_ROOT_BITS = 4  # A root that would lack more bits than these is taken of a requantized argument.


def reciprocal(
    arithmetic: Arithmetic,
    x: Fixed,
    seen: Statistics,
    unlike: UnlikeChannels | None,
    precision: Precision,
    signed: bool,
) -> Fixed:
    """Return 1 / x as sign(x) * (N // |q|) * s, where x = q * u, N is a constant, and s = 1 / (N * u).

    The result is off by less than s. Its range reaches to 2^top, beyond the reciprocal of the smallest divisor, and
    its width gives the reciprocal of the largest divisor precision.bits - 2 bits. A smaller divisor is refused. Where
    tensors are one limb it has two bits fewer, so that rounding a product with it takes off no more than two limbs.
    """
    builder, shares = arithmetic.builder, unlike.shares if unlike else np.ones(())
    typical = seen.row_peak.value * shares
    most = max(seen.peaks.max(), seen.row_peak.value) * shares
    least = np.minimum(unlike.least if unlike else seen.smallest, typical)
    (divisor,), unit = arithmetic.centred([x], finest=least * 2.0**-precision.bits)
    sign, divisor = arithmetic.sign_and_magnitude(divisor, signed)
    top = np.ceil(np.log2(divisor_headroom(seen, precision, typical / least) / least))
    least_bits = precision.bits - (4 if precision.is_one_limb else 2)
    width = min(int((top + np.ceil(np.log2(most))).max()) + least_bits, widths.QUANTIZED)
    numerator = compact(np.rint(2.0 ** (width - top) / unit).clip(1))
    encoding = Encoding(compact(1 / (numerator * unit)), np.array(0))
    quotient = builder.quotient(builder.constant(numerator), divisor, width, encoding=encoding)
    return Fixed.of(builder.mul(quotient, sign), encoding.scale)


def divisor_headroom(seen: Statistics, precision: Precision, spread: Array | None = None) -> Array:
    """Return by what factor a divisor may be smaller than the smallest that was seen, a usual one's `spread` below."""
    spread = np.minimum(seen.row_peak.value / seen.smallest if spread is None else spread, MOST_SPREAD)
    scarcity = max(ENOUGH_SAMPLES / seen.samples, 1) ** 0.5
    return np.asarray(DIVISOR_HEADROOM * precision.spare_headroom * spread * scarcity)


def ratio(
    arithmetic: Arithmetic, a: Fixed, b: Fixed, result: QuantizationParameters, finest: Array, signed: bool
) -> Fixed:
    """Return a / b by one division for each element. It is off by less than two steps of `result`.

    Where b spans many decades, so does its reciprocal, and the product of that with a would not fit the integers.
    With b = q * u, this brings a to integers p at the scale u * result.scale, and computes p // q + the zero point.
    `finest` is the scale that b must keep.
    """
    builder = arithmetic.builder
    (divisor,), unit = arithmetic.centred([b], finest=finest)
    if divisor.width > (room := widths.DIVISOR_AND_QUOTIENT - result.width):
        (divisor,), unit = arithmetic.centred([arithmetic.trimmed(Fixed.of(divisor, unit), room)])
    sign, divisor = arithmetic.sign_and_magnitude(divisor, signed)
    half = 2 ** (divisor.peak.bit_length() + result.width)
    dividend = arithmetic.requantize(a, QuantizationParameters(unit * result.scale, half, half.bit_length()))
    signed_dividend = builder.mul(builder.plus(dividend.integers, -half), sign)
    raised = builder.add(signed_dividend, builder.times(divisor, result.zero_point))
    encoding = Encoding(compact(dividend.scale / unit), np.array(result.zero_point))
    return Fixed.encoded(builder.quotient(raised, divisor, result.width, encoding=encoding), encoding)


def root(
    arithmetic: Arithmetic, x: Fixed, seen: Statistics, unlike: UnlikeChannels | None, bits: int
) -> Fixed:
    """Return the square root as isqrt(q * 4^k) * s, where x = q * u and s = sqrt(u) / 2^k.

    The result is off by less than s. As far as the integers allow, k gives the smallest root bits + 1 bits.
    """
    builder, least = arithmetic.builder, unlike.least if unlike else np.array(seen.smallest)
    (radicand,), unit = arithmetic.centred([x], finest=least * 2.0**-bits)
    wanted = bits + 1 - math.floor(np.log2((least / unit).min()) / 2)
    k = max(min(wanted, (widths.RADICAND - radicand.peak.bit_length()) // 2), 0)
    if k < wanted - LACKING_ROOT_BITS and radicand.width > widths.QUANTIZED + 2:
        raise TooWide  # Its bounds lie far above its values, which requantizing it mends.
    return Fixed.of(builder.root(builder.times(radicand, 4**k)), np.sqrt(unit) / 2**k)
