"""Rounds the weights of linear layers, and tables of constants such as embeddings."""

import math
from dataclasses import replace

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import CHECKED
from onnxsurgeon.compiler.ir.program import Array, Tensor, compact
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.fixed import SPARE_BITS, Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import USUAL_SPAN_BITS, Precision, QuantizationParameters

LONG_SUM = 128  # From this many terms on, more lanes in a packed cell save more than whole limbs do.
LENIENT_BITS = 1  # Weights may lack this many bits, if that saves a limb.


def linear(
    arithmetic: Arithmetic,
    x: Fixed,
    matrix: Array,
    bias: Array,
    result: QuantizationParameters,
    typical: float,
    precision: Precision,
) -> Fixed:
    """Return x @ matrix + bias, requantized to `result`. `typical` is the root mean square of a usual row of x.

    With x = q * u + offset and s = result.scale, the circuit computes (q @ W + B) >> shift, where

        W = round(matrix * u / s * 2^shift)
        B = round((offset @ matrix + bias) / s * 2^shift) + (zero point + 1/2) * 2^shift.

    The shift rounds to the nearest step, which is off by at most s / 2. Each weight is off by at most 1/2, and
    those errors add up like a random walk to about |q| / 3, where |q| is the Euclidean length of a row. The shift is
    chosen so that 2^shift is near |q| for a usual row, so the weights add about a third of a step. Rounding about
    x's pivot makes that error grow with x itself, and not with its zero point.
    """
    builder, terms = arithmetic.builder, x.shape[1]
    integers, unit, offset = arithmetic.aligned(x, axis=-2)
    aligned = Fixed.of(integers, unit, offset)
    shift = _shift(np.minimum(typical / unit, 2.0**integers.width), terms, result.width, precision)
    matrix = matrix.reshape(terms, -1)
    per_step = matrix * np.reshape(unit, (-1, 1))  # what one step of x adds to each result
    is_noisy = terms >= LONG_SUM and not x.is_integral and integers.width >= arithmetic.bits - 1
    if is_noisy and not precision.fills_limbs:
        result = _no_finer_than(np.linalg.norm(per_step, axis=0) / 2, result)

    # If the sums would not fit, the weights give up the bits that they have beyond the usual, and then x does.
    sizes = np.abs(per_step / result.scale * 2**shift)
    sum_bits = max(math.log2(integers.peak * sizes.sum(0).max() or 1), shift + result.width)
    if (excess := math.ceil(sum_bits) - widths.LINEAR_SUM) > 0:
        spare = max(math.floor(math.log2(sizes.max() or 1)) - arithmetic.bits - SPARE_BITS, 0)
        if (width := max(integers.width - excess + spare, arithmetic.bits)) < integers.width - 1:
            coarse = arithmetic.trimmed(aligned, width - 1)
            return linear(arithmetic, coarse, matrix, bias, result, typical, precision)
        result = result.coarser(max(excess - shift + 1, 0))
        shift = max(shift - excess, 1)

    rounded, addend = _rounded(aligned, matrix, bias, result.scale / 2**shift)
    addend = compact(addend + (result.zero_point << shift) + 2 ** (shift - 1))
    operands = _range_checked(builder, integers), builder.constant(rounded), builder.constant(addend)
    layer = builder.linear(*operands, shift, result.width, encoding=result.encoding)
    return Fixed.encoded(layer, result.encoding)


def exact_linear(
    arithmetic: Arithmetic,
    x: Fixed,
    matrix: Array,
    bias: Array,
    step: float | QuantizationParameters,
    typical: float,
    precision: Precision,
) -> Fixed:
    """Return x @ matrix + bias for public weights, with sums that are not rounded and so need no range checks.

    The scale of the sums is so fine that rounding the weights adds about a third of `step`, as in `linear`. Where a
    later rounding is known, `step` is its parameters, and the scale lets it take off whole limbs.
    """
    builder = arithmetic.builder
    integers, unit, offset = arithmetic.aligned(x, axis=-2)
    usual = np.minimum(typical / unit, 2.0**integers.width)
    if isinstance(step, QuantizationParameters):
        scale = step.scale / 2 ** _shift(usual, x.shape[1], step.width, precision)
    else:
        scale = np.array(2.0 ** round(math.log2(step / _length(usual, x.shape[1]))))
    rounded, addend = _rounded(Fixed.of(integers, unit, offset), matrix.reshape(x.shape[1], -1), bias, scale)
    return Fixed.of(
        builder.affine(integers, builder.constant(rounded), builder.constant(compact(addend))), scale
    )


def _rounded(x: Fixed, matrix: Array, bias: Array, scale: Array) -> tuple[Array, Array]:
    """The weights and the bias as integers, for sums of this scale. The sums are right at x's pivot."""
    rows, terms = x.shape

    def by_rows(values: Array) -> Array:
        return np.broadcast_to(values, (rows if values.ndim > 1 else 1, terms))

    pivot = compact(x.pivot)
    rounded = np.rint(matrix * np.reshape(x.scale, (-1, 1)) / scale)
    at_pivot = np.rint((by_rows(compact(x.offset + pivot * x.scale)) @ matrix + compact(bias)) / scale)
    return rounded, at_pivot - by_rows(pivot) @ rounded


def quantized(builder: ProgramBuilder, numbers: Array, bits: int) -> Fixed:
    """Return a constant as integers that are not negative, so that a row of them can be packed into one cell.

    Whole numbers stay exact. Otherwise a column's scale is its root mean square divided by 2^(bits - 4), rounded down
    to a power of two, and each number is off by at most half of that. The larger columns share one scale.
    """
    scale = np.array(1.0)
    if (numbers % 1).any():
        columns = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim > 1 else 1)
        usual = np.sqrt(np.mean(np.square(columns), 0, np.float64))
        usual = np.where(usual > usual.max() / 4, usual.mean(where=usual > usual.max() / 4), usual)
        exponents = np.floor(np.log2(np.where(usual > 0, usual, usual.max())))
        scale = 2.0 ** (exponents + USUAL_SPAN_BITS - min(bits, widths.QUANTIZED))
    steps = np.rint(numbers / compact(scale))
    return Fixed.of(builder.constant(steps - steps.min()), scale, steps.min() * scale)


def _length(usual: Array, terms: int) -> float:
    """The Euclidean length of a row of integers of these usual sizes."""
    return max(math.sqrt(terms * np.mean(np.square(usual))), 2)


def _shift(usual: Array, terms: int, width: int, precision: Precision) -> int:
    """The bits to round off a sum whose terms have integers of these usual sizes.

    The bits that are rounded off must be range checked, and a whole limb of them is no dearer than a part of one.
    """
    needed = math.log2(_length(usual, terms))
    in_limbs = precision.whole_limbs(max(math.ceil(needed) - LENIENT_BITS * (1 + precision.fills_limbs), 1))
    if precision.fills_limbs and in_limbs == precision.limb:
        return in_limbs
    is_dear = in_limbs + width > widths.QUANTIZED or terms >= LONG_SUM
    return min(in_limbs, math.ceil(needed)) if is_dear else in_limbs


def _no_finer_than(noise: Array, result: QuantizationParameters) -> QuantizationParameters:
    """Steps far below the noise from x's own rounding would only take larger weights, and so wider lanes."""
    noise = noise if result.scale.ndim else np.median(noise)
    coarser = np.rint(np.log2(np.maximum(noise / result.scale, 1)))
    fewer = result.coarser(min(int(coarser.min()), result.width // 2))
    return replace(fewer, scale=compact(np.asarray(result.scale * 2**coarser)))


def _range_checked(builder: ProgramBuilder, x: Tensor) -> Tensor:
    """Packed sums rely on x's bounds, so the checker must be able to see those for itself."""
    if x.op == "take":
        return builder.take([_range_checked(builder, source) for source in x.operands], x.elements)
    return x if _shows_its_bounds(x) else builder.within(x, x.low, x.low + 2**x.width - 1)


def _shows_its_bounds(x: Tensor) -> bool:
    if x.op in ("take", "maximum"):
        return all(map(_shows_its_bounds, x.operands))
    return x.op in (*CHECKED, "constant") or (x.op == "lookup" and x.operands[0].op == "constant")
