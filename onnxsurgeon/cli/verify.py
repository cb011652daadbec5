"""The `verify` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from onnxsurgeon.cli.arguments import Json
from onnxsurgeon.cli.terminal import print_json, progress, say, section, warn
from onnxsurgeon.cli.wording import value_lines
from onnxsurgeon.errors import counted

if TYPE_CHECKING:
    from onnxsurgeon.proving.formats import Key
    from onnxsurgeon.proving.verdicts import Verdicts
    from onnxsurgeon.proving.verifier import Statement


def verify(
    proof: Annotated[
        list[Path],
        Argument(
            metavar="PROOF...", help="The proofs that `prove` wrote, or folders of them.", show_default=False
        ),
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
    """Check one proof or many, and print what each shows. The exit code is 1 if any is rejected.

    \b
    Examples:
      onnxsurgeon verify proof.json --key verifier.key
      onnxsurgeon verify proofs/ --key verifier.key --context "third quarter"
    """
    from onnxsurgeon.proving.formats import refuse_json_text
    from onnxsurgeon.proving.verdicts import verify_all
    from onnxsurgeon.proving.verifier import verify

    refuse_json_text(proof[0], "proof")
    if len(proof) == 1 and not proof[0].is_dir():
        with progress() as step:
            step("verifying")
            shown = verify(proof[0], key, trial_srs, context=context, commitment=commitment)
        if as_json:
            print_json(_key_fields(shown.key) | _fields(shown))
        else:
            say("the proof is valid", "bold green")
            _show_key(shown.key)
            _show(shown)
        _warn_of_trial(shown.key)
        return
    with progress() as step:
        verdicts = verify_all(proof, key, trial_srs, context=context, commitment=commitment, watcher=step)
    if as_json:
        valid = [{"file": name} | _fields(shown) for name, shown in verdicts.accepted.items()]
        rejected = [{"file": name, "reason": why} for name, why in verdicts.rejected.items()]
        print_json(_key_fields(verdicts.key) | {"accepted": valid, "rejected": rejected})
    else:
        _show_many(verdicts)
    _warn_of_trial(verdicts.key)
    raise typer.Exit(1 if verdicts.rejected else 0)


def _key_fields(key: "Key") -> dict[str, Any]:
    from onnxsurgeon.proving.claim import claim

    return {"model": key.digest, "claim": " ".join(claim(key)), "srs": key.srs}


def _fields(shown: "Statement") -> dict[str, Any]:
    values = {"outputs": shown} | ({"inputs": shown.inputs} if shown.inputs else {})
    ties = {"context": shown.context, "commitment": shown.commitment}
    return {
        **{side: {name: y.tolist() for name, y in found.items()} for side, found in values.items()},
        "labels": shown.labels,
        **{name: text for name, text in ties.items() if text},
    }


def _show_key(key: "Key") -> None:
    from onnxsurgeon.proving.claim import claim

    section("model", [key.digest])
    section("claim", claim(key))


def _show(shown: "Statement") -> None:
    section("context", filter(None, [shown.context]))
    section("record", [f"commitment {shown.commitment}"] if shown.commitment else [])
    section("inputs", value_lines(shown.key.public_inputs, shown.inputs, {}, digits=17))
    section("outputs", value_lines(shown.key.outputs, shown, shown.labels))


def _show_many(verdicts: "Verdicts") -> None:
    """The rejected proofs come last, where they are seen. A file's name never begins a line, or it could pose as one."""
    if verdicts.accepted:
        _show_key(verdicts.key)
    for name, shown in verdicts.accepted.items():
        say()
        section("valid", [name], "green")
        _show(shown)
    say()
    for name, why in verdicts.rejected.items():
        section("rejected", [f"{name}: {why}"], "red")
    total = counted(len(verdicts.accepted) + len(verdicts.rejected), "proof")
    counts = f"{total}: {len(verdicts.accepted):,} valid, {len(verdicts.rejected):,} rejected"
    say(counts, "bold red" if verdicts.rejected else "bold green")


def _warn_of_trial(key: "Key") -> None:
    if key.srs == "trial":
        warn("the key is from a trial SRS, whose maker can forge proofs")
