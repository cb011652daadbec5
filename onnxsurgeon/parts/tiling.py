"""Cuts each tensor that is too much for one part into tiles of one shape, so that their parts can share a key."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxsurgeon.integer.program import Array, Encoding, Ints, Program, Tensor, compact, numbered
from onnxsurgeon.parts.assembly import Assembly
from onnxsurgeon.parts.gadgets import MOST_ZEROS
from onnxsurgeon.parts.gates import SUPPLIED
from onnxsurgeon.parts.packing import cell_count, packing_of
from onnxsurgeon.parts.schedule import terms_of

FREE = ("constant", "take")
COMMITTED_CELL = 0.3  # of a slot, which has three cells and their selectors
WITHOUT_LOOKUPS = 1.7  # times as many slots fit in the same memory
OWN_PART_COLUMNS = 7  # that a layer must fill, for that to outweigh the cost of one more part
UNPACKING_SLOTS = 10  # per sum, at most


class _Whole(Exception):
    """A tensor cannot be cut. It may still fit in a part of its own."""


def sources(tensor: Tensor) -> list[Tensor]:
    """The computed tensors that its elements come from."""
    return [x for x in (tensor.operands if tensor.op == "take" else [tensor]) if x.op not in FREE]


def reads(tensor: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(source for x in tensor.operands for source in sources(x)))


def load_of(tensor: Tensor, limb: int) -> float:
    """About what it adds to a part, in slots, apart from what it reads."""
    assembly = Assembly(limb, [tensor])
    for x in reads(tensor):
        assembly.place(x, assembly.receive(cell_count(x)))
    assembly.build()
    load = float(assembly.gadgets.range_slots)
    for gate in assembly.gadgets.gates:
        if gate.kind not in SUPPLIED:
            load += math.prod(gate.shape) * terms_of(gate) + (
                len(gate.operands[0]) if gate.kind == "lookup" else 0
            )
        elif gate.kind != "received":
            load += COMMITTED_CELL * math.prod(gate.shape)
    return load


class Tiling:
    """`program` computes the same as the one given. Loads are cut down to `capacity`, and tables to fewer than `rows`."""

    def __init__(self, whole: Program, limb: int, capacity: float, rows: int) -> None:
        self._ints, self._limb, self._capacity, self._rows = Ints(), limb, capacity, rows
        self.loads: dict[Tensor, float] = {}
        self.tiles: set[Tensor] = set()
        new: dict[Tensor, Tensor] = {}
        for tensor in whole.tensors:
            self._ints.origin, operands = tensor.origin, [new[x] for x in tensor.operands]
            if tensor.op == "take":
                new[tensor] = self._ints.take(operands, tensor.elements)
            else:
                new[tensor] = self._fitted(replace(tensor, operands=tuple(operands)))
        self.outputs = [piece for y in whole.outputs for piece in self._pieces(new[y])]
        inputs, outputs = ([new[x] for x in tensors] for tensors in (whole.inputs, whole.outputs))
        self.program = self._ints.program(inputs, outputs, [*new.values(), *self.outputs])

    def _pieces(self, output: Tensor) -> Iterator[Tensor]:
        step = min(self._rows - 4, int(self._capacity / 2))
        for first in range(0, output.size, step):
            yield self._ints.take([output], np.arange(first, min(first + step, output.size)))

    def _fitted(self, tensor: Tensor, is_tile: bool = False) -> Tensor:
        if tensor.op == "lookup" and tensor.operands[0].shape[0] >= self._rows:
            return self._by_entries(*tensor.operands)
        load = 0 if tensor.op in FREE else load_of(tensor, self._limb)
        if tensor.op == "linear" and load > min(OWN_PART_COLUMNS * self._rows, self._capacity):
            return self._by_sums(tensor)
        if load > self._capacity:
            with suppress(_Whole):
                return self._tiled(tensor, math.ceil(load / self._capacity))
        return self._kept(tensor, load, is_tile)

    def _kept(self, tensor: Tensor, load: float, is_tile: bool) -> Tensor:
        made = self._ints.adopt(tensor)
        self.loads[made] = load
        if is_tile:
            self.tiles.add(made)
        return made

    def _by_sums(self, layer: Tensor) -> Tensor:
        """Its products go to parts of their own, which need no lookup. Other parts unpack their sums."""
        ints, packing, (x, weights, bias) = self._ints, packing_of(layer), layer.operands
        rows, groups = packing.shape(layer.shape)
        room, unpacking = WITHOUT_LOOKUPS * self._capacity, UNPACKING_SLOTS * packing.lanes
        height = _even_share(rows, min(room / (2 * x.shape[1]), self._capacity / unpacking))
        most = min(room / ((height + COMMITTED_CELL) * x.shape[1]), self._capacity / (unpacking * height))
        width = min(
            _even_share(groups, min(most, min(MOST_ZEROS, self._rows / 2) / height)) * packing.lanes,
            layer.shape[1],
        )
        places = list(itertools.product(_windows(rows, height), _windows(layer.shape[1], width)))
        sums = []
        for down, across in places:
            addend = self._window(self._window(bias, -1, across), -2, down)
            tile = ints.sums(
                self._window(x, -2, down), self._window(weights, -1, across), addend, packing.bits
            )
            sums.append(self._kept(tile, room, is_tile=True))
        positions, tiles = np.zeros(layer.shape, np.int64), list[Tensor]()
        for (down, across), tile in zip(places, sums):
            positions[np.ix_(down, across)] = numbered(tile.shape, len(tiles) * tile.size)
            encoding = _moved(layer, operator.itemgetter(np.ix_(down, across)))
            y = ints.shift(tile, layer.shift, layer.width, encoding=encoding)
            tiles.append(self._kept(y, load_of(y, self._limb), is_tile=False))
        return ints.take(tiles, positions)

    def _tiled(self, tensor: Tensor, count: int) -> Tensor:
        ints, operands = self._ints, tensor.operands
        match tensor.op:
            case "input":
                raise _Whole
            case "lookup" if len(operands[0].shape) == 2 and tensor.shape[-1] > 8:
                return self._along(tensor, -1, count, _columns)
            case "matmul":
                axis = next((axis for axis, length in enumerate(tensor.shape) if length > 1), 0)
                return self._along(tensor, axis - len(tensor.shape), count, _blocks)
        # Otherwise its elements, or its rows, are independent.
        inner = operands[0].shape[-1:] if tensor.op in ("sum", "maximum") else ()
        if tensor.op == "lookup":
            flat = [operands[0], ints.reshape(operands[1], (-1,))]
            shape = flat[1].shape + operands[0].shape[1:]
        else:
            flat = [
                ints.reshape(x if inner else ints.expand(x, tensor.shape), (-1, *inner)) for x in operands
            ]
            shape = (tensor.size, 1) if inner else (tensor.size,)
        encoding = _moved(tensor, lambda x: x.reshape(shape))
        flattened = replace(tensor, operands=tuple(flat), shape=shape, encoding=encoding)
        return ints.reshape(self._along(flattened, 0, count, _elements), tensor.shape)

    def _along(self, tensor: Tensor, axis: int, count: int, axes_of: "AxesOf") -> Tensor:
        ints, length = self._ints, tensor.shape[axis]
        if length == 1:
            raise _Whole
        width, pieces = math.ceil(length / min(count, length)), []
        for first, kept in zip(range(0, length, width), _windows(length, width)):
            operands = [
                x if own is None else self._window(x, own, kept)
                for x, own in zip(tensor.operands, axes_of(tensor, axis))
            ]
            shape = numbered(tensor.shape).take(kept, axis).shape
            encoding = _moved(tensor, functools.partial(np.take, indices=kept, axis=axis))
            tile = self._fitted(
                replace(tensor, operands=tuple(operands), shape=shape, encoding=encoding), count > 2
            )
            pieces.append(self._taken(tile, axis, np.flatnonzero(kept >= first)))
        return ints.join(pieces, axis)

    def _by_entries(self, table: Tensor, index: Tensor) -> Tensor:
        """Every block of entries is looked up, whatever the index. One that does not hold it gives a row of zeros."""
        ints, entries = self._ints, table.shape[0]
        height = math.ceil(entries / math.ceil(entries / (self._rows - 4)))
        index = self._fitted(ints.within(index, 0, entries - 1))
        zeros, found = ints.expand(ints.constant(0), (1, *table.shape[1:])), []
        for first in range(0, entries, height):
            local = ints.plus(index, -first)
            inside = ints.sub(ints.is_not_negative(local), ints.is_not_negative(ints.plus(local, -height)))
            block = ints.join([zeros, self._taken(table, 0, np.arange(first, first + height) % entries)], 0)
            lookup = Tensor(
                "lookup",
                (block, ints.mul(inside, ints.plus(local, 1))),
                index.shape + table.shape[1:],
                block.low,
                block.high,
                ints.origin,
            )
            found.append(self._fitted(lookup, is_tile=True))
        total = functools.reduce(ints.add, found)
        return (
            self._fitted(ints.within(total, 0, 2 ** table.high.bit_length() - 1)) if table.low >= 0 else total
        )

    def _window(self, x: Tensor, axis: int, kept: Array) -> Tensor:
        """An operand that is broadcast along the axis stays whole."""
        return x if len(x.shape) < -axis or x.shape[axis] == 1 else self._taken(x, axis, kept)

    def _taken(self, x: Tensor, axis: int, kept: Array) -> Tensor:
        if x.op == "constant":
            return self._ints.constant(x.stored.take(kept, axis))
        return self._ints.take([x], numbered(x.shape).take(kept, axis))


# For each operand, the axis that goes with the result's, if it has one.
AxesOf = Callable[[Tensor, int], list[int | None]]


def _columns(tensor: Tensor, axis: int) -> list[int | None]:
    return [-1, None]


def _blocks(tensor: Tensor, axis: int) -> list[int | None]:
    return [None if axis == -1 else axis, None if axis == -2 else axis]


def _elements(tensor: Tensor, axis: int) -> list[int | None]:
    return [None, 0] if tensor.op == "lookup" else [0] * len(tensor.operands)


def _windows(length: int, width: int) -> list[Array]:
    """The last overlaps its neighbour, so that it has the others' shape."""
    return [np.arange(width) + min(first, length - width) for first in range(0, length, width)]


def _even_share(length: int, most: float) -> int:
    return math.ceil(length / math.ceil(length / max(int(most), 1)))


def _moved(tensor: Tensor, move: Callable[[Array], Array]) -> Encoding | None:
    if tensor.encoding is None:
        return None
    parts = tensor.encoding.scale, tensor.encoding.zero
    scale, zero = (compact(move(np.broadcast_to(x, tensor.shape))) for x in parts)
    return Encoding(scale, zero, tensor.encoding.order_of)
