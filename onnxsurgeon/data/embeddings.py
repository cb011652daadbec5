"""--embeddings-outside: the model takes rows in place of ids, and the tables go to a file beside it."""

import functools
import json
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon.analysis.magnitude import assume_magnitude, magnitude
from onnxsurgeon.analysis.roles import Input, Role
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.graph.evaluate import array, scalar
from onnxsurgeon.graph.export import Names
from onnxsurgeon.graph.values import (
    Array,
    Shape,
    axis_of,
    dtype,
    forget_facts,
    is_constant,
    is_float,
    made_by,
    operands,
    rank,
    readers,
    result,
    shape,
    size,
    tensor_value,
)

FORMAT_VERSION = 1
NOT_PROVED = "the embedding lookup is outside the model: a proof shows the result for some rows, not that they belong to any tokens"


@dataclass(frozen=True)
class Lookup:
    input: str  # the model's new input
    shape: Shape
    ids: Input  # the one that it replaces
    offset: int
    table: Callable[[], Array]


def tables_path(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.onnx')}.embeddings.npz")


def look_up(lookups: Sequence[Lookup], feeds: Tensors) -> Tensors:
    """The feeds, with the rows that their ids select."""
    rows = {
        x.input: x.table()[feeds[x.ids.name] + x.offset].reshape(x.shape)
        for x in lookups
        if x.input not in feeds
    }
    return {**feeds, **rows}


def with_ids(lookups: Sequence[Lookup], feeds: Tensors) -> Tensors:
    """The other way: feeds that hold rows, with the ids that select them."""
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


def move_outside(graph: ir.Graph, inputs: Sequence[Input]) -> list[Lookup]:
    """Replace each lookup of an input's ids in a stored table by a new input, placed after the ids."""
    lookups, by_name = [], {x.name: x for x in inputs}
    names = Names([str(value.name) for value in [*graph.inputs, *graph.outputs]])
    for node in graph:
        if (found := _looked_up_input(node)) is None:
            continue
        (ids, offset), table, rows = found, operands(node)[0], result(node)
        new = tensor_value(dtype(rows), shape(rows), names.unique(f"{ids.name}_embeddings"))
        assume_magnitude(new, magnitude(table))
        forget_facts(readers(rows))
        rows.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.inputs.insert(graph.inputs.index(ids) + 1, new)
        lookups.append(
            Lookup(str(new.name), shape(new), by_name[str(ids.name)], offset, functools.partial(array, table))
        )
    if not lookups:
        raise CannotFix(
            "the model looks up no whole input in an embedding table.", "Leave out --embeddings-outside."
        )
    return lookups


def save_tables(lookups: Sequence[Lookup], path: Path) -> None:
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


def _looked_up_input(node: Node) -> tuple[Value, int] | None:
    if node.op_type != "Gather":
        return None
    (table, ids), offset = operands(node), 0
    if not is_constant(table) or not is_float(table) or rank(table) != 2 or axis_of(node) != 0:
        return None
    while step := made_by(ids, "Add", "Cast", "Reshape"):
        ids, *rest = sorted(operands(step), key=is_constant)
        if step.op_type == "Add":
            if (number := scalar(rest[0])) is None:
                return None
            offset += int(number)
    return (ids, offset) if ids.is_graph_input() and not is_float(ids) and size(ids) else None
