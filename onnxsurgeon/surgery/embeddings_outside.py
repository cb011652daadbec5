"""--embeddings-outside: the model takes rows in place of ids."""

import functools

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.magnitude import assume_magnitude, magnitude
from onnxsurgeon.model.data.embeddings import Lookup
from onnxsurgeon.model.graph.evaluate import array, scalar
from onnxsurgeon.model.graph.export import Names
from onnxsurgeon.model.graph.simplify import simplify
from onnxsurgeon.model.graph.values import (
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
from onnxsurgeon.surgery.model import StaticModel

NOT_PROVED = "the embedding lookup is outside the model: a proof shows the result for some rows, not that they belong to any tokens"


def move(model: StaticModel) -> None:
    """Replace each lookup of an input's ids in a stored table by a new input, placed after the ids."""
    graph = model.graph
    lookups = model.lookups
    by_name = {x.name: x for x in model.original_inputs}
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
    simplify(graph)


def _as_given(ids: Value, rows: int) -> Value:
    """Look through the nodes that the rules added to wrap negative ids or to hold ids to their type."""
    if choice := made_by(ids, "Where"):
        below, raised, given = operands(choice)
        test = made_by(below, "Less")
        if test and test.inputs[0] is given and scalar(test.inputs[1]) == 0 and _less(raised, rows) is given:
            return given
    if (lookup := made_by(ids, "Gather")) and is_constant(table := operands(lookup)[0]):
        if np.array_equal(array(table), np.arange(2 * rows) % rows):
            return _less(operands(lookup)[1], rows) or ids
        if np.array_equal(array(table), np.arange(size(table))):
            return operands(lookup)[1]
    return ids


def _less(total: Value, addend: int) -> Value | None:
    addition = made_by(total, "Add")
    return addition.inputs[0] if addition and scalar(addition.inputs[1]) == addend else None


def _looked_up_input(node: Node) -> tuple[Value, int] | None:
    if node.op_type != "Gather":
        return None
    (table, ids), offset = operands(node), 0
    if not is_constant(table) or not is_float(table) or rank(table) != 2 or axis_of(node) != 0:
        return None
    ids = _as_given(ids, shape(table)[0])
    while step := made_by(ids, "Add", "Cast", "Reshape"):
        ids, *rest = sorted(operands(step), key=is_constant)
        if step.op_type == "Add":
            if (number := scalar(rest[0])) is None:
                return None
            offset += int(number)
        ids = _as_given(ids, shape(table)[0])
    return (ids, offset) if ids.is_graph_input() and not is_float(ids) and size(ids) else None
