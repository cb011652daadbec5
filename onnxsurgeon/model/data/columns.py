"""From a table's columns to a model's inputs: by name, by the names that a circuit remembers, or in order."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, counted, listed, nearest
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.batches import Readers
from onnxsurgeon.model.data.categories import Unclear, categories
from onnxsurgeon.model.data.reading import require_valid_ids
from onnxsurgeon.model.data.spreadsheets import read_table
from onnxsurgeon.model.data.stacks import Stack, any_in_each
from onnxsurgeon.model.data.table import Row, plain_numbers
from onnxsurgeon.model.graph.values import Array

Truth = tuple[str, float | None]  # a row's true label or value, as it is written and as a number


class Columns:
    """A table, with the position of its column of truths in `label` and those of all other columns in `free`."""

    def __init__(self, data: Dataset, inputs: Sequence[Input]) -> None:
        words = frozenset(name for x in inputs for name in x.names).difference(x.name for x in inputs)
        self.table = read_table(data, words, frozenset(name for x in inputs for name in x.columns))
        self.where, self.free = self.table.where, list(self.table.columns)
        self.label = None if data.label is None else self.required(data.label, "--label")
        self.free = [at for at in self.free if at != self.label]
        self._inputs = inputs

    @functools.cached_property
    def _chosen(self) -> dict[Input, list[int]]:
        """Each input's columns. They are found on demand, since a table of texts has truths but no such columns."""
        own = self._of_only_input if len(self._inputs) == 1 else self._by_name
        chosen = {x: self._remembered(x) or own(x) for x in self._inputs}
        if twice := [at for at, count in Counter(itertools.chain(*chosen.values())).items() if count > 1]:
            raise BadInput(
                f"in {self.where}, the column {self.table.name(twice[0])} would feed two inputs.",
                "Give each input a column of exactly its name.",
            )
        for x, columns in chosen.items():
            if len(self.table.rows) % (batch := math.prod(x.shape) // len(columns)) and not x.is_batched:
                raise BadInput(
                    f"{self.where} has {counted(len(self.table.rows), 'row')}, and {x.name} takes {batch} at a time.",
                    f"Give a multiple of {batch}. If each row is a case of its own, --batch {batch} pads the rest.",
                )
        return chosen

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """Of each input's columns, where the table has names that tell them apart."""
        found = {x.name: tuple(map(self.table.name, own)) for x, own in self._chosen.items()}
        return {name: own for name, own in found.items() if self.table.header and len(set(own)) == len(own)}

    def truths(self) -> list[Truth]:
        """Return each cell of the column of truths as text, and as a number if it is one."""
        if (label := self.label) is None:
            return []
        examples = {row.cells[label]: row for row in self.table.rows}
        truths = {text: self._truth(row, label) for text, row in examples.items()}
        return [truths[row.cells[label]] for row in self.table.rows]

    def readers(self) -> Readers:
        """Describe how each sample is read from its rows."""
        batches = {x.name: math.prod(x.shape) // len(own) for x, own in self._chosen.items()}
        if len(set(batches.values())) > 1:
            raise BadInput(
                f"the model's inputs take different numbers of rows at a time, so {self.where} cannot feed them: "
                f"{listed(f'{name} {count}' for name, count in batches.items())}.",
                "Give an .npz file.",
            )
        readers = Readers.in_batches(self.table.rows, max(batches.values()), self._sample)
        if self.table.is_header_guessed and not self.table.header:
            readers.read(0)  # If this is a title or a header, all other samples would be misread.
        return replace(readers, read_many=functools.partial(self._samples, readers))

    def _samples(self, readers: Readers) -> Stack:
        """Read all samples column by column, and leave out those with a cell that cannot be read."""
        rows = self.table.rows + self.table.rows[-1:] * readers.padding
        used = set(itertools.chain(*self._chosen.values()))
        is_bad = np.fromiter((bool(x.fault) or not used.isdisjoint(x.broken) for x in rows), bool)
        arrays = {}
        for x, own in self._chosen.items():
            columns, faults = zip(*(self._column(x, rows, at) for at in own))
            is_bad[list(itertools.chain(*faults))] = True
            arrays[x.name] = np.stack(columns, -1).reshape(-1, *x.shape)
            try:
                require_valid_ids(self.where, x, arrays[x.name])
            except BadInput:
                return Stack.of({})
        return Stack(np.arange(readers.count), arrays).rows(~any_in_each(is_bad.reshape(readers.count, -1)))

    def _column(self, x: Input, rows: Sequence[Row], column: int) -> tuple[Array, list[int]]:
        """Return a column in the input's type, and the positions of the rows whose cells cannot be read."""
        if x.names:  # A category's own name means that category, unless the cell has another type than text.
            known = {name: at for at, name in reversed(list(enumerate(x.names)))}
            cells = ((row.values or row.cells)[column] for row in rows)
            plain = np.fromiter(
                (known.get(own, np.nan) if type(own) is str else np.nan for own in cells), float
            )
        else:
            plain = plain_numbers(row.cells[column] for row in rows)
        with np.errstate(all="ignore"):
            typed = plain.astype(x.type.numpy())
        is_read = abs(plain) <= float(x.type.max) if x.type.is_floating_point() else typed == plain
        faults = []
        for at in np.flatnonzero(~is_read).tolist():
            try:
                typed[at] = self._cell(x, rows[at], column)
            except BadInput:
                typed[at] = 0
                faults.append(at)
        return typed, faults

    def _sample(self, rows: Sequence[Row]) -> Tensors:
        for row in rows:
            self.table.require_whole(row, itertools.chain(*self._chosen.values()))
        found = {}
        for x, own in self._chosen.items():
            cells = [self._cell(x, row, at) for row in rows for at in own]
            found[x.name] = np.array(cells, x.type.numpy()).reshape(x.shape)
            require_valid_ids(f"{self.where}, row {rows[0].number}", x, found[x.name])
        return found

    def _remembered(self, x: Input) -> list[int]:
        names = x.columns if self.table.header else ()
        return [self.required(name, "the circuit's calibration data") for name in names]

    def _by_name(self, x: Input) -> list[int]:
        if not self.table.header:
            raise BadInput(
                f"{self.where} has no header.", "Name each column after its input in the first row."
            )
        width = math.prod(x.shape[1:] or x.shape)
        if width == 1 or (len(x.shape) == 1 and self._named(x.name) is not None):
            return [self.required(x.name, "the model")]
        return [self.required(f"{x.name}_{at}", "the model") for at in range(width)]

    def _of_only_input(self, x: Input) -> list[int]:
        width = math.prod(x.shape[1:] or x.shape)
        if (width == 1 or len(x.shape) == 1) and (named := self._named(x.name)) is not None:
            return [named]
        if len(self.free) not in (width, math.prod(x.shape)):
            names = listed(map(self.table.name, self.free), 40)
            raise BadInput(
                f"{self.where} has {counted(len(self.free), 'column')} ({names}), and the input {x.name} takes {width:,}.",
                "Name a column of truths with --label, and delete any other that the model does not take."
                if len(self.free) > width
                else "Give the columns that the model was trained on, in their order.",
            )
        return self.free

    def _named(self, name: str) -> int | None:
        """Letter case and punctuation count only where they tell two columns apart."""
        for form in (str, plain_name) if self.table.header else ():
            if len(found := [at for at in self.free if form(self.table.name(at)) == form(name)]) > 1:
                raise BadInput(
                    f"{self.where} has {len(found)} columns named {name}.", "Rename or delete one."
                )
            if found:
                return found[0]
        return None

    def required(self, name: str, why: str) -> int:
        """Return the position of the column with this name, which `why` asks for."""
        if (found := self._named(name)) is None:
            raise BadInput(f"{self.where} has no column {name}, which {why} names.", self._advice(name))
        return found

    def _advice(self, name: str) -> str:
        return nearest(name, map(self.table.name, self.free)) if self.table.header else "Give it a header."

    def _cell(self, x: Input, row: Row, column: int) -> float:
        if x.names:
            return self._category(x, row, column)
        number = self.table.number(row, column)
        kind = x.type
        if number is None:
            if not x.may_be_missing:
                raise self.table.bad_cell(
                    row, column, "is missing, and the model needs a value", "Fill it in."
                )
            return math.nan
        if kind.is_floating_point():
            fits = abs(number) <= float(kind.max) * (1 + 2**-25)  # as far as the largest one's decimal form
        else:
            low, high = (kind.min, kind.max) if kind.is_integer() else (0, 1)
            fits = int(low) <= number <= int(high) and number == int(number)
        if not fits or math.isinf(number):
            raise self.table.bad_cell(
                row, column, f"does not fit {x.name}, which is {kind.name.lower()}", "Correct it."
            )
        return number

    def _category(self, x: Input, row: Row, column: int) -> int:
        try:
            return categories(x.names).of_cell((row.values or row.cells)[column])
        except Unclear as unclear:
            raise self.table.bad_cell(row, column, unclear.cause, unclear.advice) from None

    def _truth(self, row: Row, column: int) -> Truth:
        try:
            return row.cells[column].strip(), self.table.number_alone(row, column)
        except BadInput:
            return row.cells[column].strip(), None


def plain_name(name: str) -> str:
    """Drop case and punctuation from a name, as exporters do when they name an input after a column."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
