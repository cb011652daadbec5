"""`fix`, and its summary."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli import flags
from onnxsurgeon.cli.arguments import Data, Model, RuleFiles, Target
from onnxsurgeon.cli.terminal import columns, command, progress, say, section, warn
from onnxsurgeon.cli.wording import byte_text, figures, tensor_lines
from onnxsurgeon.options import VISIBILITY, Options
from onnxsurgeon.report import Report


def fix(
    model: Model,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT", help="Default: MODEL's stem + .fixed.onnx.")
    ] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Batch size. Default: 1.")] = None,
    seq: Annotated[int | None, Option(metavar="N", help="New tokens.")] = None,
    past: Annotated[int | None, Option(metavar="N", help="Cached tokens; 0 is allowed.")] = None,
    encoder_seq: Annotated[
        int | None, Option(metavar="N", help="The encoder's length, in a decoder.")
    ] = None,
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Any symbol, by its name. Repeatable.")
    ] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="INPUT=1x3x16x16", help="One input's shape. Repeatable.")
    ] = None,
    pin: Annotated[
        list[str] | None, Option(metavar="INPUT=VALUE", help="Make an input a constant. Repeatable.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option(metavar="A,B", help="Keep these outputs, in this order.")
    ] = None,
    target: Target = "ezkl",
    last_token: Annotated[bool, Option("--last-token", help="Logits for the last position only.")] = False,
    embeddings_outside: Annotated[
        bool,
        Option(
            "--embeddings-outside", help="Take embedding rows in place of ids; the lookup is then not proved."
        ),
    ] = False,
    resize: Annotated[
        bool, Option("--resize", help="Let --shape change a size that the file has baked in.")
    ] = False,
    exact: Annotated[bool, Option("--exact", help="Use no approximate rule.")] = False,
    skip: Annotated[list[str] | None, Option(metavar="RULE", help="Leave a rule out. Repeatable.")] = None,
    enable: Annotated[
        list[str] | None, Option(metavar="RULE", help="Add an opt-in rule. Repeatable.")
    ] = None,
    rules: RuleFiles = None,
    data: Data = None,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not run the result.")] = False,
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
    from onnxsurgeon.files.atomic import refuse_overwriting, staged
    from onnxsurgeon.files.load import load

    with progress() as step:
        source = load(model)
        options = Options(
            batch=batch,
            seq=seq,
            past=past,
            encoder_seq=encoder_seq,
            dim=flags.dims(dim or ()),
            shape=flags.shapes(shape or ()),
            pin=flags.pins(pin or ()),
            outputs=flags.names(outputs or (), source.output_names),
            target=target,
            last_token=last_token,
            embeddings_outside=embeddings_outside,
            resize=resize,
            exact=exact,
            skip=flags.names(skip or ()),
            enable=flags.names(enable or ()),
            rules=rules or (),
            data=data,
            verify=not no_verify,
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
