"""What a worker does for one part."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.integer.program import Array
from onnxsurgeon.parts.gates import FIELD, solve
from onnxsurgeon.parts.noise import SHORTEST_TABLE
from onnxsurgeon.proofs.formats import PartProof, ShapeKey
from onnxsurgeon.proofs.ports import as_field, from_field
from onnxsurgeon.proofs.shape_files import Kit, ShapeFiles


@dataclass(frozen=True)
class Values:
    """What goes into one part."""

    constants: Array
    received: Array
    secrets: Array
    link_salts: list[list[int]]  # for the columns that it receives, and then for those that it sends


def outputs_in_ezkl(home: Path, kit: Kit, samples: list[Values]) -> list[Array]:
    """What the part publishes after its zeros."""
    files, zeros = ShapeFiles(home, kit.name, kit.srs), len(kit.wiring.zeros)
    files.compile(kit)
    public = [
        from_field(map(bytes.fromhex, backend.outputs(files.compiled, _columns(kit, x)))) for x in samples
    ]
    if any(values[:zeros].any() for values in public):
        raise RuntimeError("a value that must be 0 is not")
    return [values[zeros:] for values in public]


def commit(home: Path, kit: Kit, constants: Array) -> tuple[ShapeKey, list[bytes]]:
    """The shape's key, and the commitments of one part's constants."""
    files, elements = ShapeFiles(home, kit.name, kit.srs), (row.tobytes().hex() for row in constants)
    files.set_up(kit)
    own = [[next(elements) for _ in cells] for cells in kit.wiring.constants]
    key = ShapeKey(files.settings.read_text(), files.verifying.read_bytes())
    return key, backend.commitments(kit.constants_model, own, files.verifying, files.settings, files.srs)


def prove(home: Path, kit: Kit, values: Values) -> PartProof:
    files = ShapeFiles(home, kit.name, kit.srs)
    files.set_up(kit)
    public, proof = backend.prove(files.compiled, _columns(kit, values), files.proving, files.srs)
    return PartProof((public,), list(proof))


def _columns(kit: Kit, values: Values) -> list[list[str]]:
    wiring, constants = kit.wiring, from_field(map(np.ndarray.tobytes, values.constants))
    cells = solve(wiring, constants, values.received, values.secrets)
    noise = [_random(len(column), SHORTEST_TABLE) for column in kit.layout.noise_columns(0, kit.salts)]
    fresh = [_random(kit.salts, FIELD) for _ in (*wiring.hidden, *noise)]
    salts = [*([] for _ in wiring.constants), *values.link_salts, *fresh]
    contents: list[Iterable[int]] = [*(cells[column] for column in wiring.columns), *noise]
    return [as_field([*content, *salt]) for content, salt in zip(contents, salts, strict=True)]


def _random(count: int, below: int) -> list[int]:
    return [secrets.randbelow(below) for _ in range(count)]
