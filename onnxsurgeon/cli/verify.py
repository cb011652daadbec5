"""The `verify` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxsurgeon.cli.arguments import Json
from onnxsurgeon.cli.terminal import print_json, progress, say, section, warn
from onnxsurgeon.cli.wording import value_lines


def verify(
    proof: Annotated[
        Path, Argument(metavar="PROOF.json", help="The proof that `prove` wrote.", show_default=False)
    ],
    key: Annotated[Path, Option(metavar="FILE", help="The verifier.key of the model that you trust.")],
    trial_srs: Annotated[
        bool,
        Option("--trial-srs", help="Accept a key from a trial SRS, although its maker can forge proofs."),
    ] = False,
    context: Annotated[
        str | None, Option(metavar="TEXT", help="Reject the proof unless it was made for this context.")
    ] = None,
    commitment: Annotated[
        str | None, Option(metavar="HEX", help="Reject the proof unless it shows this commitment.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check a proof, and print what it shows. The exit code is 1 if the proof is rejected.

    \b
    Examples:
      onnxsurgeon verify proof.json --key verifier.key
    """
    from onnxsurgeon.proving.claim import claim
    from onnxsurgeon.proving.verifier import verify

    with progress() as step:
        step("verifying")
        shown = verify(proof, key, trial_srs, context=context, commitment=commitment)
    ties = {"context": shown.context, "commitment": shown.commitment}
    if as_json:
        values = {"outputs": shown} | ({"inputs": shown.inputs} if shown.inputs else {})
        listed_values = {
            side: {name: y.tolist() for name, y in found.items()} for side, found in values.items()
        }
        print_json(
            {
                "model": shown.model,
                "claim": " ".join(claim(shown.key)),
                "srs": shown.key.srs,
                **listed_values,
                "labels": shown.labels,
                **{name: text for name, text in ties.items() if text},
            }
        )
    else:
        say("the proof is valid", "bold green")
        section("model", [shown.model])
        section("claim", claim(shown.key))
        section("context", filter(None, [shown.context]))
        section("record", [f"commitment {shown.commitment}"] if shown.commitment else [])
        section("inputs", value_lines(shown.key.public_inputs, shown.inputs, {}, digits=17))
        section("outputs", value_lines(shown.key.outputs, shown, shown.labels))
    if shown.key.srs == "trial":
        warn("the key is from a trial SRS, whose maker can forge proofs")
