"""Constants and exponentials that fixed point rounds to 0, before an operator to which that makes all the difference."""

import math
from collections.abc import Callable

import numpy as np

from onnxsurgeon.rulekit import (
    WORKING_SCALE,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    axis_of,
    circuit_interval,
    dtype,
    has,
    having,
    is_constant,
    is_float,
    is_tied,
    made_by,
    only_reader,
    operands,
    readers,
    result,
    rule,
    scalar,
)

from .._shared.patterns import is_guard, source, with_constant
from .._shared.reach import checked, only_keeps
from .._shared.thresholds import tiny_threshold

FAINT = 2.0 ** -(WORKING_SCALE + 1)
DEPTH = 8
# A function that never falls and keeps 0 can be applied before these, in place of after.
CHOOSING = (*having(Trait.MOVES), "Concat", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "Where")
EXPONENTIALS = ("Exp", "Sigmoid", "Softmax")
KEEPING_SIGNS = ("Asinh", "Atan", "Erf", "Sinh", "Tanh")


@rule(
    "Ceil",
    "Floor",
    example="""(float[4] x) => (y) <float least = {1e-12}> {
        positive = Max(x, least)
        y = Ceil(positive)
    }""",
    near_misses=[
        {"1e-12": "0.5"},
        {"1e-12": "-0.5"},
        {"1e-12": "0.5", "Ceil": "Floor"},
        {"Max(x, least)": "Exp(x)", "y = Ceil(positive)": "up = Ceil(positive) y = Max(up, x)"},
    ],
)
def round_before_choosing(node: Node, op: Builder) -> Replacement:
    """The ceiling of 1e-12 is 1, but ezkl holds it as 0. Round such a constant before it is chosen."""

    def rounded(x: Value, depth: int) -> Value | None:
        return _before_choice(op, x, depth, lambda value: op.like(node, value), rounded)

    x = operands(node)[0]
    if found := rounded(x, DEPTH):
        return found
    if node.op_type == "Floor" or circuit_interval(x).low < 0 or only_reader(result(node), "Max"):
        return None
    return (sign := _sign(op, x, DEPTH)) and op.Max(op.Ceil(x), sign)


@rule(
    "Cast",
    "Sign",
    *having(Trait.COMPARES),
    example="""(float[4] x) => (y) <float least = {1e-12}> {
        positive = Max(x, least)
        y = Sign(positive)
    }""",
    near_misses=[{"1e-12": "0.5"}, {"Sign": "Cast<to = 1>"}, {"Sign(positive)": "Less(positive, x)"}],
)
def sign_from_parts(node: Node, op: Builder) -> Replacement:
    """The same for a sign, or a test against 0: work it out from the signs of the parts."""
    x = _asked_for_sign(node)
    if x is None or (sign := _sign(op, x, DEPTH)) is None:
        return None
    if (pair := with_constant(node)) and array(pair[1]).any():  # only some of the thresholds are 0
        sign = op.Where(op.const(array(pair[1]) == 0), sign, x)
    return op.like(node, *(sign if value is x else value for value in operands(node)))


@rule(
    "Sign",
    checks="an exponential that is tested against 0 is not near the point where floats underflow or overflow",
    example="(float[4] x) => (y) { p = Softmax(x) y = Sign(p) }",
    near_misses=[{"Softmax": "Tanh"}],
)
def sign_of_exponential(node: Node, op: Builder) -> Replacement:
    """Exp, Sigmoid and Softmax round to 0 in ezkl long before they do in floats. Ask their argument."""
    maker = made_by(operands(node)[0], *EXPONENTIALS)
    if maker is None:
        return None
    x = operands(maker)[0]
    floats = np.finfo(dtype(x).numpy())
    if maker.op_type == "Softmax":
        x = op.Sub(x, op.ReduceMax(x, [axis_of(maker, -1)]))
    least = floats.eps if maker.op_type == "Sigmoid" else floats.tiny  # below it, runtimes differ
    positive = op.Greater(x, round(0.9 * math.log(least)))
    is_clear = op.Or(positive, op.Less(x, round(math.log(floats.smallest_subnormal)) - 2))
    if maker.op_type == "Exp":  # infinity times 0 has no sign
        is_clear = op.And(is_clear, op.Less(x, math.floor(math.log(floats.max))))
    return op.cast(checked(op, positive, is_clear), x)


def _asked_for_sign(node: Node) -> Value | None:
    first = operands(node)[0]
    if node.op_type == "Sign":
        return None if made_by(first, *EXPONENTIALS) else first
    if node.op_type == "Cast":
        return first if dtype(result(node)) == DataType.BOOL else None
    pair = with_constant(node)
    if pair is None or not _asks_about_zero(*pair) or is_guard(result(node)) or only_keeps(result(node)):
        return None
    # keep-tiny-threshold asks about 0 too, and means the value as the circuit holds it.
    tests = [reader for reader in readers(pair[0]) if has(reader, Trait.COMPARES)]
    return None if any((found := tiny_threshold(test)) and found[0] is pair[0] for test in tests) else pair[0]


def _asks_about_zero(x: Value, thresholds: Value) -> bool:
    """Whether a threshold is 0, at a place where x is not yet replaced by its sign."""
    zeros, choice = array(thresholds) == 0, made_by(x, "Where")
    if zeros.all() or choice is None or not is_constant(places := operands(choice)[0]):
        return bool(zeros.any())
    return bool(zeros.any()) and not np.array_equal(array(places), zeros)


def _is_faint(x: Value) -> bool:
    if not is_constant(x) or not is_float(x) or is_tied(x):
        return False
    sizes = np.abs(array(x))
    return bool(((sizes > 0) & (sizes < FAINT)).any())


def _before_choice(
    op: Builder,
    x: Value,
    depth: int,
    apply: Callable[[Value], Value],
    deeper: Callable[[Value, int], Value | None],
    through: tuple[str, ...] = CHOOSING,
) -> Value | None:
    """apply(x), from the same of what x is chosen from; None unless a faint constant is among that."""
    if is_constant(x):
        return apply(x) if _is_faint(x) else None
    node = x.producer()
    if node is None or not depth or not is_float(x) or node.op_type not in through or len(node.outputs) > 1:
        return None
    found = {value: deeper(value, depth - 1) for value in operands(node) if is_float(value)}
    if not any(found.values()):
        return None
    return op.like(node, *(found[v] or apply(v) if v in found else v for v in node.inputs))


def _sign(op: Builder, x: Value, depth: int) -> Value | None:
    node = None if is_constant(x) or not depth or not is_float(x) else x.producer()
    if node is not None and (node.op_type in KEEPING_SIGNS or _is_cube(node)):
        return _sign(op, operands(node)[0], depth - 1)
    if node is not None and node.op_type in EXPONENTIALS:
        return op.Sign(x)  # for sign-of-exponential
    if node is not None and (argument := _argument_of_elu(node)):
        return _sign(op, argument, depth - 1)
    if node is not None and node.op_type in ("Add", "Sub"):
        return _sign_of_sum(op, node)
    return _before_choice(
        op, x, depth, op.Sign, lambda value, left: _sign(op, value, left), (*CHOOSING, "Abs", "Mul", "Neg")
    )


def _argument_of_elu(node: Node) -> Value | None:
    """x, if the node ends relu(x) + alpha (exp(x - relu(x)) - 1), as exponential-unit writes it."""
    if node.op_type != "Add":
        return None
    above, below = operands(node)
    if (pair := with_constant(made_by(below, "Mul"))) and (scalar(pair[1]) or 0) > 0:
        below = pair[0]
    less_one = made_by(below, "Sub")
    exponent = (
        source(operands(less_one)[0], "Exp") if less_one and scalar(operands(less_one)[1]) == 1 else None
    )
    x, difference = source(above, "Relu"), exponent and made_by(exponent, "Sub")
    return x if difference and list(operands(difference)) == [x, above] else None


def _is_cube(node: Node) -> bool:
    return node.op_type == "Pow" and scalar(operands(node)[1]) == 3


def _sign_of_sum(op: Builder, node: Node) -> Value | None:
    """By comparisons, for which keep-tiny-threshold then cares."""
    if (pair := with_constant(node)) is None or not _is_faint(pair[1]):
        return None
    a, b = operands(node) if node.op_type == "Sub" else (pair[0], op.Neg(pair[1]))
    return op.Sub(op.cast(op.Greater(a, b), a), op.cast(op.Less(a, b), a))
