"""Shows that an ONNX file holds the gates that were checked. It shares no code with what wrote the file.

Both are run on the same random words, modulo 2^64 and with a hash in place of each lookup. Different polynomials then
give different results, but for a negligible chance.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import onnx

from onnxsurgeon.compiler.constraints.checker import Unsound
from onnxsurgeon.compiler.constraints.gates import SUPPLIED, Wiring
from onnxsurgeon.compiler.constraints.noise import noise_reads_secrets
from onnxsurgeon.compiler.ir.program import Array

MIXER = np.uint64(0x9E3779B97F4A7C15)
LAST_EXACT_POSITION = 2**24  # float32 rounds the next whole number


def require_same(wiring: Wiring, model: onnx.ModelProto) -> None:
    """The file may have further lookups and cells, which are the noise and the salts."""
    if has_inexact_position(model):
        raise Unsound("its ONNX file has a position that ezkl would round")
    if noise_reads_secrets(wiring):
        raise Unsound("its random lookups would read secret entries, which a proof can reveal")
    rng, graph = np.random.default_rng(0), model.graph
    lengths = {x.name: x.type.tensor_type.shape.dim[0].dim_value for x in graph.input}
    columns = {name: rng.integers(2**64, size=length, dtype=np.uint64) for name, length in lengths.items()}
    cells = np.zeros(wiring.cell_count, np.uint64)
    for own, values in zip(wiring.columns, columns.values()):
        cells[own] = values[: len(own)]
    checked = list(_lookups_of_gates(wiring, cells))
    known = columns | {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    written = np.concatenate([np.zeros(0, np.uint64), *_lookups_of_file(graph, known)])
    if not np.array_equal(known[graph.output[0].name], cells[wiring.public]):
        raise Unsound("its ONNX file publishes other values")
    if checked and not np.isin(np.concatenate(checked), written).all():
        raise Unsound("its ONNX file lacks a lookup")


def has_inexact_position(model: onnx.ModelProto) -> bool:
    """Whether ezkl could wire a gate to the wrong cell. It turns every constant into a float32, positions included."""
    constants = map(onnx.numpy_helper.to_array, model.graph.initializer)
    return any(x.min() < 0 or x.max() > LAST_EXACT_POSITION for x in constants)


def _lookups_of_gates(wiring: Wiring, cells: Array) -> Iterator[Array]:
    for gate in [gate for gate in wiring.gates if gate.kind not in SUPPLIED]:
        cells[gate.run] = np.ravel(_result(gate.kind, [cells[np.atleast_1d(x)] for x in gate.operands]))
        if gate.kind == "lookup":
            yield cells[gate.run]


def _lookups_of_file(graph: onnx.GraphProto, known: dict[str, Array]) -> Iterator[Array]:
    """Only those that the output depends on, since tract drops the others."""
    live = {graph.output[0].name}
    for node in reversed(graph.node):
        live.update(node.input if node.output[0] in live else ())
    for node in [node for node in graph.node if node.output[0] in live]:
        known[node.output[0]] = _result(node.op_type, [known[name] for name in node.input])
        if node.op_type == "GatherElements":
            yield known[node.output[0]]


def _result(kind: str, operands: list[Array]) -> Array:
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
            return np.asarray((2 * x + 1).prod(-1))  # of odd words, which does not fall to 0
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
