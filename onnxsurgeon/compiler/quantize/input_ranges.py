"""Chooses the range and the step of each column of an input.

A column is a position on one axis, which for a table is the last. Its range comes from its own values and never from
another column's, so a flag beside a house price keeps its meaning. Where the calibration data says too little,
because a column is constant or mostly 0, the model is asked how far the column must move to matter.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, compact
from onnxsurgeon.compiler.quantize import parameters as quantization
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.parameters import QuantizationParameters, headroom, power_above
from onnxsurgeon.compiler.quantize.statistics import UNLIKE

QUIET_SHARE = 0.9  # A column is quiet if it is 0 in more than a tenth of the samples, or never changes.
SHARED_RANGE = 4  # In an image or a sequence, columns within this factor of the whole share its range.
STRIDES_IN_VARIATION = 4  # A column's step must resolve a change of this many strides.
STRIDES_IN_RANGE = 16  # A quiet column may move this many strides.
# A constant whole number may be a flag, unless a far smaller move than 1 matters.
LEAST_FLAG_STRIDE = 1 / 64

Bounds = tuple[float, float]
Stated = Mapping[str, Mapping[int, Bounds]]  # what --range says, by input and column


@dataclass(frozen=True)
class InputRange:
    """What the circuit accepts of one input. Each array has an entry for each column."""

    axis: int
    low: Array
    high: Array
    is_stated: Array  # by the user, with --range. The circuit then holds the column to exactly these bounds

    def limited_to(self, low: float, high: float) -> "InputRange":
        """Give these bounds to the columns that have no stated ones."""
        ends = np.where(self.is_stated, self.low, low), np.where(self.is_stated, self.high, high)
        return InputRange(self.axis, *ends, self.is_stated)

    def along_axis(self, entries: Array, rank: int) -> Array:
        """Return one entry for each column, in a shape that broadcasts against the input."""
        return compact(np.reshape(entries, [-1 if axis == self.axis else 1 for axis in range(rank)] or ()))


@dataclass(frozen=True)
class InputColumns:
    """What calibration knows of the columns of one input."""

    range: InputRange
    variation: Array  # the size of a change in the column that the model must see clearly
    is_whole: Array
    is_constant: Array
    is_quiet: Array

    @property
    def reach(self) -> Array:
        """A power of two beyond both ends of each column's range."""
        ends = np.maximum(-self.range.low, self.range.high)
        return np.where(self.range.is_stated, 2.0 ** np.frexp(ends)[1], ends)

    @property
    def are_unlike(self) -> bool:
        """Whether some column's range is far narrower than another's."""
        return bool(self.reach.max() >= UNLIKE * self.reach.min())

    def parameters(self, bits: int, rank: int) -> QuantizationParameters:
        """Return the quantization parameters. Each column's scale is 2 * reach / 2^width, and a number is off by half that.

        The width is the least at which every column's variation spans 2^(bits - 4) steps, and at which the scale of
        every whole column divides 1, so that its values are exact.
        """
        spans = np.log2(2 * self.reach)
        outliers = math.ceil((spans - np.log2(self.variation)).max()) - quantization.USUAL_SPAN_BITS
        exact = int(spans.max(initial=0, where=self.is_whole))
        width = min(max(bits + max(outliers, 0), exact), widths.QUANTIZED)
        scale = self.range.along_axis(2 * self.reach / 2**width, rank)
        return QuantizationParameters(scale, 2 ** (width - 1), width)

    def with_strides(self, strides: Array) -> "InputColumns":
        """Widens the quiet columns, and refines the step of any column, by what the model does with them.

        A stride is the smallest move of a column that changes the model's result clearly. It is infinite for a column
        that was not tried, or that never matters. No column is widened beyond the widest one.
        """
        own, widest = self.range.high, self.range.high.max()
        is_flag = self.is_constant & self.is_whole & (strides >= LEAST_FLAG_STRIDE)
        widened = np.maximum(own, np.minimum(STRIDES_IN_RANGE * strides, widest or 1))
        reach = power_above(np.where(self.is_quiet, np.maximum(widened, 2 * is_flag), own))
        bounds = replace(self.range, low=-reach, high=reach)
        variation = np.minimum(np.minimum(self.variation, STRIDES_IN_VARIATION * strides), reach)
        is_whole = self.is_whole & (is_flag | ~self.is_constant)
        return replace(self, range=bounds, variation=variation, is_whole=is_whole)

    def with_stated(self, stated: Mapping[int, Bounds]) -> "InputColumns":
        """Give these columns the bounds that --range states."""
        low, high, is_stated = self.range.low.copy(), self.range.high.copy(), self.range.is_stated.copy()
        for column, (low[column], high[column]) in stated.items():
            is_stated[column] = True
        variation = np.where(is_stated & (high > low), np.minimum(self.variation, high - low), self.variation)
        return replace(self, range=InputRange(self.range.axis, low, high, is_stated), variation=variation)


def observed_columns(samples: Array, is_missing: Array | None = None) -> InputColumns:
    """What the samples, which lie on the first axis, say of an input's columns.

    The columns lie on the last axis, unless those of another axis differ far more in size, as the channels of a
    batch of time series do. A column that is always 0 has no range yet; `with_strides` gives it one.
    """
    values = np.ma.array(samples, np.float64, mask=False if is_missing is None else is_missing)
    values = values.reshape(len(samples), *(samples.shape[1:] or (1,)))
    last = values.ndim - 2
    axes = range(last + 1) if last > 1 else [last]
    axis = max(axes, key=lambda x: _disparity(_by_column(values, x)) * (8 if x == last else 1))
    columns = _by_column(values, axis)
    peaks = np.abs(columns).max(2).filled(0)
    centres = np.array([np.median(x.compressed()) if x.count() else 0 for x in columns.swapaxes(0, 1)])
    deviations = np.abs(columns - centres[:, None]).max(2).filled(0)
    largest, reach = peaks.max(0), _reach(peaks)
    if last > 1:
        shared = _reach(peaks.max(1, keepdims=True))
        reach = np.where(SHARED_RANGE * reach > shared, shared, reach)
    is_constant = ~deviations.any(0)
    is_quiet = is_constant | ((peaks > 0).mean(0) <= QUIET_SHARE)
    is_whole = (columns % 1 == 0).filled(True).all((0, 2))
    usual_deviation = _quantile_of_positive(deviations, 0.5)
    variation = np.where(is_constant, np.where(largest > 0, largest, np.inf), usual_deviation)
    bounds = InputRange(axis, -reach, reach, np.zeros(len(reach), bool))
    return InputColumns(bounds, variation, is_whole, is_constant, is_quiet)


def _reach(peaks: Array) -> Array:
    """For each column, the size that unseen inputs are not expected to pass. `peaks` has a row for each sample."""
    return np.asarray(peaks.max(0) * headroom(peaks.max(0) / _quantile_of_positive(peaks, 0.75), len(peaks)))


def _by_column(values: np.ma.MaskedArray, axis: int) -> np.ma.MaskedArray:
    """With three axes: the samples, the columns, and the elements of one column."""
    return np.ma.array(np.moveaxis(values, axis + 1, 1)).reshape(len(values), values.shape[axis + 1], -1)


def _disparity(columns: np.ma.MaskedArray) -> float:
    """How many times as large the largest column is as the smallest."""
    peaks = np.abs(columns).max((0, 2)).filled(0)
    return float(peaks.max() / max(peaks.min(), peaks.max() * 2.0**-64)) if peaks.any() else 1.0


def _quantile_of_positive(sizes: Array, share: float) -> Array:
    """For each column, over the samples in which it is not 0. A column without such a sample gets 1."""
    counts = np.count_nonzero(sizes, axis=0)
    places = len(sizes) - 1 - np.floor((1 - share) * np.maximum(counts - 1, 0)).astype(int)
    return np.where(counts > 0, np.take_along_axis(np.sort(sizes, 0), places[None], 0)[0], 1.0)
