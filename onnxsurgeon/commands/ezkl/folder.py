"""The folder that ezkl's stages work in, and what its files say of a proof's worth."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxsurgeon.errors import BadInput

MODEL, INPUT, SETTINGS = "model.onnx", "input.json", "settings.json"
CIRCUIT, WITNESS, PROOF = "model.compiled", "witness.json", "proof.json"
SRS, PROVING_KEY, VERIFYING_KEY = "trial.srs", "pk.key", "vk.key"
TRIAL_MARK = b"\nonnxsurgeon: a trial SRS\n"  # after the points, where ezkl does not read

TRIAL_SRS = (
    "a locally generated SRS is for trying things out: its maker can forge proofs. "
    "Use a public one (SRS=file)"
)
FREIVALDS = (
    "these settings use Freivalds' check, with which ezkl does not bind a product to its result: a dishonest "
    "prover can prove false outputs. Make settings with `onnxsurgeon tune` or --disable-freivalds, and new keys"
)


@dataclass(frozen=True)
class Folder:
    path: Path
    stage: str
    given_srs: Path | None

    def file(self, name: str) -> Path:
        """One that the stage needs."""
        path = self.given_srs if name == SRS and self.given_srs else self.path / name
        if not path.is_file():
            raise BadInput(f"{self.stage} needs {path}, which is missing.", "Run the stages before it.")
        return path

    def read(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads(self.file(name).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"cannot read {self.path / name}: {error}.", "Write it again.") from error
        if not isinstance(content, dict):
            raise BadInput(f"{self.path / name} is no JSON object.", "Write it again.")
        return content

    def srs_warnings(self) -> list[str]:
        path = self.file(SRS)
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - len(TRIAL_MARK), 0))
            return [TRIAL_SRS] if file.read() == TRIAL_MARK or path.resolve().name == SRS else []

    def settings_warnings(self) -> list[str]:
        columns = self.read(SETTINGS).get("einsum_params", {}).get("total_einsum_col_size")
        return [FREIVALDS] if columns else []


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
