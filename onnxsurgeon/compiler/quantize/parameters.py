"""Chooses a tensor's quantization parameters from its statistics: a scale, a zero point and a width in bits.

The range is chosen first, as the largest value that calibration saw times a headroom. The width is the precision's,
with more bits for outliers, and the scale is the range divided by 2^width. Ranges and scales are powers of two, so
they tell little of the calibration data, and most changes of scale are shifts.
"""

import enum
import math
from dataclasses import dataclass, replace

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, compact
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.statistics import LogMean, Statistics
from onnxsurgeon.encoding import Encoding

HEADROOM = 1.5  # A range reaches at least this many times past the largest value that was seen.
MOST_HEADROOM = 2.0**10  # It reaches no further than this, however much the samples vary.
WIDEST_SPREAD = 16  # Over many decades, the largest sample counts as at most this many usual ones.
ENOUGH_SAMPLES = 16  # With fewer samples, the headroom grows by the root of the shortfall.
USUAL_SPAN_BITS = 4  # A range may exceed a usual row's peak by this many bits before the width grows.
OWN_SCALE_BITS = 2  # A channel gets a scale of its own if that is finer by at least this many bits.
BULK_SHARE = 0.95  # This share of the channels forms the bulk, and the rest are outliers.
UNLIKE_MARGIN = 4  # A channel that is far smaller than the others gets this many times their headroom.
LENIENT_BITS = (
    3  # Where tensors fill limbs, one may lack this many of the bits for its outliers and its readers.
)
MINOR_BITS = 5  # And a tensor that is far smaller than the others gets this many more.
TIGHT_INPUT_BITS = 2  # An input uses about this many more bits of its range than an inner tensor.
EDGE_STEPS = 4  # A tensor that cannot be negative may still be rounded this many steps below 0.
LEAST_WHOLE_RANGE = 16  # Whole numbers may always be this large.


@dataclass(frozen=True)
class Precision:
    """The numbers that the search chooses for a whole circuit."""

    bits: int  # The width of a usual tensor.
    limb: int  # The bits that one lookup checks. A wider range check takes several lookups.
    # Whether tensors fill one limb wherever that nearly does. A limb costs the same however many of its bits are used,
    # and a bit beyond it costs a further limb. This suits large neural networks, whose time is all in limbs.
    fills_limbs: bool = False

    def width(self, needed: int, is_index: bool = False) -> int:
        """Return the width of a tensor that should have so many bits. A table leaves half of the rows to range checks."""
        whole = self.limb - is_index
        if self.is_one_limb:
            return whole
        return min(max(whole, needed - LENIENT_BITS) if self.fills_limbs else needed, widths.QUANTIZED)

    @property
    def is_one_limb(self) -> bool:
        """Whether every tensor gets just one limb, whatever it needs. All layers of a model are then wired alike."""
        return self.fills_limbs and self.bits == self.limb

    @property
    def for_minor_tensors(self) -> "Precision":
        """The precision for tensors so small that further limbs hardly cost anything."""
        return Precision(self.bits + MINOR_BITS, self.limb) if self.fills_limbs else self

    @property
    def input_bits(self) -> int:
        """The width of a usual input of plain numbers.

        Where a layer rounds off just one limb, each bit of its operand is one less for its weights. An input uses far
        more of its range than an inner tensor does, so at the same width it would leave the first weights too coarse.
        """
        return self.bits - TIGHT_INPUT_BITS if self.fills_limbs else self.bits

    def whole_limbs(self, bits: int) -> int:
        """Round a number of bits up to whole limbs."""
        return self.limb * math.ceil(bits / self.limb)

    @property
    def spare_headroom(self) -> float:
        """The factor by which ranges grow where bits are plenty: every third bit beyond 12 doubles them."""
        return 1.0 if self.fills_limbs else float(2 ** (max(self.bits - 12, 0) // 3))


@dataclass(frozen=True)
class QuantizationParameters:
    """An integer q, with 0 <= q < 2^width, stands for the number (q - zero_point) * scale.

    Rounding a number within that range is off by at most scale / 2, which is half a *step*.
    """

    scale: Array  # One for the tensor, or one for each channel.
    zero_point: int
    width: int

    @property
    def encoding(self) -> Encoding:
        """The same meaning, in the form that a program stores."""
        return Encoding(self.scale, np.array(self.zero_point))

    def coarser(self, bits: int) -> "QuantizationParameters":
        """The parameters that cover the same range with that many fewer bits."""
        zero_point = math.ceil(self.zero_point / 2**bits)
        return QuantizationParameters(self.scale * 2**bits, zero_point, self.width - bits)


class Channels(enum.Enum):
    """Which channels of a tensor may have a scale of their own."""

    # None may. The index of a lookup table needs this, since all channels share the table.
    ALIKE = enum.auto()
    # A few outliers keep the coarse scale, and all the others share a finer one. This suits the activations of a
    # neural network, where a channel that was quiet in calibration may be as large as its neighbours at any time.
    BULK = enum.auto()
    # Each may. This suits the features of a table, and sums of many terms, whose sizes are steady.
    EACH = enum.auto()


def choose_parameters(
    seen: Statistics,
    bounds: tuple[Array, Array],
    precision: Precision,
    channels: Channels,
    extra_bits: int = 0,
    shares: Array | float = 1.0,
    is_index: bool = False,
) -> QuantizationParameters:
    """Return scale = span / 2^width, where width = precision.bits + the bits for outliers + extra_bits.

    The span is the power of two that covers the expected values, or `bounds` if those are tighter. The bounds hold for
    any input, and may differ by channel. A channel whose own range is 2^k times smaller gets a scale that is 2^(k-1)
    times finer. `shares` gives the sizes of channels that are far smaller than the largest for good.
    """
    low, high = float(bounds[0].min()), float(bounds[1].max())
    reach = min(_reach(seen) * precision.spare_headroom, max(-low, high) * (1 + 1 / 16) or 1)
    span = float(power_above(reach * (1 + 1 / 16) if low >= 0 or high <= 0 else 2 * reach))
    outliers = math.ceil(math.log2(span / precision.spare_headroom / seen.row_peak.value)) - USUAL_SPAN_BITS
    width = precision.width(precision.bits + max(outliers, 0) + extra_bits, is_index)
    zero_point = EDGE_STEPS if low >= 0 else 2**width - EDGE_STEPS if high <= 0 else 2 ** (width - 1)
    scale = np.array(span / 2**width)
    if channels is Channels.ALIKE and precision.is_one_limb and low < 0 < high:
        return _tight(seen, reach, width)
    if channels is not Channels.ALIKE:
        reaches = _channel_reaches(seen)
        reaches = np.maximum(reaches, np.quantile(reaches, BULK_SHARE) if channels is Channels.BULK else 0)
        certain = np.maximum(-bounds[0], bounds[1])
        reaches = np.minimum(reaches * precision.spare_headroom, np.where(certain > 0, certain, np.inf))
        finer = np.floor(np.log2(reach / reaches)) - 1
        finer = np.maximum(np.where(finer >= OWN_SCALE_BITS, finer, 0), -np.log2(shares * UNLIKE_MARGIN))
        scale = compact(scale / 2**finer)
    return QuantizationParameters(scale, zero_point, width)


def _tight(seen: Statistics, reach: float, width: int) -> QuantizationParameters:
    """Spend the few bits of one limb on just the range that is expected. Tables and products take any scale.

    Each side gets the headroom of the whole, and at least half of the other side's reach.
    """
    sides = np.array(
        [
            -min(own.low.min() for own in _with_anchors(seen)),
            max(own.high.max() for own in _with_anchors(seen)),
        ]
    )
    below, above = reach * np.maximum(sides / (sides.max() or 1), 1 / 2)
    scale = (below + above) / 2**width
    return QuantizationParameters(np.array(scale), round(below / scale), width)


def _with_anchors(seen: Statistics) -> list[Statistics]:
    return [seen, seen.anchors] if seen.anchors else [seen]


def with_less_headroom(seen: Statistics) -> Statistics:
    """Return the statistics to use where samples differ by decades, as quiet and loud sounds do.

    Such a spread says little of how much larger the next sample may be, so it is capped.
    """
    usual = max(float(seen.sample_peak.value), seen.peaks.max() / WIDEST_SPREAD)
    return replace(seen, sample_peak=LogMean.of(np.array([usual])))


def whole_range(seen: Statistics, bounds: tuple[float, float]) -> tuple[int, int]:
    """Return the least and the largest value to accept of a tensor of whole numbers, which is never rounded."""
    reach = float(power_above(max(2 * _reach(seen), LEAST_WHOLE_RANGE)))
    return int(max(-reach, bounds[0])), int(min(reach - 1, bounds[1]))


def headroom(spread: Array, samples: int) -> Array:
    """Return the factor by which a range exceeds the largest sample, which is `spread` times a usual one.

    The further the largest sample lies from a usual one, the further the next may lie from the largest.
    """
    scarcity = max(ENOUGH_SAMPLES / samples, 1) ** 0.5
    return np.asarray(np.clip(HEADROOM * scarcity * spread, HEADROOM, MOST_HEADROOM))


def power_above(numbers: Array | float) -> Array:
    """Round each number up to a power of two."""
    return np.asarray(2.0 ** np.ceil(np.log2(numbers)))


def _reach(seen: Statistics) -> float:
    """The magnitude that unseen inputs are not expected to pass."""
    peak = seen.peaks.max()
    expected = peak * headroom(peak / seen.sample_peak.value, seen.samples)
    return float(max(expected, _anchored_reaches(seen).max())) or float(headroom(np.ones(()), seen.samples))


def _channel_reaches(seen: Statistics) -> Array:
    """The same for each channel. One that is often 0, as after a Relu, may be as large as any when it is not."""
    own = seen.peaks * headroom(seen.peaks / seen.channel_peak.value, seen.samples)
    own = np.maximum(own, _anchored_reaches(seen))
    return np.where(seen.channel_peak.count > 0.9 * seen.samples, own, _reach(seen))


def _anchored_reaches(seen: Statistics) -> Array:
    return HEADROOM * seen.anchors.peaks if seen.anchors else np.zeros(())
