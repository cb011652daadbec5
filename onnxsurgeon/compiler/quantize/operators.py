"""Lowers the operators that need no calibration: moves, sums, products, comparisons and lookups.

Each is exact, apart from what `Arithmetic` says of operands whose scales do not divide each other.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.program import Array, Tensor, numbered
from onnxsurgeon.compiler.quantize.fixed import NEGLIGIBLE, Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import Precision
from onnxsurgeon.compiler.quantize.weights import quantized
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.graph import values as graph
from onnxsurgeon.model.graph.evaluate import array, moved
from onnxsurgeon.model.graph.reductions import less_its_maximum, reduced_axes
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import axis_of, is_constant, is_float, operands, result, shape

SIGN_SLOTS = 5  # Finding a sign costs this many slots for each element, which a table for Relu saves.
# A tree's leaves get this many bits, since their sums decide a label and are rounded only once.
LEAF_BITS = 30

# Gives the form, exact or requantized, in which a node reads a value.
Operand = Callable[[Value], Fixed]


class Operators:
    """Adds the integer operations for one node at a time to a program."""

    def __init__(self, arithmetic: Arithmetic, precision: Precision) -> None:
        self._arithmetic, self._builder, self._precision = arithmetic, arithmetic.builder, precision
        # Lookups stay even if unread, since a failed one is how a rule refuses.
        self.checks: list[Tensor] = []

    def lower(self, node: Node, operand: Operand) -> Fixed:
        """Return the result of a node, which reads its operands through `operand`."""
        if node.op_type in ("Gather", "GatherElements") and not is_constant(operands(node)[1]):
            return self._gather(node, operand)
        if has(node, Trait.MOVES):
            return self._arithmetic.moved([operand(operands(node)[0])], lambda a: _move(node, a))
        if has(node, Trait.REDUCES) or node.op_type in ("ArgMax", "ArgMin"):
            return self._reduction(node, operand(operands(node)[0]))
        given = list(map(operand, operands(node)))
        shifted = less_its_maximum(result(node)) if node.op_type == "Sub" else None
        if shifted and list(shifted[1]) == [graph.rank(result(node)) - 1]:
            return self._below_maximum(given[0])
        if node.op_type == "Concat":
            return self._concat(given, axis_of(node))
        if node.op_type == "MatMul":
            return self._arithmetic.matmul(*map(self._in_integers, given))
        return self._arithmetic.expand(self._elementwise(node, given), shape(result(node)))

    def _elementwise(self, node: Node, given: list[Fixed]) -> Fixed:
        arithmetic, x, y = self._arithmetic, given[0], given[-1]
        negative, at_least_0 = functools.partial(arithmetic.affine, factor=-1), arithmetic.is_not_negative
        match node.op_type:
            case "Cast" if is_float(result(node)):
                return x
            case "Cast" | "Floor":  # A rule has already made a Cast round toward 0.
                return arithmetic.floor(x)
            case "Ceil":
                return negative(arithmetic.floor(negative(x)))
            case "Round":  # floor(x/2 + 1/4) - floor(1/4 - x/2) sends a half to the even neighbour.
                halves = (arithmetic.floor(arithmetic.affine(x, side, 0.25)) for side in (0.5, -0.5))
                return arithmetic.subtract(*halves)
            case "Neg":
                return negative(x)
            case "Not":
                return arithmetic.affine(x, -1, 1)
            case "Add":
                return arithmetic.add(x, y)
            case "Sub":
                return arithmetic.subtract(x, y)
            case "Mul" | "And":
                return arithmetic.multiply(x, y)
            case "Or":
                return self._choice(x, arithmetic.constant(np.ones(())), y)
            case "Xor":
                return self._choice(x, arithmetic.affine(y, -1, 1), y)
            case "Where":
                return self._choice(*given)
            case "Relu":
                return self._relu(x)
            case "LeakyRelu":
                slope = graph.attribute(node, "alpha", 0.01)
                return arithmetic.subtract(self._relu(x), arithmetic.affine(self._relu(negative(x)), slope))
            case "Abs":
                return arithmetic.absolute(x)
            case "Sign":
                return Fixed.of(self._builder.add(at_least_0(x), at_least_0(x, strictly=True)), 1, -1)
            case "Max" | "Min":
                x, y = (y, x) if x.is_constant else (x, y)
                side = 1 if node.op_type == "Max" else -1
                if y.is_constant and not y.offset.any():
                    return arithmetic.affine(self._relu(arithmetic.affine(x, side)), side)
                return arithmetic.choose(at_least_0(arithmetic.affine(arithmetic.subtract(x, y), side)), x, y)
            case "Equal":
                gap = arithmetic.subtract(x, y)
                return Fixed.of(self._builder.sub(at_least_0(gap), at_least_0(gap, strictly=True), (0, 1)))
            case _ if has(node, Trait.COMPARES):
                gap = arithmetic.subtract(*(given if node.op_type.startswith("Greater") else given[::-1]))
                return Fixed.of(at_least_0(gap, strictly=not node.op_type.endswith("OrEqual")))
        raise _unknown(node)

    def _below_maximum(self, x: Fixed) -> Fixed:
        """Each element less its row's maximum. The row is aligned only once, or a rounding could bring that above 0."""
        rows = self._arithmetic.ordered(x)
        q = rows.integers
        return Fixed.of(self._builder.sub(self._builder.maximum(q), q, (0, q.high - q.low)), -rows.scale)

    def _choice(self, condition: Fixed, a: Fixed, b: Fixed) -> Fixed:
        if condition.is_constant:
            return self._arithmetic.moved([a, b], lambda x, y: np.asarray(np.where(condition.offset, x, y)))
        return self._arithmetic.choose(self._builder.known(self._arithmetic.whole(condition), 0, 1), a, b)

    def _relu(self, x: Fixed) -> Fixed:
        """A table of one limb serves for range checks too, so it pays for a tensor of any size that fills a limb."""
        limb = self._precision.limb
        worthwhile = min(SIGN_SLOTS * x.integers.size, 2 ** (limb + 1))
        return self._arithmetic.relu(x, max(worthwhile, 2**limb if self._precision.fills_limbs else 0))

    def _concat(self, parts: list[Fixed], axis: int) -> Fixed:
        """A constant part, such as padding, takes its neighbour's scale if it can, so that nothing must be aligned later."""
        like = next((x for x in parts if x.scale.any()), parts[0])
        from_end = axis - len(like.shape)
        varies = any(x.shape[from_end:][:1] > (1,) for x in (like.scale, like.offset) if x.ndim >= -from_end)

        def matched(part: Fixed) -> Fixed:
            if part.scale.any() or varies or not like.scale.all():
                return part
            steps = np.broadcast_to((part.offset - like.offset) / like.scale, part.shape)
            nearest = np.rint(steps).clip(like.integers.low, like.integers.high)
            fits = np.allclose(steps, nearest, rtol=0, atol=NEGLIGIBLE)
            return Fixed(self._builder.constant(nearest), like.scale, like.offset) if fits else part

        return self._arithmetic.moved(list(map(matched, parts)), lambda *arrays: np.concatenate(arrays, axis))

    def _reduction(self, node: Node, x: Fixed) -> Fixed:
        arithmetic, side = self._arithmetic, -1 if node.op_type.endswith("Min") else 1
        axes = reduced_axes(node) if has(node, Trait.REDUCES) else [axis_of(node)]
        count = math.prod(x.shape[axis] for axis in axes)
        rows = arithmetic.moved([x], lambda a: np.moveaxis(a, axes, range(-len(axes), 0)).reshape(-1, count))
        if node.op_type in ("ReduceSum", "ReduceMean"):
            y = arithmetic.affine(arithmetic.sum(rows), 1 / count if node.op_type == "ReduceMean" else 1)
        elif node.op_type in ("ReduceMax", "ReduceMin"):
            rows = arithmetic.ordered(arithmetic.affine(rows, side))
            y = arithmetic.affine(replace(rows, integers=self._maxima(rows.integers)), side)
        elif node.op_type in ("ArgMax", "ArgMin"):
            y = arithmetic.first_largest(arithmetic.affine(rows, side))
        else:
            raise _unknown(node)
        return arithmetic.reshape(y, shape(result(node)))

    def _maxima(self, rows: Tensor) -> Tensor:
        """Gathered rows, such as a pool's windows, are taken in the order of their source, so that both slice alike."""
        builder = self._builder
        if rows.op != "take":
            return builder.maximum(rows)
        order = np.argsort(rows.stored.min(1), kind="stable")
        tops = builder.maximum(builder.take([rows], numbered(rows.shape)[order]))
        return builder.take([tops], np.argsort(order)[:, None])

    def _gather(self, node: Node, operand: Operand) -> Fixed:
        """A Gather at computed positions becomes a lookup.

        Rules have already counted the indices from the front, and for GatherElements have held them to their axis.
        """
        arithmetic, builder = self._arithmetic, self._builder
        (data, indices), axis = operands(node), axis_of(node)
        index = arithmetic.whole(operand(indices))
        if node.op_type == "Gather" and is_constant(data):
            entries = np.moveaxis(array(data), axis, 0).reshape(shape(data)[axis], -1)
            bits = LEAF_BITS if _follows_a_decision(indices) else None
            table = self._stored(entries if entries.shape[1] > 1 else entries.ravel(), bits)
            index = builder.reshape(index, (-1,))
        else:
            whole = arithmetic.reshape(operand(data), (-1,))
            table = self._in_integers(whole) if whole.is_constant else arithmetic.ordered(whole)
            numbers, stride = numbered(shape(data)), math.prod(shape(data)[axis + 1 :])
            if node.op_type == "Gather":
                index, firsts = builder.reshape(index, (-1, 1)), numbers.take(0, axis).ravel()
                if index.low < 0 or index.high >= shape(data)[axis]:
                    index = builder.within(index, 0, shape(data)[axis] - 1)
            else:
                firsts = numbers.take([0], axis)[tuple(slice(length) for length in shape(indices))]
            index = builder.plus(builder.times(index, stride), firsts)
            index = builder.expand(index, np.broadcast_shapes(index.shape, firsts.shape))
        self.checks.append(found := builder.lookup(table.integers, index))
        y = Fixed.of(found, table.scale, table.offset)
        if node.op_type == "GatherElements":
            return y
        others, own = shape(data)[:axis] + shape(data)[axis + 1 :], range(graph.rank(indices))
        places = [axis + i for i in own]
        return arithmetic.moved([y], lambda a: np.moveaxis(a.reshape(shape(indices) + others), own, places))

    def _stored(self, numbers: Array, bits: int | None = None) -> Fixed:
        floats = numbers.astype(np.result_type(numbers.dtype, np.float32), copy=False)
        return quantized(self._builder, floats, bits or self._precision.bits + 1)

    def _in_integers(self, x: Fixed) -> Fixed:
        """A constant holds its numbers in its offset, and a product or a table needs them as integers."""
        return self._stored(np.broadcast_to(x.offset, x.shape)) if x.is_constant else x


@graph.Fact
def _follows_a_decision(x: Value) -> bool:
    """Whether a comparison of floats leads to this value, as it does to the index of a tree's leaf."""
    node = x.producer()
    if node is None or is_constant(x):
        return False
    decides = has(node, Trait.COMPARES) and is_float(operands(node)[0])
    return decides or any(map(_follows_a_decision, operands(node)))


def _move(node: Node, elements: Array) -> Array:
    if (found := moved(node, {operands(node)[0]: elements}, rest=0)) is None:
        raise _unknown(node)
    return found


def _unknown(node: Node) -> CannotFix:
    advice = "Drop the --skip that left it so."
    return CannotFix(f"{graph.describe(node)} has no integer form as it stands.", advice)
