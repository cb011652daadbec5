"""Constant factors folded away. In ezkl one costs as much per element as a whole MatMul."""

from collections.abc import Callable

import numpy as np

from onnxsurgeon.rulekit import (
    Array,
    Builder,
    Node,
    Purpose,
    Replacement,
    Value,
    array,
    halvings,
    is_constant,
    is_float,
    is_tied,
    made_by,
    operands,
    rank,
    readers,
    result,
    rule,
    shape,
    size,
)

from .._shared.absorbing import SMALL, ZERO, Downstream, Upstream, compact
from .._shared.patterns import mean_axes, with_constant


def _constant_factor(node: Node) -> tuple[Value, Array] | None:
    pair = with_constant(node)
    if (
        pair is None
        or not is_float(pair[0])
        or size(pair[1]) > SMALL
        or shape(pair[0]) != shape(result(node))
    ):
        return None
    return pair[0], compact(array(pair[1]).astype(np.float64))


@rule(
    "Mul",
    purpose=Purpose.COST,
    example="""(float[2,2] x) => (y) <float[2,2] w = {1, -2, 0.5, 3}, float[2] b = {1, -1}, float[2] gain = {0.3, 1.5}> {
        product = MatMul(x, w)
        biased = Add(product, b)
        y = Mul(biased, gain)
    }""",
    near_misses=[
        {"Mul(biased, gain)": "Mul(biased, x)"},
        {"Add(product, b)": "Relu(product)", "0.3": "-0.3"},
    ],
)
def fold_factor_backward(node: Node, op: Builder) -> Replacement:
    """Put a factor into the weights that made its operand, through biases, reshapes, transposes and slices."""
    if (found := _constant_factor(node)) is None:
        return None
    return Upstream(op).exclusive(*found)


@rule(
    "Mul",
    purpose=Purpose.COST,
    example="""(float[2,2] x) => (y) <float[2] gain = {0.3, 1.5}, float[2] b = {1, -1}, float[2,2] w = {1, -2, 0.5, 3}> {
        scaled = Mul(x, gain)
        biased = Add(scaled, b)
        y = MatMul(biased, w)
    }""",
    near_misses=[
        {"Mul(x, gain)": "Mul(x, x)"},
        {"float[2] gain": "float[2,1] gain"},  # a factor per row
    ],
)
def fold_factor_forward(node: Node, op: Builder) -> Replacement:
    """Put a factor, and a bias after it, into the weights that read the result, as with a norm's gain."""
    if (found := _constant_factor(node)) is None:
        return None
    downstream = Downstream(op)
    downstream.absorb(result(node), *found, ZERO)
    return downstream.swaps


@rule(
    "Mul",
    purpose=Purpose.COST,
    example="""(float[2,2] x) => (y) <float[2,2] up = {1, -2, 0.5, 3}, float[2,2] down = {2, 1, -1, 0.5}, float c = {1.702}> {
        h = MatMul(x, up)
        steeper = Mul(h, c)
        gate = Sigmoid(steeper)
        gated = Mul(h, gate)
        y = MatMul(gated, down)
    }""",
    near_misses=[
        {"MatMul(x, up)": "Tanh(x)"},
        {"1.702": "9"},
        {"float c = {1.702}": "float[2] c = {1.702, 0.6}"},
        {"Mul(h, gate)": "Mul(x, gate)", "MatMul(x, up)": "Tanh(x)"},
        {"(y)": "(y, h)"},
    ],
)
def fold_gate_factor(node: Node, op: Builder) -> Replacement:
    """Turn x * f(c * x), as in GELU, into h * f(h): c goes into the weights before, and 1/c into those after."""
    if (found := _constant_factor(node)) is None:
        return None
    x, factor = found
    if factor.ndim or not 1 / 8 < abs(factor) < 8 or len(readers(x)) < 2 or x.is_graph_output():
        return None
    if (scaled := Upstream(op).scaled(x, factor)) is None:
        return None
    downstream = Downstream(op)
    downstream.absorb(x, scaled, np.asarray(1 / factor), ZERO, skip=node)
    return {**downstream.swaps, result(node): scaled}


@rule(
    "Mul",
    purpose=Purpose.COST,
    example="""(float[2,8] x, float[2,1] total) => (y) <float eighth = {0.125}> {
        mean = Mul(total, eighth)
        y = Sub(x, mean)
    }""",
    near_misses=[
        {"0.125": "0.3"},
        {"Mul(total, eighth)": "Mul(total, total)"},
    ],
)
def rescale_before_broadcast(node: Node, op: Builder) -> Replacement:
    """A power of two puts its rescale off to each node that reads it. Have it now, on the small tensor."""
    shift, pair = halvings(node), with_constant(node)
    return op.Mul(op.Mul(pair[0], 2.0 ** -(shift + 1)), 2) if pair and shift else None


@rule(
    "Add",
    purpose=Purpose.COST,
    example="""(float[2,2] x) => (y) <float[2] a = {1, -1}, float b = {0.5}> {
        once = Add(x, a)
        y = Add(once, b)
    }""",
    near_misses=[
        {"Add(once, b)": "Add(once, x)"},
        {"float": "int64", "0.5": "3"},
        {"float b = {0.5}": "float[2,1] b = {0.5, 2}"},
        {
            "[2,2]": "[65537]",
            "float[2] a = {1, -1}": "float first = {0}, float end = {65537}, float step = {1}",
            "once =": "a = Range(first, end, step) once =",
        },
    ],
)
def merge_biases(node: Node, op: Builder) -> Replacement:
    """Add two constants to each other first."""
    outer = with_constant(node)
    inner = outer and with_constant(made_by(outer[0], "Add"))
    if (
        outer is None
        or inner is None
        or not is_float(outer[1])
        or max(size(outer[1]), size(inner[1])) > SMALL
    ):
        return None
    total = op.Add(inner[1], outer[1])
    return op.Add(inner[0], total) if size(total) <= max(size(outer[1]), size(inner[1])) else None


@rule(
    "Sub",
    purpose=Purpose.COST,
    example="""(float[2,2] x) => (y) <float[2,3] w = {1, -2, 0.5, 3, 0, 1}, float[3] gain = {1, 0.5, 2}> {
        h = MatMul(x, w)
        y = LayerNormalization(h, gain)
    }""",
    near_misses=[
        {
            "y = LayerNormalization(h, gain)": "mean = ReduceMean(h, axes) y = Sub(h, mean)",
            "float[3] gain = {1, 0.5, 2}": "int64[1] axes = {0}",
        },
    ],
)
def fold_centring(node: Node, op: Builder) -> Replacement:
    """Subtract a norm's mean from the weights that made its input.

    Along a residual stream this serves all the norms at once. A term without weights of its own,
    such as a tied embedding, is centred where it joins.
    """
    known: dict[Value, Value] = {}

    def centred(x: Value, depth: int = 8) -> Value:
        if x not in known:
            known[x] = (
                _centred_through_weights(op, x, lambda y: centred(y, depth - 1))
                if depth
                else _less_mean(op, x)
            )
        return known[x]

    swaps, stream = {}, [operands(node)[0]] if _is_centring(node) else []
    for x in stream:  # it grows as residual additions are found
        for reader in readers(x):
            if _is_centring(reader) and reader.inputs[0] is x:
                swaps[result(reader)] = centred(x)
            elif (
                reader.op_type == "Add" and shape(result(reader)) == shape(x) and result(reader) not in stream
            ):
                stream.append(result(reader))
    return swaps


def _is_centring(node: Node) -> bool:
    return node.op_type == "Sub" and mean_axes(*operands(node)) == [rank(result(node)) - 1]


def _centred_through_weights(op: Builder, x: Value, centred: Callable[[Value], Value]) -> Value:
    node = made_by(x, "Add", "MatMul", "Reshape")
    values = operands(node) if node else []
    if (
        node is not None
        and node.op_type == "Add"
        and all(shape(term)[-1:] == shape(x)[-1:] for term in values)
    ):
        return op.Add(*map(centred, values))
    if node is not None and node.op_type == "Reshape" and shape(values[0])[-1:] == shape(x)[-1:]:
        return op.reshape(centred(values[0]), shape(x))
    if node is not None and node.op_type == "MatMul" and is_constant(values[1]) and not is_tied(values[1]):
        return op.MatMul(values[0], _less_mean(op, values[1]))
    return _less_mean(op, x)


def _less_mean(op: Builder, x: Value) -> Value:
    if is_constant(x):
        return op.Sub(x, op.ReduceMean(x, [-1]))
    # In two factors, as `rescale-before-broadcast` would leave it, so that its true cost is weighed.
    shift = shape(x)[-1].bit_length()
    return op.Sub(x, op.Mul(op.Mul(op.ReduceSum(x, [rank(x) - 1]), 2.0**-shift), 2**shift / shape(x)[-1]))
