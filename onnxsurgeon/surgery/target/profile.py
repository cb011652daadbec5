"""Where a graph's predicted rows go, and what would lower them."""

import re
from collections import Counter

import onnx_ir as ir

from onnxsurgeon.model.graph.values import is_constant, made_by, operands, rank, shape, size, upstream
from onnxsurgeon.surgery.target import cost

PROVABLE_LOGROWS = 22  # see `proving_bytes`
BYTES_PER_ROW = 62_000  # at logrows 18, proofs of small transformers take 12 to 16 GB
LAYER = re.compile(r"(?:^|[/._])((?:h|layers?|blocks?|stages?)[./_]?\d+|embed[a-z]*|w[tp]e\b)")


def proving_bytes(logrows: int) -> int:
    """Estimate roughly how much memory a proof of this size takes."""
    return int(BYTES_PER_ROW * 2**logrows)


def rows_by_operator(graph: ir.Graph) -> Counter[str]:
    """Add up the predicted rows of each operator."""
    rows = _interface(graph)
    for node in graph:
        rows[node.op_type] += round(cost.rows(node))
    return +rows


def rows_by_layer(graph: ir.Graph) -> Counter[str]:
    """Add up the predicted rows of each layer, which is read from a node's name or its weight's.

    A node without one counts towards the layer before it.
    """
    rows = _interface(graph)
    layer = "(first)"
    for node in graph:
        names = [str(node.name), *(str(x.name) for x in operands(node) if is_constant(x) and size(x) > 1)]
        layer = layer_named(names) or layer
        rows[layer] += round(cost.rows(node))
    return +rows


def layer_named(names: list[str]) -> str | None:
    """Return the layer that any of the names tells, or else the innermost scope of the first, which is a node's."""
    match = next(filter(None, map(LAYER.search, names)), None)
    match = match or re.match(r"/(?:[^/]+/)*?([^/]+)/[^/]*$", names[0])
    return match[1] if match else None


def cheaper_flags(graph: ir.Graph, output_names: list[str]) -> list[str]:
    """The flags that would save a noticeable share of the rows, the best first."""
    total, outputs = cost.total_rows(graph), dict(zip(output_names, graph.outputs))
    savings = {"smaller inputs (--seq or --shape)": total / 4}
    logits = next((name for name, y in outputs.items() if "logits" in name and rank(y) == 3), None)
    if logits and (positions := shape(outputs[logits])[1]) > 1:
        savings["--last-token"] = size(outputs[logits]) * (cost.OUTPUT + cost.RESCALE) * (1 - 1 / positions)
    if len(outputs) > 1:
        first = logits or output_names[0]
        needed = set(upstream([outputs[first]]))
        others = cost.OUTPUT * sum(size(y) for name, y in outputs.items() if name != first)
        savings[f"--outputs {first}"] = others + sum(cost.rows(node) for node in graph if node not in needed)
    tables = [node for node in graph if made_by(node.outputs[0], "Gather") and is_constant(operands(node)[0])]
    savings["--embeddings-outside"] = sum(map(cost.rows, tables))
    return [flag for flag in sorted(savings, key=lambda flag: -savings[flag]) if savings[flag] > total / 100]


def _interface(graph: ir.Graph) -> Counter[str]:
    inputs, outputs = cost.interface_rows(graph)
    return Counter({"(inputs)": round(inputs), "(outputs)": round(outputs)})
