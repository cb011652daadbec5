"""`fix`, and its summary."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Data, Label, Model, Tokenizer
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.surgery_flags import Chosen, with_surgery_flags
from onnxsurgeon.cli.terminal import columns, command, progress, say, section, warn
from onnxsurgeon.cli.wording import figures, tensor_lines
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import byte_text
from onnxsurgeon.options import VISIBILITY
from onnxsurgeon.report import Report


@with_surgery_flags
@with_data_flags(Data)
def fix(
    model: Model,
    *,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="OUT",
            help="Write to this file instead of NAME.fixed.onnx beside the model.",
        ),
    ] = None,
    chosen: Chosen,
    data: Dataset | None = None,
    label: Label = None,
    tokenizer: Tokenizer = None,
    no_verify: Annotated[
        bool, Option("--no-verify", help="Do not compare the result with the original.")
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")] = None,
) -> None:
    """Write a static model that the target accepts and that computes the same.

    \b
    Examples:
      onnxsurgeon fix gpt2.onnx --seq 64 --past 64
      onnxsurgeon fix gpt2.onnx --seq 16 --past 0 --last-token --outputs logits
      onnxsurgeon fix vit.onnx --shape pixel_values=1x3x224x224 -o vit-static.onnx
    """
    from onnxsurgeon.commands.fix import fix_file
    from onnxsurgeon.model.files.atomic import refuse_overwriting, staged
    from onnxsurgeon.model.files.load import load

    with progress() as step:
        source = load(model)
        options = replace(
            chosen(source.output_names), data=data, label=label, tokenizer=tokenizer, verify=not no_verify
        )
        output = output or source.path.with_name(f"{source.path.stem}.fixed.onnx")
        if report is None:
            done = fix_file(source, output, options, digests=False, progress=step)
        else:
            refuse_overwriting(report, {*source.files, *options.files, output}, "--report")
            with staged(report) as draft:
                done = fix_file(source, output, options, progress=step)
                draft.write_text(done.to_json())
    _show(done)


def _show(report: Report) -> None:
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
        section("rows", [f"{cheaper} (predicted for ezkl's defaults; logrows {rows.logrows} or more)"])
    section("circuit", [f"checks that {r.checks} ({r.name})" for r in report.rules if r.checks])
    section("assumes", [f"{r.assumes} ({r.name})" for r in report.rules if r.assumes and not r.bound])
    section("inexact", [f"{r.assumes} ({r.name}, within {r.bound:.1%})" for r in report.rules if r.bound])
    checks = [(x.name, "; ".join([x.detail, *figures(x.error, x.same_winner)])) for x in report.checks]
    section("checks", columns(checks) or ["none ran"])
    section("next", _next_steps(report))
    for warning in report.warnings:
        warn(warning)


def _next_steps(report: Report) -> list[str]:
    if report.target != "ezkl":
        return []
    visibility = [
        word for name, value in VISIBILITY.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    return [
        command(["ezkl", "gen-settings", "-M", report.result.path, *visibility, "--disable-freivalds"]),
        f"or, calibrated: {command(['onnxsurgeon', 'tune', report.result.path, '-o', 'settings.json'])}",
    ]
