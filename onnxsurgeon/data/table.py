"""A CSV file as spreadsheets and pandas save it: its header, its cells, and the numbers in them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from onnxsurgeon.errors import BadInput, counted

SUFFIXES = (".csv", ".tsv")
MISSING = ("", "#n/a", "<na>", "n/a", "na", "nan", "none", "null")
TRUTHS = {"true": 1, "false": 0}
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # its mark may set thousands apart


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet shows it
    cells: list[str]


class Table:
    """Empty rows and columns, a title and pandas' index are left out. A row with one of `words` is no header."""

    def __init__(self, where: str, text: str, words: Collection[str] = ()) -> None:
        self.where, self._words = where, words
        self._delimiter, rows = self._parsed(text)
        if not rows:
            raise BadInput(f"{where} is empty.", "Give a row for each sample.")
        width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
        self.header, self.rows = self._split(rows, width)
        if not self.rows:
            raise BadInput(f"{where} has a header and no rows.", "Give a row for each sample.")
        width = len(self.header or self.rows[0].cells)
        for row in self.rows:
            if len(row.cells) < _filled_width(self.header or [""] * width) or any(row.cells[width:]):
                raise BadInput(
                    f"in {where}, row {row.number} has {counted(len(row.cells), 'cell')}, not {width}.",
                    "Put quotes round a cell with a comma in it, and leave the cell of a missing value empty.",
                )
        self.columns = [at for at in range(width) if self._holds_data(at)]
        self._marks = Counter(
            mark
            for row in self.rows
            for cell in (row.cells[at].strip() for at in self.columns)
            if NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell)
            for mark in ".,"
            if mark in cell
        )

    @classmethod
    def read(cls, path: Path, words: Collection[str] = ()) -> "Table":
        try:
            return cls(str(path), path.read_text(encoding="utf-8-sig"), words)
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
        except UnicodeDecodeError as error:
            raise BadInput(f"{path} is not text in UTF-8.", 'Save it as "CSV UTF-8".') from error

    def name(self, column: int) -> str:
        return self.header[column].strip() if self.header else str(column + 1)

    def number(self, row: Row, column: int) -> float | int | None:
        """None for a missing value."""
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
            raise self.bad_cell(
                row,
                column,
                "may be a fraction or thousands",
                "Use one decimal mark, and no thousands separator.",
            )
        return int(cell) if cell.lstrip("+-").isdigit() and len(cell) < 20 else float(cell.replace(",", "."))

    def bad_cell(self, row: Row, column: int, cause: str, advice: str) -> BadInput:
        place = f"in {self.where}, row {row.number}, column {self.name(column)}"
        return BadInput(f'{place}: "{row.cells[column][:60]}" {cause}.', advice)

    def _is_decimal(self, mark: str) -> bool:
        """By the numbers that leave no doubt, and else by the custom that goes with the delimiter."""
        if self._marks:
            return set(self._marks) == {mark}
        return mark == "." or self._delimiter == ";"

    def _parsed(self, text: str) -> tuple[str, list[Row]]:
        """Commas are also found within numbers, so the other delimiters come first."""
        text = re.sub(r"\Asep=.(?=\n)", "", text)
        lines = [line for line in text.split("\n", 200)[:200] if line.strip()]
        unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
        delimiter = next((mark for mark in "\t;" if 2 * sum(mark in x for x in unquoted) > len(lines)), ",")
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            rows = [Row(number, cells) for number, cells in enumerate(reader, start=1)]
        except csv.Error as error:
            raise BadInput(
                f"cannot read {self.where} at line {reader.line_num}: {error}.", "Check the quotes there."
            ) from None
        return delimiter, [row for row in rows if any(map(str.strip, row.cells))]

    def _split(self, rows: list[Row], width: int) -> tuple[list[str], list[Row]]:
        """The header, if any, and the rows below it. A title has fewer cells, and counts only above a header."""
        used = max(len(_filled(row.cells)) for row in rows if len(row.cells) == width)
        for at, row in enumerate(rows):
            filled = _filled(row.cells)
            is_full = len(filled) >= used - (0 if row.cells[0].strip() else 1)
            if is_full and self._is_header(filled, rows[at + 1 :]):
                return row.cells, rows[at + 1 :]
            if is_full or not self._is_name(filled[0]):
                break
        return [], rows

    def _is_header(self, cells: list[str], below: list[Row]) -> bool:
        if any(cell in self._words for cell in cells[1:]) or (cells[0] in self._words and len(cells) == 1):
            return False
        others = [cell for cell in cells if not self._is_name(cell)]
        if 2 * len(others) < len(cells):
            return True
        # pandas counts the columns of an array, whose floats it writes with a decimal mark.
        is_counting = len(others) > 1 and others == list(map(str, range(len(others))))
        return is_counting and any(
            re.search("[0-9][.,][0-9]", cell) for row in below[:1] for cell in row.cells
        )

    def _is_name(self, cell: str) -> bool:
        return not NUMBER.fullmatch(cell) and cell.lower() not in (*MISSING, *TRUTHS)

    def _holds_data(self, column: int) -> bool:
        if self.header:
            return not re.fullmatch(r"(unnamed: [0-9.]+)?", self.name(column).lower())
        return column < _filled_width(self.rows[0].cells) or any(any(x.cells[column:]) for x in self.rows)


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=len(cells))
