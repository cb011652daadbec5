"""The commands and their flags. Each imports its work when it runs, so that --help is quick."""

import gc
import signal
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import onnxsurgeon
from onnxsurgeon.cli import flags
from onnxsurgeon.errors import BadInput, SurgeonError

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
Data = Annotated[Path | None, Option(metavar="FILE", help="Your own inputs: .npz, or ezkl's input.json.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def _share(number: float) -> float:
    if not 0 < number < 1:
        raise BadInput(
            f"--tolerance cannot be {number}.", "Give a share between 0 and 1, such as 0.02 for 2%."
        )
    return number


Tolerance = Annotated[
    float, Option(metavar="SHARE", callback=_share, help="Of each output's largest magnitude.")
]


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="onnxsurgeon-")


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
    data: Data = None,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not run the result.")] = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")] = None,
) -> None:
    """Write a static model that the target accepts and that computes the same."""
    from onnxsurgeon.cli import summary, terminal
    from onnxsurgeon.commands.fix import fix_file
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


@app.command(epilog=_examples("inspect model.onnx", "inspect model.fixed.onnx --json"))
def inspect(model: Model, target: Target = "ezkl", as_json: Json = False) -> None:
    """Show a model's interface and obstacles, and a fix command to paste."""
    from dataclasses import asdict

    from onnxsurgeon.cli import findings
    from onnxsurgeon.commands import inspect as inspection
    from onnxsurgeon.files.load import load

    found = inspection.inspect(load(model), target)
    if as_json:
        findings.print_json(asdict(found))
    else:
        findings.show_inspection(found)


@app.command(epilog=_examples("check model.onnx", "check model.fixed.onnx --against model.onnx --witness"))
def check(
    model: Model,
    against: Annotated[Path | None, Option(metavar="ORIGINAL", help="Also compare with this model.")] = None,
    target: Target = "ezkl",
    data: Data = None,
    witness: Annotated[
        bool, Option("--witness", help="Also compare ezkl's fixed-point result with onnxruntime's.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the real backends on a model, and name the node at which one fails."""
    from onnxsurgeon.cli import findings, terminal
    from onnxsurgeon.commands.check import Checker
    from onnxsurgeon.files.load import load

    if witness and target != "ezkl":
        raise BadInput("--witness needs --target ezkl.", "Leave out one of the two.")
    with terminal.progress() as progress, _scratch() as scratch:
        checker = Checker(load(model), target, data, Path(scratch))
        verdicts = list(checker.verdicts(load(against) if against else None, witness, progress))
    findings.show_verdicts(verdicts, as_json)
    raise typer.Exit(0 if all(verdict.passed for verdict in verdicts) else 1)


@app.command(
    epilog=_examples(
        "inputs model.fixed.onnx -o input.json",
        'inputs gpt2.fixed.onnx -o input.json --text "Hello there" --tokenizer distilbert/distilgpt2',
    )
)
def inputs(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="ezkl's input.json, or .npz.")],
    data: Data = None,
    text: Annotated[
        list[str] | None, Option(metavar='"..."', help="A text. Repeatable, once per row of the batch.")
    ] = None,
    text_pair: Annotated[
        str | None, Option(metavar='"..."', help="A second segment, such as a question's context.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="NAME_OR_FILE", help="A hub model, or its tokenizer.json.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For the random inputs.")] = 0,
) -> None:
    """Write valid inputs for a static model: from text, from your data, or at random."""
    from onnxsurgeon.cli import terminal
    from onnxsurgeon.commands.inputs import from_text, write_inputs
    from onnxsurgeon.errors import shape_text
    from onnxsurgeon.files.atomic import refuse_overwriting
    from onnxsurgeon.files.load import load
    from onnxsurgeon.surgery.interface import static_interface

    if bool(text) != bool(tokenizer) or (text and data) or (text_pair and not text):
        raise BadInput(
            "these flags do not go together.", "Give --text with --tokenizer, or --data, or neither."
        )
    source = load(model)
    refuse_overwriting(output, source.files, "-o")
    interface, notes = static_interface(source), list[str]()
    if text and tokenizer:
        given, notes = from_text(interface, text, text_pair, tokenizer, seed)
    else:
        given = interface.read(data) if data else interface.generate(seed)
    write_inputs(interface.feeds(given), output)
    terminal.say(f"wrote {output}", "bold green")
    terminal.section(
        "inputs", terminal.columns((x.name, shape_text(x.shape), x.role.value) for x in interface.inputs)
    )
    for note in notes:
        terminal.warn(note)


@app.command(
    epilog=_examples(
        "tune model.fixed.onnx -o settings.json",
        "tune model.fixed.onnx -o settings.json --data a.json --data b.json",
    )
)
def tune(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="ezkl's settings.")],
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A sample; of several, the last is held out.")
    ] = None,
    tolerance: Tolerance = 0.02,
    input_visibility: Annotated[
        Literal["private", "public", "hashed"], Option(help="What a proof shows of the input.")
    ] = "private",
    param_visibility: Annotated[
        Literal["fixed", "private", "hashed"], Option(help="Of the weights.")
    ] = "fixed",
    output_visibility: Annotated[
        Literal["public", "private", "hashed"], Option(help="Of the outputs.")
    ] = "public",
) -> None:
    """Write the cheapest ezkl settings whose witness is within a tolerance and passes mock."""
    from onnxsurgeon.backends.child import require_extra
    from onnxsurgeon.cli import findings, terminal
    from onnxsurgeon.commands.tune import Tuner
    from onnxsurgeon.files.atomic import refuse_overwriting, staged
    from onnxsurgeon.files.load import load
    from onnxsurgeon.surgery.interface import static_interface

    require_extra("ezkl", "ezkl")
    source = load(model)
    refuse_overwriting(output, {*source.files, *(data or ())}, "-o")
    visibility: dict[str, str] = {
        "input_visibility": input_visibility,
        "param_visibility": param_visibility,
        "output_visibility": output_visibility,
    }
    with terminal.progress(plain_lines=True) as progress, _scratch() as scratch, staged(output) as draft:
        tuned = Tuner(
            static_interface(source), data or (), tolerance, visibility, Path(scratch), progress
        ).tune(draft)
    findings.show_tuned(tuned, output, visibility)


@app.command("ezkl", epilog=_examples("ezkl compile build", "ezkl prove build --srs kzg17.srs"))
def ezkl_stage(
    stage: Annotated[
        Literal["compile", "witness", "mock", "srs", "setup", "prove", "verify"],
        Argument(metavar="STAGE", help="compile, witness, mock, srs, setup, prove or verify."),
    ],
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="With model.onnx, input.json and settings.json.")
    ],
    srs: Annotated[
        Path | None, Option(metavar="FILE", help="Default: the trial SRS that the srs stage writes.")
    ] = None,
    tolerance: Tolerance = 0.02,
) -> None:
    """Run one of ezkl's stages on a folder, as pipeline.mk does."""
    from onnxsurgeon.backends.child import require_extra
    from onnxsurgeon.cli import terminal
    from onnxsurgeon.commands.stages import run_stage

    require_extra("ezkl", "ezkl")
    with terminal.progress(plain_lines=True) as progress:
        progress(f"running ezkl's {stage}")
        outcome = run_stage(stage, folder, srs, tolerance)
    terminal.say(outcome)
    if srs is None and stage in ("srs", "verify"):
        terminal.warn(
            "a locally generated SRS is for trying things out: its maker can forge proofs. Use a public one (SRS=file)"
        )


@app.command("rules", epilog=_examples("rules", "rules masked-softmax", "rules --rules my_rules.py"))
def list_rules(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Describe this rule.", show_default=False)
    ] = None,
    rules: RuleFiles = None,
) -> None:
    """List the rules, or describe one."""
    from onnxsurgeon.cli import rules as catalogue

    catalogue.show(name, rules or ())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are cleared away
    gc.set_threshold(100_000)  # a graph is many small objects, and none is garbage for long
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
