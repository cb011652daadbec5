"""What `run` does with its results: it measures their accuracy against known truths, and writes them as CSV."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, listed
from onnxsurgeon.model.data.batches import Samples
from onnxsurgeon.model.data.columns import Truth
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.formats import Port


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
    results: Mapping[int, Tensors],
    originals: Mapping[int, Tensors] | None,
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

    def errors(answers: Mapping[int, Tensors]) -> Iterator[float]:
        for at, found in answers.items():
            given = (
                ports.winners([port], found)[port.name]
                if port in scores
                else found[port.name].ravel().tolist()
            )
            for answer, (text, number) in zip(given, truths[at * batch : (at + 1) * batch]):
                if text and is_label:
                    yield str(answer).casefold() != text.casefold() and answer != number
                elif number is not None:
                    yield abs(float(answer) - number)

    def figure(answers: Mapping[int, Tensors]) -> float:
        mean = float(np.mean(list(errors(answers))))
        return 1 - mean if is_label else mean

    unknown = _unknown(port, truths, is_label)
    if not (rows := len(list(errors(results)))):
        return None
    measure = "accuracy" if is_label else "mean absolute error"
    return Accuracy(
        port.name, measure, rows, figure(results), figure(originals) if originals else None, unknown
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
    results: Sequence[Tensors | None],
    refused: Mapping[int, str],
    mismatches: Mapping[int, str],
    files: Sequence[Path],
) -> None:
    """Write a row for each sample: its outputs, why it was refused, and how it differs from the original.

    Where each sample is one of the `files`, a last column names it.
    """
    has_files = len(files) == len(results)
    header = [name for port in outputs for name in _column_names(port)]
    with staged(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, ["sample", *header, "refused", "mismatch", *["file"] * has_files]))
        for at, found in enumerate(results):
            values = [x for port in outputs for x in _cells(port, found)]
            values += [refused.get(at, ""), mismatches.get(at, ""), *([str(files[at])] if has_files else [])]
            writer.writerow([at, *(_inert(x) if isinstance(x, str) else x for x in values)])


def _cells(port: Port, found: Tensors | None) -> list[object]:
    """The cells of a refused sample are empty, and so are those of a batch's padding."""
    values = list(found[port.name].ravel()) if found else []
    return values + [""] * (port.size - len(values))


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
