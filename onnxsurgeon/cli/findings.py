"""What `inspect`, `check` and `tune` print."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxsurgeon.cli.summary import byte_text, figures, tensor_lines
from onnxsurgeon.cli.terminal import columns, command, say, section, warn

if TYPE_CHECKING:
    from onnxsurgeon.commands.check import Verdict
    from onnxsurgeon.commands.inspect import Inspection
    from onnxsurgeon.commands.tune import Tuned

FORMAT_VERSION = 1  # of what --json prints
BAR_WIDTH, MOST_BARS = 30, 16
WHAT_IS_SHOWN = {
    "input_visibility": {"private": "some input that stays secret", "public": "this public input", "hashed": "a secret input with this hash"},
    "param_visibility": {"fixed": "this model, weights included,", "private": "a model of this shape, with any weights that the prover likes,", "hashed": "the model whose weights have this hash"},
    "output_visibility": {"public": "these public outputs", "private": "outputs that stay secret", "hashed": "outputs with this hash"},
}  # fmt: skip


def print_json(content: Mapping[str, Any]) -> None:
    def finite(item: Any) -> Any:
        if isinstance(item, dict | list):
            return (
                {k: finite(v) for k, v in item.items()} if isinstance(item, dict) else list(map(finite, item))
            )
        return None if item == float("inf") else item

    print(json.dumps(finite({"format_version": FORMAT_VERSION, **content}), indent=2))


def show_inspection(found: "Inspection") -> None:
    section("model", [f"{found.path}: opset {found.opset}, {sum(found.operators.values()):,} nodes"])
    section("inputs", tensor_lines(found.inputs))
    section("outputs", tensor_lines(found.outputs))
    section("symbols", columns(found.symbols.items()))
    section("untrue", found.false_annotations)
    counts = [f"{name} {count}" for name, count in found.operators.items()]
    section("operators", [", ".join(counts[start : start + 7]) for start in range(0, len(counts), 7)])
    obstacles = [
        line
        for x in found.obstacles
        for line in (
            x.what,
            f"  {x.cure}" + (f": {x.where}" if x.where else "") + f" and {x.count - 1} more" * (x.count > 1),
        )
    ]
    section("obstacles", obstacles or ["none"])
    if found.rows is not None:
        section(
            "rows",
            [f"{found.rows.total:,} predicted, as the model stands; logrows {found.rows.logrows} or more"],
        )
        section("by kind", _bars(found.rows.by_operator))
        section("by layer", _bars(found.rows.by_layer))
    for warning in found.warnings:
        warn(warning)
    if found.command is not None:
        say()
        say("Next, with your own sizes in place of these:" if found.symbols else "Next:")
        say(command(found.command), "bold")


def _bars(rows: Mapping[str, int]) -> list[str]:
    total, largest = sum(rows.values()), sorted(rows, key=lambda name: -rows[name])[:MOST_BARS]
    shown = {name: count for name, count in rows.items() if name in largest}
    if rest := total - sum(shown.values()):
        shown[f"({len(rows) - len(shown)} others)"] = rest
    width = len(f"{total:,}")
    return columns(
        (
            name,
            f"{count:>{width},}",
            f"{count / total:4.0%}",
            "#" * round(BAR_WIDTH * count / max(shown.values())),
        )
        for name, count in shown.items()
    )


def show_verdicts(verdicts: Sequence["Verdict"], as_json: bool) -> None:
    if as_json:
        print_json({"passed": all(x.passed for x in verdicts), "checks": [asdict(x) for x in verdicts]})
        return
    for x in verdicts:
        details = {"at": x.node, "it says": x.backend_message, "next": x.cure}
        head = f"{x.check}: {'; '.join([x.detail, *figures(x.error if x.passed else None, x.same_winner)])}"
        section(
            "ok" if x.passed else "FAILED",
            [head, *(f"  {label}: {text}" for label, text in details.items() if text)],
        )


def show_tuned(tuned: "Tuned", settings: Path, visibility: Mapping[str, str]) -> None:
    say(f"wrote {settings}", "bold green")
    section("precision", [f"scale {tuned.scale}, {tuned.legs} decomposition legs"])
    errors = f"{tuned.error:.2%} at most on {tuned.samples} samples; {tuned.held_out_error:.2%} on the held-out one, which passes mock"
    section("error", [errors])
    section(
        "winner",
        [f"the same at {tuned.same_winner:.0%} of positions"] if tuned.same_winner is not None else [],
    )
    section(
        "circuit",
        [
            f"{tuned.rows:,} rows, logrows {tuned.logrows}; proving takes roughly {byte_text(tuned.proving_bytes)}"
        ],
    )
    given, model, outputs = (WHAT_IS_SHOWN[part][visibility[part]] for part in WHAT_IS_SHOWN)
    section("proof", [f"A proof will show that {model} gives {outputs} for {given}."])
