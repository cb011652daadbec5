"""What a worker is sent for one template, and the files that ezkl makes from that in the worker's own folder.

Those files are a cache. Any that is missing or damaged is made again, so workers need no shared disk.
"""

import hashlib
import shutil
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends import prover
from onnxsurgeon.compiler.constraints.gates import Wiring
from onnxsurgeon.compiler.constraints.layout import Layout, unpadded_slots
from onnxsurgeon.model.files.atomic import DRAFT_PREFIX, cut_short, has_room, staged, writing
from onnxsurgeon.proving import checksums
from onnxsurgeon.proving.locks import locked

LOCK = "lock"  # the file in a template's folder that a process locks while it changes the others
MADE = ("model.compiled", "settings.json", "*.pk", "*.vk", "*.srs")  # the files that have checksums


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
        """Whether the keys for this SRS are there. They are not read, so only a change of size is noticed."""
        keys = [self.proving, self.verifying, self.srs]
        return _are_whole(keys, unread=keys)

    def compile(self, artifacts: CircuitArtifacts) -> None:
        """Make ezkl's settings and compiled circuit, unless they are there. That needs no SRS."""

        def write(folder: Path) -> None:
            (model := folder / "model.onnx").write_bytes(artifacts.model)
            settings, compiled = folder / self.settings.name, folder / self.compiled.name
            slots = unpadded_slots(artifacts.wiring, artifacts.layout)
            backend.compile_part(model, settings, compiled, artifacts.layout, slots)
            model.unlink()

        self._make([self.compiled, self.settings], write)

    def set_up(self, artifacts: CircuitArtifacts, will_prove: bool = True) -> None:
        """Make the proving key and the verifying key, unless they are whole. Keys from another SRS are deleted.

        The proving key is large, so it is compared with its checksum only for a caller that will prove.
        """

        def write(folder: Path) -> None:
            for ending in ("pk", "vk", "srs"):
                for stale in self._folder.glob(f"*.{ending}*"):  # with their records
                    stale.unlink()
            verifying, proving, srs = (folder / x.name for x in (self.verifying, self.proving, self.srs))
            srs.write_bytes(artifacts.srs)
            prover.run("setup", *map(str, (self.compiled, verifying, proving, srs)))

        self.compile(artifacts)
        self._make([self.proving, self.verifying, self.srs], write, [] if will_prove else [self.proving])

    def _make(self, files: list[Path], write: Callable[[Path], None], unread: Container[Path] = ()) -> None:
        """Have `write` make the files in a draft folder and move them into place, unless they are whole already.

        A lock lets the workers on one disk make each file once. A folder that has them all may be read-only.
        """
        if _are_whole(files, unread):
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / LOCK):
            if _are_whole(files, unread):
                return
            for abandoned in self._folder.glob(f"{DRAFT_PREFIX}*"):
                shutil.rmtree(abandoned)
            with staged(_record(files)) as draft:
                write(draft.parent)
                # ezkl does not report a write that was cut short. If the disk has room now, none was.
                if not has_room(draft.parent):
                    raise cut_short()
                made = [draft.with_name(file.name) for file in files]
                for file in made:
                    checksums.path_of(file).write_bytes(checksums.computed(file))
                draft.write_bytes(_sizes(made))


def discard_damaged(folder: Path) -> Iterator[Path]:
    """Delete the damaged files in a template's folder, so that they are made again, and yield their paths.

    A file without a checksum may be damaged too. It is deleted as well, but not named.
    """
    if not folder.is_dir():
        return
    with writing(folder), locked(folder / LOCK):
        for file in [file for pattern in MADE for file in folder.glob(pattern)]:
            if checksums.recorded(file) is None:
                file.unlink()
            elif checksums.has_changed(file):
                file.unlink()
                yield file


def _are_whole(files: list[Path], unread: Container[Path]) -> bool:
    """Tell whether the files have the sizes that they were made with, and all but the unread ones the checksums too."""
    with suppress(OSError):
        have_sizes = _record(files).read_bytes() == _sizes(files)
        return have_sizes and not any(checksums.has_changed(x) for x in files if x not in unread)
    return False


def _record(files: list[Path]) -> Path:
    return files[0].with_name(f"{files[0].name}.sizes")


def _sizes(files: list[Path]) -> bytes:
    return b" ".join(b"%d" % file.stat().st_size for file in files)
