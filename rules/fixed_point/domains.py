"""Functions that are not defined everywhere. Outside its domain ezkl gives some number, and a valid witness."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    WORKING_SCALE,
    Builder,
    Interval,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    axis_of,
    circuit_interval,
    has,
    having,
    interval,
    is_constant,
    is_float,
    less_its_maximum,
    made_by,
    magnitude,
    operands,
    readers,
    reduced_axes,
    result,
    rule,
    scalar,
)

from .._shared.patterns import source, with_constant
from .._shared.reach import NEVER_ZERO, checked
from ._unused import unused_places
from .precision import SMALL_DEVIATION

LOST_EPSILON = 2.0 ** -(WORKING_SCALE + 1)
DEPTH = 8
QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear")  # they begin a layer, and other rules replace them
TESTS = ("IsInf", "IsNaN")


class Domain(NamedTuple):
    """The numbers that compare so with `edge`; for Less and LessOrEqual, by their size."""

    comparison: str
    edge: float

    @property
    def is_symmetric(self) -> bool:
        return self.comparison.startswith("Less")

    def covers(self, bounds: Interval) -> bool:
        match self.comparison:
            case "Greater":
                return bounds.low > self.edge
            case "GreaterOrEqual":
                return bounds.low >= self.edge
            case "Less":
                return bounds.peak < 0.9 * self.edge  # nearer to it, a value may be rounded onto it
            case "LessOrEqual":
                return bounds.peak <= self.edge
        return self.edge not in bounds

    def test(self, op: Builder, x: Value) -> Value:
        if self is NOT_ZERO:
            return op.Not(op.Equal(x, 0))
        return op.emit(self.comparison, [op.Abs(x) if self.is_symmetric else x, self.edge], {})[0]

    def holds(self, x: Value) -> bool:
        """Whether its bounds show it, or it is a choice that `guarded` made."""
        if self.covers(circuit_interval(x)):
            return True
        if (choice := made_by(x, "Where")) is None:
            return False
        condition, kept, substitute = operands(choice)
        negated = False
        while inner := source(condition, "Not"):
            condition, negated = inner, not negated
        if (test := made_by(condition, self.comparison)) is None or negated != (self is NOT_ZERO):
            return False
        tested, edge = operands(test)
        is_same = (source(tested, "Abs") if self.is_symmetric else tested) is kept
        return is_same and scalar(edge) == self.edge and self.covers(circuit_interval(substitute))

    def guarded(self, op: Builder, x: Value, unused: Value | None) -> Value:
        """x where it is inside, and a harmless number elsewhere, which is allowed only where `unused` holds."""
        inside = self.test(op, x)
        substitute = op.const(0 if self.is_symmetric else 1, like=x)
        return op.Where(inside, x, checked(op, substitute, op.Or(inside, unused) if unused else inside))


POSITIVE, NOT_NEGATIVE, NOT_ZERO = Domain("Greater", 0), Domain("GreaterOrEqual", 0), Domain("Equal", 0)
DOMAINS = {
    "Acos": Domain("LessOrEqual", 1),
    "Acosh": Domain("GreaterOrEqual", 1),
    "Asin": Domain("LessOrEqual", 1),
    "Atanh": Domain("Less", 1),
    "Log": POSITIVE,
    "Sqrt": NOT_NEGATIVE,
}


@rule(
    "Log",
    example="(float[2,3] x) => (y) { p = Softmax(x) y = Log(p) }",
    near_misses=[{"Softmax": "Cosh"}],
)
def log_of_probability(node: Node, op: Builder) -> Replacement:
    """A small probability rounds to 0. Its logarithm follows from the scores without it."""
    return _logarithm(op, operands(node)[0], DEPTH)


def _logarithm(op: Builder, p: Value, depth: int) -> Value | None:
    node = p.producer()
    if node is None or is_constant(p) or not depth:
        return None
    x, *others = operands(node)
    match node.op_type:
        case "Softmax":
            return op.LogSoftmax(x, axis=axis_of(node, -1))
        case "Sigmoid":
            return op.Neg(op.Softplus(op.Neg(x)))
        case "Exp":
            return x
        case "Sub" if scalar(x) == 1 and (score := source(others[0], "Sigmoid")):
            return op.Sub(op.Sub(x, 1), op.Softplus(score))
        case "Add" | "Max" | "Min" if (pair := with_constant(node)) and _is_near_zero(node, pair[1]):
            if (inner := _logarithm(op, pair[0], depth - 1)) is None:
                return None
            level = op.Log(pair[1])
            if node.op_type == "Add":
                return op.Add(op.Softplus(op.Sub(inner, level)), level)
            return op.like(node, inner, level)
        case _ if has(node, Trait.MOVES) and len(node.outputs) == 1:
            return (inner := _logarithm(op, x, depth - 1)) and op.like(node, inner, *others)
    return None


def _is_near_zero(node: Node, constant: Value) -> bool:
    """Whether the constant has a logarithm, and leaves the node's result free to be small."""
    least = array(constant).min()
    return bool(least > 0 and (node.op_type == "Min" or least < 0.5))


@rule(
    *DOMAINS,
    "Pow",
    checks="the argument of a root, a logarithm or an inverse function is in its domain, unless the result is discarded",
    example="""(float[4] x) => (y) <float zero = {0}> {
        root = Sqrt(x)
        positive = Greater(x, zero)
        y = Where(positive, root, zero)
    }""",
    near_misses=[
        {"root = Sqrt(x)": "size = Abs(x) root = Sqrt(size)"},
        {"Sqrt(x)": "Pow(x, three)", "{0}": "{0}, float three = {3}"},
        {"Sqrt(x)": "ReduceLogSumExp(x)"},
    ],
)
def check_domain(node: Node, op: Builder) -> Replacement:
    """Where the original has NaN or an infinity, or takes the Log of a value that rounds to 0, there is no witness."""
    x, *others = operands(node)
    domain = _domain_of_power(node) if node.op_type == "Pow" else DOMAINS[node.op_type]
    if domain is None or domain.holds(x) or (node.op_type == "Log" and _is_sum_of_exponentials(x)):
        return None
    is_finite = node.op_type == "Log" and (interval(x).low > 0 or _has_lost_epsilon(x))
    return op.like(node, domain.guarded(op, x, unused_places(op, result(node), is_finite)), *others)


def _domain_of_power(node: Node) -> Domain | None:
    x, exponent = operands(node)[0], scalar(operands(node)[1])
    if exponent is None or exponent.is_integer() or not is_float(x):
        return None
    return NOT_NEGATIVE if exponent > 0 else POSITIVE


def _is_sum_of_exponentials(x: Value) -> bool:
    """With the maximum taken out, which shift-log-sum-exp sees to, one of its terms is 1."""
    total = made_by(source(x, "Reshape") or x, "ReduceSum")
    if total is None or (exponent := source(operands(total)[0], "Exp")) is None:
        return False
    shifted = less_its_maximum(source(exponent, "Max") or exponent)
    return shifted is None or set(shifted[1]) <= set(reduced_axes(total))


@rule(
    "Reciprocal",
    checks="a divisor is not 0, unless the quotient is discarded or is 0 over an epsilon",
    example="""(float[4] x, float[4] d) => (y) <float zero = {0}> {
        quotient = Div(x, d)
        none = Equal(d, zero)
        y = Where(none, zero, quotient)
    }""",
    near_misses=[
        {"Where(none, zero, quotient)": "Where(none, quotient, quotient)"},
        {"quotient = Div(x, d)": "large = Cosh(d) quotient = Div(x, large)"},
    ],
)
def guard_divisor(node: Node, op: Builder) -> Replacement:
    """ezkl takes 1 / 0 for 2^52. With few legs that has no witness, even if it is discarded; with many it is compared."""
    x = operands(node)[0]
    if NOT_ZERO.holds(x):
        return None
    unused = unused_places(op, result(node), _has_lost_epsilon(x))
    if unused is None and not (0 in interval(x) and _is_asked_about(node)):
        return None
    return op.Reciprocal(NOT_ZERO.guarded(op, x, unused))


def _is_asked_about(reciprocal: Node) -> bool:
    """Whether a NaN or an infinity from it would become an ordinary answer.

    A comparison after a further layer is left out, since nearly every model has one among its checks.
    """
    near = _downstream(
        result(reciprocal), lambda node: not has(node, Trait.CONTRACTS) and node.op_type not in QUANTIZERS
    )
    if any(
        n.op_type == "Sign" or not (is_float(n.outputs[0]) or n.op_type in (*TESTS, *QUANTIZERS))
        for n in near
    ):
        return True
    far = _downstream(result(reciprocal), lambda node: True)
    return NEVER_ZERO not in operands(reciprocal)[0].meta and any(node.op_type in TESTS for node in far)


def _downstream(x: Value, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that read it, or a float that is computed from it by nodes that pass."""
    seen: set[Node] = set()
    stack = [x]
    while stack:
        for node in set(readers(stack.pop())) - seen:
            seen.add(node)
            yield node
            stack += filter(is_float, node.outputs) if passes(node) else []


def _has_lost_epsilon(x: Value) -> bool:
    """A layer norm's sqrt(mean + epsilon) is left out, since a guard for each of its elements would cost much."""
    while inner := source(x, *having(Trait.MOVES)):
        x = inner
    square = source(x, "Sqrt")
    if (pair := with_constant(made_by(square or x, "Add", "Max"))) is None:
        return False
    is_length = (
        made_by(pair[0], "ReduceSum") and magnitude(x) >= SMALL_DEVIATION
    )  # a small one is raised first
    if square and made_by(square, "Add") and not is_length:
        return False
    return bool(0 < array(pair[1]).min() < LOST_EPSILON)


@rule(
    "Pow",
    checks="a base that is not positive has an exponent for which the power exists",
    example="(int64[4] n) => (y) <float base = {0.5}> { y = Pow(base, n) }",
    near_misses=[
        {"int64": "float"},
        {"float base = {0.5}": "int64 base = {2}"},
        {"int64[4] n": "float[4] n", "Pow(base, n)": "Pow(n, two)", "base = {0.5}": "two = {3}"},
    ],
)
def computed_exponent(node: Node, op: Builder) -> Replacement:
    """ezkl looks a power up at its exponent's scale, which for an integer is 0, and takes only one base."""
    base, exponent = operands(node)
    if not is_float(base) or not is_constant(base):
        return None
    x, number = op.cast(exponent, base), scalar(base)
    if number is None and (array(base) > 0).all() and np.isfinite(array(base)).all():
        return op.Exp(op.Mul(x, op.Log(base)))
    if number == 0:
        return op.Mul(
            op.cast(op.Not(op.Greater(x, 0)), base), op.required(op.Add(base, 1), op.GreaterOrEqual(x, 0))
        )
    if number is not None and number < 0:  # the sign is that of cos(pi x), but exact
        half = op.Mul(x, 0.5)
        sign = op.Sub(op.Mul(op.Sub(op.Floor(half), half), 4), -1)
        whole = None if circuit_interval(x).whole else op.Equal(op.Floor(x), x)
        return checked(op, op.Mul(op.Pow(op.Neg(base), x), sign), whole)
    return None if x is exponent else op.Pow(base, x)
