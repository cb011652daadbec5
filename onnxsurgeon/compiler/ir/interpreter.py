"""Runs an integer program in numpy, on many samples at once. It accepts exactly the inputs that the circuit accepts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.operations import CHECKED, is_asserted, rules_of
from onnxsurgeon.compiler.ir.program import FREE, Array, Program, Shape, Tensor
from onnxsurgeon.compiler.ir.verifier import InvalidProgram
from onnxsurgeon.encoding import LIMIT

# Samples run together in batches, so that the largest tensor of a batch has about this many elements in all.
ELEMENTS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Trace:
    """The result of running one sample. Its values mean nothing if it was refused."""

    values: dict[Tensor, Array]
    refusal: str | None


@dataclass(frozen=True)
class Traces:
    """The same for several samples, which lie along the first axis of each value."""

    values: dict[Tensor, Array]
    refusals: dict[int, str]  # by the position on that axis
    # Those that were refused for leaving a range that calibration chose, and not by one of the model's own checks.
    uncalibrated: set[int]

    def __getitem__(self, at: int) -> Trace:
        own = {x: np.array(value[at], np.int64) for x, value in self.values.items()}
        return Trace(own, self.refusals.get(at))


def encoded(program: Program, inputs: Iterable[Array]) -> list[Array]:
    """Quantize the model's numbers for each input, which gives a sample for `interpret`."""
    pairs = zip(program.inputs, inputs, strict=True)
    return [x.encoding.encode(np.asarray(numbers)) for x, numbers in pairs if x.encoding]


def interpret(program: Program, samples: Sequence[Sequence[Array]], keep: Collection[Tensor]) -> list[Trace]:
    """Run the program on each sample, which holds the integers of each input, and return the values of `keep`.

    Raises InvalidProgram if an accepted sample breaks asserted bounds.
    """
    step, found = samples_at_once(program, keep), list[Trace]()
    for batch in (samples[at : at + step] for at in range(0, len(samples), step)):
        traces = interpret_stacked(program, len(batch), list(map(np.stack, zip(*batch))), keep)
        found += (traces[at] for at in range(len(batch)))
    return found


def samples_at_once(program: Program, keep: Collection[Tensor]) -> int:
    """Return how many samples should run together."""
    return max(ELEMENTS_AT_ONCE // max(x.size for x in program.tensors if x.op != "constant" or x in keep), 1)


def interpret_stacked(
    program: Program, count: int, inputs: Sequence[Array], keep: Collection[Tensor], is_cut: bool = False
) -> Traces:
    """Do as `interpret` does for one batch of `count` samples, which lie along the first axis of each input.

    A refusal names the channel that left its range. Pass `is_cut` if the program's tensors are pieces of the model's,
    whose channels would mislead.
    """
    return _Batch(count, inputs, is_cut).run(program, set(keep))


class _Batch:
    """Samples that run together. A refused one runs on with clipped values, and keeps the first reason."""

    def __init__(self, count: int, inputs: Sequence[Array], is_cut: bool) -> None:
        self._inputs = inputs
        self._count = count
        self._is_cut = is_cut
        self._refusals: dict[int, str] = {}
        self._uncalibrated: set[int] = set()
        self._false_assertions: dict[int, str] = {}

    def run(self, program: Program, keep: set[Tensor]) -> Traces:
        given = dict(zip(program.inputs, self._inputs, strict=True))
        readers = Counter(x for y in program.tensors for x in y.operands)
        values: dict[Tensor, Array] = {}
        for y in program.tensors:
            operands = [given[y]] if y in given else [values[x] for x in y.operands]
            values[y] = self._within_bounds(y, rules_of(y).evaluate(y, operands, self._require))
            for x in y.operands:
                readers[x] -= 1
                if not readers[x] and x not in keep:
                    del values[x]
        # An assertion may rest on a check that comes later, so it is judged only now.
        for sample in self._false_assertions.keys() - self._refusals.keys():
            raise InvalidProgram(self._false_assertions[sample])
        return Traces({x: self._for_each_sample(values[x]) for x in keep}, self._refusals, self._uncalibrated)

    def _within_bounds(self, y: Tensor, values: Array) -> Array:
        """Refuse the samples that leave checked bounds, and note those that leave asserted ones."""
        if y.op in CHECKED:
            for sample, found, position in self._outside(values, y.low, y.high):
                has_channels = position and y.shape[-1] > 1 and not self._is_cut
                channel = f", in channel {position[-1]}" if has_channels else ""
                self._refusals[sample] = _out_of_range(y, found, position) + channel
                if y.op != "input":
                    self._uncalibrated.add(sample)
            return _clipped(values, y.low, y.high)
        if y.op not in FREE and is_asserted(y):
            for sample, found, _ in self._outside(values, y.low, y.high):
                fault = f"a {y.op} from {y.origin} gives {found}, but asserts [{y.low}, {y.high}]"
                self._false_assertions.setdefault(sample, fault)
        return values

    def _require(self, values: Array, low: int, high: int, complaint: Callable[[int], str]) -> Array:
        for sample, found, _ in self._outside(values, low, high):
            self._refusals[sample] = complaint(found)
        return _clipped(values, low, high)

    def _outside(self, values: Array, low: int, high: int) -> Iterator[tuple[int, int, Shape]]:
        """Yield each sample that leaves the range and is not yet refused, its first such value, and where that is."""
        if values.min() < low or values.max() > high:
            each = self._for_each_sample(values)
            is_outside = (each < low) | (each > high)
            for sample in np.flatnonzero(is_outside.reshape(len(each), -1).any(1)).tolist():
                if sample not in self._refusals:
                    position = tuple(np.argwhere(is_outside[sample])[0].tolist())
                    yield sample, int(each[sample][position]), position

    def _for_each_sample(self, values: Array) -> Array:
        return np.broadcast_to(values, (self._count, *values.shape[1:]))


def _clipped(values: Array, low: int, high: int) -> Array:
    return np.asarray(values.astype(np.int64, copy=False).clip(low, high))


def _out_of_range(y: Tensor, found: int, position: Shape) -> str:
    """Say that an element left its checked bounds, in the model's own numbers if the tensor has an encoding."""
    if y.encoding is None:
        return f"the result of {y.origin} is not finite, or is beyond its range"
    number, *ends = (y.encoding.decode(np.broadcast_to(x, y.shape))[position] for x in (found, y.low, y.high))
    held = f"{number:.6g}" if abs(found) < LIMIT // 2 else "a huge number"
    return f"{y.origin} holds {held}, outside its range of {min(ends):.6g} to {max(ends):.6g}"
