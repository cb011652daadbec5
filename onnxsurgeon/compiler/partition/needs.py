"""What each slice of a stage needs of each tensor, worked out from the last one back."""

import numpy as np

from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import Box, Tensor, sources
from onnxsurgeon.compiler.partition import boxes
from onnxsurgeon.compiler.partition.boxes import size_of

SELECTED_COLUMNS = 2  # of slots, that a slice may spend on finding its window in a tensor

Wanted = dict[int, Box]  # by slice


class Needs:
    def __init__(self, root: Tensor, windows: list[Box]) -> None:
        self.wanted = {root: dict(enumerate(windows))}  # of the members, and of what they read
        self.members: dict[Tensor, Wanted] = {}
        self.outside: dict[
            Tensor, Wanted
        ] = {}  # the operands that come from other parts, in whole or in part

    def include(self, member: Tensor) -> None:
        """After its readers among the members."""
        own = self.members[member] = self.wanted[member]
        self.outside = {x: y for x, y in self.outside.items() if not all(map(self.members.get, sources(x)))}
        computed = [(at, x) for at, x in enumerate(member.operands) if sources(x)]
        for number, box in own.items():
            parts = operand_boxes(member, box)
            for at, operand in computed:
                _widen(self.outside.setdefault(operand, {}), number, parts[at])
                for source, needed in boxes.source_boxes(operand, parts[at]):
                    _widen(self.wanted.setdefault(source, {}), number, needed)


def elements_of(wanted: Wanted) -> int:
    return sum(map(size_of, wanted.values()))


def covers(wanted: Wanted, x: Tensor) -> bool:
    """Only the axes that some box cuts are looked at."""
    cut = [axis for axis, n in enumerate(x.shape) if any(len(box[axis]) < n for box in wanted.values())]
    is_covered = np.zeros([x.shape[axis] for axis in cut], bool)
    for box in wanted.values():
        is_covered[np.ix_(*(box[axis] for axis in cut))] = True
    return bool(is_covered.all())


def is_selected(x: Tensor, wanted: Wanted, rows: int) -> bool:
    """Whether slices that read unlike windows of it can be made alike, each choosing its own by a constant."""
    first, *others = wanted.values()
    return (
        bool(others)
        and size_of(first) < x.size
        and len(wanted) * size_of(first) <= SELECTED_COLUMNS * rows
        and all(boxes.shape_of(box) == boxes.shape_of(first) for box in others)
    )


def _widen(wanted: Wanted, number: int, box: Box) -> None:
    wanted[number] = boxes.union(wanted[number], box) if number in wanted else box
