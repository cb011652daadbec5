"""Finds the table in a CSV, Excel or Parquet file as spreadsheets and pandas save them, or in a DataFrame."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, counted
from onnxsurgeon.model.data.categories import normalized
from onnxsurgeon.model.data.table import MISSING, NUMBER, TRUTHS, Row, Table
from onnxsurgeon.model.data.text_files import read_text
from onnxsurgeon.model.data.workbooks import sheet_rows

WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *WORKBOOKS, *PARQUET)
SAMPLED_LINES = 200


def is_table(data: Dataset) -> bool:
    """Tell whether the data is a table's file, a DataFrame, or a Series that is one row of a DataFrame."""
    if data.path:
        return data.path.name.lower().endswith(SUFFIXES)
    if is_series(data.source):
        return all(isinstance(name, str) for name in data.source.index)
    return hasattr(data.source, "to_csv") and hasattr(data.source, "columns")


def is_series(values: object) -> bool:
    """Tell whether the values are a pandas Series, without importing pandas."""
    return hasattr(type(values), "to_frame") and hasattr(values, "iloc")


def read_table(data: Dataset, categories: frozenset[str], names: frozenset[str]) -> Table:
    """Return the data's cells.

    A row that holds all the `names` which a circuit remembers is the header, and one that holds a category is none.
    """
    if (categories, names) not in data.parsed:
        data.parsed[categories, names] = _parsed(data, categories, names)
    table: Table = data.parsed[categories, names]
    return table


def _parsed(data: Dataset, categories: Collection[str], names: frozenset[str]) -> Table:
    if (path := data.path) is None:
        return _of_frame(str(data), data.source.to_frame().T if is_series(data.source) else data.source)
    if path.suffix.lower() in PARQUET:
        return _of_frame(str(data), _parquet(path))
    is_workbook = path.suffix.lower() in WORKBOOKS
    rows, delimiter = (sheet_rows(path, data.sheet), "") if is_workbook else _csv_rows(path, data.encoding)
    rows = [row for row in rows if "".join(row.cells).strip()]
    if len(names) > 1 and rows and names <= set(_filled(rows[0].cells)):
        header, rows = rows[0].cells, rows[1:]
    else:
        header, rows = _header_and_rest(path, rows, categories)
    return Table(str(path), header, _of_one_width(path, header, rows), delimiter, is_header_guessed=True)


def _of_frame(where: str, frame: Any) -> Table:
    """Each cell is written as a CSV file would have it, and a missing one is empty."""
    names = list(frame.columns)
    columns = [frame.iloc[:, at] for at in range(frame.shape[1])]
    values = [[None if is_missing else x for x, is_missing in zip(own.array, own.isna())] for own in columns]
    rows = [Row(at, ["" if x is None else str(x) for x in row], row) for at, row in enumerate(zip(*values))]
    return Table(where, [] if names == list(range(len(names))) else list(map(str, names)), rows)


def _parquet(path: Path) -> Any:
    require_extra("pandas", "tables")
    require_extra("pyarrow", "tables")
    import pandas
    import pyarrow

    try:
        return pandas.read_parquet(path, dtype_backend="numpy_nullable")
    except FileNotFoundError as error:
        raise BadInput(f"cannot read {path}: there is no such file.", "Check the path.") from error
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise BadInput(f"cannot read {path} as a Parquet file: {error}", "Get the file again.") from error


def _csv_rows(path: Path, encoding: str) -> tuple[list[Row], str]:
    """Return the rows of a CSV file, and its delimiter."""
    text = re.sub(r"\Asep=.(?=\n)", "", read_text(path, encoding))
    delimiter = _delimiter(text)
    # A category may begin with a space, so spaces are skipped only in a file that has them before its quotes.
    is_padded = bool(re.search(f'(^|{delimiter}) +"', text, re.MULTILINE))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    try:
        return [Row(number, cells) for number, cells in enumerate(reader, start=1)], delimiter
    except csv.Error as error:
        raise BadInput(
            f"cannot read {path} at line {reader.line_num}: {error}.", "Check the quotes there."
        ) from None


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
    """Drop the empty columns at the end, which spreadsheets often write, and blank each row of another width."""
    widest = max(_usual_width(rows), len(header))
    last = len(header) or _usual_width(rows)
    while last and not any(
        _filled(cells[last - 1 : last]) for cells in chain([header], (x.cells for x in rows))
    ):
        last -= 1
    del header[last:]
    for row, following in pairwise(rows):  # The numbers of all later samples would be off.
        if len(row.cells) < last == len(row.cells) + len(following.cells) - 1:
            raise BadInput(
                f"in {path}, row {row.number} has {counted(len(row.cells), 'cell')}, and seems to go on in the next.",
                "Put quotes round a cell with a line break in it.",
            )

    def trimmed(row: Row) -> Row:
        if len(row.cells) == last:
            return row
        if not last < len(row.cells) <= widest or _filled(row.cells[last:]):
            return Row(row.number, [""] * last, fault=f"has {counted(len(row.cells), 'cell')}, not {last}")
        return row._replace(cells=row.cells[:last])

    return list(map(trimmed, rows))


def _usual_width(rows: list[Row]) -> int:
    return next(iter(Counter(len(row.cells) for row in reversed(rows)).most_common(1)), (0, 0))[0]


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
