"""`ezkl STAGE`: the steps from settings to a proof, for pipeline.mk. ezkl's PyPI package has no command line."""

import json
from pathlib import Path

from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import BackendFailure, call, require_extra
from onnxsurgeon.backends.runtimes import run_onnxruntime
from onnxsurgeon.checks.compare import witness_agreement
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.files.atomic import staged
from onnxsurgeon.files.load import load
from onnxsurgeon.surgery.interface import static_interface

MODEL, INPUT, SETTINGS = "model.onnx", "input.json", "settings.json"
CIRCUIT, WITNESS, SRS, PROVING_KEY, VERIFYING_KEY, PROOF = (
    "model.compiled",
    "witness.json",
    "trial.srs",
    "pk.key",
    "vk.key",
    "proof.json",
)


def run_stage(stage: str, folder: Path, srs: Path | None, tolerance: float) -> str:
    """Reads and writes the files above in the folder. Returns what it has to say."""
    require_extra("ezkl", "ezkl")
    try:
        return _run(stage, folder, srs or folder / SRS, tolerance)
    except BackendFailure as failure:
        meaning = messages.meaning_of(failure.message)
        raise CannotFix(
            f"ezkl's {stage} failed: {messages.explained(failure.message)}.",
            f"Next: {meaning.cure}." if meaning else "",
        ) from None


def _run(stage: str, folder: Path, srs: Path, tolerance: float) -> str:
    def existing(name: str | Path) -> str:
        path = name if isinstance(name, Path) else folder / name
        if not path.is_file():
            raise BadInput(f"{stage} needs {path}, which is missing.", "Run the stages before it.")
        return str(path)

    if stage == "mock":
        call(prover.run, "mock", existing(WITNESS), existing(CIRCUIT))
        return "mock passes: the witness satisfies the circuit"
    if stage == "verify":
        call(
            prover.run, "verify", existing(PROOF), existing(SETTINGS), existing(VERIFYING_KEY), existing(srs)
        )
        return f"ezkl verifies {folder / PROOF}"
    written = (
        folder
        / {"compile": CIRCUIT, "witness": WITNESS, "srs": SRS, "setup": PROVING_KEY, "prove": PROOF}[stage]
    )
    with staged(written) as draft:
        if stage == "compile":
            call(prover.run, "compile_circuit", existing(MODEL), str(draft), existing(SETTINGS))
        elif stage == "witness":
            call(prover.run, "gen_witness", existing(INPUT), existing(CIRCUIT), str(draft))
            return f"wrote {written}: {_compare_witness(folder, draft, tolerance)}"
        elif stage == "srs":
            logrows = json.loads(Path(existing(SETTINGS)).read_text())["run_args"]["logrows"]
            call(prover.run, "gen_srs", str(draft), logrows)
        elif stage == "setup":
            call(
                prover.run,
                "setup",
                existing(CIRCUIT),
                str(draft.with_name(VERIFYING_KEY)),
                str(draft),
                existing(srs),
            )
        else:
            call(
                prover.run,
                "prove",
                existing(WITNESS),
                existing(CIRCUIT),
                existing(PROVING_KEY),
                str(draft),
                existing(srs),
            )
    return f"wrote {written}"


def _compare_witness(folder: Path, witness: Path, tolerance: float) -> str:
    source = load(folder / MODEL)
    interface = static_interface(source)
    expected = call(
        run_onnxruntime, source.path, [interface.feeds(interface.read(folder / INPUT))], source.output_names
    )
    agreement = witness_agreement([prover.read_witness(witness)], expected, tolerance)
    if agreement.mismatch:
        raise CannotFix(
            f"the witness is not onnxruntime's result: {agreement.mismatch}.",
            "Tune the settings on this input.",
        )
    return f"its outputs are within {agreement.error:.2%} of onnxruntime's"
