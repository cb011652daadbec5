"""A patch is the change that a rule proposes. It is checked and priced before it touches the graph."""

import graphlib
from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.errors import shape_text
from onnxsurgeon.model.graph.builder import detach
from onnxsurgeon.model.graph.values import (
    dtype,
    forget_facts,
    is_constant,
    is_used,
    operands,
    readers,
    shape,
    upstream,
)
from onnxsurgeon.surgery.engine.rule import Replacement
from onnxsurgeon.surgery.target import cost


class InvalidPatch(Exception):
    """A rule returned something that cannot replace the node."""


class Patch:
    """Replaces some values of the graph by others of the same type and shape.

    `swaps` maps each old value to its replacement, and `added` holds the new nodes that those need.
    """

    def __init__(self, node: Node, replacement: Replacement, built: list[Node]) -> None:
        self.node = node
        self._built = built
        self.swaps = {old: new for old, new in _pairs(node, replacement).items() if new is not old}
        for old, new in self.swaps.items():
            if not isinstance(new, Value):
                raise InvalidPatch(f"it returned a {type(new).__name__} in place of a value")
            if (dtype(old), shape(old)) != (dtype(new), shape(new)):
                raise InvalidPatch(f"it replaced {_spec(old)} with {_spec(new)}")
        if len(self.swaps) > 1:
            try:
                graphlib.TopologicalSorter({old: [new] for old, new in self.swaps.items()}).prepare()
            except graphlib.CycleError:
                raise InvalidPatch("it replaced values with each other") from None
        self.added = list(
            upstream(self.swaps.values(), lambda value: is_constant(value) or value.graph is not None)
        )

    def saving(self) -> float:
        """Predict how many rows the patch saves, including at readers whose operands change their scale."""
        dying = self._dying()
        changed = {
            old: cost.scale(new) for old, new in self.swaps.items() if cost.scale(new) != cost.scale(old)
        }
        affected = {reader for old in changed for reader in readers(old)} - dying
        before = sum(cost.rows(node) for node in dying | affected)
        after = sum(cost.rows(node) for node in self.added) + sum(
            cost.rows(node, changed) for node in affected
        )
        return before - after

    def apply(self, graph: ir.Graph) -> None:
        """Insert the new nodes, redirect the readers of the old values, and remove what nothing reads any more."""
        dying = self._dying()
        self.discard(keep=set(self.added))
        graph.insert_after(self.node, self.added)  # the sweep comes to them next
        for old in self.swaps:
            new = self._final(old)
            wrappers = self._wrappers(old)
            uses = [use for use in old.uses() if use.node not in wrappers]
            forget_facts(use.node for use in uses)
            for reader, index in uses:
                reader.replace_input_with(index, new)
            for index in (
                [i for i, output in enumerate(graph.outputs) if output is old]
                if old.is_graph_output()
                else []
            ):
                graph.outputs[index] = new
        for node in dying:
            detach(node)
        graph.remove(dying)

    def discard(self, keep: frozenset[Node] | set[Node] = frozenset()) -> None:
        """Disconnect the nodes that the rule built, except those in `keep`."""
        for node in self._built:
            if node not in keep:
                detach(node)

    def _final(self, value: Value) -> Value:
        """Follow the swaps to their end, since a replacement may itself be replaced by the same patch."""
        while value in self.swaps:
            value = self.swaps[value]
        return value

    def _wrappers(self, old: Value) -> set[Node]:
        """New nodes that build the replacement on top of the value that it replaces."""
        if not any(reader.graph is None or reader in self.added for reader in old.consumers()):
            return set()
        added = set(self.added)
        return set(upstream([self.swaps[old]], lambda value: value.producer() not in added))

    def _dying(self) -> set[Node]:
        """The nodes that nothing would read any more."""
        wrappers = {old: self._wrappers(old) for old in self.swaps}
        needed = {self._final(old) for old in self.swaps}
        for added in self.added:
            needed.update(x for x in operands(added) if x not in self.swaps or added in wrappers[x])
        dying: set[Node] = set()

        def is_dead(value: Value) -> bool:
            if value in needed or value in self.swaps:
                return value not in needed
            return not value.is_graph_output() and all(reader in dying for reader in readers(value))

        suspects = list(self.swaps)
        while suspects:
            node = suspects.pop().producer()
            if (
                node is not None
                and node.graph is not None
                and node not in dying
                and all(map(is_dead, node.outputs))
            ):
                dying.add(node)
                suspects += operands(node)
        return dying


def _pairs(node: Node, replacement: Replacement) -> Mapping[Value, Value]:
    if replacement is None or isinstance(replacement, Mapping):
        return replacement or {}
    new_values = replacement if isinstance(replacement, Sequence) else [replacement]
    pairs = {old: new for old, new in zip(node.outputs, new_values) if new is not None}
    if any(old not in pairs and is_used(old) for old in node.outputs):
        raise InvalidPatch("it left an output without a replacement")
    return pairs


def _spec(value: Value) -> str:
    return f"{dtype(value).name.lower()} {shape_text(shape(value))}"
