"""`ezkl STAGE`: ezkl's stages from settings to a proof, for pipeline.mk. ezkl's PyPI package has no command line."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime
from onnxsurgeon.commands.ezkl.folder import (
    CIRCUIT,
    INPUT,
    MODEL,
    PROOF,
    PROVING_KEY,
    SETTINGS,
    SRS,
    TRIAL_MARK,
    TRIAL_SRS,
    VERIFYING_KEY,
    WITNESS,
    Folder,
)
from onnxsurgeon.commands.ezkl.verify import Verified, verify
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.model.files.atomic import cut_short, scratch_folder, staged
from onnxsurgeon.model.files.load import Source, load
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.surgery.checks.compare import witness_agreement
from onnxsurgeon.surgery.interface import static_interface

TUNE_AGAIN = "Tune the settings on samples like this input, and make new keys."


@dataclass(frozen=True)
class Outcome:
    """What a stage reports. Only the verify stage fills `verified`."""

    summary: str
    warnings: list[str] = field(default_factory=list)
    verified: Verified | None = None


def run_stage(
    stage: str, path: Path, srs: Path | None, tolerance: float, guessable_input: bool = False
) -> Outcome:
    """Run one stage. Only with `guessable_input` does the prove stage take an input that is not public."""
    require_extra("ezkl", "ezkl")
    stages: dict[str, Callable[[Folder], Outcome]] = {
        "compile": _compile,
        "witness": lambda folder: _witness(folder, tolerance),
        "mock": _mock,
        "srs": _srs,
        "setup": _setup,
        "prove": lambda folder: _prove(folder, guessable_input),
        "verify": _verify,
    }
    try:
        return stages[stage](Folder(path, stage, srs))
    except BackendFailure as failure:
        meaning = messages.meaning_of(failure.message)
        raise CannotFix(
            f"ezkl's {stage} failed: {messages.explained(failure.message)}.",
            f"Next: {meaning.cure}." if meaning else "",
        ) from None


def model_digests(model: Path) -> list[str]:
    """Return a line with the SHA-256 of the model's file, and one for each file of its external data."""
    return [f"{sha256(path)}  {path.name}" for path in sorted(load(model).files, key=lambda path: path.name)]


def _compile(folder: Folder) -> Outcome:
    with staged(written := folder.path / CIRCUIT) as draft:
        if not call(prover.compile_whole, folder.file(MODEL), draft, folder.file(SETTINGS)):
            raise cut_short()
    return Outcome(f"wrote {written}")


def _witness(folder: Folder, tolerance: float) -> Outcome:
    with staged(written := folder.path / WITNESS, private=True) as draft:
        source, feeds = _make_witness(folder, draft)
        witness = prover.read_witness(draft)
        _check_lookups(folder, witness)
        expected = call(run_onnxruntime, source.path, [feeds], source.output_names)
        agreement = witness_agreement([witness], expected, tolerance)
        if agreement.mismatch:
            raise CannotFix(f"the witness is not onnxruntime's result: {agreement.mismatch}.", TUNE_AGAIN)
    return Outcome(f"wrote {written}: its outputs are within {agreement.error:.2%} of onnxruntime's")


def _mock(folder: Folder) -> Outcome:
    _run("mock", _current_witness(folder), folder.file(CIRCUIT))
    return Outcome("mock passes: the witness satisfies the circuit")


def _srs(folder: Folder) -> Outcome:
    logrows = _setting(folder, "logrows")
    with staged(written := folder.path / SRS) as draft:
        call(prover.run, "gen_srs", str(draft), logrows)
        with draft.open("ab") as file:
            file.write(TRIAL_MARK)
    return Outcome(f"wrote {written}", [TRIAL_SRS])


def _setup(folder: Folder) -> Outcome:
    warnings = folder.settings_warnings() + folder.srs_warnings()
    with staged(written := folder.path / PROVING_KEY) as draft:
        _run("setup", folder.file(CIRCUIT), draft.with_name(VERIFYING_KEY), draft, folder.file(SRS))
    return Outcome(f"wrote {written}", warnings)


def _prove(folder: Folder, guessable_input: bool) -> Outcome:
    if not guessable_input and _setting(folder, "input_visibility") != "Public":
        raise BadInput(
            "the settings keep the input secret, but a proof from ezkl's own stages does not: "
            "anyone who holds it can test guesses of the input.",
            "To hide the input, use `onnxsurgeon compile` and `onnxsurgeon prove`. If the input need not be secret, "
            "or is too hard to guess, add --guessable-input (GUESSABLE_INPUT=1 in make).",
        )
    witness = _current_witness(folder)
    with staged(written := folder.path / PROOF) as draft:
        _run("prove", witness, folder.file(CIRCUIT), folder.file(PROVING_KEY), draft, folder.file(SRS))
        _read_back(draft)
    return Outcome(f"wrote {written}", folder.srs_warnings())


def _verify(folder: Folder) -> Outcome:
    verified = verify(folder)
    warnings = folder.settings_warnings() + folder.srs_warnings()
    return Outcome(f"ezkl verifies {folder.file(PROOF)}", warnings, verified)


def _make_witness(folder: Folder, witness: Path) -> tuple[Source, Tensors]:
    """Write the witness of the folder's input. ezkl gets the values as we read and checked them, never the
    user's file.
    """
    source = load(folder.file(MODEL))
    interface = static_interface(source)
    feeds = interface.feeds(interface.read(folder.file(INPUT)))
    with scratch_folder() as scratch:
        (scratch / INPUT).write_text(prover.input_json([feeds]))
        _run("gen_witness", scratch / INPUT, folder.file(CIRCUIT), witness)
    _read_back(witness)
    return source, feeds


def _check_lookups(folder: Folder, witness: prover.Witness) -> None:
    """Refuse a witness that leaves the lookup tables. ezkl computes beyond them, and would fail only in the proof."""
    low, high = _setting(folder, "lookup_range")
    if outside := [end for end in witness.lookup_range if end and not low <= end <= high]:
        raise CannotFix(
            f"this input takes a lookup to {outside[0]:,}, outside the lookup range of {low:,} to {high:,}.",
            TUNE_AGAIN,
        )


def _current_witness(folder: Folder) -> Path:
    """Return the stored witness, if computing it again gives the same. That is cheap beside a proof."""
    stored = folder.read(WITNESS)
    with scratch_folder() as scratch:
        _make_witness(folder, scratch / WITNESS)
        if _read_back(scratch / WITNESS) != stored:
            raise CannotFix(
                f"{folder.file(WITNESS)} does not belong to the present {INPUT} and {CIRCUIT}.",
                "Run the witness stage again.",
            )
    return folder.file(WITNESS)


def _setting(folder: Folder, name: str) -> Any:
    try:
        return folder.read(SETTINGS)["run_args"][name]
    except (KeyError, TypeError):
        raise BadInput(
            f"{folder.file(SETTINGS)} has no {name}.", "Write it with `onnxsurgeon tune`."
        ) from None


def _read_back(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise cut_short() from None


def _run(function: str, *files: Path) -> None:
    call(prover.run, function, *map(str, files))
