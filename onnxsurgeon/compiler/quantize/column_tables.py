"""Turns a column function into a table of lines, with a step of its own for each column's result."""

import functools

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.compiler.quantize import piecewise
from onnxsurgeon.compiler.quantize.column_functions import ColumnFunction
from onnxsurgeon.compiler.quantize.fixed import Fixed
from onnxsurgeon.compiler.quantize.statistics import Statistics
from onnxsurgeon.encoding import Encoding

RANGE_BITS = 3  # A result may lie within 2^3 times the spread that calibration saw, centred on that.


def tabulate(
    builder: ProgramBuilder,
    function: ColumnFunction,
    x: Tensor,
    encoding: Encoding,
    arguments: Statistics,
    results: Statistics,
    bits: int,
) -> Fixed:
    """The function of the numbers that x encodes. Each column's step is its results' spread divided by 2^bits."""
    columns, width = max(function.columns, encoding.scale.size), bits + RANGE_BITS
    low, high = _extremes(results, columns)
    spread = np.where(high > low, high - low, np.where(low != 0, np.abs(low), 1))
    step = 2.0 ** np.rint(np.log2(spread)) / 2**bits
    offset = (np.rint((low + high) / 2 / step) - 2 ** (width - 1)) * step
    # Exporters make the constant 1 as x / x, so a function may have a value of its own at 0 alone.
    seen = encoding.encode(np.stack([*_extremes(arguments, columns), np.zeros(columns)]))
    arrays = (tuple(np.ravel(part).tolist()) for part in (encoding.scale, step, offset, seen))
    lines = _fitted(function, x.low, x.high, encoding.order_of, width, *arrays)
    return Fixed.of(piecewise.interpolate(builder, lines, x, width), step, offset)


@functools.lru_cache(16)  # The search for a precision asks for the same lines once for each length of limb.
def _fitted(
    function: ColumnFunction,
    low: int,
    high: int,
    order_of: str,
    width: int,
    scales: tuple[float, ...],
    steps: tuple[float, ...],
    offsets: tuple[float, ...],
    seen: tuple[float, ...],
) -> piecewise.Lines:
    @np.errstate(all="ignore")
    def in_steps(integers: Array, columns: Array) -> Array:
        encoding = Encoding(np.take(scales, columns, mode="wrap"), np.array(0), order_of)
        numbers = function(encoding.decode(integers), columns)
        found = (numbers - np.take(offsets, columns)) / np.take(steps, columns)
        return np.where((found >= 1) & (found <= 2**width - 2), found, np.nan)

    return piecewise.fit(in_steps, low, high, len(steps), np.array(seen, np.int64))


def _extremes(seen: Statistics, columns: int) -> tuple[Array, Array]:
    """The least and the largest value of each column, or of all together if they share one function."""
    both = [seen, seen.anchors or seen]
    low, high = (np.reshape([getattr(x, end) for x in both], (-1, columns)) for end in ("low", "high"))
    return low.min(0), high.max(0)
