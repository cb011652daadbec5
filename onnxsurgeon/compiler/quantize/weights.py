"""Rounds weights and tables of embeddings."""

import math

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import CHECKED
from onnxsurgeon.compiler.ir.program import Array, Tensor, compact
from onnxsurgeon.compiler.quantize.fixed import SPARE_BITS, Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import WIDEST, QuantizationParameters

LONG_SUM = 128  # terms, from which more lanes in a cell save more than whole limbs do
WIDEST_PRODUCT = 60  # bits of a sum before it is rounded
LENIENT_BITS = 1  # that weights may lack, if that saves a limb


def linear(
    math_: Arithmetic,
    x: Fixed,
    matrix: Array,
    bias: Array,
    grid: QuantizationParameters,
    typical: float,
    limb: int,
) -> Fixed:
    """x @ matrix + bias, on the grid. `typical` is the root mean square of a usual row of x.

    The weights take in both tensors' scales. They are fine enough that their errors add up to less than a step.
    Where the sums would then not fit, the weights give up the bits that they have beyond the usual, and then x does.
    """
    ints, (rows, terms) = math_.ints, x.shape
    scaled, unit, offset = math_.aligned(x, axis=-2)
    pivot = compact(Fixed.of(scaled, unit, offset).pivot)
    usual = np.minimum(typical / unit, 2.0**scaled.width)
    needed = math.log2(max(math.sqrt(terms * np.mean(np.square(usual))), 2))
    shift = limb * max(math.ceil((needed - LENIENT_BITS) / limb), 1)
    if shift + grid.width > 48 or terms >= LONG_SUM:
        shift = min(shift, math.ceil(needed))
    matrix = matrix.reshape(terms, -1)
    if terms >= LONG_SUM and not x.is_integral and scaled.width >= math_.bits - 1:
        grid = _no_finer_than(np.linalg.norm(matrix * np.reshape(unit, (-1, 1)), axis=0) / 2, grid)
    factors = np.abs(matrix * np.reshape(unit, (-1, 1)) / grid.step * 2**shift)
    sum_bits = max(math.log2(scaled.peak * factors.sum(0).max() or 1), shift + grid.width)
    if (excess := math.ceil(sum_bits) - WIDEST_PRODUCT) > 0:
        spare = max(math.floor(math.log2(factors.max() or 1)) - math_.bits - SPARE_BITS, 0)
        if (width := max(scaled.width - excess + spare, math_.bits)) < scaled.width - 1:
            coarse = math_.trimmed(Fixed.of(scaled, unit, offset), width - 1)
            return linear(math_, coarse, matrix, bias, grid, typical, limb)
        grid, shift = grid.coarser(max(excess - shift + 1, 0)), max(shift - excess, 1)
    fine = grid.step / 2**shift
    rounded = np.rint(matrix * np.reshape(unit, (-1, 1)) / fine)

    def by_rows(values: Array) -> Array:
        return np.broadcast_to(values, (rows if values.ndim > 1 else 1, terms))

    at_pivot = by_rows(compact(offset + pivot * unit)) @ matrix + compact(bias)
    addend = np.rint(at_pivot / fine) - by_rows(pivot) @ rounded + (grid.zero << shift) + 2 ** (shift - 1)
    operands = _range_checked(ints, scaled), ints.constant(rounded), ints.constant(compact(addend))
    return Fixed.encoded(ints.linear(*operands, shift, grid.width, encoding=grid.encoding), grid.encoding)


def _no_finer_than(noise: Array, grid: QuantizationParameters) -> QuantizationParameters:
    """Steps far below the noise from x's own rounding would only take larger weights, and so wider lanes."""
    coarser = np.rint(np.log2(np.maximum((noise if grid.step.ndim else np.median(noise)) / grid.step, 1)))
    fewer = min(int(coarser.min()), grid.width // 2)
    return QuantizationParameters(
        compact(np.asarray(grid.step * 2**coarser)), math.ceil(grid.zero / 2**fewer), grid.width - fewer
    )


def _range_checked(ints: ProgramBuilder, x: Tensor) -> Tensor:
    """Packed sums rely on x's bounds, which the checker must be able to see for itself."""
    if x.op == "take":
        return ints.take([_range_checked(ints, source) for source in x.operands], x.elements)
    if x.op in (*CHECKED, "constant") or (x.op == "lookup" and x.operands[0].op == "constant"):
        return x
    return ints.within(x, x.low, x.low + 2**x.width - 1)


def quantized(ints: ProgramBuilder, numbers: Array, bits: int) -> Fixed:
    """A constant as integers that are not negative. Whole numbers stay exact, and columns get steps of their own."""
    step = np.array(1.0)
    if (numbers % 1).any():
        columns = numbers.reshape(-1, numbers.shape[-1] if numbers.ndim > 1 else 1)
        usual = np.sqrt(np.mean(np.square(columns), 0, np.float64))
        usual = np.where(usual > usual.max() / 4, usual.mean(where=usual > usual.max() / 4), usual)
        step = 2.0 ** np.floor(np.log2(np.where(usual > 0, usual, usual.max())) + 4 - min(bits, WIDEST))
    steps = np.rint(numbers / compact(step))
    return Fixed.of(ints.constant(steps - steps.min()), step, steps.min() * step)
