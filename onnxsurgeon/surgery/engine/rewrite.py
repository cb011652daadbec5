"""Applies rules until none fires."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.errors import CannotFix, SurgeonError
from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.builder import Builder, Pool, detach
from onnxsurgeon.model.graph.opset import schema_of
from onnxsurgeon.model.graph.simplify import simplify
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import attributes, describe, is_constant, operands
from onnxsurgeon.surgery.engine.patch import Patch
from onnxsurgeon.surgery.engine.rule import ANY_OPERATOR, Purpose, Rule

FIRINGS_PER_NODE, SPARE_FIRINGS = 20, 20_000  # more than these means that rules undo each other
SPARE_SAVING_FIRINGS = 500  # fewer, since what an endless cost rule builds stays in the graph
RECENT_FIRINGS = 200  # the rules of an endless cycle are among these
# A model is right without the rules of these purposes, so one that fails is skipped.
LEAST_SAVING = {Purpose.PREPARE: 0.0, Purpose.COST: 0.25, Purpose.FUSION: 0.25}


class Firing(NamedTuple):
    """One application of a rule, with a description of the node."""

    rule: Rule
    node: str


class Rewriter:
    """Sweeps over a graph and applies rules to its nodes. It stops for good after `fuel` firings."""

    def __init__(self, rules: Sequence[Rule], pool: Pool, fuel: float = math.inf) -> None:
        self.rules = rules
        self.pool = pool
        self.fuel = fuel
        self.fired: list[Firing] = []
        self.skipped: dict[str, str] = {}  # a rule's name -> how it first failed
        self._endless: set[str] = set()
        self._lowered: set[Firing] = set()  # solving for sizes walks the graph more than once
        self._by_operator: dict[str, list[Rule]] = {}

    @property
    def is_spent(self) -> bool:
        """Whether the fuel has run out."""
        return len(self.fired) >= self.fuel

    def lower(self, node: Node, op: Builder) -> Sequence[Value | None] | None:
        """Replace a node that opset 18 lacks while the graph is being folded. Return None if no rule does.

        Such a node's outputs have no shapes yet, so it cannot wait for a sweep.
        """
        is_foreign = bool(node.domain) or schema_of(node.op_type, OPSET) is None
        for rule in self._rules_for(node):
            if (is_foreign or rule.any_opset) and ANY_OPERATOR not in rule.operators:
                try:
                    replacement = rule.function(node, op)
                except Exception as error:
                    raise _blamed(rule, node, error) from error
                if isinstance(replacement, Value | list | tuple):
                    values = [replacement] if isinstance(replacement, Value) else replacement
                    if (firing := Firing(rule, describe(node))) not in self._lowered:
                        if self.is_spent:
                            return op.unlowered(node, values)
                        self._lowered.add(firing)
                        self.fired.append(firing)
                    return values
        return None

    def run(self, graph: ir.Graph, up_to: Purpose) -> None:
        """Apply the rules of this purpose and of all earlier ones, until none fires."""
        purposes = list(Purpose)[: list(Purpose).index(up_to) + 1]
        spare = SPARE_SAVING_FIRINGS if up_to in LEAST_SAVING else SPARE_FIRINGS
        allowed = FIRINGS_PER_NODE * len(graph) + spare
        most = len(self.fired) + allowed
        while self._sweep(graph, lambda r: r.purpose in purposes and r.name not in self._endless, most):
            if len(self.fired) > most:
                self._stop_endless_rule()
                most = len(self.fired) + allowed
            simplify(graph)

    def proposals(self, graph: ir.Graph) -> Iterator[tuple[Rule, Node]]:
        """Yield each rule with each node at which it would fire, without changing anything."""
        for node in graph:
            for rule in self._rules_for(node):
                if patch := self._propose(rule, node):
                    patch.discard()
                    if patch.swaps:
                        yield rule, node

    def _sweep(self, graph: ir.Graph, wanted: Callable[[Rule], bool], most: int) -> bool:
        before = len(self.fired)
        for node in graph:
            if self._refold(graph, node):
                continue
            for rule in filter(wanted, self._rules_for(node)):
                if self.is_spent:
                    return False
                if self._try(graph, rule, node):
                    break
            if len(self.fired) > most:
                break
        return len(self.fired) > before

    def _stop_endless_rule(self) -> None:
        recent = [firing.rule for firing in self.fired[-RECENT_FIRINGS:]]
        dispensable = Counter(rule.name for rule in recent if rule.purpose in LEAST_SAVING)
        if not dispensable:
            name = recent[-1].name
            raise CannotFix(f"the rule {name} keeps firing without end.", f"Leave it out: --skip {name}.")
        name = dispensable.most_common(1)[0][0]
        self._endless.add(name)
        self.skipped[name] = "kept firing without end"

    def _try(self, graph: ir.Graph, rule: Rule, node: Node) -> bool:
        if (patch := self._propose(rule, node, LEAST_SAVING.get(rule.purpose))) is None:
            return False
        if not patch.swaps:
            patch.discard()
            return False
        self.fired.append(Firing(rule, describe(node)))
        patch.apply(graph)
        return True

    def _refold(self, graph: ir.Graph, node: Node) -> bool:
        """Fold a node whose inputs a rule has made constant."""
        if has(node, Trait.RANDOM) or not all(map(is_constant, operands(node))):
            return False
        op = Builder(self.pool, str(node.name))
        Patch(node, op.emit(node.op_type, node.inputs, attributes(node), len(node.outputs)), []).apply(graph)
        return True

    def _propose(self, rule: Rule, node: Node, least_saving: float | None = None) -> Patch | None:
        op = Builder(self.pool, str(node.name))
        try:
            replacement = rule.function(node, op)
            patch = None if replacement is None else Patch(node, replacement, op.nodes)
            if patch and (least_saving is None or patch.saving() >= least_saving):
                return patch
        except Exception as error:  # a user's rule can raise anything
            if rule.purpose not in LEAST_SAVING:
                raise _blamed(rule, node, error) from error
            self.skipped.setdefault(rule.name, f"failed at {describe(node)}: {_cause(error)}")
        for built in op.nodes:
            detach(built)
        return None

    def _rules_for(self, node: Node) -> list[Rule]:
        operator = f"{node.domain}.{node.op_type}".lstrip(".")
        if operator not in self._by_operator:
            matching = [r for r in self.rules if operator in r.operators or ANY_OPERATOR in r.operators]
            # A node is mended before it is made cheaper; the user's rules stay ahead within a purpose.
            matching.sort(
                key=lambda rule: (list(Purpose).index(rule.purpose), ANY_OPERATOR not in rule.operators)
            )
            self._by_operator[operator] = matching
        return self._by_operator[operator]


def _cause(error: Exception) -> str:
    if isinstance(error, SurgeonError):
        return error.message.rstrip(".")
    return "it ran out of memory" if isinstance(error, MemoryError) else str(error) or type(error).__name__


def _blamed(rule: Rule, node: Node, error: Exception) -> SurgeonError:
    if isinstance(error, SurgeonError):
        error.advice = (
            error.advice or f"This arose in the rule {rule.name}; check the sizes, or try --skip {rule.name}."
        )
        return error
    return CannotFix(
        f"the rule {rule.name} failed at {describe(node)}: {_cause(error)}.",
        f"Leave it out with --skip {rule.name}.",
    )
