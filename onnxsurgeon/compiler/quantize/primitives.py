"""Spells a static graph in the few operators that are lowered, so that calibration sees the result of every step."""

import functools
import math

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon.compiler.quantize.bound_products import bound_product_as_matmul
from onnxsurgeon.model.analysis.ranges import interval
from onnxsurgeon.model.graph import values
from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.evaluate import array, scalar
from onnxsurgeon.model.graph.values import (
    attribute,
    axis_of,
    is_constant,
    operands,
    rank,
    result,
    shape,
    size,
)
from onnxsurgeon.surgery.engine.rewrite import Rewriter
from onnxsurgeon.surgery.engine.rule import Purpose, Replacement, rule

RANKED = "ranked"  # marks the scores of a TopK, with the name of its node
primitive = functools.partial(rule, example="")


def spell_in_primitives(graph: ir.Graph, pool: Pool) -> None:
    """Apply the rules of this module until none fires."""
    rules = [
        bound_product_as_matmul,
        softmax,
        convolution,
        channels_last,
        einsum,
        weights_on_the_right,
        repeated_rows_once,
        zero_padding,
        whole_power,
        top_k,
        scatter,
        unguarded,
    ]
    Rewriter(rules, pool).run(graph, up_to=Purpose.NEEDED)


@primitive("Softmax")
def softmax(node: Node, op: Builder) -> Replacement:
    """Spell a softmax as exp(x - max x) times the reciprocal of the sum. Every exponent is then at most 0."""
    x, axes = operands(node)[0], [axis_of(node, -1)]
    weights = op.Exp(op.Sub(x, op.ReduceMax(x, axes)))
    return op.Mul(weights, op.Reciprocal(op.ReduceSum(weights, axes)))


@primitive("Conv")
def convolution(node: Node, op: Builder) -> Replacement:
    """Spell a convolution as a product of gathered windows with the kernels, one for each group.

    The rule plain-conv has already removed any dilation.
    """
    x, weights, bias = operands(node)[0], operands(node)[1], values.optional(node, 2)
    batch, filters, *spatial = shape(result(node))
    kernel, groups = shape(weights)[2:], attribute(node, "group", 1)
    pads = np.reshape(attribute(node, "pads", [0, 0] * len(kernel)), (2, -1)).T
    # Each pixel is a row of channels, and one further row of zeros stands for all padding.
    pixels = op.reshape(_with_channels_last(x) or op.move_axis(x, 1, -1), [-1, shape(x)[1]])
    count, depth = shape(pixels)[0], shape(weights)[1]
    places = np.pad(np.arange(count).reshape(batch, *shape(x)[2:]), [(0, 0), *pads], constant_values=count)
    windows = np.lib.stride_tricks.sliding_window_view(places, kernel, tuple(range(1, places.ndim)))
    taps = windows[:, *(slice(None, None, stride) for stride in attribute(node, "strides"))]
    pixels = _padded(op, pixels, 0, 0, int(pads.any()))
    kernels, products = op.reshape(weights, [groups, filters // groups, depth, -1]), []
    for group in range(groups):
        own = op.take(pixels, 1, range(group * depth, (group + 1) * depth))
        rows = op.reshape(op.take(own, 0, taps), [batch * math.prod(spatial), -1])
        matrix = op.reshape(op.transpose(op.pick(kernels, 0, group), [2, 1, 0]), [-1, filters // groups])
        own_bias = bias and op.pick(op.reshape(bias, [groups, -1]), 0, group)
        products.append(op.plus(op.MatMul(rows, matrix), own_bias))
    return op.move_axis(op.reshape(op.concat(products, 1), [batch, *spatial, filters]), -1, 1)


@primitive("Add", "Relu")
def channels_last(node: Node, op: Builder) -> Replacement:
    """Add and rectify a convolution's result before its channels move to the front.

    Calibration takes the last axis for the channels, so only then can each filter keep a scale of its own.
    """
    given, dims = operands(node), shape(result(node))
    sources = list(map(_with_channels_last, given))
    if not any(sources) or any(is_constant(x) or shape(x) != dims for x in given):
        return None
    moved = (source or op.move_axis(x, 1, -1) for x, source in zip(given, sources))
    return op.move_axis(op.like(node, *moved), -1, 1)


def _with_channels_last(x: Value) -> Value | None:
    """The tensor that x was made from by moving its last axis to the second place, if there is one."""
    move = values.made_by(x, "Transpose")
    is_such = move and list(attribute(move, "perm", [])) == [0, rank(x) - 1, *range(1, rank(x) - 1)]
    return operands(move)[0] if move and is_such and rank(x) > 2 else None


@primitive("Pad")
def zero_padding(node: Node, op: Builder) -> Replacement:
    """Spell padding as a Concat with zeros. A rule has already turned every other mode into this one."""
    x, axes = operands(node)[0], values.optional(node, 3)
    pads = array(operands(node)[1]).reshape(2, -1).T
    for axis, (before, after) in zip(array(axes) if axes else range(rank(x)), pads):
        x = _padded(op, x, axis, before, after)
    return x


def _padded(op: Builder, x: Value, axis: int, before: int, after: int) -> Value:
    def zeros(count: int) -> Value:
        return op.const(np.zeros(np.where(np.arange(rank(x)) == axis % rank(x), count, shape(x))), like=x)

    return op.concat([zeros(before), x, zeros(after)], axis)


@primitive("Einsum")
def einsum(node: Node, op: Builder) -> Replacement:
    """Spell an Einsum as batched MatMuls, from left to right.

    The rule plain-einsum has left each letter once in a term, and in no term alone unless it is kept.
    """
    left, kept = attribute(node, "equation").replace(" ", "").split("->")
    (term, y), *others = pairs = list(zip(left.split(","), operands(node)))
    lengths = {letter: n for letters, x in pairs for letter, n in zip(letters, shape(x))}

    def grouped(x: Value, letters: str, *groups: list[str]) -> Value:
        ordered = op.transpose(x, [letters.index(letter) for group in groups for letter in group])
        return op.reshape(ordered, [math.prod(lengths[letter] for letter in group) for group in groups])

    for at, (other, x) in enumerate(others):
        later = kept + "".join(letters for letters, _ in others[at + 1 :])
        batch = [letter for letter in term if letter in other and letter in later]
        summed = [letter for letter in term if letter in other and letter not in later]
        rows, columns = [c for c in term if c not in other], [c for c in other if c not in term]
        y = op.MatMul(grouped(y, term, batch, rows, summed), grouped(x, other, batch, summed, columns))
        term = "".join(batch + rows + columns)
        y = op.reshape(y, [lengths[letter] for letter in term])
    return op.transpose(y, [term.index(letter) for letter in kept])


@primitive("MatMul")
def weights_on_the_right(node: Node, op: Builder) -> Replacement:
    """Transpose a product whose weights are on the left, since a linear layer takes them on the right."""
    a, b = operands(node)
    if is_constant(a) and size(a) == math.prod(shape(a)[-2:]):
        return op.move_axis(op.MatMul(op.move_axis(b, -1, -2), op.move_axis(a, -1, -2)), -1, -2)
    return None


@primitive("MatMul")
def repeated_rows_once(node: Node, op: Builder) -> Replacement:
    """Multiply before rows are repeated, as they are in a file that an earlier release fixed."""
    a, b = operands(node)
    gather = values.made_by(a, "Gather")
    if gather is None or axis_of(gather) != rank(a) - 2 or rank(b) < 2:
        return None
    rows, indices = operands(gather)
    if not is_constant(indices) or rank(indices) != 1 or size(indices) <= shape(rows)[-2]:
        return None
    return op.take(op.MatMul(rows, b), -2, array(indices))


@primitive("Pow")
def whole_power(node: Node, op: Builder) -> Replacement:
    """Spell a whole power as products, each of which may be rounded. A rule has already seen to exponents below 2."""
    x, exponent = operands(node)[0], scalar(operands(node)[1])
    if exponent is None or not exponent.is_integer() or exponent < 1:
        return None
    return functools.reduce(op.Mul, [x] * int(exponent))


@primitive("TopK")
def top_k(node: Node, op: Builder) -> Replacement:
    """Spell a TopK by ranks. An entry's rank is the number of entries that come before it."""
    axis = axis_of(node, -1)
    x = op.move_axis(operands(node)[0], axis, -1)
    length, x.meta[RANKED] = shape(x)[-1], values.describe(node)
    column, row = op.reshape(x, [-1, length, 1]), op.reshape(x, [-1, 1, length])
    pair = (row, column) if attribute(node, "largest", 1) else (column, row)
    is_earlier = op.const(np.tri(length, k=-1, dtype=bool))
    comparisons = op.GreaterOrEqual(*pair), op.Greater(*pair)
    is_ahead = op.Where(is_earlier, *(op.cast(compared, DataType.INT64) for compared in comparisons))
    places = op.Equal(op.ReduceSum(is_ahead, [2]), np.arange(shape(result(node))[axis]))
    chosen = op.ReduceSum(op.Mul(column, op.cast(places, x)), [1])
    return [op.move_axis(op.reshape(chosen, [*shape(x)[:-1], -1]), -1, axis), None]


@primitive("ScatterElements")
def scatter(node: Node, op: Builder) -> Replacement:
    """Spell a scatter as one choice for each update in turn, so that the last of several to one place stays."""
    (x, indices, updates), axis = operands(node), axis_of(node)
    positions = op.const(np.indices(shape(x))[axis], like=indices)
    for other, (length, whole) in enumerate(zip(shape(indices), shape(x))):
        if other != axis:  # an index of -1 meets no position
            indices = op.Sub(_padded(op, op.Add(indices, 1), other, 0, whole - length), 1)
            updates = _padded(op, updates, other, 0, whole - length)
    for turn in range(shape(indices)[axis]):
        x = op.Where(op.Equal(op.take(indices, axis, [turn]), positions), op.take(updates, axis, [turn]), x)
    return x


@primitive("Log", "Pow")
def unguarded(node: Node, op: Builder) -> Replacement:
    """Drop the test that an argument such as x + 1e-10 is above 0.

    A rule adds that test because ezkl would round the epsilon away. Here the epsilon goes into the function's table.
    """
    choice, *others = operands(node)
    if (guard := values.made_by(choice, "Where")) is None:
        return None
    condition, x, _ = operands(guard)
    test = values.made_by(condition, "Greater", "GreaterOrEqual")
    is_guard = test and test.inputs[0] is x and scalar(test.inputs[1]) == 0 and shape(x) == shape(choice)
    return op.like(node, x, *others) if is_guard and interval(x).low > 0 else None
