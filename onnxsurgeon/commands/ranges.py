"""The ranges of a circuit's inputs in the user's terms: what --range names, what the summary shows, and what is refused."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.quantize.input_ranges import Bounds, InputColumns, InputRange, Stated
from onnxsurgeon.errors import BadInput, nearest
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.data.stacks import Stack


@dataclass(frozen=True)
class ColumnRange:
    """The numbers that a circuit accepts in one column, or in a whole input if all its columns agree."""

    name: str  # as --range takes it
    low: float
    high: float


@dataclass(frozen=True)
class Outlier:
    """A number that lies outside its column's range."""

    column: ColumnRange
    number: float

    def __str__(self) -> str:
        low, high = self.column.low, self.column.high
        return f"the input {self.column.name} holds {_text(self.number)}, outside its range of {_text(low)} to {_text(high)}"

    @property
    def wider_range(self) -> str:
        """The value of a --range that would take it."""
        low, high = min(self.column.low, self.number), max(self.column.high, self.number)
        return f"{self.column.name}={_text(low)}:{_text(high)}"


def resolve(
    wanted: Mapping[str, Sequence[float]], schema: InputSchema, observed: Mapping[str, InputColumns]
) -> Stated:
    """The stated bounds by input and column. A name is an input's, a table's column's, or INPUT[INDEX]."""
    places: dict[str, list[tuple[str, int]]] = {}
    for x in (x for x in schema.taken if x.name in observed):
        count = len(observed[x.name].is_whole)
        places |= {name: [(x.name, at)] for at, name in enumerate(_column_names(x, count))}
        places |= {f"{x.name}[{at}]": [(x.name, at)] for at in range(count)}
        places[x.name] = [(x.name, at) for at in range(count)]
    stated: dict[str, dict[int, Bounds]] = {}
    for name in wanted.keys() - places.keys():
        if any(name in (x.name, *x.columns) for x in schema.taken):
            raise BadInput(f"--range names {name}, which holds no plain numbers.", "Leave that range out.")
        named = [known for known in places if not re.search(r"\[\d+]$", known) or "[" in name]
        raise BadInput(f"--range names {name}, and the model has no such column.", nearest(name, named))
    # A single column's range wins over that of its whole input.
    for name in sorted(wanted, key=lambda name: -len(places[name])):
        for owner, column in places[name]:
            stated.setdefault(owner, {})[column] = _bounds(name, wanted[name], schema, owner)
    return stated


def column_ranges(ranges: Mapping[str, InputRange], schema: InputSchema) -> Iterator[ColumnRange]:
    """Yield the range of each column, or one range for an input whose columns all have the same."""
    for x in (x for x in schema.taken if x.name in ranges):
        low, high = ranges[x.name].low.tolist(), ranges[x.name].high.tolist()
        if len(set(low)) == len(set(high)) == 1 and len(x.columns) != 1:
            yield ColumnRange(x.name, low[0], high[0])
        else:
            yield from map(ColumnRange, _column_names(x, len(low)), low, high)


def outliers(ranges: Mapping[str, InputRange], schema: InputSchema, samples: Stack) -> dict[int, Outlier]:
    """For each sample that has one, its first number outside a range. A missing value is in every range."""
    found: dict[int, Outlier] = {}
    for x, bounds, by_column, is_outside in _compared(ranges, schema, samples):
        names = _column_names(x, len(bounds.low))
        for at in np.flatnonzero(is_outside.any((1, 2))).tolist():
            row, column = np.argwhere(is_outside[at])[0]
            own = ColumnRange(names[column], bounds.low[column], bounds.high[column])
            found.setdefault(int(samples.numbers[at]), Outlier(own, by_column[at, row, column].item()))
    return dict(sorted(found.items()))


def outlier_counts(ranges: Mapping[str, InputRange], schema: InputSchema, samples: Stack) -> dict[str, int]:
    """Count the samples that leave the range of each column, and return the commonest first."""
    counts = Counter[str]()
    for x, bounds, _, is_outside in _compared(ranges, schema, samples):
        counts.update(dict(zip(_column_names(x, len(bounds.low)), is_outside.any(1).sum(0).tolist())))
    return dict((+counts).most_common())


def _compared(
    ranges: Mapping[str, InputRange], schema: InputSchema, samples: Stack
) -> Iterator[tuple[Input, InputRange, Array, Array]]:
    """Yield each input with its range, its numbers by sample, row and column, and whether each lies outside."""
    for x in (x for x in schema.taken if x.name in ranges and samples):
        bounds, numbers = ranges[x.name], samples.arrays[x.name].reshape(len(samples), *(x.shape or [1]))
        by_column = np.moveaxis(numbers, bounds.axis + 1, -1).reshape(len(samples), -1, len(bounds.low))
        yield x, bounds, by_column, (by_column < bounds.low) | (by_column > bounds.high)


def _text(number: float) -> str:
    """With the fewest digits that give the same number again, as a float32 if it is one."""
    with np.errstate(over="ignore"):
        is_short = float(np.float32(number)) == number and abs(number) < 2**24
    return (
        str(np.float32(number) if is_short else number).removesuffix(".0")
        if number % 1 or abs(number) >= 1e16
        else str(int(number))
    )


def _column_names(x: Input, count: int) -> Sequence[str]:
    if len(x.columns) == count:
        return x.columns
    return [x.name] if count == 1 else [f"{x.name}[{at}]" for at in range(count)]


def _bounds(name: str, given: Sequence[float], schema: InputSchema, owner: str) -> Bounds:
    """In the input's own type, so that a number which is typed like a bound is within it."""
    kind = next(x.type for x in schema.taken if x.name == owner)
    try:
        low, high = map(float, given)
    except (TypeError, ValueError):
        raise BadInput(
            f"the range of {name} cannot be {given}.", "Give a pair of numbers, the lower one first."
        ) from None
    if kind.is_floating_point():
        with np.errstate(over="ignore"):
            ends: Array = np.array([low, high], kind.numpy())
        low, high = ends.tolist()
    elif math.isfinite(low + high):
        low, high = math.ceil(low), math.floor(high)
    least, most = (kind.min, kind.max) if kind.is_floating_point() or kind.is_integer() else (0, 1)
    if not max(float(least), -(2.0**61)) <= low <= high <= min(float(most), 2.0**61):
        raise BadInput(
            f"the range of {name} cannot be {given[0]:g} to {given[1]:g}.",
            f"Give the lower bound first, and bounds that {kind.name.lower()} holds, of at most 2e18.",
        )
    return low, high
