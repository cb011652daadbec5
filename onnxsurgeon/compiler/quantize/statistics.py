"""What calibration keeps of each tensor. A channel is a position on the last axis.

The statistics of two sets of samples combine with `|`. They are gathered in a child process, beside onnxruntime.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends.runtimes import Loader, Tensors
from onnxsurgeon.compiler.ir.program import Array

ELEMENTS_AT_ONCE = 2**24  # The statistics are updated whenever the samples' tensors hold this many elements.
MOST_UNLIKE_ELEMENTS = 2**16  # A larger tensor is not searched for channels of unlike size.
FEW_CHANNELS = 16  # numpy is slow along a shorter last axis, so such channels are first laid apart.
UNLIKE = 64  # Channels or columns are unlike if one is always this many times smaller than another.
STEADY = 16  # A steady channel is never 0, and its largest peak is within this factor of its usual one.


@dataclass(frozen=True)
class LogMean:
    """The geometric mean of some magnitudes, without those that are 0. Unlike a mean, it ignores rare outliers."""

    total: Array
    count: Array

    @classmethod
    def of(cls, sizes: Array) -> "LogMean":
        """Take the mean over the first axis."""
        return cls(np.log2(np.where(sizes > 0, sizes, 1)).sum(0, np.float64), np.count_nonzero(sizes, axis=0))

    def __or__(self, other: "LogMean") -> "LogMean":
        return LogMean(self.total + other.total, self.count + other.count)

    @property
    def value(self) -> Array:
        """The mean itself, or 1 if all magnitudes were 0."""
        return np.asarray(2.0 ** (self.total / np.maximum(self.count, 1)))


@dataclass(frozen=True)
class AxisSizes:
    """The magnitudes at each position of one axis."""

    peak: Array
    usual_peak: LogMean  # The largest magnitude in a usual sample.
    least: Array  # The smallest magnitude other than 0.

    @classmethod
    def of(cls, sizes: Array, axis: int) -> "AxisSizes":
        """Measure magnitudes whose first axis holds the samples."""
        by_position = np.moveaxis(sizes, axis + 1, 1).reshape(len(sizes), sizes.shape[axis + 1], -1)
        peaks = by_position.max(2).astype(np.float64)
        least = by_position.min((0, 2), initial=np.inf, where=by_position > 0)
        return cls(peaks.max(0), LogMean.of(peaks), least)

    def __or__(self, other: "AxisSizes") -> "AxisSizes":
        peak, least = np.maximum(self.peak, other.peak), np.minimum(self.least, other.least)
        return AxisSizes(peak, self.usual_peak | other.usual_peak, least)


@dataclass(frozen=True)
class UnlikeChannels:
    """The sizes of channels that differ greatly. Both arrays broadcast against the tensor."""

    shares: Array  # A power of two for each channel: how large it is beside the largest.
    least: Array


@dataclass(frozen=True)
class Statistics:
    """The sizes that one tensor had over some samples."""

    samples: int
    low: Array  # The least value of each channel.
    high: Array  # The largest.
    least: float  # The smallest magnitude other than 0.
    sample_peak: LogMean  # The largest magnitude in a usual sample.
    row_peak: LogMean  # The same in a usual row, which runs along the last axis.
    row_size: LogMean  # The root mean square of a usual row.
    channel_peak: LogMean  # The largest magnitude of each channel in a usual sample.
    axes: list[AxisSizes]  # Empty for a large tensor.
    anchors: "Statistics | None" = None  # Those of the made-up inputs that the circuit should accept too.

    @classmethod
    def of(cls, samples: Array) -> "Statistics":
        """Measure samples that lie on the first axis. The model discards what is not finite, so that counts as 0."""
        rows = samples.reshape(len(samples), -1, samples.shape[-1] if samples.ndim > 1 else 1)
        rows = rows.astype(np.result_type(rows.dtype, np.float32), copy=False)
        rows = rows if np.isfinite(rows).all() else np.nan_to_num(rows, True, 0, 0, 0)
        if rows.shape[2] < FEW_CHANNELS:
            rows = np.moveaxis(np.moveaxis(rows, 2, 0).copy(), 0, 2)
        sizes = np.abs(rows)
        by_channel = sizes.max(1)
        searched_axes = range(samples.ndim - 1 if samples[0].size <= MOST_UNLIKE_ELEMENTS else 0)
        return cls(
            len(samples),
            rows.min((0, 1)).astype(np.float64),
            rows.max((0, 1)).astype(np.float64),
            _least_but_0(sizes),
            LogMean.of(by_channel.max(1)),
            LogMean.of(sizes.max(2).ravel()),
            LogMean.of(np.sqrt(np.square(rows, dtype=np.float64).mean(2)).ravel()),
            LogMean.of(by_channel),
            [AxisSizes.of(sizes.reshape(samples.shape), axis) for axis in searched_axes],
        )

    def __or__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.samples + other.samples,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            min(self.least, other.least),
            self.sample_peak | other.sample_peak,
            self.row_peak | other.row_peak,
            self.row_size | other.row_size,
            self.channel_peak | other.channel_peak,
            [mine | theirs for mine, theirs in zip(self.axes, other.axes)],
        )

    @property
    def peaks(self) -> Array:
        """The largest magnitude of each channel."""
        return np.asarray(np.maximum(-self.low, self.high))

    @property
    def smallest(self) -> float:
        """The least size other than 0 that the circuit should handle."""
        return min(self.least, self.anchors.least if self.anchors else math.inf, float(self.row_peak.value))

    @property
    def bits_below_usual(self) -> int:
        """How many halvings lead from the peak of a usual row to the smallest value."""
        return max(math.ceil(math.log2(self.row_peak.value / self.smallest)) - 1, 0)

    def unlike_channels(self) -> UnlikeChannels | None:
        """Return the channels of the axis on which some steady ones are far smaller than the largest, if there is one."""
        found = []
        for axis, sizes in enumerate(self.axes):
            usual = np.where(sizes.usual_peak.count == self.samples, sizes.usual_peak.value, 0)
            peak = np.maximum(sizes.peak, self.anchors.axes[axis].peak if self.anchors else 0)
            is_steady = (usual > 0) & (sizes.peak <= STEADY * usual)
            if (is_steady & (UNLIKE * peak <= usual.max())).any():
                shares = 2.0 ** np.ceil(np.log2(np.where(is_steady, peak / peak.max(), 1)))
                least = np.where(is_steady, sizes.least, self.smallest)
                dims = [-1, *[1] * (len(self.axes) - axis - 1)]
                found.append(UnlikeChannels(shares.reshape(dims), least.reshape(dims)))
        return min(found, key=lambda channels: channels.shares.min(), default=None)


def _least_but_0(sizes: Array) -> float:
    """Magnitudes are ordered as their bits are, and 0 less 1 wraps to the top. A masked minimum is far slower."""
    bits = sizes.view(f"u{sizes.itemsize}")
    least = (bits - 1).min(keepdims=True) + 1
    return float(least.view(sizes.dtype).item()) or math.inf


def measure(
    load: Loader,
    model: Path,
    names: Sequence[str],
    groups: Sequence[Mapping[int, Tensors]],
    kept: Sequence[str],
) -> tuple[list[dict[str, Statistics]], dict[int, Tensors]]:
    """Run the model, and return the statistics of its outputs for each group of samples, and the `kept` outputs by sample."""
    run, measured, results = load(model, names), [], {}
    for samples in groups:
        found: dict[str, Statistics] = {}
        runs: list[list[Array]] = []
        for at, feeds in samples.items():
            try:
                runs.append(list(map(np.asarray, run(feeds).values())))
            except Exception as error:  # onnxruntime's have no common class
                raise RuntimeError(f"on sample {at}, {error}") from None
            results[at] = {name: y for name, y in zip(names, runs[-1]) if name in kept}
            if at == max(samples) or len(runs) * sum(y.size for y in runs[0]) > ELEMENTS_AT_ONCE:
                for name, values in zip(names, zip(*runs)):
                    new = Statistics.of(np.stack(values))
                    found[name] = found[name] | new if name in found else new
                runs = []
        measured.append(found)
    return measured, results
