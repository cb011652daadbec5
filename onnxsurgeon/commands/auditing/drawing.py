"""Draws inputs across a circuit's ranges, with fresh randomness, so that the maker of a key cannot foresee them.

What is valid for an input comes from the model, and how far its numbers go from the integer program. The ranges that
the folder records only aim some of the draws.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import Padding, sample
from onnxsurgeon.proving.folder import CircuitFolder

TYPICAL_OCTAVES = 5  # A typical number lies between all and 2^-5 of the way to an end of its range.
UNBOUNDED = 2**30  # A range that reaches this far says nothing about the size of a typical number,
UNBOUNDED_OCTAVES = -8, 22  # which is then drawn between these powers of two.
RARE = 0.15  # The chance of each unusual choice, such as a missing value or an unknown category.
NUDGE_OCTAVES = 6  # The sizes of nudges cover this many powers of two.


@dataclass(frozen=True)
class Span:
    """The ends of the numbers in one input, for each of its elements."""

    enforced: tuple[Array, Array]  # by the input's own range check
    recorded: tuple[Array, Array]  # within those, and narrower if --range stated them
    encoding: Encoding

    @classmethod
    def of(cls, x: Tensor, encoding: Encoding, recorded: InputRange | None) -> "Span":
        """Decode the bounds of an input of the program."""
        low, high = np.sort([encoding.decode(np.full(x.shape, end)) for end in (x.low, x.high)], 0)
        if recorded is None:
            return cls((low, high), (low, high), encoding)
        ends = (recorded.along_axis(end, len(x.shape)) for end in (recorded.low, recorded.high))
        least, most = (np.clip(end, low, high) for end in ends)
        return cls((low, high), (least, most), encoding)

    @property
    def is_unbounded(self) -> bool:
        """Whether its numbers may be any floats. The way between two is then measured by their ordinals."""
        return bool(self.encoding.order_of and np.abs(self.recorded).max() >= UNBOUNDED)


class Drawer:
    """Draws values for all of a model's inputs, also for those that the circuit claims not to need."""

    def __init__(self, folder: CircuitFolder, inputs: Sequence[Input]) -> None:
        self.rng = np.random.default_rng()
        self._inputs = inputs
        self._flagged = {name for name, flag in folder.schema.label_map.missing.items() if flag}
        numbers = {x.name for x in inputs if x.role in (Role.NUMBERS, Role.CACHE, Role.UNUSED)}
        self._spans = {
            name: Span.of(x, x.encoding, folder.ranges.get(name))
            for name, x in zip(folder.schema.order, folder.program.inputs, strict=True)
            if name in numbers and x.encoding
        }

    @property
    def is_unbounded(self) -> bool:
        """Whether some input may be any float, so that it takes longer to close in on a decision."""
        return any(span.is_unbounded for span in self._spans.values())

    def typical(self) -> Tensors:
        """Draw an input whose numbers lie well within their ranges. In half of the inputs none is negative."""
        drawn, negative = self._valid(), self.rng.choice([0, 0.5])
        doubts_record = self._chance(RARE)
        for name, span in self._spans.items():
            (low, high), shape = span.enforced if doubts_record else span.recorded, drawn[name].shape
            start = np.clip(0, low, high)
            end = np.where((self._chance(negative, shape) & (low < 0)) | (high <= 0), low, high)
            way = self.rng.random(shape) * 2.0 ** -self.rng.uniform(0, TYPICAL_OCTAVES)
            free = np.where(self._chance(RARE, shape), -1, 1) * 2.0 ** self.rng.uniform(
                *UNBOUNDED_OCTAVES, shape
            )
            numbers = np.where(np.abs(end) < UNBOUNDED, start + way * (end - start), np.clip(free, low, high))
            drawn[name] = self._in_place_of(name, drawn[name], numbers)
        return self._with_missing(drawn)

    def extreme(self, base: Tensors) -> Tensors:
        """Move some of an input's elements, from one to all, to an end of their ranges or to 0."""
        drawn = dict(base)
        count = sum(base[x.name].size for x in self._inputs)
        share = count ** -self.rng.random()
        for x in self._inputs:
            if span := self._spans.get(x.name):
                low, high = span.enforced if self._chance(0.5) else span.recorded
            elif x.limit and x.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS, Role.CATEGORIES):
                low, high = np.array(0), np.array(x.limit - 1)
            else:
                continue
            ends = np.where(self._chance(0.5, x.shape), low, high)
            ends = np.where(self._chance(RARE, x.shape), np.clip(0, low, high), ends)
            drawn[x.name] = _like(base[x.name], np.where(self._chance(share, x.shape), ends, base[x.name]))
        return drawn

    def mixed(self, a: Tensors, b: Tensors) -> Tensors:
        """Take each element from one of two inputs, or take a point on the way between them."""
        if self._chance(0.5):
            return self.between(a, b, self.rng.random())
        return {x.name: self._either(x, a[x.name], b[x.name], 0.5) for x in self._inputs}

    def between(self, a: Tensors, b: Tensors, way: float) -> Tensors:
        """Return the point that far on the way from a to b. What is no number is b's with that chance."""
        found = {x.name: self._either(x, a[x.name], b[x.name], way) for x in self._inputs}
        for name, span in self._spans.items():
            ends = a[name], b[name]
            is_fixed = np.isnan(ends[0]) | np.isnan(ends[1]) | self._choices[name] | (ends[0] == ends[1])
            if span.is_unbounded:
                first, last = (span.encoding.encode(np.nan_to_num(end)) for end in ends)
                numbers = span.encoding.decode(np.asarray(first + np.rint(way * (last - first)).astype(int)))
            else:
                numbers = (1 - way) * ends[0] + way * ends[1]
            found[name] = _like(a[name], np.where(is_fixed, found[name], numbers))
        return found

    def nudged(self, base: Tensors, share: float) -> Tensors:
        """Move each float by at most `share` of itself."""
        drawn, size = dict(base), 2.0 ** -self.rng.uniform(0, NUDGE_OCTAVES)
        for name, span in self._spans.items():
            if base[name].dtype.kind == "f":
                most = np.where(self._choices[name], 0, share * np.abs(base[name]))
                moved = base[name] + size * most * self.rng.uniform(-1, 1, most.shape)
                drawn[name] = _like(base[name], np.clip(moved, *span.enforced))
        return drawn

    def completed(self, given: Tensors) -> Tensors:
        """Add to a user's sample a value for each input that it lacks."""
        return {name: _like(x, given.get(name, x)) for name, x in self._valid().items()}

    def _valid(self) -> Tensors:
        padding = list(Padding)[self.rng.integers(len(Padding))]
        return sample(self._inputs, int(self.rng.integers(2**63)), padding)

    def _in_place_of(self, name: str, valid: Array, numbers: Array) -> Array:
        """Keep the elements that are codes of categories. Sometimes make the others whole, as counts and flags are."""
        rounded = (
            np.where(np.abs(numbers) > 0.5, np.rint(numbers), numbers) if self._chance(RARE) else numbers
        )
        return _like(valid, np.where(self._choices[name], valid, rounded))

    def _with_missing(self, drawn: Tensors) -> Tensors:
        chance = self.rng.choice([0, 2 * RARE])  # Half of the inputs are complete.
        for x in self._inputs:
            if x.name in self._flagged or x.names:
                absent = len(x.names) if x.names else np.nan
                drawn[x.name] = _like(
                    drawn[x.name], np.where(self._chance(chance, x.shape), absent, drawn[x.name])
                )
        return drawn

    def _either(self, x: Input, a: Array, b: Array, chance: float) -> Array:
        """A mask, positions and lengths are valid only as a whole, so they are not mixed element by element."""
        is_whole = x.role in (Role.MASK, Role.POSITIONS, Role.LENGTHS)
        return np.where(self._chance(chance, () if is_whole else x.shape), b, a)

    @functools.cached_property
    def _choices(self) -> dict[str, Array]:
        """For each input, marks on the elements that hold the code of a category."""
        places = {x: [place for place, _ in x.choices] for x in self._inputs}
        return {
            x.name: np.isin(np.arange(np.prod(x.shape)).reshape(x.shape), own) for x, own in places.items()
        }

    def _chance(self, chance: float, shape: tuple[int, ...] = ()) -> Array:
        return np.asarray(self.rng.random(shape) < chance)


def _like(example: Array, numbers: Array) -> Array:
    """Return the numbers in the example's type, rounded if that is whole."""
    is_rounded = example.dtype.kind != "f" and numbers.dtype.kind == "f"
    with np.errstate(all="ignore"):
        return np.asarray(np.rint(numbers) if is_rounded else numbers).astype(example.dtype)
