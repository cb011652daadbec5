"""What each operator makes of its operands' intervals, before the result is stored in its type."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from math import inf

import numpy as np
from onnx_ir import DataType, Node

from onnxsurgeon.model.analysis.interval import (
    ANYTHING,
    EITHER,
    NOT_NEGATIVE,
    ONE,
    ZERO,
    FloatType,
    Interval,
    NumberType,
    corners,
    exactly,
    number_type,
)
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import attribute, axis_of, dtype, operands, optional, result, shape, size

KERNEL_ERROR = 1e-5  # onnxruntime's approximations stay well within this
# In other types onnxruntime overflows on the way to a result that would fit.
FLOAT32_ONLY = ("Mish", "ReduceLogSumExp", "Shrink", "Softplus")
ROUNDINGS: dict[str, Callable[[float], int]] = {"Ceil": math.ceil, "Floor": math.floor, "Round": round}
# Monotonic functions: the function, where it is defined, and whether it is never negative.
CURVES: dict[str, tuple[Callable[[float], float], float, float, bool]] = {
    "Acos": (math.acos, -1, 1, True),
    "Acosh": (math.acosh, 1, inf, True),
    "Asin": (math.asin, -1, 1, False),
    "Asinh": (math.asinh, -inf, inf, False),
    "Atan": (math.atan, -inf, inf, False),
    "Atanh": (math.atanh, -1, 1, False),
    "Cosh": (math.cosh, 0, inf, True),
    "Erf": (math.erf, -inf, inf, False),
    "Exp": (math.exp, -inf, inf, True),
    "Log": (lambda x: math.log(x) if x else -inf, 0, inf, False),
    "Sigmoid": (lambda x: (1 + math.tanh(x / 2)) / 2, -inf, inf, False),
    "Sinh": (math.sinh, -inf, inf, False),
    "Softplus": (lambda x: max(x, 0) + math.log1p(math.exp(-abs(x))), -inf, inf, True),
    "Sqrt": (math.sqrt, 0, inf, True),
    "Tanh": (math.tanh, -inf, inf, False),
}


def image(node: Node, given: Sequence[Interval]) -> Interval:
    """The first result of a standard operator, given an interval for each operand that is present."""
    kind, values = number_type(dtype(result(node))), operands(node)
    if not given or (not size(values[0]) and node.op_type != "Concat"):
        return ANYTHING
    if node.op_type in FLOAT32_ONLY and dtype(result(node)) != DataType.FLOAT:
        return ANYTHING
    x, y = given[0], given[-1]
    match node.op_type:
        case "Add":
            return x + y
        case "Sub":
            return x - y
        case "Mul":
            return x * y
        case "Div":
            return x / y if isinstance(kind, FloatType) else _quotient(x, y)
        case "Mod":
            return _remainder(node, kind, x, y)
        case "Pow":
            return _power(kind, x, y)
        case "Neg":
            return -x
        case "Abs":
            return abs(x)
        case "Sign":
            signs = Interval(_sign(x.low), _sign(x.high), True, x.nan)
            return signs.between(-1, 1) if x.nan else signs
        case "Relu":
            return x.maximum(ZERO)
        case "Max" | "Or":
            return functools.reduce(Interval.maximum, given)
        case "Min" | "And":
            return functools.reduce(Interval.minimum, given)
        case "Clip":  # a bound that is left out is the type's last finite number
            least = given[1] if optional(node, 1) else exactly(kind.finite.low)
            return x.maximum(least).minimum(y if optional(node, 2) else exactly(kind.finite.high))
        case "Not":
            return ONE - x
        case "Xor":
            return abs(x - y)
        case "IsNaN" | "IsInf":
            return _truth(never=x.finite)
        case "Cast" if dtype(result(node)) == DataType.BOOL:
            return _truth(always=0 not in x, never=x.within(0, 0))
        case "Cast":
            return x if isinstance(kind, FloatType) else x.rounded(math.trunc)
        case "Where":
            return given[1] | y if x == EITHER else given[1] if x == ONE else y
        case "Concat":
            return functools.reduce(operator.or_, [a for a, v in zip(given, values) if size(v)] or given)
        case "Pad" if attribute(node, "mode", "constant") == "constant":
            return x | (given[2] if optional(node, 2) else ZERO)
        case "Trilu" | "ThresholdedRelu":
            return x | ZERO
        case "ScatterElements" | "ScatterND" if attribute(node, "reduction") == "add":
            return kind.total((x, 1), (y | ZERO, size(values[2])))
        case "ScatterElements" | "ScatterND" if attribute(node, "reduction") != "mul":
            return x | y
        case "ArgMax" | "ArgMin":
            return Interval(0, shape(values[0])[axis_of(node)] - 1, True)
        case "Pad" | "TopK":
            return x
        case "Dropout" if not optional(node, 2):
            return x
        case "MaxPool" if x.finite and max(attribute(node, "dilations", [1])) == 1:
            return x  # otherwise a window may hold nothing above the least finite number
        case "Sum":
            return kind.total(*((term, 1) for term in given))
        case "CumSum":
            rest = (x | ZERO, shape(values[0])[int(y.low)] - 1 if y.low == y.high else size(values[0]))
            return kind.total(rest) if attribute(node, "exclusive") else kind.total((x, 1), rest)
        case "Range" if x.whole and y.whole and not isinstance(kind, FloatType):
            return x + y * Interval(0, size(result(node)) - 1, True)
        case "ConstantOfShape":
            fill = attribute(node, "value")
            number = 0 if fill is None else fill.numpy().item()
            return exactly(number) if number == number else ANYTHING
        case _ if has(node, Trait.MOVES):
            return x
        case name if has(node, Trait.ROUNDS):
            return x.rounded(ROUNDINGS[name])
        case _ if has(node, Trait.COMPARES):
            return _comparison(node, x, y)
        case _ if has(node, Trait.REDUCES):
            return _reduction(node, kind, x)
        case _ if has(node, Trait.CONTRACTS):
            return _contraction(node, kind, given)
    return _float_function(node, kind, given) if isinstance(kind, FloatType) else ANYTHING


def _float_function(node: Node, kind: FloatType, given: Sequence[Interval]) -> Interval:
    x = given[0]
    match node.op_type:
        case name if name in CURVES:
            return _curve(name, kind, abs(x) if name == "Cosh" else x)
        case "Reciprocal":
            return _approximate(kind, ONE / x, margin=False)
        case "LeakyRelu" | "PRelu":
            slope = given[1] if given[1:] else kind.holding(exactly(_coefficient(node, "alpha", 0.01)))
            return x.maximum(ZERO) | x.minimum(ZERO) * slope
        case "Mean":
            return _mean(kind, kind.total(*((term, 1) for term in given)), len(given))
        case "HardSigmoid":
            return Interval(0, 1, False, not x.finite)
        case _ if not x.finite:
            return ANYTHING
        case "Cos" | "Sin" | "Softsign":
            return _approximate(kind, Interval(-1, 1, False))
        case "Softmax":
            return _approximate(kind, Interval(0, 1, False), margin=False)
        case "HardSwish" | "Mish":
            return _approximate(kind, Interval(-0.375, max(x.high, 0), False))
        case "Elu" | "Celu" if (alpha := _coefficient(node, "alpha", 1.0)) > 0:
            return _approximate(kind, Interval(-alpha, max(x.high, 0), False))
        case "Selu":
            alpha, gamma = _coefficient(node, "alpha", 1.6732632), _coefficient(node, "gamma", 1.050701)
            unscaled = Interval(0, max(x.high, 0), False) | exactly(-alpha)
            return _approximate(kind, unscaled * exactly(gamma))
        case "Shrink":
            bias = exactly(_coefficient(node, "bias", 0.0))
            return ZERO | x + bias | x - bias
        case "AveragePool":
            sums = kind.total((x | ZERO, count := math.prod(attribute(node, "kernel_shape"))))
            return _mean(kind, sums, count).widened(0, kind.tiny)
    return ANYTHING


def _coefficient(node: Node, name: str, default: float) -> float:
    """As a file stores it."""
    return float(np.float32(attribute(node, name, default)))


def _approximate(kind: FloatType, exact: Interval, margin: bool = True) -> Interval:
    error = max(KERNEL_ERROR, 4 * kind.epsilon)
    return Interval(exact.low, exact.high, False, exact.nan).widened(error, error if margin else 0)


def _curve(name: str, kind: FloatType, x: Interval) -> Interval:
    function, first, last, never_negative = CURVES[name]

    def at(end: float) -> float:
        try:
            return function(min(max(end, first), last))
        except (OverflowError, ValueError):  # too large, or a pole
            return inf if never_negative else math.copysign(inf, end)

    ends = (at(first), at(last)) if x.nan else (at(x.low), at(x.high))  # a kernel may clamp a NaN
    exact = Interval(min(ends), max(ends), False, not x.within(first, last))
    if name == "Sqrt":  # without a margin, the root of a small positive number stays a safe divisor
        return _approximate(kind, exact, margin=False)
    return _approximate(kind, exact) & (NOT_NEGATIVE if never_negative else ANYTHING)


def _sign(number: float) -> int:
    return 1 if number > 0 else -1 if number < 0 else 0


def _truth(always: bool = False, never: bool = False) -> Interval:
    return ONE if always else ZERO if never else EITHER


def _comparison(node: Node, x: Interval, y: Interval) -> Interval:
    if node.op_type.startswith("Greater"):
        x, y = y, x
    ordered = not (x.nan or y.nan)
    if node.op_type == "Equal":
        return _truth(ordered and x.low == x.high == y.low == y.high, x.high < y.low or y.high < x.low)
    holds = operator.le if node.op_type.endswith("OrEqual") else operator.lt
    return _truth(ordered and holds(x.high, y.low), not holds(x.low, y.high))


def _quotient(x: Interval, y: Interval) -> Interval:
    """Of integers, toward zero. Dividing by zero is an error, and has no result."""
    divisors = [d for d in (y.low, -1, 1, y.high) if d and d in y]
    ends = [_sign(a) * _sign(d) * (abs(a) // abs(d)) for a in (x.low, x.high) for d in divisors]
    return Interval(min(ends), max(ends), True) if ends else ANYTHING


def _remainder(node: Node, kind: NumberType, x: Interval, y: Interval) -> Interval:
    whole = x.whole and y.whole
    most = max(y.peak - 1, 0) if whole else y.peak
    if attribute(node, "fmod") or min(x.low, y.low) >= 0:  # the result has the dividend's sign
        nan = isinstance(kind, FloatType) and (not x.finite or y.nan or 0 in y)
        return Interval(max(min(x.low, 0), -most), min(max(x.high, 0), most), whole, nan)
    return ANYTHING if isinstance(kind, FloatType) else Interval(min(y.low + 1, 0), max(y.high - 1, 0), True)


def _raised(base: float, exponent: float) -> float:
    """For a base that is not negative. Ints stay exact while they are of a size to compute with."""
    try:
        return base**exponent if math.pow(base, exponent) < inf else inf
    except (OverflowError, ValueError):
        return inf


def _power(kind: NumberType, x: Interval, y: Interval) -> Interval:
    whole = x.whole and y.whole and y.low >= 0 and y.finite
    if not isinstance(kind, FloatType):
        if not whole:
            return ANYTHING
        y = y.rounded(int)
    if x.nan or y.nan:
        return ANYTHING
    power = Interval(*corners(_raised, abs(x), y), whole, x.low < 0 and not y.whole)
    parity = y.low % 2 if y.low == y.high and y.peak < 2**24 else None  # a larger one may be rounded
    if parity == 1 and y.low > 0:
        power = power.between(*(_sign(end) * _raised(abs(end), y.low) for end in (x.low, x.high)))
    elif parity != 0 and (x.low < 0 or (x.low == 0 and y.low < 0)):  # a zero may be negative
        power |= -power
    return kind.after(4, power)


def _mean(kind: FloatType, total: Interval, count: int) -> Interval:
    return kind.after(2, total / exactly(count))


def _reduction(node: Node, kind: NumberType, x: Interval) -> Interval:
    count = size(operands(node)[0]) // max(size(result(node)), 1)
    match node.op_type:
        case "ReduceMax" | "ReduceMin":
            return x.between(-inf, inf) if x.nan else x
        case "ReduceSum":
            return kind.total((x, count))
        case "ReduceL1":
            return kind.total((abs(x), count))
        case "ReduceSumSquare":
            return kind.total((x.squared(), count))
        case "ReduceProd":
            return _product(kind, x, count)
    total = kind.total((x, count))
    if not isinstance(kind, FloatType):
        return x if node.op_type == "ReduceMean" and kind.holding(total) == total else ANYTHING
    match node.op_type:
        case "ReduceMean":
            return _mean(kind, total, count)
        case "ReduceL2":
            return _curve("Sqrt", kind, kind.total((x.squared(), count)))
        case "ReduceLogSum":
            return _curve("Log", kind, total)
        case "ReduceLogSumExp" if x.finite:
            return _approximate(kind, x + Interval(0, math.log(count) + count * kind.epsilon, False))
    return ANYTHING


def _product(kind: NumberType, x: Interval, count: int) -> Interval:
    def product_of(factor: Interval) -> Interval:
        high = _raised(factor.peak, count)
        return x.between(_raised(factor.low, count) if x.low >= 0 else -high, high)

    product = product_of(x)
    if not isinstance(kind, FloatType) or (product.finite and kind.is_exact(product)):
        return product
    product = kind.holding(product_of(x.widened(kind.epsilon)).widened(0, count * kind.tiny))  # for underflow
    signs = NOT_NEGATIVE if x.low >= 0 else ANYTHING
    return Interval(product.low, product.high, x.whole, not product.finite) & signs


def _contraction(node: Node, kind: NumberType, given: Sequence[Interval]) -> Interval:
    dims = [shape(value) for value in operands(node)]
    term, bias = given[0] * given[1] if given[1:] else given[0], given[2] if given[2:] else ZERO
    match node.op_type:
        case "MatMul":
            return kind.total((term, dims[0][-1]))
        case "Conv":  # padding adds zeros, which meet the weights too
            return kind.total(((given[0] | ZERO) * given[1], math.prod(dims[1][1:])), (bias, 1))
        case "ConvTranspose":
            return kind.total((term | ZERO, dims[1][0] * math.prod(dims[1][2:])), (bias, 1))
        case "Gemm":
            count = dims[0][0 if attribute(node, "transA") else 1]
            alpha, beta = (exactly(_coefficient(node, name, 1.0)) for name in ("alpha", "beta"))
            if isinstance(kind, FloatType) and kind.total((term, count)).finite:  # it is scaled afterwards
                return kind.total((kind.holding(term) * alpha, count), (bias * beta, 1))
        case "Einsum" if len(given) <= 2:
            count = summed_by_einsum(attribute(node, "equation"), dims)
            if all(kind.total((x, count)).finite for x in given):  # an operand may be summed first
                return kind.total((term, count))
    return ANYTHING


def summed_by_einsum(equation: str, dims: Sequence[Sequence[int]]) -> int:
    """How many terms make one element of the result."""
    left, arrow, kept = equation.replace(" ", "").partition("->")
    lengths: dict[str | int, int] = {}
    for labels, own in zip(left.split(","), dims):
        front, _, back = labels.partition("...")
        for label, length in zip([*front, *range(len(front + back) - len(own), 0), *back], own):
            lengths[label] = max(length, lengths.get(label, 0))

    def is_summed(label: str | int) -> bool:
        if arrow:
            return (label if isinstance(label, str) else "...") not in kept
        return isinstance(label, str) and left.count(label) > 1

    return math.prod(length for label, length in lengths.items() if is_summed(label))
