"""Reads the user's own inputs: .npz, ezkl's input.json, or a JSON object by input name."""

import json
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, listed, require_known, shape_text
from onnxsurgeon.graph.values import Array
from onnxsurgeon.verify.roles import Input, Role

FORMATS = 'Give an .npz file, or JSON of the form {"input_data": [[...], ...]} with one list per input.'


def read_data(path: Path, needed: Sequence[Input], accepted: Sequence[Input] = ()) -> Tensors:
    """`accepted` lists a second interface that the file may follow, such as the original model's."""
    content = _read(path)
    inputs = {x.name: x for x in [*accepted, *needed]}
    if isinstance(content, list):
        order = next((xs for xs in (needed, accepted) if xs and len(xs) == len(content)), None)
        if order is None:
            raise BadInput(
                f"{path} holds {len(content)} inputs, and the model takes {len(needed)}.",
                f"Give one list each for {listed((x.name for x in needed), 12)}.",
            )
        content = {x.name: values for x, values in zip(order, content)}
    require_known("input", content, inputs)
    if missing := [x.name for x in needed if x.name not in content]:
        raise BadInput(f"{path} has no values for {listed(missing)}.", "Add them.")
    return {name: _tensor(path, x, content[name]) for name, x in inputs.items() if name in content}


def _read(path: Path) -> list[Any] | dict[str, Any]:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return dict(archive)
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}.", "Check the path.") from error
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is not an archive of numeric arrays" if path.suffix.lower() == ".npz" else error
        raise BadInput(f"cannot read {path}: {cause}.", FORMATS) from error
    content = content.get("input_data", content) if isinstance(content, dict) else content
    if not isinstance(content, list | dict):
        raise BadInput(f"{path} holds no inputs.", FORMATS)
    return content


def _tensor(path: Path, x: Input, values: Any) -> Array:
    def wrong(cause: str, advice: str) -> BadInput:
        return BadInput(f"in {path}, the input {x.name} {cause}.", advice)

    expected = (
        f"It is {x.type.name.lower()} {shape_text(x.shape)}: {math.prod(x.shape):,} values, flat or nested."
    )
    try:
        given = np.asarray(values)
    except ValueError:
        raise wrong("has rows of different lengths", expected) from None
    if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
        raise wrong("holds something other than finite numbers", expected)
    long_axes = [n for n in given.shape if n != 1]
    if given.size != math.prod(x.shape):
        raise wrong(f"has {given.size:,} values", expected)
    if len(long_axes) > 1 and long_axes != [n for n in x.shape if n != 1]:
        raise wrong(f"has the shape {shape_text(given.shape)}", expected)
    with np.errstate(all="ignore"):
        typed = given.astype(x.type.numpy()).reshape(x.shape)
    unfit = ~np.isfinite(typed) if x.type.is_floating_point() else typed != given.reshape(x.shape)
    if unfit.any():
        raise wrong(f"holds {given.reshape(x.shape)[unfit][0]}, which its type cannot", expected)
    if (
        x.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS)
        and x.limit
        and typed.max(initial=0) >= x.limit
    ):
        raise wrong(
            f"holds {typed.max()}, and its table has {x.limit} entries",
            "Check that the tokenizer is the model's.",
        )
    return typed
