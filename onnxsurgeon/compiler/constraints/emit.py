"""Writes a part as an ONNX file for stock ezkl.

Each committed column is an input, each batch of gates is one operator, and the public cells are the only output. Every
tensor is a vector of integers, and each operand is gathered from earlier vectors at constant positions, which costs
ezkl nothing. The part's own constants are inputs too, so ezkl never rounds them to float32, and tract finds nothing to
rearrange. This module is not trusted: `readback` compares the file with the gates.
"""

import itertools
from collections.abc import Sequence
from typing import assert_never

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxsurgeon.backends.columns import usable_rows
from onnxsurgeon.compiler.constraints.gates import REDUCING, Wiring, flat
from onnxsurgeon.compiler.constraints.layout import Layout, salted_columns
from onnxsurgeon.compiler.constraints.noise import noise_places
from onnxsurgeon.compiler.constraints.schedule import Batch, schedule
from onnxsurgeon.compiler.ir.program import Array


def emit(wiring: Wiring, layout: Layout, salts: int) -> onnx.ModelProto:
    """Return the part's ONNX model, with the random lookups that hide its real ones.

    A column of constants begins with its free rows, and each other column ends in `salts` cells. No gate reads either.
    The prover fills them at random, so that the column's commitment hides its values.
    """
    graph = _Graph(wiring.cell_count + layout.noise)
    for index, cells in enumerate(wiring.constants):
        graph.add_column(cells, before=wiring.free_rows, first=None if index else wiring.cells_of("context"))
    for cells in salted_columns(wiring, layout, salts):
        graph.add_column(cells, after=salts)
    for cells in wiring.challenges:
        graph.add_column(cells)
    noise = itertools.count(wiring.cell_count)
    for batch in schedule(wiring.gates):
        match batch.kind:
            case "add" | "sub" | "mul":
                graph.compute(batch, batch.kind.title())
            case "dot":
                graph.compute(batch, "Einsum", equation="ab,ab->a")
            case "sum":
                graph.compute(batch, "ReduceSum", axis=1, keepdims=0)
            case "product":
                graph.compute(batch, "ReduceProd", axis=1, keepdims=0)
            case "lookup":
                rows = usable_rows(layout.logrows)
                places = noise_places(len(batch.table), batch.results, rows, layout.inner_columns)
                graph.look_up(batch, places, np.fromiter(noise, np.int64, len(places)))
            case _:
                assert_never(batch.kind)
    return graph.model(wiring.public)


def columns_alone(lengths: Sequence[int]) -> onnx.ModelProto:
    """Return a model that only takes columns of these lengths. ezkl commits to them as in a part, at far less cost."""
    graph = _Graph(sum(lengths))
    for cells in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]):
        graph.add_column(cells)
    return graph.model(np.arange(1))


class _Graph:
    """An ONNX graph under construction, which knows in which vector each cell lies, and where."""

    def __init__(self, cell_count: int) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._vectors: list[tuple[str, int]] = []  # the name and the length of each
        self._vector_of = np.full(cell_count, -1)
        self._position = np.zeros(cell_count, np.int64)
        self._unread: set[int] = set()  # the vectors that no operator reads yet

    def add_column(self, cells: Array, before: int = 0, after: int = 0, first: Array | None = None) -> None:
        """Add an input that holds these cells between some rows that no gate reads. `first` may fill the first of those."""
        length = before + len(cells) + after
        self._inputs.append(_vector(name := f"column {len(self._inputs)}", length))
        head = cells[:0] if first is None else first
        positions = flat([np.arange(len(head)), before + np.arange(len(cells))])
        self._place(name, length, flat([head, cells]), positions)

    def compute(self, batch: Batch, op_type: str, axis: int | None = None, **attributes: object) -> None:
        """Add one operator for a batch. The operands of reductions are matrices, with a row for each result."""
        sides = zip(*(np.broadcast_arrays(*gate.operands) for gate in batch.gates))
        operands = [self._gathered(flat(side)) for side in sides]
        if batch.kind in REDUCING:
            shape = [batch.results, batch.terms]
            operands = [self._node("Reshape", x, self._integers(shape)) for x in operands]
        axes = [] if axis is None else [self._integers([axis])]
        name = self._node(op_type, *operands, *axes, **attributes)
        self._place(name, batch.results, batch.cells, np.arange(batch.results))

    def look_up(self, batch: Batch, places: Array, noise: Array) -> None:
        """Add the lookups of one table, with a cell of `noise` as a further index before each of `places`.

        In ezkl, GatherElements takes one slot for each result, where Gather would take three.
        """
        index = np.insert(flat([gate.operands[1] for gate in batch.gates]), places, noise)
        name = self._node("GatherElements", self._gathered(batch.table), self._gathered(index))
        self._place(name, len(index), batch.cells, np.flatnonzero(~np.isin(index, noise)))

    def model(self, public: Array) -> onnx.ModelProto:
        """Return the finished model.

        tract prunes an operator that no output depends on, and a range check is one. So the public cells are gathered
        from a concatenation that also includes every unread vector.
        """
        output = _vector(self._gathered(public, also_from=self._unread), len(public))
        part = helper.make_graph(self._nodes, "part", self._inputs, [output], self._constants)
        return helper.make_model(part, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def _place(self, name: str, length: int, cells: Array, positions: Array) -> None:
        self._vector_of[cells], self._position[cells] = len(self._vectors), positions
        self._unread.add(len(self._vectors))
        self._vectors.append((name, length))

    def _gathered(self, cells: Array, also_from: set[int] | None = None) -> str:
        """Return the name of a new vector that holds these cells, in order."""
        owners = self._vector_of[cells]
        assert owners.min() >= 0
        sources = sorted({*np.unique(owners).tolist(), *(also_from or ())})
        names, lengths = zip(*(self._vectors[source] for source in sources))
        self._unread.difference_update(sources)
        positions = np.cumsum([0, *lengths])[np.searchsorted(sources, owners)] + self._position[cells]
        pool = self._node("Concat", *names, axis=0) if len(names) > 1 else names[0]
        if len(cells) > 1:
            return self._node("Gather", pool, self._integers(positions))
        # tract would make a Slice of one position, and push that into the Concat.
        twice = self._node("Gather", pool, self._integers([positions[0]] * 2))
        return self._node("Slice", twice, self._integers([0]), self._integers([1]))

    def _node(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"{op_type} {len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def _integers(self, elements: Array | list[int]) -> str:
        name = f"at {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(elements, np.int64), name))
        return name


def _vector(name: str, length: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [length])
