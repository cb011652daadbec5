"""Rewrites a program so that each slice of a stage has tensors of its own."""

import math
from collections import ChainMap, Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import Array, Box, Program, Tensor, reads, sources
from onnxsurgeon.compiler.partition import boxes
from onnxsurgeon.compiler.partition.needs import Needs, Wanted, is_selected
from onnxsurgeon.compiler.partition.segments import Stage

Piece = tuple[Tensor, Array]  # and the positions of its elements in the tensor that it stands for


class Step(NamedTuple):
    tensors: list[Tensor]
    is_alone: bool  # in its part, as a tile or a slice is


class Slicing:
    """`program` computes the same as the one given, and `steps` hold its computed tensors in order."""

    def __init__(
        self, whole: Program, tiles: Collection[Tensor], stages: list[Stage], gauge: CostModel
    ) -> None:
        self._ints, self._gauge = ProgramBuilder(), gauge
        self._joined: dict[Tensor, Tensor] = {}  # what stands for each of the given tensors
        self._gathered: dict[Tensor, Tensor] = {}  # the same, in fewer links
        self._alone: set[Tensor] = set()
        self._tile_readers = Counter(x for tile in tiles for x in reads(tile))
        self.steps: list[Step] = []
        for stage in stages:
            if len(stage.windows) > 1:
                self._slice(stage)
            else:
                self._keep(stage.root, stage.root in tiles)
        for y in whole.outputs:
            self._gather(y, readers=1)
        inputs, outputs = (list(map(self._renewed, tensors)) for tensors in (whole.inputs, whole.outputs))
        self.program = self._ints.program(inputs, outputs, [x for step in self.steps for x in step.tensors])

    def _keep(self, x: Tensor, is_tile: bool) -> None:
        readers = max((self._tile_readers[y] for y in reads(x) if is_tile), default=1)
        is_forced = self._reads_too_many(replace(x, operands=tuple(map(self._as_made, x.operands))))
        for y in x.operands:
            self._gather(y, math.inf if is_forced else readers)
        self._joined[x] = self._ints.append(replace(x, operands=tuple(map(self._renewed, x.operands))))
        self._add([self._joined[x]], is_tile)

    def _reads_too_many(self, x: Tensor) -> bool:
        senders, gauge = len(self._alone.intersection(reads(x))), self._gauge
        return senders > 1 and not gauge.fits(gauge.load(x) + ResourceEstimate(links=senders + 1))

    def _add(self, tensors: list[Tensor], is_alone: bool) -> None:
        self.steps.append(Step(tensors, is_alone))
        self._alone.update(tensors if is_alone else ())

    def _as_made(self, x: Tensor) -> Tensor:
        return self._taken_from(self._joined, x)

    def _renewed(self, x: Tensor) -> Tensor:
        return self._taken_from(ChainMap(self._gathered, self._joined), x)

    def _taken_from(self, new: Mapping[Tensor, Tensor], x: Tensor) -> Tensor:
        if x.op == "take":
            return self._ints.take([self._taken_from(new, y) for y in x.operands], x.elements)
        return self._ints.append(x) if x.op == "constant" else new[x]

    def _gather(self, operand: Tensor, readers: float) -> None:
        """A link takes a whole column. So where many parts would read many slices, a few parts gather these first."""
        for x in sources(operand):
            while fewer := self._in_fewer_links(self._renewed(x), readers):
                self._gathered[x] = fewer

    def _in_fewer_links(self, joined: Tensor, readers: float) -> Tensor | None:
        """None if that would cost more than it saves the readers."""
        gauge, pieces = self._gauge, joined.operands if joined.op == "take" else ()
        for count in range(gauge.columns(joined.size), len(pieces) // 2 + 1):
            step = math.ceil(len(pieces) / count)
            cells = step * pieces[0].size
            links = ResourceEstimate(links=step * gauge.columns(pieces[0].size))
            load = ResourceEstimate(cells, ranges=frozenset([2**gauge.limb])) + links + gauge.sending(cells)
            if gauge.fits(load):
                saved = gauge.proof_seconds(links) - gauge.proof_seconds(
                    ResourceEstimate(links=gauge.columns(cells))
                )
                if saved <= 0 or readers * saved < gauge.proof_seconds(load):
                    return None
                copies = [self._copy(pieces[at : at + step]) for at in range(0, len(pieces), step)]
                return self._ints.take(copies, joined.elements)
        return None

    def _copy(self, pieces: Sequence[Tensor]) -> Tensor:
        row = self._ints.take(pieces, np.arange(sum(x.size for x in pieces)))
        copy = self._ints.append(Tensor("add", (row, self._ints.constant(0)), row.shape, row.low, row.high))
        self._add([copy], is_alone=False)
        return copy

    def _slice(self, stage: Stage) -> None:
        needs = Needs(stage.root, stage.windows)
        for member in stage.members:
            needs.include(member)
        slices = [_Slice(self._ints) for _ in stage.windows]
        for operand, wanted in needs.outside.items():
            self._hand_out(operand, wanted, [slices[at] for at in wanted])
        for member in reversed(stage.members):
            pieces = [slices[at].compute(member, box) for at, box in sorted(needs.members[member].items())]
            taken, first = np.full(member.size, -1), 0
            for piece, positions in pieces:
                taken[positions], first = np.arange(first, first + piece.size), first + piece.size
            assert taken.min() >= 0  # or an element would go unchecked
            self._joined[member] = self._ints.take([x for x, _ in pieces], taken.reshape(member.shape))
        for one in slices:
            self._add(one.computed, is_alone=True)

    def _hand_out(self, operand: Tensor, wanted: Wanted, slices: list["_Slice"]) -> None:
        """Slices that read other cells of one link would have other wires, and so other keys."""
        ints, positions = self._ints, [boxes.positions(box, operand.shape).ravel() for box in wanted.values()]
        made = self._as_made(operand)
        windows = [ints.take([made], kept) for kept in positions]
        if is_selected(operand, wanted, self._gauge.rows) and not self._have_own_links(windows):
            self._gather(operand, len(slices))
            every = ints.take([self._renewed(operand)], np.stack(positions, -1))
            windows = [one.select(every, at) for at, one in enumerate(slices)]
        for one, window, kept in zip(slices, windows, positions):
            one.pieces[operand] = window, kept

    def _have_own_links(self, windows: list[Tensor]) -> bool:
        read = [x for window in windows for x in sources(window)]
        return len(set(read)) == len(read) and self._alone.issuperset(read)


class _Slice:
    def __init__(self, ints: ProgramBuilder) -> None:
        self._ints = ints
        self.computed: list[Tensor] = []
        self.pieces: dict[Tensor, Piece] = {}

    def select(self, windows: Tensor, own: int) -> Tensor:
        """One of the columns. The choice is a constant, so it is no part of the shape."""
        operands = windows, self._ints.constant(np.eye(windows.shape[1], 1, -own, int))
        return self._made(Tensor("matmul", operands, (windows.shape[0], 1), windows.low, windows.high))

    def compute(self, member: Tensor, box: Box) -> Piece:
        operands = list(map(self._operand, member.operands, operand_boxes(member, box)))
        made = self._made(boxes.cropped(member, box, operands))
        self.pieces[member] = made, boxes.positions(box, member.shape).ravel()
        return self.pieces[member]

    def _made(self, x: Tensor) -> Tensor:
        self.computed.append(self._ints.append(x))
        return x

    def _operand(self, x: Tensor, box: Box) -> Tensor:
        if x.op == "constant":
            return self._ints.append(x if boxes.size_of(box) == x.size else boxes.cropped(x, box, []))
        if x in self.pieces:
            piece, positions = self.pieces[x]
            return self._ints.take([piece], np.searchsorted(positions, boxes.positions(box, x.shape)))
        taken, pieces = np.zeros(boxes.shape_of(box), np.int64), list[Tensor]()
        for source, is_own, found in boxes.origins(x, box):
            piece, positions = self.pieces.get(source) or (self._ints.append(source), np.arange(source.size))
            taken[is_own] = sum(y.size for y in pieces) + np.searchsorted(positions, found)
            pieces.append(piece)
        return self._ints.take(pieces, taken)
