"""What `fix` prints."""

import re
from collections.abc import Sequence

from onnxsurgeon.backends.prover import VISIBILITY
from onnxsurgeon.cli.terminal import columns, command, say, section, warn
from onnxsurgeon.errors import shape_text
from onnxsurgeon.report import Check, Report, Tensor


def show_report(report: Report) -> None:
    original, result = report.original, report.result
    say(f"wrote {result.path} for {report.target} ({byte_text(result.bytes)})", "bold green")
    section("beside it", result.data_files)
    section("sizes", columns((f"{size.name} = {size.size}", size.source) for size in report.sizes))
    section("inputs", tensor_lines(report.inputs))
    section("outputs", tensor_lines(report.outputs))
    section("changes", report.changes)
    section("nodes", [f"{original.nodes:,} -> {result.nodes:,}"])
    if rows := report.rows:
        cheaper = f"{rows.before_cost_rules:,} -> {rows.after_cost_rules:,} by the cost rules"
        section("rows", [f"{cheaper} (predicted; logrows {rows.logrows} or more)"])
    for safety, label in (("conditional", "assumes"), ("approximate", "inexact")):
        used = [rule for rule in report.rules if rule.safety == safety]
        section(
            label, [f"{r.assumes} ({r.name}{f', within {r.bound:.1%}' if r.bound else ''})" for r in used]
        )
    section("checks", check_lines(report.checks) or ["none ran"])
    section("next", _next_steps(report))
    for warning in report.warnings:
        warn(warning)


def tensor_lines(tensors: Sequence[Tensor]) -> list[str]:
    """One line for tensors that differ only in their layer's number."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for x in tensors:
        groups.setdefault((re.sub(r"\d+", "*", x.name), x.type, shape_text(x.shape)), []).append(x.name)
    return columns(
        (names[0] if len(names) == 1 else f"{pattern} ({len(names)})", element_type, dims)
        for (pattern, element_type, dims), names in groups.items()
    )


def check_lines(checks: Sequence[Check]) -> list[str]:
    return columns(
        (check.name, "; ".join([check.detail, *figures(check.error, check.same_winner)])) for check in checks
    )


def figures(error: float | None, same_winner: float | None) -> list[str]:
    winner = [] if same_winner is None else [f"same winner at {same_winner:.0%} of positions"]
    return [] if error is None else [f"error {error:.2g}", *winner]


def byte_text(count: float) -> str:
    unit, name = next(
        ((10**e, name) for e, name in ((12, "TB"), (9, "GB"), (6, "MB")) if count >= 10**e), (10**3, "kB")
    )
    return f"{count / unit:,.1f} {name}"


def _next_steps(report: Report) -> list[str]:
    if report.target != "ezkl":
        return []
    visibility = [
        word for name, value in VISIBILITY.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    return [
        command(["ezkl", "gen-settings", "-M", report.result.path, *visibility]),
        f"or, calibrated: {command(['onnxsurgeon', 'tune', report.result.path, '-o', 'settings.json'])}",
    ]
