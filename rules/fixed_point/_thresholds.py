"""Thresholds that fixed point may round to 0: constants, or entries that are chosen from constants at run time."""

from collections.abc import Callable

import numpy as np

from onnxsurgeon.rulekit import (
    LOWEST_SCALE,
    Array,
    Builder,
    Node,
    Trait,
    Value,
    array,
    having,
    is_constant,
    is_float,
    made_by,
    operands,
)

from .._shared.patterns import both_orders, with_constant

LOST_THRESHOLD = 2.0 ** -(LOWEST_SCALE + 1)
CHOICES = (*having(Trait.MOVES), "Concat", "Where")
DEPTH = 8


def is_lost(thresholds: Array) -> Array:
    return np.asarray((thresholds != 0) & (np.abs(thresholds) < LOST_THRESHOLD))


def tiny_threshold(comparison: Node) -> tuple[Value, Value] | None:
    """The value that is compared and its threshold, if that can be tiny."""
    pair = with_constant(comparison)
    for x, threshold in [pair] if pair else both_orders(comparison):
        if is_float(x) and x is not threshold and any(is_lost(table).any() for table in tables(threshold)):
            return x, threshold
    return None


def tables(x: Value, depth: int = DEPTH) -> list[Array]:
    """The constants that its elements come from; none if any is computed."""
    if is_constant(x):
        return [array(x)]
    node = made_by(x, *CHOICES)
    if node is None or not depth or len(node.outputs) > 1:
        return []
    found = [tables(value, depth - 1) for value in operands(node) if is_float(value)]
    return [table for part in found for table in part] if all(found) else []


def marked(op: Builder, x: Value, test: Callable[[Array], Array]) -> Value:
    """1 where the element came from a table's entry that passes the test, and 0 elsewhere."""
    node = x.producer()
    if node is None or is_constant(x):
        return op.const(np.where(test(array(x)), 1, 0), like=x)
    return op.like(node, *(marked(op, v, test) if v is not None and is_float(v) else v for v in node.inputs))
