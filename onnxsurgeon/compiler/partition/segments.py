"""Finds the segments of a program: runs of tensors that are best cut into slices together.

A norm is sliced by tokens, for example, and attention by heads. The last tensor of a segment is its root. Each slice
computes one window of the root, and whatever that window needs of the segment's other members. Few values then cross
between parts, and all slices can share a key.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import FREE, Array, Box, Tensor, reads, sources
from onnxsurgeon.compiler.partition.boxes import cut, cut_counts, shape_of, size_of, source_boxes, union
from onnxsurgeon.compiler.partition.tiling import CutProgram

MOST_OVERLAP = 1.3  # All slices together may compute this many times the elements of a member.
TRIFLE = 1 / 16  # A member that takes less than this share of a column may be computed again by every slice.
TYPICAL_FILL = 0.8  # How full a part gets when it takes whole tensors.
# The least share of a column for a window of the root. A finer cut makes no part smaller.
LEAST_SLICE = 1 / 64
MORE_SLICES = 3  # The search tries up to this many times the fewest slices that fit.
MOST_MEMBERS = 100  # This bounds the time that the search takes.
SELECTION_COLUMNS = 2  # The columns of slots that a slice may spend on selecting its window of an operand.

Boxes = dict[int, Box]  # The box of one tensor that each slice needs, by the slice's number.


@dataclass(frozen=True, eq=False)
class Segment:
    """Some tensors, and how to slice them. A tensor that stays whole is a segment without windows."""

    members: list[Tensor]  # The root comes first, and each member before those that it reads.
    windows: list[Box]  # One of the root for each slice.
    gain: float = 0  # The seconds saved, beside filling parts with the whole tensors.
    has_room: bool = False  # A slice has room for all tensors that could join, if its links are not counted.
    is_complete: bool = False  # It has room for them with its links.


@dataclass
class Needs:
    """The boxes that the slices of a segment need, worked out from the root backwards."""

    wanted: dict[Tensor, Boxes]  # Of the members and the computed tensors that they read; at first, the root.
    members: dict[Tensor, Boxes] = field(default_factory=dict)
    outside: dict[Tensor, Boxes] = field(default_factory=dict)  # Of operands that other parts compute any of.

    @classmethod
    def of(cls, segment: Segment) -> "Needs":
        """Work out what the slices of a whole segment need."""
        needs = cls({segment.members[0]: dict(enumerate(segment.windows))})
        for member in segment.members:
            needs.include(member)
        return needs

    def include(self, member: Tensor) -> None:
        """Add a member. Its readers within the segment must have been added before."""
        self.members[member] = self.wanted[member]
        self.outside = {x: y for x, y in self.outside.items() if not all(map(self.members.get, sources(x)))}
        computed = [(at, x) for at, x in enumerate(member.operands) if sources(x)]
        for number, box in self.members[member].items():
            boxes = operand_boxes(member, box)
            for at, operand in computed:
                _widen(self.outside.setdefault(operand, {}), number, boxes[at])
                for source, needed in source_boxes(operand, boxes[at]):
                    _widen(self.wanted.setdefault(source, {}), number, needed)


def find_segments(program: CutProgram, model: CostModel, sparingly: bool = False) -> list[Segment]:
    """Put each computed tensor in one segment, and return the segments with each after those that it reads.

    The search is greedy and works from the outputs backwards. The latest tensor that has no segment yet becomes a
    root, and takes the segment that gains most. If it is to slice `sparingly`, a small root stays whole.
    """
    computed = [x for x in program.tensors if x.op not in FREE]
    published = {x for y in program.results for x in sources(y)}
    awaited = set(published)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for reader in reversed(computed):
        awaited.update(reads(reader) if reader in awaited else ())
        for x in reads(reader):
            readers[x].append(reader)
    # A tensor cannot join a segment before its readers have theirs. So checks that no output awaits are placed first.
    ranks = {x: at for at, x in enumerate(sorted(computed, key=lambda x: x not in awaited))}
    search = _Search(model, {x for group in program.groups for x in group}, published, readers, ranks)
    found: list[Segment] = []
    for root in reversed(ranks):
        if root not in search.placed:
            stays_whole = sparingly and is_small(root, model)
            found.insert(0, (None if stays_whole else search.best(root)) or Segment([root], []))
            search.place(found[0])
    # Return to the program's order, as far as what the segments read allows.
    turns = {x: at for at, x in enumerate(computed)}
    for segment in found:
        turn = max(turns[x] for member in segment.members for x in (member, *reads(member)))
        turns |= dict.fromkeys(segment.members, turn)
    return sorted(found, key=lambda segment: turns[segment.members[0]])


def is_small(x: Tensor, model: CostModel) -> bool:
    """Whether a tensor takes at most half of a part, and so can share one with its neighbours."""
    return model.fits(model.alone(x) + model.computing(x))


def is_selectable(operand: Tensor, boxes: Boxes, model: CostModel) -> bool:
    """Whether it is cheap for each slice to receive all of these boxes, and to select its own by a constant."""
    is_alike = len(boxes) > 1 and len(set(map(shape_of, boxes.values()))) == 1
    return is_alike and _elements(boxes) < min(len(boxes) * operand.size, SELECTION_COLUMNS * model.rows + 1)


@dataclass
class _Search:
    model: CostModel
    tiles: set[Tensor]
    published: set[Tensor]
    readers: dict[Tensor, list[Tensor]]
    ranks: dict[Tensor, int]  # The tensor of the highest rank is the first to get its segment.
    placed: set[Tensor] = field(default_factory=set)  # The tensors that have their segment.
    better_whole: set[Tensor] = field(default_factory=set)  # These are not tried as roots again.
    # For a tensor, the boxes that the slices of each placed segment read of it.
    readings: dict[Tensor, list[Boxes]] = field(default_factory=lambda: defaultdict(list))

    def place(self, segment: Segment) -> None:
        """Take note of a segment that has been chosen."""
        self.placed.update(segment.members)
        if segment.windows:
            needs = Needs.of(segment)
            read = (x for x, boxes in needs.outside.items() if not is_selectable(x, boxes, self.model))
            for x in {x for operand in read for x in sources(operand)} & needs.wanted.keys():
                self.readings[x].append(needs.wanted[x])

    def best(self, root: Tensor) -> Segment | None:
        """Find the segment of this root that gains most, or None if the root is better left whole."""
        if not self._can_be_cut(root) or root in self.better_whole:
            return None
        whole = self._grown(root, [tuple(map(np.arange, root.shape))])
        if whole is None or not whole.is_complete:
            axes = [axis for axis, length in enumerate(root.shape) if length > 1]
            candidates = (found for axis in axes for found in self._along(root, axis))
            best = max(candidates, key=lambda found: found.gain, default=None)
            if best and (whole is None or best.gain > 0):
                return best
        self.better_whole.update(whole.members if whole else ())
        return None

    def _can_be_cut(self, x: Tensor) -> bool:
        return x.op != "input" and x not in self.tiles and not _unpacks_a_tile(x)

    def _along(self, root: Tensor, axis: int) -> Iterator[Segment]:
        """Yield the best segment for each number of windows along the axis that is worth trying."""
        most = self.model.computing(root).size / (LEAST_SLICE * self.model.rows)
        as_readers = (len(boxes) * times for boxes in self.readings[root] for times in (1, 2))
        for count in sorted({*cut_counts(root.size), *as_readers}):
            if count > most:
                return
            first = {0: next(cut(root.shape, axis, count))}
            is_possible = count > 1 and self.model.fits(self._computing(root, first, 1))
            if is_possible and (found := self._grown(root, list(cut(root.shape, axis, count)))):
                yield found
                most = min(most, MORE_SLICES * count) if found.has_room else most

    def _grown(self, root: Tensor, windows: list[Box]) -> Segment | None:
        """Add members, the latest first, until a slice is full. Then keep as many of them as gain most."""
        model = self.model
        needs = Needs({root: dict(enumerate(windows))})
        computing = sending = ResourceEstimate()
        as_whole = 0.0  # The seconds that the members would take if they were not sliced.
        slot_seconds = model.seconds(model.full_part, keys=1) / (TYPICAL_FILL * model.full_part.size)
        gains: dict[int, float] = {}  # By the number of members.
        for x in self._joining(root, needs):
            as_whole += model.computing(x).size * slot_seconds
            computing += self._computing(x, needs.members[x], len(windows))
            if self._is_sent(x, needs):
                sending += model.sending(x).scaled(_elements(needs.members[x]) / x.size / len(windows))
            if not model.fits(computing):
                break
            receiving = self._receiving(needs, len(windows))
            if receiving and model.fits(one_slice := computing + receiving + sending):
                gains[len(needs.members)] = as_whole - model.seconds(one_slice, len(windows), keys=1)
        if not gains:
            return None
        if is_complete := len(needs.members) in gains:  # This saves the part that would take the rest.
            gains[len(needs.members)] += model.seconds(ResourceEstimate(links=2), keys=1)
        length = max(gains, key=gains.__getitem__)
        further_keys = sum(_views(boxes, windows) - 1 for boxes in self.readings[root] if len(windows) > 1)
        gain = gains[length] - further_keys * TYPICAL_FILL * model.seconds(model.full_part, parts=0, keys=1)
        return Segment([*needs.members][:length], windows, gain, model.fits(computing), is_complete)

    def _joining(self, root: Tensor, needs: Needs) -> Iterator[Tensor]:
        """Include in `needs` one tensor after the other that may join the segment, and yield each."""
        waiting = {root}
        while waiting and len(needs.members) < MOST_MEMBERS:
            waiting.remove(x := max(waiting, key=self.ranks.__getitem__))
            if x is root or self._may_join(x, needs):
                needs.include(x)
                waiting.update(filter(needs.wanted.__contains__, reads(x)))
                yield x

    def _may_join(self, x: Tensor, needs: Needs) -> bool:
        boxes = needs.wanted[x]
        if not all(y in needs.members or y in self.placed for y in self.readers[x]):
            return False
        if not self._can_be_cut(x):  # A slice can still unpack a tile if it alone reads it, and all of it.
            return _unpacks_a_tile(x) and list(map(size_of, boxes.values())) == [x.size]
        is_trifle = self.model.computing(x).size < TRIFLE * self.model.rows and not self._is_sent(x, needs)
        # An element that no slice computed would go unchecked.
        return (is_trifle or _elements(boxes) <= MOST_OVERLAP * x.size) and _cover(boxes, x)

    def _is_sent(self, x: Tensor, needs: Needs) -> bool:
        return x in self.published or any(y not in needs.members for y in self.readers[x])

    def _computing(self, x: Tensor, boxes: Boxes, slices: int) -> ResourceEstimate:
        """Estimate what the average slice takes to compute its box of `x`."""
        operands = zip(x.operands, operand_boxes(x, next(iter(boxes.values()))))
        constants = [size_of(box) / y.size for y, box in operands if y.op == "constant" and y.size > 1]
        of_constants = max(constants, default=1) * len(boxes) / slices
        share = self.model.computing(x).scaled(_elements(boxes) / x.size / slices, of_constants)
        if not x.is_challenged or x.op not in ("linear", "affine"):
            return share
        # A challenged layer takes a slot for each term of a row, however few of its columns a slice computes.
        rows = sum(len(own) * (1 - len(columns) / x.shape[1]) for own, columns in boxes.values())
        return share + ResourceEstimate(rows * x.operands[0].shape[1] / slices)

    def _receiving(self, needs: Needs, slices: int) -> ResourceEstimate | None:
        """Estimate what the average slice takes to receive its operands.

        Returns None if only some of an operand would come from members, since the slices would then differ.
        """
        slots = 0
        links: dict[Tensor, float] = {}
        for operand, boxes in needs.outside.items():
            if any(x in needs.members for x in sources(operand)):
                return None
            gets_all = is_selectable(operand, boxes, self.model)
            slots += _elements(boxes) if gets_all else 0
            for x in filter(needs.wanted.__contains__, sources(operand)):
                if x in self.tiles:  # A tile has links of its own, while other tensors may share one.
                    share = 1 if gets_all else len(needs.wanted[x]) / slices
                    links[x] = share * self.model.columns(cell_count(x))
                else:
                    links[x] = (x.size if gets_all else _elements(needs.wanted[x]) / slices) / self.model.rows
        return ResourceEstimate(slots, links=1 + sum(links.values()))


def _unpacks_a_tile(x: Tensor) -> bool:
    return x.op == "shift" and x.operands[0].op == "sums"


def _views(boxes: Boxes, windows: list[Box]) -> int:
    """Count the ways in which these boxes lie in the windows that they touch. Each takes a key of its own.

    If a convolution's windows are as high as those of the next, there are three: the top, the middle and the bottom.
    The windows form a grid, so each axis can be looked at by itself.
    """
    spans = [dict.fromkeys((own[0], own[-1]) for own in axis) for axis in zip(*windows)]

    def view(kept: Array, spans: Iterable[tuple[int, int]]) -> tuple[bytes, ...]:
        shared = (kept[(first <= kept) & (kept <= last)] - first for first, last in spans)
        return tuple(own.tobytes() for own in shared if len(own))

    return len({tuple(map(view, box, spans)) for box in boxes.values()})


def _elements(boxes: Boxes) -> int:
    return sum(map(size_of, boxes.values()))


def _cover(boxes: Boxes, x: Tensor) -> bool:
    """Whether each element of `x` lies in some box. Only the axes that some box cuts are looked at."""
    axes = [axis for axis, n in enumerate(x.shape) if any(len(box[axis]) < n for box in boxes.values())]
    is_covered = np.zeros([x.shape[axis] for axis in axes], bool)
    for box in boxes.values():
        is_covered[np.ix_(*(box[axis] for axis in axes))] = True
    return bool(is_covered.all())


def _widen(boxes: Boxes, number: int, box: Box) -> None:
    boxes[number] = union(boxes[number], box) if number in boxes else box
