"""Finds an input's breakpoints: the values at which a comparison flips, a clamp sets in or a rounding jumps.

Random samples rarely hit them, and a wrong rule often differs from the original only there.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.traits import Trait, has, having
from onnxsurgeon.model.graph.values import (
    dtype,
    is_constant,
    is_integer,
    is_large,
    made_by,
    operands,
    readers,
    result,
)

MOST_VISITS = 200  # values that the search follows from one input
NUMBERS_PER_CONSTANT = 4  # a constant with many elements contributes only this many
LARGEST = 2.0**28  # a larger threshold is beyond a circuit's range
MULTIPLES = (1, 2, 3, -1, 7)  # of a divisor, at which a quotient or a remainder is tried
KEEPS_VALUES = (*having(Trait.MOVES), *having(Trait.ROUNDS), *having(Trait.PASSES_VALUES))


@dataclass
class Breakpoints:
    """What the sampler should know about one input."""

    numbers: list[float] = field(default_factory=list)  # those found nearest to the input come first
    # Whether the input says where a scatter writes. ONNX leaves two writes to one place undefined.
    scatters: bool = False


class _Line(NamedTuple):
    """A value is about slope * input + offset."""

    slope: float
    offset: float


def breakpoints(start: Value) -> Breakpoints:
    """Follow an input through simple arithmetic, and work back from each threshold that it meets."""
    found = Breakpoints()
    queue = deque([(start, _Line(1, 0))])
    seen: set[tuple[Value, _Line]] = set()
    while queue and len(seen) < MOST_VISITS:
        value, line = queue.popleft()
        for node in readers(value):
            found.scatters |= node.op_type.startswith("Scatter") and node.inputs[1] is value
            numbers = ((turn - line.offset) / line.slope for turn in _turning_points(node, value))
            found.numbers += [number for number in numbers if abs(number) < LARGEST]
            for step in [(result(node), after) for after in _lines(node, value, line) if after.slope]:
                if step not in seen:
                    seen.add(step)
                    queue.append(step)
    found.numbers = list(dict.fromkeys(found.numbers))
    return found


def _turning_points(node: Node, x: Value) -> list[float]:
    if has(node, Trait.COMPARES) or has(node, Trait.CLAMPS):
        return _constants(node)
    if node.op_type in ("Div", "Mod") and node.inputs[0] is x:
        return [times * divisor for divisor in _constants(node) for times in MULTIPLES]
    if has(node, Trait.ROUNDS):
        return [1, -1, 0.5, -0.5, 2.5]
    if node.op_type == "Cast" and is_integer(result(node)):
        ends = np.iinfo(dtype(result(node)).numpy())
        return [ends.min, ends.max] if is_integer(x) else [1]
    return [0] if has(node, Trait.BENDS_AT_ZERO) or node.op_type == "Cast" else []


def _lines(node: Node, x: Value, line: _Line) -> Iterator[_Line]:
    (slope, offset), is_first = line, node.inputs[0] is x
    if node.op_type in KEEPS_VALUES and (is_first or not has(node, Trait.MOVES)):
        yield line
    match node.op_type:
        case "Neg" | "Abs":
            yield _Line(-slope, -offset)
        case "Add":
            yield from (_Line(slope, offset + c) for c in _constants(node) or [0])
        case "Sub":
            for c in _constants(node) or [0]:
                yield _Line(slope, offset - c) if is_first else _Line(-slope, c - offset)
        case "Mul":
            yield from (_Line(slope * c, offset * c) for c in _constants(node) or [1])
        case "Div" if is_first:
            yield from (_Line(slope / c, offset / c) for c in _constants(node) or [1] if c)


def _constants(node: Node) -> list[float]:
    """Return a few numbers from each constant operand, spread from its least to its greatest."""
    found: list[float] = []
    for x in operands(node):
        if has(node, Trait.COMPARES) and (lookup := made_by(x, "Gather")):  # as a tree finds its thresholds
            x = operands(lookup)[0]
        if is_constant(x) and not is_large(x) and (is_integer(x) or dtype(x).is_floating_point()):
            numbers = np.unique(array(x).astype(np.float64))
            places = np.linspace(0, len(numbers) - 1, min(len(numbers), NUMBERS_PER_CONSTANT))
            found += numbers[places.astype(int)].tolist()
    return found
