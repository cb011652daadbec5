"""What a worker does for one part."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.compiler.constraints.gates import solve
from onnxsurgeon.compiler.constraints.noise import SHORTEST_TABLE
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.artifacts import CircuitArtifacts, TemplateFiles
from onnxsurgeon.proving.formats import PartProof, TemplateKey
from onnxsurgeon.proving.ports import as_field, from_field


@dataclass(frozen=True)
class Values:
    """What goes into one part."""

    constants: Array
    received: Array
    secrets: Array
    link_salts: list[list[int]]  # for the columns that it receives, and then for those that it sends


def outputs_in_ezkl(home: Path, artifacts: CircuitArtifacts, samples: list[Values]) -> list[Array]:
    """What the part publishes after its zeros."""
    files, zeros = TemplateFiles(home, artifacts.name, artifacts.srs), len(artifacts.wiring.zeros)
    files.compile(artifacts)
    public = [
        from_field(map(bytes.fromhex, backend.outputs(files.compiled, _columns(artifacts, x))))
        for x in samples
    ]
    if any(values[:zeros].any() for values in public):
        raise RuntimeError("a value that must be 0 is not")
    return [values[zeros:] for values in public]


def commit(home: Path, artifacts: CircuitArtifacts, constants: Array) -> tuple[TemplateKey, list[bytes]]:
    """The template's key, and the commitments of one part's constants."""
    files, elements = (
        TemplateFiles(home, artifacts.name, artifacts.srs),
        (row.tobytes().hex() for row in constants),
    )
    files.set_up(artifacts)
    own = [[next(elements) for _ in cells] for cells in artifacts.wiring.constants]
    key = TemplateKey(files.settings.read_text(), files.verifying.read_bytes())
    return key, backend.commitments(
        artifacts.constants_model, own, files.verifying, files.settings, files.srs
    )


def prove(home: Path, artifacts: CircuitArtifacts, values: Values) -> PartProof:
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.set_up(artifacts)
    public, proof = backend.prove(files.compiled, _columns(artifacts, values), files.proving, files.srs)
    return PartProof((public,), list(proof))


def _columns(artifacts: CircuitArtifacts, values: Values) -> list[list[str]]:
    wiring, constants = artifacts.wiring, from_field(map(np.ndarray.tobytes, values.constants))
    cells = solve(wiring, constants, values.received, values.secrets)
    noise = [
        _random(len(column), SHORTEST_TABLE) for column in artifacts.layout.noise_columns(0, artifacts.salts)
    ]
    fresh = [_random(artifacts.salts, FIELD) for _ in (*wiring.hidden, *noise)]
    salts = [*([] for _ in wiring.constants), *values.link_salts, *fresh]
    contents: list[Iterable[int]] = [*(cells[column] for column in wiring.columns), *noise]
    return [as_field([*content, *salt]) for content, salt in zip(contents, salts, strict=True)]


def _random(count: int, below: int) -> list[int]:
    return [secrets.randbelow(below) for _ in range(count)]
