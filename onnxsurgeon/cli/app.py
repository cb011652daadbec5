"""The commands and their flags. Each imports its work when it runs, so that --help is quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import onnxsurgeon
from onnxsurgeon.cli import flags
from onnxsurgeon.errors import SurgeonError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Model = Annotated[
    Path, Argument(metavar="MODEL", help="An ONNX file, or a folder with one.", show_default=False)
]
Target = Annotated[str, Option(metavar="ezkl|tract", help="The backend that must take the model.")]
RuleFiles = Annotated[
    list[Path] | None, Option("--rules", metavar="FILE.py", help="Load your own rules. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  onnxsurgeon {line}" for line in lines)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnxsurgeon {onnxsurgeon.__version__}")
        raise typer.Exit


@app.callback(
    epilog=_examples(
        "inspect model.onnx", "fix model.onnx --seq 64 --past 64", "tune model.fixed.onnx -o settings.json"
    )
)
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn an ONNX export into a static model that ezkl accepts, computes correctly and proves cheaply.

    Exit codes: 0 done; 1 the model cannot be fixed or fails a check; 2 wrong usage or an unreadable file.
    """


@app.command(
    epilog=_examples(
        "fix gpt2.onnx --seq 64 --past 64",
        "fix gpt2.onnx --seq 16 --past 0 --last-token --outputs logits",
        "fix vit.onnx --shape pixel_values=1x3x224x224 -o vit-static.onnx",
    )
)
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
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Verify on these inputs: .npz or ezkl's input.json.")
    ] = None,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not run the result.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")] = None,
) -> None:
    """Write a static model that the target accepts and that computes the same."""
    from onnxsurgeon.api import fix_file
    from onnxsurgeon.cli import summary, terminal
    from onnxsurgeon.files.atomic import refuse_overwriting, staged
    from onnxsurgeon.files.load import load
    from onnxsurgeon.options import Options

    with terminal.progress() as progress:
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
            done = fix_file(source, output, options, digests=False, progress=progress)
        else:
            refuse_overwriting(report, {*source.files, *options.files, output}, "--report")
            with staged(report) as draft:
                done = fix_file(source, output, options, progress=progress)
                draft.write_text(done.to_json())
    summary.show_report(done)


@app.command("rules", epilog=_examples("rules", "rules masked-softmax", "rules --rules my_rules.py"))
def list_rules(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Describe this rule.", show_default=False)
    ] = None,
    rules: RuleFiles = None,
) -> None:
    """List the rules, or describe one."""
    from onnxsurgeon.cli import catalogue

    catalogue.show(name, rules or ())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are cleared away
    try:
        app(prog_name="onnxsurgeon")
    except (SurgeonError, MemoryError) as error:
        from onnxsurgeon.cli import terminal

        failure = (
            error
            if isinstance(error, SurgeonError)
            else SurgeonError("out of memory.", "Choose smaller sizes.")
        )
        terminal.fail(failure)
        sys.exit(failure.exit_code)
