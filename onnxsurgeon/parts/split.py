"""Shares a program out among parts that each fit in memory, and links them by the values that cross."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxsurgeon import limits
from onnxsurgeon.integer.program import Array, Program, Tensor
from onnxsurgeon.parts.assembly import Assembly
from onnxsurgeon.parts.gates import Range, Wiring, flat, in_columns
from onnxsurgeon.parts.layout import (
    BYTES,
    PROOF_BYTES_PER_COLUMN,
    SECONDS,
    Demand,
    Layout,
    longest_column,
    usable_rows,
)
from onnxsurgeon.parts.packing import cell_count
from onnxsurgeon.parts.tiling import COMMITTED_CELL, FREE, Tiling, load_of, reads, sources

LOGROWS = range(10, limits.LOGROWS + 1)
SPARE_SALTS = 3  # beyond the proofs that open a column: its commitment uses up one
SPLIT_LOGROWS, MOST_COLUMNS = 15, 32  # a longer table is cut; more columns only lengthen a proof
MOST_PARTS = 10_000  # a proof of more would be past the verifier's limit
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
        return sum(part.layout.cost(SECONDS) for part in self.parts)

    @property
    def proof_bytes(self) -> int:
        return sum(part.layout.proof_bytes for part in self.parts)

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
    memory, load = SAFE * memory, sum(load_of(x, limb) for x in program.tensors if x.op not in FREE)
    whole = plans_of_one_part(program, limb) if load * BYTES.per_column < 2 * memory else []
    plans = [found for found in whole if found.memory <= memory]
    if not plans:
        tables = [x.operands[0] for x in program.tensors if x.op == "lookup"]
        longest = max([2**limb, *(x.size for x in tables if len(x.shape) == 1)])
        # So that no function's table is cut; so that all tables share a block; and the fewest.
        enough = longest.bit_length()
        tried = min(enough, SPLIT_LOGROWS), min(enough + 1, SPLIT_LOGROWS), limb + 1
        splits = (_split(program, load, limb, memory, logrows) for logrows in dict.fromkeys(tried))
        plans = [found for found in splits if found and found.proof_bytes <= SAFE * limits.PROOF_BYTES]
    if not plans:
        raise NoFit
    return min(plans, key=lambda found: found.seconds)


def _split(program: Program, load: float, limb: int, memory: float, logrows: int) -> Plan | None:
    rows = usable_rows(logrows)
    if load / rows * PROOF_BYTES_PER_COLUMN > limits.PROOF_BYTES:
        return None
    fitting = (
        n for n in range(MOST_COLUMNS, 0, -1) if Layout(logrows, 1, 0, n, 1, 1, 3).cost(BYTES) <= memory
    )
    capacity = min(next(fitting, 0) * rows, LARGEST_SHARE) * FULL
    while capacity > max(rows / 2, load / MOST_PARTS):
        tiling = Tiling(program, limb, capacity, rows)
        split = _linked(tiling.program, _shares(tiling, limb, capacity, rows), limb, logrows)
        if split is None or split.memory <= memory:
            return split
        capacity *= SHRINK
    return None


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
                [Part(wiring, layout, assembly.constants, assembly.ranges, program.inputs, [], [], [])],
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
        if (demand := Demand.of(wiring)).least_logrows > logrows:
            return None
        layout = min(demand.layouts(logrows, len(wiring.columns), salts), key=lambda x: x.cost(SECONDS))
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
