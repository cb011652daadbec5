"""Lists for `inspect` what keeps a target from accepting a model, and what would cure each obstacle."""

from dataclasses import dataclass

import onnx

from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import OPSET, Source, opset_of
from onnxsurgeon.model.files.protos import all_nodes, label
from onnxsurgeon.model.graph import control
from onnxsurgeon.model.graph.values import describe
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.catalogue import select
from onnxsurgeon.surgery.engine.rule import EZKL, Purpose, Rule
from onnxsurgeon.surgery.passes import Surgery, mend
from onnxsurgeon.surgery.refusals import BINDING_RULE, file_refusals, refusals
from onnxsurgeon.surgery.sizes.bind import symbolic_sizes
from onnxsurgeon.surgery.target.products import is_unbound

NO_CURE = "no rule; fix refuses it"
UNBOUND = "ezkl's default settings let a prover forge the result of a product of matrices."


@dataclass(frozen=True)
class Obstacle:
    """One kind of problem, with the first place where it occurs and the number of such places."""

    what: str
    where: str
    count: int
    cure: str


def file_obstacles(source: Source, target: str) -> list[Obstacle]:
    """Find the obstacles that can be seen without knowing any size."""
    symbolic, opset = symbolic_sizes(source.inputs), opset_of(source.model)
    shapes = [node for node in all_nodes(source.model.graph.node) if node.op_type in ("Shape", "Size")]
    unrolled = [node for node in source.model.graph.node if control.handles(node, [])]
    label_map = source.label_map or LabelMap()
    nodes = source.model.graph.node
    found = [
        ("sizes are symbolic", symbolic, "the size flags bind them"),
        ("shapes are computed at run time", [label(node) for node in shapes if symbolic], "folding"),
        ("control flow and sequences", [label(node) for node in unrolled], "folding"),
        (
            "strings",
            [name for name in label_map.strings if source.has_strings_or_maps],
            "each becomes its index",
        ),
        ("maps", [label(node) for node in nodes if node.op_type == "ZipMap"], "each becomes a tensor"),
        ("operators are misspelt", source.repairs, "corrected on reading"),
        (f"opset {opset} is newer than {OPSET}", ["the file"] if opset > OPSET else [], "lowered on reading"),
        (
            "ezkl reads no external data",
            [path.name for path in source.data_files if target == EZKL],
            "written inline",
        ),
    ]
    return [Obstacle(what, places[0], len(places), cure) for what, places, cure in found if places]


def foreign_obstacles(source: Source, target: str) -> list[Obstacle]:
    """List the operators that opset 18 lacks. This serves a model that cannot be folded because of one."""
    rules = select(Options(target=target))[0]
    places = dict[str, list[str]]()
    for node in all_nodes(source.numeric.graph.node):
        if node.domain or not onnx.defs.has(node.op_type):
            places.setdefault(f"{node.domain}.{node.op_type}".lstrip("."), []).append(label(node))
    cures = {operator: f"rule {rule.name}" for rule in reversed(rules) for operator in rule.operators}
    return [
        Obstacle(f"{target} lacks {operator}", nodes[0], len(nodes), cures.get(operator, NO_CURE))
        for operator, nodes in places.items()
    ]


def graph_obstacles(surgery: Surgery) -> list[Obstacle]:
    """Apply the correctness rules, and list both what they mended and what they left. No weight is read."""
    model = surgery.run(until=mend).model
    places = dict[Rule, list[str]]()
    for rule, node in model.firings:
        if rule.purpose is Purpose.NEEDED:
            places.setdefault(rule, []).append(node)
    found = [
        Obstacle(rule.summary, nodes[0], len(nodes), f"rule {rule.name}") for rule, nodes in places.items()
    ]
    if surgery.options.target == EZKL:
        if unbound := [describe(node) for node in model.graph if is_unbound(node)]:
            found.append(Obstacle(UNBOUND, unbound[0], len(unbound), f"rule {BINDING_RULE}"))
        left = [*refusals(model, surgery.missed_rules, surgery.rewriter.pool), *file_refusals(model)]
        found += [Obstacle(refusal.cause, refusal.where, 1, NO_CURE) for refusal in left]
    return found
