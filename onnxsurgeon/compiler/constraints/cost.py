"""The cost model: what a part takes in time, memory and disk.

Every cost is a linear function of a part's `Layout`, with one of the sets of `Rates` below. A part that has been built
has an exact layout (`layout.GateCounts`). The planner must also decide about parts that it has not built, so
`CostModel` estimates what each tensor needs, adds that up, and prices the sum by the same rates.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnxsurgeon.backends.columns import usable_rows
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.digests import digests
from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.constraints.gates import DRAWN, PRIVATE
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.constraints.noise import PER_COLUMN
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.constraints.schedule import terms_of
from onnxsurgeon.compiler.ir.program import FREE, Program, Tensor, reads

# What a committed cell costs, relative to a slot with its three cells and their selectors.
COMMITTED_CELL = 0.5
COPY_SLOTS = 2  # To copy a cell into a hint: one for the difference, and one to check that it is 0.
ROWS_FOR_ZEROS = 4  # A column of outputs or a table leaves this many rows for the zeros that go with it.
# In one of several parts that has no lookups. Larger ones are hardly faster per slot, and their keys fill the disk.
MOST_SLOTS = 2**19
MOST_COLUMNS = 32  # Of gates, in one of several parts. More only lengthen a proof.
MANY_COLUMNS = 16  # A part with so many columns of gates is taken to have two in each block.
TYPICAL_HINTS = 0.2  # Hint cells per slot, in a typical part.
TYPICAL_LINKS = 3  # Link columns of a typical part.


@dataclass(frozen=True)
class Rates:
    """The coefficients of one cost, fitted by `benchmarks/proof_costs.py`. All but `start` are per row."""

    start: float  # Paid once, whatever the rows.
    base: float
    per_column: float  # A column of gates holds two operands and a result.
    per_block: float
    per_table_block: float
    per_lookup: float  # There is one lookup argument for each pair of a column and a table block.
    per_commitment: float

    def of(self, layout: Layout) -> float:
        """Predict this cost for a part with the given layout."""
        start, *per_row = vars(self).values()
        return float(start + sum(rate * term for rate, term in zip(per_row, layout.terms, strict=True)))


# CPU seconds and peak memory of a proof; CPU seconds and size of a proving key; CPU seconds to commit to the constants.
SECONDS = Rates(0.782, 0.000118, 5.52e-05, 1.94e-05, 0.0, 6.94e-05, 7.46e-05)
BYTES = Rates(45e6, 5860, 2090, 508, 0, 1900, 1600)
KEY_SECONDS = Rates(0.129, 0.0, 8.6e-05, 5.81e-05, 1.95e-05, 0.0, 7.75e-05)
KEY_BYTES = Rates(1450, 2170, 1270, 385, 1210, 364, 323)
COMMIT_SECONDS = Rates(0.739, 0.0, 0.0, 0.0, 0.0, 0.0, 4.45e-06)


@dataclass(frozen=True)
class ResourceEstimate:
    """What some work needs of a part. Estimates add up, and may be fractions, since they can be averages."""

    slots: float = 0
    hints: float = 0  # Cells that the prover supplies and that stay in the part.
    constants: float = 0  # Cells.
    sent: float = 0  # Cells that go to other parts. They share columns.
    links: float = 0  # Further columns that are committed to as links.
    tables: float = 0  # Blocks that the tables of functions and embeddings fill.
    challenges: float = 0  # Cells of challenges, each of which is committed and published.
    folded: float = (
        0  # Cells of public matrices that are folded with those. They do not shrink with a matrix's width.
    )
    ranges: frozenset[int] = frozenset()  # The lengths of the tables for range checks, which tensors share.

    def __add__(self, other: "ResourceEstimate") -> "ResourceEstimate":
        pairs = zip(vars(self).values(), vars(other).values())
        return ResourceEstimate(*(a | b if isinstance(a, frozenset) else a + b for a, b in pairs))

    def scaled(self, share: float, constants: float = 1) -> "ResourceEstimate":
        """Estimate the same work on a `share` of the elements, which needs the share `constants` of the constants."""
        rest = replace(self, constants=self.constants * constants, tables=self.tables * constants)
        rest = replace(rest, challenges=self.challenges * constants)
        return replace(rest, slots=self.slots * share, hints=self.hints * share, sent=self.sent * share)

    @property
    def drawn(self) -> float:
        """The cells that the verifier computes."""
        return self.challenges + self.folded

    @property
    def size(self) -> float:
        """The amount of work as one number, in slots."""
        return self.slots + self.drawn + COMMITTED_CELL * (self.hints + self.constants + self.drawn)


SENDING_A_COPY = ResourceEstimate(COPY_SLOTS, sent=1)  # Per cell.


@dataclass(frozen=True)
class CostModel:
    """Estimates and prices parts of 2**logrows rows, whose range checks use limbs of `limb` bits."""

    limb: int
    logrows: int
    memory: float  # A part fits if it is estimated to take at most this many bytes.
    _estimates: dict[Tensor, ResourceEstimate] = field(default_factory=dict)
    _hints: set[Tensor] = field(default_factory=set)

    @property
    def rows(self) -> int:
        """The rows that a part can use."""
        return usable_rows(self.logrows)

    @property
    def longest(self) -> int:
        """The most entries of one table, and the most values that one part can publish."""
        return self.rows - ROWS_FOR_ZEROS

    def columns(self, cells: float) -> int:
        """How many columns that many cells take."""
        return math.ceil(cells / self.rows)

    def computing(self, tensor: Tensor) -> ResourceEstimate:
        """Estimate what it takes to compute a tensor from its operands, by building its gates on their own."""
        if tensor in self._estimates:
            return self._estimates[tensor]
        assembly = Assembly(self.limb, [tensor])
        for x in reads(tensor):
            assembly.place(x, assembly.receive(cell_count(x)))
        assembly.build()
        if assembly.gadgets.is_hint(assembly.cells(tensor)):
            self._hints.add(tensor)
        return self._estimates.setdefault(tensor, self._measured(assembly.gadgets))

    def size_of(self, program: Program) -> float:
        """Estimate all the work of a program, in slots."""
        return sum(self.computing(x).size for x in program.tensors if x.op not in FREE)

    def may_be_one_part(self, program: Program) -> bool:
        """Whether one part is worth building, which is slow for a large program. Its gates must not take twice the memory."""
        return self.size_of(program) * BYTES.per_column < 2 * self.memory

    def hashing(self, count: int, lane_bits: int) -> ResourceEstimate:
        """Estimate what it takes to publish the digest of so many integers of a record."""
        gadgets = Gadgets(self.limb)
        digests(gadgets, gadgets.gate("received", [], (1, count)), lane_bits)
        return self._measured(gadgets)

    def _measured(self, gadgets: Gadgets) -> ResourceEstimate:
        gadgets.check_signs()
        total = ResourceEstimate(gadgets.range_slots, ranges=gadgets.range_tables)
        for gate in gadgets.gates:
            count = math.prod(gate.shape)
            if gate.kind in PRIVATE:
                total += ResourceEstimate(hints=count)
            elif gate.kind == "constant":
                total += ResourceEstimate(constants=count)
            elif gate.kind in DRAWN:
                total += (
                    ResourceEstimate(folded=count) if gate.matrices else ResourceEstimate(challenges=count)
                )
            elif gate.kind == "lookup":
                table = gate.operands[0]
                total += ResourceEstimate(
                    count, tables=0 if gadgets.is_host(table) else len(table) / self.rows
                )
            elif gate.kind != "received":
                total += ResourceEstimate(count * terms_of(gate))
        return total

    def sending(self, tensor: Tensor) -> ResourceEstimate:
        """Estimate what it adds to the part that computes a tensor to send it to other parts.

        A link can hold only cells that the prover supplies. A hint is such a cell already, and merely moves from the
        part's own columns to the link. Any other cell is copied first.
        """
        self.computing(tensor)  # This finds out whether the tensor is a hint.
        per_cell = ResourceEstimate(hints=-1, sent=1) if tensor in self._hints else SENDING_A_COPY
        return per_cell.scaled(cell_count(tensor))

    def alone(self, tensor: Tensor) -> ResourceEstimate:
        """Estimate a part that receives one link, computes a tensor, and sends it on."""
        return ResourceEstimate(links=1) + self.computing(tensor) + self.sending(tensor)

    def layout(self, estimate: ResourceEstimate) -> Layout:
        """Estimate the layout of a part. The exact layout may have other inner columns, if that is cheaper."""
        table_blocks = math.ceil(estimate.tables + sum(estimate.ranges) / self.rows)
        lookups = len(estimate.ranges) + math.ceil(estimate.tables)
        noise = 2 * PER_COLUMN * lookups
        slots = math.ceil(estimate.slots + estimate.drawn) + noise
        supplied = estimate.hints + noise, estimate.constants + 1, estimate.sent, estimate.drawn
        commitments = sum(map(self.columns, supplied)) + math.ceil(estimate.links)
        inner = 2 if slots >= MANY_COLUMNS * self.rows else 1
        return Layout(
            self.logrows, inner, slots, self.columns(slots / inner), table_blocks, lookups, commitments
        )

    def fits(self, estimate: ResourceEstimate) -> bool:
        """Whether one part can take this work."""
        layout = self.layout(estimate)
        is_publishable = estimate.drawn <= self.longest
        most_columns = MOST_COLUMNS if layout.lookups else self._most_columns
        return (
            is_publishable
            and layout.blocks * layout.inner_columns <= most_columns
            and BYTES.of(layout) <= self.memory
        )

    def seconds(self, estimate: ResourceEstimate, parts: int = 1, keys: float = 0) -> float:
        """Predict the CPU time to prove `parts` parts of this size, and to make `keys` proving keys for them."""
        layout = self.layout(estimate)
        return keys * KEY_SECONDS.of(layout) + parts * SECONDS.of(layout)

    @cached_property
    def full_part(self) -> ResourceEstimate:
        """The largest typical part that fits. It is empty if not even the plainest part does."""
        plainest = ResourceEstimate(self.rows / 2, links=1, ranges=frozenset([2**self.limb]))
        typical = (
            replace(plainest, slots=slots, hints=TYPICAL_HINTS * slots, constants=1, links=TYPICAL_LINKS)
            for slots in range(self._most_columns * self.rows - self.rows // 2, 0, -self.rows)
        )
        return next(filter(self.fits, [*typical, plainest]), ResourceEstimate())

    @property
    def _most_columns(self) -> int:
        return min(MOST_SLOTS >> self.logrows, MOST_COLUMNS)
