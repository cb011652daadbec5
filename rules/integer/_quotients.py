"""Follows a quotient through moves and choices, and rebuilds the result as a dividend and a divisor.

Fixed point makes 3 / 3 a little less than 1. That matters where the quotient is rounded or compared, so the rules for
those steps work on its dividend and divisor. Arithmetic on a quotient is not followed, because the original rounds it
too: in float32, 53 / 100 * 100 is less than 53.
"""

import enum
import functools
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    LOWEST_SCALE,
    Array,
    Builder,
    Fact,
    Node,
    Trait,
    Value,
    array,
    attribute,
    has,
    interval,
    is_constant,
    is_float,
    made_by,
    operands,
    optional,
    reduced_axes,
    result,
    shape,
    size,
    upstream,
)

from .._shared.patterns import both_orders, source
from ._fractions import (
    LARGEST_DENOMINATOR,
    MOST_CONSTANTS,
    PROPORTIONAL,
    denominator,
    is_fraction,
    is_inexact,
    quotient_of,
)

SIGN_CHANGES = ("Abs", "Neg", "Relu")
EXTREMES = ("Max", "Min", "ReduceMax", "ReduceMin")
# A float is multiplied by the denominator of the threshold that it is compared with, and must stay in range.
THRESHOLD_DENOMINATOR = 100


class Quotient(NamedTuple):
    dividend: Value
    divisor: Value


class Origin(enum.Flag):
    """What the elements of a float may have come from, through moves and choices."""

    QUOTIENT = enum.auto()  # A quotient of exact numbers, which fixed point rounds.
    FLOATS = enum.auto()  # Something that is not known to be a fraction of whole numbers.


@Fact
def origin(x: Value) -> Origin:
    """Say what the value's elements may have come from."""
    if is_fraction(x):
        return Origin.QUOTIENT if is_inexact(x) else Origin(0)
    if _is_float_division(x):
        return Origin.QUOTIENT | Origin.FLOATS
    sources = _sources(x)
    return functools.reduce(Origin.__or__, map(origin, sources.values())) if sources else Origin.FLOATS


def may_tie(x: Value) -> bool:
    """Whether a quotient can be exactly equal to the value, so that comparing the two needs care."""
    return Origin.QUOTIENT in origin(x) or is_exact(x) or 0 < denominator(x) <= THRESHOLD_DENOMINATOR


@Fact
def is_exact(x: Value) -> bool:
    """Whether fixed point holds the float without an error, given that it holds the model's inputs so."""
    node = x.producer()
    if not is_float(x):
        return False
    if denominator(x) or is_constant(x):
        return bool(denominator(x)) and not 2**LOWEST_SCALE % denominator(x)
    if node is None:
        return True
    keeps = node.op_type in (*PROPORTIONAL, "Cast", "Mul") or has(node, Trait.MOVES)
    return keeps and all(map(is_exact, filter(is_float, operands(node))))


def as_quotient(op: Builder, x: Value, in_floats: bool) -> Quotient:
    """Build the value's dividend and divisor, as floats or as int64. Both may need broadcasting to its shape.

    A divisor of 0 is passed on and not checked, because a later choice may discard it.
    """
    built: dict[Value, Quotient] = {}

    def is_start(value: Value) -> bool:
        if not is_float(value) or is_fraction(value) or not _sources(value):
            return True
        return in_floats and Origin.QUOTIENT not in origin(value)

    def parts(value: Value) -> Quotient:
        return built.get(value) or _start(op, value, in_floats)

    for node in upstream([x], is_start):
        given = {at: parts(value) for at, value in _sources(result(node)).items()}
        built[result(node)] = _carried(op, node, given)
    return parts(x)


def with_positive_divisor(op: Builder, quotient: Quotient) -> Quotient:
    """Move the divisor's sign to the dividend. A divisor of 0 stays."""
    a, b = quotient
    return quotient if interval(b).low >= 0 else Quotient(op.Where(op.Less(b, 0), op.Neg(a), a), op.Abs(b))


def _sources(x: Value) -> dict[int, Value]:
    """The operands, by position, from which a move or a choice takes the elements of x. Other operators have none."""
    node = x.producer()
    if node is None or is_constant(x) or not is_float(x) or len(node.outputs) > 1:
        return {}
    if node.op_type in ("Concat", "Max", "Min", "Where"):
        positions = list(range(node.op_type == "Where", len(node.inputs)))
    elif node.op_type in ("Pad", "ScatterElements", "ScatterND"):
        positions = [0, 2] if attribute(node, "reduction", "none") == "none" else []
    else:
        positions = [0] if node.op_type in (*SIGN_CHANGES, *EXTREMES) or has(node, Trait.MOVES) else []
    found = {at: value for at in positions if (value := optional(node, at)) is not None}
    # A mask's fill, or a bound that stands for infinity, is too large to be multiplied by a divisor.
    has_fill = any(
        is_constant(value) and interval(value).peak > LARGEST_DENOMINATOR for value in found.values()
    )
    return {} if has_fill else found


def _is_float_division(x: Value) -> bool:
    if (divisor := source(x, "Reciprocal")) is not None:
        return is_exact(divisor)
    return _dividend_and_inverse(x) is not None


def _dividend_and_inverse(x: Value) -> tuple[Value, Value] | None:
    """The factors of x, if it is an exact float times the reciprocal of an exact divisor."""
    for dividend, inverse in both_orders(made_by(x, "Mul")):
        divisor = source(inverse, "Reciprocal")
        if is_exact(dividend) and (is_exact(divisor) if divisor else _constant_divisors(inverse) is not None):
            return dividend, inverse
    return None


def _constant_divisors(inverse: Value) -> Array | None:
    """The exact numbers of which a constant holds the rounded reciprocals, if it does."""
    if not is_constant(inverse) or size(inverse) > MOST_CONSTANTS or is_exact(inverse):
        return None
    given = array(inverse)
    with np.errstate(all="ignore"):
        divisors = (np.round(2.0**LOWEST_SCALE / given.astype(np.float64)) / 2**LOWEST_SCALE).astype(
            given.dtype
        )
        fits = (np.abs(divisors) <= LARGEST_DENOMINATOR) & (1 / divisors == given)
    return np.asarray(divisors) if fits.all() else None


def _start(op: Builder, x: Value, in_floats: bool) -> Quotient:
    """The dividend and divisor of a value that is not followed any further."""
    if not in_floats:
        return Quotient(*quotient_of(op, x))
    one = op.const(1, like=x)
    if is_fraction(x) and not is_exact(x) and may_tie(x):
        return Quotient(*(op.cast(part, x) for part in quotient_of(op, x)))
    if not _is_float_division(x):
        return Quotient(x, one)
    dividend, inverse = _dividend_and_inverse(x) or (one, x)
    return Quotient(dividend, source(inverse, "Reciprocal") or op.const(_constant_divisors(inverse), like=x))


def _carried(op: Builder, node: Node, given: dict[int, Quotient]) -> Quotient:
    """Apply a move or a choice to quotients, which are given by the position of the operand that each stands for."""
    if node.op_type == "Neg":
        return Quotient(op.Neg(given[0].dividend), given[0].divisor)
    if node.op_type in SIGN_CHANGES:
        a, b = with_positive_divisor(op, given[0])
        return Quotient(op.Abs(a) if node.op_type == "Abs" else op.Max(a, 0), b)
    if node.op_type in EXTREMES:
        return _extreme(op, node, [with_positive_divisor(op, quotient) for quotient in given.values()])
    if node.op_type == "Pad" and 2 not in given:
        given = {**given, 2: Quotient(*(op.const(number, like=given[0].divisor) for number in (0, 1)))}

    def applied(parts: dict[int, Value]) -> Value:
        inputs = [*node.inputs, *[None] * (max(parts) + 1 - len(node.inputs))]
        for at, part in parts.items():
            old = inputs[at]
            inputs[at] = part if old is None else op.expand(part, shape(old))
        return op.like(node, *inputs)

    dividends, divisors = ({at: quotient[side] for at, quotient in given.items()} for side in (0, 1))
    first, *others = set(divisors.values())
    is_common = not others and size(first) == 1
    return Quotient(applied(dividends), op.reshape(first, []) if is_common else applied(divisors))


def _extreme(op: Builder, node: Node, given: list[Quotient]) -> Quotient:
    choose = functools.partial(_chosen, op, "Greater" if node.op_type.endswith("Max") else "Less")
    if not has(node, Trait.REDUCES):
        return functools.reduce(choose, given)
    x = operands(node)[0]
    left = Quotient(*(op.expand(part, shape(x)) for part in given[0]))
    for axis in reduced_axes(node):
        while (length := shape(left.dividend)[axis]) > 1:
            # Where the length is odd, both halves hold the middle entry.
            halves = range((length + 1) // 2), range(length // 2, length)
            left = choose(*(Quotient(*(op.take(part, axis, half) for part in left)) for half in halves))
    return Quotient(*(op.reshape(part, shape(result(node))) for part in left))


def _chosen(op: Builder, comparison: str, first: Quotient, second: Quotient) -> Quotient:
    """The greater or lesser of two quotients whose divisors are not negative. One with a divisor of 0 always wins."""
    (a, b), (c, d) = first, second
    takes_second = op.emit(comparison, [op.Mul(c, b), op.Mul(a, d)], {})[0]
    if 0 in interval(b):
        takes_second = op.And(takes_second, op.Not(op.Equal(b, 0)))
    if 0 in interval(d):
        takes_second = op.Or(takes_second, op.Equal(d, 0))
    return Quotient(op.Where(takes_second, c, a), op.Where(takes_second, d, b))
