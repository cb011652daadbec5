"""Many samples in one file, or in arrays: along one more axis, along a batch axis of 1, a row of a table or a line of text each."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.analysis.roles import Input
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.data.columns import Columns, Labelled, is_table
from onnxsurgeon.data.reading import as_tensor, read_content
from onnxsurgeon.data.text import from_text, load_tokenizer, token_input
from onnxsurgeon.errors import BadInput, SurgeonError, counted, listed, require_known, shape_text
from onnxsurgeon.graph.values import Array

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


def read_samples(data: Data, interfaces: Interfaces) -> list[Tensors]:
    """The data may follow any of the interfaces, such as a fixed model's or its original's. Errors speak of the first."""
    if is_table(data):
        columns = Columns(data, inputs := min(interfaces, key=len))
        return _by_name(columns.where, columns.values(), [inputs])
    if isinstance(data, str | os.PathLike):
        return _samples(str(data), read_content(Path(data)), interfaces)
    if not isinstance(data, np.ndarray | Mapping | Sequence):
        raise BadInput(
            f"the data is a {type(data).__name__}.", "Give a path, a numpy array, or arrays by name."
        )
    return _samples("the data", [data] if isinstance(data, np.ndarray) else data, interfaces)


def files_of(data: Data) -> set[Path]:
    if isinstance(data, Labelled):
        return files_of(data.table)
    return {Path(data)} if isinstance(data, str | os.PathLike) else set()


def chosen(samples: Sequence[Tensors], number: int | None) -> Tensors:
    if (number is None and len(samples) > 1) or (number or 0) not in range(len(samples)):
        raise BadInput(
            f"the data holds {counted(len(samples), 'sample')}, and one is needed.",
            f"Choose it with --sample, from 0 to {len(samples) - 1}.",
        )
    return samples[int(number or 0)]


def read_one(path: Path, interfaces: Interfaces) -> Tensors:
    sample, *more = read_samples(path, interfaces)
    if more:
        raise BadInput(f"{path} holds {len(more) + 1} samples.", "Give a file with one.")
    return sample


def read_texts(
    data: Data, inputs: Sequence[Input], tokenizer: str, answers_last: bool
) -> tuple[list[Tensors], list[str]]:
    """A sample per line, or per as many lines as the batch has rows, and remarks on them. A tab sets a pair apart."""
    if isinstance(data, Labelled):
        raise BadInput(
            "--label and --tokenizer do not go together.", "Give a text file with a sample on each line."
        )
    where, lines = (
        (str(data), _lines(Path(data))) if isinstance(data, str | os.PathLike) else ("the data", list(data))
    )
    texts = [(number, line.strip()) for number, line in enumerate(map(str, lines), start=1) if line.strip()]
    batch = token_input(inputs).shape[0]
    if not texts or len(texts) % batch:
        raise BadInput(
            f"{where} holds {counted(len(texts), 'text')}.", f"Give one per line, and a multiple of {batch}."
        )
    loaded, samples, remarks = load_tokenizer(tokenizer), [], dict[str, None]()
    for first in range(0, len(texts), batch):
        rows = [
            tuple(text.split("\t", 1)) if "\t" in text else text for _, text in texts[first : first + batch]
        ]
        try:
            feeds, said = from_text(inputs, rows, loaded, 0, answers_last)
        except SurgeonError as error:
            error.message = f"in {where}, line {texts[first][0]}: {error.message}"
            raise
        samples.append(feeds)
        remarks |= dict.fromkeys(said)
    return samples, list(remarks)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not text in UTF-8.", "Save it as that, with one text per line.") from error


def _samples(where: str, content: Any, interfaces: Interfaces) -> list[Tensors]:
    first = interfaces[0]
    if isinstance(content, Mapping):
        return _by_name(where, content, interfaces)
    if content and all(isinstance(item, Mapping) for item in content):
        places = (f"sample {at} of {where}" for at in range(len(content)))
        return [
            x
            for place, item in zip(places, content)
            for x in _samples(place, item.get("input_data", item), interfaces)
        ]
    fitting = [inputs for inputs in interfaces if len(inputs) == len(content)]
    if not fitting and len(first) == 1 and content:  # the only input's rows, without a list around them
        return _by_name(where, {first[0].name: content}, interfaces)
    if not fitting:
        raise BadInput(
            f"{where} holds {counted(len(content), 'input')}, and the model takes {len(first)}.",
            f"Give one list each for {listed((x.name for x in first), 12)}.",
        )
    for inputs in fitting[:0:-1]:
        with suppress(BadInput):
            return _by_name(where, {x.name: values for x, values in zip(inputs, content)}, [inputs])
    return _by_name(where, {x.name: values for x, values in zip(fitting[0], content)}, interfaces)


def _by_name(where: str, content: Mapping[str, Any], interfaces: Interfaces) -> list[Tensors]:
    known = {x.name: x for inputs in interfaces for x in inputs}
    if not any(
        all(x.name in content for x in inputs) for inputs in interfaces
    ):  # else the rest may be labels
        require_known("input", content, known)
        raise BadInput(
            f"{where} has no values for {listed(x.name for x in interfaces[0] if x.name not in content)}.",
            "Add them.",
        )
    columns = {name: _split(x, content[name]) for name, x in known.items() if name in content}
    counts = {name: len(pieces) for name, pieces in columns.items() if math.prod(known[name].shape)}
    count = max(counts.values(), default=1)
    if count > 1 and len(set(counts.values())) > 1:
        for name in [name for name in counts if counts[name] == 1]:
            as_tensor(
                where, known[name], columns[name][0]
            )  # which says what is wrong with one that does not split
        raise BadInput(
            f"in {where}, the inputs hold different numbers of samples: "
            f"{listed(f'{name} {own} of {shape_text(known[name].shape)}' for name, own in counts.items())}.",
            "Give each the same number, along its first axis.",
        )
    return [
        {
            name: as_tensor(
                f"sample {at} of {where}" if count > 1 else where, known[name], pieces[at % len(pieces)]
            )
            for name, pieces in columns.items()
        }
        for at in range(count)
    ]


def _split(x: Input, values: Any) -> Sequence[Any]:
    """What does not split is one sample, for `as_tensor` to judge."""
    size = math.prod(x.shape)
    try:
        given = np.asarray(values)
    except ValueError:
        return [values]
    if not size:
        return [np.zeros(x.shape)]
    if given.size <= size or given.size % size:
        return [given]
    count = given.size // size
    return np.split(given, count) if len(given) % count == 0 else [given]
