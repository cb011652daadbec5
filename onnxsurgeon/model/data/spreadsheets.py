"""Finds the table in a CSV file as spreadsheets and pandas save it, or in a DataFrame."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from onnxsurgeon.errors import BadInput, counted
from onnxsurgeon.model.data.categories import normalized
from onnxsurgeon.model.data.table import MISSING, NUMBER, TRUTHS, Row, Table

SUFFIXES = (".csv", ".tsv")
SAMPLED_LINES = 200


def from_frame(frame: Any) -> Table:
    """Each cell is written as a CSV file would have it, and a missing one is empty."""
    names = list(frame.columns)
    columns = [frame.iloc[:, at] for at in range(frame.shape[1])]
    values = [[None if is_missing else x for x, is_missing in zip(own.array, own.isna())] for own in columns]
    rows = [Row(at, ["" if x is None else str(x) for x in row], row) for at, row in enumerate(zip(*values))]
    return Table("the data", [] if names == list(range(len(names))) else list(map(str, names)), rows)


def read_csv(path: Path, categories: Collection[str]) -> Table:
    """Empty rows and a title are passed over. A row that holds one of the categories is no header."""
    try:
        text = re.sub(r"\Asep=.(?=\n)", "", path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not text in UTF-8.", 'Save it as "CSV UTF-8".') from error
    delimiter = _delimiter(text)
    # A category may begin with a space, so spaces are skipped only in a file that has them before its quotes.
    is_padded = bool(re.search(f'(^|{delimiter}) +"', text, re.MULTILINE))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    try:
        rows = [Row(number, cells) for number, cells in enumerate(reader, start=1) if _filled(cells)]
    except csv.Error as error:
        raise BadInput(
            f"cannot read {path} at line {reader.line_num}: {error}.", "Check the quotes there."
        ) from None
    header, rows = _header_and_rest(path, rows, categories)
    return Table(str(path), header, _of_one_width(path, header, rows), delimiter)


def _delimiter(text: str) -> str:
    """Commas are also found within numbers, so the others come first."""
    lines = [re.sub(r'"[^"]*"', "", x) for x in text.split("\n", SAMPLED_LINES)[:SAMPLED_LINES] if x.strip()]
    return next((mark for mark in "\t;" if 2 * sum(mark in line for line in lines) > len(lines)), ",")


def _header_and_rest(path: Path, rows: list[Row], categories: Collection[str]) -> tuple[list[str], list[Row]]:
    """A header is the first full row, if that is one of names. Only then are the rows above it a title."""
    width = _usual_width(rows)
    full = max((len(_filled(row.cells)) for row in rows if len(row.cells) == width), default=0)
    for at, row in enumerate(rows):
        cells = _filled(row.cells)
        below = rows[at + 1 :]
        has_index = not row.cells[0].strip()
        if len(cells) >= full - has_index:
            is_header = set(map(normalized, cells)).isdisjoint(map(normalized, categories)) and (
                _are_names(cells) or _are_counted(path, cells, below)
            )
            return (row.cells, below) if is_header else ([], rows)
        if not _is_name(cells[0]):
            break
    return [], rows


def _are_names(cells: list[str]) -> bool:
    """A few may be whole numbers, such as years."""
    others = [cell for cell in cells if not _is_name(cell)]
    return 2 * len(others) < len(cells) and not any(NUMBER.fullmatch(x) and not x.isdigit() for x in others)


def _are_counted(path: Path, cells: list[str], below: list[Row]) -> bool:
    """pandas counts the columns of an array, whose floats it writes with a decimal mark."""
    numbers = [cell for cell in cells if not _is_name(cell)]
    if len(numbers) < 2 or numbers != list(map(str, range(len(numbers)))) or not below:
        return False
    if not any(re.search("[0-9][.,][0-9]", cell) for cell in below[0].cells):
        raise BadInput(
            f"in {path}, the row 0, 1, ... may be a header or a sample.", "Give the columns names."
        )
    return True


def _is_name(cell: str) -> bool:
    has_letter = any(map(str.isalpha, cell)) and not NUMBER.fullmatch(cell)
    return has_letter and cell.lower().lstrip("+-") not in (*MISSING, *TRUTHS, "inf")


def _of_one_width(path: Path, header: list[str], rows: list[Row]) -> list[Row]:
    """Without the empty columns at the end, which spreadsheets often write."""
    usual = _usual_width(rows)
    last = len(header) or _usual_width(rows)
    while last and not any(
        _filled(cells[last - 1 : last]) for cells in [header, *(row.cells for row in rows)]
    ):
        last -= 1
    for row in rows:
        if not last <= len(row.cells) <= max(usual, len(header)) or _filled(row.cells[last:]):
            raise BadInput(
                f"in {path}, row {row.number} has {counted(len(row.cells), 'cell')}, not {last}.",
                "Put quotes round a cell with a comma in it, and leave the cell of a missing value empty.",
            )
    return [Row(row.number, row.cells[:last]) for row in rows]


def _usual_width(rows: list[Row]) -> int:
    return next(iter(Counter(len(row.cells) for row in reversed(rows)).most_common(1)), (0, 0))[0]


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
