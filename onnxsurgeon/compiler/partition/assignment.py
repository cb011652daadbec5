"""Decides which part computes each tensor, and which part publishes each output and each digest."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxsurgeon import poseidon
from onnxsurgeon.compiler.constraints.assembly import Chunk
from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import FREE, Program, Tensor, reads, sources
from onnxsurgeon.compiler.partition.tiling import CutProgram


@dataclass(eq=False)
class Partition:
    """The tensors of one part, before its gates are built."""

    computed: list[Tensor] = field(default_factory=list)
    published: list[Tensor] = field(default_factory=list)
    chunks: list[Chunk] = field(default_factory=list)
    received: dict[Tensor, None] = field(default_factory=dict)  # An ordered set.
    estimate: ResourceEstimate = field(default_factory=ResourceEstimate)  # Without the links.


def assign(program: CutProgram, model: CostModel) -> list[Partition]:
    """Assign the program's tensors to partitions, each of which receives only from earlier ones.

    A tile or a slice gets a partition to itself, so that its wiring is the same as that of its siblings. The other
    tensors, and then the outputs, go in order into the last partition. A new one is opened when that is
    full, or when it has so many tables that further columns cost more than a new part.
    """
    computed = [x for x in program.tensors if x.op not in FREE]
    groups = {x: group for group in program.groups for x in group}
    unread = Counter(x for reader in computed for x in reads(reader))
    partitions = [Partition()]
    homes: dict[Tensor, Partition] = {}

    def links(partition: Partition, needed: Sequence[Tensor], made: Sequence[Tensor]) -> ResourceEstimate:
        """Estimate a partition's links, if it ended with work that reads `needed` and computes `made`."""
        cells_by_sender = Counter[Partition]()
        for x in {*partition.received, *needed}:
            cells_by_sender[homes[x]] += cell_count(x) if homes[x] is not partition else 0
        # A tensor may have to be sent if it has readers left, other than this work.
        sending = (model.sending(x) for x in (*partition.computed, *made) if unread[x] > int(x in needed))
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

    for x in computed:
        if x not in groups:
            homes[x] = with_room(model.computing(x), reads(x), [x])
            homes[x].computed.append(x)
            unread.subtract(reads(x))
        elif x is groups[x][-1]:  # All that the group reads has its partition by now.
            needed = [y for member in groups[x] for y in reads(member)]
            own = Partition(groups[x], received={y: None for y in needed if y in homes})
            if any(homes[y] is partitions[-1] for y in own.received):
                partitions.append(Partition())
            partitions.insert(-1, own)  # The last partition stays open.
            homes |= dict.fromkeys(own.computed, own)
            unread.subtract(needed)
    for piece in output_pieces(program, model.longest):
        if sum(x.size for x in partitions[-1].published) + piece.size > model.longest:
            partitions.append(Partition())
        with_room(ResourceEstimate(piece.size), sources(piece), []).published.append(piece)
    hashing = functools.cache(model.hashing)
    for chunk in record_chunks(program):
        if sum(x.size for x in partitions[-1].published) + len(partitions[-1].chunks) >= model.longest:
            partitions.append(Partition())
        work = hashing(chunk.integers.size, chunk.lane_bits)
        with_room(work, sources(chunk.integers), []).chunks.append(chunk)
    return [x for x in partitions if x.computed or x.published or x.chunks]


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
