"""Splits a program into parts that each fit in memory, and links them by the values that cross."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import longest_column, usable_rows
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.cost import BYTES, KEY_SECONDS, SECONDS, CostModel
from onnxsurgeon.compiler.constraints.gates import Range, Wiring, flat, in_columns
from onnxsurgeon.compiler.constraints.layout import (
    PROOF_BYTES_PER_COLUMN,
    GateCounts,
    Layout,
    is_addressable,
)
from onnxsurgeon.compiler.constraints.noise import padding_of
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.program import FREE, Array, Program, Tensor
from onnxsurgeon.compiler.partition.assignment import Share, Sharing
from onnxsurgeon.compiler.partition.segments import Stage, Stages
from onnxsurgeon.compiler.partition.slicing import Slicing
from onnxsurgeon.compiler.partition.tiling import Tiling

LOGROWS = range(10, limits.LOGROWS + 1)
SPARE_SALTS = 3  # beyond the proofs that open a column: its commitment uses up one
SPLIT_LOGROWS = 15  # a longer table is cut
MOST_PARTS = 10_000  # a proof of more would be past the verifier's limit
SLOW_PLAN_SECONDS = 1000  # predicted seconds, from which the first plan will do: trying others takes long
USABLE_SHARE = 0.9  # of the memory, since a part may take more than predicted
AIMS = (1, 0.85, 0.7, 0.5)  # shares of the memory, in turn, while a part comes out larger than estimated
BOLD_AIM = 1.15  # since most come out smaller, where the others can be halved


@dataclass(frozen=True)
class Part:
    wiring: Wiring
    layout: Layout
    constants: Callable[[], Array]
    ranges: list[Range]
    secrets: list[Tensor]
    sends: list[Tensor]
    received: list[int]  # links, which are numbered through all parts
    sent: list[int]


@dataclass(frozen=True)
class Plan:
    program: Program
    parts: list[Part]
    salts: int

    @property
    def seconds(self) -> float:
        return sum(SECONDS.of(part.layout) for part in self.parts)

    @property
    def seconds_with_keys(self) -> float:
        """Parts of one layout are taken to share a key."""
        return self.seconds + sum(KEY_SECONDS.of(layout) for layout in {x.layout for x in self.parts})

    @property
    def proof_bytes(self) -> int:
        return sum(part.layout.proof_bytes for part in self.parts)

    @property
    def memory(self) -> float:
        return max(BYTES.of(part.layout) for part in self.parts)


class NoFit(Exception):
    """No split keeps to the memory."""


def plan(program: Program, limb: int, memory: float) -> Plan:
    """One part if that fits. Raises NoFit."""
    memory, gauge = USABLE_SHARE * memory, CostModel(limb, SPLIT_LOGROWS, memory)
    load = sum(gauge.load(x).size for x in program.tensors if x.op not in FREE)
    whole = plans_of_one_part(program, limb) if load * BYTES.per_column < 2 * memory else []
    plans = [found for found in whole if found.memory <= memory]
    if not plans:
        tables = [x.operands[0] for x in program.tensors if x.op == "lookup"]
        longest = max([2**limb, *(x.size + padding_of(x) for x in tables if len(x.shape) == 1)])
        # So that no function's table is cut; so that all tables share a block; and the fewest.
        enough = longest.bit_length()
        tried = min(enough, SPLIT_LOGROWS), min(enough + 1, SPLIT_LOGROWS), limb + 1
        splits = (_split(program, load, limb, memory, logrows) for logrows in dict.fromkeys(tried))
        plans = [
            found for found in splits if found and found.proof_bytes <= USABLE_SHARE * limits.PROOF_BYTES
        ]
    if not plans:
        raise NoFit
    return min(plans, key=lambda found: found.seconds)


def _split(program: Program, load: float, limb: int, memory: float, logrows: int) -> Plan | None:
    if load / usable_rows(logrows) * PROOF_BYTES_PER_COLUMN > limits.PROOF_BYTES:
        return None
    sliced = _sliced(program, load, limb, memory, logrows)
    if sliced is None or sliced.seconds > SLOW_PLAN_SECONDS:
        return sliced
    return min(sliced, unsliced(program, limb, memory, logrows) or sliced, key=lambda x: x.seconds_with_keys)


def _sliced(program: Program, load: float, limb: int, memory: float, logrows: int) -> Plan | None:
    for aim in AIMS:
        gauge = _aimed(aim, limb, memory, logrows)
        if load > MOST_PARTS * gauge.full().size:
            break
        split = split_by(program, gauge, memory)
        if split is None or split.memory <= memory:
            return split
    return None


def unsliced(program: Program, limb: int, memory: float, logrows: int) -> Plan | None:
    """Where small layers repeat, parts of whole tensors share keys too, and fewer values cross."""
    gauge = _aimed(BOLD_AIM, limb, memory, logrows)
    tiling = Tiling(program, gauge)
    stages = [Stage.uncut(x) for x in tiling.program.tensors if x.op not in FREE]
    cut, shares = _shared(tiling, stages, gauge)
    while (found := _linked(cut, shares, limb, logrows, memory)) and found.memory > memory:
        too_large = [share for share, x in zip(shares, found.parts) if BYTES.of(x.layout) > memory]
        if any(len(share.computed) < 2 for share in too_large):
            return None
        shares = [half for share in shares for half in (share.halves() if share in too_large else [share])]
    return found


def split_by(program: Program, gauge: CostModel, memory: float) -> Plan | None:
    """None if its links or tables do not fit the rows, or a part has too many cells."""
    tiling = Tiling(program, gauge)
    stages = Stages(tiling.program, tiling.tiles, gauge).in_order()
    return _linked(*_shared(tiling, stages, gauge), gauge.limb, gauge.logrows, memory)


def _aimed(aim: float, limb: int, memory: float, logrows: int) -> CostModel:
    return CostModel(limb, logrows, BYTES.start + aim * (memory - BYTES.start))


def _shared(tiling: Tiling, stages: list[Stage], gauge: CostModel) -> tuple[Program, list[Share]]:
    slicing = Slicing(tiling.program, tiling.tiles, stages, gauge)
    return slicing.program, Sharing(slicing, gauge).shares


def plans_of_one_part(program: Program, limb: int) -> Iterator[Plan]:
    """At every number of rows and of inner columns. There are none if the program has too many cells for a part."""
    assembly = Assembly(limb, [x for x in program.tensors if x.op not in FREE])
    assembly.build()
    uncut, salts = assembly.finish([], [], program.outputs, usable_rows(LOGROWS[-1])), SPARE_SALTS + 1
    demand = GateCounts.of(uncut)
    for logrows in range(max(demand.least_logrows, LOGROWS[0]), LOGROWS.stop):
        cut = functools.partial(in_columns, room=longest_column(logrows) - salts)
        wiring = replace(uncut, constants=cut(flat(uncut.constants)), hidden=cut(flat(uncut.hidden)))
        for layout in demand.layouts(logrows, len(wiring.columns), salts):
            if is_addressable(wiring, layout, salts):
                part = Part(wiring, layout, assembly.constants, assembly.ranges, program.inputs, [], [], [])
                yield Plan(program, [part], salts)


def _linked(program: Program, shares: list[Share], limb: int, logrows: int, memory: float) -> Plan | None:
    sender = {x: share for share in shares for x in share.computed}
    receivers = Counter(other for share in shares for other in {sender[x] for x in share.received})
    salts = max(receivers.values(), default=0) + 1 + SPARE_SALTS
    if (room := longest_column(logrows) - salts) < salts:
        return None
    crossing, links, parts = {x for share in shares for x in share.received}, _Links(room), []
    for share in shares:
        assembly = Assembly(limb, share.computed)
        received = links.receive(assembly, share.received)
        assembly.build()
        sent = links.send(assembly, sends := [x for x in share.computed if x in crossing])
        wiring = assembly.finish(list(received.values()), list(sent.values()), share.published, room)
        if (demand := GateCounts.of(wiring)).least_logrows > logrows:
            return None
        layouts = demand.layouts(logrows, len(wiring.columns), salts)
        layout = min(layouts, key=lambda x: (BYTES.of(x) > memory, SECONDS.of(x)))
        if not is_addressable(wiring, layout, salts):
            return None
        secrets = [x for x in share.computed if x.op == "input"]
        parts.append(
            Part(
                wiring,
                layout,
                assembly.constants,
                assembly.ranges,
                secrets,
                sends,
                list(received),
                list(sent),
            )
        )
    return Plan(program, parts, salts)


class _Links:
    """Numbers the columns that cross. Both methods return a part's cells for each of its links."""

    def __init__(self, room: int) -> None:
        self._room, self._lengths = room, list[int]()
        self._starts: dict[Tensor, int] = {}  # counted through all links, as if each were full

    def send(self, assembly: Assembly, tensors: list[Tensor]) -> dict[int, Array]:
        first = len(self._lengths)
        self._starts |= zip(
            tensors, itertools.accumulate(map(cell_count, tensors), initial=first * self._room)
        )
        columns = in_columns(assembly.supplied(tensors), self._room)
        self._lengths += map(len, columns)
        return dict(enumerate(columns, first))

    def receive(self, assembly: Assembly, tensors: Iterable[Tensor]) -> dict[int, Array]:
        columns: dict[int, Array] = {}
        for x in tensors:
            first, start = divmod(self._starts[x], self._room)
            links = range(first, first + math.ceil((start + cell_count(x)) / self._room))
            columns |= {link: assembly.receive(self._lengths[link]) for link in links if link not in columns}
            assembly.place(x, flat([columns[link] for link in links])[start : start + cell_count(x)])
        return columns
