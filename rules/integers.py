"""Integers and booleans. ezkl has only fixed-point numbers, and treats these as numbers of scale 0."""

import math

import numpy as np

from onnxsurgeon.rulekit import (
    EZKL,
    LOOKUPS,
    REFERENCE_SCALE,
    TRACT,
    WORKING_SCALE,
    Array,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    attribute,
    axis_of,
    dtype,
    has,
    having,
    interval,
    is_constant,
    is_float,
    is_integer,
    operands,
    readers,
    result,
    rule,
    scalar,
    scale,
    shape,
)

from ._patterns import squared

BITS = 28  # what ezkl's comparisons span at its default settings
FLOAT_BITS = BITS - REFERENCE_SCALE  # what that leaves before the point
FLOAT32_BITS = 24


@rule(
    "Cast",
    example="""(float[4] x) => (y) {
        nonzero = Cast<to = 9>(x)
        y = Cast<to = 1>(nonzero)
    }""",
    near_misses=[{"to = 9": "to = 6"}, {"float": "string"}],
)
def cast_to_bool(node: Node, op: Builder) -> Replacement:
    """ezkl floors a float and passes an integer on, where ONNX tests for zero."""
    x = operands(node)[0]
    if dtype(result(node)) != DataType.BOOL or not (is_float(x) or is_integer(x)):
        return None
    return op.Not(op.Equal(x, 0))


@rule(
    "Cast",
    example="""(float[4] x) => (y) <float three = {3}> {
        wide = Mul(x, three)
        y = Cast<to = 6>(wide)
    }""",
    near_misses=[{"to = 6": "to = 11"}, {"Mul(x, three)": "Floor(x)"}],
)
def cast_toward_zero(node: Node, op: Builder) -> Replacement:
    """ezkl floors a float that is cast to an integer, where ONNX truncates."""
    x = operands(node)[0]
    if not is_integer(result(node)) or interval(x).whole:
        return None
    return op.cast(op.Mul(op.Sign(x), op.Floor(op.Abs(x))), result(node))


@rule(
    "Equal",
    example="""(float[4] x) => (y) {
        positive = Relu(x)
        same = Equal(x, positive)
        y = Cast<to = 1>(same)
    }""",
    near_misses=[{"Cast<to = 1>": "Not"}, "(int64[4] a, int64[4] b) => (y) { y = Equal(a, b) }"],
)
def unscale_equal(node: Node, op: Builder) -> Replacement:
    """ezkl labels Equal's result with its operands' scale, and so reads 1 as 2^-scale. Not has scale 0."""
    y = result(node)
    if not scale(y) or (not y.is_graph_output() and all(reader.op_type == "Not" for reader in readers(y))):
        return None
    return op.Not(op.Not(y))


@rule(
    *having(Trait.LOOKUP),
    "AveragePool",
    "Pow",
    "Softmax",
    "Sqrt",
    *having(Trait.ROUNDS),
    example="""(int64[4] i) => (y) {
        x = Cast<to = 1>(i)
        y = Tanh(x)
    }""",
    near_misses=[
        "(int64[4] x, int64[4] n) => (y) { y = Pow(x, n) }",
        {"(y)": "(y) <float three = {3}>", "Tanh(x)": "Pow(x, three)"},
        "(float[4] x) => (y) { y = Round(x) }",
    ],
)
def refine_integer_scale(node: Node, op: Builder) -> Replacement:
    """A float made from integers keeps their scale, and ezkl rounds a function of it to that scale.

    Adding a float constant raises it to the working scale.
    """
    values = operands(node)
    x = next(value for value in values if not is_constant(value))
    if (
        not is_float(x)
        or scale(x) >= WORKING_SCALE
        or (node.op_type == "Pow" and scalar(values[1]) in (2, 3))
    ):
        return None
    if has(node, Trait.ROUNDS) and scale(x) == 0:
        return x
    refined = op.Sub(op.Add(x, 0.5), 0.5)
    return op.like(node, *(refined if value is x else value for value in values))


@rule(
    "Mul",
    example="(int64[4] x) => (y) { y = Mul(x, x) }",
    near_misses=[{"int64": "float"}, {"[4] x": "[4] x, int64[4] z", "x, x": "x, z"}],
)
def square_integers(node: Node, op: Builder) -> Replacement:
    """The tract inside ezkl turns x * x into an operator that it can run only on floats."""
    x = squared(result(node))
    if x is None or not is_integer(x):
        return None
    signed = _signed(op, x)
    return op.cast(op.Neg(op.Mul(signed, op.Neg(signed))), x)


@rule(
    "Div",
    assumes=f"the dividend is smaller than 2^{BITS}",
    example="(int64[4] x) => (y) <int64[4] by = {2, -3, 1, 7}> { y = Div(x, by) }",
    near_misses=[{"int64": "float"}],
)
def integer_division(node: Node, op: Builder) -> Replacement:
    """ezkl keeps the fraction. Long division needs only comparisons, which are exact at any scale."""
    x, divisor = operands(node)
    if not is_integer(x):
        return None
    a, b = _signed(op, x), _signed(op, divisor)
    quotient, _ = _long_division(op, op.Abs(a), op.Abs(b), min(BITS, dtype(x).bitwidth))
    return op.cast(op.Where(op.Xor(op.Less(a, 0), op.Less(b, 0)), op.Neg(quotient), quotient), x)


@rule(
    "Mod",
    assumes=f"the dividend is smaller than 2^{BITS}, or 2^{FLOAT_BITS} if it is a float",
    example="(int64[4] x) => (y) <int64[4] by = {2, -3, 1, 5}> { y = Mod(x, by) }",
    near_misses=["(float[4] x, float[4] by) => (y) { y = Mod<fmod = 1>(x, by) }"],
)
def remainder(node: Node, op: Builder) -> Replacement:
    """ezkl has no Mod. It is what long division leaves."""
    x, divisor = operands(node)
    if is_float(x) and not is_constant(divisor):
        return None
    a, b = _signed(op, x), _signed(op, divisor)
    _, rest = _long_division(
        op, op.Abs(a), op.Abs(b), FLOAT_BITS if is_float(x) else min(BITS, dtype(x).bitwidth)
    )
    rest = op.Where(op.Less(a, 0), op.Neg(rest), rest)
    if not attribute(node, "fmod", 0):  # the result takes the divisor's sign
        opposed = op.And(op.Xor(op.Less(rest, 0), op.Less(b, 0)), op.Not(op.Equal(rest, 0)))
        rest = op.Where(opposed, op.Add(rest, b), rest)
    return op.cast(rest, x)


@rule(
    "Add",
    "Mul",
    "Sub",
    example="(uint8[4] x) => (y) <uint8 middle = {128}> { y = Sub(x, middle) }",
    near_misses=[{"uint8": "int32"}],
)
def wrap_bytes(node: Node, op: Builder) -> Replacement:
    """Arithmetic on bytes wraps around, and ezkl's does not."""
    y = result(node)
    if dtype(y) not in (DataType.INT8, DataType.UINT8):
        return None
    least = int(np.iinfo(dtype(y).numpy()).min)
    bits = 17 if node.op_type == "Mul" else 10
    unbounded = op.like(node, *(op.cast(x, DataType.INT32) for x in operands(node)))
    raised = op.Add(unbounded, 2 ** (bits - 2) - least)  # by a multiple of 256, past the lowest result
    _, rest = _long_division(op, raised, op.const(256, like=raised), bits)
    return op.cast(op.Add(rest, least) if least else rest, y)


@rule(
    "Clip",
    "Max",
    "Min",
    "Relu",
    "Where",
    targets=[EZKL, TRACT],
    example="(int16[4] x, int16[4] z) => (y) { y = Max(x, z) }",
    near_misses=[{"int16": "int32"}],
)
def widen_short_integers(node: Node, op: Builder) -> Replacement:
    """onnxruntime, which verifies the result, cannot choose between 16-bit integers."""
    y = result(node)
    if dtype(y) not in (DataType.INT16, DataType.UINT16):
        return None
    widened = (_signed(op, x) if x is not None and dtype(x) == dtype(y) else x for x in node.inputs)
    return op.cast(op.like(node, *widened), y)


def _signed(op: Builder, x: Value) -> Value:
    """In a type in which onnxruntime can negate and choose."""
    return x if is_float(x) or dtype(x) == DataType.INT64 else op.cast(x, DataType.INT32)


def _long_division(op: Builder, x: Value, divisor: Value, bits: int) -> tuple[Value, Value]:
    """Quotient and remainder of numbers that are not negative, with x below 2^bits."""
    quotient = rest = op.const(0, like=x)
    if is_constant(divisor) and (least := float(array(divisor).min())) > 0:
        rest = x
        for place in reversed(range(max(math.ceil(bits - math.log2(least)), 1))):
            multiple = op.const(
                np.minimum(array(divisor) * 2.0**place, np.maximum(array(divisor), 2**bits)), like=x
            )
            fits = op.GreaterOrEqual(rest, multiple)
            rest, quotient = (
                op.Where(fits, op.Sub(rest, multiple), rest),
                _with_bit(op, quotient, fits, place),
            )
        return quotient, rest
    for place in reversed(
        range(bits)
    ):  # bring down one bit at a time, as a multiple of the divisor could overflow
        bit = op.GreaterOrEqual(x, 2**place)
        x, rest = op.Where(bit, op.Sub(x, 2**place), x), _with_bit(op, op.Add(rest, rest), bit, 0)
        fits = op.GreaterOrEqual(rest, divisor)
        rest, quotient = op.Where(fits, op.Sub(rest, divisor), rest), _with_bit(op, quotient, fits, place)
    return quotient, rest


def _with_bit(op: Builder, number: Value, is_set: Value, place: int) -> Value:
    return op.Where(is_set, op.Add(number, 2**place), number)


@rule(
    "Gather",
    "GatherElements",
    example="""(float[4] x) => (y) <float[5] table = {0.5, -1, 2, 4, 3}> {
        size = Abs(x)
        bucket = Cast<to = 7>(size)
        y = Gather(table, bucket)
    }""",
    near_misses=["(float[5] x, int64[4] at) => (y) { y = Gather(x, at) }"],
)
def unscale_indices(node: Node, op: Builder) -> Replacement:
    """An index that was a float keeps the float's scale in ezkl. Rebuild it from its bits."""
    x, indices = operands(node)
    if not scale(indices):
        return None
    length = shape(x)[axis_of(node)]
    from_front = op.Where(op.Less(indices, 0), op.Add(indices, length), indices)
    return op.like(node, x, _long_division(op, from_front, op.const(1, like=indices), length.bit_length())[0])


@rule(
    *(name for name in having(Trait.ELEMENTWISE, Trait.NATIVE) if name not in LOOKUPS),
    "Concat",
    "Gather",
    "MatMul",
    example="(int64[2] x) => (y) <int64 large = {16777217}> { y = Add(x, large) }",
    near_misses=[{"16777217": "16777216"}, {"Add": "Min", "16777217": "2147483647"}],
)
def split_large_integers(node: Node, op: Builder) -> Replacement:
    """ezkl rounds constants through float32. Add a large one up, at run time, from parts that survive that."""
    values = operands(node)
    tables = values[:1] if node.op_type == "Gather" else values
    large = [x for x in tables if is_constant(x) and is_integer(x) and _is_rounded(array(x))]
    if not large or (node.op_type in ("Max", "Min") and np.abs(array(large[0]) / 2).max() >= 2**30 - 1):
        return None
    witness = op.pick(op.reshape(next(x for x in values if not is_constant(x)), [-1]), 0, 0)
    flag = witness if dtype(witness) == DataType.BOOL else op.Less(witness, 0)

    def at_run_time(constant: Value) -> Value:
        bit = op.Where(flag, op.const(1, like=constant), 0)
        total, rest = op.Sub(bit, bit), array(constant)  # a zero that no backend folds away
        for shift in (2 * FLOAT32_BITS, FLOAT32_BITS, 0):
            part = rest >> shift << shift if shift < dtype(constant).bitwidth else np.zeros_like(rest)
            total, rest = op.Add(total, np.asarray(part)) if part.any() else total, rest - part
        return total

    return op.like(node, *(at_run_time(x) if x in large else x for x in values))


def _is_rounded(elements: Array) -> bool:
    return bool((elements.astype(np.float32).astype(np.float64) != elements).any())
