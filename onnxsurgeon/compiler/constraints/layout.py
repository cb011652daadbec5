"""How a part lies in ezkl's columns. `cost.py` says what such a layout costs."""

import math
from dataclasses import dataclass

import numpy as np

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import RESERVED_ROWS, longest_column, usable_rows
from onnxsurgeon.compiler.constraints.gates import FREE_ROWS, Wiring, flat, in_columns
from onnxsurgeon.compiler.constraints.noise import noise_places
from onnxsurgeon.compiler.constraints.schedule import schedule
from onnxsurgeon.compiler.ir.program import Array

PROOF_BYTES_PER_COLUMN = 1500  # What a column adds to a proof, as JSON.
SLICE_SLOTS = 2  # What ezkl counts for the Slice that reads an operand of a single cell.
SINGLE_SLOTS = 2 * SLICE_SLOTS  # For a batch of one gate, which has at most two operands.
INNER_COLUMNS = (1, 2, 3)  # With more, the product gate's degree doubles the evaluation domain.


@dataclass(unsafe_hash=True)
class Layout:
    """The dimensions of a part in ezkl. Circuit folders store these fields, and their text enters file names."""

    logrows: int  # Each column has 2**logrows rows.
    inner_columns: int  # The gates that stand side by side in one row of a block.
    slots: int  # Each holds one gate, or one term of a reduction.
    blocks: int  # Gates that do not fit the rows wrap into further blocks of columns.
    table_blocks: int  # Tables wrap in the same way.
    lookups: int  # The number of tables.
    commitments: int  # The columns of constants, links and hints.
    noise: int = 0  # The random lookups that hide the real ones.
    gates: int = 0  # The slots without any padding.
    inline_noise: int = 0  # Those of the random lookups whose indices stand in the last hidden column.

    @property
    def terms(self) -> tuple[int, ...]:
        """The quantities that costs grow with, in the order of the rates after `Rates.start`."""
        columns = self.blocks * self.inner_columns
        counts = 1, columns, self.blocks, self.table_blocks, columns * self.table_blocks, self.commitments
        return tuple(count * 2**self.logrows for count in counts)

    @property
    def proof_bytes(self) -> int:
        """The size of the part's proof as JSON. It grows with the columns, and not with the rows."""
        return PROOF_BYTES_PER_COLUMN * (sum(self.terms) >> self.logrows)

    def noise_columns(self, first: int, salts: int) -> list[Array]:
        """Return the columns of the random lookups' indices, but for those inline. Cells are numbered from `first`."""
        return in_columns(
            np.arange(first + self.inline_noise, first + self.noise), longest_column(self.logrows) - salts
        )


def salted_columns(wiring: Wiring, layout: Layout, salts: int) -> list[Array]:
    """Return the cells of the columns that end in salts. The indices of random lookups are numbered after all others."""
    columns = wiring.columns[len(wiring.constants) :]
    if layout.inline_noise:
        columns[-1] = flat([columns[-1], wiring.cell_count + np.arange(layout.inline_noise)])
    return [*columns, *layout.noise_columns(wiring.cell_count, salts)]


def is_addressable(wiring: Wiring, layout: Layout, salts: int) -> bool:
    """Whether ezkl reads every position in the part's ONNX file exactly.

    A position counts through some of the file's vectors. All of them together hold each cell once, the index and the
    result of each random lookup, and the salts or free rows of each column.
    """
    unread = max(salts, FREE_ROWS) * layout.commitments
    return wiring.cell_count + 2 * layout.noise + unread <= limits.PART_CELLS


def unpadded_slots(wiring: Wiring, layout: Layout) -> int:
    """Exactly how many slots ezkl counts for the part when it lies in one column that is too long to wrap.

    By ezkl's src/circuit/ops/layouts.rs, a slot holds one sum, difference or product of two cells, one term of a
    reduction, one lookup, or one public value. Gathers, Concats and Reshapes only rename cells, and take none.
    """
    public = len(wiring.public)
    slots = layout.noise + public + (SLICE_SLOTS if public == 1 else 0)
    for batch in schedule(wiring.gates):
        slots += batch.results * batch.terms
        if (
            batch.kind == "lookup"
        ):  # Only the table of one zero has no noise, and so can have single operands.
            slots += SLICE_SLOTS * (1 + (batch.results == 1)) if len(batch.table) == 1 else 0
        elif batch.results * batch.terms == 1:
            slots += SLICE_SLOTS * len(batch.gates[0].operands)
    return slots


@dataclass(frozen=True)
class GateCounts:
    """All that a built part's exact layouts depend on, apart from its committed columns."""

    reductions: list[tuple[int, int]]  # The results of each batch of gates, and the terms of one result.
    tables: list[tuple[int, int]]  # The entries of each table, and the lookups in it.
    published: int

    @classmethod
    def of(cls, wiring: Wiring) -> "GateCounts":
        """Count the gates of a part."""
        batches = schedule(wiring.gates)
        tables = [(len(batch.table), batch.results) for batch in batches if batch.kind == "lookup"]
        return cls([(batch.results, batch.terms) for batch in batches], tables, len(wiring.public))

    @property
    def least_logrows(self) -> int:
        """The fewest rows that will do. A table cannot span columns, and nor can the public values."""
        longest = max([self.published, *(entries for entries, _ in self.tables)])
        return (longest + RESERVED_ROWS + 1).bit_length()

    def slots(self, inner_columns: int) -> int:
        """Bound the slots that the gates take. A reduction is padded to fill whole rows of the inner columns."""
        padding = sum(count * (-terms % inner_columns) for count, terms in self.reductions if terms > 1)
        single = SINGLE_SLOTS * (2 + sum(count * terms == 1 for count, terms in self.reductions))
        gates = sum(map(math.prod, self.reductions))
        return gates + padding + single + self.published + inner_columns * len(self.reductions)

    def layouts_of(self, wiring: Wiring, logrows: int, salts: int) -> list[Layout]:
        """Return the layouts of the part that was counted, with its own columns."""
        spare = longest_column(logrows) - salts - len(wiring.hidden[-1]) if wiring.hidden else 0
        return self.layouts(logrows, len(wiring.columns) + len(wiring.challenges), salts, spare)

    def layouts(self, logrows: int, columns: int, salts: int, spare: int = 0) -> list[Layout]:
        """Return the layout for each number of inner columns.

        `columns` counts those that the part commits to, and the last hidden one has `spare` rows for noise.
        """
        rows = usable_rows(logrows)
        table_blocks = min(len(self.tables), 1)
        filled = 0
        for length, _ in self.tables:
            if filled + length >= rows:
                table_blocks += 1
                filled = 0
            filled += length
        gates = sum(map(math.prod, self.reductions))

        def with_inner(inner: int) -> Layout:
            noise = sum(len(noise_places(*table, rows, inner)) for table in self.tables)
            slots = self.slots(inner) + noise
            inline = min(noise, spare)
            commits = columns + math.ceil((noise - inline) / (longest_column(logrows) - salts))
            slots += inner * math.ceil(slots / (rows * inner))  # A reduction repeats a row where it wraps.
            blocks = (slots + slots // (rows * inner) + 1) // (rows * inner) + 1
            lookups = len(self.tables)
            return Layout(
                logrows, inner, slots, blocks, table_blocks, lookups, commits, noise, gates + noise, inline
            )

        return list(map(with_inner, INNER_COLUMNS))
