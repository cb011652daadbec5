"""What each operator is in exact integers, where that needs no calibration."""

import functools
import math
from collections.abc import Callable

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.program import Array, Tensor, numbered
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import Precision
from onnxsurgeon.compiler.quantize.weights import quantized
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.graph.evaluate import array, moved
from onnxsurgeon.model.graph.reductions import less_its_maximum, reduced_axes
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    Fact,
    attribute,
    axis_of,
    describe,
    is_constant,
    is_float,
    operands,
    rank,
    result,
    shape,
)

SIGN_SLOTS = 5  # per element, which a table saves
LEAF_BITS = 30  # of a tree's tables, whose sums decide a label and are rounded only once

Operand = Callable[[Value], Fixed]


class Operators:
    def __init__(self, arithmetic: Arithmetic, precision: Precision) -> None:
        self._math, self._ints, self._precision = arithmetic, arithmetic.ints, precision
        self.checks: list[Tensor] = []  # a failed lookup is how a rule refuses an input

    def lower(self, node: Node, operand: Operand) -> Fixed:
        if node.op_type in ("Gather", "GatherElements") and not is_constant(operands(node)[1]):
            return self._gather(node, operand)
        if has(node, Trait.MOVES):
            return self._math.moved([operand(operands(node)[0])], lambda a: _move(node, a))
        if has(node, Trait.REDUCES) or node.op_type in ("ArgMax", "ArgMin"):
            return self._reduction(node, operand(operands(node)[0]))
        given = list(map(operand, operands(node)))
        shifted = less_its_maximum(result(node)) if given[0].scale.ndim or given[0].offset.ndim else None
        if shifted and list(shifted[1]) == [rank(result(node)) - 1]:
            return self._below_maximum(given[0])
        if node.op_type == "Concat":
            return self._concat(given, axis_of(node))
        if node.op_type == "MatMul":
            a, b = (x if x.scale.any() else self._stored(np.broadcast_to(x.offset, x.shape)) for x in given)
            return self._math.matmul(a, b)
        return self._math.expand(self._elementwise(node, given), shape(result(node)))

    def _elementwise(self, node: Node, given: list[Fixed]) -> Fixed:
        math_, x, y = self._math, given[0], given[-1]
        negative = functools.partial(math_.affine, factor=-1)
        match node.op_type:
            case "Cast" if is_float(result(node)):
                return x
            case "Cast" | "Floor":  # a rule has seen to the sign
                return math_.floor(x)
            case "Ceil":
                return negative(math_.floor(negative(x)))
            case "Round":  # a half goes to the even neighbour
                return math_.subtract(*(math_.floor(math_.affine(x, side, 0.25)) for side in (0.5, -0.5)))
            case "Neg":
                return negative(x)
            case "Not":
                return math_.affine(x, -1, 1)
            case "Add":
                return math_.add(x, y)
            case "Sub":
                return math_.subtract(x, y)
            case "Mul" | "And":
                return math_.multiply(x, y)
            case "Or":
                return self._choice(x, math_.constant(np.ones(())), y)
            case "Xor":
                return self._choice(x, math_.affine(y, -1, 1), y)
            case "Where":
                return self._choice(*given)
            case "Relu":
                return self._relu(x)
            case "LeakyRelu":
                slope = attribute(node, "alpha", 0.01)
                return math_.subtract(self._relu(x), math_.affine(self._relu(negative(x)), slope))
            case "Abs":
                return math_.absolute(x)
            case "Sign":
                return Fixed.of(
                    self._ints.add(math_.is_not_negative(x), math_.is_not_negative(x, True)), 1, -1
                )
            case "Max" | "Min":
                x, y = (y, x) if not x.scale.any() else (x, y)
                side = 1 if node.op_type == "Max" else -1
                if not y.scale.any() and not y.offset.any():
                    return math_.affine(self._relu(math_.affine(x, side)), side)
                return math_.choose(math_.is_not_negative(math_.affine(math_.subtract(x, y), side)), x, y)
            case "Equal":
                gap = math_.subtract(x, y)
                return Fixed.of(
                    self._ints.sub(math_.is_not_negative(gap), math_.is_not_negative(gap, True), (0, 1))
                )
            case _ if has(node, Trait.COMPARES):
                gap = math_.subtract(x, y) if node.op_type.startswith("Greater") else math_.subtract(y, x)
                return Fixed.of(math_.is_not_negative(gap, strictly=not node.op_type.endswith("OrEqual")))
        raise _unknown(node)

    def _below_maximum(self, x: Fixed) -> Fixed:
        """Unlike scales and offsets are aligned once, or the difference could be rounded to above 0."""
        rows = self._math.ordered(x)
        gaps = self._ints.sub(rows.ints, self._ints.maximum(rows.ints), (rows.ints.low - rows.ints.high, 0))
        return Fixed.of(gaps, rows.scale)

    def _choice(self, condition: Fixed, a: Fixed, b: Fixed) -> Fixed:
        if condition.scale.any():
            return self._math.choose(self._ints.known(self._math.whole(condition), 0, 1), a, b)
        return self._math.moved([a, b], lambda x, y: np.asarray(np.where(condition.offset != 0, x, y)))

    def _relu(self, x: Fixed) -> Fixed:
        return self._math.relu(x, min(SIGN_SLOTS * x.ints.size, 2 ** (self._precision.limb + 1)))

    def _concat(self, parts: list[Fixed], axis: int) -> Fixed:
        """A constant part, such as padding, takes its neighbour's scale if it can. Then none needs aligning later."""
        like = next((x for x in parts if x.scale.any()), parts[0])

        def matched(part: Fixed) -> Fixed:
            varies = any(
                x.shape[axis - len(like.shape) :][:1] > (1,)
                for x in (like.scale, like.offset)
                if x.ndim >= len(like.shape) - axis
            )
            if part.scale.any() or varies or not like.scale.all():
                return part
            steps = np.broadcast_to((part.offset - like.offset) / like.scale, part.shape)
            if not np.allclose(steps, np.rint(steps).clip(like.ints.low, like.ints.high), rtol=0, atol=1e-9):
                return part
            return Fixed.of(self._ints.constant(np.rint(steps)), like.scale, like.offset)

        return self._math.moved(list(map(matched, parts)), lambda *arrays: np.concatenate(arrays, axis))

    def _reduction(self, node: Node, x: Fixed) -> Fixed:
        math_, axes = self._math, reduced_axes(node) if has(node, Trait.REDUCES) else [axis_of(node)]
        count, side = math.prod(x.shape[axis] for axis in axes), -1 if node.op_type.endswith("Min") else 1
        rows = math_.moved([x], lambda a: np.moveaxis(a, axes, range(-len(axes), 0)).reshape(-1, count))
        if node.op_type in ("ReduceSum", "ReduceMean"):
            y = math_.affine(math_.sum(rows), 1 / count if node.op_type == "ReduceMean" else 1)
        elif node.op_type in ("ReduceMax", "ReduceMin"):
            rows = math_.ordered(math_.affine(rows, side))
            y = math_.affine(Fixed.of(self._ints.maximum(rows.ints), rows.scale, rows.offset), side)
        elif node.op_type in ("ArgMax", "ArgMin"):
            y = self._first_largest(math_.ordered(math_.affine(rows, side)).ints)
        else:
            raise _unknown(node)
        return math_.moved([y], lambda a: a.reshape(shape(result(node))))

    def _first_largest(self, rows: Tensor) -> Fixed:
        """Its place goes into the low bits of each entry, counting down, so that the maximum carries it."""
        ints, last = self._ints, rows.shape[-1] - 1
        bits = last.bit_length()
        top = ints.maximum(ints.plus(ints.times(rows, 2**bits), np.arange(last, -1, -1)))
        place = ints.sub(top, ints.times(ints.floor(top, bits), 2**bits), (0, last))
        return Fixed.of(place, -1, last)

    def _gather(self, node: Node, operand: Operand) -> Fixed:
        """Rules have counted the indices from the front. For GatherElements they have held them to their axis."""
        math_, ints, (data, indices), axis = self._math, self._ints, operands(node), axis_of(node)
        index = math_.whole(operand(indices))
        if node.op_type == "Gather" and is_constant(data):
            entries = np.moveaxis(array(data), axis, 0).reshape(shape(data)[axis], -1)
            bits = LEAF_BITS if _follows_a_decision(indices) else None
            table = self._stored(entries if entries.shape[1] > 1 else entries.ravel(), bits)
            index = ints.reshape(index, (-1,))
        else:
            whole = math_.moved([operand(data)], lambda a: a.reshape(-1))
            table = (
                math_.ordered(whole)
                if whole.scale.any()
                else self._stored(np.broadcast_to(whole.offset, whole.shape))
            )
            numbers, stride = numbered(shape(data)), math.prod(shape(data)[axis + 1 :])
            if node.op_type == "Gather":
                index, firsts = ints.reshape(index, (-1, 1)), numbers.take(0, axis).ravel()
                if index.low < 0 or index.high >= shape(data)[axis]:
                    index = ints.within(index, 0, shape(data)[axis] - 1)
            else:
                firsts = numbers.take([0], axis)[tuple(slice(length) for length in shape(indices))]
            index = ints.plus(ints.times(index, stride), firsts)
            index = ints.expand(index, np.broadcast_shapes(index.shape, firsts.shape))
        self.checks.append(found := ints.lookup(table.ints, index))
        y = Fixed.of(found, table.scale, table.offset)
        if node.op_type == "GatherElements":
            return y
        others, own = shape(data)[:axis] + shape(data)[axis + 1 :], range(rank(indices))
        return math_.moved(
            [y], lambda a: np.moveaxis(a.reshape(shape(indices) + others), own, [axis + i for i in own])
        )

    def _stored(self, numbers: Array, bits: int | None = None) -> Fixed:
        return quantized(
            self._ints,
            numbers.astype(np.result_type(numbers.dtype, np.float32), copy=False),
            bits or self._precision.bits + 1,
        )


@Fact
def _follows_a_decision(x: Value) -> bool:
    node = x.producer()
    if node is None or is_constant(x):
        return False
    return (has(node, Trait.COMPARES) and is_float(operands(node)[0])) or any(
        map(_follows_a_decision, operands(node))
    )


def _move(node: Node, elements: Array) -> Array:
    if (found := moved(node, {operands(node)[0]: elements}, rest=0)) is None:
        raise _unknown(node)
    return found


def _unknown(node: Node) -> CannotFix:
    return CannotFix(
        f"{describe(node)} has no integer form as it stands.", "Drop the --skip that left it so."
    )
