"""Corrects operators that are written in the wrong letter case."""

import functools

import onnx

from onnxsurgeon.errors import counted
from onnxsurgeon.model.files.protos import all_nodes, label


@functools.cache
def standard_operators() -> tuple[str, ...]:
    """Return the names of all operators in ONNX's standard domain."""
    return tuple(sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}))


def correct_spelling(graph: onnx.GraphProto) -> list[str]:
    """Correct the operators' letter case in place, and return a note for each spelling that was corrected."""
    corrected: dict[tuple[str, str], list[str]] = {}
    for node in all_nodes(graph.node):
        if node.domain == "ai.onnx":
            node.domain = ""
        if node.domain or onnx.defs.has(node.op_type):
            continue
        alike = [name for name in standard_operators() if name.lower() == node.op_type.lower()]
        if len(alike) == 1:
            corrected.setdefault((node.op_type, alike[0]), []).append(label(node))
            node.op_type = alike[0]
    return [
        f"corrected the misspelt operator {wrong} to {right} in {counted(len(nodes), 'node')}, first at {nodes[0]}"
        for (wrong, right), nodes in corrected.items()
    ]
