"""Attention masks without their fills.

No fill suits ezkl: -3.4e38 is beyond its integers, a large one widens the Exp table and with it the
whole circuit, and a small one lets a trained model's hidden scores through.
"""

import math
import operator

import numpy as np

from onnxsurgeon.rulekit import (
    Array,
    Builder,
    DataType,
    Node,
    Replacement,
    Trait,
    Value,
    array,
    axis_of,
    has,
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
    size,
    upstream,
)

from .._shared.fills import HUGE, MILD, Filled, FillSplitter, holds_fills
from .._shared.patterns import positions_along, source, with_constant
from .._shared.reach import BEYOND, NEVER_ZERO, below, below_in_groups, checked, keeping
from ..tensors.arithmetic import unreached
from ._unused import unused_places

CHECKS = "masks hold only 0 and 1, and no value outweighs a mask's fill"
CHECKS_OF_ROWS = "masks hold only 0 and 1 and leave something visible, and no value outweighs a mask's fill"
NEGLIGIBLE = 32  # a score this far below another has no weight
COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


@rule(
    "Softmax",
    checks=CHECKS_OF_ROWS,
    assumes="outputs at padded positions have no meaning",
    hides_positions=True,
    example="""(float[1,2,4] x, int64[1,4] mask) => (y) <float one = {1}, float fill = {-3.4028235e38}> {
        shown = Cast<to = 1>(mask)
        hidden = Sub(one, shown)
        bias = Mul(hidden, fill)
        scores = Add(x, bias)
        y = Softmax(scores)
    }""",
    near_misses=[
        {"-3.4028235e38": "-3"},
        "(float[2,2] x) => (y) <bool[2,1] keep = {1, 0}, float fill = {-1e4}> { bias = Where(keep, x, fill) s = Add(bias, x) y = Softmax(s) }",
    ],
)
def masked_softmax(node: Node, op: Builder) -> Replacement:
    """A mask's fill is beyond ezkl's integers or its Exp table, and no small one is right at every score.

    So the softmax runs over the visible scores alone. Each hidden score is replaced by the row's first
    visible one. That changes neither the row's maximum nor the range that Exp looks up, and after Exp the
    mask sets it to zero.
    """
    x, axis = operands(node)[0], axis_of(node, -1)
    is_attention = _is_attention(x)
    part = FillSplitter(op, MILD, MILD if is_attention else HUGE).split(_unshifted(x, axis))
    if part.hidden is None:
        return None
    visible, scores = _visible(op, part.hidden, x, axis), op.expand(part.rest, shape(x))
    blind = _none_along(op, visible, axis)
    if part.weakest == math.inf:  # the original gives NaN for a row without visible scores
        weights = masked_exp(op, scores, visible, axis)
        total, is_exact = (
            op.Add(op.ReduceSum(weights, [axis]), op.cast(blind, x)),
            _zero_for_nan(result(node)),
        )
    else:  # equal fills swallow the scores, and the original weighs them all alike
        weights = masked_exp(op, scores, visible, axis, counted=op.Or(visible, blind))
        total, is_exact = op.ReduceSum(weights, [axis]), part.is_level(x)
    allowed = None if is_exact else op.Not(blind)
    if allowed and (unused := unused_places(op, result(node))):
        allowed = op.Or(allowed, unused)
    if allowed and is_attention and (padding := _padded_queries(op, part, visible, x, axis)):
        allowed = op.Or(allowed, padding)
    if allowed and is_constant(allowed) and not array(allowed).all():
        return None
    outweighs = _outweighs_row(op, part, scores, visible, axis, in_groups=is_attention)
    total = checked(op, checked(op, total, allowed), outweighs)
    total.meta[NEVER_ZERO] = True
    return op.Mul(weights, op.Reciprocal(total))


def _none_along(op: Builder, visible: Value, *axes: int) -> Value:
    return op.Less(op.ReduceSum(op.cast(visible, DataType.FLOAT), list(axes)), 0.5)


def _zero_for_nan(y: Value) -> bool:
    """Whether all that reads it is Where(IsNaN(y), 0, y)."""

    def replaces(node: Node | None) -> bool:
        if node is None or node.op_type != "Where":
            return False
        condition, zero, kept = operands(node)
        return source(condition, "IsNaN") is y and kept is y and is_constant(zero) and not array(zero).any()

    return not y.is_graph_output() and all(
        replaces(only_reader(result(node)) if node.op_type == "IsNaN" else node) for node in readers(y)
    )


def _padded_queries(op: Builder, part: Filled, visible: Value, scores: Value, axis: int) -> Value | None:
    """In self-attention the queries are the last keys, and one is padding if its key is hidden from all."""
    if rank(scores) < 2 or axis != rank(scores) - 1 or shape(visible)[-2] == 1:
        return None
    queries, keys = shape(visible)[-2:]
    if queries > keys:
        return None
    unseen = op.take(_none_along(op, visible, axis - 1), axis, range(keys - queries, keys))
    padding = op.reshape(unseen, [*shape(visible)[:-1], 1])
    if part.weakest < part.strongest:  # padding on top of a causal mask
        return padding
    return op.And(
        padding, op.Not(_none_along(op, visible, axis - 1, axis))
    )  # or they may be another text's keys


def _outweighs_row(
    op: Builder, part: Filled, scores: Value, visible: Value, axis: int, in_groups: bool = False
) -> Value | None:
    """The condition that each hidden score, with its fill, is far below the row's first visible one."""
    if part.weakest >= BEYOND:
        return None
    is_roomy = is_constant(visible) and not part.bare and part.weakest >= -HUGE / 16
    if is_roomy and (bounded := _product_within(op, scores, (part.weakest - NEGLIGIBLE) / 2)):
        return bounded  # it reads no hidden score, so skip-hidden-scores can leave those out
    base = _first_visible(op, scores, visible, axis)
    excess = op.Neg(base) if part.bare else _only(op, op.Sub(scores, base), op.Not(visible))
    return (below_in_groups if in_groups else below)(op, excess, part.weakest - NEGLIGIBLE)


def _product_within(op: Builder, scores: Value, limit: float) -> Value | None:
    """A condition on queries and keys that bounds their scores: a dot product is at most that of the lengths."""
    while (pair := with_constant(made_by(scores, "Mul"))) and (factor := scalar(pair[1])):
        scores, limit = pair[0], limit / abs(factor)
    product = made_by(scores, "MatMul")
    if product is None or any(is_constant(x) or rank(x) < 2 for x in operands(product)):
        return None
    queries, keys = operands(product)
    short = (below_in_groups(op, x, math.sqrt(limit)) for x in (queries, op.move_axis(keys, -1, -2)))
    return op.concat([op.reshape(holds or op.const(True), [-1]) for holds in short], 0)


def _outweighs(op: Builder, part: Filled, level: float) -> Value | None:
    """The condition that each hidden element is below the level."""
    if part.bare or part.hidden is None:
        return None
    return below(op, _only(op, part.rest, part.hidden), part.weakest + min(level, 0))


def masked_exp(op: Builder, scores: Value, visible: Value, axis: int, counted: Value | None = None) -> Value:
    """exp(score - largest visible score) where visible, and 0 elsewhere."""
    if is_constant(visible) and array(visible).all():
        return op.Exp(op.Sub(scores, op.ReduceMax(scores, [axis])))
    level = _only(op, op.Sub(scores, _first_visible(op, scores, visible, axis)), visible)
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
    checks=CHECKS_OF_ROWS,
    example="""(float[2,4] x, bool[2,4] mask) => (y) <float fill = {-1e9}, int64[1] axes = {1}> {
        shown = Where(mask, x, fill)
        y = ReduceMax(shown, axes)
    }""",
    near_misses=[
        {"-1e9": "-1"},
        {", bool[2,4] mask": "", "<float fill": "<bool[2,1] mask = {1, 0}, float fill"},
        {"int64[1] axes = {1}": "int64[2] axes = {0, 1}"},
        {
            "y = ReduceMax(shown, axes)": "peak = ReduceMax(shown, axes) shifted = Sub(shown, peak) y = Softmax(shifted)"
        },
    ],
)
def masked_max(node: Node, op: Builder) -> Replacement:
    """Take the largest visible entry, as in max pooling over tokens."""
    x, axes = operands(node)[0], [axis_of(node)] if node.op_type == "ArgMax" else reduced_axes(node)
    part = FillSplitter(op).split(x)
    if part.hidden is None or len(axes) != 1 or any(map(_is_softmax_shift, readers(result(node)))):
        return None
    scores, visible = op.expand(part.rest, shape(x)), _visible(op, part.hidden, x, axes[0])
    is_tie = node.op_type == "ArgMax" and part.is_level(
        x
    )  # in a row that sees nothing, here as in the original
    blind, keeps_fill = _none_along(op, visible, axes[0]), _can_keep_fill(node, part)
    sees = None if is_tie or keeps_fill else op.Not(blind)
    if sees and is_constant(sees) and not array(sees).all():
        return None
    stand_in = _first_visible(op, scores, visible, axes[0])
    if node.op_type == "ArgMax":  # below it, by a step that float32 does not round away
        stand_in = op.Sub(stand_in, op.Add(op.Abs(stand_in), 1))
    filled = op.Add(_only(op, scores, visible), _only(op, stand_in, op.Not(visible)))
    y = op.like(node, filled, *operands(node)[1:])
    if keeps_fill:
        peak = part.rest if size(part.rest) == 1 else op.reshape(y, _kept(x, axes[0]))
        y = op.reshape(op.expand(op.Where(blind, -part.weakest, peak), _kept(x, axes[0])), shape(y))
    return checked(op, checked(op, y, sees), _outweighs_row(op, part, scores, visible, axes[0]))


def _can_keep_fill(node: Node, part: Filled) -> bool:
    """Whether the maximum is only compared, as to find rows that see nothing. compare-with-fill takes it from there."""
    is_known = part.weakest == math.inf or part.is_level(operands(node)[0])
    return node.op_type == "ReduceMax" and is_known and _is_only_compared(result(node))


def _is_only_compared(x: Value) -> bool:
    def compares(node: Node) -> bool:
        if node.op_type in ("Cast", "Reshape"):
            return is_float(result(node)) and _is_only_compared(result(node))
        return has(node, Trait.COMPARES) and with_constant(node) is not None

    return not x.is_graph_output() and all(map(compares, readers(x)))


def _kept(x: Value, axis: int) -> list[int]:
    return [1 if place == axis else length for place, length in enumerate(shape(x))]


@rule(
    "Exp",
    "Sigmoid",
    checks=CHECKS,
    example="""(float[2,4] x, bool[2,4] mask) => (y) <float fill = {-inf}> {
        shown = Where(mask, x, fill)
        y = Sigmoid(shown)
    }""",
    near_misses=[{"-inf": "-3"}],
)
def masked_decay(node: Node, op: Builder) -> Replacement:
    """Exp and Sigmoid of a fill are 0, as in a gate or a softmax that is written out."""
    part = FillSplitter(op).split(operands(node)[0])
    if part.hidden is None:
        return None
    visible = op.Not(part.hidden)
    y = _only(op, op.like(node, _only(op, part.rest, visible)), visible)
    return op.expand(checked(op, y, _outweighs(op, part, -NEGLIGIBLE)), shape(result(node)))


@rule(
    *COMPARISONS,
    checks=CHECKS,
    example="""(float[4] x, bool[4] mask) => (y) <float fill = {-3.4028235e38}, float zero = {0}> {
        bias = Where(mask, zero, fill)
        hidden = Less(bias, zero)
        y = Where(hidden, zero, x)
    }""",
    near_misses=[
        {"-3.4028235e38": "-3"},
        {"Less(bias, zero)": "Less(bias, x)"},
        {"Less(bias, zero)": "Less(bias, near)", "{0}>": "{0}, float near = {-3e38}>"},
        "(int64[4] x) => (y) <int64 large = {20000000}> { y = Less(x, large) }",
    ],
)
def compare_with_fill(node: Node, op: Builder) -> Replacement:
    """Exporters find a mask again by comparing its fills, or by casting them to bool, and ezkl cannot hold them."""
    if (pair := with_constant(node)) is None or (part := FillSplitter(op).split(pair[0])).hidden is None:
        return None
    x, thresholds = pair[0], array(pair[1]).astype(np.float64)
    is_far_above = thresholds.min() > -part.weakest / 2
    is_known = part.is_level(x) and np.isin(thresholds, (-part.weakest, -np.inf)).all()
    if not (is_far_above or is_known or part.weakest == math.inf):
        return None  # which side of the number a fill is on is not known
    at_fills = op.const(_outcome(node, x, -part.weakest, thresholds))
    answer = op.like(node, *(part.rest if side is x else side for side in operands(node)))
    if is_constant(answer) and (array(answer) == array(at_fills)).all():
        answer = keeping(op, answer, part.hidden, always=True)
    else:
        answer = op.Or(op.And(part.hidden, at_fills), op.And(op.Not(part.hidden), answer))
    holds = _outweighs(op, part, float(thresholds.min())) if is_far_above else None
    return op.expand(checked(op, answer, holds), shape(result(node)))


@rule(
    *COMPARISONS,
    checks="values stay short of a threshold that is too large for it",
    example="(float[4] x) => (y) <float limit = {1e12}> { y = Less(x, limit) }",
    near_misses=[
        {"1e12": "2e7"},
        {"float": "int64", "1e12": "20000000"},
        {"y = Less(x, limit)": "z = Neg(x) y = Less(x, z)"},
        {"1e12": "3e38", "y = Less(x, limit)": "s = Add(x, limit) y = Less(s, limit)"},
    ],
)
def compare_with_unreachable(node: Node, op: Builder) -> Replacement:
    """ezkl cannot hold a threshold such as infinity, and every value that it can hold is on one side of it."""
    if (pair := with_constant(node)) is None or not is_float(pair[0]):
        return None
    x, thresholds = pair[0], array(pair[1])
    inside = np.nextafter(thresholds, np.zeros_like(thresholds))  # x must not even equal a threshold
    (high, under), (low, over) = (unreached(op, x, inside, sign) for sign in (1, -1))
    if not (idle := high | low).any() or holds_fills(op, x):
        return None
    answer = op.const(_outcome(node, x, 0, thresholds) & idle)
    if idle.all():
        answer = keeping(op, answer, x)
    else:
        held = op.const(np.where(idle, 0, thresholds), like=x)
        asked = op.like(node, *(x if side is x else held for side in operands(node)))
        answer = op.Or(answer, op.And(op.const(~idle), asked))
    return op.expand(checked(op, checked(op, answer, under), over), shape(result(node)))


def _outcome(node: Node, x: Value, element: float, thresholds: Array) -> Array:
    """The comparison's result if x held that element."""
    sides = (element, thresholds) if node.inputs[0] is x else (thresholds, element)
    return np.asarray(COMPARISONS[node.op_type](*sides))


def _visible(op: Builder, hidden: Value, like: Value, axis: int) -> Value:
    dims = list(shape(op.with_rank(hidden, rank(like))))
    dims[axis] = shape(like)[axis]
    return op.expand(op.Not(hidden), dims)


def _first_visible(op: Builder, scores: Value, visible: Value, axis: int) -> Value:
    first = op.Equal(
        op.ArgMax(op.cast(visible, DataType.FLOAT), axis=axis), positions_along(op, axis, scores)
    )
    return op.ReduceSum(_only(op, scores, first), [axis])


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
