"""Computes only some positions of a tensor, by asking the same of the tensors that it is made from."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Trait,
    Value,
    axis_of,
    dtype,
    has,
    is_constant,
    is_float,
    is_tied,
    operands,
    rank,
    readers,
    reduced_axes,
    result,
    shape,
)

from .._shared.patterns import Selection, permutation, selection


@dataclass(frozen=True)
class Step:
    """What a node needs of each operand (None: all of it), and how to finish from those parts."""

    needs: list[Selection | None]
    finish: Callable[[list[Value]], Value]


def step_back(op: Builder, node: Node, wanted: Selection) -> Step | None:
    """None if the node mixes the positions of that axis."""
    values, y, axis = operands(node), result(node), wanted.axis
    x, others = values[0], [None] * (len(values) - 1)
    dims = (*shape(y)[:axis], len(wanted.positions), *shape(y)[axis + 1 :])

    def on(operand_axis: int) -> Selection:
        return Selection(operand_axis, wanted.positions)

    def aligned(operand: Value) -> Selection | None:
        own = axis - rank(y) + rank(operand)
        return on(own) if own >= 0 and shape(operand)[own] > 1 else None

    def same(parts: list[Value]) -> Value:
        return op.like(node, *parts)

    match node.op_type:
        case "Cast" if is_float(x) and dtype(x) != DataType.FLOAT:
            return None  # nothing is computed in another precision
        case _ if has(node, Trait.ELEMENTWISE):
            return Step([aligned(value) for value in values], same)
        case "Expand":
            return Step([aligned(x), None], lambda parts: op.expand(parts[0], dims))
        case "Concat" if axis != axis_of(node):
            return Step([wanted] * len(values), same)
        case "Transpose":
            return Step([on(permutation(node)[axis])], same)
        case "Reshape" if inner := _before_reshape(wanted, shape(x), shape(y)):
            return Step([inner, None], lambda parts: op.reshape(parts[0], dims))
        case "Softmax" if axis != axis_of(node, -1):
            return Step([wanted], same)
        case "ArgMax" | "ArgMin" if rank(y) == rank(x) and axis != axis_of(node):
            return Step([wanted], same)
        case _ if has(node, Trait.REDUCES) and rank(y) == rank(x) and axis not in reduced_axes(node):
            return Step([wanted, *others], same)
        case "Slice" | "Gather" if kept := selection(node):
            if kept.axis != axis:
                return Step([wanted, *others], same)
            return Step(
                [Selection(axis, tuple(kept.positions[i] for i in wanted.positions)), *others],
                lambda parts: parts[0],
            )
        case "Gather" if 0 <= axis - axis_of(node) < rank(values[1]):
            return Step([None, on(axis - axis_of(node))], same)
        case "MatMul" if min(map(rank, values)) > 1:
            if axis == rank(y) - 1:
                return (
                    None
                    if is_constant(values[1]) and is_tied(values[1])
                    else Step([None, aligned(values[1])], same)
                )
            return Step([aligned(x), None if axis == rank(y) - 2 else aligned(values[1])], same)
    return None


def narrowed(op: Builder, value: Value, wanted: Selection, depth: int = 8) -> Value:
    """Those positions, computed anew from the nearest MatMul, whoever else reads the whole."""
    node = None if is_constant(value) or depth == 0 else value.producer()
    step = node and len(wanted.positions) < shape(value)[wanted.axis] and step_back(op, node, wanted)
    if node is None or not step:
        return op.take(value, *wanted)
    rest = 0 if node.op_type == "MatMul" else depth - 1
    return step.finish(
        [x if need is None else narrowed(op, x, need, rest) for x, need in zip(operands(node), step.needs)]
    )


def narrowed_everywhere(op: Builder, reader: Node, wanted: Selection) -> Value | None:
    """What a selection reads, with every node narrowed of which nothing else needs more."""
    start = operands(reader)[0]
    asked: dict[Value, list[Selection | None]] = {start: [wanted]}
    steps: dict[Value, tuple[Node, Step]] = {}
    ready = [start]
    while ready:
        value = ready.pop()
        node, needs = value.producer(), asked[value]
        uses = sum(operands(user).count(value) for user in readers(value))
        is_needed_whole = value.is_graph_output() or len(needs) < uses or len(set(needs)) > 1
        if value in steps or node is None or is_constant(value) or is_needed_whole:
            continue
        if needs[0] is not None and (step := step_back(op, node, needs[0])):
            steps[value] = node, step
            for operand, need in zip(operands(node), step.needs):
                asked.setdefault(operand, []).append(need)
                ready.append(operand)
    built: dict[Value, Value] = {}
    for value, (node, step) in reversed(steps.items()):  # each was reached only after all of its readers
        parts = [
            built.get(x) or (x if need is None else op.take(x, *need))
            for x, need in zip(operands(node), step.needs)
        ]
        built[value] = step.finish(parts)
    return built.get(start)


def _before_reshape(wanted: Selection, before: tuple[int, ...], after: tuple[int, ...]) -> Selection | None:
    """The same elements before a reshape, if one axis there holds all of the selected axis."""
    outer, inner = math.prod(after[: wanted.axis]), math.prod(after[wanted.axis + 1 :])
    for axis, length in enumerate(before):
        own_outer, own_inner = math.prod(before[:axis]), math.prod(before[axis + 1 :])
        if length > 1 and outer % own_outer == 0 and inner % own_inner == 0:
            numbers = np.arange(length).reshape(outer // own_outer, after[wanted.axis], inner // own_inner)
            return Selection(axis, tuple(numbers[:, wanted.positions].ravel().tolist()))
    return None
