"""Reads the user's own inputs: .npz, .npy, ezkl's input.json, or JSON objects by input name."""

import json
import math
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.analysis.roles import Input, Role
from onnxsurgeon.errors import BadInput, counted, shape_text
from onnxsurgeon.graph.values import Array

FORMATS = 'Give a CSV or .npz file, or JSON of the form {"input_data": [[...], ...]} with one list per input. Text needs --tokenizer.'


def read_content(path: Path) -> list[Any] | dict[str, Any]:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                is_unnamed = archive.files == [f"arr_{at}" for at in range(len(archive.files))]
                return list(archive.values()) if is_unnamed else dict(archive)
        if path.suffix.lower() == ".npy":
            return [np.load(path)]
        if path.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}.", "Check the path.") from error
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is not an archive of numeric arrays" if path.suffix.lower() in (".npy", ".npz") else error
        raise BadInput(f"cannot read {path}: {cause}.", FORMATS) from error
    content = content.get("input_data", content) if isinstance(content, dict) else content
    if not isinstance(content, list | dict):
        raise BadInput(f"{path} holds no inputs.", FORMATS)
    return content


def as_tensor(where: str, x: Input, values: Any) -> Array:
    def wrong(cause: str, advice: str) -> BadInput:
        return BadInput(f"in {where}, the input {x.name} {cause}.", advice)

    expected = (
        f"It is {x.type.name.lower()} {shape_text(x.shape)}: {math.prod(x.shape):,} values, flat or nested."
    )
    try:
        given = np.asarray(values)
    except ValueError:
        raise wrong("has rows of different lengths", expected) from None
    if x.names and given.dtype.kind in "OSU":
        places = {name: at for at, name in enumerate(x.names)}
        given = np.vectorize(lambda word: places.get(word, len(places)), [np.int64])(given.astype(str))
    elif x.names and not np.isin(given, range(len(x.names) + 1)).all():
        raise wrong("holds a number that is no category's index", f"Give strings, such as {x.names[0]}.")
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
    if x.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS) and x.limit:
        # Rules keep negative indices working, except into a table of embeddings.
        least = 0 if "ids" in x.name else -x.limit
        if (outside := typed[(typed < least) | (typed >= x.limit)]).size:
            raise wrong(
                f"holds {outside[0]}, and its table has {x.limit} entries",
                "Check that the tokenizer is the model's.",
            )
    if (
        x.role is Role.MASK
        and x.type.is_integer()
        and "mask" in x.name
        and (odd := typed[typed // 2 != 0]).size
    ):
        raise wrong(f"holds {odd[0]}", "A mask holds only 0 and 1.")
    return typed
