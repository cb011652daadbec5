"""Takes a tensor that holds mask fills apart, into where they are and what else it holds.

Exporters hide a score by making it hugely negative, through many different chains of operators.
Following the operators' meaning, and no exporter's order, covers them all.
"""

from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    Node,
    Trait,
    Value,
    array,
    has,
    having,
    is_constant,
    is_float,
    made_by,
    operands,
    scalar,
    shape,
    size,
)

from ._patterns import both_orders

MILD = -1e4  # the mildest fill that exporters use; biases and offsets reach it too
HUGE = -1e9
UNHELD = -(2.0**40)  # by fixed point
DEPTH = 48


class Filled(NamedTuple):
    """Both parts broadcast to the tensor's shape. `rest` is finite, and means nothing where `hidden` holds."""

    hidden: Value | None
    rest: Value
    infinite: bool = False


class FillSplitter:
    """A constant is a fill from `chosen` down if a condition or a mask selects it, and otherwise from `plain` down."""

    def __init__(self, op: Builder, chosen: float = HUGE, plain: float = UNHELD) -> None:
        self._op, self._chosen, self._plain = op, chosen, plain
        self._known: dict[tuple[Value, int, bool], Filled] = {}

    def split(self, value: Value, sign: int = 1, depth: int = DEPTH, chosen: bool = False) -> Filled:
        """With sign -1 the fills sought are positive, because the value is subtracted."""
        if (key := (value, sign, chosen)) not in self._known:
            found = self._split(value, sign, depth, chosen) if depth and is_float(value) else None
            self._known[key] = found or Filled(None, value)
        return self._known[key]

    def _split(self, value: Value, sign: int, depth: int, chosen: bool) -> Filled | None:
        op, node = self._op, value.producer()
        if is_constant(value):
            return self._constant(value, sign, self._chosen if chosen else self._plain)
        if node is None:
            return None
        if node.op_type == "Mul":
            return self._product(node, sign, depth)
        values = operands(node)
        signs = {"Sub": [sign, -sign], "Neg": [-sign]}.get(node.op_type, [sign] * len(values))
        moves = has(node, Trait.MOVES) and len(node.outputs) == 1 and all(map(is_constant, values[1:]))
        if not moves and node.op_type not in ("Add", "Cast", "Concat", "Min", "Neg", "Sub", "Where"):
            return None
        chosen = node.op_type == "Where" or (chosen and node.op_type not in ("Add", "Sub"))
        parts = [self.split(operand, s, depth - 1, chosen) for operand, s in zip(values, signs)]
        if all(part.hidden is None for part in parts):
            return None
        infinite, first = any(part.infinite for part in parts), parts[0]
        match node.op_type:
            case "Expand":
                return first
            case "Cast" | "Neg":
                return Filled(first.hidden, op.like(node, first.rest), infinite)
            case "Add" | "Sub" | "Min":
                return Filled(
                    self._either(first.hidden, parts[1].hidden), self._combined(node, *parts), infinite
                )
            case "Where":
                return self._choice(values[0], parts[1], parts[2], infinite)
            case "Concat":
                hidden = [
                    op.expand(part.hidden or op.const(False), shape(x)) for part, x in zip(parts, values)
                ]
                rests = [op.expand(part.rest, shape(x)) for part, x in zip(parts, values)]
                return Filled(op.like(node, *hidden), op.like(node, *rests), infinite)
        assert first.hidden is not None
        return Filled(self._moved(node, first.hidden), self._moved(node, first.rest), infinite)

    def _constant(self, value: Value, sign: int, mildest: float) -> Filled | None:
        elements = array(value)
        hidden = sign * elements <= mildest
        if not hidden.any():
            return None
        rest = np.where(hidden, 0, elements)
        return Filled(
            self._op.const(True if hidden.all() else hidden),
            self._op.const(rest if rest.any() else 0, like=value),
            bool(np.isinf(elements).any()),
        )

    def _product(self, node: Node, sign: int, depth: int) -> Filled | None:
        op = self._op
        for x, factor in both_orders(node):
            if (number := scalar(factor)) is not None and 0 < abs(number) < -MILD:
                part = self.split(x, sign if number > 0 else -sign, depth - 1)
                return part._replace(rest=op.Mul(part.rest, factor)) if part.hidden else None
            if direction := _mask_direction(factor):
                part = self.split(x, sign * direction, depth - 1, chosen=True)
                if part.hidden is not None:
                    hidden = op.And(part.hidden, op.Not(op.Equal(factor, 0)))
                    return Filled(hidden, part.rest if scalar(part.rest) == 0 else op.Mul(part.rest, factor))
        return None

    def _choice(self, condition: Value, then: Filled, otherwise: Filled, infinite: bool) -> Filled:
        op = self._op
        hidden = self._either(
            then.hidden and op.And(condition, then.hidden),
            otherwise.hidden and op.And(op.Not(condition), otherwise.hidden),
        )
        if scalar(then.hidden) == 1 or scalar(otherwise.hidden) == 1 or then.rest is otherwise.rest:
            return Filled(hidden, otherwise.rest if scalar(then.hidden) == 1 else then.rest, infinite)
        return Filled(hidden, op.Where(condition, then.rest, otherwise.rest), infinite)

    def _combined(self, node: Node, a: Filled, b: Filled) -> Value:
        if node.op_type != "Min" and scalar(b.rest) == 0:
            return a.rest
        return (
            b.rest if node.op_type == "Add" and scalar(a.rest) == 0 else self._op.like(node, a.rest, b.rest)
        )

    def _either(self, a: Value | None, b: Value | None) -> Value | None:
        return self._op.Or(a, b) if a and b else a or b

    def _moved(self, node: Node, part: Value) -> Value:
        x, *parameters = operands(node)
        if size(part) == 1:
            return self._op.reshape(part, [])
        return self._op.like(node, self._op.expand(part, shape(x)), *parameters)


def _mask_direction(value: Value, depth: int = 12, inputs: bool = False) -> int:
    """1 for a value that is 0 or 1, -1 for one that is 0 or -1, and 0 for any other. `inputs` are taken for masks."""
    if is_constant(value):
        return int(size(value) > 1 and np.isin(array(value), (0, 1)).all())
    if not is_float(value) or (inputs and value.producer() is None):
        return 1
    node = made_by(value, "Cast", "Mul", "Neg", "Sub", *having(Trait.MOVES)) if depth else None
    if node is None:
        return 0
    first, last = operands(node)[0], operands(node)[-1]
    if node.op_type == "Sub":  # only a mask is taken from 1 on its way to a fill, so a float one counts too
        mask, direction = (last, 1) if scalar(first) == 1 else (first, -1 if scalar(last) == 1 else 0)
        return direction if _mask_direction(mask, depth - 1, inputs=True) == 1 else 0
    if node.op_type == "Mul":
        return _mask_direction(first, depth - 1, inputs) * _mask_direction(last, depth - 1, inputs)
    return _mask_direction(first, depth - 1, inputs) * (-1 if node.op_type == "Neg" else 1)
