"""How a part lies in ezkl's columns, and what that costs. Time and memory follow columns times rows."""

import math
from dataclasses import dataclass

import numpy as np

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import RESERVED_ROWS, longest_column, usable_rows
from onnxsurgeon.compiler.constraints.gates import Wiring, in_columns
from onnxsurgeon.compiler.constraints.noise import noise_places
from onnxsurgeon.compiler.constraints.schedule import schedule
from onnxsurgeon.compiler.ir.program import Array

PROOF_BYTES_PER_COLUMN = 1500
SLICE_SLOTS = 2  # that ezkl counts for the Slice by which an operand of a single cell is read
SINGLE_SLOTS = 2 * SLICE_SLOTS  # for a batch of one gate, which has at most two operands
INNER_COLUMNS = (1, 2, 3)  # with more, the product gate's degree doubles the evaluation domain


@dataclass(unsafe_hash=True)
class Layout:
    logrows: int
    inner_columns: int
    slots: int  # each holds one gate, or one term of a reduction
    blocks: int  # a circuit longer than its rows wraps into more columns
    table_blocks: int
    lookups: int
    commitments: int
    noise: int = 0  # random lookups
    gates: int = 0  # the slots without any padding

    @property
    def terms(self) -> tuple[int, ...]:
        """What the rates after `start` multiply."""
        columns = self.blocks * self.inner_columns
        counts = 1, columns, self.blocks, self.table_blocks, columns * self.table_blocks, self.commitments
        return tuple(count * 2**self.logrows for count in counts)

    @property
    def proof_bytes(self) -> int:
        """As JSON. A proof grows with the columns, and not with the rows."""
        return PROOF_BYTES_PER_COLUMN * (sum(self.terms) >> self.logrows)

    def noise_columns(self, first: int, salts: int) -> list[Array]:
        """The last of ezkl's inputs, with their cells numbered from `first`."""
        return in_columns(np.arange(first, first + self.noise), longest_column(self.logrows) - salts)


def is_addressable(wiring: Wiring, layout: Layout, salts: int) -> bool:
    """Whether ezkl reads every position in the part's ONNX file exactly.

    A position counts through some of the file's vectors. All of them together hold each cell once, the index and the
    result of each random lookup, and the salts of each column.
    """
    return wiring.cell_count + 2 * layout.noise + salts * layout.commitments <= limits.PART_CELLS


def unpadded_slots(wiring: Wiring, layout: Layout) -> int:
    """Exactly how many slots ezkl counts for the part when it lies in one column that is too long to wrap.

    By ezkl's src/circuit/ops/layouts.rs, a slot holds one sum, difference or product of two cells, one term of a
    reduction, one lookup, or one public value. Gathers, Concats and Reshapes only rename cells, and take none.
    """
    public = len(wiring.public)
    slots = layout.noise + public + (SLICE_SLOTS if public == 1 else 0)
    for batch in schedule(wiring.gates):
        slots += batch.results * batch.terms
        if batch.kind != "lookup" and batch.results * batch.terms == 1:
            slots += SLICE_SLOTS * len(batch.gates[0].operands)
    return slots


@dataclass(frozen=True)
class GateCounts:
    """What a part needs of any layout."""

    reductions: list[tuple[int, int]]  # how many, of how many terms; any other gate has one term
    tables: list[tuple[int, int]]  # the entries of each, and its lookups
    published: int

    @classmethod
    def of(cls, wiring: Wiring) -> "GateCounts":
        batches = schedule(wiring.gates)
        tables = [(len(batch.table), batch.results) for batch in batches if batch.kind == "lookup"]
        return cls([(batch.results, batch.terms) for batch in batches], tables, len(wiring.public))

    @property
    def least_logrows(self) -> int:
        """A table cannot span columns, and nor can the outputs."""
        return (
            max([*(entries for entries, _ in self.tables), self.published]) + RESERVED_ROWS + 1
        ).bit_length()

    def slots(self, inner_columns: int) -> int:
        """A reduction fills whole rows."""
        padded = (
            count * (1 if terms == 1 else terms + -terms % inner_columns) for count, terms in self.reductions
        )
        single = SINGLE_SLOTS * (1 + sum(count * terms == 1 for count, terms in self.reductions))
        return sum(padded) + single + self.published + inner_columns * len(self.reductions)

    def layouts(self, logrows: int, columns: int, salts: int) -> list[Layout]:
        rows, table_blocks, filled = usable_rows(logrows), min(len(self.tables), 1), 0
        for length, _ in self.tables:
            if filled + length >= rows:
                table_blocks, filled = table_blocks + 1, 0
            filled += length

        gates = sum(count * terms for count, terms in self.reductions)

        def with_inner(inner: int) -> Layout:
            noise = sum(len(noise_places(count, rows, inner)) for _, count in self.tables)
            slots = self.slots(inner) + noise
            commitments = columns + math.ceil(noise / (longest_column(logrows) - salts))
            slots += inner * math.ceil(slots / (rows * inner))  # a reduction repeats a row where it wraps
            blocks = (slots + slots // (rows * inner) + 1) // (rows * inner) + 1
            return Layout(
                logrows,
                inner,
                slots,
                blocks,
                table_blocks,
                len(self.tables),
                commitments,
                noise,
                gates + noise,
            )

        return list(map(with_inner, INNER_COLUMNS))
