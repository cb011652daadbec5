"""Shows that an ONNX file holds the gates that were checked. It shares no code with what wrote the file.

The gates and the file are both run on the same random 64-bit words, modulo 2^64, and with a hash of the table and the
index in place of each lookup. All that constrains a prover is the public cells and the lookups. So the public cells
must agree, and each lookup of the gates must occur in the file. A wrong wire changes one of them, but for a small chance.

This guards against faults in `emit`. It is no test for a file from an adversary: its seed is fixed, and it takes the
operators' attributes and axes to be those that `emit` writes.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import onnx

from onnxsurgeon.compiler.constraints.checker import Unsound
from onnxsurgeon.compiler.constraints.gates import SUPPLIED, Wiring
from onnxsurgeon.compiler.constraints.noise import noise_reads_secrets
from onnxsurgeon.compiler.ir.program import Array

MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that a product with it permutes the words
LAST_EXACT_POSITION = 2**24  # float32 rounds the next whole number


def require_same(wiring: Wiring, model: onnx.ModelProto) -> None:
    """Raise Unsound unless the model holds the wiring's gates. It may have more lookups and cells, for noise and salts."""
    if has_inexact_position(model):
        raise Unsound("its ONNX file has a position that ezkl would round")
    if noise_reads_secrets(wiring):
        raise Unsound("its random lookups would read secret entries, which a proof can reveal")
    rng = np.random.default_rng(0)
    graph = model.graph
    lengths = {x.name: x.type.tensor_type.shape.dim[0].dim_value for x in graph.input}
    columns = {name: rng.integers(2**64, size=length, dtype=np.uint64) for name, length in lengths.items()}
    cells = np.zeros(wiring.cell_count, np.uint64)
    for at, (own, values) in enumerate(zip(wiring.columns, columns.values())):
        cells[own] = values[wiring.free_rows if at < len(wiring.constants) else 0 :][: len(own)]
    for own, values in zip(reversed(wiring.challenges), reversed(columns.values())):
        cells[own] = values
    cells[wiring.cells_of("context")] = columns[graph.input[0].name][0]
    checked = list(_lookups_of_gates(wiring, cells))
    known = columns | {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    written = np.concatenate([np.zeros(0, np.uint64), *_lookups_of_file(graph, known)])
    if not np.array_equal(known[graph.output[0].name], cells[wiring.public]):
        raise Unsound("its ONNX file publishes other values")
    if checked and not np.isin(np.concatenate(checked), written).all():
        raise Unsound("its ONNX file lacks a lookup")


def has_inexact_position(model: onnx.ModelProto) -> bool:
    """Return whether ezkl could wire a gate to the wrong cell. It turns every constant into a float32, even a position."""
    constants = map(onnx.numpy_helper.to_array, model.graph.initializer)
    return any(x.min() < 0 or x.max() > LAST_EXACT_POSITION for x in constants)


def _lookups_of_gates(wiring: Wiring, cells: Array) -> Iterator[Array]:
    """Run the gates, which fills in `cells`, and yield the hashes of their lookups."""
    for gate in [gate for gate in wiring.gates if gate.kind not in SUPPLIED]:
        cells[gate.run] = np.ravel(_result(gate.kind, [cells[np.atleast_1d(x)] for x in gate.operands]))
        if gate.kind == "lookup":
            yield cells[gate.run]


def _lookups_of_file(graph: onnx.GraphProto, known: dict[str, Array]) -> Iterator[Array]:
    """Run the file, which fills in `known`, and yield the hashes of its lookups.

    Only the operators that the output depends on are run, since tract drops the others.
    """
    live = {graph.output[0].name}
    for node in reversed(graph.node):
        live.update(node.input if node.output[0] in live else ())
    for node in [node for node in graph.node if node.output[0] in live]:
        known[node.output[0]] = _result(node.op_type, [known[name] for name in node.input])
        if node.op_type == "GatherElements":
            yield known[node.output[0]]


def _result(kind: str, operands: list[Array]) -> Array:
    """Apply a kind of gate, or an ONNX operator, to words. One that is not listed here is refused."""
    match kind, operands:
        case "add" | "Add", [a, b]:
            return np.asarray(a + b)
        case "sub" | "Sub", [a, b]:
            return np.asarray(a - b)
        case "mul" | "Mul", [a, b]:
            return np.asarray(a * b)
        case "dot" | "Einsum", [a, b]:
            return np.asarray((a * b).sum(-1))
        case "sum" | "ReduceSum", [x, *_]:
            return np.asarray(x.sum(-1))
        case "product" | "ReduceProd", [x, *_]:
            return np.asarray((2 * x + 1).prod(-1))  # even factors would soon make it 0
        case "lookup" | "GatherElements", [table, index]:
            mixed = (index ^ np.frombuffer(hashlib.sha256(table.tobytes()).digest(), np.uint64)[0]) * MIXER
            return np.asarray((mixed ^ mixed >> 32) * MIXER)
        case "Gather", [x, positions]:
            return np.asarray(x[positions])
        case "Concat", pieces:
            return np.concatenate(pieces)
        case "Reshape", [x, shape]:
            return x.reshape(shape)
        case "Slice", [x, start, stop]:
            return x[start[0] : stop[0]]
    raise Unsound(f"its ONNX file has a {kind}")
