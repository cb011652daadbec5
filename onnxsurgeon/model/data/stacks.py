"""The tensors of many samples in one array for each name, so that a million rows take no million objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.graph.values import Array


@dataclass(frozen=True, eq=False)
class Stack(Mapping[int, Tensors]):
    """Maps each sample's number to its tensors. The arrays hold them along a first axis, in the order of the numbers."""

    numbers: Array  # These rise.
    arrays: Tensors

    @classmethod
    def of(cls, samples: Mapping[int, Tensors]) -> "Stack":
        """Stack the samples, unless they are stacked already. All must have the same names."""
        if isinstance(samples, Stack):
            return samples
        listed = [samples[at] for at in sorted(samples)]
        names = dict.fromkeys(name for x in listed for name in x)
        return cls(
            np.array(sorted(samples), np.int64), {name: np.stack([x[name] for x in listed]) for name in names}
        )

    def rows(self, chosen: Array | slice) -> "Stack":
        """Keep the samples at these positions of the first axis, or under this mask."""
        return Stack(self.numbers[chosen], {name: x[chosen] for name, x in self.arrays.items()})

    def only(self, numbers: Array) -> "Stack":
        """Keep the samples with these numbers, all of which it must have."""
        return self if len(numbers) == len(self) else self.rows(np.searchsorted(self.numbers, numbers))

    def pieces(self, most: int) -> Iterator["Stack"]:
        """Yield the samples in order, at most so many at a time."""
        return (self.rows(slice(first, first + most)) for first in range(0, len(self), most))

    def __getitem__(self, number: int) -> Tensors:
        row = self.numbers.searchsorted(number)
        if row == len(self) or self.numbers[row] != number:
            raise KeyError(number)
        return {name: x[row, ...] for name, x in self.arrays.items()}

    def __iter__(self) -> Iterator[int]:
        return map(int, self.numbers)

    def __len__(self) -> int:
        return len(self.numbers)


def joined(pieces: list[Stack]) -> Stack:
    """Join stacks with the same names, whose numbers follow each other."""
    if not pieces:
        return Stack.of({})
    arrays = {name: np.concatenate([x.arrays[name] for x in pieces]) for name in pieces[0].arrays}
    return Stack(np.concatenate([x.numbers for x in pieces]), arrays)


def any_in_each(marks: Array) -> Array:
    """For each sample of a stacked array of booleans, return whether any of its elements is true."""
    return np.asarray(marks.any(tuple(range(1, marks.ndim))))
