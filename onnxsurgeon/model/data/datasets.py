"""Many samples in one place: along an axis of some arrays, or each a row of a table, a line of text or an image."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, SurgeonError, counted, listed, require_known, shape_text
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.batches import ALL, Readers, Samples, Wanted, padded
from onnxsurgeon.model.data.categories import Numbers
from onnxsurgeon.model.data.columns import Columns
from onnxsurgeon.model.data.corpus import Text, read_corpus
from onnxsurgeon.model.data.flags import Flags, with_flags, without_flags
from onnxsurgeon.model.data.images import image_files, image_readers, is_images
from onnxsurgeon.model.data.preprocessors import CONFIGURATION, Preparation
from onnxsurgeon.model.data.reading import FORMATS, as_array, as_tensor, unwrapped
from onnxsurgeon.model.data.spreadsheets import is_table
from onnxsurgeon.model.data.text import from_text, load_tokenizer, token_input
from onnxsurgeon.model.data.truths import content_of
from onnxsurgeon.model.graph.values import Array

# A path or a DataFrame; arrays by input name; one array for the only input; or a list of samples, each by name, or of texts.
Data = (
    str | os.PathLike[str] | Dataset | Mapping[str, Any] | Array | Sequence[Mapping[str, Any]] | Sequence[str]
)
Interfaces = Sequence[Sequence[Input]]


def labelled(data: Data, label: str | None = None, model: Path | None = None) -> Dataset:
    """Return the Dataset for one command, with the name of its truths, and the images' configuration beside a model."""
    given = Dataset.of(data)
    beside = model and model.with_name(CONFIGURATION)
    preprocessor = given.preprocessor or (beside if beside and beside.exists() else None)
    return replace(given, label=given.label if label is None else label, preprocessor=preprocessor)


def read_samples(
    data: Data,
    interfaces: Interfaces,
    takes_indices: bool = False,
    flags: Flags | None = None,
    wanted: Wanted = ALL,
    images: Preparation | None = None,
) -> Samples:
    """The data may follow any of the interfaces, such as a fixed model's or its original's. Errors speak of the first.

    `takes_indices` tells that the model is a fixed one, whose user may well give an index in place of a category.
    `flags` names the flags of missing values that the data may hold beyond the interfaces. They are turned into NaN.
    `images` says how images are prepared, in place of the data's own flags.
    """
    data = Dataset.of(data)
    if is_table(data):
        return Columns(data, min(interfaces, key=len)).readers().samples(wanted)
    if is_images(data):
        return image_readers(data, min(interfaces, key=len), images or Preparation.of(data)).samples(wanted)
    values, numbers = content_of(data, Numbers.EITHER if takes_indices else Numbers.CATEGORIES)
    if not isinstance(values, np.ndarray | Mapping | Sequence):
        raise BadInput(
            f"the data is a {type(values).__name__}.", "Give a path, a numpy array, or arrays by name."
        )
    # In a list that `inputs` did not write, nothing tells a flag from a further sample.
    if flags and (numbers is Numbers.INDICES or isinstance(values, Mapping)):
        interfaces = [*interfaces, *(with_flags(inputs, flags) for inputs in interfaces)]
    found = _readers(str(data), [values] if isinstance(values, np.ndarray) else values, interfaces, numbers)
    return replace(found, read=lambda at: without_flags(found.read(at), flags or {})).samples(wanted)


def unknown_categories(arrays: Tensors, inputs: Sequence[Input]) -> list[str]:
    """Return a remark for each input that holds categories which the model does not know."""
    counts = {
        x.name: int((arrays[x.name] == len(x.names)).sum()) for x in inputs if x.names and x.name in arrays
    }
    return [
        f"{name} holds {counted(n, 'string')} that the model does not know" for name, n in counts.items() if n
    ]


def files_of(data: Data) -> set[Path]:
    """Return the files that the data comes from, so that no output overwrites one."""
    given = Dataset.of(data)
    images = image_files(given) if is_images(given) else []
    return {Path(x) for x in (given.path, given.preprocessor, *images) if x}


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
    data: Data, inputs: Sequence[Input], tokenizer: str, answers_last: bool, wanted: Wanted = ALL
) -> tuple[Samples, list[str]]:
    """Return a sample for each text, or for as many texts as the batch has rows, and remarks on them."""
    batch, data = token_input(inputs).shape[0], Dataset.of(data)
    where, texts, first_remarks = read_corpus(data)
    if not texts:
        raise BadInput(f"{where} holds no texts.", "Give one per line or row.")
    loaded, remarks = load_tokenizer(tokenizer), dict.fromkeys(first_remarks)

    def sample(rows: Sequence[Text]) -> Tensors:
        for fault in (text.fault for text in rows if text.fault):
            raise fault
        try:
            feeds, said = from_text(inputs, [x.content for x in rows], loaded, 0, answers_last, data.truncate)
        except SurgeonError as error:
            error.message = f"in {where}, {rows[0].place}: {error.message}"
            raise
        remarks.update(dict.fromkeys(said))
        return feeds

    samples = Readers.in_batches(texts, batch, sample).samples(wanted)
    return samples, [*remarks, *samples.remarks]


def _readers(where: str, content: Any, interfaces: Interfaces, numbers: Numbers) -> Readers:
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
            found = _by_name(where, {x.name: values for x, values in zip(inputs, content)}, [inputs], numbers)
            found.samples(ALL)  # Only its values can show that this is the interface that is meant.
            return found
    return _by_name(where, {x.name: values for x, values in zip(fitting[0], content)}, interfaces, numbers)


def _of_records(where: str, records: Iterable[Any], interfaces: Interfaces, numbers: Numbers) -> Readers:
    """Each record holds whole samples. Only the last may be a short batch."""
    places: list[tuple[Readers, int]] = []
    last = Readers(0, lambda _: {})
    for at, record in enumerate(unwrapped(item, numbers) for item in records):
        if last.padding:
            raise BadInput(
                f"sample {at - 1} of {where} has only {counted(last.real_rows, 'row')}, and is not the last.",
                f"Give each object a whole batch of {last.real_rows + last.padding}, or give all rows in one object.",
            )
        last = _readers(f"sample {at} of {where}", record.values, interfaces, record.numbers)
        places += ((last, own) for own in range(last.count))
    return replace(last, count=len(places), read=lambda at: places[at][0].read(places[at][1]))


def _by_name(where: str, content: Mapping[str, Any], interfaces: Interfaces, numbers: Numbers) -> Readers:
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

    def sample(at: int) -> Tensors:
        place = f"sample {at} of {where}" if count > 1 else where
        return {
            name: as_tensor(place, known[name], own[at % len(own)], numbers) for name, own in columns.items()
        }

    return Readers(count, sample, real_rows, padding)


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
