"""Integers and booleans. ezkl has only fixed-point numbers, and treats these as numbers of scale 0."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    LOOKUPS,
    WORKING_SCALE,
    Array,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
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

from .._shared.patterns import squared, with_constant
from .._shared.whole import FLOAT32_BITS, wide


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
    near_misses=[
        {"to = 6": "to = 11"},
        {"Mul(x, three)": "Floor(x)"},
    ],
)
def cast_toward_zero(node: Node, op: Builder) -> Replacement:
    """ezkl floors a float that is cast to an integer, where ONNX truncates."""
    x = operands(node)[0]
    if not is_integer(result(node)) or interval(x).whole:
        return None
    return op.cast(op.Mul(op.Sign(x), op.Floor(op.Abs(x))), result(node))


@rule(
    "Equal",
    targets=ALL_TARGETS,
    example="(bool[4] a, bool[4] b) => (y) { y = Equal(a, b) }",
    near_misses=[{"bool": "int64"}],
)
def equal_booleans(node: Node, op: Builder) -> Replacement:
    """tract compares only numbers."""
    a, b = operands(node)
    return op.Not(op.Xor(a, b)) if dtype(a) == DataType.BOOL else None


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
    if has(node, Trait.ROUNDS) and scale(x) == 0 and interval(x).whole:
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
    signed = wide(op, x)
    return op.cast(op.Neg(op.Mul(signed, op.Neg(signed))), x)


@rule(
    "Mul",
    example="(int64[4] x) => (y) <int64 by = {4}> { y = Mul(x, by) }",
    near_misses=[
        {"int64": "float"},
        {"{4}": "{3}"},
        {"{4}": "{-4}"},
        {"int64 by = {4}": "int64[4] by = {4, 2, 4, 4}"},
        "(int64[4] x, int64[4] by) => (y) { y = Mul(x, by) }",
    ],
)
def multiply_without_shift(node: Node, op: Builder) -> Replacement:
    """An integer times 2^k becomes a shift, which ezkl gives a negative scale that a Cast then fails on."""
    if (pair := with_constant(node)) is None or not is_integer(pair[0]):
        return None
    x, factors = pair[0], np.unique(array(pair[1])).tolist()
    if len(factors) > 1 or factors[0] < 2 or factors[0].bit_count() != 1:
        return None
    return op.expand(op.Add(op.times(x, factors[0] - 1), x), shape(result(node)))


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
