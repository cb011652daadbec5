"""From a table's columns to a model's inputs: by name, by the names that a circuit remembers, or in order."""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.analysis.roles import Input
from onnxsurgeon.data.spreadsheets import SUFFIXES, from_frame, read_csv
from onnxsurgeon.data.table import Row
from onnxsurgeon.errors import BadInput, counted, listed, nearest
from onnxsurgeon.graph.values import Array


@dataclass(frozen=True)
class Labelled:
    """A table, and the name of its column of truths."""

    table: Any  # a path or a DataFrame
    label: str


def labelled(data: Any, label: str | None) -> Any:
    if label is not None and not is_table(data):
        raise BadInput("--label names a column of a CSV file.", "Give one with --data, or leave --label out.")
    return data if label is None else Labelled(data, label)


def is_table(data: object) -> bool:
    if isinstance(data, str | os.PathLike):
        return Path(data).suffix.lower() in SUFFIXES
    return isinstance(data, Labelled) or hasattr(data, "to_csv")


class Columns:
    def __init__(self, data: Any, inputs: Sequence[Input]) -> None:
        source, label = (data.table, data.label) if isinstance(data, Labelled) else (data, None)
        words = {name for x in inputs for name in x.names}.difference(x.name for x in inputs)
        is_file = isinstance(source, str | os.PathLike)
        self._table = read_csv(Path(source), words) if is_file else from_frame(source)
        self.where, self._free = self._table.where, list(self._table.columns)
        self._label = None if label is None else self._required(label, "--label")
        self._free = [at for at in self._free if at != self._label]
        own = self._of_only_input if len(inputs) == 1 else self._by_name
        self._chosen = {x: self._remembered(x) or own(x) for x in inputs}
        if twice := [
            at for at, count in Counter(itertools.chain(*self._chosen.values())).items() if count > 1
        ]:
            raise BadInput(
                f"in {self.where}, the column {self._table.name(twice[0])} would feed two inputs.",
                "Give each input a column of exactly its name.",
            )
        for x, columns in self._chosen.items():
            if len(self._table.rows) % (batch := math.prod(x.shape) // len(columns)):
                raise BadInput(
                    f"{self.where} has {counted(len(self._table.rows), 'row')}, and {x.name} takes {batch} at a time.",
                    f"Give a multiple of {batch}.",
                )

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """Of each input's columns, where the table has names that tell them apart."""
        found = {x.name: tuple(map(self._table.name, own)) for x, own in self._chosen.items()}
        return {name: own for name, own in found.items() if self._table.header and len(set(own)) == len(own)}

    def truths(self) -> list[tuple[str, float | None]]:
        """Each as it is written, and as a number if it is one."""
        return [] if self._label is None else [self._truth(row, self._label) for row in self._table.rows]

    def values(self) -> dict[str, Array]:
        """By input, with a row for each of the table's."""
        return {
            x.name: np.array(
                [[self._cell(x, row, at) for at in own] for row in self._table.rows], x.type.numpy()
            )
            for x, own in self._chosen.items()
        }

    def _remembered(self, x: Input) -> list[int]:
        names = x.columns if self._table.header else ()
        return [self._required(name, "the circuit's calibration data") for name in names]

    def _by_name(self, x: Input) -> list[int]:
        if not self._table.header:
            raise BadInput(
                f"{self.where} has no header.", "Name each column after its input in the first row."
            )
        width = math.prod(x.shape[1:] or x.shape)
        if width == 1 or (len(x.shape) == 1 and self._named(x.name) is not None):
            return [self._required(x.name, "the model")]
        return [self._required(f"{x.name}_{at}", "the model") for at in range(width)]

    def _of_only_input(self, x: Input) -> list[int]:
        width = math.prod(x.shape[1:] or x.shape)
        if (width == 1 or len(x.shape) == 1) and (named := self._named(x.name)) is not None:
            return [named]
        if len(self._free) not in (width, math.prod(x.shape)):
            names = listed(map(self._table.name, self._free), 40)
            raise BadInput(
                f"{self.where} has {counted(len(self._free), 'column')} ({names}), and the input {x.name} takes {width:,}.",
                "Name a column of truths with --label, and delete any other that the model does not take."
                if len(self._free) > width
                else "Give the columns that the model was trained on, in their order.",
            )
        return self._free

    def _named(self, name: str) -> int | None:
        """Letter case and punctuation count only where they tell two columns apart."""
        for form in (str, _plain) if self._table.header else ():
            if len(found := [at for at in self._free if form(self._table.name(at)) == form(name)]) > 1:
                raise BadInput(
                    f"{self.where} has {len(found)} columns named {name}.", "Rename or delete one."
                )
            if found:
                return found[0]
        return None

    def _required(self, name: str, why: str) -> int:
        if (found := self._named(name)) is None:
            raise BadInput(f"{self.where} has no column {name}, which {why} names.", self._advice(name))
        return found

    def _advice(self, name: str) -> str:
        return nearest(name, map(self._table.name, self._free)) if self._table.header else "Give it a header."

    def _cell(self, x: Input, row: Row, column: int) -> float:
        if x.names:
            return self._category(x, row, column)
        number, kind = self._table.number(row, column), x.type
        if number is None:
            if not x.may_be_missing:
                raise self._table.bad_cell(
                    row, column, "is missing, and the model needs a value", "Fill it in."
                )
            return math.nan
        if kind.is_floating_point():
            fits = abs(number) <= float(kind.max) * (1 + 2**-25)  # as far as the largest one's decimal form
        else:
            low, high = (kind.min, kind.max) if kind.is_integer() else (0, 1)
            fits = int(low) <= number <= int(high) and number == int(number)
        if not fits or math.isinf(number):
            raise self._table.bad_cell(
                row, column, f"does not fit {x.name}, which is {kind.name.lower()}", "Correct it."
            )
        return number

    def _category(self, x: Input, row: Row, column: int) -> int:
        cell = row.cells[column]
        stand_ins = ["nan"] if cell.strip().lower() in ("", "nan") else []  # as exporters name a missing one
        for form in (cell, cell.strip(), *stand_ins):
            if form in x.names:
                return x.names.index(form)
        for name in (name for name in x.names if name.casefold() == cell.strip().casefold()):
            raise self._table.bad_cell(
                row, column, f'is unknown to the model, which has "{name}"', "Write it so, if that is meant."
            )
        return len(x.names)

    def _truth(self, row: Row, column: int) -> tuple[str, float | None]:
        try:
            return row.cells[column].strip(), self._table.number(row, column)
        except BadInput:
            return row.cells[column].strip(), None


def _plain(name: str) -> str:
    """As exporters make an input's name of a column's."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
