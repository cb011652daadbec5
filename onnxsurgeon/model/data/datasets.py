"""Many samples in one file, or in arrays: along one more axis, along a batch axis of 1, a row of a table or a line of text each."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, SurgeonError, counted, listed, require_known, shape_text
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.batches import Samples, padded
from onnxsurgeon.model.data.categories import Numbers
from onnxsurgeon.model.data.columns import Columns, Labelled, is_table
from onnxsurgeon.model.data.corpus import read_corpus
from onnxsurgeon.model.data.flags import Flags, with_flags, without_flags
from onnxsurgeon.model.data.reading import FORMATS, as_array, as_tensor, read_content, unwrapped
from onnxsurgeon.model.data.text import from_text, load_tokenizer, token_input
from onnxsurgeon.model.graph.values import Array

# A file or a DataFrame; arrays by input name; one array for the only input; or a list of samples, each by name, or of texts.
Data = (
    str
    | os.PathLike[str]
    | Labelled
    | Mapping[str, Any]
    | Array
    | Sequence[Mapping[str, Any]]
    | Sequence[str]
)
Interfaces = Sequence[Sequence[Input]]


def read_samples(
    data: Data, interfaces: Interfaces, takes_indices: bool = False, flags: Flags | None = None
) -> Samples:
    """The data may follow any of the interfaces, such as a fixed model's or its original's. Errors speak of the first.

    `takes_indices` tells that the model is a fixed one, whose user may well give an index in place of a category.
    `flags` names the flags of missing values that the data may hold beyond the interfaces. They are turned into NaN.
    """
    numbers = Numbers.EITHER if takes_indices else Numbers.CATEGORIES
    if is_table(data):
        columns = Columns(data, inputs := min(interfaces, key=len))
        return _by_name(columns.where, columns.values(), [inputs], Numbers.INDICES)
    if isinstance(data, str | os.PathLike):
        where, (values, numbers) = str(data), read_content(Path(data), numbers)
    elif isinstance(data, np.ndarray | Mapping | Sequence):
        where = "the data"
        values = [data] if isinstance(data, np.ndarray) else data
    else:
        raise BadInput(
            f"the data is a {type(data).__name__}.", "Give a path, a numpy array, or arrays by name."
        )
    # In a list that `inputs` did not write, nothing tells a flag from a further sample.
    if flags and (numbers is Numbers.INDICES or isinstance(values, Mapping)):
        interfaces = [*interfaces, *(with_flags(inputs, flags) for inputs in interfaces)]
    samples = _samples(where, values, interfaces, numbers)
    return Samples((without_flags(x, flags or {}) for x in samples), samples.real_rows, samples.padding)


def unknown_categories(samples: Sequence[Tensors], inputs: Sequence[Input]) -> list[str]:
    """Return a remark for each input that holds categories which the model does not know."""
    counts = {x.name: sum(int((s[x.name] == len(x.names)).sum()) for s in samples) for x in inputs if x.names}
    return [
        f"{name} holds {counted(n, 'string')} that the model does not know" for name, n in counts.items() if n
    ]


def files_of(data: Data) -> set[Path]:
    """Return the file that the data comes from, if any, so that no output overwrites it."""
    if isinstance(data, Labelled):
        return files_of(data.table)
    return {Path(data)} if isinstance(data, str | os.PathLike) else set()


def chosen(samples: Sequence[Tensors], number: int | None) -> Tensors:
    """Return the sample with this number, or the only sample if no number is given."""
    if (number is None and len(samples) > 1) or (number or 0) not in range(len(samples)):
        raise BadInput(
            f"the data holds {counted(len(samples), 'sample')}, and one is needed.",
            f"Choose it with --sample, from 0 to {len(samples) - 1}.",
        )
    return samples[int(number or 0)]


def read_one(path: Path, interfaces: Interfaces) -> Tensors:
    """Read the only sample in a file that is meant for a fixed model."""
    sample, *more = read_samples(path, interfaces, takes_indices=True)
    if more:
        raise BadInput(f"{path} holds {len(more) + 1} samples.", "Give a file with one.")
    return sample


def read_texts(
    data: Data, inputs: Sequence[Input], tokenizer: str, answers_last: bool
) -> tuple[Samples, list[str]]:
    """Return a sample for each text, or for as many texts as the batch has rows, and remarks on them."""
    batch = token_input(inputs).shape[0]
    where, texts, first_remarks = read_corpus(data)
    if not texts:
        raise BadInput(f"{where} holds no texts.", "Give one per line or row.")
    padding = -len(texts) % batch
    texts = texts + texts[-1:] * padding
    loaded = load_tokenizer(tokenizer)
    samples = Samples([], batch - padding, padding)
    remarks = dict.fromkeys(first_remarks)
    for first in range(0, len(texts), batch):
        rows = [text.content for text in texts[first : first + batch]]
        try:
            feeds, said = from_text(inputs, rows, loaded, 0, answers_last)
        except SurgeonError as error:
            error.message = f"in {where}, {texts[first].place}: {error.message}"
            raise
        samples.append(feeds)
        remarks |= dict.fromkeys(said)
    return samples, [*remarks, *samples.remarks]


def _samples(where: str, content: Any, interfaces: Interfaces, numbers: Numbers) -> Samples:
    first = interfaces[0]
    if isinstance(content, Mapping):
        return _by_name(where, content, interfaces, numbers)
    if not isinstance(content, Sequence | np.ndarray):
        raise BadInput(f"{where} holds no inputs.", FORMATS)
    if content and all(isinstance(item, Mapping) for item in content):
        return _of_records(where, content, interfaces, numbers)
    fitting = [inputs for inputs in interfaces if len(inputs) == len(content)]
    if not fitting and len(first) == 1 and content:  # the only input's rows, without a list around them
        return _by_name(where, {first[0].name: content}, interfaces, numbers)
    if not fitting:
        raise BadInput(
            f"{where} holds {counted(len(content), 'input')}, and the model takes {len(first)}.",
            f"Give one list each for {listed((x.name for x in first), 12)}.",
        )
    for inputs in fitting[:0:-1]:
        with suppress(BadInput):
            return _by_name(where, {x.name: values for x, values in zip(inputs, content)}, [inputs], numbers)
    return _by_name(where, {x.name: values for x, values in zip(fitting[0], content)}, interfaces, numbers)


def _of_records(where: str, records: Iterable[Any], interfaces: Interfaces, numbers: Numbers) -> Samples:
    """Each record holds whole samples. Only the last may be a short batch."""
    samples: list[Tensors] = []
    last = Samples([])
    for at, record in enumerate(unwrapped(item, numbers) for item in records):
        if last.padding:
            raise BadInput(
                f"sample {at - 1} of {where} has only {counted(last.real_rows, 'row')}, and is not the last.",
                f"Give each object a whole batch of {last.real_rows + last.padding}, or give all rows in one object.",
            )
        last = _samples(f"sample {at} of {where}", record.values, interfaces, record.numbers)
        samples += last
    return Samples(samples, last.real_rows, last.padding)


def _by_name(where: str, content: Mapping[str, Any], interfaces: Interfaces, numbers: Numbers) -> Samples:
    known = {x.name: x for inputs in interfaces for x in inputs}
    if not any(
        all(x.name in content for x in inputs) for inputs in interfaces
    ):  # else the rest may be labels
        require_known("input", content, known)
        raise BadInput(
            f"{where} has no values for {listed(x.name for x in interfaces[0] if x.name not in content)}.",
            "Add them.",
        )
    content, real_rows, padding = padded(where, content, list(known.values()))
    columns = {name: _split(x, content[name]) for name, x in known.items() if name in content}
    counts = {name: len(pieces) for name, pieces in columns.items() if math.prod(known[name].shape)}
    count = max(counts.values(), default=1)
    if count > 1 and len(set(counts.values())) > 1:
        for name in [name for name in counts if counts[name] == 1]:
            # This says what is wrong with an input that does not split.
            as_tensor(where, known[name], columns[name][0], numbers)
        raise BadInput(
            f"in {where}, the inputs hold different numbers of samples: "
            f"{listed(f'{name} {own} of {shape_text(known[name].shape)}' for name, own in counts.items())}.",
            "Give each the same number, along its first axis.",
        )
    samples = [
        {
            name: as_tensor(
                f"sample {at} of {where}" if count > 1 else where,
                known[name],
                pieces[at % len(pieces)],
                numbers,
            )
            for name, pieces in columns.items()
        }
        for at in range(count)
    ]
    return Samples(samples, real_rows, padding)


def _split(x: Input, values: Any) -> Sequence[Any]:
    """What does not split is one sample, for `as_tensor` to judge."""
    size = math.prod(x.shape)
    try:
        given = as_array(x, values)
    except ValueError:
        return [values]
    if not size:
        return [np.zeros(x.shape)]
    if given.size <= size or given.size % size:
        return [given]
    count = given.size // size
    return np.split(given, count) if len(given) % count == 0 else [given]
