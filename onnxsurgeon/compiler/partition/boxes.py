"""A box is some positions on each axis of a tensor. Computing a box takes a box of each operand."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxsurgeon.compiler.ir.operations import broadcast_box
from onnxsurgeon.compiler.ir.program import FREE, Array, Box, Shape, Tensor, compact
from onnxsurgeon.encoding import Encoding


def whole(shape: Shape) -> Box:
    return tuple(map(np.arange, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    return math.prod(map(len, box))


def union(a: Box, b: Box) -> Box:
    return tuple(x if x is y else np.union1d(x, y) for x, y in zip(a, b))


def elements_in(array: Array, box: Box) -> Array:
    """An array that broadcasts stays as small. A run of positions gives a view, so weights are not copied."""
    for axis, kept in enumerate(broadcast_box(box, array.shape)):
        is_run = kept[-1] - kept[0] + 1 == len(kept)
        array = array[*[slice(None)] * axis, slice(kept[0], kept[-1] + 1) if is_run else kept]
    return array


def positions(box: Box, shape: Shape) -> Array:
    """Of its elements in the flattened tensor."""
    offsets = (kept * math.prod(shape[axis + 1 :]) for axis, kept in enumerate(box))
    return np.asarray(functools.reduce(np.add.outer, offsets, np.zeros((), np.int64)))


def windows(length: int, count: int) -> list[Array]:
    """At most so many. The last overlaps its neighbour, so that it has the others' shape."""
    width = math.ceil(length / count)
    return [np.arange(width) + min(first, length - width) for first in range(0, length, width)]


def cut(shape: Shape, axis: int, count: int) -> Iterator[Box]:
    """About so many boxes of one shape. The other axes are cut only where this one is too short."""
    by_axis = {}
    for own in sorted(range(len(shape)), key=lambda other: other != axis):
        by_axis[own] = windows(shape[own], count)
        count = math.ceil(count / shape[own])
    return itertools.product(*(by_axis[own] for own in range(len(shape))))


def cut_counts(most: int) -> Iterator[int]:
    """Those that are worth trying: 1 to 8, and then 12, 16, 24, 32 and so on."""
    large = (factor << doublings for doublings in itertools.count(2) for factor in (3, 4))
    yield from itertools.takewhile(lambda count: count < most, itertools.chain(range(1, 9), large))
    yield most


def source_boxes(operand: Tensor, box: Box) -> Iterator[tuple[Tensor, Box]]:
    """Of the computed tensors that these elements come from."""
    if operand.op not in FREE:
        yield operand, box
    elif operand.op == "take":
        for source, _, found in origins(operand, box):
            if source.op not in FREE:
                on_each_axis = np.unravel_index(found, source.shape) if source.shape else ()
                yield source, tuple(np.flatnonzero(np.bincount(along)) for along in on_each_axis)


def origins(take: Tensor, box: Box) -> Iterator[tuple[Tensor, Array, Array]]:
    """For each operand that fills some of the box: where in the box, and from which of its own positions."""
    taken, first = elements_in(take.stored, box).astype(np.int64), 0
    for source in take.operands:
        if (is_own := (first <= taken) & (taken < first + source.size)).any():
            yield source, is_own, taken[is_own] - first
        first += source.size


def cropped(tensor: Tensor, box: Box, operands: list[Tensor]) -> Tensor:
    """With the bounds of the whole, so that all boxes of one shape get the same gates."""
    data, encoding = None if tensor.data is None else elements_in(tensor.data, box), tensor.encoding
    if encoding is not None:
        scale, zero = (compact(elements_in(x, box)) for x in (encoding.scale, encoding.zero))
        encoding = Encoding(scale, zero, encoding.order_of)
    return replace(tensor, operands=tuple(operands), shape=shape_of(box), data=data, encoding=encoding)
