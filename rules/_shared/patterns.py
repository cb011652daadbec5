"""Ways to read a node that several families share."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    Node,
    Value,
    array,
    attribute,
    axis_of,
    integers,
    interval,
    is_constant,
    made_by,
    operands,
    rank,
    readers,
    reduced_axes,
    result,
    scalar,
    shape,
    size,
)


class Selection(NamedTuple):
    axis: int
    positions: tuple[int, ...]


def selection(node: Node) -> Selection | None:
    """What a Slice or Gather keeps, if it has the plain form that `Builder.take` writes."""
    if node.op_type not in ("Slice", "Gather") or not all(map(is_constant, operands(node)[1:])):
        return None
    x, *parameters = operands(node)
    if node.op_type == "Gather":
        plain = rank(parameters[0]) == 1 and array(parameters[0]).min(initial=0) >= 0
        return Selection(axis_of(node), tuple(array(parameters[0]).tolist())) if plain else None
    if len(node.inputs) != 4 or len(parameters) != 3 or size(parameters[0]) != 1:
        return None
    start, end, axis = (integers(parameter)[0] for parameter in parameters)
    return (
        Selection(axis, tuple(range(start, end)))
        if axis >= 0 and 0 <= start < end <= shape(x)[axis]
        else None
    )


def with_constant(node: Node | None) -> tuple[Value, Value] | None:
    """The computed operand of a binary node and the constant one, in that order."""
    if node is None or len(values := operands(node)) != 2 or is_constant(values[0]) == is_constant(values[1]):
        return None
    return (values[1], values[0]) if is_constant(values[0]) else (values[0], values[1])


def both_orders(node: Node | None) -> list[tuple[Value, Value]]:
    if node is None or len(values := operands(node)) != 2:
        return []
    return [(values[0], values[1]), (values[1], values[0])]


def source(value: Value, *op_types: str) -> Value | None:
    """The first operand of the node that makes the value, if that is one of these operators."""
    node = made_by(value, *op_types)
    return None if node is None else node.inputs[0]


def squared(value: Value) -> Value | None:
    """x, if the value is x * x."""
    node = made_by(value, "Mul")
    return node.inputs[0] if node is not None and node.inputs[0] is node.inputs[1] else None


def permutation(node: Node) -> list[int]:
    return list(attribute(node, "perm", range(rank(result(node)))[::-1]))


def along(op: Builder, vector: Value, axis: int, like: Value) -> Value:
    """A vector, shaped to broadcast along one axis of `like`."""
    return op.reshape(vector, [size(vector)] + [1] * (rank(like) - 1 - axis % rank(like)))


def positions_along(op: Builder, axis: int, like: Value) -> Value:
    return along(op, op.const(np.arange(shape(like)[axis])), axis, like)


def from_front(op: Builder, indices: Value, length: int) -> Value:
    return op.Where(op.Less(indices, 0), op.Add(indices, length), indices)


def by_halves(op: Builder, combine: Callable[[Value, Value], Value], x: Value, axis: int) -> Value:
    """Combines the entries of an axis in pairs, until one is left."""
    while (length := shape(x)[axis]) > 1:
        half = length // 2
        pairs = combine(op.take(x, axis, range(half)), op.take(x, axis, range(half, 2 * half)))
        x = op.concat([pairs, op.take(x, axis, range(2 * half, length))], axis)
    return x


def is_guard(condition: Value) -> bool:
    """Whether it chooses between a value and a checked substitute, as `Domain.guarded` does."""
    for node in readers(condition):
        if node.op_type == "Not" and is_guard(result(node)):
            return True
        substitute = made_by(operands(node)[2], "Add") if node.op_type == "Where" else None
        if (
            substitute
            and is_constant(operands(substitute)[0])
            and interval(operands(substitute)[1]).within(0, 0)
        ):
            return True
    return False


def is_only_an_index(x: Value) -> bool:
    gathers = [node for node in readers(x) if node.op_type == "Gather" and node.inputs[0] is not x]
    return not x.is_graph_output() and len(gathers) == len(readers(x))


def mean_axes(x: Value, mean: Value) -> list[int] | None:
    """The axes, if `mean` is the mean of x in the form that other rules leave."""
    factor = 1.0
    while (pair := with_constant(made_by(mean, "Mul"))) and (number := scalar(pair[1])) is not None:
        mean, factor = pair[0], factor * number
    total = made_by(mean, "ReduceSum")
    if (
        total is None
        or total.inputs[0] is not x
        or not math.isclose(factor * size(x), size(mean), rel_tol=1e-6)
    ):
        return None
    return reduced_axes(total) if rank(mean) == rank(x) else None


def veiled(op: Builder, x: Value, axis: int) -> Value:
    """x, reversed twice along an axis. That takes no rows, and the tract inside ezkl cannot see through it."""
    backwards = np.arange(shape(x)[axis])[::-1]
    return op.take(op.take(x, axis, backwards), axis, backwards)
