"""Finds the elements of a value that are thrown away, and may therefore be anything."""

from collections.abc import Iterator

from onnxsurgeon.rulekit import (
    Builder,
    Node,
    Trait,
    Value,
    having,
    is_constant,
    only_reader,
    operands,
    result,
)

from .._shared.patterns import source

DEPTH = 16


def unused_places(op: Builder, y: Value, is_finite: bool = False) -> Value | None:
    """Where no output depends on y: a Where discards it, or it is finite in the original and multiplied by 0."""
    places = None
    for value, reader in _elementwise_path(y):
        first, *others = operands(reader)
        if reader.op_type == "Where" and first is not value:
            place = op.Not(first) if others[0] is value else first
        elif reader.op_type == "Mul" and is_finite and value is y:
            factor = others[0] if first is value else first
            if is_constant(factor):
                continue
            is_own_divisor = source(y, "Reciprocal") is factor  # epsilon over epsilon is 1
            place = op.const(False) if is_own_divisor else op.Equal(factor, 0)
        else:
            continue
        places = op.Or(places, place) if places else place
    return places


def _elementwise_path(value: Value) -> Iterator[tuple[Value, Node]]:
    for _ in range(DEPTH):
        reader = only_reader(value, *having(Trait.ELEMENTWISE))
        if reader is None or operands(reader).count(value) > 1:
            return
        yield value, reader
        value = result(reader)
