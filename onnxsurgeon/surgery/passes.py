"""The way of a model: bind, fold, simplify and rewrite. Nothing here writes or prints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir import Value

from onnxsurgeon import limits
from onnxsurgeon.analysis.roles import Input, describe_input
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.circuit import cost, support
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.samples import check_position_tables
from onnxsurgeon.engine.rewrite import Rewriter
from onnxsurgeon.engine.rule import EZKL, Purpose, Rule
from onnxsurgeon.errors import CannotFix, listed
from onnxsurgeon.files import notes
from onnxsurgeon.files.load import Source
from onnxsurgeon.files.save import SplitModel
from onnxsurgeon.graph.builder import Pool, detach
from onnxsurgeon.graph.export import export
from onnxsurgeon.graph.simplify import simplify
from onnxsurgeon.graph.values import (
    describe,
    is_constant,
    is_used,
    nbytes,
    operands,
    size,
    upstream,
)
from onnxsurgeon.options import Options
from onnxsurgeon.report import Rows
from onnxsurgeon.sizes.bind import Binding
from onnxsurgeon.sizes.resize import Resize, resize
from onnxsurgeon.sizes.solve import Resolved, Resolver
from onnxsurgeon.surgery import last_token
from onnxsurgeon.surgery.catalogue import select


@dataclass
class Operation:
    """A model on the table: its static graph, and what has been done to it."""

    source: Source
    options: Options
    resolved: Resolved
    rewriter: Rewriter
    graph: ir.Graph
    output_names: list[str]
    original_inputs: list[Input]
    resize: Resize | None
    last_token_outputs: list[str] = field(default_factory=list)
    lookups: list[embeddings.Lookup] = field(default_factory=list)
    rows: Rows | None = None

    @property
    def pinned(self) -> Tensors:
        return self.resolved.pinned

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.graph.inputs if is_used(value)]

    @property
    def original_inputs_in_use(self) -> list[Input]:
        names = {*(value.name for value in self.inputs), *(lookup.ids.name for lookup in self.lookups)}
        return [x for x in self.original_inputs if x.name in names]

    @property
    def fired(self) -> list[tuple[Rule, str]]:
        return self.rewriter.fired

    @property
    def lowered_on_load(self) -> list[tuple[Rule, str]]:
        return list(dict.fromkeys(self.rewriter.lowered_on_load))

    @property
    def rules_used(self) -> list[Rule]:
        """Once per firing."""
        return [rule for rule, _ in [*self.lowered_on_load, *self.fired]]

    def feeds(self, original: Tensors) -> Tensors:
        """The result's inputs, from the original's."""
        feeds = embeddings.look_up(self.lookups, original)
        return {str(value.name): feeds[str(value.name)] for value in self.inputs}

    def results(self, original: Tensors) -> Tensors:
        """The result's outputs, from the original's."""
        return last_token.cut(original, self.last_token_outputs)

    def export(self, keep_interface: bool = False) -> SplitModel:
        outputs = dict(zip(self.output_names, self.graph.outputs, strict=True))
        model = export(self.graph.inputs if keep_interface else self.inputs, outputs, self.source.model)
        notes.add(
            model.proto,
            {
                notes.INEXACT_RULES: (r.name for r in self.rules_used if r.bound or r.hides_positions),
                notes.LAST_TOKEN: self.last_token_outputs,
                notes.EMBEDDINGS_OUTSIDE: (lookup.input for lookup in self.lookups),
            },
        )
        return model


def operate(source: Source, options: Options, fuel: float = math.inf) -> Operation:
    rules, missed = select(options)
    operation = make_static(source, options, rules, fuel)
    graph, rewriter = operation.graph, operation.rewriter
    is_for_ezkl = options.target == EZKL and fuel == math.inf
    simplify(graph)
    rewriter.run(graph, up_to=Purpose.TIDY)
    if options.last_token:
        operation.last_token_outputs = last_token.keep(
            graph, operation.output_names, operation.resolved.binding, rewriter.pool
        )
    if options.embeddings_outside:
        operation.lookups = embeddings.move_outside(graph, operation.original_inputs)
        simplify(graph)
    if is_for_ezkl:  # before any weight is read for a model that cannot be written anyway
        refuse_for_ezkl(operation, missed)
    rewriter.run(graph, up_to=Purpose.ACCURACY)
    before = cost.total_rows(graph) if is_for_ezkl else 0
    rewriter.run(graph, up_to=Purpose.COST)
    rewriter.run(graph, up_to=Purpose.FUSION)
    if is_for_ezkl:
        refuse_for_ezkl(operation, missed)
        operation.rows = Rows(before, cost.total_rows(graph), cost.logrows(graph))
    return operation


def make_static(source: Source, options: Options, rules: Sequence[Rule], fuel: float = math.inf) -> Operation:
    """Bind and fold. Of the rules, only those run without which a node has no place in the graph."""
    rewriter = Rewriter(rules, Pool(), fuel)
    resolver, binding = (
        Resolver(source, options, rewriter.pool, rewriter.lower),
        Binding(source.inputs, options, {}),
    )
    resolved, resized = (
        resize(resolver, binding) if options.resize and binding.contradicted else (resolver.resolve(), None)
    )
    outputs = {name: value for name, value in resolved.outputs.items() if size(value)}
    if not outputs:
        raise CannotFix("at these sizes no output has any elements.", "Check the sizes.")
    nodes = list(upstream(outputs.values(), is_constant))
    for dead in set(resolved.folder.op.nodes).difference(nodes):
        detach(dead)
    graph = ir.Graph(list(resolved.inputs.values()), list(outputs.values()), nodes=nodes)
    inputs = [describe_input(value) for value in resolved.inputs.values()]
    check_position_tables(graph, inputs)
    return Operation(source, options, resolved, rewriter, graph, list(outputs), inputs, resized)


def refuse_for_ezkl(operation: Operation, missed: Sequence[Rule]) -> None:
    for rule, node in Rewriter(missed, operation.rewriter.pool).proposals(operation.graph):
        raise CannotFix(
            f"without the rule {rule.name}, ezkl would refuse {describe(node)} or get it wrong.",
            f"Drop --skip {rule.name}, or mend the node with a rule of your own (--rules FILE.py).",
        )
    for node, cause in support.objections(operation.graph):
        raise CannotFix(
            f"{describe(node)} cannot go into a circuit: {cause}.",
            "Leave out the outputs that need it with --outputs, express it in other operators with --rules FILE.py, "
            "or use --target tract.",
        )
    outputs = dict(zip(operation.output_names, operation.graph.outputs))
    for name, value in {**{str(x.name): x for x in operation.inputs}, **outputs}.items():
        if objection := support.type_objection(value):
            raise CannotFix(
                f"{name} cannot enter or leave a circuit: {objection}.", "Export the model in float32."
            )
    _refuse_oversized(operation)


def _refuse_oversized(operation: Operation) -> None:
    constants = {x for node in operation.graph for x in operands(node) if is_constant(x)}
    if (
        sum(map(nbytes, constants)) < limits.FILE_BYTES // 2
        or (model := operation.export()).nbytes <= limits.FILE_BYTES
    ):
        return
    largest = sorted(model.weights, key=lambda name: -model.weights[name].nbytes)
    raise CannotFix(
        f"the result would take {model.nbytes / 1e9:.1f} GB, and ezkl reads no model over 2 GB. "
        f"Its largest weights are {listed(largest, 3)}.",
        "Shrink it with --embeddings-outside or --outputs, or use --target tract.",
    )
