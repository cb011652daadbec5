"""Exact quotients and remainders. ezkl multiplies by a rounded reciprocal, so that 3 / 3 is below 1."""

import numpy as np

from onnxsurgeon.rulekit import (
    LOWEST_SCALE,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    attribute,
    having,
    interval,
    is_constant,
    is_float,
    is_integer,
    operands,
    result,
    rule,
    shape,
)

from .._shared.patterns import is_guard
from .._shared.thresholds import asks_for_tiny_threshold
from .._shared.whole import (
    BITS,
    FLOAT32_BITS,
    FLOAT_BITS,
    divided,
    is_negative,
    remainder_of_whole,
    signs_differ,
    size_of,
    wide,
)
from ._quotients import Origin, Quotient, as_quotient, may_tie, origin, with_positive_divisor


@rule(
    "Div",
    checks=f"a dividend is smaller than 2^{BITS} less the bits of any fraction, and a divisor is not 0",
    example="(int64[4] x) => (y) <int64[4] by = {2, -3, 1, 7}> { y = Div(x, by) }",
    near_misses=[{"int64": "float"}],
)
def integer_division(node: Node, op: Builder) -> Replacement:
    """ezkl keeps the fraction. Long division needs only comparisons, which are exact at any scale."""
    x, divisor = operands(node)
    if not is_integer(x):
        return None
    a, b = wide(op, x), wide(op, divisor)
    quotient, _ = divided(op, a, b)
    return op.cast(op.Where(signs_differ(op, a, b), op.Neg(quotient), quotient), x)


@rule(
    "Mod",
    checks=f"a dividend is smaller than 2^{BITS}, or 2^{FLOAT_BITS} if it is a float, and a divisor is not 0",
    example="(int64[4] x) => (y) <int64[4] by = {2, -3, 1, 5}> { y = Mod(x, by) }",
    near_misses=[
        "(float[4] x, float[4] by) => (y) { y = Mod<fmod = 1>(x, by) }",
        "(int64[4] i) => (y) <double by = {0.1}> { x = Cast<to = 11>(i) y = Mod<fmod = 1>(x, by) }",
    ],
)
def remainder(node: Node, op: Builder) -> Replacement:
    """ezkl has no Mod. It is what long division leaves."""
    x, divisor = operands(node)
    if is_float(x) and not is_constant(divisor):
        return None
    a, b = wide(op, x), wide(op, divisor)
    is_delicate = is_float(x) and interval(x).whole and _is_rounded(divisor)
    rest = remainder_of_whole(op, x, array(divisor)) if is_delicate else divided(op, a, b)[1]
    if rest is None:
        return None
    if attribute(node, "fmod", 0):
        return op.cast(op.Where(is_negative(op, a), op.Neg(rest), rest), x)
    opposed = op.And(signs_differ(op, a, b), op.Not(op.Equal(rest, 0)))
    rest = op.Where(opposed, op.Sub(op.Abs(b), rest), rest)
    return op.cast(op.Where(is_negative(op, b), op.Neg(rest), rest), x)


def _is_rounded(divisor: Value) -> bool:
    sizes = array(divisor)
    return bool(sizes.all() and np.isfinite(sizes).all() and np.fmod(sizes, 2.0**-LOWEST_SCALE).any())


@rule(
    "Mod",
    checks=f"a float dividend is less than 2^{FLOAT_BITS} times its computed divisor",
    example="(float[4] x, float[4] d) => (y) { by = Ceil(d) wide = Cosh(by) y = Mod<fmod = 1>(x, wide) }",
    near_misses=[
        "(int64[4] x) => (y) <int64 by = {3}> { y = Mod(x, by) }",
        "(float[4] x) => (y) <float by = {3}> { y = Mod<fmod = 1>(x, by) }",
    ],
)
def remainder_by_doubling(node: Node, op: Builder) -> Replacement:
    """Double a computed float divisor until it passes the dividend, and take off each multiple that fits."""
    x, divisor = operands(node)
    if not is_float(x) or is_constant(divisor):
        return None
    rest, multiples = size_of(op, x), [size_of(op, divisor)]
    for _ in range(FLOAT_BITS - 1):
        last = multiples[-1]
        multiples.append(op.Where(op.Greater(last, rest), last, op.Add(last, last)))
    for multiple in reversed(multiples):
        rest = op.Where(op.GreaterOrEqual(rest, multiple), op.Sub(rest, multiple), rest)
    rest = op.required(rest, op.Less(rest, multiples[0]))
    return op.Where(is_negative(op, x), op.Neg(rest), rest)


@rule(
    "Cast",
    *having(Trait.ROUNDS),
    checks=f"the dividend of a rounded quotient is smaller than 2^{FLOAT32_BITS}, and its divisor is not 0",
    example="""(int64[4] i) => (y) <float by = {3}> {
        x = Cast<to = 1>(i)
        quotient = Div(x, by)
        y = Floor(quotient)
    }""",
    near_misses=[{"int64": "float"}, {"{3}": "{4}"}],
)
def round_exact_quotient(node: Node, op: Builder) -> Replacement:
    """Round a quotient or mean of whole numbers by long division, since the least error would change it by 1."""
    x, y = operands(node)[0], result(node)
    if (node.op_type == "Cast" and not is_integer(y)) or origin(x) != Origin.QUOTIENT:
        return None
    a, b = as_quotient(op, x, in_floats=False)
    negative = signs_differ(op, a, b)
    if node.op_type == "Round":
        size = _nearest_even(op, a, b)
    else:
        size, rest = divided(op, a, b, FLOAT32_BITS)
        if node.op_type != "Cast":
            outwards = negative if node.op_type == "Floor" else op.Not(negative)
            size = op.Where(op.And(outwards, op.Not(op.Equal(rest, 0))), op.Add(size, 1), size)
    return op.expand(op.cast(op.Where(negative, op.Neg(size), size), y), shape(y))


def _nearest_even(op: Builder, a: Value, b: Value) -> Value:
    """Of the quotient's size. Dividing by twice as much gives the even number below it."""
    pairs, rest = divided(op, a, op.Add(b, b), FLOAT32_BITS)
    twice, unit = op.Add(rest, rest), op.Abs(b)
    steps = op.Greater(twice, unit), op.GreaterOrEqual(twice, op.Mul(unit, 3))
    return op.Add(op.Add(pairs, pairs), op.Add(*(op.cast(step, DataType.INT64) for step in steps)))


@rule(
    "Cast",
    *having(Trait.ROUNDS),
    checks="a rounded quotient of floats leaves a remainder that is smaller than its divisor, which is therefore not 0",
    example="(float[4] x) => (y) <float by = {3}> { quotient = Div(x, by) y = Floor(quotient) }",
    near_misses=[{"{3}": "{4}"}, {"Floor(quotient)": "Cast<to = 11>(quotient)"}],
)
def round_quotient_of_floats(node: Node, op: Builder) -> Replacement:
    """Round a quotient of floats by its remainder, since floats often hold whole numbers, and 3 / 3 must not become 0."""
    x, y = operands(node)[0], result(node)
    if (node.op_type == "Cast" and not is_integer(y)) or origin(x) != Origin.QUOTIENT | Origin.FLOATS:
        return None
    a, b = with_positive_divisor(op, as_quotient(op, x, in_floats=True))
    near, rest = _near_quotient(op, a, b)
    if node.op_type == "Round":
        twice, half = op.Abs(op.Add(rest, rest)), op.Mul(near, 0.5)
        is_odd = op.Greater(half, op.Floor(half))
        steps = op.Or(op.Greater(twice, b), op.And(is_odd, op.GreaterOrEqual(twice, b)))
        rounded = op.Where(steps, op.Where(op.Less(rest, 0), op.Sub(near, 1), op.Add(near, 1)), near)
    else:
        floor = op.Where(op.Less(rest, 0), op.Sub(near, 1), near)
        ceiling = op.Where(op.Greater(rest, 0), op.Add(near, 1), near)
        towards_zero = op.Where(is_negative(op, a), ceiling, floor)
        rounded = {"Floor": floor, "Ceil": ceiling, "Cast": towards_zero}[node.op_type]
    return op.expand(op.cast(op.required(rounded, op.Less(op.Abs(rest), b)), y), shape(y))


def _near_quotient(op: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """Estimate a / b by a whole number, and return that with its remainder, which fixed point computes exactly.

    The reciprocal is rounded, so the first estimate can be off by several units. Dividing its remainder corrects that.
    """
    inverse = op.Reciprocal(b)
    first = op.Floor(op.Add(op.Mul(a, inverse), 0.5))
    rest = op.Sub(a, op.Mul(first, b))
    near = op.Add(first, op.Floor(op.Add(op.Mul(rest, inverse), 0.5)))
    return near, op.Sub(a, op.Mul(near, b))


@rule(
    *having(Trait.COMPARES),
    checks="the divisor of a compared quotient is not 0",
    example="""(int64[4] i) => (y) <float by = {3}, float one = {1}> {
        x = Cast<to = 1>(i)
        quotient = Div(x, by)
        y = Less(quotient, one)
    }""",
    near_misses=[
        {"{3}": "{4}"},
        {"{1}": "{0.7182818}"},
        {"quotient, one": "i, i"},
        {"Less(quotient, one)": "Abs(quotient) size = Sqrt(quotient)", "(y)": "(y, size)"},
        {
            "y = Less(quotient, one)": "below = Less(quotient, tiny) none = LessOrEqual(quotient, zero) y = Or(none, below)",
            "one = {1}": "tiny = {3e-6}, float zero = {0}",
        },
    ],
)
def compare_exact_quotients(node: Node, op: Builder) -> Replacement:
    """Compare quotients of exact numbers by multiplying across, which tells equal ones from near ones."""
    sides = operands(node)
    origins = origin(sides[0]) | origin(sides[1])
    in_floats = Origin.FLOATS in origins
    if Origin.QUOTIENT not in origins or is_guard(result(node)) or asks_for_tiny_threshold(node):
        return None
    if in_floats and not all(map(may_tie, sides)):
        return None
    (a, b), (c, d) = (_over_positive(op, as_quotient(op, side, in_floats)) for side in sides)
    return op.expand(op.like(node, op.Mul(a, d), op.Mul(c, b)), shape(result(node)))


def _over_positive(op: Builder, quotient: Quotient) -> Quotient:
    """Make the divisor positive. The circuit checks that it is not 0."""
    a, b = with_positive_divisor(op, quotient)
    may_be_zero = 0 in interval(quotient.divisor)
    return Quotient(op.required(a, op.Not(op.Equal(quotient.divisor, 0))) if may_be_zero else a, b)
