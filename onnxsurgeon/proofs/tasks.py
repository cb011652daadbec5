"""What a worker does for one part. It keeps each shape's files in a folder of its own, and makes those that it lacks."""

import fcntl
import hashlib
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends import prover
from onnxsurgeon.files.atomic import cut_short, staged
from onnxsurgeon.integer.program import Array
from onnxsurgeon.parts.gates import FIELD, Wiring, solve
from onnxsurgeon.parts.layout import Layout
from onnxsurgeon.parts.noise import SHORTEST_TABLE
from onnxsurgeon.proofs.formats import PartProof, ShapeKey
from onnxsurgeon.proofs.ports import as_field, from_field


@dataclass(frozen=True)
class Kit:
    """All that a worker needs for the parts of one shape."""

    name: str
    model: bytes
    constants_model: bytes
    wiring: Wiring
    layout: Layout
    salts: int
    srs: bytes


@dataclass(frozen=True)
class Values:
    """What goes into one part."""

    constants: Array
    received: Array
    secrets: Array
    link_salts: list[list[int]]  # for the columns that it receives, and then for those that it sends


def outputs_in_ezkl(home: Path, kit: Kit, samples: list[Values]) -> list[Array]:
    """What the part publishes after its zeros."""
    compiled = _compiled(home, kit)
    public = [from_field(map(bytes.fromhex, backend.outputs(compiled, columns(kit, x)))) for x in samples]

    if any(values[: len(kit.wiring.zeros)].any() for values in public):
        raise RuntimeError("a value that must be 0 is not")
    return [values[len(kit.wiring.zeros) :] for values in public]


def commit(home: Path, kit: Kit, constants: Array) -> tuple[ShapeKey, list[bytes]]:
    """The shape's key, and the commitments of one part's constants."""
    files, elements = _keys(home, kit), iter(row.tobytes().hex() for row in constants)
    own = [[next(elements) for _ in cells] for cells in kit.wiring.constants]
    key = ShapeKey(files.settings.read_text(), files.verifying.read_bytes())
    return key, backend.commitments(kit.constants_model, own, files.verifying, files.settings, files.srs)


def prove(home: Path, kit: Kit, values: Values) -> PartProof:
    files = _keys(home, kit)
    public, proof = backend.prove(_compiled(home, kit), columns(kit, values), files.proving, files.srs)
    return PartProof((public,), list(proof))


def columns(kit: Kit, values: Values) -> list[list[str]]:
    wiring = kit.wiring
    cells = solve(
        wiring, from_field(map(np.ndarray.tobytes, values.constants)), values.received, values.secrets
    )
    noise = [
        [secrets.randbelow(SHORTEST_TABLE) for _ in column]
        for column in kit.layout.noise_columns(0, kit.salts)
    ]
    fresh = [[secrets.randbelow(FIELD) for _ in range(kit.salts)] for _ in (*wiring.hidden, *noise)]
    salts = [*([] for _ in wiring.constants), *values.link_salts, *fresh]
    contents: list[Iterable[int]] = [*(cells[column] for column in wiring.columns), *noise]
    return [as_field([*content, *salt]) for content, salt in zip(contents, salts, strict=True)]


@dataclass(frozen=True)
class KeyFiles:
    settings: Path
    srs: Path
    proving: Path
    verifying: Path

    @classmethod
    def of(cls, home: Path, name: str, srs: bytes) -> "KeyFiles":
        digest, folder = hashlib.sha256(srs).hexdigest()[:16], home / name
        return cls(
            folder / "settings.json", *(folder / f"{digest}.{ending}" for ending in ("srs", "pk", "vk"))
        )


def _compiled(home: Path, kit: Kit) -> Path:
    compiled, layout = home / kit.name / "model.compiled", kit.layout
    with _turn(compiled.parent):
        if not compiled.exists():
            with staged(compiled) as draft:
                (model := draft.with_name("model.onnx")).write_bytes(kit.model)
                sizes = {"logrows": layout.logrows, "num_inner_cols": layout.inner_columns}
                backend.compile_part(
                    model, draft.with_name("settings.json"), draft, sizes, layout.slots, layout.lookups
                )
                _require_room(model)
    return compiled


def _keys(home: Path, kit: Kit) -> KeyFiles:
    compiled, files = _compiled(home, kit), KeyFiles.of(home, kit.name, kit.srs)
    with _turn(compiled.parent):
        if not files.proving.exists():
            for ending in ("pk", "vk", "srs"):  # of another SRS
                for stale in compiled.parent.glob(f"*.{ending}"):
                    stale.unlink()
            with staged(files.proving) as draft:
                (srs := draft.with_name(files.srs.name)).write_bytes(kit.srs)
                prover.run("setup", *map(str, (compiled, draft.with_name(files.verifying.name), draft, srs)))
                _require_room(draft.with_name("probe"))
    return files


def _require_room(probe: Path) -> None:
    """ezkl does not report a write that a full disk cut short. If the disk has room now, none was."""
    try:
        probe.write_bytes(secrets.token_bytes(2**20))
    except OSError:
        raise cut_short() from None
    probe.unlink()


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Workers on one disk make each file once."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
