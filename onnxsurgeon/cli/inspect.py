"""The `inspect` command, which describes a model, a circuit folder or a verifier's key."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from onnxsurgeon.cli.arguments import Json, Target
from onnxsurgeon.cli.charts import bars
from onnxsurgeon.cli.terminal import columns, command, print_json, say, section, warn
from onnxsurgeon.cli.wording import tensor_lines
from onnxsurgeon.errors import counted, listed

if TYPE_CHECKING:
    from onnxsurgeon.commands.inspect import CircuitInspection, Inspection, KeyInspection

MOST_CLASSES = 20

ModelOrCircuit = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="An ONNX file, a folder that holds one, a circuit folder, or a verifier's key.",
        show_default=False,
    ),
]


def inspect(model: ModelOrCircuit, target: Target = "ezkl", as_json: Json = False) -> None:
    """Show a model's interface and obstacles, and the next command to paste.

    For a circuit folder, show its integer program and its parts. For a key, say what its proofs claim.

    \b
    Examples:
      onnxsurgeon inspect model.onnx
      onnxsurgeon inspect model.fixed.onnx --json
      onnxsurgeon inspect circuit
      onnxsurgeon inspect verifier.key
    """
    from onnxsurgeon.commands.inspect import CircuitInspection, KeyInspection, inspect

    found = inspect(model, target)
    if as_json:
        print_json(asdict(found))
    elif isinstance(found, CircuitInspection):
        _show_circuit(found)
    elif isinstance(found, KeyInspection):
        _show_key(found)
    else:
        _show_model(found)


def _show_key(found: "KeyInspection") -> None:
    size = counted(found.parts, "part")
    section("key", [f"{found.path}: format version {found.key_version}, {size}, {found.srs} SRS"])
    section("model", [found.model])
    section("claim", found.claim)
    section("inputs", tensor_lines(found.public_inputs))
    section("outputs", tensor_lines(found.outputs))
    section(
        "classes", [f"{name}: {listed(classes, MOST_CLASSES)}" for name, classes in found.classes.items()]
    )
    section("record", [*tensor_lines(found.record), f"layout {found.record_layout}"] if found.record else [])
    say()
    say(
        "A key does not show which model it is of. Someone who holds the model can vouch for it with `audit`."
    )
    if found.srs == "trial":
        warn("the key is from a trial SRS, whose maker can forge proofs")


def _show_circuit(found: "CircuitInspection") -> None:
    count = sum(line.startswith("%") for line in found.program)
    size = f"{counted(count, 'tensor')} in {counted(len(found.parts), 'part')}"
    section("circuit", [f"{found.path}: {size}"])
    section("from", [f"the model whose SHA-256 is {found.model_digest}"] if found.model_digest else [])
    section("flags", [command(found.flags)] if found.flags else [])
    section("claim", found.claim)
    section("program", found.program)
    rows = [["part", "template", "logrows", "slots", "secrets", "sends", "links in", "links out"]]
    for number, part in enumerate(found.parts):
        tensors = [listed(f"%{x}" for x in own) or "-" for own in (part.secrets, part.sends)]
        links = [listed(map(str, own)) or "-" for own in (part.received, part.sent)]
        rows.append([str(number), part.template, str(part.logrows), f"{part.slots:,}", *tensors, *links])
    section("parts", columns(rows))


def _show_model(found: "Inspection") -> None:
    section("model", [f"{found.path}: opset {found.opset}, {sum(found.operators.values()):,} nodes"])
    section("inputs", tensor_lines(found.inputs))
    section("outputs", tensor_lines(found.outputs))
    section("symbols", columns(found.symbols.items()))
    section("untrue", found.false_annotations)
    counts = [f"{name} {count}" for name, count in found.operators.items()]
    section("operators", [", ".join(counts[start : start + 7]) for start in range(0, len(counts), 7)])
    obstacles = []
    for x in found.obstacles:
        others = f" and {x.count - 1} more" if x.count > 1 else ""
        obstacles += [x.what, f"  {x.cure}: {x.where}{others}" if x.where else f"  {x.cure}"]
    section("obstacles", obstacles or ["none"])
    if found.rows is not None:
        section(
            "rows",
            [f"{found.rows.total:,} predicted, as the model stands; logrows {found.rows.logrows} or more"],
        )
        section("by kind", bars(found.rows.by_operator))
        section("by layer", bars(found.rows.by_layer))
    for warning in found.warnings:
        warn(warning)
    say()
    _next_steps(found)


def _next_steps(found: "Inspection") -> None:
    if found.command is None:
        say("No fix command can be suggested; see the last obstacle.")
        return
    if found.is_ready:
        say("Nothing is wrong with this model: it needs no fix.", "bold green")
    elif found.symbols and len(found.command) > len(["onnxsurgeon", "fix", "MODEL"]):
        say("Put your own sizes in place of these.")
    if found.compile_command:
        say("For a proof, given samples of your own:")
        say(command(found.compile_command), "bold")
    if not found.is_ready:
        say(f"For a model that {'ezkl itself' if found.compile_command else 'tract'} takes:")
        say(command(found.command), "bold")
