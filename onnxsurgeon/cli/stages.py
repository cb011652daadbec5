"""`ezkl STAGE`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from onnxsurgeon.cli.arguments import Tolerance
from onnxsurgeon.cli.terminal import progress, say, warn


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
    """Run one of ezkl's stages on a folder, as pipeline.mk does.

    \b
    Examples:
      onnxsurgeon ezkl compile build
      onnxsurgeon ezkl prove build --srs kzg17.srs
    """
    from onnxsurgeon.commands.stages import run_stage

    with progress(plain_lines=True) as step:
        step(f"running ezkl's {stage}")
        outcome = run_stage(stage, folder, srs, tolerance)
    say(outcome)
    if srs is None and stage in ("srs", "verify"):
        warn(
            "a locally generated SRS is for trying things out: its maker can forge proofs. Use a public one (SRS=file)"
        )
