"""Finds the runs of tensors that are best cut into slices of one shape, as a norm is by tokens and attention by heads.

A slice computes a window of the run's last tensor, and all that this needs of the others. So little crosses between
parts, and all slices share a key.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.operations import operand_boxes
from onnxsurgeon.compiler.ir.program import FREE, Box, Program, Tensor, reads, sources
from onnxsurgeon.compiler.partition import boxes
from onnxsurgeon.compiler.partition.boxes import size_of
from onnxsurgeon.compiler.partition.needs import Needs, Wanted, covers, elements_of, is_selected

OVERLAP = 1.3  # times its elements, that all slices together may compute of a tensor
TRIFLE = 1 / 16  # of a column, which each slice may compute again
USUAL_FILL = 0.8  # of a part that takes whole tensors
LEAST_SLICE = 1 / 64  # of a column, for the last tensor. A finer cut would not make a part smaller
MORE_SLICES = 3  # times as many as would do are tried
MOST_MEMBERS = 100  # which bounds the search


@dataclass(frozen=True, eq=False)
class Stage:
    members: list[Tensor]  # each before those that it reads
    windows: list[Box]  # of the first, one per slice

    @classmethod
    def uncut(cls, x: Tensor) -> "Stage":
        return cls([x], [boxes.whole(x.shape)])

    @property
    def root(self) -> Tensor:
        return self.members[0]


@dataclass(frozen=True)
class _Candidate:
    stage: Stage
    gain: float  # in seconds
    has_room: bool  # for all that could join it, but for its links
    is_complete: bool  # and for those too


class Stages:
    """Works from the outputs back. A tensor can join a stage once all its readers have their place."""

    def __init__(self, program: Program, tiles: Collection[Tensor], gauge: CostModel) -> None:
        computed, full = [x for x in program.tensors if x.op not in FREE], gauge.full()
        self._computed, self._tiles, self._gauge = computed, tiles, gauge
        self._slot_seconds = gauge.seconds(full) / (USUAL_FILL * full.size)
        self._published = {x for y in program.outputs for x in sources(y)}
        self._loads = {x: gauge.load(x) for x in computed if x not in tiles}
        self._readers: dict[Tensor, list[Tensor]] = {x: [] for x in computed}
        for reader in computed:
            for x in reads(reader):
                self._readers[x].append(reader)
        # A check that no output waits for would hold up what it reads, so those come last.
        awaited = set(self._published)
        for x in reversed(computed):
            awaited.update(reads(x) if x in awaited else ())
        self._checks_last = sorted(computed, key=lambda x: x not in awaited)
        self._numbers = {x: at for at, x in enumerate(self._checks_last)}
        self._placed: set[Tensor] = set()
        self._better_whole: set[Tensor] = set()

    def in_order(self) -> list[Stage]:
        """As the program has them, where what they read allows."""
        found: list[Stage] = []
        for root in reversed(self._checks_last):
            if root not in self._placed:
                found.insert(0, self._best(root) or Stage.uncut(root))
                self._placed.update(found[0].members)
        turns = {x: at for at, x in enumerate(self._computed)}
        for stage in found:
            turn = max(turns[x] for member in stage.members for x in (member, *reads(member)))
            turns |= dict.fromkeys(stage.members, turn)
        return sorted(found, key=lambda stage: turns[stage.root])

    def _best(self, root: Tensor) -> Stage | None:
        if not self._can_be_cut(root) or root in self._better_whole:
            return None
        uncut = self._grown(root, [boxes.whole(root.shape)])
        if uncut is None or not uncut.is_complete:
            axes = [axis for axis, length in enumerate(root.shape) if length > 1]
            candidates = (found for axis in axes for found in self._along(root, axis))
            best = max(candidates, key=lambda found: found.gain, default=None)
            if best and (uncut is None or best.gain > 0):
                return best.stage
        self._better_whole.update(uncut.stage.members if uncut else ())
        return None

    def _can_be_cut(self, x: Tensor) -> bool:
        return x.op != "input" and x not in self._tiles and not _unpacks(x)

    def _along(self, root: Tensor, axis: int) -> Iterator[_Candidate]:
        most = self._loads[root].size / (LEAST_SLICE * self._gauge.rows)
        for count in boxes.cut_counts(root.size):
            if count > most:
                return
            first = next(boxes.cut(root.shape, axis, count))
            if count == 1 or not self._gauge.fits(self._per_slice(root, {0: first}, 1)):
                continue
            if found := self._grown(root, list(boxes.cut(root.shape, axis, count))):
                yield found
                if found.has_room:
                    most = min(most, MORE_SLICES * count)

    def _grown(self, root: Tensor, windows: list[Box]) -> _Candidate | None:
        """With the members that gain most."""
        gauge, needs, count = self._gauge, Needs(root, windows), len(windows)
        own, sent, unsliced, gains = ResourceEstimate(), 0.0, 0.0, dict[int, float]()
        has_room = True
        for x in self._joining(root, needs):
            own += self._per_slice(x, needs.members[x], count)
            sent += elements_of(needs.members[x]) / count if self._is_sent(x, needs) else 0
            unsliced += self._loads[x].size * self._slot_seconds
            if not (has_room := gauge.fits(own)):
                break
            received = self._receiving(needs, count)
            if received and gauge.fits(load := own + received + gauge.sending(sent)):
                gains[len(needs.members)] = unsliced - gauge.seconds(load, count)
        if not gains:
            return None
        if is_complete := len(needs.members) in gains:  # no part is needed for the rest
            gains[len(needs.members)] += gauge.seconds(ResourceEstimate(links=2))
        length = max(gains, key=gains.__getitem__)
        return _Candidate(Stage(list(needs.members)[:length], windows), gains[length], has_room, is_complete)

    def _joining(self, root: Tensor, needs: Needs) -> Iterator[Tensor]:
        """Includes one tensor after the other, the latest first."""
        waiting = {root}
        while waiting and len(needs.members) < MOST_MEMBERS:
            waiting.remove(x := max(waiting, key=self._numbers.__getitem__))
            if x is root or self._may_join(x, needs):
                needs.include(x)
                waiting.update(filter(needs.wanted.__contains__, reads(x)))
                yield x

    def _may_join(self, x: Tensor, needs: Needs) -> bool:
        wanted = needs.wanted[x]
        if not all(y in needs.members or y in self._placed for y in self._readers[x]):
            return False
        if not self._can_be_cut(x):
            return _unpacks(x) and [size_of(box) for box in wanted.values()] == [x.size]
        is_trifle = self._loads[x].size < TRIFLE * self._gauge.rows and not self._is_sent(x, needs)
        if elements_of(wanted) > OVERLAP * x.size and not is_trifle:
            return False
        return covers(wanted, x)  # an element that no slice computed would not be checked

    def _is_sent(self, x: Tensor, needs: Needs) -> bool:
        return x in self._published or any(y not in needs.members for y in self._readers[x])

    def _per_slice(self, x: Tensor, wanted: Wanted, count: int) -> ResourceEstimate:
        """On average."""
        operands = zip(x.operands, operand_boxes(x, next(iter(wanted.values()))))
        constants = [size_of(box) / y.size for y, box in operands if y.op == "constant" and y.size > 1]
        shares = elements_of(wanted) / x.size, max(constants, default=1) * len(wanted)
        return self._loads[x].scaled(*(share / count for share in shares))

    def _receiving(self, needs: Needs, count: int) -> ResourceEstimate | None:
        """None if an operand would come partly from members, which would leave the slices unlike."""
        gauge, slots, links = self._gauge, 0, dict[Tensor, float]()
        for operand, wanted in needs.outside.items():
            if any(x in needs.members for x in sources(operand)):
                return None
            gets_all = is_selected(operand, wanted, gauge.rows)
            slots += elements_of(wanted) if gets_all else 0
            for x in filter(needs.wanted.__contains__, sources(operand)):
                if x in self._tiles:  # which has a link of its own, while other tensors may share one
                    links[x] = gauge.columns(cell_count(x)) * (
                        1 if gets_all else len(needs.wanted[x]) / count
                    )
                else:
                    links[x] = (x.size if gets_all else elements_of(needs.wanted[x]) / count) / gauge.rows
        return ResourceEstimate(slots, links=1 + sum(links.values()))


def _unpacks(x: Tensor) -> bool:
    return x.op == "shift" and x.operands[0].op == "sums"
