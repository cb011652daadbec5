"""Shares a program out among parts that each fit in memory, and links them by the values that cross."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxsurgeon import limits
from onnxsurgeon.integer.program import Array, Program, Tensor
from onnxsurgeon.parts.assembly import Assembly
from onnxsurgeon.parts.gates import Range, Wiring, flat, in_columns
from onnxsurgeon.parts.layout import BYTES, SECONDS, Demand, Layout, longest_column, usable_rows
from onnxsurgeon.parts.packing import cell_count
from onnxsurgeon.parts.tiling import COMMITTED_CELL, FREE, Tiling, load_of, reads, sources

LOGROWS = range(10, limits.LOGROWS + 1)
SPARE_SALTS = 3  # beyond the proofs that open a column: its commitment uses up one
SPLIT_LOGROWS, MOST_COLUMNS = 15, 32  # a longer table is cut; more columns only lengthen a proof
FULL = 0.95
LARGEST_SHARE = 2**19  # slots. Larger parts are no faster per slot, and their keys fill the disk
SAFE = 0.9  # of the memory, since a part may take more than predicted
SHRINK = 0.8


@dataclass(frozen=True)
class Part:
    wiring: Wiring
    layout: Layout
    constants: Callable[[], Array]
    ranges: list[Range]
    secrets: list[Tensor]
    sends: list[Tensor]  # these fill its links, which are numbered through all parts
    receives: list[int]


@dataclass(frozen=True)
class Plan:
    program: Program
    parts: list[Part]
    salts: int

    @property
    def seconds(self) -> float:
        return sum(part.layout.cost(SECONDS) for part in self.parts)

    @property
    def memory(self) -> float:
        return max(part.layout.cost(BYTES) for part in self.parts)


@dataclass(eq=False)
class Share:
    computed: list[Tensor] = field(default_factory=list)
    published: list[Tensor] = field(default_factory=list)
    received: dict[Tensor, None] = field(default_factory=dict)
    load: float = 0


class NoFit(Exception):
    """No split keeps to the memory."""


def plan(program: Program, limb: int, memory: float) -> Plan:
    """One part if that fits. Raises NoFit."""
    memory *= SAFE
    if (whole := _in_one_part(program, limb, memory)) is not None:
        return whole
    tables = [
        x.operands[0].size for x in program.tensors if x.op == "lookup" and len(x.operands[0].shape) == 1
    ]
    enough = max(max([2**limb, *tables]).bit_length(), LOGROWS[0])  # so that no such table is cut
    tried = dict.fromkeys(
        [min(enough, SPLIT_LOGROWS), min(enough + 1, SPLIT_LOGROWS), max(limb + 1, LOGROWS[0])]
    )
    plans = [found for logrows in tried if (found := _split(program, limb, memory, logrows))]
    if not plans:
        raise NoFit
    return min(plans, key=lambda found: found.seconds)


def _split(program: Program, limb: int, memory: float, logrows: int) -> Plan | None:
    rows = usable_rows(logrows)
    fitting = (
        n for n in range(MOST_COLUMNS, 0, -1) if Layout(logrows, 1, 0, n, 1, 1, 3).cost(BYTES) <= memory
    )
    capacity = min(next(fitting, 0) * rows, LARGEST_SHARE) * FULL
    while capacity > rows / 2:
        tiling = Tiling(program, limb, capacity, rows)
        split = _linked(tiling.program, _shares(tiling, limb, capacity, rows), limb, logrows)
        if split is None or split.memory <= memory:
            return split
        capacity *= SHRINK
    return None


def _in_one_part(program: Program, limb: int, memory: float) -> Plan | None:
    if sum(load_of(x, limb) for x in program.tensors if x.op not in FREE) * BYTES.per_column > 2 * memory:
        return None
    fitting = [plan for plan in plans_of_one_part(program, limb) if plan.memory <= memory]
    return min(fitting, key=lambda plan: plan.seconds, default=None)


def plans_of_one_part(program: Program, limb: int) -> Iterator[Plan]:
    """At every number of rows and of inner columns."""
    assembly = Assembly(limb, [x for x in program.tensors if x.op not in FREE])
    assembly.build()
    uncut, salts = assembly.finish([], [], program.outputs, usable_rows(LOGROWS[-1])), SPARE_SALTS + 1
    demand = Demand.of(uncut)
    for logrows in range(max(demand.least_logrows, LOGROWS[0]), LOGROWS.stop):
        cut = functools.partial(in_columns, room=longest_column(logrows) - salts)
        wiring = replace(uncut, constants=cut(flat(uncut.constants)), hidden=cut(flat(uncut.hidden)))
        for layout in demand.layouts(logrows, len(wiring.columns), salts):
            yield Plan(
                program,
                [Part(wiring, layout, assembly.constants, assembly.ranges, program.inputs, [], [])],
                salts,
            )


def _shares(tiling: Tiling, limb: int, capacity: float, rows: int) -> list[Share]:
    """In the program's order, each as full as it can be. A tile stands alone, so that its part is like its twins'."""
    shares, homes = [Share()], dict[Tensor, Share]()

    def share_for(load: float, needs: Sequence[Tensor]) -> Share:
        def total(share: Share) -> float:
            """A link takes whole columns."""
            new = [x for x in needs if homes[x] is not share and x not in share.received]
            senders = {homes[x] for x in new}.difference(homes[x] for x in share.received)
            return share.load + load + COMMITTED_CELL * (sum(map(cell_count, new)) + rows * len(senders))

        if total(shares[-1]) > capacity:
            shares.append(Share())
        share = shares[-1]
        share.load = total(share)
        share.received |= {x: None for x in needs if homes[x] is not share}
        return share

    for tensor in [x for x in tiling.program.tensors if x.op not in FREE]:
        if tensor in tiling.tiles:
            if any(homes[x] is shares[-1] for x in reads(tensor)):
                shares.append(Share())
            shares.insert(-1, share := Share(received=dict.fromkeys(reads(tensor))))
        else:
            share = share_for(tiling.loads.get(tensor) or load_of(tensor, limb), reads(tensor))
        share.computed.append(tensor)
        homes[tensor] = share
    for piece in tiling.outputs:
        if sum(x.size for x in shares[-1].published) + piece.size > rows - 4:
            shares.append(Share())
        share_for(piece.size, sources(piece)).published.append(piece)
    return [share for share in shares if share.computed or share.published]


def _linked(program: Program, shares: list[Share], limb: int, logrows: int) -> Plan | None:
    needs = [list(share.received) for share in shares]
    crossing = {x for needed in needs for x in needed}
    sender = {x: at for at, share in enumerate(shares) for x in share.computed}
    receivers = Counter(at for needed in needs for at in {sender[x] for x in needed})
    salts = max(receivers.values(), default=0) + 1 + SPARE_SALTS
    if (room := longest_column(logrows) - salts) < salts:
        return None
    lengths: list[int] = []  # of each link
    places: dict[
        Tensor, tuple[range, int]
    ] = {}  # the links that hold a tensor, and where in the first it starts
    parts = []
    for share, needed in zip(shares, needs):
        assembly = Assembly(limb, share.computed)
        received = {
            link: assembly.receive(lengths[link])
            for link in dict.fromkeys(n for x in needed for n in places[x][0])
        }
        for x in needed:
            links, start = places[x]
            assembly.place(x, flat([received[link] for link in links])[start : start + cell_count(x)])
        assembly.build()
        sends, start = [x for x in share.computed if x in crossing], 0
        for x in sends:
            places[x] = (
                range(len(lengths) + start // room, len(lengths) + (start + cell_count(x) - 1) // room + 1),
                start % room,
            )
            start += cell_count(x)
        sent = in_columns(assembly.supplied(sends), room)
        lengths += map(len, sent)
        wiring = assembly.finish(list(received.values()), sent, share.published, room)
        if (demand := Demand.of(wiring)).least_logrows > logrows:
            return None
        secrets = [x for x in share.computed if x.op == "input"]
        parts.append(
            Part(
                wiring,
                min(
                    demand.layouts(logrows, len(wiring.columns), salts),
                    key=lambda layout: layout.cost(SECONDS),
                ),
                assembly.constants,
                assembly.ranges,
                secrets,
                sends,
                list(received),
            )
        )
    return Plan(program, parts, salts)
