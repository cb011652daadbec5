"""Takes a tensor that holds mask fills apart, into where they are and what else it holds.

Exporters hide a score by making it hugely negative, through many different chains of operators.
Following the operators' meaning, and no exporter's order, covers them all.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    Node,
    Trait,
    Value,
    array,
    circuit_interval,
    dtype,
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

from .patterns import both_orders, with_constant
from .reach import BEYOND, checked

MILD = -1e4  # the mildest fill that exporters use; biases and offsets reach it too
HUGE = -1e9
UNHELD = -(2.0**40)  # no ordinary constant is as large
FAINTEST = 1e3  # a fill that is scaled down further is an ordinary number
DEPTH = 48


class Filled(NamedTuple):
    """Both parts broadcast to the tensor's shape, and `rest` is finite.

    Where `hidden` holds, the tensor has a fill of a size from `weakest` to `strongest`. Unless that is `bare`
    or beyond any circuit value, at most `rest` is added to it.
    """

    hidden: Value | None
    rest: Value
    weakest: float = math.inf
    strongest: float = 0.0
    bare: bool = True

    def is_level(self, like: Value) -> bool:
        """Whether all hidden elements are the same finite number."""
        is_finite = self.strongest <= float(np.finfo(dtype(like).numpy()).max)
        return self.weakest == self.strongest and is_finite and (self.bare or self.weakest >= BEYOND)

    def addend(self, op: Builder) -> Value:
        """`rest`, with what is added to the fill at the hidden places."""
        if self.hidden is None or not self.bare or self.weakest >= BEYOND or scalar(self.rest) == 0:
            return self.rest
        return op.Where(self.hidden, 0, self.rest)


def _joined(hidden: Value | None, rest: Value, parts: Sequence[Filled], bare: bool) -> Filled:
    return Filled(hidden, rest, min(p.weakest for p in parts), max(p.strongest for p in parts), bare)


def holds_fills(op: Builder, x: Value) -> bool:
    return any(FillSplitter(op).split(x, sign).hidden is not None for sign in (1, -1))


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
        if node.op_type == ("Max" if sign > 0 else "Min"):
            return self._clamped(node, sign, depth)
        values = operands(node)
        signs = {"Sub": [sign, -sign], "Neg": [-sign]}.get(node.op_type, [sign] * len(values))
        moves = has(node, Trait.MOVES) and len(node.outputs) == 1 and all(map(is_constant, values[1:]))
        if not moves and node.op_type not in ("Add", "Cast", "Concat", "Max", "Min", "Neg", "Sub", "Where"):
            return None
        chosen = node.op_type == "Where" or (chosen and node.op_type not in ("Add", "Sub"))
        parts = [self.split(operand, s, depth - 1, chosen) for operand, s in zip(values, signs)]
        if all(part.hidden is None for part in parts):
            return None
        first, bare = parts[0], all(part.bare for part in parts)
        match node.op_type:
            case "Expand":
                return first
            case "Cast" | "Neg":
                return first._replace(rest=op.like(node, first.rest))
            case "Add" | "Sub":
                return self._sum(node, *parts)
            case "Max" | "Min":
                return self._extreme(node, sign, parts) if len(parts) == 2 else None
            case "Where":
                return self._choice(values[0], parts[1], parts[2])
            case "Concat":
                hidden = [
                    op.expand(part.hidden or op.const(False), shape(x)) for part, x in zip(parts, values)
                ]
                rests = [op.expand(p.rest if bare else p.addend(op), shape(x)) for p, x in zip(parts, values)]
                return _joined(op.like(node, *hidden), op.like(node, *rests), parts, bare)
        assert first.hidden is not None
        return first._replace(hidden=self._moved(node, first.hidden), rest=self._moved(node, first.rest))

    def _constant(self, value: Value, sign: int, mildest: float) -> Filled | None:
        elements = array(value)
        hidden = sign * elements <= mildest
        if not hidden.any():
            return None
        rest, sizes = np.where(hidden, 0, elements), np.abs(elements[hidden])
        return Filled(
            self._op.const(True if hidden.all() else hidden),
            self._op.const(rest if rest.any() else 0, like=value),
            float(sizes.min()),
            float(sizes.max()),
        )

    def _product(self, node: Node, sign: int, depth: int) -> Filled | None:
        op = self._op
        for x, factor in both_orders(node):
            if (number := scalar(factor)) is not None and 0 < abs(number) < -MILD:
                part = self.split(x, sign if number > 0 else -sign, depth - 1)
                weakest, strongest = part.weakest * abs(number), part.strongest * abs(number)
                if part.hidden is None or weakest < (BEYOND if part.weakest >= BEYOND else FAINTEST):
                    return None
                return Filled(part.hidden, op.Mul(part.rest, factor), weakest, strongest, part.bare)
            if mask := _as_mask(factor):
                part = self.split(x, sign * mask.direction, depth - 1, chosen=True)
                if part.hidden is not None and part.strongest < math.inf:  # or 0 times it is NaN
                    chooses = op.Not(op.Equal(factor, 0))
                    for unproved in mask.unproved:
                        chooses = checked(op, chooses, op.Or(op.Equal(unproved, 0), op.Equal(unproved, 1)))
                    rest = part.rest if scalar(part.rest) == 0 else op.Mul(part.rest, factor)
                    return part._replace(hidden=op.And(part.hidden, chooses), rest=rest)
        return None

    def _choice(self, condition: Value, then: Filled, otherwise: Filled) -> Filled:
        op, parts = self._op, [then, otherwise]
        hidden = self._either(
            then.hidden and op.And(condition, then.hidden),
            otherwise.hidden and op.And(op.Not(condition), otherwise.hidden),
        )
        bare = then.bare and otherwise.bare
        for fill, other in (parts, parts[::-1]):
            if scalar(fill.hidden) == 1 and (bare or fill.weakest >= BEYOND):
                return _joined(hidden, other.rest, parts, bare)
        a, b = (part.rest if bare else part.addend(op) for part in parts)
        return _joined(hidden, a if a is b else op.Where(condition, a, b), parts, bare)

    def _sum(self, node: Node, a: Filled, b: Filled) -> Filled:
        op = self._op
        bare = all(p.hidden is None or (p.bare and scalar(other.rest) == 0) for p, other in ((a, b), (b, a)))
        first, second = (part.rest if bare else part.addend(op) for part in (a, b))
        if scalar(second) == 0:
            rest = first
        else:
            rest = second if node.op_type == "Add" and scalar(first) == 0 else op.like(node, first, second)
        hidden = self._either(a.hidden, b.hidden)
        return Filled(hidden, rest, min(a.weakest, b.weakest), a.strongest + b.strongest, bare)

    def _extreme(self, node: Node, sign: int, parts: Sequence[Filled]) -> Filled:
        """Of two tensors, the one that is further toward the fills."""
        op, (a, b) = self._op, parts
        hidden, rest = self._either(a.hidden, b.hidden), op.like(node, a.rest, b.rest)
        if min(a.weakest, b.weakest) < BEYOND:
            rest = op.Where(hidden, (op.Max if sign > 0 else op.Min)(a.addend(op), b.addend(op)), rest)
        return _joined(hidden, rest, parts, False)

    def _clamped(self, node: Node, sign: int, depth: int) -> Filled | None:
        """Sums of fills are often clamped, so that they stay finite."""
        op, pair = self._op, with_constant(node)
        if pair is None or (limit := -sign * (scalar(pair[1]) or 0)) < -self._chosen:
            return None
        if (part := self.split(pair[0], sign, depth - 1)).hidden is None:
            return None
        rest, weakest = op.like(node, part.rest, pair[1]), min(part.weakest, limit)
        if weakest < BEYOND and not part.bare:  # a negative addend no longer takes the fill further
            rest = op.Where(part.hidden, op.like(node, part.rest, 0), rest)
        return Filled(part.hidden, rest, weakest, min(part.strongest, limit), part.bare)

    def _either(self, a: Value | None, b: Value | None) -> Value | None:
        return self._op.Or(a, b) if a and b else a or b

    def _moved(self, node: Node, part: Value) -> Value:
        x, *parameters = operands(node)
        if size(part) == 1:
            return self._op.reshape(part, [])
        return self._op.like(node, self._op.expand(part, shape(x)), *parameters)


class Mask(NamedTuple):
    """A value that is 0 or `direction`, provided that the `unproved` ones are 0 or 1."""

    direction: int
    unproved: tuple[Value, ...] = ()


def _as_mask(value: Value, depth: int = 12, inputs: bool = False) -> Mask | None:
    """Whole numbers are taken for masks, and with `inputs` a float input too. A computed gate is none."""
    if is_constant(value):
        return Mask(1) if size(value) > 1 and np.isin(array(value), (0, 1)).all() else None
    bounds = circuit_interval(value)
    if bounds.whole and (bounds.within(0, 1) or bounds.within(-1, 0)):
        return Mask(1 if bounds.low >= 0 else -1)
    derived = _derived_mask(value, depth, inputs) if depth else None
    if derived is None and (not is_float(value) or (inputs and value.producer() is None)):
        return Mask(1, (value,))
    return derived


def _derived_mask(value: Value, depth: int, inputs: bool) -> Mask | None:
    node = made_by(value, "Cast", "Mul", "Neg", "Sub", *having(Trait.MOVES))
    if node is None:
        return None
    first, last = operands(node)[0], operands(node)[-1]
    if node.op_type == "Sub":  # only a mask is taken from 1 on its way to a fill, so a float one counts too
        inner, direction = (last, 1) if scalar(first) == 1 else (first, -1 if scalar(last) == 1 else 0)
        mask = _as_mask(inner, depth - 1, inputs=True) if direction else None
        return Mask(direction, mask.unproved) if mask and mask.direction == 1 else None
    if (mask := _as_mask(first, depth - 1, inputs)) is None:
        return None
    if node.op_type == "Mul":
        other = _as_mask(last, depth - 1, inputs)
        return other and Mask(mask.direction * other.direction, mask.unproved + other.unproved)
    if node.op_type == "Neg":
        return mask._replace(direction=-mask.direction)
    is_part = size(value) < size(first) or has(node, Trait.INDEXED)  # the remainder may be data
    return Mask(1, (value,)) if is_part and mask.unproved and mask.direction == 1 else mask
