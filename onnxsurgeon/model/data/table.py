"""A table's cells, and the numbers in them."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.graph.values import Array

MISSING = ("", "#n/a", "<na>", "n/a", "na", "nan", "none", "null")
TRUTHS = {"true": 1, "false": 0}
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # its mark may set thousands apart
# A number that every table means alike, and whose whole part a double holds exactly.
PLAIN = re.compile(rf"(?!{GROUPED.pattern}\Z)(?!-0\Z)-?(0|[1-9][0-9]{{0,14}})(\.[0-9]+)?")
NO_SEPARATOR = "Use one decimal mark, and no thousands separator."


class Row(NamedTuple):
    """One row of a table, with each cell as text."""

    number: int  # as a spreadsheet shows it
    cells: list[str]
    values: Sequence[object] = ()  # A DataFrame or a workbook keeps its cells here too, with their types.
    fault: str = ""  # Why none of its cells can be told apart, if that is so.
    # The columns in which a workbook has an error, a formula without a result, or a cell that a merged one covers.
    broken: Collection[int] = ()


def plain_numbers(cells: Iterable[str]) -> Array:
    """Return the cells as doubles, with NaN for each that only `Table.number` can read or refuse."""
    return np.fromiter((float(cell) if PLAIN.fullmatch(cell) else np.nan for cell in cells), float)


class Table:
    """The cells of a file or a DataFrame.

    The header may be empty. A column without a name, such as pandas' index, is left out.
    """

    def __init__(
        self,
        where: str,
        header: list[str],
        rows: list[Row],
        delimiter: str = "",
        is_header_guessed: bool = False,
    ) -> None:
        if not rows:
            raise BadInput(f"{where} has no rows.", "Give a row for each sample.")
        self.where = where
        self.header = header
        self.rows = rows
        self._delimiter = delimiter
        self.columns = [at for at in range(len(header or rows[0].cells)) if self._is_named(at)]
        self.is_header_guessed = is_header_guessed

    def require_whole(self, row: Row, columns: Iterable[int]) -> None:
        """Raise BadInput if the row has too many cells or too few, or if one of these cells has no value."""
        if row.fault:
            advice = (
                "Put quotes round a cell with a comma in it, and leave the cell of a missing value empty."
            )
            raise BadInput(f"in {self.where}, row {row.number} {row.fault}.", advice)
        for at in filter(row.broken.__contains__, columns) if row.broken else ():
            advice = "Open the workbook in a spreadsheet program, correct the cell, and save it."
            raise self.bad_cell(
                row, at, "is an error, covered by a merged cell, or a formula without a result", advice
            )

    def name(self, column: int) -> str:
        """Return a column's name, or its number from 1 if there is no header."""
        return self.header[column].strip() if self.header else str(column + 1)

    def number(self, row: Row, column: int) -> float | int | None:
        """Read a cell as a number, or return None for a missing value. Raise BadInput if it is unclear."""
        number = self.number_alone(row, column)
        follows_digits = self._delimiter == "," and row.cells[column - 1].strip().isdigit()
        if follows_digits and re.match(r"0[0-9]{2}\b", row.cells[column].strip()):
            raise self.bad_cell(row, column, "may be the thousands of the cell before it", NO_SEPARATOR)
        return number

    def number_alone(self, row: Row, column: int) -> float | int | None:
        """Do the same without regard to the cell before it, so that equal cells give equal numbers."""
        cell = row.cells[column].strip().replace("\N{MINUS SIGN}", "-")
        if cell.lower() in MISSING:
            return None
        if cell.lower() in TRUTHS:
            return TRUTHS[cell.lower()]
        if not NUMBER.fullmatch(cell):
            raise self.bad_cell(
                row, column, "is not a number", "Write it without a unit or a thousands separator."
            )
        if GROUPED.fullmatch(cell) and not self._is_decimal("," if "," in cell else "."):
            raise self.bad_cell(row, column, "may be a fraction or thousands", NO_SEPARATOR)
        return int(cell) if cell.lstrip("+-").isdigit() and len(cell) < 20 else float(cell.replace(",", "."))

    def bad_cell(self, row: Row, column: int, cause: str, advice: str) -> BadInput:
        """Make an error that quotes a cell and says where it is."""
        place = f"in {self.where}, row {row.number}, column {self.name(column)}"
        return BadInput(f'{place}: "{row.cells[column][:60]}" {cause}.', advice)

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the numbers that leave no doubt."""
        cells = (row.cells[at].strip() for row in self.rows for at in self.columns)
        unmistakable = (cell for cell in cells if NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell))
        return {mark for cell in unmistakable for mark in ".," if mark in cell}

    def _is_decimal(self, mark: str) -> bool:
        """By the numbers that leave no doubt, and else by the custom that goes with the delimiter."""
        return (
            self._marks == {mark} if self._marks else mark == {";": ",", "\t": None}.get(self._delimiter, ".")
        )

    def _is_named(self, column: int) -> bool:
        return not re.fullmatch(r"(unnamed: [0-9.]+)?", self.name(column).lower())
