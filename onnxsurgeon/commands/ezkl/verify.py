"""`ezkl verify`: checks a proof, and tells what it shows and what was trusted."""

from dataclasses import dataclass, field

from onnxsurgeon.backends import instances, prover
from onnxsurgeon.backends.child import OUT_OF_MEMORY, BackendFailure, call
from onnxsurgeon.commands.ezkl.folder import MODEL, PROOF, SETTINGS, SRS, VERIFYING_KEY, Folder
from onnxsurgeon.errors import CannotFix, SurgeonError, listed
from onnxsurgeon.model.files import notes
from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.files.save import sha256

DISTRUST = "Do not trust this file; ask for the proof as ezkl wrote it."
SHOWS_NOTHING = (
    "The proof shows nothing: it was changed, or was made with other settings, another key or another SRS."
)


@dataclass(frozen=True)
class Labels:
    """The names of the tensors, from the model beside the proof. Nothing binds that to the key, so it gives no
    values.
    """

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    embeddings_outside: bool = False


@dataclass(frozen=True)
class Verified:
    """What an accepted proof states, and the files on which that rests."""

    statement: instances.Statement
    labels: Labels
    trusted: dict[str, str]  # the SHA-256 of each file
    has_private_weights: bool


def verify(folder: Folder) -> Verified:
    """Have ezkl verify the folder's proof, and check that its readable values are the ones that it proves."""
    trusted = [folder.file(name) for name in (SETTINGS, VERIFYING_KEY, SRS)]
    try:
        call(prover.run, "verify", *map(str, [folder.file(PROOF), *trusted]))
    except BackendFailure as failure:
        if OUT_OF_MEMORY in failure.message:
            raise
        raise CannotFix(f"ezkl's verify failed: {failure.message}.", SHOWS_NOTHING) from None
    proof, settings = folder.read(PROOF), folder.read(SETTINGS)
    try:
        statement = instances.decode(proof, settings)
    except ValueError as error:
        raise CannotFix(f"{folder.file(PROOF)} does not fit the settings: {error}.", DISTRUST) from None
    if false := instances.false_claims(proof, statement):
        raise CannotFix(f"{folder.file(PROOF)} shows {listed(false)} other than what it proves.", DISTRUST)
    return Verified(
        statement,
        _labels(folder),
        {str(path): sha256(path) for path in trusted},
        settings["run_args"]["param_visibility"] == "Private",
    )


def _labels(folder: Folder) -> Labels:
    try:
        source = load(folder.file(MODEL))
    except SurgeonError:  # a verifier needs no model
        return Labels()
    outside = bool(notes.read(source.model, notes.EMBEDDINGS_OUTSIDE))
    return Labels([x.name for x in source.inputs], source.output_names, outside)
