"""Rewrites a program so that each slice of a stage has tensors of its own."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from onnxsurgeon.integer.program import Array, Ints, Program, Tensor
from onnxsurgeon.parts import boxes
from onnxsurgeon.parts.boxes import Box
from onnxsurgeon.parts.load import Gauge, Load, reads, sources
from onnxsurgeon.parts.stages import Needs, Stage, Wanted, is_selected

Step = Tensor | list[Tensor]  # one that shares a part with others, or all of one part
Piece = tuple[Tensor, Array]  # and the positions of its elements in the tensor that it stands for


class Slicing:
    """`program` computes the same as the one given, and `steps` are its computed tensors in order."""

    def __init__(self, whole: Program, tiles: Collection[Tensor], stages: list[Stage], gauge: Gauge) -> None:
        self._ints, self._gauge = Ints(), gauge
        self._new: dict[Tensor, Tensor] = {}
        self._gathered: dict[Tensor, Tensor] = {}
        self._alone: set[Tensor] = set()
        self._tile_readers = Counter(x for tile in tiles for x in reads(tile))
        self.steps: list[Step] = []
        for stage in stages:
            if stage.windows:
                self._slice(stage)
            else:
                self._keep(stage.root, stage.root in tiles)
        inputs, outputs = (list(map(self._renewed, tensors)) for tensors in (whole.inputs, whole.outputs))
        computed = [x for step in self.steps for x in (step if isinstance(step, list) else [step])]
        self.program = self._ints.program(inputs, outputs, computed)

    def _keep(self, x: Tensor, is_tile: bool) -> None:
        joined = replace(x, operands=tuple(self._renewed(y, readers=0) for y in x.operands))
        links = Load(links=len(self._alone.intersection(reads(joined))) + 1)
        if links.links > 2 and not self._gauge.fits(self._gauge.load(joined) + links):
            readers = math.inf
        else:
            readers = max((self._tile_readers[y] for y in reads(x) if is_tile), default=1)
        operands = tuple(self._renewed(y, readers) for y in x.operands)
        self._new[x] = self._ints.append(replace(x, operands=operands))
        self._add([self._new[x]] if is_tile else self._new[x])

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self._alone.update(step if isinstance(step, list) else ())

    def _renewed(self, x: Tensor, readers: float = 1) -> Tensor:
        """For so many parts, which each read all of it."""
        if x.op == "constant":
            return self._ints.append(x)
        if x.op == "take":
            return self._ints.take([self._renewed(y, readers) for y in x.operands], x.elements)
        if not readers:
            return self._new[x]
        self._gathered[x] = self._gather(self._gathered.get(x, self._new[x]), readers)
        return self._gathered[x]

    def _gather(self, joined: Tensor, readers: float) -> Tensor:
        """A link takes a whole column. If many parts would read many slices, a few parts gather these first."""
        gauge, pieces = self._gauge, joined.operands if joined.op == "take" else ()
        for count in range(gauge.columns(joined.size), len(pieces) // 2 + 1):
            step = math.ceil(len(pieces) / count)
            cells = step * pieces[0].size
            links = Load(links=step * gauge.columns(pieces[0].size))
            load = Load(cells, ranges=frozenset([2**gauge.limb])) + links + gauge.sending(cells)
            if gauge.fits(load):
                saved = gauge.proof_seconds(links) - gauge.proof_seconds(Load(links=gauge.columns(cells)))
                if saved <= 0 or readers * saved < gauge.proof_seconds(load):
                    break
                copies = [self._copy(pieces[at : at + step]) for at in range(0, len(pieces), step)]
                return self._gather(self._ints.take(copies, joined.elements), readers)
        return joined

    def _copy(self, pieces: Sequence[Tensor]) -> Tensor:
        row = self._ints.take(pieces, np.arange(sum(x.size for x in pieces)))
        self._add(copy := Tensor("add", (row, self._ints.constant(0)), row.shape, row.low, row.high))
        return self._ints.append(copy)

    def _slice(self, stage: Stage) -> None:
        needs = Needs(stage.root, stage.windows)
        for member in stage.members:
            needs.include(member)
        slices = [_Slice(self._ints) for _ in stage.windows]
        for operand, wanted in needs.outside().items():
            self._hand_out(operand, wanted, slices)
        for member in reversed(stage.members):
            pieces = [slices[at].compute(member, box) for at, box in sorted(needs.members[member].items())]
            taken, first = np.zeros(member.size, np.int64), 0
            for piece, positions in pieces:
                taken[positions], first = np.arange(first, first + piece.size), first + piece.size
            self._new[member] = self._ints.take([piece for piece, _ in pieces], taken.reshape(member.shape))
        for one in slices:
            self._add(one.computed)

    def _hand_out(self, operand: Tensor, wanted: Wanted, slices: list["_Slice"]) -> None:
        """Slices that read other cells of one link would have other wires, and so other keys."""
        ints, positions = self._ints, [boxes.positions(box, operand.shape).ravel() for box in wanted.values()]
        joined, own = self._renewed(operand, readers=0), [slices[at] for at in wanted]
        windows = [ints.take([joined], kept) for kept in positions]
        if is_selected(operand, wanted, self._gauge.rows) and not self._have_own_links(windows):
            every = ints.take([self._renewed(operand, len(wanted))], np.stack(positions, -1))
            windows = [one.select(every, at) for at, one in enumerate(own)]
        for one, window, kept in zip(own, windows, positions):
            one.pieces[operand] = window, kept

    def _have_own_links(self, windows: list[Tensor]) -> bool:
        read = [x for window in windows for x in sources(window)]
        return len(set(read)) == len(read) and self._alone.issuperset(read)


class _Slice:
    def __init__(self, ints: Ints) -> None:
        self._ints = ints
        self.computed: list[Tensor] = []
        self.pieces: dict[Tensor, Piece] = {}

    def select(self, windows: Tensor, own: int) -> Tensor:
        """One of the columns. The choice is a constant, so it is no part of the shape."""
        operands = windows, self._ints.constant(np.eye(windows.shape[1], 1, -own, int))
        return self._made(Tensor("matmul", operands, (windows.shape[0], 1), windows.low, windows.high))

    def compute(self, member: Tensor, box: Box) -> Piece:
        operands = list(map(self._operand, member.operands, boxes.operand_boxes(member, box)))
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
