"""Finds the outputs that are a decoder's cache. Its secret tokens can be read straight back from one."""

import re
from collections.abc import Callable, Iterator

from onnx_ir import Node, Value

from onnxsurgeon.model.analysis.roles import Role, describe_input
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import is_constant, is_float, operands, rank, readers, result, upstream
from onnxsurgeon.surgery.model import StaticModel

CACHE_NAME = re.compile(r"(?<![a-z])(presents?|past|cache|key_?values?)(?![a-z])", re.IGNORECASE)


def cache_outputs(model: StaticModel) -> list[str]:
    """The outputs that extend a cache among the inputs, or that hold the keys or the values of an attention.

    Where the graph does not show that, as when the kept outputs never read the last layer's, the exporters' names do.
    """
    caches = {x for x in model.graph.inputs if is_float(x) and describe_input(x).role is Role.CACHE}
    return [
        name
        for name, y in model.outputs.items()
        if is_float(y) and rank(y) > 2
        for sources in [[y, *(x for node in upstream([y], _is_computed) for x in operands(node))]]
        if CACHE_NAME.search(name) or not caches.isdisjoint(sources) or any(map(_is_attended_to, sources))
    ]


def _is_computed(value: Value) -> bool:
    node = value.producer()
    return node is None or is_constant(value) or not _only_rearranges(node)


def _only_rearranges(node: Node) -> bool:
    is_scaling = node.op_type in ("Div", "Mul") and any(map(is_constant, operands(node)))
    return has(node, Trait.MOVES) or is_scaling or node.op_type in ("Cast", "Concat")


def _is_attended_to(x: Value) -> bool:
    """Whether it is the second factor of a product that makes a softmax's scores, or that applies its weights."""
    if is_constant(x) or x.is_graph_input():
        return False
    copies = {x, *(y for node in _after(x, _only_rearranges) if _only_rearranges(node) for y in node.outputs)}
    products = [node for copy in copies for node in readers(copy) if has(node, Trait.CONTRACTS)]
    for product in products:
        first, second = operands(product)[0], operands(product)[-1]
        if second in copies and first not in copies and not is_constant(first):
            before = upstream([first], lambda y: is_constant(y) or _is_product(y))
            after = _after(result(product), lambda node: not has(node, Trait.CONTRACTS))
            if rank(second) > 3 and any(node.op_type in ("Exp", "Softmax") for node in (*before, *after)):
                return True
    return False


def _is_product(value: Value) -> bool:
    node = value.producer()
    return node is not None and has(node, Trait.CONTRACTS)


def _after(x: Value, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that read the value, directly or through nodes that pass."""
    seen, stack = set[Node](), [x]
    while stack:
        for node in readers(stack.pop()):
            if node not in seen:
                seen.add(node)
                yield node
                stack += node.outputs if passes(node) else []
