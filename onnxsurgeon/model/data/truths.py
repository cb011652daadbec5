"""Sets the true answers in some data apart from its inputs: a table's column, a named array, or images' folders."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, nearest
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.categories import Numbers
from onnxsurgeon.model.data.columns import Columns, Truth
from onnxsurgeon.model.data.images import classes_of, is_images
from onnxsurgeon.model.data.reading import Content, read_content
from onnxsurgeon.model.data.spreadsheets import is_series, is_table


def truths_of(data: Dataset, inputs: Sequence[Input]) -> list[Truth]:
    """Return the true answer of each row, or none if the data has none."""
    if is_images(data):
        return list(map(_truth, classes_of(data)))
    if data.label is None:
        return []
    if is_table(data):
        return Columns(data, inputs).truths()
    records = _records(data, _whole_content(data, Numbers.CATEGORIES).values)
    return [_truth(x) for record in records for x in np.ravel(np.array(record[data.label], object))]


def content_of(data: Dataset, numbers: Numbers) -> Content:
    """Return the values of data that is no table and no images, without its truths."""
    content = _whole_content(data, numbers)
    if data.label is None:
        return content
    records = [
        {name: x for name, x in own.items() if name != data.label} for own in _records(data, content.values)
    ]
    return content._replace(values=records[0] if isinstance(content.values, Mapping) else records)


def _whole_content(data: Dataset, numbers: Numbers) -> Content:
    if data.path:
        if numbers not in data.parsed:
            data.parsed[numbers] = read_content(data.path, numbers)
        return cast(Content, data.parsed[numbers])
    return Content(data.source.to_numpy() if is_series(data.source) else data.source, numbers)


def _records(data: Dataset, values: Any) -> list[Mapping[str | None, Any]]:
    """Return the values as objects by name, each of which has the truths."""
    records = list(values) if isinstance(values, list | tuple) else [values]
    for record in records:
        if not isinstance(record, Mapping):
            raise BadInput(
                f"--label names a column or an array, and {data} has no names.", "Leave --label out."
            )
        if data.label not in record:
            raise BadInput(
                f"{data} has no {data.label}, which --label names.", nearest(str(data.label), record)
            )
    return records


def _truth(value: Any) -> Truth:
    if value is None or value != value:  # It is missing.
        return "", None
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    with suppress(ValueError, TypeError):
        return text.strip(), float(value)
    return text.strip(), None
