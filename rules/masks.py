"""Attention masks without their fills.

No fill suits ezkl: -3.4e38 is beyond its integers, a large one widens the Exp table and with it the
whole circuit, and a small one lets a trained model's hidden scores through.
"""

import operator

import numpy as np

from onnxsurgeon.rulekit import (
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    axis_of,
    having,
    is_constant,
    is_float,
    less_its_maximum,
    made_by,
    only_reader,
    operands,
    rank,
    readers,
    reduced_axes,
    result,
    rule,
    scalar,
    shape,
    upstream,
)

from ._fills import HUGE, MILD, FillSplitter
from ._patterns import positions_along, source
from .arithmetic import UNREACHABLE

ASSUMPTION = (
    "masks hold only 0 and 1; a fill of -10000 or less outweighs any score; "
    "a position that may attend to nothing has no meaningful value"
)
HUGE_ASSUMPTION = (
    "masks hold only 0 and 1 and leave something visible, and other values stay within fixed-point range"
)
COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


@rule(
    "Softmax",
    assumes=ASSUMPTION,
    hides_positions=True,
    example="""(float[1,2,4] x, int64[1,4] mask) => (y) <float one = {1}, float fill = {-3.4028235e38}> {
        shown = Cast<to = 1>(mask)
        hidden = Sub(one, shown)
        bias = Mul(hidden, fill)
        scores = Add(x, bias)
        y = Softmax(scores)
    }""",
    near_misses=[{"-3.4028235e38": "-3"}],
)
def masked_softmax(node: Node, op: Builder) -> Replacement:
    """A mask's fill is beyond ezkl's integers or its Exp table, and no small one is right at every score.

    So the softmax runs over the visible scores alone. Each hidden score is replaced by the row's first
    visible one. That changes neither the row's maximum nor the range that Exp looks up, and after Exp the
    mask sets it to zero.
    """
    x, axis = operands(node)[0], axis_of(node, -1)
    hidden, rest, infinite = FillSplitter(op, MILD, MILD if _is_attention(x) else HUGE).split(
        _unshifted(x, axis)
    )
    if hidden is None:
        return None
    visible = _visible(op, hidden, x, axis)
    scores = op.expand(rest, shape(x))
    blind = op.Less(op.ReduceSum(op.cast(visible, x), [axis]), 0.5)
    if infinite:  # the original gives NaN for a row without visible scores, and then replaces it with 0
        weights = masked_exp(op, scores, visible, axis)
        total = op.Add(op.ReduceSum(weights, [axis]), op.cast(blind, x))
    else:  # equal fills swallow the scores, and the original weighs them all alike
        weights = masked_exp(op, scores, visible, axis, counted=op.Or(visible, blind))
        total = op.ReduceSum(weights, [axis])
    return op.Mul(weights, op.Reciprocal(total))


def masked_exp(op: Builder, scores: Value, visible: Value, axis: int, counted: Value | None = None) -> Value:
    """exp(score - largest visible score) where visible, and 0 elsewhere."""
    if is_constant(visible) and array(visible).all():
        return op.Exp(op.Sub(scores, op.ReduceMax(scores, [axis])))
    level, _ = _levelled(op, scores, visible, axis)
    return _only(op, op.Exp(op.Sub(level, op.ReduceMax(level, [axis]))), counted or visible)


def constant_masked_exp(node: Node) -> tuple[Value, Value] | None:
    """The scores and the mask, if the node ends a `masked_exp` over the last axis with a constant mask."""

    def zero_unless(value: Value | None) -> tuple[Value, Value] | tuple[None, None]:
        choice = value and made_by(value, "Where")
        condition, kept, zero = operands(choice) if choice else (None, None, None)
        return (
            (condition, kept)
            if condition and kept and is_constant(condition) and scalar(zero) == 0
            else (None, None)
        )

    last = [rank(result(node)) - 1]
    visible, weights = zero_unless(result(node))
    exponent = weights and source(weights, "Exp")
    level, axes = (exponent and less_its_maximum(exponent)) or (None, None)
    same_mask, relative = zero_unless(level)
    difference = relative and made_by(relative, "Sub")
    total = difference and made_by(operands(difference)[1], "ReduceSum")
    if not difference or not total or axes != last or reduced_axes(total) != last:
        return None
    scores, picked = operands(difference)[0], operands(total)[0]
    first, same_scores = zero_unless(picked)
    if not (visible and first) or (same_mask, same_scores) != (visible, scores):
        return None
    is_one_visible = (array(first).sum(-1) == 1).all() and (array(first) <= array(visible)).all()
    return (scores, visible) if is_one_visible and rank(visible) == rank(scores) > 1 else None


@rule(
    "ArgMax",
    "ReduceMax",
    assumes=HUGE_ASSUMPTION,
    example="""(float[2,4] x, bool[2,4] mask) => (y) <float fill = {-1e9}, int64[1] axes = {1}> {
        shown = Where(mask, x, fill)
        y = ReduceMax(shown, axes)
    }""",
    near_misses=[
        {"-1e9": "-1"},
        {"int64[1] axes = {1}": "int64[2] axes = {0, 1}"},
        {
            "y = ReduceMax(shown, axes)": "peak = ReduceMax(shown, axes) shifted = Sub(shown, peak) y = Softmax(shifted)"
        },
    ],
)
def masked_max(node: Node, op: Builder) -> Replacement:
    """Take the largest visible entry, as in max pooling over tokens."""
    x, axes = operands(node)[0], [axis_of(node)] if node.op_type == "ArgMax" else reduced_axes(node)
    hidden, rest, _ = FillSplitter(op).split(x)
    if hidden is None or len(axes) != 1 or any(map(_is_softmax_shift, readers(result(node)))):
        return None
    level, base = _levelled(op, op.expand(rest, shape(x)), _visible(op, hidden, x, axes[0]), axes[0])
    if node.op_type == "ArgMax":  # hidden entries go below the first visible one
        return op.like(node, op.Sub(level, op.cast(hidden, x)))
    return op.reshape(op.Add(op.ReduceMax(level, axes), base), shape(result(node)))


@rule(
    "Exp",
    "Sigmoid",
    assumes=HUGE_ASSUMPTION,
    example="""(float[2,4] x, bool[2,4] mask) => (y) <float fill = {-inf}> {
        shown = Where(mask, x, fill)
        y = Sigmoid(shown)
    }""",
    near_misses=[{"-inf": "-3"}],
)
def masked_decay(node: Node, op: Builder) -> Replacement:
    """Exp and Sigmoid of a fill are 0, as in a gate or a softmax that is written out."""
    hidden, rest, _ = FillSplitter(op).split(operands(node)[0])
    if hidden is None:
        return None
    visible = op.Not(hidden)
    return op.expand(_only(op, op.like(node, _only(op, rest, visible)), visible), shape(result(node)))


@rule(
    *COMPARISONS,
    assumes="masks hold only 0 and 1, and other values stay within fixed-point range",
    example="""(float[4] x, bool[4] mask) => (y) <float fill = {-3.4028235e38}, float zero = {0}> {
        bias = Where(mask, zero, fill)
        hidden = Less(bias, zero)
        y = Where(hidden, zero, x)
    }""",
    near_misses=[
        {"-3.4028235e38": "-3"},
        {"Less(bias, zero)": "Less(bias, x)"},
        {"Less(bias, zero)": "Less(bias, fill)"},
        "(int64[4] x) => (y) <int64 large = {20000000}> { y = Less(x, large) }",
    ],
)
def compare_with_fill(node: Node, op: Builder) -> Replacement:
    """Exporters find a mask again by comparing its fills, or by casting them to bool, and ezkl cannot hold them."""
    a, b = operands(node)
    x, other = (a, b) if scalar(b) is not None else (b, a)
    if (number := scalar(other)) is None or not is_float(x):
        return None

    def outcome(element: float) -> bool:
        return bool(COMPARISONS[node.op_type](*((element, number) if x is a else (number, element))))

    hidden, rest, _ = FillSplitter(op).split(x)
    beyond = not abs(number) < UNREACHABLE
    if (hidden is None and not beyond) or (hidden is not None and number <= HUGE and node.op_type != "Equal"):
        return None  # which side of the number a fill is on is not known
    answer = op.const(outcome(0)) if beyond else op.like(node, *((rest, other) if x is a else (other, rest)))
    if hidden is not None:
        answer = (
            op.Or(hidden, answer)
            if outcome(min(number, -np.inf if number > HUGE else number))
            else op.And(op.Not(hidden), answer)
        )
    return op.expand(answer, shape(result(node)))


def _visible(op: Builder, hidden: Value, like: Value, axis: int) -> Value:
    dims = list(shape(op.with_rank(hidden, rank(like))))
    dims[axis] = shape(like)[axis]
    return op.expand(op.Not(hidden), dims)


def _levelled(op: Builder, scores: Value, visible: Value, axis: int) -> tuple[Value, Value]:
    """The visible scores less the first of them, 0 for the hidden ones, and that first score."""
    first = op.Equal(
        op.ArgMax(op.cast(visible, DataType.FLOAT), axis=axis), positions_along(op, axis, scores)
    )
    base = op.ReduceSum(_only(op, scores, first), [axis])
    return _only(op, op.Sub(scores, base), visible), base


def _only(op: Builder, x: Value, condition: Value) -> Value:
    """A cast condition has scale 0 and multiplies for free; folded to a float constant it would not."""
    return op.Where(condition, x, 0) if is_constant(condition) else op.Mul(x, op.cast(condition, x))


def _is_attention(scores: Value) -> bool:
    """Whether they come from a product of two computed tensors. After a layer's weights, -10000 may be a bias."""
    products = having(Trait.CONTRACTS)
    terms = [x for node in upstream([scores], lambda x: bool(made_by(x, *products))) for x in operands(node)]
    return any((node := made_by(x, *products)) and not any(map(is_constant, operands(node))) for x in terms)


def _is_softmax_shift(node: Node) -> bool:
    return node.op_type == "Sub" and only_reader(result(node), "Softmax") is not None


def _unshifted(x: Value, axis: int) -> Value:
    """Some models subtract each row's maximum themselves, which a softmax does not notice."""
    shift = made_by(x, "Sub")
    if shift is None:
        return x
    scores, offset = operands(shift)
    constant_along_axis = axis < rank(x) - rank(offset) or shape(offset)[axis - rank(x)] == 1
    return scores if constant_along_axis and shape(scores) == shape(x) and not is_constant(offset) else x
