"""Moves constant factors into weights, where they cost nothing, without making the weights too small."""

import math
from collections.abc import Callable

import numpy as np

from onnxsurgeon.rulekit import (
    REFERENCE_SCALE,
    Array,
    Builder,
    Node,
    Value,
    array,
    attribute,
    axis_of,
    halvings,
    is_constant,
    is_float,
    is_tied,
    made_by,
    magnitude,
    operands,
    optional,
    rank,
    readers,
    result,
    shape,
    size,
)

from .patterns import permutation, selection, with_constant

MOST_HALVINGS = 14  # with more, a rescale's remainder outgrows ezkl's default range checks
HEALTHY_WEIGHT = 0.25
DEPTH = 16
SMALL = 2**16  # elements of a constant that is cheap to copy
ONE, ZERO = np.array(1.0), np.array(0.0)


def times(op: Builder, x: Value, factor: Array) -> Value:
    """x * factor. A small factor is split into a power of two, which is exact, and a rest near 1."""
    factor = compact(factor)
    if (factor == 1).all():
        return x
    shift = shift_for(factor)
    if shift == 0 or (factor.size == 1 and factor.item() == 2.0**-shift):
        return op.Mul(x, op.const(factor, like=x))
    return op.Mul(halved(op, x, shift), op.const(factor * 2.0**shift, like=x))


def shift_for(factor: Array) -> int:
    """By how many bits to raise a factor so that fixed point resolves it. The raised factor needs no more."""
    sizes = np.abs(factor[factor != 0].astype(np.float64))
    if not sizes.size or not np.isfinite(sizes).all():
        return 0
    steps = sizes * 2**REFERENCE_SCALE
    coarse = np.abs(steps - steps.round()).max() > steps.max() / 512
    wanted = max(math.ceil(-math.log2(sizes.max())), 0) if coarse else 0
    if steps.min() < 0.5 and (lift := 6 - math.log2(steps.min())) <= wanted + MOST_HALVINGS + 6:
        wanted = max(wanted, math.ceil(lift))
    return min(wanted, MOST_HALVINGS)


def halved(op: Builder, x: Value, shift: int) -> Value:
    earlier = made_by(x, "Mul")
    if (
        earlier is not None
        and (pair := with_constant(earlier))
        and 0 < (more := halvings(earlier)) <= MOST_HALVINGS - shift
    ):
        x, shift = op.reshape(pair[0], shape(x)), shift + more
    return op.times(x, 2.0**-shift)


def weighted(op: Builder, product: Node, x: Value, factor: Array, bias: Value | None = None) -> Value | None:
    """The MatMul or Conv on x, with its weights times the factor. Powers of two stay outside if that keeps digits."""
    weights = operands(product)[1]
    if not is_constant(weights) or is_tied(weights):
        return None
    typical = float(np.sqrt(np.mean(np.square(factor, dtype=np.float64)))) or 1.0
    wanted = min(1 / typical, HEALTHY_WEIGHT / (typical * magnitude(weights)))
    shift = min(max(round(math.log2(wanted)), 0), MOST_HALVINGS) if typical < 0.7 else 0
    raised = compact(factor * 2.0**shift)
    new_weights = weights if (raised == 1).all() else op.Mul(weights, op.const(raised, like=weights))
    return op.like(product, halved(op, x, shift), new_weights, bias)


def compact(factor: Array) -> Array:
    """With size 1 on each axis along which it does not vary, and no such axes in front."""
    factor = np.asarray(factor)
    for axis in range(factor.ndim):
        if (factor == (first := factor.take([0], axis))).all():
            factor = first
    while factor.ndim and factor.shape[0] == 1:
        factor = factor[0]
    return np.asarray(factor)


def varying_axes(factor: Array, x: Value) -> set[int]:
    return {rank(x) - factor.ndim + axis for axis, length in enumerate(factor.shape) if length > 1}


def moved(factor: Array, x: Value, move: Callable[[Array], Array]) -> Array:
    """A factor that broadcasts over x, after x's elements have moved."""
    return factor if factor.ndim == 0 else compact(move(np.broadcast_to(factor, shape(x))))


class Upstream:
    """Computes `value * factor` by changing constants among the nodes that make the value."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self._known: dict[tuple[Value, tuple[int, ...], bytes], Value | None] = {}

    def scaled(self, value: Value, factor: Array, depth: int = DEPTH) -> Value | None:
        key = value, factor.shape, factor.tobytes()
        if key not in self._known:
            self._known[key] = self._scaled(value, factor, depth)
        return self._known[key]

    def exclusive(self, value: Value, factor: Array, depth: int = DEPTH) -> Value | None:
        """The same, but not for a value that is also needed as it is."""
        kinds = {reader.op_type for reader in readers(value)}
        rejoins = "Slice" in kinds and kinds <= {"Mul", "Slice"}  # as in a rotary embedding
        if not is_constant(value) and (value.is_graph_output() or (len(readers(value)) > 1 and not rejoins)):
            return None
        return self.scaled(value, factor, depth)

    def _scaled(self, value: Value, factor: Array, depth: int) -> Value | None:
        op, node = self._op, value.producer()
        if is_constant(value):
            grows = math.prod(np.broadcast_shapes(shape(value), factor.shape)) > max(size(value), SMALL)
            return None if grows or is_tied(value) else op.Mul(value, op.const(factor, like=value))
        if node is None or depth == 0 or not is_float(value):
            return None
        values = operands(node)
        x, axes = values[0], varying_axes(factor, value)

        def through(operand: Value, inner: Array = factor) -> Value | None:
            return self.exclusive(operand, inner, depth - 1)

        def rebuilt(inner: Array = factor) -> Value | None:
            return (first := through(x, inner)) and op.like(node, first, *values[1:])

        match node.op_type:
            case "Mul" if pair := with_constant(node):
                merged = compact(array(pair[1]).astype(np.float64) * factor)
                return through(pair[0], merged) or times(op, pair[0], merged)
            case "Mul" if x is not values[1]:
                if first := through(x):
                    return op.Mul(first, values[1])
                return (second := through(values[1])) and op.Mul(x, second)
            case "Add" | "Sub":
                first = through(x)
                return first and (second := through(values[1])) and op.like(node, first, second)
            case "MatMul" if is_constant(values[1]) and axes <= {rank(value) - 1}:
                return weighted(op, node, x, factor)
            case "MatMul" if not axes and not any(map(is_constant, values)):
                return rebuilt() or ((second := through(values[1])) and op.MatMul(x, second))
            case "Conv" if axes <= {1} and all(map(is_constant, values[1:])):
                bias = op.Mul(values[2], op.const(factor.ravel(), like=x)) if len(values) > 2 else None
                return weighted(op, node, x, factor.reshape(-1, *[1] * (rank(x) - 1)), bias)
            case "Reshape" | "Transpose" if np.broadcast_shapes(shape(value), factor.shape) != shape(value):
                return None  # the factor varies along an axis that the value gets only by broadcasting
            case "Reshape":
                return rebuilt(moved(factor, value, lambda f: f.reshape(shape(x))))
            case "Transpose":
                return rebuilt(moved(factor, value, lambda f: f.transpose(np.argsort(permutation(node)))))
            case "Concat" if axis_of(node) not in axes:
                parts = [through(part) for part in values]
                return op.like(node, *parts) if all(parts) else None
            case "Neg":
                return rebuilt()
            case "Relu" | "LeakyRelu" if (factor > 0).all():
                return rebuilt()
            case "Slice" | "Gather" if (kept := selection(node)) and kept.axis not in axes:
                return rebuilt()
            case "Gather" if (
                is_constant(x)
                and axis_of(node) == 0
                and factor.ndim < rank(x)
                and np.abs(factor).min() >= 0.5
            ):
                return rebuilt()
        return None


class Downstream:
    """Given old = new * gain + offset, finds replacements through which the nodes after `old` read `new`."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self.swaps: dict[Value, Value] = {}

    def absorb(
        self, old: Value, new: Value, gain: Array, offset: Array, skip: Node | None = None, depth: int = DEPTH
    ) -> None:
        op = self._op
        if (gain == 1).all() and not offset.any():
            self.swaps[old] = new
            return
        steps = [self._step(node, old, new, gain, offset) for node in readers(old) if node is not skip]
        if old.is_graph_output() or depth == 0 or None in steps:
            y = times(op, new, gain)
            self.swaps[old] = op.Add(y, op.const(offset, like=y)) if offset.any() else y
            return
        for step in filter(None, steps):
            self.absorb(*step, depth=depth - 1)

    def _step(
        self, node: Node, old: Value, new: Value, gain: Array, offset: Array
    ) -> tuple[Value, Value, Array, Array] | None:
        """The same relation, for the node's result."""
        op, values, y = self._op, operands(node), result(node)
        others = [value for value in values if value is not old]
        axes = varying_axes(gain, old) | varying_axes(offset, old)
        if len(others) != len(values) - 1:
            return None

        def passed(move: Callable[[Array], Array]) -> tuple[Value, Value, Array, Array]:
            return y, op.like(node, new, *others), moved(gain, old, move), moved(offset, old, move)

        match node.op_type:
            case "Add" if is_constant(others[0]) and shape(y) == shape(old) and size(others[0]) <= SMALL:
                return y, new, gain, compact(offset + array(others[0]))
            case "Mul" if is_constant(others[0]) and shape(y) == shape(old) and size(others[0]) <= SMALL:
                return y, new, compact(gain * array(others[0])), compact(offset * array(others[0]))
            case "Mul" if not offset.any():
                return y, op.Mul(new, others[0]), gain, offset
            case "Reshape":
                return passed(lambda f: f.reshape(shape(y)))
            case "Transpose":
                return passed(lambda f: f.transpose(permutation(node)))
            case "Slice" | "Gather" if kept := selection(node):
                return passed(lambda f: f.take(kept.positions, kept.axis))
            case "MatMul" if (
                values[0] is old and is_constant(weights := values[1]) and axes <= {rank(old) - 1}
            ):
                if rank(weights) != 2 or (product := weighted(op, node, new, gain.reshape(-1, 1))) is None:
                    return None
                return y, product, ONE, self._offset_after(weights, offset)
            case "MatMul" if not axes and not offset.any() and not is_constant(others[0]):
                other = Upstream(op).exclusive(others[0], gain)
                pair = [new, other or others[0]]
                return (
                    y,
                    op.MatMul(*(pair if values[0] is old else pair[::-1])),
                    ONE if other else gain,
                    offset,
                )
            case "Conv" if (
                values[0] is old and axes <= {1} and not offset.any() and attribute(node, "group", 1) == 1
            ):
                product = weighted(op, node, new, gain.reshape(-1, *[1] * (rank(old) - 2)), optional(node, 2))
                return (y, product, ONE, ZERO) if product else None
        return None

    def _offset_after(self, weights: Value, offset: Array) -> Array:
        if not offset.any():
            return ZERO
        row = self._op.const(np.broadcast_to(offset, (1, shape(weights)[0])), like=weights)
        return np.asarray(array(self._op.MatMul(row, weights))[0], np.float64)
