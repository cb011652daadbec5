"""A part as an ONNX file for stock ezkl.

Every tensor is a vector of integers, and each operand is gathered from earlier ones at constant positions, which
costs ezkl nothing. So no constant meets float32, and tract finds nothing to rearrange.
"""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxsurgeon.backends.columns import usable_rows
from onnxsurgeon.compiler.constraints.gates import Wiring, flat
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.constraints.noise import noise_places
from onnxsurgeon.compiler.constraints.schedule import REDUCING, Batch, schedule
from onnxsurgeon.compiler.ir.program import Array

OPERATORS = {"add": "Add", "sub": "Sub", "mul": "Mul", "sum": "ReduceSum", "product": "ReduceProd"}


def emit(wiring: Wiring, layout: Layout, salts: int) -> onnx.ModelProto:
    """Each column but those of constants ends in `salts` cells that nothing reads."""
    graph = _Graph(wiring.cell_count + layout.noise)
    for index, cells in enumerate([*wiring.columns, *layout.noise_columns(wiring.cell_count, salts)]):
        graph.take(cells, len(cells) + (0 if index < len(wiring.constants) else salts))
    noise = itertools.count(wiring.cell_count)
    for batch in schedule(wiring.gates):
        if batch.kind == "lookup":
            places = noise_places(batch.results, usable_rows(layout.logrows), layout.inner_columns)
            graph.look_up(batch, places, np.fromiter(noise, np.int64, len(places)))
        else:
            graph.compute(batch)
    return graph.model(wiring.public)


def constants_alone(wiring: Wiring) -> onnx.ModelProto:
    """A model that takes the part's first columns and computes nothing."""
    graph = _Graph(wiring.cell_count)
    for cells in wiring.constants:
        graph.take(cells, len(cells))
    return graph.model(wiring.constants[0][:1])


class _Graph:
    def __init__(self, cell_count: int) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._vectors: list[tuple[str, int]] = []
        self._vector_of, self._position = np.full(cell_count, -1), np.zeros(cell_count, np.int64)
        self._unread: set[int] = set()

    def take(self, cells: Array, length: int) -> None:
        self._inputs.append(_vector(name := f"column {len(self._inputs)}", length))
        self._place(name, length, cells, np.arange(len(cells)))

    def compute(self, batch: Batch) -> None:
        sides = zip(*(np.broadcast_arrays(*gate.operands) for gate in batch.gates))
        operands = [self._gathered(flat(side)) for side in sides]
        if batch.kind in REDUCING:
            operands = [
                self._node("Reshape", x, self._integers([batch.results, batch.terms])) for x in operands
            ]
        if batch.kind == "dot":
            name = self._node("Einsum", *operands, equation="ab,ab->a")
        elif batch.kind in REDUCING:
            name = self._node(OPERATORS[batch.kind], *operands, self._integers([1]), keepdims=0)
        else:
            name = self._node(OPERATORS[batch.kind], *operands)
        self._place(name, batch.results, batch.cells, np.arange(batch.results))

    def look_up(self, batch: Batch, places: Array, noise: Array) -> None:
        """GatherElements takes one slot per result, where Gather takes three."""
        index = np.insert(flat([gate.operands[1] for gate in batch.gates]), places, noise)
        name = self._node("GatherElements", self._gathered(batch.table), self._gathered(index))
        self._place(name, len(index), batch.cells, np.flatnonzero(~np.isin(index, noise)))

    def model(self, public: Array) -> onnx.ModelProto:
        """tract prunes a check that no output reads, so the output is gathered from among them all."""
        output = _vector(self._gathered(public, also_from=self._unread), len(public))
        part = helper.make_graph(self._nodes, "part", self._inputs, [output], self._constants)
        return helper.make_model(part, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def _place(self, name: str, length: int, cells: Array, positions: Array) -> None:
        self._vector_of[cells], self._position[cells] = len(self._vectors), positions
        self._unread.add(len(self._vectors))
        self._vectors.append((name, length))

    def _gathered(self, cells: Array, also_from: set[int] | None = None) -> str:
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
        self._constants.append(
            numpy_helper.from_array(np.array(elements, np.int64), f"at {len(self._constants)}")
        )
        return self._constants[-1].name


def _vector(name: str, length: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [length])
