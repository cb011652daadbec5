"""The `verify` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from onnxsurgeon.cli.arguments import Json
from onnxsurgeon.cli.terminal import print_json, progress, say, section, warn
from onnxsurgeon.cli.wording import value_lines
from onnxsurgeon.errors import listed

if TYPE_CHECKING:
    from onnxsurgeon.proving.formats import Key


def verify(
    proof: Annotated[
        Path, Argument(metavar="PROOF.json", help="The proof that `prove` wrote.", show_default=False)
    ],
    key: Annotated[Path, Option(metavar="FILE", help="The verifier.key of the model that you trust.")],
    trial_srs: Annotated[
        bool,
        Option("--trial-srs", help="Accept a key from a trial SRS, although its maker can forge proofs."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Check a proof, and print what it shows. The exit code is 1 if the proof is rejected.

    \b
    Examples:
      onnxsurgeon verify proof.json --key verifier.key
    """
    from onnxsurgeon.proving.verifier import verify

    with progress() as step:
        step("verifying")
        shown = verify(proof, key, trial_srs)
    if as_json:
        values = {"outputs": shown} | ({"inputs": shown.inputs} if shown.inputs else {})
        listed_values = {
            side: {name: y.tolist() for name, y in found.items()} for side, found in values.items()
        }
        print_json(
            {
                "model": shown.model,
                "claim": _claim(shown.key),
                "srs": shown.key.srs,
                **listed_values,
                "labels": shown.labels,
            }
        )
    else:
        say("the proof is valid", "bold green")
        section("model", [shown.model])
        section("claim", [_claim(shown.key)])
        section("inputs", value_lines(shown.key.public_inputs, shown.inputs, {}, digits=17))
        section("outputs", value_lines(shown.key.outputs, shown, shown.labels))
    if shown.key.srs == "trial":
        warn("the key is from a trial SRS, whose maker can forge proofs")


def _claim(key: "Key") -> str:
    given = "these inputs" if key.public_inputs else "a secret input that the prover knows"
    rows = listed(key.embeddings_outside)
    unproved = rows and f"; nothing shows that the rows of {rows} belong to any tokens"
    return f"The model with this digest gives exactly these outputs for {given}{unproved}."
