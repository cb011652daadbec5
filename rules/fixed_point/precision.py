"""Keeps numbers where fixed point resolves them, mostly by moving powers of two."""

import math

import numpy as np

from onnxsurgeon.rulekit import (
    WORKING_SCALE,
    Array,
    Builder,
    Node,
    Purpose,
    Replacement,
    Trait,
    Value,
    array,
    halvings,
    having,
    is_constant,
    is_float,
    is_tied,
    made_by,
    magnitude,
    operands,
    optional,
    readers,
    result,
    rule,
    scalar,
    scale,
    shape,
)

from .._shared.absorbing import HEALTHY_WEIGHT, MOST_HALVINGS, Upstream, halved, shift_for, times
from .._shared.patterns import both_orders, is_guard, mean_axes, source, squared, with_constant
from .._shared.thresholds import is_lost, marked, tables, tiny_threshold

SMALL_WEIGHT = 2.0**-7  # rounded to scale 12, such weights are 1% off
SMALL_DEVIATION = 2.0**-3  # its square has 64 steps at scale 12
LARGE_DIVISOR = 2.0**5
# For each comparison, the one that differs from it only between equals, and how the two are joined.
AT_ZERO = {
    "Greater": ("GreaterOrEqual", "Or"),
    "GreaterOrEqual": ("Greater", "And"),
    "Less": ("LessOrEqual", "Or"),
    "LessOrEqual": ("Less", "And"),
}


@rule(
    "Mul",
    purpose=Purpose.ACCURACY,
    example="""(float[4] x) => (y) <float tiny = {0.0001}, float large = {500}, float one = {1}> {
        wide = Mul(x, large)
        shifted = Add(wide, one)
        y = Mul(shifted, tiny)
    }""",
    near_misses=[
        {"Mul(shifted, tiny)": "Mul(shifted, x)"},
        {"0.0001": "0.0009765625"},  # a power of two
        {"float": "int64", "0.0001": "3"},
        {"Add(wide, one)": "Mul(x, least)", "one = {1}": "least = {0.00006103515625}"},  # 2^-14
    ],
)
def raise_small_factor(node: Node, op: Builder) -> Replacement:
    """ezkl rounds a factor to its scale, a tiny one to 0. Multiply by a power of two first, which is exact."""
    pair = with_constant(node)
    if pair is None or not is_float(pair[0]) or halvings(node) or not shift_for(array(pair[1])):
        return None
    earlier = made_by(pair[0], "Mul")
    if earlier is not None and halvings(earlier) >= MOST_HALVINGS:
        return None
    return op.expand(times(op, pair[0], array(pair[1])), shape(result(node)))


@rule(
    "MatMul",
    "Conv",
    purpose=Purpose.ACCURACY,
    example="""(float[2,2] x) => (y) <float[2,2] w = {0.0003, -0.0001, 0.0002, 0.0004}, float large = {200}> {
        square = Mul(x, x)
        wide = Mul(square, large)
        positive = Relu(wide)
        y = MatMul(positive, w)
    }""",
    near_misses=[
        {"0.0003": "0.3"},
        {"MatMul(positive, w)": "MatMul(positive, x)"},
        {"Relu(wide)": "Mul(x, large)", "{200}": "{0.25}"},
        "(bool[2,2] b) => (y) <int32[2,2] w = {1, 0, 2, 1}> { x = Cast<to = 6>(b) y = MatMul(x, w) }",
        {
            "[2,2]": "[130,130]",
            "0.0004": ", ".join(["0.0004"] * (130**2 - 3)),
            "Mul(x, x)": "MatMul(x, w)",
        },  # tied
    ],
)
def raise_small_weights(node: Node, op: Builder) -> Replacement:
    """The same for a layer whose weights are all small."""
    x, weights = operands(node)[:2]
    if not is_constant(weights) or not is_float(x) or scale(x) > WORKING_SCALE or is_tied(weights):
        return None
    if not 2.0**-30 < magnitude(weights) < SMALL_WEIGHT:
        return None
    shift = min(round(math.log2(HEALTHY_WEIGHT / magnitude(weights))), MOST_HALVINGS)
    return op.like(node, halved(op, x, shift), op.Mul(weights, 2.0**shift), optional(node, 2))


@rule(
    "Mul",
    purpose=Purpose.ACCURACY,
    example="""(float[2,4] x) => (y) <float small = {0.004}, float[4] gain = {1, 0.5, 2, 1}> {
        faint = Mul(x, small)
        y = LayerNormalization<epsilon = 1e-12>(faint, gain)
    }""",
    near_misses=[
        {"0.004": "2"},
        {
            "y = LayerNormalization<epsilon = 1e-12>(faint, gain)": "size = Abs(faint) root = Sqrt(size) y = Div(x, root)"
        },
        {
            "y = LayerNormalization<epsilon = 1e-12>(faint, gain)": "length = ReduceL2(faint) y = Div(x, length)"
        },
    ],
)
def raise_small_variance(node: Node, op: Builder) -> Replacement:
    """The variance of small values rounds to 0. A norm gives the same for a multiple of them, with epsilon scaled."""
    for x, inverse in both_orders(node):
        root = source(inverse, "Reciprocal")
        variance = root and source(root, "Sqrt")
        if variance is None:
            continue
        mean, epsilon = with_constant(made_by(variance, "Add")) or (variance, None)
        average = made_by(mean, "ReduceMean", "ReduceSum")
        if average is None or squared(operands(average)[0]) is not x:
            continue
        if not 2.0**-20 < (deviation := math.sqrt(magnitude(variance))) < SMALL_DEVIATION:
            return None
        shift = round(-math.log2(deviation))
        larger = _doubled(op, x, shift)
        new_variance = op.like(average, op.Mul(larger, larger), *operands(average)[1:])
        return op.Mul(
            larger, op.Reciprocal(op.Sqrt(op.plus(new_variance, epsilon and op.Mul(epsilon, 4.0**shift))))
        )
    return None


def _doubled(op: Builder, x: Value, shift: int) -> Value:
    """x * 2^shift: from larger constants where it can be, since x has already lost digits, or else by additions."""
    centring = made_by(x, "Sub")
    mean = centring and mean_axes(*operands(centring))
    uncentred = operands(centring)[0] if centring and mean else x
    shared = uncentred.is_graph_output() or len(readers(uncentred)) > 2
    larger = None if shared else Upstream(op).scaled(uncentred, np.array(2.0**shift))
    if larger is None:
        larger = uncentred
        for _ in range(shift):
            larger = op.Add(larger, larger)
    return op.Sub(larger, op.ReduceMean(larger, mean)) if mean else larger


@rule(
    "Reciprocal",
    purpose=Purpose.ACCURACY,
    example="""(float[4] x) => (y) <float offset = {900}> {
        large = Add(x, offset)
        y = Div(large, large)
    }""",
    near_misses=[
        {"900": "9"},
        {"float offset = {900}": "float[4] offset = {900, 900, 900, 9}"},
        {
            "y = Div(large, large)": "half = Mul(large, c) y = Reciprocal(half)",
            "{900}": "{900}, float c = {0.5}",
        },
    ],
)
def shrink_large_divisor(node: Node, op: Builder) -> Replacement:
    """The reciprocal of a large value has few digits. Invert a fraction of it, and leave the rest to the scale."""
    x = operands(node)[0]
    if not LARGE_DIVISOR < magnitude(x) < 2.0**20 or scale(x) > WORKING_SCALE or _is_uneven(x):
        return None
    fraction = 2.0 ** -min(round(math.log2(magnitude(x))) - 2, MOST_HALVINGS)
    return op.Mul(op.Reciprocal(op.Mul(x, fraction)), fraction)


def _is_uneven(x: Value, depth: int = 6) -> bool:
    """Whether a constant makes some elements far smaller than the others, so that a fraction of them is lost."""
    if is_constant(x):
        return is_float(x) and bool(np.abs(array(x)).min() * LARGE_DIVISOR < magnitude(x) > LARGE_DIVISOR)
    node = made_by(x, *having(Trait.ELEMENTWISE), *having(Trait.MOVES), "Concat") if depth else None
    return node is not None and any(_is_uneven(value, depth - 1) for value in operands(node))


@rule(
    "Reciprocal",
    purpose=Purpose.ACCURACY,
    example="""(float[4] x) => (y) <float levels = {255}> {
        span = Exp(x)
        step = Div(span, levels)
        y = Div(x, step)
    }""",
    near_misses=[
        {"255": "3"},
        {"Exp(x)": "Add(x, levels)"},
    ],
)
def invert_before_shrinking(node: Node, op: Builder) -> Replacement:
    """A value that a constant has made small has few digits left. Invert the two apart."""
    x, shrinkage = operands(node)[0], 1.0
    if (check := made_by(x, "Where")) and is_guard(operands(check)[0]):
        x = operands(check)[1]  # guard-divisor then checks the new divisor
    guard = made_by(x, "Where")  # a constant often stands in for a divisor of 0
    computed = [side for side in operands(guard)[1:] if not is_constant(side)] if guard else []
    x = computed[0] if len(computed) == 1 else x
    while (pair := with_constant(made_by(x, "Mul"))) and (factor := scalar(pair[1])):
        x, shrinkage = pair[0], shrinkage * factor
    if not abs(shrinkage) < 1 / LARGE_DIVISOR or magnitude(x) > LARGE_DIVISOR:
        return None
    if guard:
        condition, *sides = operands(guard)
        x = op.Where(condition, *(op.Mul(side, 1 / shrinkage) if is_constant(side) else x for side in sides))
    return op.expand(op.Mul(op.Reciprocal(x), 1 / shrinkage), shape(result(node)))


@rule(
    *AT_ZERO,
    "Equal",
    purpose=Purpose.ACCURACY,
    example="""(float[4] x) => (y) <float epsilon = {1e-6}> {
        positive = Relu(x)
        y = Less(positive, epsilon)
    }""",
    near_misses=[
        {"1e-6": "0.5"},
        {"Less(positive, epsilon)": "Less(positive, x)"},
        {"float": "int64", "1e-6": "1", "Relu": "Abs"},
        {"Less": "Greater"},  # 0 is above neither 1e-6 nor 0
        {
            "y = Less(positive, epsilon)": "below = Less(positive, epsilon) none = LessOrEqual(positive, zero) y = Or(none, below)",
            "{1e-6}": "{1e-6}, float zero = {0}",
        },
    ],
)
def keep_tiny_threshold(node: Node, op: Builder) -> Replacement:
    """A threshold such as 1e-6 rounds to 0, which turns the answer for 0 itself. Ask about 0 as well."""
    if (pair := tiny_threshold(node)) is None:
        return None
    if node.op_type == "Equal":
        return op.And(op.GreaterOrEqual(*pair), op.LessOrEqual(*pair))
    x, threshold = pair

    def turns(thresholds: Array) -> Array:
        left_is_less = (thresholds > 0) == (node.inputs[0] is x)  # where x is 0
        return np.asarray(
            is_lost(thresholds) & (left_is_less == (node.op_type in ("Less", "GreaterOrEqual")))
        )

    if not any(turns(table).any() for table in tables(threshold)) or _asks_about_zero(node, x):
        return None
    sibling, join = AT_ZERO[node.op_type]
    about_zero = getattr(op, sibling)(*(x if side is x else op.const(0, like=x) for side in operands(node)))
    turned = op.Greater(marked(op, threshold, turns), 0.5)
    if not (is_constant(turned) and array(turned).all()):
        about_zero = op.And(about_zero, turned) if join == "Or" else op.Or(about_zero, op.Not(turned))
    return (op.Or if join == "Or" else op.And)(about_zero, op.like(node, *operands(node)))


def _asks_about_zero(node: Node, x: Value) -> bool:
    sibling, join = AT_ZERO[node.op_type]

    def asks(side: Value) -> bool:
        limited = made_by(side, "And", "Or")
        tests = [with_constant(made_by(test, sibling)) for test in (operands(limited) if limited else [side])]
        return any(pair and pair[0] is x and scalar(pair[1]) == 0 for pair in tests)

    return all(
        reader.op_type == join and any(map(asks, operands(reader))) for reader in readers(result(node))
    ) and (not result(node).is_graph_output())
