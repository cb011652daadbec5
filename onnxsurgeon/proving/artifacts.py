"""What a worker is sent for one template, and the files that ezkl makes from that in the worker's own folder.

Those files are a cache. Any that is missing or cut short is made again, so workers need no shared disk.
"""

import fcntl
import hashlib
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends import prover
from onnxsurgeon.compiler.constraints.gates import Wiring
from onnxsurgeon.compiler.constraints.layout import Layout, unpadded_slots
from onnxsurgeon.model.files.atomic import DRAFT_PREFIX, cut_short, staged


@dataclass(frozen=True)
class CircuitArtifacts:
    """All that a worker needs to set up and prove the parts of one template. None of it is a secret input."""

    name: str  # the digest of the template's ONNX file
    model: bytes  # that file
    constants_model: bytes  # an ONNX file that takes just the columns to which `setup` commits
    columns_model: (
        bytes  # one that takes the columns from which a challenge is drawn, if the template has one
    )
    wiring: Wiring
    layout: Layout
    salts: int  # the number of salts at the end of each secret column
    srs: bytes


class TemplateFiles:
    """The paths of ezkl's files for one template. The keys' names hold a digest of the SRS that they are from."""

    def __init__(self, home: Path, name: str, srs: bytes) -> None:
        self._folder = home / name
        self.compiled = self._folder / "model.compiled"
        self.settings = self._folder / "settings.json"
        digest = hashlib.sha256(srs).hexdigest()[:16]
        self.proving, self.verifying, self.srs = (self._folder / f"{digest}.{x}" for x in ("pk", "vk", "srs"))

    @property
    def has_keys(self) -> bool:
        """Whether the keys for this SRS are there and whole."""
        return _are_whole([self.proving, self.verifying, self.srs])

    def compile(self, artifacts: CircuitArtifacts) -> None:
        """Make ezkl's settings and compiled circuit, unless they are there. That needs no SRS."""

        def write(folder: Path) -> None:
            (model := folder / "model.onnx").write_bytes(artifacts.model)
            settings, compiled = folder / self.settings.name, folder / self.compiled.name
            slots = unpadded_slots(artifacts.wiring, artifacts.layout)
            backend.compile_part(model, settings, compiled, artifacts.layout, slots)
            model.unlink()

        self._make([self.compiled, self.settings], write)

    def set_up(self, artifacts: CircuitArtifacts) -> None:
        """Make the proving key and the verifying key, unless they are there. Keys from another SRS are deleted."""

        def write(folder: Path) -> None:
            for ending in ("pk", "vk", "srs", "pk.sizes"):
                for stale in self._folder.glob(f"*.{ending}"):
                    stale.unlink()
            verifying, proving, srs = (folder / x.name for x in (self.verifying, self.proving, self.srs))
            srs.write_bytes(artifacts.srs)
            prover.run("setup", *map(str, (self.compiled, verifying, proving, srs)))

        self.compile(artifacts)
        self._make([self.proving, self.verifying, self.srs], write)

    def _make(self, files: list[Path], write: Callable[[Path], None]) -> None:
        """Have `write` make the files in a draft folder and move them into place, unless they are whole already.

        A lock lets the workers on one disk make each file once. A folder that has them all may be read-only.
        """
        if _are_whole(files):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _are_whole(files):
                return
            for abandoned in self._folder.glob(f"{DRAFT_PREFIX}*"):
                shutil.rmtree(abandoned)
            with staged(_record(files)) as draft:
                write(draft.parent)
                _require_room(draft)
                draft.write_text(_sizes([draft.with_name(file.name) for file in files]))


def _are_whole(files: list[Path]) -> bool:
    """Tell whether the files have the sizes that were recorded when they were made."""
    with suppress(OSError):
        return _record(files).read_text() == _sizes(files)
    return False


def _record(files: list[Path]) -> Path:
    return files[0].with_name(f"{files[0].name}.sizes")


def _sizes(files: list[Path]) -> str:
    return " ".join(str(file.stat().st_size) for file in files)


def _require_room(probe: Path) -> None:
    """Fail if the disk is full, since ezkl does not report a write that was cut short. If it has room now, none was."""
    try:
        probe.write_bytes(secrets.token_bytes(2**20))
    except OSError:
        raise cut_short() from None
