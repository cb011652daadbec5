"""Makes up inputs that the circuit accepts although calibration has not seen them. This runs in a child process.

A prover may choose any input within the ranges, so the precision is tried on more than the samples: on single columns
moved across their range, on blends of two samples, and on points where the model is about to change its decision.
"""

import bisect
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends.runtimes import Loader, Tensors
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.quantize.input_ranges import STRIDES_IN_VARIATION, InputColumns, Stated

# A stride is a move that changes a result by a quarter of its usual magnitude. A column whose effect levels off may
# never do that, so 32 times the move that changes a result by 1/128 counts as a stride too.
STRIDES_PER_CHANGE = {1 / 4: 1, 1 / 128: 32}
STRIDE_OCTAVES = 64  # The search for a stride covers this many powers of two, down from the widest range.
STRIDE_SAMPLES = 12  # Among so many samples, it starts from the one on which the column has the most effect.
STRIDE_RUNS = STRIDE_SAMPLES + 6 * len(STRIDES_PER_CHANGE)  # of the model, for one search
MOVE_OCTAVES = 8  # A moved column goes between all and 2^-8 of the way to an end of its range.
# A constant column, whose usual move is not known, covers three times as many powers of two.
HALVINGS = 10  # A point near a decision is found by halving the way between two others this many times.
CORNERS = 16  # So many anchors have all stated columns at an end of their ranges at once.
MOST_PROBES = 384


@dataclass(frozen=True)
class Probe:
    """An input, with the static model's results for it."""

    feeds: Tensors
    expected: Tensors  # the static model's results


@dataclass(frozen=True)
class Exploration:
    """The final columns of the inputs, and the inputs that were made up within their ranges."""

    columns: dict[str, InputColumns]
    anchors: list[Tensors]  # Inputs that the circuit should accept, so they count when ranges are chosen.
    probes: list[Probe]  # Inputs on which the circuit must be right if it accepts them.


@dataclass(frozen=True)
class Explorer:
    """Runs the static model on made-up inputs, about `runs` times for each of its two tasks."""

    load: Loader
    model: Path
    samples: Sequence[Tensors]
    judged: Mapping[str, float]  # the results that are compared, each with its usual magnitude
    deciding: Sequence[str]  # those among them whose largest entry, or whose sign, is a decision
    runs: int

    def explore(self, observed: Mapping[str, InputColumns], stated: Stated) -> Exploration:
        """Settle each column's range, and then make up anchors and probes."""
        session = _Session(self)
        strides = {name: session.strides(name, x, self.runs // len(observed)) for name, x in observed.items()}
        widened = {name: x.with_strides(strides[name]) for name, x in observed.items()}
        columns = {name: x.with_stated(stated.get(name, {})) for name, x in widened.items()}
        anchors = [x for name, own in columns.items() for x in session.anchors(name, own, strides[name])]
        count = min(self.runs // 4, MOST_PROBES) // 3
        moved, blends = session.moved(columns, count), session.blends(columns, count)
        near = session.near_decisions(columns, [*moved, *blends], min(count, self.runs // (2 * HALVINGS)))
        probes = [*anchors[:MOST_PROBES], *moved, *blends, *near]
        return Exploration(columns, [x.feeds for x in anchors], probes)


class _Session:
    """The loaded model, with a seeded generator so that the same samples give the same probes."""

    def __init__(self, explorer: Explorer) -> None:
        self._explorer, self._samples = explorer, explorer.samples
        self._run = explorer.load(explorer.model, list(explorer.judged))
        self._rng = np.random.default_rng(0)

    def strides(self, name: str, columns: InputColumns, runs: int) -> Array:
        """The stride of each column of a table, and of each quiet column of an image or a sequence.

        Where the model is too slow to try each column, neighbours move together, and all get the finest stride.
        """
        strides, axis = np.full(len(columns.is_quiet), np.inf), columns.range.axis
        tried = np.flatnonzero(columns.is_quiet | (self._samples[0][name].ndim <= 2))
        top = int(np.log2(columns.range.high.max() or 1)) + 1
        starts = self._answered(self._samples[:: -(-len(self._samples) // STRIDE_SAMPLES)])
        for group in self._groups(tried, runs // STRIDE_RUNS) if starts else ():
            effect = functools.partial(self._effect, name, axis, group)
            start = max(starts, key=functools.partial(effect, top))
            octaves = range(top - STRIDE_OCTAVES + 2, top + 1)
            for change, factor in STRIDES_PER_CHANGE.items():
                first = bisect.bisect(octaves, change, key=functools.partial(effect, start=start))
                found = factor * 2.0 ** octaves[first] if first < len(octaves) else np.inf
                strides[group] = np.minimum(strides[group], found)
        return strides

    def anchors(self, name: str, columns: InputColumns, strides: Array) -> list[Probe]:
        """Samples with a stated column at each end of its range, and with a constant column changed.

        A constant whole number is raised by 1, as a rare flag would be. Any other moves by a few strides.
        """
        bounds, found = columns.range, list[Tensors]()
        most = self._explorer.runs // STRIDE_RUNS
        for group in self._groups(np.flatnonzero(bounds.is_stated), most):
            for end in (bounds.low, bounds.high):
                found.append(_changed(self._any_sample(), name, bounds.axis, group, 0, end[group]))
        stated = np.flatnonzero(bounds.is_stated)
        for _ in range(CORNERS if len(stated) > 1 else 0):
            ends = np.where(self._rng.random(len(stated)) < 0.5, bounds.low[stated], bounds.high[stated])
            found.append(_changed(self._any_sample(), name, bounds.axis, stated, 0, ends))
        moves = np.where(columns.is_whole, 1, np.minimum(STRIDES_IN_VARIATION * strides, bounds.high / 2))
        for group in self._groups(np.flatnonzero(columns.is_constant & ~bounds.is_stated), most):
            found.append(_changed(self._any_sample(), name, bounds.axis, group, 1, moves[group]))
        return self._answered(found)

    def moved(self, inputs: Mapping[str, InputColumns], count: int) -> list[Probe]:
        """Samples in which one column has moved toward an end of its range. The columns take turns."""
        every = [(name, column) for name, x in inputs.items() for column in range(len(x.is_quiet))]
        found = []
        for at in itertools.islice(itertools.cycle(self._rng.permutation(len(every))), count):
            name, column = every[at]
            bounds = inputs[name].range
            end = self._rng.choice([bounds.low[column], bounds.high[column]])
            way = 2.0 ** -self._rng.uniform(0, MOVE_OCTAVES * (3 if inputs[name].is_constant[column] else 1))
            found.append(_changed(self._any_sample(), name, bounds.axis, [column], 1 - way, way * end))
        return self._answered(found)

    def blends(self, inputs: Mapping[str, InputColumns], count: int) -> list[Probe]:
        """Points on the way between two samples."""
        pairs = ((self._any_sample(), self._any_sample()) for _ in range(count))
        return self._answered([_blend(a, b, self._rng.random(), inputs) for a, b in pairs])

    def near_decisions(
        self, inputs: Mapping[str, InputColumns], others: Sequence[Probe], count: int
    ) -> list[Probe]:
        """Points between a sample and another input for which the model decides otherwise."""
        if not self._explorer.deciding or not count:
            return []
        starts = self._answered([self._any_sample() for _ in range(count)])
        ends = [(self._decision(x), x) for x in (*starts, *others)]
        found = []
        for near in starts:
            decision = self._decision(near)
            if opposite := [x for theirs, x in ends if theirs != decision]:
                far = opposite[self._rng.integers(len(opposite))]
                for _ in range(self._rng.integers(2, HALVINGS + 1)):
                    for middle in self._answered([_blend(near.feeds, far.feeds, 0.5, inputs)]):
                        near, far = (middle, far) if self._decision(middle) == decision else (near, middle)
                found.append(near)
        return found

    def _effect(self, name: str, axis: int, group: Array, octave: int, start: Probe) -> float:
        """How far a move of 2^octave changes the results, in their usual magnitudes. It is infinite if they fail."""
        for end in self._answered([_changed(start.feeds, name, axis, group, 1, 2.0**octave)]):
            judged = self._explorer.judged
            changes = (np.abs(end.expected[y] - start.expected[y]).max() / (judged[y] or 1) for y in judged)
            return float(max(changes, default=0))
        return np.inf

    def _decision(self, probe: Probe) -> list[object]:
        scores = (np.atleast_1d(probe.expected[name]) for name in self._explorer.deciding)
        return [(y.argmax(-1) if y.shape[-1] > 1 else y > 0).tolist() for y in scores]

    def _answered(self, inputs: Sequence[Tensors]) -> list[Probe]:
        """Those inputs for which the model has a finite result, each with that result."""
        found = []
        for feeds in inputs:
            try:
                results = self._run(feeds) if self._explorer.judged else {}
            except Exception:  # The model checks its input, and onnxruntime's errors have no common class.
                continue
            if all(np.isfinite(y).all() for y in (*results.values(), *feeds.values())):
                found.append(Probe(feeds, results))
        return found

    def _any_sample(self) -> Tensors:
        return self._samples[int(self._rng.integers(len(self._samples)))]

    @staticmethod
    def _groups(columns: Array, most: int) -> Iterator[Array]:
        yield from np.array_split(columns, min(len(columns), max(most, 1))) if len(columns) else ()


def _changed(
    feeds: Tensors, name: str, axis: int, columns: Array | list[int], factor: float, addend: Array | float
) -> Tensors:
    """A copy in which each of the columns holds factor * x + addend."""
    changed = np.array(feeds[name], np.float64, ndmin=1)
    by_column = np.moveaxis(changed, axis, -1)
    by_column[..., columns] = factor * by_column[..., columns] + addend
    with np.errstate(all="ignore"):
        return {**feeds, name: changed.astype(feeds[name].dtype).reshape(feeds[name].shape)}


def _blend(a: Tensors, b: Tensors, way: float, inputs: Mapping[str, InputColumns]) -> Tensors:
    """Numbers lie that far on the way from a to b. Any other input, such as a category or a mask, is a's."""
    blended = {name: np.asarray((1 - way) * a[name] + way * b[name]).astype(a[name].dtype) for name in inputs}
    return a | blended
