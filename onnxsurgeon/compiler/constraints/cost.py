"""What some tensors ask of a part, estimated before the part is built, and whether that fits."""

import math
from dataclasses import dataclass

from onnxsurgeon.backends.columns import usable_rows
from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.gates import HINTS
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.constraints.noise import PER_COLUMN
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.constraints.schedule import terms_of
from onnxsurgeon.compiler.ir.program import Tensor, reads

COMMITTED_CELL = 0.5  # of a slot, which has three cells and their selectors
SENDING_SLOTS = 4  # per cell, for a copy that can stand in a committed column
MOST_SLOTS = 2**19  # larger parts are hardly faster per slot, and their keys fill the disk
MOST_COLUMNS = 32  # more only lengthen a proof
USUAL_HINTS, USUAL_LINKS = 0.2, 3  # per slot, and per part


@dataclass(frozen=True)
class Rates:
    """Per row, fitted by `benchmarks/proof_costs.py`."""

    start: float  # once, whatever the rows
    base: float
    per_column: float  # of gates: two operands and a result
    per_block: float
    per_table_block: float
    per_lookup: float  # one argument for each pair of a column and a table block
    per_commitment: float

    def of(self, layout: Layout) -> float:
        start, *per_row = vars(self).values()
        return float(start + sum(rate * term for rate, term in zip(per_row, layout.terms, strict=True)))


SECONDS = Rates(0.782, 0.000118, 5.52e-05, 1.94e-05, 0.0, 6.94e-05, 7.46e-05)
BYTES = Rates(45e6, 5860, 2090, 508, 0, 1900, 1600)
KEY_SECONDS = Rates(0.129, 0.0, 8.6e-05, 5.81e-05, 1.95e-05, 0.0, 7.75e-05)
KEY_BYTES = Rates(1450, 2170, 1270, 385, 1210, 364, 323)
COMMIT_SECONDS = Rates(0.739, 0.0, 0.0, 0.0, 0.0, 0.0, 4.45e-06)


@dataclass(frozen=True)
class ResourceEstimate:
    slots: float = 0
    hints: float = 0  # cells
    constants: float = 0
    links: float = 0  # columns
    tables: float = 0  # blocks, for the tables of functions and embeddings
    ranges: frozenset[int] = frozenset()  # the lengths of the tables of zeros, which tensors share

    def __add__(self, other: "ResourceEstimate") -> "ResourceEstimate":
        return ResourceEstimate(
            self.slots + other.slots,
            self.hints + other.hints,
            self.constants + other.constants,
            self.links + other.links,
            self.tables + other.tables,
            self.ranges | other.ranges,
        )

    def scaled(self, elements: float, constants: float) -> "ResourceEstimate":
        """For a share of the elements, which needs a share of the constants."""
        return ResourceEstimate(
            self.slots * elements,
            self.hints * elements,
            self.constants * constants,
            self.links,
            self.tables * constants,
            self.ranges,
        )

    @property
    def size(self) -> float:
        """In slots."""
        return self.slots + COMMITTED_CELL * (self.hints + self.constants)


class CostModel:
    """For parts of one number of rows, within one budget."""

    def __init__(self, limb: int, logrows: int, memory: float) -> None:
        self.limb, self.logrows, self.rows, self._memory = limb, logrows, usable_rows(logrows), memory
        self.longest = self.rows - 4  # of a table, or of what a part publishes. The rest is for its zeros
        self._most_columns = min(MOST_SLOTS >> logrows, MOST_COLUMNS)

    def load(self, tensor: Tensor) -> ResourceEstimate:
        """Apart from what it reads."""
        assembly = Assembly(self.limb, [tensor])
        for x in reads(tensor):
            assembly.place(x, assembly.receive(cell_count(x)))
        assembly.build()
        load = ResourceEstimate(assembly.gadgets.range_slots, ranges=assembly.gadgets.range_tables)
        for gate in assembly.gadgets.gates:
            count = math.prod(gate.shape)
            if gate.kind in ("secret", *HINTS):
                load += ResourceEstimate(hints=count)
            elif gate.kind == "constant":
                load += ResourceEstimate(constants=count)
            elif gate.kind == "lookup":
                load += ResourceEstimate(count, tables=1 / max((self.rows - 1) // len(gate.operands[0]), 1))
            elif gate.kind != "received":
                load += ResourceEstimate(count * terms_of(gate))
        return load

    def columns(self, cells: float) -> int:
        return math.ceil(cells / self.rows)

    def sending(self, cells: float) -> ResourceEstimate:
        return ResourceEstimate(SENDING_SLOTS * cells, links=self.columns(cells))

    def fits(self, load: ResourceEstimate) -> bool:
        layout = self._layout(load)
        return layout.blocks <= self._most_columns and BYTES.of(layout) <= self._memory

    def seconds(self, load: ResourceEstimate, twins: int = 1) -> float:
        """Of one key, and a proof of each of the parts that share it."""
        return KEY_SECONDS.of(self._layout(load)) + twins * self.proof_seconds(load)

    def proof_seconds(self, load: ResourceEstimate) -> float:
        return SECONDS.of(self._layout(load))

    def full(self) -> ResourceEstimate:
        """A usual part that takes no more. It is empty if not even the plainest part fits."""
        ranges = frozenset([2**self.limb])
        usual = (
            ResourceEstimate(slots, USUAL_HINTS * slots, links=USUAL_LINKS, constants=1, ranges=ranges)
            for slots in range(self._most_columns * self.rows - self.rows // 2, 0, -self.rows)
        )
        return next(
            filter(self.fits, [*usual, ResourceEstimate(self.rows / 2, links=1, ranges=ranges)]),
            ResourceEstimate(),
        )

    def _layout(self, load: ResourceEstimate) -> Layout:
        table_blocks = math.ceil(load.tables + sum(load.ranges) / self.rows)
        lookups = len(load.ranges) + math.ceil(load.tables)
        slots = math.ceil(load.slots) + 2 * PER_COLUMN * lookups
        committed = self.columns(load.hints) + self.columns(load.constants + 1) + math.ceil(load.links)
        return Layout(
            self.logrows, 1, slots, self.columns(slots), table_blocks, lookups, committed + bool(lookups)
        )
