"""The `audit` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Data, Folder, Json, Label, Tokenizer, Tolerance
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import columns, print_json, progress, say, section, warn
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import counted, share_text
from onnxsurgeon.options import Budget

if TYPE_CHECKING:
    from onnxsurgeon.commands.audit import Audit


@with_data_flags(Data)
def audit(
    folder: Folder,
    key: Annotated[Path, Option(metavar="FILE", help="The verifier.key to vouch for.")],
    against: Annotated[Path, Option(metavar="MODEL", help="The model that the key is said to be of.")],
    data: Dataset | None = None,
    label: Label = None,
    tokenizer: Tokenizer = None,
    tolerance: Tolerance = Budget.tolerance,
    srs: Annotated[
        Path | None,
        Option(metavar="FILE", help="Use this copy of the public SRS instead of downloading it."),
    ] = None,
    trial_srs: Annotated[
        bool,
        Option("--trial-srs", help="Accept a key from a trial SRS, although its maker can forge proofs."),
    ] = False,
    cluster: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="Make the key on this Dask scheduler's workers. They see the weights."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Check that a key is that of a circuit, and the circuit that of a model. The exit code is 1 if not.

    It builds the gates and the key again, and compares the circuit with the model on the samples of --data and on
    fresh ones across its ranges. It believes nothing that the folder says, and writes nothing into it.

    \b
    Examples:
      onnxsurgeon audit circuit --key verifier.key --against model.onnx --data test.csv
    """
    from onnxsurgeon.commands.audit import audit

    with progress() as step:
        done = audit(
            folder,
            key,
            against,
            data,
            tokenizer=tokenizer,
            label=label,
            tolerance=tolerance,
            srs=srs,
            trial_srs=trial_srs,
            cluster=cluster,
            progress=step,
        )
    if as_json:
        print_json(asdict(done))
    else:
        _show(done, against)
    for warning in done.warnings:
        warn(warning)


def _show(done: "Audit", against: Path) -> None:
    say("the key is that of this circuit, and the circuit that of this model", "bold green")
    section("model", [done.model])
    section("claim", done.claim)
    section("against", [f"{against}, whose SHA-256 is {done.model_digest}"])
    section(
        "key",
        [f"the same in every field, after {counted(done.parts, 'part')} had been built and checked again"],
    )
    rows = [["inputs", "compared", "refused", "near ties", "jumps", "misses", "largest error"]]
    for x in done.groups:
        counts = (f"{count:,}" for count in (x.compared, x.refused, x.near_ties, x.jumps))
        rows.append([x.group, *counts, f"{x.misses:,} ({x.allowed_misses:,} allowed)", share_text(x.error)])
    section("compared", [f"within a tolerance of {share_text(done.tolerance)}", *columns(rows)])
    section("limits", done.limits)
