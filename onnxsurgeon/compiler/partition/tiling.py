"""Cuts large products and long tables into tiles of one shape, so that their parts can share a key."""

import bisect
import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.gadgets import MOST_ZEROS
from onnxsurgeon.compiler.constraints.noise import padding_of
from onnxsurgeon.compiler.constraints.packing import Packing, packing_of
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import FREE, Array, Box, Program, Tensor, numbered
from onnxsurgeon.compiler.partition.boxes import cropped, cut_counts, positions, windows

OWN_PART_COLUMNS = 7  # that a layer must fill, for that to outweigh the cost of one more part
SUM_SLOTS = 3  # beyond its terms: for the bias, the copy and its zero
MORE_TILES = 1.35  # times as many, if they divide the columns: what follows can then be cut alike
HEAD = 64  # columns, in most models


class Tiling:
    """`program` computes the same as the one given. Each of its `tiles` is to have a part to itself."""

    def __init__(self, whole: Program, gauge: CostModel) -> None:
        self._ints, self._gauge = ProgramBuilder(), gauge
        self.tiles: set[Tensor] = set()
        new: dict[Tensor, Tensor] = {}
        for tensor in whole.tensors:
            self._ints.origin, operands = tensor.origin, [new[x] for x in tensor.operands]
            if tensor.op == "take":
                new[tensor] = self._ints.take(operands, tensor.elements)
            else:
                new[tensor] = self._tiled(replace(tensor, operands=tuple(operands)))
        inputs, outputs = ([new[x] for x in tensors] for tensors in (whole.inputs, whole.outputs))
        self.program = self._ints.program(inputs, outputs, [new[x] for x in new if x.op not in FREE])

    def _tiled(self, tensor: Tensor) -> Tensor:
        gauge = self._gauge
        if (
            tensor.op == "lookup"
            and tensor.operands[0].shape[0] + padding_of(tensor.operands[0]) >= gauge.rows
        ):
            return self._by_entries(*tensor.operands)
        if tensor.op == "linear":
            load = gauge.load(tensor) + ResourceEstimate(links=gauge.columns(tensor.operands[0].size) + 1)
            if load.size > OWN_PART_COLUMNS * gauge.rows or not gauge.fits(load):
                return self._by_sums(tensor)
        return self._ints.append(tensor)

    def _by_sums(self, layer: Tensor) -> Tensor:
        """Its products go to parts of their own, which need no lookup. Other parts unpack their sums."""
        ints, packing = self._ints, packing_of(layer)
        boxes: list[Box] = list(itertools.product(*self._windows(layer, packing)))
        operands = (map(self._window, layer.operands, operand_boxes(layer, box)) for box in boxes)
        sums = [ints.sums(x, weights, bias, packing.bits) for x, weights, bias in operands]
        self.tiles.update(sums)
        taken, unpacked = np.zeros(layer.shape, np.int64), list[Tensor]()
        for box, tile in zip(boxes, sums):
            taken[np.ix_(*box)] = numbered(tile.shape, len(unpacked) * tile.size)
            unpacked.append(ints.append(replace(cropped(layer, box, [tile]), op="shift")))
        return ints.take(unpacked, taken)

    def _windows(self, layer: Tensor, packing: Packing) -> tuple[list[Array], list[Array]]:
        """Down and across, for the least time. Only tiles that read the same rows are sure to share a key."""
        gauge, (rows, columns), terms = self._gauge, layer.shape, layer.operands[0].shape[1]
        unpacking = gauge.load(self._unpacking_of_one_cell(layer, packing))

        def load(height: int, cells: int) -> ResourceEstimate:
            links = gauge.columns(height * terms) + gauge.columns(height * cells)
            return ResourceEstimate(
                height * cells * (terms + SUM_SLOTS), constants=cells * (terms + 1), links=links
            )

        def overflows(height: int, cells: int) -> bool:
            sums = height * cells
            unpacked = (
                unpacking.scaled(sums, 1) + gauge.sending(sums * packing.lanes) + ResourceEstimate(links=1)
            )
            fit = gauge.fits(load(height, cells)) and gauge.fits(unpacked)
            return not fit or sums >= min(MOST_ZEROS, gauge.rows / 2)

        grids = [(math.inf, rows, math.ceil(columns / packing.lanes))]
        for down in cut_counts(rows):
            height, widths = math.ceil(rows / down), range(1, packing.shape(layer.shape)[1] + 1)
            if cells := bisect.bisect(widths, False, key=functools.partial(overflows, height)):
                across = _dividing(columns, math.ceil(len(widths) / cells))
                tile = load(height, math.ceil(columns / across / packing.lanes))
                grids.append((down * gauge.seconds(tile, across), down, across))
        _, down, across = min(grids)
        return windows(rows, down), windows(columns, across)

    @staticmethod
    def _unpacking_of_one_cell(layer: Tensor, packing: Packing) -> Tensor:
        sums = replace(layer, op="sums", shape=(1, packing.lanes), shift=packing.bits)
        return replace(layer, op="shift", shape=sums.shape, operands=(sums,))

    def _by_entries(self, table: Tensor, index: Tensor) -> Tensor:
        """Every block of entries is looked up, whatever the index. One that does not hold it gives a row of zeros."""
        ints, entries = self._ints, table.shape[0]
        height = math.ceil(entries / math.ceil(entries / (self._gauge.longest - padding_of(table))))
        index = ints.within(index, 0, entries - 1)
        zeros, found = ints.expand(ints.constant(0), (1, *table.shape[1:])), []
        for first in range(0, entries, height):
            local = ints.plus(index, -first)
            inside = ints.sub(ints.is_not_negative(local), ints.is_not_negative(ints.plus(local, -height)))
            block = self._after(zeros, table, np.arange(first, first + height) % entries)
            operands = block, ints.mul(inside, ints.plus(local, 1))
            found.append(ints.make("lookup", operands, index.shape + table.shape[1:], block.low, block.high))
            if self._gauge.fits(
                self._gauge.load(found[-1]) + self._gauge.sending(found[-1].size) + ResourceEstimate(links=1)
            ):
                self.tiles.add(found[-1])
        total = functools.reduce(ints.add, found)
        return ints.within(total, 0, 2 ** table.high.bit_length() - 1) if table.low >= 0 else total

    def _after(self, zeros: Tensor, table: Tensor, entries: Array) -> Tensor:
        if table.op == "constant":  # which may be too large to number
            return self._ints.constant(np.concatenate([zeros.stored, table.stored[entries]]))
        return self._ints.join([zeros, self._ints.take([table], numbered(table.shape)[entries])], 0)

    def _window(self, x: Tensor, box: Box) -> Tensor:
        if x.op == "constant":
            return self._ints.append(cropped(x, box, []))
        return self._ints.take([x], positions(box, x.shape))


def _dividing(columns: int, least: int) -> int:
    """Of the counts that divide them, that with the most even width, as heads have."""
    counts = [count for count in range(least, int(least * MORE_TILES) + 1) if columns % count == 0]
    return max(counts, key=lambda count: math.gcd(columns // count, HEAD), default=least)
