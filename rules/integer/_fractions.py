"""Reads a float as a fraction of whole numbers, where it is computed from such numbers and simple constants."""

import math
from fractions import Fraction

import numpy as np

from onnxsurgeon.rulekit import (
    LOWEST_SCALE,
    Builder,
    DataType,
    Fact,
    Trait,
    Value,
    array,
    has,
    interval,
    is_constant,
    is_float,
    made_by,
    operands,
    size,
    upstream,
)

from .._shared.patterns import both_orders, source
from .._shared.whole import BITS

LARGEST_DENOMINATOR = 2**24
SIMPLE_DENOMINATOR = 256  # with larger ones, any constant would be near some fraction
FLOAT32_ERROR = 2.0**-23
MOST_CONSTANTS = 256
# Multiplying their float operands by a positive number multiplies the result by it.
PROPORTIONAL = "Abs Add Concat Max Min Neg ReduceMax ReduceMin ReduceSum Relu Sub Where".split()


@Fact
def denominator(x: Value) -> int:
    """A constant whose product with the float is whole, or 0 if none is known."""
    node = x.producer()
    if not is_float(x):
        return 0
    if is_constant(x):
        found = _usable(math.lcm(*(n.denominator for n in numbers)), x) if (numbers := _fractions(x)) else 0
    elif node is None:
        found = 0
    elif interval(x).whole:
        found = 1
    elif node.op_type in ("Mul", "MatMul"):
        found = math.prod(map(denominator, operands(node)))
    elif node.op_type in PROPORTIONAL or has(node, Trait.MOVES):
        parts = [*filter(is_float, operands(node))]
        found = _usable(math.lcm(*map(denominator, parts)), *filter(is_constant, parts))
    else:
        found = 0
    return found if found <= LARGEST_DENOMINATOR else 0


def _usable(common: int, *constants: Value) -> int:
    """The denominator, or 0 if it would give one of the constants a numerator that ezkl cannot compare."""
    return common if all(common * interval(x).peak <= 2**BITS for x in constants) else 0


def is_fraction(x: Value) -> bool:
    """Whether the float is known to be one whole number divided by another."""
    return bool(denominator(x) or _division(x))


def is_inexact(fraction: Value) -> bool:
    """Whether the fraction is computed at run time, and fixed point rounds it."""
    return not is_constant(fraction) and (
        not denominator(fraction) or bool(2**LOWEST_SCALE % denominator(fraction))
    )


def quotient_of(op: Builder, x: Value) -> tuple[Value, Value]:
    """Its dividend and divisor, as int64."""
    if denominator(x) or (parts := _division(x)) is None:
        return _numerator(op, x), op.const(denominator(x), DataType.INT64)
    a, b = parts
    return op.times(_numerator(op, a), denominator(b)), op.times(_numerator(op, b), denominator(a))


def _division(x: Value) -> tuple[Value, Value] | None:
    """The fractions of which it is the quotient."""
    for a, inverse in both_orders(made_by(x, "Mul")):
        if (b := source(inverse, "Reciprocal")) is not None and denominator(a) and denominator(b):
            return a, b
    return None


def _numerator(op: Builder, x: Value) -> Value:
    built: dict[Value, Value] = {}

    def is_given(value: Value) -> bool:
        return is_constant(value) or denominator(value) <= 1

    def over(value: Value, common: int) -> Value:
        if not is_float(value):
            return value
        if is_constant(value):
            return op.const(np.round(array(value).astype(np.float64) * common), DataType.INT64)
        whole = built.get(value) or op.cast(_before_cast(value), DataType.INT64)
        return op.times(whole, common // denominator(value))

    for node in upstream([x], is_given):
        y, is_product = node.outputs[0], node.op_type in ("Mul", "MatMul")
        parts = [None if v is None else over(v, denominator(v if is_product else y)) for v in node.inputs]
        built[y] = op.Max(parts[0], 0) if node.op_type == "Relu" else op.like(node, *parts)
    return over(x, denominator(x))


def _before_cast(x: Value) -> Value:
    earlier = source(x, "Cast")
    return x if earlier is None or is_float(earlier) else earlier


def _fractions(constant: Value) -> list[Fraction]:
    """What its distinct elements stand for; nothing unless each is a simple fraction or 1/n."""
    if size(constant) > MOST_CONSTANTS:
        return []
    found = []
    for number in np.unique(array(constant)).astype(np.float64).tolist():
        if not abs(number) <= LARGEST_DENOMINATOR:
            return []
        near = [Fraction(number).limit_denominator(SIMPLE_DENOMINATOR)]
        near += [Fraction(1, round(1 / number))] if 1 / LARGEST_DENOMINATOR < abs(number) < 1 else []
        if not (fitting := [n for n in near if abs(n - number) <= FLOAT32_ERROR * abs(number)]):
            return []
        found.append(fitting[0])
    return found
