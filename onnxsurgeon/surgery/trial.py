"""Looks at any model without flags: finds sizes at which it works, and what stands in a target's way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx_ir import Value

from onnxsurgeon.circuit import support
from onnxsurgeon.engine.rule import EZKL, Purpose, Rule
from onnxsurgeon.errors import BadInput, CannotFix, listed, shape_text
from onnxsurgeon.files.load import OPSET, Source, opset_of
from onnxsurgeon.files.protos import all_nodes, declared_shape, label
from onnxsurgeon.graph.infer import NeedsConstant
from onnxsurgeon.graph.simplify import simplify
from onnxsurgeon.graph.values import describe, shape
from onnxsurgeon.options import Options
from onnxsurgeon.sizes import conventions
from onnxsurgeon.sizes.bind import declared_axes, symbol_flags
from onnxsurgeon.sizes.expressions import parse
from onnxsurgeon.sizes.open import OpenSizes
from onnxsurgeon.surgery.catalogue import select
from onnxsurgeon.surgery.passes import Operation, make_static

TRIAL_LENGTHS = (
    (16, 8),
    (4, 2),
    (1, 8),
    (1, 1),
    (16000, 0),
)  # new and cached; the last is a second of speech
TRIAL_SIDES = (224, 256, 384, 512, 128, 64, 32, 28, 16, 8, 299, 448, 518, 640, 96, 48, 24, 12, 4, 2)
ENCODER_LENGTH = 12


@dataclass(frozen=True)
class Obstacle:
    what: str
    where: str
    count: int
    cure: str


def trial(source: Source, base: Options, pin: int = 1) -> Operation:
    """The model made static with the first sizes that it takes, where `base` leaves them open.

    An input that must be a constant is pinned to `pin`.
    """
    rules, runnable, failure = select(base)[0], None, None
    for options in _trial_lengths(source, base):
        try:
            operation = _complete(source, options, rules, pin)
        except CannotFix as error:
            failure = failure or error
            continue
        if not any(
            isinstance(declared, int) for _, declared, _ in _false_dimensions(operation, outputs_only=True)
        ):
            return operation
        runnable = runnable or operation
    if runnable is None:
        raise failure or CannotFix("no sizes were found at which the model works.")
    return runnable


def _trial_lengths(source: Source, base: Options) -> Iterator[Options]:
    flags = set(symbol_flags([a for a in declared_axes(source.inputs) if a.input not in base.shape]).values())
    has_seq = not flags.isdisjoint((conventions.SEQ, conventions.TOTAL))
    for seq, past in TRIAL_LENGTHS if has_seq or conventions.PAST in flags else TRIAL_LENGTHS[:1]:
        yield replace(
            base,
            seq=base.seq or (seq if has_seq else None),
            past=past if conventions.PAST in flags and base.past is None else base.past,
            encoder_seq=base.encoder_seq or (ENCODER_LENGTH if conventions.ENCODER_SEQ in flags else None),
        )


def _complete(source: Source, options: Options, rules: Sequence[Rule], pin: int) -> Operation:
    try:
        return make_static(source, options, rules)
    except NeedsConstant as error:
        if not error.inputs:
            raise
        return _complete(
            source, replace(options, pin={**options.pin, **dict.fromkeys(error.inputs, pin)}), rules, pin
        )
    except OpenSizes as error:
        if options.dim:
            raise
        for side in TRIAL_SIDES:
            try:
                return _complete(source, error.closed_with(side, options), rules, pin)
            except CannotFix:
                continue
        raise


def flags_of(options: Options) -> list[str]:
    """The flags of `fix` that say the same."""
    words = [word for flag, size in options.size_flags.items() for word in (flag, str(size))]
    assignments = {
        "--dim": options.dim,
        "--shape": {name: shape_text(dims) for name, dims in options.shape.items()},
        "--pin": options.pin,
    }
    words += [
        word
        for flag, values in assignments.items()
        for name, value in values.items()
        for word in (flag, f"{name}={value}")
    ]
    return words + ["--target", options.target] * (options.target != EZKL)


def false_annotations(operation: Operation) -> list[str]:
    inputs = [
        f"{axis.input} says {axis.name} on axis {axis.index}, and means past + seq"
        for axis in declared_axes(operation.source.inputs)
        if conventions.is_past_plus_one(axis.name)
    ]
    groups: dict[tuple[int | str, int], list[str]] = {}
    for name, declared, actual in _false_dimensions(operation, outputs_only=False):
        groups.setdefault((declared, actual), []).append(name)
    return inputs + [
        f"{listed(dict.fromkeys(names), 3)}: {declared} where the graph gives {actual}"
        for (declared, actual), names in groups.items()
    ]


def _false_dimensions(operation: Operation, outputs_only: bool) -> Iterator[tuple[str, int | str, int]]:
    graph, resolved = operation.source.model.graph, operation.resolved
    sizes = {name: known.size for name, known in resolved.binding.symbols.items()}
    for annotation in graph.output if outputs_only else [*graph.output, *graph.value_info]:
        value, dims = resolved.folder.values.get(annotation.name), declared_shape(annotation)
        if (
            isinstance(value, Value)
            and dims is not None
            and len(dims) == len(shape(value))
            and 0 not in shape(value)
        ):
            for declared, actual in zip(dims, shape(value)):
                claimed = _claimed(declared, sizes)
                if declared is not None and claimed not in (None, actual):
                    yield annotation.name, declared, actual


def _claimed(declared: int | str | None, sizes: dict[str, int]) -> int | None:
    try:
        return parse(declared).evaluate(sizes) if isinstance(declared, str) else declared
    except BadInput:  # an annotation that is past the limits claims nothing
        return None


def symbolic_sizes(source: Source) -> list[str]:
    rankless = [f"the shape of {value.name}" for value in source.inputs if declared_shape(value) is None]
    axes = [axis.name for axis in declared_axes(source.inputs) if not isinstance(axis.declared, int)]
    return list(dict.fromkeys(rankless + axes))


def file_obstacles(source: Source, target: str) -> list[Obstacle]:
    """What shows without knowing any size."""
    symbolic = symbolic_sizes(source)
    shapes = [node for node in all_nodes(source.model.graph.node) if node.op_type in ("Shape", "Size")]
    control = [
        node
        for node in source.model.graph.node
        if node.op_type in ("If", "Loop", "Scan") or "Sequence" in node.op_type
    ]
    found = [
        ("sizes are symbolic", symbolic, "the size flags bind them"),
        ("shapes are computed at run time", [label(node) for node in shapes] * bool(symbolic), "folding"),
        ("control flow and sequences", [label(node) for node in control], "folding"),
        ("operators are misspelt", source.repairs, "corrected on reading"),
        (
            f"opset {opset_of(source.model)} is newer than {OPSET}",
            ["the file"] * (opset_of(source.model) > OPSET),
            "lowered on reading",
        ),
        (
            "ezkl reads no external data",
            [path.name for path in source.data_files] * (target == EZKL),
            "written inline",
        ),
    ]
    return [Obstacle(what, places[0], len(places), cure) for what, places, cure in found if places]


def mend(operation: Operation) -> list[Obstacle]:
    """Apply the rules that the target needs, and tell what they found. No weight is read."""
    simplify(operation.graph)
    operation.rewriter.run(operation.graph, up_to=Purpose.TIDY)
    places: dict[Rule, list[str]] = {}
    for rule, node in [*operation.lowered_on_load, *operation.fired]:
        if rule.purpose is Purpose.NEEDED:
            places.setdefault(rule, []).append(node)
    found = [
        Obstacle(rule.summary, nodes[0], len(nodes), f"rule {rule.name}") for rule, nodes in places.items()
    ]
    objections = support.objections(operation.graph) if operation.options.target == EZKL else []
    return found + [
        Obstacle(cause, describe(node), 1, "no rule; fix refuses it") for node, cause in objections
    ]
