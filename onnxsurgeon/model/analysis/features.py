"""Follows each element of an input to the constants that it meets, which tell its categories and its size."""

from collections.abc import Iterator

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.evaluate import array, moved
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    Array,
    attribute,
    is_constant,
    operands,
    rank,
    readers,
    result,
    shape,
    size,
)

MOST_ELEMENTS = 2**16
KEEPING = ("Cast", "Neg", "Where")


def categories(start: Value) -> dict[int, tuple[float, ...]]:
    """For each element that is tested for equality with a list of constants, that list."""
    found: dict[int, tuple[float, ...]] = {}
    for node, places, constant in _meetings(start, ("Cast",)):
        if node.op_type == "Equal" and rank(constant) == 1 and places.shape[-1:] == (1,):
            found |= dict.fromkeys(places[places >= 0].tolist(), tuple(array(constant).tolist()))
    return found


def sizes(start: Value) -> Array:
    """Estimate each element's magnitude from the offsets, factors and default values that it meets.

    It is 0 where none tells.
    """
    found = np.zeros(size(start) + 1)  # the last is for what comes from elsewhere
    for node, places, constant in _meetings(start, (*KEEPING, "Add", "Sub")):
        numbers = np.abs(array(constant).astype(np.float64))
        # In a file from `fix`, a layer that takes several rows at once is this Einsum.
        is_layer = node.op_type == "MatMul" or attribute(node, "equation") == "mnk,kn->mn"
        if is_layer and node.inputs[1] is constant and rank(constant) == 2:
            numbers = numbers.max(1)
        elif node.op_type not in ("Add", "Div", "Mul", "Sub", "Where"):
            continue
        if is_layer or node.op_type == "Mul":
            numbers = 1 / np.where(numbers > 0, numbers, np.inf)
        np.maximum.at(found, *np.broadcast_arrays(places, np.nan_to_num(numbers, posinf=0)))
    return found[:-1]


def _meetings(start: Value, through: tuple[str, ...]) -> Iterator[tuple[Node, Array, Value]]:
    """A node, the element of `start` at each place of its operand or -1, and the constant beside that."""
    stack = [(start, np.arange(size(start)).reshape(shape(start)))] if size(start) <= MOST_ELEMENTS else []
    seen: set[tuple[Value, Node]] = set()
    while stack:
        value, places = stack.pop()
        for node in readers(value):
            if (value, node) in seen or size(result(node)) > MOST_ELEMENTS:
                continue
            seen.add((value, node))
            constants = [x for x in operands(node) if is_constant(x) and size(x) <= MOST_ELEMENTS]
            if has(node, Trait.MOVES) or node.op_type == "Concat":
                if (after := moved(node, {value: places}, -1)) is not None and (after >= 0).any():
                    stack.append((result(node), after))
                continue
            yield from ((node, places, constant) for constant in constants)
            if node.op_type in through and (constants or len(node.inputs) == 1):
                stack.append((result(node), np.broadcast_to(places, shape(result(node)))))
