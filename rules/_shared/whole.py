"""Exact steps on whole numbers, built from comparisons and choices, which ezkl gets right at any scale."""

import math

import numpy as np

from onnxsurgeon.rulekit import (
    REFERENCE_SCALE,
    WORKING_SCALE,
    Array,
    Builder,
    DataType,
    Value,
    array,
    interval,
    is_constant,
    is_float,
    made_by,
    only_reader,
    operands,
    readers,
    result,
    scale,
)

BITS = 28  # what ezkl's comparisons span at its default settings
FLOAT_BITS = BITS - REFERENCE_SCALE  # what that leaves before the point
FLOAT32_BITS = 24
COMPARABLE = 2**BITS - 2 ** (BITS - FLOAT32_BITS)  # the last float32 within that span
LAST_BOUND = 2**31 - 2**7  # a float32 too. tract compares in 32 bits after a Cast to int64
ENDLESS = 2**63 - 1  # ezkl's own range checks end long before


def wide(op: Builder, x: Value) -> Value:
    """In a type in which nothing overflows, and onnxruntime can negate and choose."""
    return x if is_float(x) else op.cast(x, DataType.INT64)


def ends(element_type: DataType) -> tuple[int, int]:
    limits = np.iinfo(element_type.numpy())
    return int(limits.min), int(limits.max)


def lies_in(x: Value, low: float, high: float) -> bool:
    return low <= interval(x).low and interval(x).high <= high


def usable_bits(x: Value) -> int:
    """An integer that was a float still carries the float's fraction."""
    return FLOAT_BITS if is_float(x) else BITS - min(scale(x), WORKING_SCALE)


def held(op: Builder, x: Value, low: int, high: int, distrust: bool = False) -> Value:
    """An int64 that the circuit checks for these bounds, which include 0. Its interval shows them.

    With `distrust`, they are checked even where its interval says that they hold.
    """
    above = high < ENDLESS and (distrust or interval(x).high > high)
    below = low > -ENDLESS and (distrust or interval(x).low < low)
    inside = op.Where(op.Less(x, _bound(op, x, min(high + 1, LAST_BOUND))), x, 0) if above else x
    inside = op.Where(op.GreaterOrEqual(inside, _bound(op, x, low)), inside, 0) if below else inside
    return x if inside is x else op.required(inside, op.Equal(inside, x))


def is_held(x: Value) -> bool:
    """Whether `held` checks it."""
    tests = [node for node in readers(x) if node.op_type == "Equal" and only_reader(result(node), "Not")]
    return any(node.inputs[1] is x and made_by(operands(node)[0], "Where") for node in tests)


def _bound(op: Builder, x: Value, number: int) -> Value:
    """ezkl compares by the difference, so a small x meets a nearer bound in place of one beyond that span."""
    near = COMPARABLE >> (BITS - usable_bits(x))
    if abs(number) <= near // 2:
        return op.const(number, like=x)
    step = near // 2 if number > 0 else -(near // 2)
    return op.Where(op.Less(op.Abs(x), abs(step)), op.const(step, like=x), number)


def divided(op: Builder, x: Value, divisor: Value, bits: int = BITS) -> tuple[Value, Value]:
    """Quotient and remainder of the sizes of two wide numbers. The circuit checks what long division relies on."""
    dividend, bits = _size_within(op, x, min(bits, usable_bits(x), usable_bits(divisor)))
    if 0 in interval(divisor):
        dividend = op.required(dividend, op.Not(op.Equal(divisor, 0)))
    return long_division(op, dividend, size_of(op, divisor), bits)


def _size_within(op: Builder, x: Value, bits: int) -> tuple[Value, int]:
    """Its size, checked to have at most so many bits, and how many it can have."""
    dividend, limit, peak = size_of(op, x), min(2**bits, COMPARABLE), interval(x).peak
    if peak < limit:
        return dividend, max(int(peak).bit_length(), 1)
    return op.required(dividend, op.Less(dividend, limit)), bits


def remainder_of_whole(op: Builder, x: Value, divisors: Array) -> Value | None:
    """|x| mod constants that fixed point rounds, or None if they have more digits than a float32.

    6 mod 0.1 is almost 0.1, because of the last digit of 0.1. So each bit's remainder is added up twice: exactly, in
    units of that digit, which decides when the divisor is taken off, and as a float.
    """
    divisors = np.minimum(np.abs(divisors.astype(np.float64)), 2.0**FLOAT_BITS)
    units = np.vectorize(lambda divisor: math.ldexp(1, 1 - divisor.as_integer_ratio()[1].bit_length()))(
        divisors
    )
    if (divisors > units * 2**FLOAT32_BITS).any():
        return None

    def both_ways(numbers: Array) -> list[Value]:
        return [op.const(np.asarray(numbers / units), DataType.INT64), op.const(np.asarray(numbers), like=x)]

    left, bits = _size_within(op, x, FLOAT_BITS)
    sums, periods = both_ways(np.zeros_like(divisors)), both_ways(divisors)
    for place in reversed(range(bits)):
        bit = op.GreaterOrEqual(left, 2**place)
        left = op.Where(bit, op.Sub(left, 2**place), left)
        terms = both_ways(np.fmod(2.0**place, divisors))
        sums = [op.Where(bit, op.Add(total, term), total) for total, term in zip(sums, terms)]
        fits = op.GreaterOrEqual(sums[0], periods[0])
        sums = [op.Where(fits, op.Sub(total, period), total) for total, period in zip(sums, periods)]
    exact, near = sums
    return op.Where(op.Greater(exact, 0), op.Max(near, op.const(units, like=x)), 0)


def size_of(op: Builder, x: Value) -> Value:
    return x if interval(x).low >= 0 else op.Abs(x)


def is_negative(op: Builder, x: Value) -> Value:
    return op.const(False) if interval(x).low >= 0 else op.Less(x, 0)


def signs_differ(op: Builder, a: Value, b: Value) -> Value:
    return is_negative(op, a) if interval(b).low >= 0 else op.Xor(op.Less(a, 0), op.Less(b, 0))


def long_division(op: Builder, x: Value, divisor: Value, bits: int) -> tuple[Value, Value]:
    """Quotient and remainder of numbers that are not negative, with x below 2^bits."""
    quotient = rest = op.const(0, like=x)
    if is_constant(divisor) and (least := float(array(divisor).min())) > 0:
        rest, beyond = x, np.maximum(array(divisor), min(2**bits, COMPARABLE))
        for place in reversed(range(max(math.ceil(bits - math.log2(least)), 1))):
            multiple = op.const(np.minimum(array(divisor) * 2.0**place, beyond), like=x)
            fits = op.GreaterOrEqual(rest, multiple)
            rest = op.Where(fits, op.Sub(rest, multiple), rest)
            quotient = _with_bit(op, quotient, fits, place)
        return quotient, rest
    for place in reversed(range(bits)):  # one bit at a time, as a multiple of the divisor could overflow
        bit = op.GreaterOrEqual(x, 2**place)
        x, rest = op.Where(bit, op.Sub(x, 2**place), x), _with_bit(op, op.Add(rest, rest), bit, 0)
        fits = op.GreaterOrEqual(rest, divisor)
        rest, quotient = op.Where(fits, op.Sub(rest, divisor), rest), _with_bit(op, quotient, fits, place)
    return quotient, rest


def _with_bit(op: Builder, number: Value, is_set: Value, place: int) -> Value:
    return op.Where(is_set, op.Add(number, 2**place), number)


def narrowed_to(op: Builder, x: Value, element_type: DataType) -> Value:
    """An int64 in a narrower type. It wraps into 8 or 16 bits, and is checked to fit more."""
    low, high = ends(element_type)
    if element_type.bitwidth > 16 or lies_in(x, low, high):
        return op.cast(held(op, x, low, high), element_type)
    period, reach = high - low + 1, 2 ** (usable_bits(x) - 2)
    x = held(op, x, -reach, reach - 1)
    offset = -low - (int(interval(x).low) - low) // period * period  # the lowest lands in the first period
    raised = op.Add(x, offset)
    _, rest = long_division(op, raised, op.const(period, like=x), int(interval(raised).high).bit_length())
    return op.cast(op.Add(rest, low), element_type)
