"""Warns of computation that reaches no output. Removing it silently would hide the bug that caused it."""

import math

import onnx

from onnxsurgeon.errors import counted, listed
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.files.protos import label, names_read, needed_nodes


def unreached(source: Source) -> list[str]:
    """Judged on the original with all of its outputs, so that neither folding nor --outputs counts."""
    graph = source.model.graph
    needed = needed_nodes(graph, source.output_names)
    reached = {*source.output_names, *(name for node in needed for name in names_read(node))}
    weights = _weights(graph)
    idle_weights = [name for name in weights if name not in reached]
    idle_inputs = [value.name for value in source.inputs if value.name not in reached]
    tainted = {*idle_weights, *idle_inputs}
    wasted = []
    for node in graph.node:
        if not tainted.isdisjoint(names_read(node)):
            tainted.update(node.output)
            wasted.append(f"{label(node)} ({node.op_type})")
    parts = []
    if idle_weights:
        share = sum(weights[name] for name in idle_weights) / sum(weights.values())
        parts.append(f"{share:.0%} of the weights ({listed(idle_weights, 4)})")
    if idle_inputs:
        parts.append(f"the {'inputs' if len(idle_inputs) > 1 else 'input'} {listed(idle_inputs, 4)}")
    if not parts:
        return []
    nodes = (
        f", nor the {counted(len(wasted), 'node')} computed from them: {listed(wasted, 4)}" if wasted else ""
    )
    return [
        f"no output of the original depends on {' or on '.join(parts)}{nodes}. Check that it returns what you meant"
    ]


def _weights(graph: onnx.GraphProto) -> dict[str, int]:
    """Element counts. Lone numbers and integer vectors are what shape folding leaves behind, not weights."""
    constants = {
        n.output[0]: a.t for n in graph.node if n.op_type == "Constant" and n.output for a in n.attribute
    }
    tensors = {**{tensor.name: tensor for tensor in graph.initializer}, **constants}
    indices = (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL)
    return {
        name: math.prod(t.dims)
        for name, t in tensors.items()
        if t.data_type not in indices and math.prod(t.dims) > 1
    }
