"""Elementwise arithmetic that ezkl lacks or gets wrong."""

import functools

import numpy as np

from onnxsurgeon.rulekit import (
    Array,
    Builder,
    DataType,
    Node,
    Purpose,
    Replacement,
    Value,
    array,
    attribute,
    circuit_interval,
    dtype,
    is_constant,
    is_float,
    operands,
    optional,
    result,
    rule,
    scalar,
    shape,
    size,
)

from .._shared.fills import FillSplitter, holds_fills
from .._shared.patterns import with_constant
from .._shared.reach import below, checked, keeping

LARGE = 2.0**24  # from here on, a bound that no value reaches is worth dropping
UNHELD, UNHELD_INTEGER = 2.0**30, 2.0**40  # by three legs at the reference scale, and at scale 0
MOST_EXPONENTS = 16


@rule(
    "Div",
    purpose=Purpose.TIDY,
    example="""(float[2,3] x, float[2,1] d) => (y) {
        positive = Exp(d)
        y = Div(x, positive)
    }""",
    near_misses=["(int64[4] x) => (y) <int64 by = {2}> { y = Div(x, by) }"],
)
def divide_by_reciprocal(node: Node, op: Builder) -> Replacement:
    """Write a float division as the product that ezkl makes of it, so that rules see one form."""
    x, divisor = operands(node)
    if not is_float(x):
        return None
    inverse = op.Reciprocal(divisor)
    return op.reshape(inverse, shape(result(node))) if scalar(x) == 1 else op.Mul(x, inverse)


@rule(
    "Pow",
    purpose=Purpose.TIDY,
    example="(float[4] x) => (y) <float two = {2}> { y = Pow(x, two) }",
    near_misses=[{"{2}": "{3}"}],
)
def square_by_product(node: Node, op: Builder) -> Replacement:
    """Write a square as x * x, so that rules see one form."""
    x, exponent = operands(node)
    return op.expand(op.Mul(x, x), shape(result(node))) if scalar(exponent) == 2 else None


@rule(
    "Pow",
    example="""(float[4] x) => (y) <float[4] exponents = {-2, 0, 5, -0.5}> {
        positive = Exp(x)
        y = Pow(positive, exponents)
    }""",
    near_misses=[
        {"Pow(positive, exponents)": "Pow(positive, x)"},
        {"[4]": "[17]", "-2, 0, 5, -0.5": str(list(range(17)))[1:-1]},
        {"[4] exponents": " exponents", "-2, 0, 5, -0.5": "1.5"},
        "(int64[4] x) => (y) <float half = {0.5}> { size = Abs(x) y = Pow(size, half) }",
    ],
)
def constant_power(node: Node, op: Builder) -> Replacement:
    """ezkl takes one exponent, casts it to unsigned, and overflows on a high one."""
    x, exponents = operands(node)
    if not is_constant(exponents) or len(distinct := np.unique(array(exponents))) > MOST_EXPONENTS:
        return None
    native = is_float(x) and dtype(x) == dtype(exponents) and size(exponents) == 1
    if native and (distinct[0] in (2, 3) or (distinct[0] % 1 and abs(distinct[0]) != 0.5)):
        return None
    if not is_float(x) and (distinct.min() < 0 or (distinct % 1).any()):
        return None
    y = _power(op, x, float(distinct[0]))
    for exponent in distinct[1:]:
        y = op.Where(op.const(array(exponents) == exponent), _power(op, x, float(exponent)), y)
    return op.expand(y, shape(result(node)))


def _power(op: Builder, x: Value, exponent: float) -> Value:
    if exponent in (0, 1):
        return x if exponent else op.const(1, like=x)
    if abs(exponent) == 0.5:
        return op.Sqrt(x) if exponent > 0 else op.Reciprocal(op.Sqrt(x))
    if not exponent.is_integer():
        return op.Pow(x, exponent)
    if exponent < 0:
        return _power(op, op.Reciprocal(x), -exponent)  # inverted first, a small x keeps its digits
    half = _power(op, x, exponent // 2)
    return op.Mul(op.Mul(half, half), x) if exponent % 2 else op.Mul(half, half)


@rule(
    "Sum",
    "Mean",
    "Max",
    "Min",
    example="(float[3] a, float[3] b, float[2,1] c) => (y) { y = Mean(a, b, c) }",
    near_misses=[{", float[2,1] c": "", "Mean(a, b, c)": "Max(a, b)"}],
)
def two_operands_at_a_time(node: Node, op: Builder) -> Replacement:
    """ezkl's arithmetic takes exactly two operands."""
    values = operands(node)
    if node.op_type in ("Max", "Min"):
        return None if len(values) == 2 else functools.reduce(getattr(op, node.op_type), values)
    return op.times(functools.reduce(op.Add, values), 1 / len(values) if node.op_type == "Mean" else 1)


@rule(
    "Clip",
    example="(float[4] x) => (y) <float low = {-0.25}, float high = {0.5}> { y = Clip(x, low, high) }",
)
def clip_to_min_max(node: Node, op: Builder) -> Replacement:
    """Treat each bound on its own, since one is often the largest float."""
    x, low, high = operands(node)[0], optional(node, 1), optional(node, 2)
    x = x if low is None else op.Max(x, op.reshape(low, []))
    return x if high is None else op.Min(x, op.reshape(high, []))


@rule(
    "Max",
    "Min",
    checks="values stay short of a bound that is too large for it",
    example="(float[4] x) => (y) <float largest = {3.4028235e38}> { y = Min(x, largest) }",
    near_misses=[
        {"3.4028235e38": "1000"},
        {"3.4028235e38": "-3e7"},
        {"3.4028235e38": "3e7"},
        {"y = Min(x, largest)": "s = Sub(x, largest) y = Min(s, largest)"},
        {"y = Min(x, largest)": "z = Neg(x) y = Min(x, z)"},
    ],
)
def drop_unreachable_bound(node: Node, op: Builder) -> Replacement:
    """ezkl cannot hold a bound such as the largest float, so drop it where no value reaches it."""
    if (pair := with_constant(node)) is None:
        return None
    x, bound = pair
    idle, holds = unreached(op, x, array(bound), 1 if node.op_type == "Min" else -1)
    if not idle.any() or holds_fills(op, x):
        return None
    if idle.all():
        return op.expand(checked(op, x, holds), shape(result(node)))
    bounded = op.like(node, x, np.where(idle, 0, array(bound)).astype(array(bound).dtype))
    return checked(op, op.Where(op.const(idle), x, bounded), holds)


def unreached(op: Builder, x: Value, bounds: Array, sign: int) -> tuple[Array, Value | None]:
    """Which large bounds on that side x does not pass, and what the circuit must check for that."""
    outwards, reach = sign * bounds.astype(np.float64), circuit_interval(x)
    farthest = float(reach.high if sign > 0 else -reach.low)
    proved = (outwards >= LARGE) & (outwards >= farthest)
    unheld = ~proved & (outwards >= (UNHELD if is_float(x) else UNHELD_INTEGER))
    if not unheld.any():
        return proved, None
    limit = float(outwards[unheld].min()) if is_float(x) else UNHELD_INTEGER
    return proved | unheld, below(op, x if sign > 0 else op.Neg(x), limit)


@rule(
    "Max",
    example="(float[2,3] x) => (y) <float[3] floor = {0, -0.5, 0.25}> { y = Max(x, floor) }",
    near_misses=[
        {"y = Max(x, floor)": "z = Neg(x) y = Max(x, z)"},
        {"[3] floor": " floor", "0, -0.5, 0.25": "0.25"},
    ],
)
def max_by_min(node: Node, op: Builder) -> Replacement:
    """ezkl refuses Max with a constant of more than one element, but takes Min."""
    if (pair := with_constant(node)) is None or size(pair[1]) == 1:
        return None
    x, floor = (
        side if is_float(side) else op.cast(side, DataType.INT64) for side in pair
    )  # or Neg would wrap
    return op.cast(op.Neg(op.Min(op.Neg(x), op.Neg(floor))), result(node))


@rule(
    "IsNaN",
    "IsInf",
    example="""(float[4] x) => (y) <float zero = {0}> {
        bad = IsNaN(x)
        y = Where(bad, zero, x)
    }""",
    near_misses=["(float[2] x) => (y) <float[2] fills = {-inf, -3e38}> { s = Add(x, fills) y = IsInf(s) }"],
)
def always_finite(node: Node, op: Builder) -> Replacement:
    """ezkl has no IsNaN or IsInf. An input for which a step gives either has no witness."""
    x = operands(node)[0]
    part = FillSplitter(op).split(x)
    if part.hidden and node.op_type == "IsInf" and attribute(node, "detect_negative", 1):
        if part.weakest == np.inf:
            return op.expand(keeping(op, part.hidden, part.rest, always=True), shape(x))
        if part.strongest > float(np.finfo(dtype(x).numpy()).max):
            return None  # some of the fills may be infinite
    return op.expand(keeping(op, op.const(False), x, always=holds_fills(op, x)), shape(result(node)))


@rule(
    "Where",
    "And",
    "Or",
    purpose=Purpose.TIDY,
    example="(float[2] a, float[2] b) => (y) <bool[2] always = {1, 1}> { y = Where(always, a, b) }",
    near_misses=[{"1, 1": "1, 0"}, {"y = Where(always": "less = Less(a, b) y = Where(less"}],
)
def settled_condition(node: Node, op: Builder) -> Replacement:
    """Drop a choice whose condition is the same everywhere."""
    values = operands(node)
    condition = values[0] if node.op_type == "Where" else next(filter(is_constant, values), values[0])
    if not is_constant(condition) or (holds := bool(array(condition).any())) != array(condition).all():
        return None
    if node.op_type == "Where":
        chosen = values[1 if holds else 2]
    else:
        other = values[1] if values[0] is condition else values[0]
        chosen = other if holds == (node.op_type == "And") else condition
    return op.expand(chosen, shape(result(node)))
