"""Assembles one part: gives each of its tensors a gadget, and puts the supplied cells into committed columns."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.constraints.digests import digests
from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.constraints.gates import DRAWN, FREE_ROWS, PRIVATE, Range, Wiring, flat, in_columns
from onnxsurgeon.compiler.ir.operations import CHECKED
from onnxsurgeon.compiler.ir.program import FREE, Array, Tensor, reads

COPY_COST = 3  # copying one cell costs about as much as this many entries of a table


class Chunk(NamedTuple):
    """A vector of a record's integers that gets one digest, and the bits that each takes when they are packed."""

    integers: Tensor
    lane_bits: int


class Assembly:
    """A part under construction, which computes the given tensors.

    First `receive` and `place` the tensors that other parts compute. Then `build`, get the cells to send from
    `supplied`, and `finish`. Constants and takes cost nothing, so each part makes those that it reads.
    """

    def __init__(self, limb: int, tensors: Sequence[Tensor]) -> None:
        self.gadgets = Gadgets(limb)
        self._tensors = tensors
        self._cells: dict[Tensor, Array] = {}
        self._hashed: list[Range] = []

    def receive(self, count: int) -> Array:
        """Return new cells for a link: a column that an earlier part fills, and to which both parts commit."""
        return self.gadgets.gate("received", [], (count,))

    def place(self, tensor: Tensor, cells: Array) -> None:
        """Record which cells hold a tensor. Packed sums have fewer cells than elements."""
        self._cells[tensor] = cells.reshape((tensor.shape[0], -1) if tensor.op == "sums" else tensor.shape)

    def build(self, has_short_columns: bool = False) -> None:
        """Write the gadget of each tensor.

        Lookups in one table share a single operator, and so one copy of the table, only if none waits for another. So
        where a long table is read more than once, each result is passed on as a copy, for which no gate waits.
        With `has_short_columns`, a second table of a limb would add a lookup argument to every column. A result from
        the table of the range checks is then copied unless only challenged layers read it, whose limbs do not wait.
        """
        table_readers = Counter(y.operands[0] for y in self._tensors if y.op == "lookup")
        awaited = {x for y in self._tensors if not y.is_challenged for x in reads(y)}
        for y in self._tensors:
            cells = self.gadgets.operation(y, self.cells)
            if y.op == "lookup" and len((table := y.operands[0]).shape) == 1:
                is_shared = table_readers[table] > 1 and COPY_COST * y.size < table.size
                if has_short_columns and table.size > 1 and self.gadgets.is_host(self.cells(table)):
                    is_shared = y in awaited
                cells = self.gadgets.copy(cells) if is_shared else cells
            self.place(y, cells)

    def cells(self, tensor: Tensor) -> Array:
        """Return the cells that hold a tensor.

        A constant of one element gets a new cell for each use. Otherwise two that are equal by chance would share a
        cell in one part and not in another, and the parts could not share a key.
        """
        if tensor not in self._cells or (tensor.op == "constant" and tensor.size == 1):
            assert tensor.op in FREE
            self.place(tensor, self.gadgets.operation(tensor, self.cells))
        return self._cells[tensor]

    def supplied(self, tensors: Iterable[Tensor]) -> Array:
        """Return the tensors' elements in distinct cells that the prover supplies, as a link needs. Others are copied."""
        pieces: list[Array] = []
        for cells in map(self.cells, tensors):
            needs_no_copy = self.gadgets.is_hint(cells) and not np.isin(cells, flat(pieces)).any()
            pieces.append(cells if needs_no_copy else self.gadgets.copy(cells))
        return flat(pieces)

    def finish(
        self,
        received: list[Array],
        sent: list[Array],
        published: Iterable[Tensor],
        chunks: Iterable[Chunk],
        room: int,
    ) -> Wiring:
        """Write the digests and the range checks, and return the wiring. A column can hold `room` cells."""
        outputs = flat(list(map(self.cells, published)))
        hashes = self._digests(chunks)
        context = self.gadgets.gate("context", [], (1,))
        gates = self.gadgets.gates
        drawn = flat([gate.cells for gate in gates if gate.kind in DRAWN])
        zeros = self.gadgets.close(room - len(outputs) - len(hashes) - len(context) - len(drawn))
        constants = in_columns(flat([x.cells for x in gates if x.kind == "constant"]), room - FREE_ROWS)
        private = flat([gate.cells for gate in gates if gate.kind in PRIVATE])
        hidden = in_columns(private[~np.isin(private, flat(sent), kind="table")], room)
        return Wiring(
            gates, constants, received, sent, hidden, zeros, outputs, hashes, in_columns(drawn, room)
        )

    def _digests(self, chunks: Iterable[Chunk]) -> Array:
        """Hash the chunks. Neighbours of one length share their gates, with a row for each."""
        found = []
        for (_, bits), alike in itertools.groupby(chunks, lambda x: (x.integers.size, x.lane_bits)):
            rows = np.stack([self.cells(chunk.integers) for chunk in alike])
            self._hashed.append((rows.ravel(), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
            found.append(digests(self.gadgets, rows, bits))
        return flat(found)

    @property
    def ranges(self) -> list[Range]:
        """The checked bounds of the part's tensors, and the lanes of hashed cells. The gates must enforce each."""
        checked = [(np.ravel(self._cells[x]), x.low, x.high) for x in self._tensors if x.op in CHECKED]
        return checked + self._hashed

    @property
    def constants(self) -> Callable[[], Array]:
        """A function that gives all constant cells' values, in order, as Python's integers. It keeps no gate alive."""
        pieces = self.gadgets.constants
        return lambda: np.concatenate([compute().astype(object).ravel() for compute in pieces])
