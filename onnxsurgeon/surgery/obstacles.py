"""What stands in a target's way, and what mends it."""

from dataclasses import dataclass

from onnxsurgeon.engine.rule import EZKL, Purpose, Rule
from onnxsurgeon.files.load import OPSET, Source, opset_of
from onnxsurgeon.files.protos import all_nodes, label
from onnxsurgeon.graph import control
from onnxsurgeon.sizes.bind import symbolic_sizes
from onnxsurgeon.surgery.passes import Surgery, mend
from onnxsurgeon.surgery.refusals import file_refusals, refusals

NO_CURE = "no rule; fix refuses it"


@dataclass(frozen=True)
class Obstacle:
    what: str
    where: str
    count: int
    cure: str


def file_obstacles(source: Source, target: str) -> list[Obstacle]:
    """What shows without knowing any size."""
    symbolic, opset = symbolic_sizes(source.inputs), opset_of(source.model)
    shapes = [node for node in all_nodes(source.model.graph.node) if node.op_type in ("Shape", "Size")]
    unrolled = [node for node in source.model.graph.node if control.handles(node, [])]
    found = [
        ("sizes are symbolic", symbolic, "the size flags bind them"),
        ("shapes are computed at run time", [label(node) for node in shapes if symbolic], "folding"),
        ("control flow and sequences", [label(node) for node in unrolled], "folding"),
        ("operators are misspelt", source.repairs, "corrected on reading"),
        (f"opset {opset} is newer than {OPSET}", ["the file"] if opset > OPSET else [], "lowered on reading"),
        (
            "ezkl reads no external data",
            [path.name for path in source.data_files if target == EZKL],
            "written inline",
        ),
    ]
    return [Obstacle(what, places[0], len(places), cure) for what, places, cure in found if places]


def graph_obstacles(surgery: Surgery) -> list[Obstacle]:
    """What the rules that the target needs have found, and what they have left. No weight is read."""
    model, places = surgery.run(until=mend).model, dict[Rule, list[str]]()
    for rule, node in model.firings:
        if rule.purpose is Purpose.NEEDED:
            places.setdefault(rule, []).append(node)
    found = [
        Obstacle(rule.summary, nodes[0], len(nodes), f"rule {rule.name}") for rule, nodes in places.items()
    ]
    if surgery.options.target == EZKL:
        left = [*refusals(model, surgery.missed_rules, surgery.rewriter.pool), *file_refusals(model)]
        found += [Obstacle(refusal.cause, refusal.where, 1, NO_CURE) for refusal in left]
    return found
