"""The slicing pass: it rewrites a program so that each slice of a segment has tensors of its own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxsurgeon.compiler.constraints.cost import SENDING_A_COPY, CostModel, ResourceEstimate
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import FREE, Array, Box, Tensor, reads, sources
from onnxsurgeon.compiler.partition.boxes import cropped, joined, origins, positions, shape_of, size_of
from onnxsurgeon.compiler.partition.segments import Boxes, Needs, Segment, find_segments, is_selectable
from onnxsurgeon.compiler.partition.tiling import CutProgram


def slice_segments(program: CutProgram, model: CostModel, sparingly: bool = False) -> CutProgram:
    """Cut each segment that `find_segments` chooses into its slices.

    Requires: a tiled program, whose groups are its tiles.
    Ensures: the result gives the same outputs and refuses the same inputs. Its groups are the tiles and the slices.
    """
    tiles = {x for (x,) in program.groups}
    tile_readers = Counter(x for tile in tiles for x in reads(tile))
    operands = (operand for y in program.tensors if y.op not in FREE for operand in y.operands)
    uses = Counter(x for y in (*operands, *program.results) for x in sources(y))
    slicer = _Slicer(model, {x for x in program.inputs if uses[x] == 1})
    for segment in find_segments(program, model, sparingly):
        root = segment.members[0]
        if segment.windows:
            slicer.cut(segment)
        elif root in tiles:
            slicer.isolate([slicer.keep(root, max(map(tile_readers.__getitem__, reads(root)), default=1))])
        else:
            slicer.keep(root, readers=1)
    for y in program.results:
        slicer.gather(y, readers=1)
    inputs, outputs = [slicer.renewed[x] for x in program.inputs], list(map(slicer.new, program.outputs))
    computed = (x for x in (*slicer.renewed.values(), *slicer.isolated) if x.op not in FREE)
    record = {bits: slicer.new(x) for bits, x in program.record.items()}
    return CutProgram(**vars(slicer.builder.program(inputs, outputs, computed, record)), groups=slicer.groups)


@dataclass
class _Slicer:
    """Builds the new program. A member of a segment becomes a take that joins the pieces which the slices compute."""

    model: CostModel
    read_once: set[Tensor]  # The inputs that only one operand of one tensor reads.
    builder: ProgramBuilder = field(default_factory=ProgramBuilder)
    renewed: dict[Tensor, Tensor] = field(default_factory=dict)  # The new tensor for each old one.
    gathered: dict[Tensor, Tensor] = field(default_factory=dict)  # The same elements, from fewer parts.
    groups: list[list[Tensor]] = field(default_factory=list)
    isolated: set[Tensor] = field(default_factory=set)  # The tensors of all groups.

    def new(self, x: Tensor, gathered: bool = True) -> Tensor:
        """Return the new tensor for an old one. Unless `gathered` is false, it reads gathered copies where they exist."""
        if x.op == "take":
            return self.builder.take([self.new(y, gathered) for y in x.operands], x.elements)
        if x.op == "constant":
            return self.builder.append(x)
        return self.gathered[x] if gathered and x in self.gathered else self.renewed[x]

    def isolate(self, group: list[Tensor]) -> None:
        """Give these tensors a part of their own."""
        self.groups.append(group)
        self.isolated.update(group)

    def keep(self, x: Tensor, readers: float) -> Tensor:
        """Add a tensor whole. `readers` is the number of parts that would gain if its operands were gathered."""
        direct = replace(x, operands=tuple(self.new(y, gathered=False) for y in x.operands))
        senders = len(self.isolated.intersection(reads(direct)))
        if senders > 1 and not self.model.fits(self.model.computing(x) + ResourceEstimate(links=senders + 1)):
            readers = math.inf  # The tensor has no room for that many links, so gathering is worth any price.
        for y in x.operands:
            self.gather(y, readers)
        self.renewed[x] = self.builder.append(replace(x, operands=tuple(map(self.new, x.operands))))
        return self.renewed[x]

    def cut(self, segment: Segment) -> None:
        """Add the slices of a segment."""
        needs = Needs.of(segment)
        slices = [_Slice(self.builder) for _ in segment.windows]
        for operand, boxes in needs.outside.items():
            self._hand_out(operand, boxes, [slices[at] for at in boxes])
        for member in reversed(segment.members):
            own = sorted(needs.members[member].items())
            pieces = [(slices[at].compute(member, box), box) for at, box in own]
            self.renewed[member] = joined(self.builder, pieces, member.shape)
        for one in slices:
            self.isolate(one.computed)

    def _hand_out(self, operand: Tensor, boxes: Boxes, slices: list["_Slice"]) -> None:
        """Give each slice its box of an operand that other parts compute.

        Slices that read different cells of one link would differ in their wiring, and could not share a key. So unless
        each box comes in links of its own, every slice receives all boxes and selects one.
        """
        kept = [positions(box, operand.shape).ravel() for box in boxes.values()]
        direct = self.new(operand, gathered=False)
        windows = [self.builder.take([direct], own) for own in kept]
        read = [x for window in windows for x in sources(window)]
        have_own_links = len(set(read)) == len(read) and self.isolated.issuperset(read)
        if is_selectable(operand, boxes, self.model) and not have_own_links:
            self.gather(operand, len(slices))
            every = self.builder.take([self.new(operand)], np.stack(kept, -1))
            windows = [one.select(every, at) for at, one in enumerate(slices)]
        elif len(inputs := sources(operand)) == 1 and inputs[0] in self.read_once:
            self.gathered[inputs[0]] = self._in_parcels(self.renewed[inputs[0]], windows)
            windows = [self.builder.take([self.new(operand)], own) for own in kept]
        for one, window, own in zip(slices, windows, kept):
            one.pieces[operand] = window, own

    def _in_parcels(self, whole: Tensor, windows: list[Tensor]) -> Tensor:
        """Return a large input, such as an image, joined from *parcels*: for each window, what no earlier one has of it.

        An input cannot be sliced, so its readers would all receive the whole of it, and each be wired to another place.
        """
        model = self.model
        links = ResourceEstimate(links=len(windows))
        if whole.size < 2 * model.rows or not model.fits(model.computing(whole) + links):
            return whole
        owners = np.full(whole.size, len(windows) - 1)  # The last parcel also has what no window reads.
        for at, window in reversed(list(enumerate(windows))):
            for source, _, found in origins(window, tuple(map(np.arange, window.shape))):
                if source is whole:
                    owners[found] = at
        held = [np.flatnonzero(owners == at) for at in np.unique(owners)]
        # A `within` is a tensor of its own, but its cells are the input's, whose range is checked only once.
        parcels = [
            self.builder.within(self.builder.take([whole], own), whole.low, whole.high) for own in held
        ]
        self.isolate([whole, *parcels])
        return self.builder.take(parcels, np.argsort(np.concatenate(held)).reshape(whole.shape))

    def gather(self, operand: Tensor, readers: float) -> None:
        """Copy the pieces of an operand into fewer parts, if that saves its readers more time than it costs.

        A link takes a whole column however few cells it holds, so it is dear to read from many slices.
        """
        for x in sources(operand):
            while fewer := self._in_fewer_links(self.new(x), readers):
                self.gathered[x] = fewer

    def _in_fewer_links(self, x: Tensor, readers: float) -> Tensor | None:
        model = self.model
        pieces = x.operands if x.op == "take" else ()
        for count in range(model.columns(x.size), len(pieces) // 2 + 1):
            step = math.ceil(len(pieces) / count)
            cells = step * pieces[0].size
            before = ResourceEstimate(links=step * model.columns(pieces[0].size))
            copying = (ResourceEstimate(1, ranges=frozenset([2**model.limb])) + SENDING_A_COPY).scaled(cells)
            if model.fits(before + copying):
                saved = model.seconds(before) - model.seconds(ResourceEstimate(sent=cells))
                if saved <= 0 or readers * saved < model.seconds(before + copying):
                    return None
                copies = [self._copy(pieces[at : at + step]) for at in range(0, len(pieces), step)]
                for copy in copies if len(copies) > 1 else ():  # Each has all the links that a part can take.
                    self.isolate([copy])
                return self.builder.take(copies, x.elements)
        return None

    def _copy(self, pieces: Sequence[Tensor]) -> Tensor:
        """Add 0 to the pieces. Unlike a take, the sum is computed by one part, which can then send it."""
        row = self.builder.take(pieces, np.arange(sum(x.size for x in pieces)))
        operands = row, self.builder.constant(0)
        return self.builder.append(Tensor("add", operands, row.shape, row.low, row.high))


@dataclass
class _Slice:
    """Builds one slice. For an old tensor, `pieces` holds what the slice has of it, and those elements' positions."""

    builder: ProgramBuilder
    computed: list[Tensor] = field(default_factory=list)
    pieces: dict[Tensor, tuple[Tensor, Array]] = field(default_factory=dict)

    def select(self, windows: Tensor, own: int) -> Tensor:
        """Pick one column by a product with zeros and a one. These are constants, so the wiring is the same for all."""
        operands = windows, self.builder.constant(np.eye(windows.shape[1], 1, -own, int))
        return self._add(Tensor("matmul", operands, (windows.shape[0], 1), windows.low, windows.high))

    def compute(self, member: Tensor, box: Box) -> Tensor:
        """Compute a box of a member from this slice's pieces of its operands."""
        operands = list(map(self._operand, member.operands, operand_boxes(member, box)))
        self.pieces[member] = self._add(cropped(member, box, operands)), positions(box, member.shape).ravel()
        return self.computed[-1]

    def _add(self, x: Tensor) -> Tensor:
        self.computed.append(self.builder.append(x))
        return x

    def _operand(self, x: Tensor, box: Box) -> Tensor:
        if x.op == "constant":
            return self.builder.append(x if size_of(box) == x.size else cropped(x, box, []))
        if x in self.pieces:
            piece, kept = self.pieces[x]
            return self.builder.take([piece], np.searchsorted(kept, positions(box, x.shape)))
        # What remains is a take of members and constants.
        taken = np.zeros(shape_of(box), np.int64)
        pieces: list[Tensor] = []
        for source, is_own, found in origins(x, box):
            # Only its own elements of a constant, or the slices would read different cells and not share a key.
            own = np.unique(found)
            piece, kept = self.pieces.get(source) or (self.builder.take([source], own), own)
            taken[is_own] = sum(y.size for y in pieces) + np.searchsorted(kept, found)
            pieces.append(piece)
        return self.builder.take(pieces, taken)
