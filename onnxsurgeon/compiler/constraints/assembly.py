"""Turns some tensors of an integer program into the gates of one part."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.constraints.gates import HINTS, Range, Wiring, flat, in_columns
from onnxsurgeon.compiler.constraints.packing import Packing, packing_of
from onnxsurgeon.compiler.ir.operations import CHECKED
from onnxsurgeon.compiler.ir.program import Array, Tensor

COPY_COST = 3  # in rows of a table


class Assembly:
    """Constants and takes cost nothing, so each part makes those that it reads. Other tensors it receives."""

    def __init__(self, limb: int, tensors: Sequence[Tensor]) -> None:
        self.gadgets = Gadgets(limb)
        self._tensors = tensors
        self._cells: dict[Tensor, Array] = {}
        self._table_readers = Counter(x.operands[0] for x in tensors if x.op == "lookup")

    def receive(self, count: int) -> Array:
        return self.gadgets.gate("received", [], (count,))

    def place(self, tensor: Tensor, cells: Array) -> None:
        self._cells[tensor] = cells.reshape((tensor.shape[0], -1) if tensor.op == "sums" else tensor.shape)

    def build(self) -> None:
        for tensor in self._tensors:
            self.place(tensor, self._gates(tensor))

    def cells(self, tensor: Tensor) -> Array:
        """A single number gets a cell for each use, or two that are equal by chance would change the part's shape."""
        if tensor not in self._cells or (tensor.op == "constant" and tensor.size == 1):
            if tensor.op == "constant":
                self.place(tensor, self.gadgets.deferred(tensor.shape, lambda: tensor.elements))
            else:
                assert tensor.op == "take"
                self.place(tensor, flat([self.cells(x) for x in tensor.operands])[tensor.elements])
        return self._cells[tensor]

    def supplied(self, tensors: Iterable[Tensor]) -> Array:
        """Their elements in cells that can stand in a committed column."""
        gadgets, pieces = self.gadgets, list[Array]()
        for cells in map(self.cells, tensors):
            is_free = gadgets.is_hint(cells) and not np.isin(cells, flat(pieces)).any()
            pieces.append(cells if is_free else gadgets.copy(cells))
        return flat(pieces)

    def finish(
        self, received: list[Array], sent: list[Array], published: Iterable[Tensor], room: int
    ) -> Wiring:
        """`room` is that of a column."""
        outputs = flat(list(map(self.cells, published)))
        zeros, gates = self.gadgets.close(room - len(outputs)), self.gadgets.gates
        constants = flat([gate.cells for gate in gates if gate.kind == "constant"])
        hidden = np.setdiff1d(
            flat([gate.cells for gate in gates if gate.kind in ("secret", *HINTS)]), flat(sent)
        )
        return Wiring(
            gates, in_columns(constants, room), received, sent, in_columns(hidden, room), zeros, outputs
        )

    @property
    def ranges(self) -> list[Range]:
        return [(np.ravel(self._cells[x]), x.low, x.high) for x in self._tensors if x.op in CHECKED]

    def constants(self) -> Array:
        return np.concatenate([compute().astype(object).ravel() for compute in self.gadgets.constants])

    def _gates(self, tensor: Tensor) -> Array:
        gadgets = self.gadgets
        match tensor.op, tensor.operands:
            case "input", _:
                cells = gadgets.gate("secret", [], tensor.shape)
                gadgets.between(cells, tensor.low, tensor.high)
                return cells
            case "add" | "sub" | "mul" as kind, [a, b]:
                return gadgets.pair(kind, self.cells(a), self.cells(b))
            case "sum", [x]:
                return gadgets.reduce("sum", self.cells(x))
            case "maximum", [x]:
                return gadgets.maximum(self.cells(x), x.high - x.low)
            case "matmul", [a, b]:
                return gadgets.reduce(
                    "dot", self.cells(a)[..., None, :], self.cells(b).swapaxes(-1, -2)[..., None, :, :]
                )
            case "linear", _:
                return self._unpacked(tensor, self._sums(tensor, packing := packing_of(tensor)), packing)
            case "sums", _:
                return self._sums(tensor, packing_of(tensor))
            case "shift", [x] if x.op == "sums":
                return self._unpacked(tensor, self.cells(x), packing_of(x))
            case "lookup", [table, index] if len(table.shape) == 2:
                return self._rows(table, index)
            case "lookup", [table, index]:
                found = gadgets.lookup(self.cells(table), self.cells(index), filler=table.low)
                # Lookups that wait on each other would each need the table again.
                shares = self._table_readers[table] > 1 and COPY_COST * index.size < table.size
                return gadgets.copy(found) if shares else found
            case "shift", [x]:
                return gadgets.fields(self.cells(x), [(tensor.shift, tensor.width)], rounded_off=tensor.shift)
            case "quotient", [a, b]:
                return gadgets.quotient(self.cells(a), self.cells(b), tensor.width, b.high)
            case "root", [x]:
                return gadgets.root(self.cells(x), tensor.high)
        gadgets.between(cells := self.cells(tensor.operands[0]), tensor.low, tensor.high)
        return cells

    def _sums(self, layer: Tensor, packing: Packing) -> Array:
        gadgets, (x, weights, bias) = self.gadgets, layer.operands
        biases = np.broadcast_to(bias.stored, (*bias.shape[:-1], layer.shape[1]))
        factors = gadgets.deferred(
            packing.shape(weights.shape)[::-1], lambda: packing.packed(weights.stored).T
        )
        addends = gadgets.deferred(packing.shape(biases.shape), lambda: packing.packed(biases))
        products = gadgets.reduce("dot", self.cells(x)[:, None], factors)
        return gadgets.gate("add", [products, addends], products.shape, packing.bits)

    def _unpacked(self, y: Tensor, sums: Array, packing: Packing) -> Array:
        spans = [(lane * packing.bits + y.shift, y.width) for lane in range(packing.lanes)]
        lanes = self.gadgets.fields(sums, spans, rounded_off=y.shift, lane_bits=packing.bits)
        return lanes.reshape(y.shape[0], -1)[:, : y.shape[1]]

    def _rows(self, table: Tensor, index: Tensor) -> Array:
        """A constant table without negative entries. Packed, a row takes a few lookups in tables as long as this one."""
        gadgets, bits = self.gadgets, max(table.high.bit_length(), 1)
        packing = Packing.of(table.shape[1], bits)
        tables = gadgets.deferred(packing.shape(table.shape)[::-1], lambda: packing.packed(table.stored).T)
        found = np.stack([gadgets.lookup(cells, self.cells(index)) for cells in tables], -1)
        lanes = gadgets.fields(found, [(lane * packing.bits, bits) for lane in range(packing.lanes)])
        return lanes.reshape(index.size, -1)[:, : table.shape[1]]
