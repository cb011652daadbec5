"""Bounds on every element that onnxruntime can compute for a value. Rules may rely on them.

They rest on two assumptions: float inputs without a seed are finite, and so are stored weights.
"""

from collections.abc import Callable, Iterable, Mapping
from math import inf

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.model.analysis.interval import ANYTHING, EITHER, NOT_NEGATIVE, ZERO, Interval, number_type
from onnxsurgeon.model.analysis.transfer import image
from onnxsurgeon.model.graph.reductions import less_its_maximum
from onnxsurgeon.model.graph.traits import Trait, has, having
from onnxsurgeon.model.graph.values import (
    FACTS,
    Fact,
    attribute,
    axis_of,
    dtype,
    forget_facts,
    is_constant,
    is_float,
    is_integer,
    is_large,
    operands,
    result,
    shape,
    size,
    upstream,
)

__all__ = ["Interval", "circuit_interval", "interval", "intervals", "seed", "unwrapped"]

Known = Callable[[Value], Interval]

SEED = "seeded interval"
BRANCH_DEPTH = 2  # how many steps of a Where's branch are worked out again under its condition
ROUNDS_TO_ZERO = 2.0**-4  # a smaller number may, at the lowest scale
WHOLE_DOUBLES = 2**53
RESHAPES, COMPARISONS = having(Trait.RESHAPES), having(Trait.COMPARES)


@Fact
def interval(value: Value) -> Interval:
    """Bound every element of the value, as onnxruntime computes it."""
    return _derived(value, interval)


@Fact
def circuit_interval(value: Value) -> Interval:
    """Bound every element of the value in a circuit, where no step overflows or gives NaN, and small numbers
    may round to 0.
    """
    bounds = _derived(value, circuit_interval)
    if not is_float(value):
        return bounds
    if (node := _source(value, "Reciprocal")) and circuit_interval(operands(node)[0]).low >= 0:
        bounds &= NOT_NEGATIVE  # fixed point has no negative zero
    finite = number_type(dtype(value)).finite
    low, high = (min(max(end, finite.low), finite.high) for end in (bounds.low, bounds.high))
    return Interval(
        0 if 0 < low < ROUNDS_TO_ZERO else low, 0 if 0 < -high < ROUNDS_TO_ZERO else high, bounds.whole
    )


def seed(value: Value, bounds: Interval) -> None:
    """State the bounds of a graph input, which the analysis then assumes."""
    if value.producer() is not None or is_constant(value):
        raise ValueError(f"{value.name} is not an input")
    value.meta[SEED] = _assumed(value, bounds)
    value.meta.pop(FACTS, None)
    forget_facts(value.consumers())


def intervals(outputs: Iterable[Value], seeds: Mapping[Value, Interval]) -> dict[Value, Interval]:
    """The intervals of the outputs and of all that they come from, if the seeds held. Nothing is cached."""
    outputs = list(outputs)
    found = {value: _assumed(value, bounds) for value, bounds in seeds.items()}
    steps = [value for node in upstream(outputs) for value in (*operands(node), *node.outputs)]
    for value in steps + outputs:
        if value not in found:
            found[value] = _derived(value, found.__getitem__)
    return found


def unwrapped(node: Node) -> Interval:
    """The exact result of an integer operator, before it wraps. An end that is not known is infinite."""
    exact = _exact(node, interval)
    return exact.rounded(int) if not exact.nan else Interval(-inf, inf, True)


def _assumed(value: Value, bounds: Interval) -> Interval:
    kind = number_type(dtype(value))
    possible = kind.holding(ANYTHING)
    low, high = max(bounds.low, possible.low), min(bounds.high, possible.high)
    if not low <= high or (held := kind.holding(possible & bounds)).low > held.high:
        raise ValueError(f"no element of {value.name} can lie in {bounds}")
    return held


def _derived(value: Value, known: Known) -> Interval:
    kind, node = number_type(dtype(value)), value.producer()
    if value.const_value is not None:
        return _stored(value)
    if node is None:
        return value.meta.get(SEED, kind.finite)  # type: ignore[no-any-return]
    if value is result(node) or has(node, Trait.MOVES):  # a deferred constant too, so that none is computed
        return _held(node, _exact(node, known))
    if node.op_type == "TopK" and not node.domain:
        return Interval(0, shape(operands(node)[0])[axis_of(node, -1)] - 1, True)
    return kind.holding(ANYTHING)


def _stored(value: Value) -> Interval:
    kind = number_type(dtype(value))
    if kind.finite == ANYTHING or (is_float(value) and is_large(value)):
        return kind.finite
    if not size(value):
        return kind.holding(ZERO)
    elements = value.const_value.numpy()  # type: ignore[union-attr]
    if not is_float(value):
        return Interval(int(elements.min()), int(elements.max()), True)
    numbers = elements[~np.isnan(elements)].astype(np.float64)
    if not numbers.size:
        return ANYTHING
    whole = bool((np.floor(numbers) == numbers).all())
    return Interval(float(numbers.min()), float(numbers.max()), whole, numbers.size < elements.size)


def _held(node: Node, exact: Interval) -> Interval:
    if exact.peak > WHOLE_DOUBLES and is_integer(result(node)) and _may_use_doubles(node):
        exact = ANYTHING
    return number_type(dtype(result(node))).holding(exact)


def _may_use_doubles(node: Node) -> bool:
    """onnxruntime takes integers through doubles in these."""
    if has(node, Trait.REDUCES):
        return node.op_type not in ("ReduceMax", "ReduceMin")
    return node.op_type == "Pow" or bool(attribute(node, "fmod"))


def _exact(node: Node, known: Known) -> Interval:
    """The operator's image, and what follows from its operands being related."""
    if node.domain:
        return ANYTHING
    values = operands(node)
    given = [known(value) for value in values]
    match node.op_type:
        case "Mul" if _bare(values[0]) is _bare(values[1]):
            return given[0].squared()
        case "Einsum" if len(values) == 2 and values[0] is values[1] and _has_equal_terms(node):
            return image(node, given) & NOT_NEGATIVE
        case "Sub" if not given[0].nan and _reads_alike(values[0]) and less_its_maximum(result(node)):
            return image(node, given) & -NOT_NEGATIVE
        case "Where" if given[0] == EITHER:
            return _branch(values[1], values[0], True, known) | _branch(values[2], values[0], False, known)
    return image(node, given)


def _has_equal_terms(einsum: Node) -> bool:
    first, second = attribute(einsum, "equation").replace(" ", "").partition("->")[0].split(",")
    return bool(first == second)


def _source(value: Value, *op_types: str) -> Node | None:
    node = value.producer()
    return node if node is not None and node.op_type in op_types and not node.domain else None


def _bare(value: Value) -> Value:
    """Without the reshapes that leave it as it was."""
    earlier = value
    while node := _source(earlier, *RESHAPES):
        earlier = operands(node)[0]
        if shape(earlier) == shape(value):
            value = earlier
    return value


def _reads_alike(value: Value) -> bool:
    """onnxruntime may round a float16 for one reader, and pass it to another as a float32."""
    return dtype(value) not in (DataType.FLOAT16, DataType.BFLOAT16)


def _branch(branch: Value, condition: Value, holds: bool, known: Known) -> Interval:
    """The elements of a Where's branch at the places where the condition holds, or where it fails."""
    while negation := _source(_bare(condition), "Not"):
        condition = operands(negation)[0]
        holds = not holds
    test = _source(_bare(condition), *COMPARISONS)
    if test is None or not _reads_alike(operands(test)[0]):
        return known(branch)
    narrowed, ordered = _implied(test, holds, known)

    def narrow(value: Value, depth: int) -> Interval:
        node = _bare(value).producer()
        if _bare(value) in narrowed:
            return known(value) & narrowed[_bare(value)]
        if not depth or node is None or not has(node, Trait.ELEMENTWISE) or node.op_type == "Where":
            return known(value)
        exact = _exact(node, lambda operand: narrow(operand, depth - 1))
        if node.op_type == "Sub" and tuple(map(_bare, operands(node))) == ordered:
            exact &= NOT_NEGATIVE
        return known(value) & _held(node, exact)

    return narrow(branch, BRANCH_DEPTH)


def _implied(test: Node, holds: bool, known: Known) -> tuple[dict[Value, Interval], tuple[Value, ...]]:
    """What a comparison's outcome says of its operands, and the two with the greater first if it orders them."""
    lesser, greater = operands(test)
    if test.op_type.startswith("Greater") == holds:
        lesser, greater = greater, lesser
    a, b = known(lesser), known(greater)
    if holds:  # no comparison with a NaN does
        a, b = Interval(a.low, a.high, a.whole), Interval(b.low, b.high, b.whole)
    if test.op_type == "Equal":
        a, b = (a & b, b & a) if holds else (_other_than(a, b), _other_than(b, a))
        return {_bare(lesser): a, _bare(greater): b}, ()
    is_strict = test.op_type.endswith("OrEqual") != holds
    gap = 1 if is_strict and a.whole and b.whole else 0
    below = a if b.nan else a & ANYTHING.between(-inf, b.high - gap)
    above = b if a.nan else b & ANYTHING.between(a.low + gap, inf)
    return {_bare(lesser): below, _bare(greater): above}, (_bare(greater), _bare(lesser))


def _other_than(x: Interval, excluded: Interval) -> Interval:
    if not (x.whole and x.low < x.high and excluded.finite and excluded.low == excluded.high):
        return x
    return x.between(
        x.low + 1 if x.low == excluded.low else x.low, x.high - 1 if x.high == excluded.low else x.high
    )
