"""The tables of a model that takes rows in place of ids, in a file beside it."""

import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.graph.values import Array, Shape

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Lookup:
    """An embedding lookup that was moved out of the model: its new input is table[ids + offset]."""

    input: str  # the model's new input
    shape: Shape
    ids: Input  # the one that it replaces
    offset: int
    table: Callable[[], Array]


def tables_path(model: Path) -> Path:
    """Return the file beside a model in which its embedding tables are kept."""
    return model.with_name(f"{model.name.removesuffix('.onnx')}.embeddings.npz")


def look_up(lookups: Sequence[Lookup], feeds: Tensors) -> Tensors:
    """Add to the feeds the embedding rows that their ids select. The ids may have a further first axis, for samples."""
    rows = {}
    for x in (x for x in lookups if x.input not in feeds):
        ids = feeds[x.ids.name]
        rows[x.input] = x.table()[ids + x.offset].reshape(
            (*ids.shape[: ids.ndim - len(x.ids.shape)], *x.shape)
        )
    return {**feeds, **rows}


def with_ids(lookups: Sequence[Lookup], feeds: Tensors) -> Tensors:
    """Add to feeds that hold embedding rows the ids that select those rows."""
    ids = {}
    for x in [x for x in lookups if x.input in feeds and x.ids.name not in feeds]:
        table = x.table()[x.offset :]
        found = [np.flatnonzero((table == row).all(1)) for row in feeds[x.input].reshape(-1, table.shape[1])]
        if not all(matches.size for matches in found):
            raise BadInput(
                f"the input {x.input} holds a row that its table lacks.", f"Give {x.ids.name} in its place."
            )
        ids[x.ids.name] = np.array([matches[0] for matches in found], x.ids.type.numpy()).reshape(x.ids.shape)
    return {**feeds, **ids}


def save_tables(lookups: Sequence[Lookup], path: Path) -> None:
    """Write the tables, with a description of each lookup, to an .npz file."""
    manifest = [
        {
            "input": x.input,
            "shape": x.shape,
            "offset": x.offset,
            "ids": x.ids.name,
            "ids_shape": x.ids.shape,
            "role": x.ids.role.value,
        }
        for x in lookups
    ]
    tables = {f"table_{index}": x.table() for index, x in enumerate(lookups)}
    np.savez(
        path,
        allow_pickle=False,
        manifest=json.dumps({"format_version": FORMAT_VERSION, "lookups": manifest}),
        **tables,
    )


def load_tables(model: Path) -> list[Lookup]:
    """Read the lookups from the file beside a fixed model."""
    path = tables_path(model)
    try:
        with np.load(path) as archive:
            manifest = json.loads(archive["manifest"].item())
            if manifest["format_version"] > FORMAT_VERSION:
                raise BadInput(f"{path} was written by a later onnxsurgeon.", "Upgrade, or run fix again.")
            return [
                _lookup(entry, archive[f"table_{index}"]) for index, entry in enumerate(manifest["lookups"])
            ]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"the model's embedding tables, {path}, are missing or damaged.",
            "Keep that file beside the model, or run fix --embeddings-outside again.",
        ) from error


def _lookup(entry: dict[str, Any], table: Array) -> Lookup:
    ids = Input(
        entry["ids"],
        DataType.INT64,
        tuple(entry["ids_shape"]),
        Role(entry["role"]),
        len(table) - entry["offset"],
    )
    return Lookup(entry["input"], tuple(entry["shape"]), ids, entry["offset"], lambda: table)
