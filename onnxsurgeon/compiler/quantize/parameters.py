"""Chooses a tensor's range and step from its statistics. Both are powers of two, so they tell little of the data."""

import enum
import math
from dataclasses import dataclass, replace

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, compact
from onnxsurgeon.compiler.quantize.statistics import LogMean, Statistics
from onnxsurgeon.encoding import Encoding

HEADROOM = 1.5  # at least, over the largest value seen
MOST_HEADROOM, WIDEST_SPREAD = 2.0**10, 16
ENOUGH_SAMPLES = 16  # with fewer, the headroom grows
USUAL_SPAN_BITS = 4  # by which a range exceeds the peak of a typical row, without calling for more bits
OWN_SCALE_BITS = 2  # a channel whose range is this much smaller gets a step of its own
BULK_SHARE = 0.95
EDGE_STEPS = 4  # beyond a side that is provably 0, for rounding
LEAST_WHOLE_RANGE = 16
WIDEST = 48
UNLIKE_MARGIN = 4  # A channel that is far smaller than the others gets this much more headroom than they do.


@dataclass(frozen=True)
class Precision:
    bits: int  # of a usual tensor
    limb: int  # the bits that one lookup checks

    @property
    def spare_headroom(self) -> float:
        """Where bits are plenty, a third of the further ones go to the range."""
        return float(2 ** (max(self.bits - 12, 0) // 3))


@dataclass(frozen=True)
class QuantizationParameters:
    """The numbers (i - zero) * step, for 0 <= i < 2^width."""

    step: Array  # one, or one per channel
    zero: int
    width: int

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.step, np.array(self.zero))

    def coarser(self, bits: int) -> "QuantizationParameters":
        """The same range with that many fewer bits."""
        return QuantizationParameters(self.step * 2**bits, math.ceil(self.zero / 2**bits), self.width - bits)


class Channels(enum.Enum):
    """Which channels may have a step of their own."""

    ALIKE = enum.auto()  # none, as for a table
    BULK = (
        enum.auto()
    )  # a few outliers leave the rest a finer one. After a gate, a quiet channel may be large at any time
    EACH = enum.auto()  # features, and sums of many terms


def grid_for(
    seen: Statistics,
    bounds: tuple[Array, Array],
    precision: Precision,
    channels: Channels,
    more_bits: int = 0,
    shares: Array | float = 1.0,
) -> QuantizationParameters:
    """`bounds` hold for any input, and may differ by channel. `shares` are the sizes of unlike channels."""
    low, high = float(bounds[0].min()), float(bounds[1].max())
    reach = min(reach_of(seen) * precision.spare_headroom, max(-low, high) * (1 + 1 / 16) or 1)
    span = _power_above(reach * (1 + 1 / 16) if low >= 0 or high <= 0 else 2 * reach)
    outliers = math.ceil(math.log2(span / precision.spare_headroom / seen.row_peak.value)) - USUAL_SPAN_BITS
    width = min(precision.bits + max(outliers, 0) + more_bits, WIDEST)
    zero = EDGE_STEPS if low >= 0 else 2**width - EDGE_STEPS if high <= 0 else 2 ** (width - 1)
    step = np.array(span / 2**width)
    if channels is not Channels.ALIKE:
        reaches = _channel_reaches(seen)
        reaches = np.maximum(reaches, np.quantile(reaches, BULK_SHARE) if channels is Channels.BULK else 0)
        certain = np.maximum(-bounds[0], bounds[1])
        reaches = np.minimum(reaches * precision.spare_headroom, np.where(certain > 0, certain, np.inf))
        finer = np.floor(np.log2(reach / reaches)) - 1
        finer = np.maximum(np.where(finer >= OWN_SCALE_BITS, finer, 0), -np.log2(shares * UNLIKE_MARGIN))
        step = compact(step / 2**finer)
    return QuantizationParameters(step, zero, width)


def with_less_headroom(seen: Statistics) -> Statistics:
    """For samples that differ by decades, as quiet and loud sounds do. Such a spread says little of the next peak."""
    usual = max(float(seen.sample_peak.value), seen.peaks.max() / WIDEST_SPREAD)
    return replace(seen, sample_peak=LogMean.of(np.array([usual])))


def whole_range(seen: Statistics, bounds: tuple[float, float]) -> tuple[int, int]:
    reach = _power_above(max(2 * reach_of(seen), LEAST_WHOLE_RANGE))
    return int(max(-reach, bounds[0])), int(min(reach - 1, bounds[1]))


def reach_of(seen: Statistics) -> float:
    """The size that unseen inputs are not expected to pass."""
    peak = seen.peaks.max()
    expected = peak * headroom(peak / seen.sample_peak.value, seen.samples)
    return float(max(expected, _anchored_reaches(seen).max())) or float(headroom(np.ones(()), seen.samples))


def _channel_reaches(seen: Statistics) -> Array:
    """A channel that is often 0, as after a Relu, may be as large as any when it is not."""
    own = seen.peaks * headroom(seen.peaks / seen.channel_peak.value, seen.samples)
    own = np.maximum(own, _anchored_reaches(seen))
    return np.where(seen.channel_peak.count > 0.9 * seen.samples, own, reach_of(seen))


def _anchored_reaches(seen: Statistics) -> Array:
    return HEADROOM * seen.anchors.peaks if seen.anchors else np.zeros(())


def headroom(spread: Array, samples: int) -> Array:
    """The further the largest sample lies from a typical one, the further the next may lie from that."""
    scarcity = max(ENOUGH_SAMPLES / samples, 1) ** 0.5
    return np.asarray(np.clip(HEADROOM * scarcity * spread, HEADROOM, MOST_HEADROOM))


def _power_above(number: float) -> float:
    return float(2.0 ** math.ceil(math.log2(number)))
