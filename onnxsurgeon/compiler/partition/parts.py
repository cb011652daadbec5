"""Builds the gates of each part and the links between the parts, which gives a plan with exact layouts.

A link is a column of cells that one part sends and others receive. Each of their proofs commits to that column, and
the verifier checks that the commitments are equal. Random salts at the end of the column keep its values secret.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import longest_column, usable_rows
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.cost import BYTES, KEY_SECONDS, SECONDS, CostModel
from onnxsurgeon.compiler.constraints.gates import FREE_ROWS, Range, Wiring, flat, in_columns
from onnxsurgeon.compiler.constraints.layout import GateCounts, Layout, is_addressable
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.program import FREE, Array, Program, Tensor, reads, sources
from onnxsurgeon.compiler.partition.assignment import Partition, output_pieces, record_chunks
from onnxsurgeon.compiler.partition.templates import Templates

# A shorter limb's table could not hide its lookups, and a longer one's fills too many rows.
LIMBS = range(9, 16)
LOGROWS = range(10, limits.LOGROWS + 1)  # The sizes that a part can have.
# Each proof that opens a column reveals one linear equation in its cells, and so needs one salt. A column has this
# many more: one for the equation that its commitment gives, and two to spare.
SPARE_SALTS = 3


@dataclass(frozen=True)
class Part:
    """One circuit, which gets a proof of its own. Parts with equal wiring have one template, and share a key."""

    wiring: Wiring
    layout: Layout
    constants: Callable[[], Array]  # Computes their values, which a plan that is only priced never needs.
    matrices: list[Array]  # The public ones, which its challenged products are about.
    ranges: list[Range]  # The bounds that the checker must find enforced.
    secrets: list[Tensor]  # The program's inputs that enter here.
    sends: list[Tensor]
    received: list[int]  # Links, which are numbered through all parts.
    sent: list[int]
    computed: list[Tensor]

    @property
    def template(self) -> int:
        """A hash of what its key depends on."""
        return hash((self.layout, self.wiring.likeness))


@dataclass(frozen=True)
class StoredPartition:
    """A partition by numbers: those of its tensors in the program, and how many pieces and chunks it takes in turn."""

    computed: list[int]
    received: list[int]
    relayed: list[int]
    published: int
    chunks: int


@dataclass(frozen=True)
class Recipe:
    """The planner's choices, from which `rebuild` makes the same parts of the same program again."""

    limb: int
    logrows: int
    inner_columns: int = 0  # For a program of one part. The rest is for one of several.
    memory: float = 0
    partitions: tuple[StoredPartition, ...] = ()


@dataclass(frozen=True)
class Plan:
    """A program, cut as its parts need it, and those parts. Each part receives only from earlier ones."""

    program: Program
    parts: list[Part]
    salts: int  # Per committed column.
    recipe: Recipe

    @property
    def seconds(self) -> float:
        """The predicted CPU time of a proof."""
        return sum(SECONDS.of(part.layout) for part in self.parts)

    @property
    def seconds_with_keys(self) -> float:
        """The predicted CPU time of the keys and one proof."""
        return self.seconds + sum(map(KEY_SECONDS.of, {x.template: x.layout for x in self.parts}.values()))

    @property
    def memory(self) -> float:
        """The predicted bytes that it takes to prove the largest part."""
        return max(BYTES.of(part.layout) for part in self.parts)


def plans_of_one_part(program: Program, limb: int) -> Iterator[Plan]:
    """Yield the whole program as one part, in every layout. There is none if it has too many cells for ezkl."""
    computed = [x for x in program.tensors if x.op not in FREE]
    assembly = Assembly(limb, computed)
    assembly.build()
    uncut = assembly.finish([], [], program.outputs, record_chunks(program), usable_rows(LOGROWS[-1]))
    counts = GateCounts.of(uncut)
    salts = 1 + SPARE_SALTS
    for logrows in range(max(counts.least_logrows, LOGROWS.start), LOGROWS.stop):
        room = longest_column(logrows) - salts
        constants = in_columns(flat(uncut.constants), room - FREE_ROWS)
        hidden, challenges = (in_columns(flat(cells), room) for cells in (uncut.hidden, uncut.challenges))
        wiring = replace(uncut, constants=constants, hidden=hidden, challenges=challenges)
        for layout in counts.layouts_of(wiring, logrows, salts):
            if is_addressable(wiring, layout, salts):
                part = Part(
                    wiring,
                    layout,
                    assembly.constants,
                    assembly.gadgets.matrices,
                    assembly.ranges,
                    program.inputs,
                    [],
                    [],
                    [],
                    computed,
                )
                yield Plan(program, [part], salts, Recipe(limb, logrows, layout.inner_columns))


def link(program: Program, partitions: list[Partition], model: CostModel, memory: float) -> Plan | None:
    """Build a part for each partition, in its quickest layout within `memory`, or its quickest if none is within.

    Returns None if the salts, a table or the outputs do not fit the model's rows, or a part has too many cells.
    """
    senders: dict[Tensor, Partition] = {}  # The latest part that has a tensor to send.
    sends: dict[Partition, set[Tensor]] = {partition: set() for partition in partitions}
    receivers = Counter[Partition]()
    for partition in partitions:
        receivers.update({senders[x] for x in partition.received})
        for x in partition.received:
            sends[senders[x]].add(x)
        senders |= dict.fromkeys([*partition.computed, *partition.relayed], partition)
    salts = max(receivers.values(), default=0) + 1 + SPARE_SALTS
    if (room := longest_column(model.logrows) - salts) < max(salts, 2 * FREE_ROWS):
        return None
    numbers = {x: at for at, x in enumerate(program.tensors)}
    lengths: list[int] = []  # Of each link.
    starts: dict[Tensor, int] = {}  # Where each sent tensor begins, as if the links were full and end to end.
    parts, templates = [], Templates()
    layouts: dict[Wiring, Layout | None] = {}
    for partition in partitions:
        assembly = Assembly(model.limb, partition.computed)
        received: dict[int, Array] = {}  # The part's cells for each link that it receives.
        for x in partition.received:
            first, start = divmod(starts[x], room)
            links = range(first, first + math.ceil((start + cell_count(x)) / room))
            received |= {at: assembly.receive(lengths[at]) for at in links if at not in received}
            assembly.place(x, flat([received[at] for at in links])[start : start + cell_count(x)])
        assembly.build(has_short_columns=model.logrows <= model.limb + 1)

        # The largest go first, so that a link's order does not depend on whether its small tensors are new or relayed.
        outgoing = sorted(sends[partition], key=lambda x: (-cell_count(x), numbers[x]))
        sent: dict[int, Array] = {}
        for bundle in [[x] for x in outgoing] if partition.sends_parcels else [outgoing]:
            starts |= zip(bundle, itertools.accumulate(map(cell_count, bundle), initial=len(lengths) * room))
            for column in in_columns(assembly.supplied(bundle), room):
                sent[len(lengths)] = column
                lengths.append(len(column))

        columns = list(received.values()), list(sent.values())
        wiring = templates.wiring(assembly.finish(*columns, partition.published, partition.chunks, room))
        if wiring not in layouts:
            layouts[wiring] = _quickest_layout(wiring, model.logrows, salts, memory)
        if (layout := layouts[wiring]) is None:
            return None
        secrets = [x for x in partition.computed if x.op == "input"]
        part = Part(
            wiring,
            layout,
            assembly.constants,
            assembly.gadgets.matrices,
            templates.ranges(assembly.ranges),
            secrets,
            outgoing,
            [*received],
            [*sent],
            partition.computed,
        )
        parts.append(part)
    stored = tuple(_stored(partition, numbers) for partition in partitions)
    return Plan(program, parts, salts, Recipe(model.limb, model.logrows, memory=memory, partitions=stored))


def _quickest_layout(wiring: Wiring, logrows: int, salts: int, memory: float) -> Layout | None:
    counts = GateCounts.of(wiring)
    layout = min(
        counts.layouts_of(wiring, logrows, salts), key=lambda x: (BYTES.of(x) > memory, SECONDS.of(x))
    )
    return layout if counts.least_logrows <= logrows and is_addressable(wiring, layout, salts) else None


def rebuild(program: Program, recipe: Recipe) -> Plan:
    """Build the parts of a program again. Raise ValueError unless the recipe, which may be hostile, covers all of it."""
    if recipe.limb not in LIMBS or recipe.logrows not in LOGROWS:
        raise ValueError("its recipe has sizes that no circuit has")
    if not recipe.partitions:
        plan = next((x for x in plans_of_one_part(program, recipe.limb) if x.recipe == recipe), None)
    else:
        model = CostModel(recipe.limb, recipe.logrows, recipe.memory)
        plan = link(program, _restored(program, recipe, model), model, recipe.memory)
    if plan is None:
        raise ValueError("its recipe gives no parts")
    return plan


def _stored(partition: Partition, numbers: dict[Tensor, int]) -> StoredPartition:
    lists = partition.computed, partition.received, partition.relayed
    computed, received, relayed = ([numbers[x] for x in own] for own in lists)
    return StoredPartition(computed, received, relayed, len(partition.published), len(partition.chunks))


def _restored(program: Program, recipe: Recipe, model: CostModel) -> list[Partition]:
    pieces, chunks = output_pieces(program, model.longest), record_chunks(program)
    waiting = {at: x for at, x in enumerate(program.tensors) if x.op not in FREE}
    done: dict[int, Tensor] = {}
    partitions = []
    for stored in recipe.partitions:
        own = set(stored.computed)
        if len(own) < len(stored.computed) or own - waiting.keys() or stored.received - done.keys():
            raise ValueError("its recipe computes a tensor twice, or receives one too early")
        partition = Partition(
            [waiting.pop(at) for at in stored.computed],
            list(itertools.islice(pieces, stored.published)),
            list(itertools.islice(chunks, stored.chunks)),
            {done[at]: None for at in stored.received},
            relayed=[done[at] for at in stored.relayed if at in stored.received],
        )
        at_hand = set(partition.received)
        shown = [*partition.published, *(chunk.integers for chunk in partition.chunks)]
        for x in partition.computed:
            at_hand.update([x] if at_hand.issuperset(reads(x)) else [])
        if not at_hand.issuperset([*partition.computed, *(x for y in shown for x in sources(y))]):
            raise ValueError("its recipe reads a tensor that the part does not have")
        done |= zip(stored.computed, partition.computed)
        partitions.append(partition)
    if [*waiting, *pieces, *chunks]:
        raise ValueError("its recipe leaves out some of the program")
    return partitions
