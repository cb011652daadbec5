"""What `--tolerance` is a share of, and how far one result is from the original's by that measure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import share_text
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.graph.values import Array

LEAST_SHARE = 1 / 4  # An output that comes near 0 still counts as this share of its median magnitude.
ENOUGH_SAMPLES = 8  # With fewer, a channel can be small in all of them by chance.
EXCEPTIONS = 0.1  # A small channel may be large in this share of the samples.
DEAD_UNITS = 1 / 32  # A smaller share of small channels is normal in a wide embedding, and means nothing.
NOISE_SHARE = 1 / 8  # A channel whose float rounding takes more of the tolerance is not judged by itself.


class Error(NamedTuple):
    """The largest difference in a result, as a share of the magnitude that it is judged by."""

    share: float
    place: str  # the output, with its channel where the channels are judged apart

    def __str__(self) -> str:
        if not np.isfinite(self.share):
            return f"{self.place} is NaN, infinite or all 0 in the original"
        return f"{self.place} is off by {share_text(self.share)} of its magnitude"


@dataclass(frozen=True)
class Tolerance:
    """A float output may differ from the original's by `share` of its largest magnitude in that sample.

    `floors` holds the least magnitude that each output counts as. A floor with several entries along one
    axis means that the channels on that axis differ greatly in size, so each is judged by its own magnitude.
    """

    share: float
    floors: dict[str, Array]

    def error(self, got: Tensors, expected: Tensors, ignored: Mapping[str, Array]) -> Error:
        """The worst error of one sample. `ignored` marks the elements that have no meaning."""
        errors = (
            _error(name, got[name], expected[name], floor, ignored.get(name))
            for name, floor in self.floors.items()
            if name in got
        )
        return max(errors, default=Error(0.0, ""))

    def shares(self, got: Stack, expected: Stack, ignored: Stack) -> Array:
        """The size of that error for each of many samples."""
        found = np.zeros(len(got))
        for name in self.floors.keys() & got.arrays.keys():
            own = _shares(
                got.arrays[name], expected.arrays[name], self.floors[name], ignored.arrays.get(name)
            )
            found = np.maximum(found, own.max(1))
        return found


def whole_floors(expected: Sequence[Tensors]) -> dict[str, Array]:
    """One floor for each float output. Without it, no precision would do for a sample whose output is near 0."""
    names = [name for name, y in expected[0].items() if y.dtype.kind == "f"] if expected else []
    return {name: _floor(np.array([_sizes(x[name]).max(initial=0) for x in expected])) for name in names}


def is_distribution(y: Array) -> bool:
    """Whether each of its rows holds probabilities that add up to 1."""
    is_row = y.dtype.kind == "f" and y.shape[-1:] > (1,)
    return bool(is_row and y.min() >= 0 and np.allclose(y.sum(-1), 1, atol=1e-3))


def unlike_axis(samples: Sequence[Array]) -> int | None:
    """The axis of an output on which some channel is far smaller than the largest in nearly every sample, if any.

    Among n channels of like size the smallest is about 1/n of the largest, so it takes 1/(4n) to count.
    """
    found = {}
    for axis, length in enumerate(samples[0].shape):
        peaks = _channel_peaks(samples, axis)
        peaks = peaks[
            peaks[:, peaks.max(0).argmax()] > 0
        ]  # Where the largest channel is 0, no other can be small.
        if not len(peaks):
            return None
        limit = (4.0 * length) ** -max(ENOUGH_SAMPLES / len(peaks), 1)
        is_large = peaks > limit * peaks.max(1, keepdims=True)
        is_small = (is_large.sum(0) <= EXCEPTIONS * np.count_nonzero(peaks, axis=0)) & _is_active(peaks)
        if is_small.mean() >= DEAD_UNITS:
            found[axis] = peaks.max(0)[is_small].min()
    return min(found, key=found.__getitem__, default=None)


def channel_floors(samples: Sequence[Array], noise: Sequence[Array], axis: int, share: float) -> Array:
    """A floor for each channel on the axis. `noise` is how far float rounding alone moves the output.

    A channel that is hardly ever other than 0, or is nothing but such noise, has no size of its own and keeps the whole output's.
    """
    peaks = _channel_peaks(samples, axis)
    own = np.array([_floor(channel) for channel in peaks.T])
    is_clean = _channel_peaks(noise, axis).max(0) <= NOISE_SHARE * share * own
    floors = np.where(_is_active(peaks) & is_clean, own, np.median(peaks.max(1)))
    return floors.reshape([-1 if other == axis else 1 for other in range(samples[0].ndim)])


def _error(name: str, got: Array, expected: Array, floor: Array, ignored: Array | None) -> Error:
    (shares,) = _shares(np.asarray(got)[None], np.asarray(expected)[None], floor, ignored)
    worst = int(shares.argmax())
    return Error(float(shares[worst]), f"channel {worst} of {name}" if floor.size > 1 else name)


def _shares(got: Array, expected: Array, floor: Array, ignored: Array | None) -> Array:
    """The errors in one output, with a row for each sample on the first axis and a column for each floor."""
    reference = np.asarray(expected, np.float64)
    differences = np.abs(got - reference)
    if ignored is not None:
        reference, differences = np.where(ignored, 0, reference), np.where(ignored, 0, differences)
    shared = tuple(axis for axis in range(1, reference.ndim) if not floor.ndim or floor.shape[axis - 1] == 1)
    largest, sizes = (x.max(shared).reshape(len(reference), -1) for x in (differences, np.abs(reference)))
    with np.errstate(all="ignore"):
        shares = np.where(largest == 0, 0, largest / np.maximum(sizes, floor.ravel()))
    return np.where(np.isfinite(shares), shares, np.inf)


def _channel_peaks(samples: Sequence[Array], axis: int) -> Array:
    """The largest magnitude of each channel, with a row for each sample."""
    return np.array([np.moveaxis(_sizes(y), axis, 0).reshape(y.shape[axis], -1).max(1) for y in samples])


def _is_active(peaks: Array) -> Array:
    """Whether each channel is other than 0 often enough to show its size."""
    return np.asarray(np.count_nonzero(peaks, axis=0) >= min(len(peaks) / 2, ENOUGH_SAMPLES))


def _floor(peaks: Array) -> Array:
    return np.array(LEAST_SHARE * np.median(peaks[peaks > 0]) if peaks.any() else 0.0)


def _sizes(y: Array) -> Array:
    return np.asarray(np.where(np.isfinite(y), np.abs(y), 0), np.float64)
