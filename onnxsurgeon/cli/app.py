"""The list of commands. Each imports its work when it runs, so that --help is quick."""

import gc
import io
import logging
import signal
import sys
from typing import Annotated

import typer
from typer import Option

import onnxsurgeon
from onnxsurgeon.cli import (
    audit,
    check,
    circuit,
    commit,
    compile,
    fix,
    inputs,
    inspect,
    rules,
    solidity,
    stages,
    terminal,
    tune,
    verify,
)
from onnxsurgeon.errors import SurgeonError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnxsurgeon {onnxsurgeon.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn an ONNX export into a static model that ezkl accepts, computes correctly and proves cheaply.
    Or compile it to exact integer circuits, and prove those.

    Exit codes: 0 done; 1 a model, an input or a proof is refused; 2 wrong usage or an unreadable file.

    \b
    Examples:
      onnxsurgeon inspect model.onnx
      onnxsurgeon fix model.onnx --seq 64 --past 64
      onnxsurgeon tune model.fixed.onnx -o settings.json
      onnxsurgeon compile model.onnx -o circuit --data samples.npz
    """


app.command()(fix.fix)
app.command()(compile.compile)
app.command()(circuit.run)
app.command()(circuit.setup)
app.command()(commit.commit)
app.command()(circuit.prove)
app.command()(verify.verify)
app.command()(audit.audit)
app.command()(solidity.solidity)
app.command()(inspect.inspect)
app.command()(check.check)
app.command()(inputs.inputs)
app.command()(tune.tune)
app.command("ezkl")(stages.ezkl_stage)
app.command("rules")(rules.list_rules)


class _Warnings(logging.Handler):
    """Prints what a command logs, which is a warning that cannot wait for its end."""

    def emit(self, record: logging.LogRecord) -> None:
        terminal.warn(record.getMessage())


def main() -> None:
    """Run the command line. An error of ours becomes a message and an exit code, never a traceback."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are cleared away
    gc.set_threshold(100_000)  # a graph is many small objects, and none is garbage for long
    logging.getLogger("onnxsurgeon").addHandler(_Warnings())
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows a pipe cannot take every name.
    try:
        app(prog_name="onnxsurgeon")
    except (SurgeonError, MemoryError) as error:
        failure = (
            error
            if isinstance(error, SurgeonError)
            else SurgeonError("the command ran out of memory.", "Choose smaller sizes.")
        )
        terminal.fail(failure)
        sys.exit(failure.exit_code)
    finally:
        gc.freeze()  # or Python would go through them all once more as it exits
