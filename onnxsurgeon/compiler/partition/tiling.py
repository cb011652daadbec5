"""The tiling pass: it cuts large layers and long tables into tiles of equal size, whose parts can share a key."""

import bisect
import functools
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from onnxsurgeon.compiler.constraints.cost import ROWS_FOR_ZEROS, CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.gadgets import MOST_ZEROS
from onnxsurgeon.compiler.constraints.noise import padding_of
from onnxsurgeon.compiler.constraints.packing import packing_of
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import FREE, Program, Tensor, numbered
from onnxsurgeon.compiler.partition.boxes import cropped, cut_counts, joined, window, windows

# A layer that fills more columns saves more in a part without lookups than that part costs.
OWN_PART_COLUMNS = 7
# What a packed sum takes beyond its terms: for the bias, the copy that is sent, and the copy's check.
SUM_SLOTS = 3
MORE_TILES = 1.35  # This many times the fewest tiles are accepted, if they divide a layer's columns evenly.
HEAD_WIDTH = 64  # The columns of an attention head, in most models.


@dataclass(frozen=True)
class CutProgram(Program):
    """A program in which some groups of tensors, the tiles and the slices, are each to have a part to themselves."""

    groups: list[list[Tensor]]  # Each is in the program's order.


def tile(program: Program, model: CostModel) -> CutProgram:
    """Cut each large layer, and each lookup in a table that is longer than a column, into tiles.

    Requires: a program that has not been cut.
    Ensures: the result gives the same outputs and refuses the same inputs. Each of its groups is one tile.
    """
    builder = ProgramBuilder()
    tiles: list[Tensor] = []
    new: dict[Tensor, Tensor] = {}
    for old in program.tensors:
        builder.origin = old.origin
        x = replace(old, operands=tuple(new[y] for y in old.operands))
        if x.op == "take":
            new[old] = builder.take(x.operands, x.elements)
        elif x.op == "lookup" and x.operands[0].shape[0] + _beside_table(x) >= model.rows:
            new[old] = _tile_lookup(builder, x, model, tiles)
        elif x.op == "linear" and not x.is_challenged and _is_large(x, model):
            new[old] = _tile_layer(builder, x, model, tiles)
        else:
            new[old] = builder.append(x)
    inputs, outputs = ([new[x] for x in tensors] for tensors in (program.inputs, program.outputs))
    record = {bits: new[x] for bits, x in program.record.items()}
    tiled = builder.program(inputs, outputs, [new[x] for x in new if x.op not in FREE], record)
    return CutProgram(**vars(tiled), groups=[[x] for x in tiles])


def _beside_table(lookup: Tensor) -> int:
    """The rows that a table leaves for its padding. A folded one is published, together with its challenge."""
    table = lookup.operands[0]
    return table.shape[-1] + ROWS_FOR_ZEROS if lookup.is_challenged else padding_of(table)


def _is_large(layer: Tensor, model: CostModel) -> bool:
    alone = model.computing(layer) + ResourceEstimate(links=model.columns(layer.operands[0].size) + 1)
    return alone.size > OWN_PART_COLUMNS * model.rows or not model.fits(alone)


def _tile_layer(builder: ProgramBuilder, layer: Tensor, model: CostModel, tiles: list[Tensor]) -> Tensor:
    """Compute a layer as a grid of packed sums, which are added to `tiles`, and a shift of each that unpacks it.

    Only the shifts need lookups, and they go to other parts. A part without any lookup is proved in half the time.
    """
    boxes = list(itertools.product(*map(windows, layer.shape, _best_grid(layer, model))))
    bits = packing_of(layer).bits
    for box in boxes:
        x, weights, bias = map(functools.partial(window, builder), layer.operands, operand_boxes(layer, box))
        tiles.append(builder.sums(x, weights, bias, bits))
    shifts = [replace(cropped(layer, box, [x]), op="shift") for box, x in zip(boxes, tiles[-len(boxes) :])]
    return joined(builder, [(builder.append(x), box) for x, box in zip(shifts, boxes)], layer.shape)


def _best_grid(layer: Tensor, model: CostModel) -> tuple[int, int]:
    """Choose how many tiles to have down and across, for the least time.

    Only tiles that read the same rows are sure to share a key, so each row of the grid is charged for one.
    """
    rows, columns = layer.shape
    terms = layer.operands[0].shape[1]
    packing = packing_of(layer)
    one_cell = replace(layer, op="sums", shape=(1, packing.lanes), shift=packing.bits)
    shift = replace(layer, op="shift", shape=one_cell.shape, operands=(one_cell,))
    unpacking = model.alone(shift)

    def estimate(height: int, cells: int) -> ResourceEstimate:
        links = model.columns(height * terms) + model.columns(height * cells)
        slots = height * cells * (terms + SUM_SLOTS)
        return ResourceEstimate(slots, constants=cells * (terms + 1), links=links)

    def is_too_large(height: int, cells: int) -> bool:
        """A tile must fit, and so must its unpacking. It also publishes one zero for each of its sums."""
        fits = model.fits(estimate(height, cells)) and model.fits(unpacking.scaled(height * cells))
        return not fits or height * cells >= min(MOST_ZEROS, model.rows / 2)

    widths = range(1, packing.shape(layer.shape)[1] + 1)
    grids = [(math.inf, rows, len(widths))]
    for down in cut_counts(rows):
        height = math.ceil(rows / down)
        if widest := bisect.bisect(widths, False, key=functools.partial(is_too_large, height)):
            across = _even_count(columns, math.ceil(len(widths) / widest))
            one_tile = estimate(height, math.ceil(columns / across / packing.lanes))
            grids.append((down * model.seconds(one_tile, across, keys=1), down, across))
    return min(grids)[1:]


def _even_count(columns: int, least: int) -> int:
    """Prefer a count of tiles that divides the columns along attention heads, so that later slices line up with it."""
    counts = [count for count in range(least, int(least * MORE_TILES) + 1) if columns % count == 0]
    return max(counts, key=lambda count: math.gcd(columns // count, HEAD_WIDTH), default=least)


def _tile_lookup(builder: ProgramBuilder, lookup: Tensor, model: CostModel, tiles: list[Tensor]) -> Tensor:
    """Compute a lookup as a sum of lookups in blocks of its table. Those that fit a part are added to `tiles`.

    The index is secret, so every block is read. Each block starts with an entry of zeros, which is the one that is
    read if the index lies in another block.
    """
    table, index = lookup.operands
    entries = table.shape[0]
    height = math.ceil(entries / math.ceil(entries / (model.longest - _beside_table(lookup))))
    index = builder.within(index, 0, entries - 1)
    zeros = builder.expand(builder.constant(0), (1, *table.shape[1:]))

    def in_block(first: int) -> Tensor:
        local = builder.plus(index, -first)
        from_start, from_end = (builder.is_not_negative(builder.plus(local, -by)) for by in (0, height))
        return builder.mul(builder.sub(from_start, from_end), builder.plus(local, 1))

    # All indices come before the first tile, or each would need a part between two tiles.
    indices, found = {first: in_block(first) for first in range(0, entries, height)}, []
    for first, own in indices.items():
        kept = np.arange(first, first + height) % entries
        if table.op == "constant":  # It may be too large to number its elements.
            block = builder.constant(np.concatenate([zeros.stored, table.stored[kept]]), table.is_public)
        else:
            block = builder.join([zeros, builder.take([table], numbered(table.shape)[kept])], 0)
        operands = block, own
        found.append(
            builder.make(
                "lookup", operands, lookup.shape, block.low, block.high, is_challenged=lookup.is_challenged
            )
        )
    tiles += [x for x in found if model.fits(model.alone(x))]
    total = functools.reduce(builder.add, found)
    return builder.within(total, 0, 2 ** table.high.bit_length() - 1) if table.low >= 0 else total
