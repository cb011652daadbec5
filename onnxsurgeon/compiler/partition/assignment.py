"""Decides which part computes each tensor, and which part publishes each output and each digest."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxsurgeon import poseidon
from onnxsurgeon.compiler.constraints.assembly import Chunk
from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import FREE, Program, Tensor, reads, sources
from onnxsurgeon.compiler.partition.cuts import pieces
from onnxsurgeon.compiler.partition.tiling import CutProgram

SMALL_LINK = 1 / 32  # A tensor of at most this share of a column is cheap to copy in every part.
SHARED_BY = 3  # A tensor counts as shared between layers if more of the model's nodes than this read it.


@dataclass(eq=False)
class Partition:
    """The tensors of one part, before its gates are built."""

    computed: list[Tensor] = field(default_factory=list)
    published: list[Tensor] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    received: dict[Tensor, None] = field(default_factory=dict)  # An ordered set.
    estimate: ResourceEstimate = field(default_factory=ResourceEstimate)  # Without the links.
    is_group: bool = False  # Whether it is a tile or a slice.
    relayed: list[Tensor] = field(default_factory=list)  # Those of the received tensors that it sends on.

    def joined(self, following: "Partition") -> "Partition":
        """Return one partition that does the work of this one and of the next."""
        own = set(self.computed)
        received = {x: None for x in (*self.received, *following.received) if x not in own}
        return Partition(
            self.computed + following.computed,
            self.published + following.published,
            self.chunks + following.chunks,
            received,
            self.estimate + following.estimate,
            relayed=[x for x in dict.fromkeys(self.relayed + following.relayed) if x in received],
        )

    @property
    def sends_parcels(self) -> bool:
        """Whether it only takes an input and sends it on in parcels, each of which then gets links of its own.

        This is read off its tensors, since an audit builds the parts again from nothing else.
        """
        return [x.op for x in self.computed[:2]] == ["input", "within"] and all(
            x.op == "within" and reads(x) == self.computed[:1] for x in self.computed[1:]
        )

    @property
    def public_values(self) -> float:
        """How many of the rows for public values it takes, apart from its zeros."""
        return sum(x.size for x in self.published) + len(self.chunks) + self.estimate.drawn


def assign(program: CutProgram, model: CostModel) -> list[Partition]:
    """Assign the program's tensors to partitions, each of which receives only from earlier ones.

    A tile or a slice gets a partition to itself, so that its wiring is the same as that of its siblings. The other
    tensors are cut into pieces. Those, and then the outputs, go in order into the last partition. A new one is opened
    when that is full, or when it has so many tables that further columns cost more than a new part.
    """
    groups = {x: group for group in program.groups for x in group}
    leaders = {x: group[0] for x, group in groups.items()}
    computed = _shared_first([x for x in program.tensors if x.op not in FREE], groups.keys(), model)
    unread = Counter(x for reader in computed for x in reads(reader))
    partitions = [Partition()]
    homes: dict[Tensor, Partition] = {}

    def links(partition: Partition, needed: Sequence[Tensor], made: Sequence[Tensor]) -> ResourceEstimate:
        """Estimate a partition's links, if it ended with work that reads `needed` and computes `made`."""
        cells_by_sender = Counter[Partition]()
        for x in {*partition.received, *needed}:
            cells_by_sender[homes[x]] += cell_count(x) if homes[x] is not partition else 0
        # A tensor may have to be sent if it has readers left.
        sending = (model.sending(x) for x in (*partition.computed, *made) if unread[x])
        return sum(sending, ResourceEstimate(links=sum(map(model.columns, cells_by_sender.values()))))

    def with_room(work: ResourceEstimate, needed: Sequence[Tensor], made: Sequence[Tensor]) -> Partition:
        """Charge the last partition for some work, or a new one if the work does not fit or is quicker there."""
        last = partitions[-1]
        together = last.estimate + work + links(last, needed, made)
        apart = last.estimate + links(last, [], []), work + links(Partition(), needed, made)
        if not model.fits(together) or model.seconds(together) > sum(map(model.seconds, apart)):
            partitions.append(last := Partition())
        last.estimate += work
        last.received |= {x: None for x in needed if homes[x] is not last}
        return last

    for is_grouped, run in itertools.groupby(computed, groups.__contains__):
        for piece in (
            (groups[x] for x in run if x is groups[x][-1])
            if is_grouped
            else pieces(list(run), unread, leaders, model)
        ):
            needed = [y for member in piece for y in reads(member)]
            received = {y: None for y in needed if y in homes}
            unread.subtract(needed)
            if is_grouped:  # All that a group reads has its partition by now.
                own = Partition(piece, received=received, is_group=True)
                if any(homes[y] is partitions[-1] for y in received):
                    partitions.append(Partition())
                partitions.insert(-1, own)  # The last partition stays open.
            else:
                own = with_room(sum(map(model.computing, piece), ResourceEstimate()), list(received), piece)
                own.computed += piece
            homes |= dict.fromkeys(piece, own)
    for shown in output_pieces(program, model.longest):
        if partitions[-1].public_values + shown.size > model.longest:
            partitions.append(Partition())
        with_room(ResourceEstimate(shown.size), sources(shown), []).published.append(shown)
    hashing = functools.cache(model.hashing)
    for chunk in record_chunks(program):
        if partitions[-1].public_values >= model.longest:
            partitions.append(Partition())
        work = hashing(chunk.integers.size, chunk.lane_bits)
        with_room(work, sources(chunk.integers), []).chunks.append(chunk)
    partitions = [x for x in partitions if x.computed or x.published or x.chunks]
    _relay(partitions, homes, model)
    return partitions


def _shared_first(computed: list[Tensor], grouped: Container[Tensor], model: CostModel) -> list[Tensor]:
    """Move to the front the small tensors that come from the input and that several layers read, such as masks.

    They would otherwise be computed in the first layer that needs them, which would then be unlike the others.
    """
    small: set[Tensor] = set()
    origins = defaultdict[Tensor, set[str]](set)  # Those of each tensor's readers.
    for x in computed:
        if x not in grouped and cell_count(x) <= SMALL_LINK * model.rows and small.issuperset(reads(x)):
            small.add(x)
        for y in reads(x):
            origins[y].add(x.origin)
    first = {x for x in small if len(origins[x]) > SHARED_BY}
    for x in reversed(computed):
        first.update(reads(x) if x in first else ())
    return sorted(computed, key=lambda x: x not in first)


def _relay(partitions: list[Partition], homes: dict[Tensor, Partition], model: CostModel) -> None:
    """Hand small tensors, such as a mask, from part to part along a chain, and not to each reader from where they are made.

    Each reader then needs one link less. The parts of the chain also stay alike, since each receives the same columns.
    """
    for number, (before, own) in enumerate(itertools.pairwise(partitions), 1):
        if before.is_group or own.is_group or not any(homes[x] is before for x in own.received):
            continue
        chain = itertools.takewhile(lambda later: not later.is_group, partitions[number:])
        wanted = {x for later in chain for x in later.received if cell_count(x) <= SMALL_LINK * model.rows}
        # A part that reads one of a link's tensors has the others for nothing.
        senders = {homes[x] for x in before.received}
        before.relayed = [
            x for home in partitions[: number - 1] if home in senders for x in home.computed if x in wanted
        ]
        before.received |= dict.fromkeys(before.relayed)
        own.received |= dict.fromkeys([*before.relayed, *(x for x in before.computed if x in wanted)])


def output_pieces(program: Program, longest: int) -> Iterator[Tensor]:
    """Yield the outputs in order, in pieces that one part can publish."""
    for output in program.outputs:
        for first in range(0, output.size, longest):
            yield ProgramBuilder().take([output], np.arange(first, min(first + longest, output.size)))


def record_chunks(program: Program) -> Iterator[Chunk]:
    """Yield the chunks of the record in order. They do not depend on the plan, so neither does a commitment."""
    for lane_bits, integers in program.record.items():
        for run in poseidon.chunks(integers.size, lane_bits):
            yield Chunk(ProgramBuilder().take([integers], np.array(run)), lane_bits)
