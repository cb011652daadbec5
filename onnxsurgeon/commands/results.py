"""What `run` does with its results: it measures their accuracy against known truths, and writes them as CSV."""

import csv
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.data.columns import Truth
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.model.graph.values import Array
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.formats import Port

CELLS_AT_ONCE = 2**18  # So many are turned into text at a time.


@dataclass(frozen=True)
class Accuracy:
    """How well the circuit and the original predict the truths, over the rows that have both a truth and a result."""

    output: str
    measure: str  # "accuracy", or for a number "mean absolute error"
    rows: int
    circuit: float
    original: float | None  # None only for a folder that keeps no original
    unknown_truths: list[str]  # the truths that no output could equal


def batch_of(truths: Sequence[Truth], samples: Samples) -> int:
    """Return how many of the truths belong to one sample."""
    batch, rest = divmod(len(truths) + samples.padding, len(samples))
    if truths and rest:
        message = f"the data holds {len(truths):,} truths for {len(samples):,} samples."
        raise BadInput(message, "Give one truth for each row.")
    return batch


def as_classes(outputs: Sequence[Port], folders: list[Truth], warnings: list[str]) -> list[Truth]:
    """Return the truths that images' folders stand for, or none if the model has no such classes.

    Where the model's classes have no names, the folders are numbered in the order of theirs, as torchvision does.
    """
    names = sorted({text for text, _ in folders})
    known = {name.casefold() for y in outputs for name in y.names or y.labels}
    has_classes = bool(ports.scored(outputs)) or any(not y.type.startswith("float") for y in outputs)
    if known.intersection(map(str.casefold, names)) or (has_classes and all(map(str.isdecimal, names))):
        return folders
    if not known and [y.shape[-1] for y in ports.scored(outputs)][:1] == [len(names)]:
        warnings.append(
            f"the model's classes have no names, so they are taken to be {listed(names)}, in that order"
        )
        return [(str(names.index(text)), names.index(text)) for text, _ in folders]
    warnings.append(f"the folders {listed(names)} are not the model's classes, so no accuracy is given")
    return []


def accuracy(
    outputs: Sequence[Port],
    truths: Sequence[Truth],
    results: Stack,
    originals: Stack | None,
    batch: int,
) -> Accuracy | None:
    """Compare the results with the truths, or return None if no row has both.

    The results are by sample, with strings in place of their indices. A sample has `batch` rows, and those
    beyond the last truth are padding. The output that counts is the first whole number per row, or else the
    first row of scores, or else the first float per row.
    """
    whole = [y for y in outputs if not y.type.startswith("float") and y.size == batch]
    scores = [y for y in ports.scored(outputs) if y.size == batch * y.shape[-1]]
    port = next(iter([*whole, *scores, *(y for y in outputs if y.size == batch)]), None)
    if port is None:
        raise BadInput("no output gives one label or number for each row.", "Leave out --label.")
    is_label = port in whole or port in scores

    def errors(answers: Stack) -> Iterator[float]:
        found = answers.arrays[port.name]
        given = (
            ports.winners([port], {port.name: found})[port.name] if port in scores else found.ravel().tolist()
        )
        for row, answer in zip((answers.numbers[:, None] * batch + np.arange(batch)).ravel().tolist(), given):
            text, number = truths[row] if row < len(truths) else ("", None)
            if text and is_label:
                yield str(answer).casefold() != text.casefold() and answer != number
            elif number is not None:
                yield abs(float(answer) - number)

    def figure(errors: Array) -> float:
        return float(1 - errors.mean() if is_label else errors.mean())

    unknown = _unknown(port, truths, is_label)
    ours, theirs = (np.fromiter(errors(x) if x else (), float) for x in (results, originals))
    if not len(ours):
        return None
    measure = "accuracy" if is_label else "mean absolute error"
    return Accuracy(
        port.name, measure, len(ours), figure(ours), figure(theirs) if len(theirs) else None, unknown
    )


def _unknown(port: Port, truths: Sequence[Truth], is_label: bool) -> list[str]:
    names = {name.casefold() for name in port.names or port.labels} if is_label else set()
    written = {text: number for text, number in truths if text}
    unknown = [
        x for x, number in written.items() if x.casefold() not in names and (number is None or port.names)
    ]
    if len(unknown) == len(written):
        given = listed(port.names or port.labels) if names else "numbers"
        raise BadInput(
            f"the column of truths holds {listed(unknown, 3) or 'nothing'}, and {port.name} gives {given}.",
            "Check that --label names the right column.",
        )
    return unknown


def write_csv(
    path: Path,
    outputs: Sequence[Port],
    samples: Samples,
    results: Stack,
    refused: Mapping[int, str],
    mismatches: Mapping[int, str],
    files: Sequence[Path],
) -> None:
    """Write a row for each sample: its outputs, why it was refused, and how it differs from the original.

    Where each sample is one of the `files`, a last column names it.
    """
    remarks = {"refused": refused, "mismatch": mismatches}
    if len(files) == len(samples):
        remarks["file"] = dict(enumerate(map(str, files)))
    header = [name for port in outputs for name in _column_names(port)]
    step = max(CELLS_AT_ONCE // len(header), 1)
    with staged(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, ["sample", *header, *remarks]))
        for first in range(0, len(samples), step):
            numbers = range(first, min(first + step, len(samples)))
            columns = [column for port in outputs for column in _columns(port, samples, results, numbers)]
            texts = ([_inert(own[at]) if at in own else "" for at in numbers] for own in remarks.values())
            writer.writerows(zip(numbers, *columns, *texts))


def _columns(port: Port, samples: Samples, results: Stack, numbers: range) -> list[list[str]]:
    """Return an output's cells for these samples. A refused sample's are empty, and so are those of a batch's padding."""
    cells = np.full((len(numbers), port.size), "", object)
    if own := results.rows(slice(*results.numbers.searchsorted([numbers.start, numbers.stop]))):
        found = own.arrays[port.name].reshape(len(own), -1)
        inert = np.frompyfunc(functools.cache(_inert), 1, 1)
        cells[own.numbers - numbers.start] = inert(found) if port.names else found.astype(str)
        if (last := numbers[-1]) in own:
            cells[-1, samples.without_padding(last, own[last])[port.name].size :] = ""
    return list(cells.T.tolist())


def _column_names(port: Port) -> list[str]:
    if port.size == 1:
        return [port.name]
    return [
        f"{port.name}[{key}]" for key in (port.labels if len(port.labels) == port.size else range(port.size))
    ]


def _inert(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would take for a formula."""
    is_formula = re.match(r"\s*[=+@-]|[\t\r]", text) and not re.fullmatch(r"[+-][0-9.]+", text)
    return f"'{text}" if is_formula else text
