"""The folder that ezkl's stages work in, and the warnings that its SRS and its settings call for."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxsurgeon.errors import BadInput

MODEL = "model.onnx"
INPUT = "input.json"
SETTINGS = "settings.json"
CIRCUIT = "model.compiled"
WITNESS = "witness.json"
PROOF = "proof.json"
SRS = "trial.srs"
PROVING_KEY = "pk.key"
VERIFYING_KEY = "vk.key"
TRIAL_MARK = b"\nonnxsurgeon: a trial SRS\n"  # appended after the points, where ezkl does not read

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
    """The folder as one stage sees it. `given_srs` is a file that takes the place of the folder's trial SRS."""

    path: Path
    stage: str
    given_srs: Path | None

    def file(self, name: str) -> Path:
        """Return the path of a file that the stage needs. Raise `BadInput` if it is missing."""
        path = self.given_srs if name == SRS and self.given_srs else self.path / name
        if not path.is_file():
            raise BadInput(f"{self.stage} needs {path}, which is missing.", "Run the stages before it.")
        return path

    def read(self, name: str) -> dict[str, Any]:
        """Parse a JSON file that the stage needs."""
        try:
            content = json.loads(self.file(name).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise BadInput(f"cannot read {self.path / name}: {error}.", "Write it again.") from error
        if not isinstance(content, dict):
            raise BadInput(f"{self.path / name} is no JSON object.", "Write it again.")
        return content

    def srs_warnings(self) -> list[str]:
        """Warn if the SRS is a trial one, by its mark or by its name."""
        path = self.file(SRS)
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - len(TRIAL_MARK), 0))
            return [TRIAL_SRS] if file.read() == TRIAL_MARK or path.resolve().name == SRS else []

    def settings_warnings(self) -> list[str]:
        """Warn if the settings use Freivalds' check."""
        columns = self.read(SETTINGS).get("einsum_params", {}).get("total_einsum_col_size")
        return [FREIVALDS] if columns else []
