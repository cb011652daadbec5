"""Groups rows into samples, and fills a last, short batch by repeating its last row.

A copy of a real row is within every range that the row is, and all who read the same data arrive at the same batch.
Only an axis that --batch has sized is filled. Any other first axis may be one of time or of channels, on which
too few rows are a mistake.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, counted, listed
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.reading import as_array
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.graph.values import Array

R = TypeVar("R")
T = TypeVar("T")
SHOWN_ITEMS = 100


@dataclass(repr=False, eq=False)
class Listing(Sequence[T]):
    """A read-only list, each of whose items is made when it is asked for. It is pickled as a plain list."""

    length: int
    item: Callable[[int], T]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        chosen = range(self.length)[at]
        return list(map(self.item, chosen)) if isinstance(chosen, range) else self.item(chosen)

    def __iter__(self) -> Iterator[T]:
        return map(self.item, range(self.length))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Listing) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        rest = f" and {len(self) - SHOWN_ITEMS:,} more" if len(self) > SHOWN_ITEMS else ""
        return repr(self[:SHOWN_ITEMS]) + rest


class Samples(Listing[Tensors]):
    """The samples of some data. The last has `real_rows` rows from the data, and then `padding` copies of one.

    `present` holds those that were read, by their numbers. A sample that was not wanted is empty. So is one that
    cannot be read, and `faults` then says why.
    """

    def __init__(
        self, readers: "Readers", present: Mapping[int, Tensors], faults: dict[int, BadInput]
    ) -> None:
        super().__init__(readers.count, lambda at: self.present.get(at, {}))
        self.real_rows = readers.real_rows
        self.padding = readers.padding
        self.present = present
        self.faults = faults

    @cached_property
    def stacked(self) -> Stack:
        """The samples that are present, in one array for each input."""
        return Stack.of(self.present)

    @property
    def remarks(self) -> list[str]:
        """What the user is told of the padding, if there is any."""
        if not self.padding:
            return []
        held = f"{counted(self.real_rows, 'row')} for a batch of {self.real_rows + self.padding:,}"
        return [f"sample {len(self) - 1} has only {held}, so it is padded with copies of its last row"]

    def real_rows_of(self, number: int, outputs: Tensors) -> dict[str, int]:
        """For each output of this sample that ends with rows of padding, return the number of rows before those."""
        if not self.padding or number != len(self) - 1:
            return {}
        batch = (self.real_rows + self.padding,)
        return {name: self.real_rows for name, y in outputs.items() if y.shape[:1] == batch}

    def without_padding(self, number: int, outputs: Tensors) -> Tensors:
        """Return the outputs of the sample with this number, without the rows that answer to padding."""
        return outputs | {name: outputs[name][:n] for name, n in self.real_rows_of(number, outputs).items()}


@dataclass(frozen=True)
class Wanted:
    """Which samples a command needs. By default it needs all, and one that cannot be read ends it."""

    only: int | None = None
    goes_on: bool = False  # Whether a sample that cannot be read is only noted, as long as some other can be.


ALL = Wanted()


@dataclass(frozen=True)
class Readers:
    """Samples that are counted but not yet read, so that each can be read, or refused, by itself."""

    count: int
    read: Callable[[int], Tensors]
    real_rows: int = 0
    padding: int = 0
    # Reads all samples at once, which is quicker. It leaves out those for which `read` must say what is wrong.
    read_many: Callable[[], Stack] | None = None

    @classmethod
    def in_batches(cls, rows: Sequence[R], batch: int, read: Callable[[Sequence[R]], Tensors]) -> "Readers":
        """Make a sample of each `batch` rows."""
        padding = -len(rows) % batch
        filled = [*rows, *[rows[-1]] * padding]
        return cls(
            len(filled) // batch,
            lambda at: read(filled[at * batch : (at + 1) * batch]),
            batch - padding,
            padding,
        )

    def samples(self, wanted: Wanted) -> Samples:
        """Read the samples that are wanted."""
        many = self.read_many() if self.read_many and wanted.only is None else Stack.of({})
        if wanted.only is None:
            numbers = np.setdiff1d(np.arange(self.count), many.numbers, assume_unique=True).tolist()
        else:
            numbers = [int(wanted.only)] if wanted.only in range(self.count) else []
        others, faults = dict[int, Tensors](), dict[int, BadInput]()
        for at in numbers:
            try:
                others[at] = self.read(at)
            except BadInput as fault:
                faults[at] = fault.with_traceback(None)
                if not wanted.goes_on or len(faults) == self.count:
                    raise next(iter(faults.values())) from None
        return Samples(self, dict(sorted({**many, **others}.items())) if others else many, faults)


def batched(inputs: Iterable[Input], batch: int | None) -> list[Input]:
    """Mark the inputs whose first axis has the size that --batch gave."""
    return [replace(x, is_batched=True) if x.shape[:1] == (batch,) and batch != 1 else x for x in inputs]


def padded(
    where: str, content: Mapping[str, Any], inputs: Sequence[Input]
) -> tuple[dict[str, Any], int, int]:
    """Fill the last batch of each input. Return the values, that batch's real rows, and the rows that were added."""
    batches = [x for x in inputs if x.is_batched and x.name in content and 0 not in x.shape]
    rows = {x.name: found for x in batches if (found := _rows(x, content[x.name])) is not None}
    counts = {name: len(found) for name, found in rows.items()}
    if not any(count % batches[0].shape[0] for count in counts.values()) or len(rows) < len(batches):
        return dict(content), 0, 0
    if len(set(counts.values())) > 1:
        raise BadInput(
            f"in {where}, the inputs hold different numbers of rows: "
            f"{listed(f'{name} {count}' for name, count in counts.items())}.",
            "Give each the same number, along its first axis.",
        )
    count, batch = counts[batches[0].name], batches[0].shape[0]
    padding = -count % batch
    order = np.minimum(np.arange(count + padding), count - 1)
    return {**content, **{name: found[order] for name, found in rows.items()}}, batch - padding, padding


def _rows(x: Input, values: Any) -> Array | None:
    """Return the values with one row of the input after another, or None if they are not whole rows."""
    try:
        given = as_array(x, values)
    except ValueError:
        return None
    row = x.shape[1:]
    if not given.size or given.size % math.prod(row):
        return None
    own, wanted = ([n for n in shape if n != 1] for shape in (given.shape, row))
    forms = (
        wanted,
        [given.size // math.prod(row), *wanted],
        [given.size // math.prod(x.shape), x.shape[0], *wanted],
    )
    is_flat = given.ndim <= 1
    return given.reshape(-1, *row) if is_flat or own in forms else None
