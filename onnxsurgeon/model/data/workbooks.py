"""Reads the cells of one sheet of an Excel workbook."""

import re
import warnings
import zipfile
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.errors import BadInput, listed, require_known
from onnxsurgeon.model.data.table import Row

# The error #N/A is not among these, since it is a missing value.
ERRORS = ("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!")


class _Sheet(NamedTuple):
    cells: list[list[Any]]  # by row, or none if all are empty
    merged: list[tuple[int, int, int, int]]  # the left, top, right and bottom end of each merged cell, from 1


def sheet_rows(path: Path, sheet: str | None) -> list[Row]:
    """Return the rows of the sheet with this name, or of the only visible one that is not empty. All have one width."""
    require_extra("openpyxl", "tables")
    sheets = _sheets(path, sheet, with_results=True)
    if len(filled := [name for name, own in sheets.items() if own.cells]) != 1:
        if not filled:
            raise BadInput(f"{path} has no rows.", "Give a row for each sample.")
        raise BadInput(f"{path} has the sheets {listed(filled, 12)}.", "Choose one with --sheet.")
    (name,) = filled
    (results, merged), (written, _) = sheets[name], _sheets(path, name, with_results=False)[name]
    width = max(map(len, results))
    # A program that cannot compute a formula stores no result, or stores 0 and asks the reader to compute it.
    lacking = (None, 0) if _asks_for_calculation(path) else (None,)
    rows = []
    for number, (values, formulas) in enumerate(zip(results, written), start=1):
        pairs = list(zip_longest(values, formulas))
        broken = {
            at for at, (x, formula) in enumerate(pairs) if x in ERRORS or (x in lacking and formula != x)
        }
        own = [pair[at in broken] for at, pair in enumerate(pairs)] + [None] * (width - len(pairs))
        rows.append(Row(number, list(map(_text, own)), own, broken=broken))
    for ends in merged:
        _unmerge(rows, *ends)
    return rows


def _unmerge(rows: list[Row], left: int, top: int, right: int, bottom: int) -> None:
    """Give a merged cell's value to each row that it spans, and mark the further columns that it covers.

    A row that has no value of its own only makes the row above it higher, and stays empty.
    """
    for at, row in enumerate(rows[top - 1 : bottom], top - 1):
        first, values = rows[top - 1], list(row.values)
        if any(row.cells) and left <= len(values):
            values[left - 1] = first.values[left - 1]
            broken = {
                *row.broken,
                *range(left, min(right, len(values))),
                *{left - 1}.intersection(first.broken),
            }
            rows[at] = Row(row.number, list(map(_text, values)), values, broken=broken)


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _asks_for_calculation(path: Path) -> bool:
    """openpyxl reports this setting as on wherever it is left out, so the file itself is read."""
    with zipfile.ZipFile(path) as archive:
        books = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"', book) for book in books)


def _sheets(path: Path, wanted: str | None, with_results: bool) -> dict[str, _Sheet]:
    """Read the wanted sheet, or all that are visible. A formula's cell holds its result, or else its text."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it drops
            book = openpyxl.load_workbook(file, read_only=True, data_only=with_results)
            require_known("sheet", filter(None, [wanted]), book.sheetnames)
            chosen = [
                x for x in book.worksheets if x.title == wanted or (not wanted and x.sheet_state == "visible")
            ]
            return {sheet.title: _read(sheet) for sheet in chosen}
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}.", "Check the path.") from error
    except Exception as error:  # the library passes on whatever its parsers of zip and XML raise
        advice = "Save it again as .xlsx, without a password."
        raise BadInput(f"cannot read {path} as an Excel workbook: {error}.", advice) from error


def _read(sheet: Any) -> _Sheet:
    from openpyxl.utils import range_boundaries

    # A sheet that is opened only for reading does not list its merged cells, so its XML is searched.
    with sheet._get_source() as xml:
        merged = re.findall(rb'<(?:\w+:)?mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"', xml.read())
    sheet.reset_dimensions()  # Some programs state a smaller size than the sheet has.
    rows = [list(map(_value, row)) for row in sheet.iter_rows()]
    is_empty = all(x is None for row in rows for x in row)
    return _Sheet([] if is_empty else rows, [range_boundaries(x.decode()) for x in merged])


def _value(cell: Any) -> Any:
    """A formula whose result is the empty text is stored as a string without a value."""
    return "" if cell.value is None and cell.data_type == "str" else cell.value
