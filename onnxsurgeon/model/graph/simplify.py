"""Cleans up after the rules: removes no-ops, duplicates and nodes that no output needs.

This runs after every sweep of the rules, in place. onnx-simplifier does more, but takes longer, so it runs
only with --simplify (surgery/simplifier.py).
"""

from collections.abc import Hashable

import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.builder import detach
from onnxsurgeon.model.graph.infer import signature
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    dtype,
    forget_facts,
    is_constant,
    operands,
    result,
    shape,
    size,
    upstream,
)

# The constant that changes nothing, and the places of the operands at which it does so.
NEUTRAL = {
    **{"Add": (0, [1, 0]), "Or": (0, [1, 0]), "Mul": (1, [1, 0]), "And": (1, [1, 0])},
    **{"Sub": (0, [1]), "Div": (1, [1]), "Pow": (1, [1])},
}
MOST_ELEMENTS = 64  # of a constant that is read to see whether it is neutral


def simplify(graph: ir.Graph) -> None:
    """Bypass the nodes that change nothing, merge equal nodes, and remove those that are no longer read."""
    first: dict[Hashable, Node] = {}
    for node in list(upstream(graph.outputs, is_constant)):
        if (same := _passed_on(node)) is not None:
            _replace(result(node), same)
        elif not has(node, Trait.RANDOM):
            twin = first.setdefault((signature(node), tuple(node.inputs)), node)
            for old, new in zip(node.outputs, twin.outputs):
                if old is not new:
                    _replace(old, new)
    live = set(upstream(graph.outputs, is_constant))
    dead = [node for node in graph if node not in live]
    for node in dead:
        detach(node)
    graph.remove(dead)


def _passed_on(node: Node) -> Value | None:
    """The operand that the node returns as it is."""
    values, y = operands(node), result(node)
    candidates = values[:1] if node.op_type in ("Cast", "Expand") else []
    neutral, places = NEUTRAL.get(node.op_type, (0, []))
    for place in places:
        tensor = values[place].const_value
        if tensor is not None and size(values[place]) <= MOST_ELEMENTS and (tensor.numpy() == neutral).all():
            candidates.append(values[1 - place])
    return next((x for x in candidates if (dtype(x), shape(x)) == (dtype(y), shape(y))), None)


def _replace(old: Value, new: Value) -> None:
    forget_facts(old.consumers())
    old.replace_all_uses_with(new, replace_graph_outputs=True)
