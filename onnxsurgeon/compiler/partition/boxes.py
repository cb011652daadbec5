"""Arithmetic on boxes. A box selects elements of a tensor by listing some positions on each of its axes."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import broadcast_box
from onnxsurgeon.compiler.ir.program import FREE, Array, Box, Shape, Tensor, compact

# The search for segments asks for the same boxes of a take many times, and a convolution's has millions of positions.
_SOURCE_BOXES = WeakKeyDictionary[Tensor, dict[tuple[bytes, ...], list[tuple[Tensor, Box]]]]()


def shape_of(box: Box) -> Shape:
    """Return the shape of a tensor that holds just this box."""
    return tuple(map(len, box))


def size_of(box: Box) -> int:
    """Return the number of elements in a box."""
    return math.prod(map(len, box))


def union(a: Box, b: Box) -> Box:
    """Return the smallest box that holds both."""
    return tuple(x if x is y else np.union1d(x, y) for x, y in zip(a, b))


def elements_in(array: Array, box: Box) -> Array:
    """Crop an array to a box, except on axes that broadcast. Consecutive positions give a view, and not a copy."""
    for axis, kept in enumerate(broadcast_box(box, array.shape)):
        is_run = kept[-1] - kept[0] + 1 == len(kept)
        array = array[*[slice(None)] * axis, slice(kept[0], kept[-1] + 1) if is_run else kept]
    return array


def positions(box: Box, shape: Shape) -> Array:
    """Return where each element of the box lies in the flattened tensor."""
    offsets = (kept * math.prod(shape[axis + 1 :]) for axis, kept in enumerate(box))
    return np.asarray(functools.reduce(np.add.outer, offsets, np.zeros((), np.int64)))


def windows(length: int, count: int) -> list[Array]:
    """Cover an axis with at most `count` windows of one width. The last may overlap its neighbour."""
    width = math.ceil(length / count)
    return [np.arange(width) + min(first, length - width) for first in range(0, length, width)]


def cut(shape: Shape, axis: int, count: int) -> Iterator[Box]:
    """Cover a tensor with about `count` boxes of one shape. Other axes are cut only if this one is too short."""
    by_axis = {}
    for own in sorted(range(len(shape)), key=lambda other: other != axis):
        by_axis[own] = windows(shape[own], count)
        count = math.ceil(count / shape[own])
    return itertools.product(*(by_axis[own] for own in range(len(shape))))


def cut_counts(most: int) -> Iterator[int]:
    """Yield the numbers of pieces that are worth trying: 1 to 8, then 12, 16, 24, 32 and so on, and last `most`."""
    large = (factor << doublings for doublings in itertools.count(2) for factor in (3, 4))
    yield from itertools.takewhile(lambda count: count < most, itertools.chain(range(1, 9), large))
    yield most


def source_boxes(operand: Tensor, box: Box) -> list[tuple[Tensor, Box]]:
    """Return each computed tensor that this box of an operand comes from, with the box of it that is read."""
    if operand.op != "take":
        return [] if operand.op in FREE else [(operand, box)]
    known = _SOURCE_BOXES.setdefault(operand, {})
    if (key := tuple(kept.tobytes() for kept in box)) not in known:
        known[key] = list(_boxes_taken(operand, box))
    return known[key]


def _boxes_taken(take: Tensor, box: Box) -> Iterator[tuple[Tensor, Box]]:
    starts = np.cumsum([0, *(x.size for x in take.operands)])
    is_read = np.zeros(starts[-1], bool)
    is_read[elements_in(take.stored, box).astype(np.intp)] = True
    for at in np.flatnonzero(np.logical_or.reduceat(is_read, starts[:-1])):
        if (source := take.operands[at]).op not in FREE:
            own, kept = is_read[starts[at] : starts[at + 1]], []
            for length in source.shape:  # Each axis in turn is read off, and then merged away.
                rows = own.reshape(length, -1)
                kept.append(np.flatnonzero(rows.any(1)))
                own = np.asarray(rows[kept[-1]].any(0))
            yield source, tuple(kept)


def origins(take: Tensor, box: Box) -> Iterator[tuple[Tensor, Array, Array]]:
    """Yield each operand that fills some of a box of a take, a mask of where, and the positions that it supplies."""
    taken = elements_in(take.stored, box).astype(np.int64)
    first = 0
    for source in take.operands:
        if (is_own := (first <= taken) & (taken < first + source.size)).any():
            yield source, is_own, taken[is_own] - first
        first += source.size


def cropped(tensor: Tensor, box: Box, operands: list[Tensor]) -> Tensor:
    """Return the operation that computes one box. It keeps the bounds of the whole, so equal boxes get equal gates."""
    data = None if tensor.data is None else elements_in(tensor.data, box)
    if (encoding := tensor.encoding) is not None:
        scale, zero = (compact(elements_in(x, box)) for x in (encoding.scale, encoding.zero))
        encoding = replace(encoding, scale=scale, zero=zero)
    return replace(tensor, operands=tuple(operands), shape=shape_of(box), data=data, encoding=encoding)


def window(builder: ProgramBuilder, x: Tensor, box: Box) -> Tensor:
    """Add a tensor that holds one box of `x`. A constant is not deduplicated, so that chance cannot change a wiring."""
    if x.op == "constant":
        return builder.append(cropped(x, box, []))
    return builder.take([x], positions(box, x.shape))


def joined(builder: ProgramBuilder, pieces: list[tuple[Tensor, Box]], shape: Shape) -> Tensor:
    """Add a take that puts a tensor together from pieces, each of which holds the box that it is paired with."""
    held = np.concatenate([positions(box, shape).ravel() for _, box in pieces])
    taken = np.full(math.prod(shape), -1)
    taken[held] = np.arange(len(held))
    assert taken.min() >= 0, "an element that no piece computes would go unchecked"
    return builder.take([x for x, _ in pieces], taken.reshape(shape))
