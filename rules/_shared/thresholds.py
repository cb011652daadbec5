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
    readers,
    result,
    scalar,
)

from .patterns import both_orders, with_constant

LOST_THRESHOLD = 2.0 ** -(LOWEST_SCALE + 1)
CHOICES = (*having(Trait.MOVES), "Concat", "Where")
DEPTH = 8
JOINS = 2  # One limits a test against 0 to the tiny thresholds, and the other joins it with their test.


def is_lost(thresholds: Array) -> Array:
    return np.asarray((thresholds != 0) & (np.abs(thresholds) < LOST_THRESHOLD))


def tiny_threshold(comparison: Node) -> tuple[Value, Value] | None:
    """The value that is compared and its threshold, if that can be tiny."""
    pair = with_constant(comparison)
    for x, threshold in [pair] if pair else both_orders(comparison):
        if is_float(x) and x is not threshold and any(is_lost(table).any() for table in tables(threshold)):
            return x, threshold
    return None


def asks_for_tiny_threshold(comparison: Node) -> bool:
    """Whether this test against 0 only completes tests against tiny thresholds, as keep-tiny-threshold writes them.

    Such a test is about the value as the circuit holds it, so it must not be made more exact.
    """
    pair = with_constant(comparison)
    return pair is not None and scalar(pair[1]) == 0 and _is_only_joined(result(comparison), pair[0], JOINS)


def _is_only_joined(truth: Value, x: Value, depth: int) -> bool:
    """Whether every reader joins the truth, within so many steps, with a test of x against a tiny threshold."""

    def is_tiny_test(side: Value) -> bool:
        test = made_by(side, *having(Trait.COMPARES))
        return test is not None and (found := tiny_threshold(test)) is not None and found[0] is x

    def joins(reader: Node) -> bool:
        if reader.op_type not in ("And", "Or"):
            return False
        return any(map(is_tiny_test, operands(reader))) or _is_only_joined(result(reader), x, depth - 1)

    return depth > 0 and not truth.is_graph_output() and all(map(joins, readers(truth)))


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
