"""Finds the texts in the data that comes with a tokenizer: lines, a table's columns, or the fields of records."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, listed, require_known
from onnxsurgeon.model.data.categories import Numbers
from onnxsurgeon.model.data.columns import Columns, plain_name
from onnxsurgeon.model.data.reading import SUFFIXES
from onnxsurgeon.model.data.spreadsheets import is_series, is_table
from onnxsurgeon.model.data.table import MISSING, NUMBER, Row, Table
from onnxsurgeon.model.data.text_files import read_text
from onnxsurgeon.model.data.truths import content_of

TEXT, SECOND_TEXT = (
    "text",
    "text_pair",
)  # These are the names that Hugging Face's tokenizers give their arguments.
NAME_THEM = "Name the column of texts with --text-column, and give that flag twice for pairs."
# Under these names, common data sets keep a pair's first and second text.
PAIRS = [
    (TEXT, SECOND_TEXT),
    ("premise", "hypothesis"),
    *(("question", second) for second in ("answer", "context", "passage", "sentence")),
    *(("query", second) for second in ("document", "passage")),
]
HEADINGS = (
    "comment content document message prompt query question review sentence sentences texts tweet".split()
)
NOT_TEXTS = ("class", "id", "idx", "label", "labels", "target")


class Text(NamedTuple):
    """One sample's text, and where in the data it stands."""

    place: str  # such as "line 3", for an error message
    content: str | tuple[str, ...]  # one text, or a pair
    fault: BadInput | None = None  # why its row cannot be read


class Corpus(NamedTuple):
    """The texts that were found in some data, with remarks for the user."""

    where: str
    texts: list[Text]
    remarks: list[str]


def read_corpus(data: Dataset) -> Corpus:
    """Read texts from a table, a data file, a plain text file or Python values."""
    if len(named := [data.text_columns] if isinstance(data.text_columns, str) else data.text_columns) > 2:
        raise BadInput(f"--text-column names {len(named)} columns.", "Give it once, or twice for pairs.")
    if is_table(data) and not is_series(data.source):
        columns = Columns(data, [])
        if chosen := [columns.required(name, "--text-column") for name in named]:
            return Corpus(columns.where, _texts(columns.table, chosen), [])
        return _of_table(columns.table, columns.free, has_label=columns.label is not None)
    if data.path and data.path.suffix.lower() not in SUFFIXES:
        if named or data.label is not None:
            raise BadInput(
                f"{data} is read as lines of text, which have no columns.",
                "Give a table, such as a .csv file.",
            )
        return _of_values(str(data), read_text(data.path, data.encoding).split("\n"), [])
    return _of_values(str(data), content_of(data, Numbers.CATEGORIES).values, named)


def _of_values(where: str, values: Any, named: Sequence[str]) -> Corpus:
    """Read columns by name, records, or a list of texts and pairs."""
    if isinstance(values, Mapping):
        columns = {name: _as_list(column) for name, column in values.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise BadInput(
                f"in {where}, {listed(map(str, columns))} differ in length.", "Give each a value per sample."
            )
        return _of_records(where, [dict(zip(columns, row)) for row in zip(*columns.values())], named)
    items = _as_list(values)
    if items and all(isinstance(item, Mapping) for item in items):
        return _of_records(where, items, named)
    if items and all(isinstance(item, np.ndarray) for item in items):
        if len(items) > 1:
            raise BadInput(f"{where} holds {len(items)} arrays without names.", NAME_THEM)
        items = _as_list(items[0])
    texts = [Text(f"line {at}", _content(where, at, item)) for at, item in enumerate(items, start=1)]
    return Corpus(where, [text for text in texts if text.content], [])


def _content(where: str, number: int, item: Any) -> str | tuple[str, ...]:
    """Within a line, a tab sets the two texts of a pair apart."""
    parts = item.strip().split("\t", 1) if isinstance(item, str) else _as_list(item)
    if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
        raise BadInput(
            f"in {where}, entry {number} is neither a text nor a pair of texts.",
            "Give strings, or leave out --tokenizer if the data holds token ids.",
        )
    return _one_or_pair(parts)


def _of_records(where: str, records: Sequence[Mapping[Any, Any]], named: Sequence[str]) -> Corpus:
    """Only the fields that hold strings can be texts."""
    names = list(
        dict.fromkeys(name for record in records for name, x in record.items() if isinstance(x, str))
    )
    if not names:
        raise BadInput(
            f"{where} holds no texts.", "Give strings, or leave out --tokenizer if it holds token ids."
        )
    rows = [
        Row(at, [x if isinstance(x := record.get(name), str) else "" for name in names])
        for at, record in enumerate(records)
    ]
    table = Table(where, list(map(str, names)), rows)
    require_known("field", named, names)
    if named:
        return Corpus(where, _texts(table, list(map(names.index, named))), [])
    return _of_table(table, table.columns, has_label=False)


def _of_table(table: Table, free: Sequence[int], has_label: bool) -> Corpus:
    with_words = [at for at in free if not _holds_numbers(table, at) or plain_name(table.name(at)) == TEXT]
    candidates = [at for at in with_words if plain_name(table.name(at)) not in NOT_TEXTS]
    chosen = _named_columns(table, candidates)
    if table.is_header_guessed and not (chosen or has_label or _has_sure_header(table, free)):
        raise BadInput(
            f"in {table.where}, the first row may be a header or a sample.",
            f"{NAME_THEM} A file with a text on each line, and no header, should end in .txt.",
        )
    if not candidates:
        raise BadInput(
            f"{table.where} has no column of texts.",
            "Add one, or leave out --tokenizer if it holds token ids.",
        )
    if not chosen and len(candidates) > 1:
        raise BadInput(
            f"in {table.where}, it is unclear which of the columns {listed(map(table.name, candidates), 12)} "
            "the model should read.",
            NAME_THEM,
        )
    chosen = chosen or candidates
    read, unread = (
        listed(table.name(at) for at in candidates if (at in chosen) == side) for side in (True, False)
    )
    return Corpus(
        table.where, _texts(table, chosen), [f"the model reads {read}, and not {unread}"] if unread else []
    )


def _named_columns(table: Table, candidates: Sequence[int]) -> list[int]:
    """Return the columns whose names show that they hold the texts, in the model's order, if there are any."""
    places = {plain_name(table.name(at)): at for at in candidates}
    if not table.header or len(places) < len(candidates):
        return []
    numbered = [
        (name, second)
        for name in places
        if re.search(r"(?<![0-9])1$|_a$", name)
        for second in [name[:-1] + ("2" if name[-1] == "1" else "b")]
    ]
    for pair in [*PAIRS, *numbered]:
        if places.keys() == set(pair) or (pair[0] == TEXT and places.keys() >= set(pair)):
            return [places[name] for name in pair]
    # A further column such as text_2 may be the second half of a pair.
    if [name for name in places if name.startswith(TEXT)] == [TEXT]:
        return [places[TEXT]]
    return list(candidates) if len(places) == 1 and places.keys() <= set(HEADINGS) else []


def _has_sure_header(table: Table, columns: Sequence[int]) -> bool:
    """Any text could be a column's name, but a word above a column of numbers is no sample."""
    return bool(table.header) and any(
        _holds_numbers(table, at)
        and any(row.cells[at].strip() for row in table.rows)
        and table.name(at).isidentifier()
        for at in columns
    )


def _holds_numbers(table: Table, column: int) -> bool:
    cells = (row.cells[column].strip() for row in table.rows)
    return all(NUMBER.fullmatch(cell) or cell.lower() in MISSING for cell in cells)


def _texts(table: Table, columns: Sequence[int]) -> list[Text]:
    def text(row: Row) -> Text:
        place = f"row {row.number}"
        try:
            table.require_whole(row, columns)
            for at in (at for at in columns if not row.cells[at].strip()):
                raise table.bad_cell(
                    row, at, "is missing, and the model needs a text", "Fill it in, or delete the row."
                )
        except BadInput as fault:
            return Text(place, "", fault)
        return Text(place, _one_or_pair([row.cells[at] for at in columns]))

    return list(map(text, table.rows))


def _one_or_pair(parts: Sequence[str]) -> str | tuple[str, ...]:
    return parts[0].strip() if len(parts) == 1 else tuple(part.strip() for part in parts)


def _as_list(values: Any) -> list[Any]:
    """A lone value, such as the text of a single record, is a list of one."""
    values = values.tolist() if hasattr(values, "tolist") else values
    return (
        list(values)
        if hasattr(values, "__iter__") and not isinstance(values, str | bytes | Mapping)
        else [values]
    )
