"""The `check` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from onnxsurgeon.cli.arguments import Data, Json, Label, Model, Target, Tokenizer
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import print_json, progress, section
from onnxsurgeon.cli.wording import figures
from onnxsurgeon.dataset import Dataset

# The fields that only a failed check has, and the label with which each is printed.
DIAGNOSIS = {"node": "at", "backend_message": "it says", "cure": "next"}


@with_data_flags(Data)
def check(
    model: Model,
    against: Annotated[
        Path | None, Option(metavar="ORIGINAL", help="Also compare the results with those of this model.")
    ] = None,
    target: Target = "ezkl",
    data: Dataset | None = None,
    label: Label = None,
    tokenizer: Tokenizer = None,
    witness: Annotated[
        bool, Option("--witness", help="Also compare ezkl's fixed-point result with onnxruntime's.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the real backends on a model, and name the node at which one fails.

    \b
    Examples:
      onnxsurgeon check model.onnx
      onnxsurgeon check model.fixed.onnx --against model.onnx --witness
    """
    from onnxsurgeon.commands.check import check

    with progress() as step:
        checks = check(model, against, target, data, witness, step, tokenizer, label)
    entries = []
    for x in checks:
        passed = x.passed
        diagnosis = {key: getattr(x, key, None) for key in DIAGNOSIS}
        numbers = {"error": x.error, "same_winner": x.same_winner}
        entries.append({"check": x.name, "passed": passed, "detail": x.detail, **diagnosis, **numbers})
        if not as_json:
            head = "; ".join([f"{x.name}: {x.detail}", *figures(x.error if passed else None, x.same_winner)])
            more = [f"  {DIAGNOSIS[key]}: {text}" for key, text in diagnosis.items() if text]
            section("ok" if passed else "FAILED", [head, *more])
    passed = all(entry["passed"] for entry in entries)
    if as_json:
        print_json({"passed": passed, "checks": entries})
    raise typer.Exit(0 if passed else 1)
