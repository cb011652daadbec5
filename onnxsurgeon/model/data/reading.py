"""Reads the user's own inputs: .npz, .npy, ezkl's input.json, or JSON objects by input name."""

import functools
import json
import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxsurgeon.errors import BadInput, counted, shape_text
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.categories import Numbers, Unclear, categories
from onnxsurgeon.model.graph.values import Array

FORMATS = 'Give a table, images, an .npz file, or JSON of the form {"input_data": [[...], ...]} with one list per input. Text needs --tokenizer.'
SUFFIXES = (".json", ".jsonl", ".npy", ".npz")
# With these marks, a file from `onnxsurgeon inputs` says that its categories are indices. ezkl and numpy ignore them.
INDICES_FIELD = {"categories": "indices"}
INDICES_COMMENT = b"onnxsurgeon: categories are indices"


class Content(NamedTuple):
    """Values by input name or in a list, and what a number among them means for an input of categories."""

    values: Any
    numbers: Numbers


def read_content(path: Path, numbers: Numbers = Numbers.CATEGORIES) -> Content:
    """Read a data file. `numbers` says what a number means among categories, unless the file itself says so."""
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                is_unnamed = archive.files == [f"arr_{at}" for at in range(len(archive.files))]
                is_marked = archive.zip.comment == INDICES_COMMENT
                arrays = list(archive.values()) if is_unnamed else dict(archive)
                return Content(arrays, Numbers.INDICES if is_marked else numbers)
        if path.suffix.lower() == ".npy":
            return Content([np.load(path)], numbers)
        if path.suffix.lower() == ".jsonl":
            return Content(
                [_parsed(line) for line in path.read_bytes().splitlines() if line.strip()], numbers
            )
        content = unwrapped(_parsed(path.read_bytes()), numbers)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}.", "Check the path.") from error
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        cause = (
            "it does not hold plain arrays of numbers or strings"
            if path.suffix.lower() in (".npy", ".npz")
            else error
        )
        raise BadInput(f"cannot read {path}: {cause}.", FORMATS) from error
    if not isinstance(content.values, list | dict):
        raise BadInput(f"{path} holds no inputs.", FORMATS)
    return content


def unwrapped(record: Any, numbers: Numbers) -> Content:
    """Take the lists out of ezkl's input.json. Its numbers are often indices, even where it does not say so."""
    if not isinstance(record, Mapping) or "input_data" not in record:
        return Content(record, numbers)
    is_marked = all(record.get(field) == value for field, value in INDICES_FIELD.items())
    return Content(record["input_data"], Numbers.INDICES if is_marked else Numbers.EITHER)


def _parsed(text: bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"an object gives {name} more than once")
        return record

    return json.loads(text, object_pairs_hook=without_repeats)


def as_array(x: Input, values: Any) -> Array:
    """Convert values to an array.

    Categories keep their own types, where numpy would turn the numbers among them into strings.
    """
    return np.asarray(values, object if x.names and not hasattr(values, "dtype") else None)


def _indices(where: str, x: Input, given: Array, numbers: Numbers) -> Array:
    if numbers is Numbers.CATEGORIES and given.dtype.kind in "iu":
        numbers = Numbers.EITHER  # A fixed model takes its indices in just such an array.
    found = []
    for value in given.flat:
        try:
            found.append(categories(x.names).of_value(value, numbers))
        except Unclear as unclear:
            shown = f'"{value[:60]}"' if isinstance(value, str) else str(value)[:60]
            message = f"in {where}, the input {x.name} holds {shown}, which {unclear.cause}."
            raise BadInput(message, unclear.advice) from None
    return np.array(found, np.int64).reshape(given.shape)


def as_tensor(where: str, x: Input, values: Any, numbers: Numbers = Numbers.CATEGORIES) -> Array:
    """Convert the user's values to an input's type and shape, and raise BadInput if they are not valid for it."""

    wrong = functools.partial(_wrong, where, x)
    expected = f"It is {x.type.name.lower()} {shape_text(x.shape)}: {counted(math.prod(x.shape), 'value')}, flat or nested."
    try:
        given = as_array(x, values)
    except ValueError:
        raise wrong("has rows of different lengths", expected) from None
    if x.names:
        given = _indices(where, x, given, numbers)
    elif given.dtype.kind == "O" and x.may_be_missing:  # JSON's null
        with suppress(ValueError, TypeError):
            given = given.astype(np.float64)
    if (
        given.dtype.kind not in "biuf"
        or not (np.isfinite(given) | (np.isnan(given) & x.may_be_missing)).all()
    ):
        raise wrong("holds something other than finite numbers", expected)
    long_axes = [n for n in given.shape if n != 1]
    if given.size != math.prod(x.shape):
        raise wrong(f"has {counted(given.size, 'value')}", expected)
    if len(long_axes) > 1 and long_axes != [n for n in x.shape if n != 1]:
        raise wrong(f"has the shape {shape_text(given.shape)}", expected)
    with np.errstate(all="ignore"):
        typed = given.astype(x.type.numpy()).reshape(x.shape)
    unfit = np.isinf(typed) if x.type.is_floating_point() else typed != given.reshape(x.shape)
    if unfit.any():
        raise wrong(f"holds {given.reshape(x.shape)[unfit][0]}, which its type cannot", expected)
    require_valid_ids(where, x, typed)
    return typed


def require_valid_ids(where: str, x: Input, typed: Array) -> None:
    """Raise BadInput if an id lies outside its table, or a mask holds something other than 0 and 1."""
    if x.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS) and x.limit:
        # Rules keep negative indices working, except into a table of embeddings.
        least = 0 if "ids" in x.name else -x.limit
        if (outside := typed[(typed < least) | (typed >= x.limit)]).size:
            cause = f"holds {outside[0]}, and its table has {x.limit} entries"
            raise _wrong(where, x, cause, "Check that the tokenizer is the model's.")
    if (
        x.role is Role.MASK
        and x.type.is_integer()
        and "mask" in x.name
        and (odd := typed[typed // 2 != 0]).size
    ):
        raise _wrong(where, x, f"holds {odd[0]}", "A mask holds only 0 and 1.")


def _wrong(where: str, x: Input, cause: str, advice: str) -> BadInput:
    return BadInput(f"in {where}, the input {x.name} {cause}.", advice)
