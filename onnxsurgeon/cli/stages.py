"""The `ezkl STAGE` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from onnxsurgeon.cli.arguments import Tolerance
from onnxsurgeon.cli.terminal import columns, progress, say, section, warn
from onnxsurgeon.cli.tune import EMBEDDINGS_OUTSIDE
from onnxsurgeon.errors import shape_text

if TYPE_CHECKING:
    from onnxsurgeon.backends.instances import Public
    from onnxsurgeon.commands.ezkl.verify import Verified


def ezkl_stage(
    stage: Annotated[
        Literal["compile", "witness", "mock", "srs", "setup", "prove", "verify", "digest"],
        Argument(
            metavar="STAGE",
            help="The stage to run: compile, witness, mock, srs, setup, prove, verify or digest.",
        ),
    ],
    folder: Annotated[
        Path,
        Argument(
            metavar="FOLDER",
            help="The folder that holds model.onnx, input.json and settings.json. For digest, name a model instead.",
        ),
    ],
    srs: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Use this structured reference string (SRS) instead of the trial one that the srs stage writes.",
        ),
    ] = None,
    tolerance: Tolerance = 0.02,
    guessable_input: Annotated[
        bool,
        Option(
            "--guessable-input",
            help="Let the prove stage take an input that is not public, although its proof lets anyone test a guess of it.",
        ),
    ] = False,
) -> None:
    """Run one of ezkl's stages on a folder, as pipeline.mk does.

    \b
    Examples:
      onnxsurgeon ezkl compile build
      onnxsurgeon ezkl prove build --srs kzg17.srs --guessable-input
    """
    from onnxsurgeon.commands.ezkl.stages import model_digests, run_stage

    if stage == "digest":
        for line in model_digests(folder):
            say(line)
        return
    with progress(plain_lines=True) as step:
        step(f"running ezkl's {stage}")
        outcome = run_stage(stage, folder, srs, tolerance, guessable_input)
    say(outcome.summary)
    if outcome.verified:
        _show(outcome.verified)
    for warning in outcome.warnings:
        warn(warning)


def _show(verified: "Verified") -> None:
    statement, labels = verified.statement, verified.labels
    section("inputs", _lines("input", labels.inputs, statement.inputs, statement.input_hashes))
    section("weights", map(_hash_text, statement.weight_hashes))
    section("outputs", _lines("output", labels.outputs, statement.outputs, statement.output_hashes))
    section("trusted", columns((path, f"sha256 {digest}") for path, digest in verified.trusted.items()))
    if verified.has_private_weights:
        warn("the weights are private, so the prover chose them")
    if labels.embeddings_outside:
        warn(EMBEDDINGS_OUTSIDE)


def _lines(kind: str, names: Sequence[str], public: Sequence["Public"], hashes: Sequence[int]) -> list[str]:
    texts = [*map(_values_text, public), *map(_hash_text, hashes)]
    if len(names) != len(texts):
        names = [f"{kind} {index}" for index in range(len(texts))]
    return columns(zip(names, texts)) or ["not shown"]


def _values_text(tensor: "Public") -> str:
    values = ", ".join(repr(value).removesuffix(".0") for value in tensor.values)
    return f"{shape_text(tuple(tensor.shape))} = {values}"


def _hash_text(element: int) -> str:
    return f"Poseidon hash 0x{element:064x}"
