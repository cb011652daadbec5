"""The list of passes that lead from a loaded file to a static model.

Each command runs as many of them as it needs.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import onnx_ir as ir

from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import describe_feature, describe_input
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.graph.builder import Pool, detach
from onnxsurgeon.model.graph.simplify import simplify
from onnxsurgeon.model.graph.values import is_constant, size, upstream
from onnxsurgeon.options import Options
from onnxsurgeon.surgery import embeddings_outside, last_token, missing, simplifier, unlike_sizes
from onnxsurgeon.surgery.catalogue import built_in, select
from onnxsurgeon.surgery.engine.rewrite import Rewriter
from onnxsurgeon.surgery.engine.rule import EZKL, Purpose
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.refusals import BINDING_RULE, product_refusals, refusals
from onnxsurgeon.surgery.sizes.bind import Binding
from onnxsurgeon.surgery.sizes.positions import check_position_tables
from onnxsurgeon.surgery.sizes.resize import Resize, resize
from onnxsurgeon.surgery.sizes.solve import Solution, Solver
from onnxsurgeon.surgery.target import cost
from onnxsurgeon.surgery.target.support import LARGEST_CONSTANT

Pass = Callable[["Surgery"], None]


class Surgery:
    """One model on its way through the passes.

    It stops after `fuel` rules have fired. The passes are deterministic, so a bisection over `fuel` finds the
    rule that made a result wrong.
    """

    model: StaticModel
    solution: Solution
    resize: Resize | None = None
    rows_before_cost_rules = 0

    def __init__(
        self, source: Source, options: Options, fuel: float = math.inf, to_compile: bool = False
    ) -> None:
        self.source = source
        self.options = options
        # `compile` compares a classical model's floats exactly, so none is too large, and none is a mask's fill.
        self.has_exact_thresholds = to_compile and source.label_map is not None
        rules, self.missed_rules = select(options)
        rules = [rule for rule in rules if not (self.has_exact_thresholds and rule in built_in()["masks"])]
        self.rewriter = Rewriter(rules, Pool(), fuel)
        self._done = 0

    def run(self, until: Pass | None = None) -> Self:
        """Run the remaining passes, up to and including `until` if that is given."""
        for step in PASSES[self._done : PASSES.index(until) + 1 if until else None]:
            step(self)
            self._done += 1
            if self.rewriter.is_spent:
                break
        return self


def fold(surgery: Surgery) -> None:
    """Bind the sizes, fold the constants, and lower the operators that opset 18 lacks."""
    source, options, rewriter = surgery.source, surgery.options, surgery.rewriter
    solver = Solver(source, options, rewriter.pool, rewriter.lower)
    binding = Binding(source.inputs, options, {})
    if options.resize and binding.contradicted:
        solution, surgery.resize = resize(solver, binding)
    else:
        solution = solver.solve()
    outputs = {name: value for name, value in solution.outputs.items() if size(value)}
    if not outputs:
        raise CannotFix("at these sizes no output has any elements.", "Check the sizes.")
    nodes = list(upstream(outputs.values(), is_constant))
    for dead in set(solution.folder.op.nodes).difference(nodes):
        detach(dead)
    graph = ir.Graph(list(solution.inputs.values()), list(outputs.values()), nodes=nodes)
    surgery.solution = solution
    surgery.model = StaticModel(
        graph, list(outputs), source.model, solution.pinned, rewriter.fired, label_map=source.label_map
    )


def carry_missing_values(surgery: Surgery) -> None:
    """Give a classical model's inputs a way to mark a missing value.

    For tract that stays NaN. ezkl has no NaN, so each such input gets a boolean flag. `fix` adds the flags
    only to a model that declares where a missing value goes, and `compile` always does.
    """
    model, source = surgery.model, surgery.source
    if model.label_map is None or not (inputs := missing.tested_inputs(model)):
        return
    if surgery.options.target != EZKL:
        model.label_map = replace(model.label_map, missing={str(x.name): "" for x in inputs})
        return
    is_wanted = surgery.has_exact_thresholds or missing.is_declared(source.model)
    flags = missing.flag(model, inputs, surgery.rewriter.pool) if is_wanted else {}
    model.label_map = replace(model.label_map, missing=flags)


def find_roles(surgery: Surgery) -> None:
    """Tell what each input is for, while the graph still has the form that its exporter gave it."""
    model, label_map = surgery.model, surgery.model.label_map
    if label_map is None:
        model.original_inputs = [describe_input(value) for value in model.graph.inputs]
        check_position_tables(model.graph, model.original_inputs)
    else:
        own = (value for value in model.graph.inputs if value.name not in label_map.missing.values())
        model.original_inputs = [describe_feature(value, label_map) for value in own]
    if surgery.options.target == EZKL:
        model.warnings += unlike_sizes.warnings(model)


def run_simplifier(surgery: Surgery) -> None:
    """Carry out --simplify. It comes before the rules, which then mend whatever onnx-simplifier wrote."""
    if surgery.options.simplify:
        simplifier.run_onnxsim(surgery.model.graph, surgery.rewriter.pool)


def mend(surgery: Surgery) -> None:
    """Apply the correctness rules, which replace what the target lacks or gets wrong, and the tidying rules."""
    simplify(surgery.model.graph)
    surgery.rewriter.run(surgery.model.graph, up_to=Purpose.TIDY)


def change_interface(surgery: Surgery) -> None:
    """Carry out --last-token and --embeddings-outside."""
    if surgery.options.last_token:
        last_token.keep(surgery.model, surgery.solution.binding, surgery.rewriter.pool)
    if surgery.options.embeddings_outside:
        embeddings_outside.move(surgery.model)


def admit(surgery: Surgery) -> None:
    """Refuse what ezkl still cannot take. The first time that this runs, no weight has been read yet."""
    if surgery.options.target == EZKL:
        largest = math.inf if surgery.has_exact_thresholds else LARGEST_CONSTANT
        for refusal in refusals(surgery.model, surgery.missed_rules, surgery.rewriter.pool, largest):
            raise refusal


def keep_precision(surgery: Surgery) -> None:
    """Apply the accuracy rules, which keep values within what fixed point resolves."""
    surgery.rewriter.run(surgery.model.graph, up_to=Purpose.ACCURACY)


def save_rows(surgery: Surgery) -> None:
    """Apply the cost rules and then the fusions. Each is kept only where it is predicted to save rows."""
    if surgery.options.target == EZKL:
        surgery.rows_before_cost_rules = cost.total_rows(surgery.model.graph)
    surgery.rewriter.run(surgery.model.graph, up_to=Purpose.COST)
    surgery.rewriter.run(surgery.model.graph, up_to=Purpose.FUSION)


def bind_products(surgery: Surgery) -> None:
    """Rewrite the products that ezkl's defaults would not bind, and refuse any that is left.

    This comes last because the other rules know products as MatMuls.
    """
    model, rewriter = surgery.model, surgery.rewriter
    if not any(rule.purpose is Purpose.FINAL for rule in rewriter.rules):
        return
    before = cost.total_rows(model.graph)
    rewriter.run(model.graph, up_to=Purpose.FINAL)
    # These rows are spent with or without the cost rules.
    surgery.rows_before_cost_rules += cost.total_rows(model.graph) - before
    if surgery.options.target == EZKL and BINDING_RULE not in surgery.options.skip and not rewriter.is_spent:
        for refusal in product_refusals(model):
            raise refusal


PASSES: tuple[Pass, ...] = (
    fold,
    carry_missing_values,
    find_roles,
    run_simplifier,
    mend,
    change_interface,
    admit,
    keep_precision,
    save_rows,
    bind_products,
    admit,
)
