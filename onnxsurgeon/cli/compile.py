"""The `compile` command, and the summary that it prints."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from onnxsurgeon.cli import flags
from onnxsurgeon.cli.arguments import Label, Model, Samples, Tokenizer, Tolerance
from onnxsurgeon.cli.charts import bars
from onnxsurgeon.cli.data_flags import reading_flags, with_data_flags
from onnxsurgeon.cli.surgery_flags import Chosen, with_surgery_flags
from onnxsurgeon.cli.terminal import command, progress, say, section, warn
from onnxsurgeon.cli.wording import duration, error_text, label_lines, range_lines, tensor_lines
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import byte_text, counted, listed
from onnxsurgeon.options import Budget
from onnxsurgeon.report import Tensor

if TYPE_CHECKING:
    from onnxsurgeon.commands.compile import Compiled
    from onnxsurgeon.compiler.partition.profile import TimeProfile

MOST_BARS = 8


@with_surgery_flags
@with_data_flags(Samples)
def compile(
    model: Model,
    *,
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Write the circuit to this folder.")
    ],
    data: Dataset,
    label: Label = None,
    tokenizer: Tokenizer = None,
    tolerance: Tolerance = Budget.tolerance,
    memory: Annotated[
        str,
        Option(
            metavar="SIZE",
            help="The memory that one worker may use. A circuit that needs more is cut into parts.",
        ),
    ] = "4GB",
    public_input: Annotated[
        bool, Option("--public-input", help="Show the input in each proof, instead of keeping it secret.")
    ] = False,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range",
            metavar="COLUMN=LOW:HIGH",
            help="Accept exactly this range of numbers in a column or an input. May be repeated.",
        ),
    ] = None,
    reveal: Annotated[
        list[str] | None,
        Option(
            metavar="WHAT",
            help='Show only `label`, or only a comparison such as "OUTPUT[CLASS] < 0.25". May be repeated.',
        ),
    ] = None,
    public: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show this input or column in each proof. May be repeated."),
    ] = None,
    commit: Annotated[
        bool, Option("--commit", help="Have each proof show a commitment to its input, which `commit` makes.")
    ] = False,
    public_weights: Annotated[
        bool,
        Option(
            "--public-weights",
            help="Put the rounded weights into the key. A large model then proves far faster.",
        ),
    ] = False,
    chosen: Chosen,
) -> None:
    """Turn a model into exact integer circuits for ezkl, with ranges and scales from your data.

    \b
    Examples:
      onnxsurgeon compile model.onnx -o circuit --data train.csv --label price
      onnxsurgeon compile bert.onnx -o circuit --seq 16 --data texts.txt --tokenizer tokenizer.json
    """
    from onnxsurgeon.commands.compile import Compilation
    from onnxsurgeon.commands.disclosure import Wishes
    from onnxsurgeon.model.files.load import load

    budget = Budget.of(tolerance, memory)
    wanted_ranges = flags.ranges(ranges or [])
    wishes = Wishes(reveal or [], public or [], public_input, commit, public_weights)
    with ExitStack() as spinner:
        steps = [spinner.enter_context(progress())]

        def on_plan(time: "TimeProfile") -> None:
            """One part is written in a moment, so its summary is soon enough. The spinner pauses for the others."""
            if time.parts > 1:
                spinner.close()
                section(
                    "plan", [f"{time.parts:,} parts, and about {duration(time.seconds)} of CPU for a proof"]
                )
                _show_time(time)
                steps.append(spinner.enter_context(progress()))

        source = load(model)
        compilation = Compilation.start(
            source,
            chosen(source.output_names),
            wishes,
            data,
            label,
            tokenizer,
            lambda step: steps[-1](step),
        )
        circuit = compilation.run(output, budget, wanted_ranges, on_plan)
    say(f"wrote {output}", "bold green")
    _show(circuit)
    text = [*(["--tokenizer", tokenizer] if tokenizer else []), *(["--label", label] if label else [])]
    trial = command(
        ["onnxsurgeon", "run", output, "--data", "FILE", *reading_flags(data), *text, "--against", model]
    )
    section(
        "next", [f"try other samples: {trial}", f"make the keys: {command(['onnxsurgeon', 'setup', output])}"]
    )
    for warning in circuit.summary.warnings:
        warn(warning)


def _show(circuit: "Compiled") -> None:
    summary = circuit.summary
    ahead = circuit.forecast
    inputs = [
        Tensor(x.name, "string" if x.names else x.type.name.lower(), list(x.shape)) for x in circuit.inputs
    ]
    section("inputs", tensor_lines(inputs))
    section("public", filter(None, [listed((x.name for x in circuit.public_inputs), 32)]))
    section(
        "outputs",
        tensor_lines(
            [Tensor(y.name, "string" if y.names else y.type, list(y.shape)) for y in circuit.outputs]
        ),
    )
    section("claim", circuit.claim)
    section("columns", [f"{x.name}: {listed(x.columns)}" for x in circuit.inputs if len(x.columns) > 1])
    section("classes", [f"{y.name}: {listed(y.labels)}" for y in circuit.outputs if y.labels])
    section("ranges", range_lines(summary.ranges))
    section("changes", summary.changes)
    section("samples", [f"{summary.samples:,}, of which {summary.held_out:,} were held out"])
    section("error", [error_text(summary.fidelity)])
    if summary.probes:
        missed = f"{summary.probes_beyond_tolerance:,} of which miss the tolerance"
        section(
            "probes", [f"{summary.probes:,} made-up inputs across the ranges and near decisions, {missed}"]
        )
    section("inexact", summary.inexact)
    section("labels", label_lines(summary.fidelity))
    templates = f" of {counted(ahead.templates, 'template')}" if ahead.parts > 1 else ""
    size = f"{summary.bits} bits; {counted(ahead.parts, 'part')}{templates} at logrows {ahead.logrows}"
    section("circuit", [size, *(f"checks that {what}" for what in summary.checks)])
    time = f"about {duration(ahead.seconds)} here ({duration(ahead.cpu_seconds)} of CPU)"
    section(
        "proof",
        [f"{time}, in {byte_text(ahead.memory)} per worker; the keys take {byte_text(ahead.key_bytes)}"],
    )
    if ahead.parts == 1:
        _show_time(summary.time)


def _show_time(time: "TimeProfile") -> None:
    for label, seconds in {"by layer": time.by_layer, "by kind": time.by_kind}.items():
        section(label, bars(seconds, "{:,.1f} s".format, MOST_BARS) if len(seconds) > 1 else [])
    if time.with_public_weights:
        gain = f"roughly {duration(time.with_public_weights)} of CPU"
        section(
            "faster", [f"with --public-weights a proof would take {gain}, but the key would show the weights"]
        )
