"""What a worker does for one part. Each task runs in a child process, and keeps ezkl's files under `home`."""

import itertools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.compiler.constraints.gates import Kind, Wiring, solve
from onnxsurgeon.compiler.constraints.noise import SHORTEST_TABLE
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.artifacts import CircuitArtifacts, TemplateFiles
from onnxsurgeon.proving.formats import PartProof, TemplateKey
from onnxsurgeon.proving.ports import as_field, from_field


@dataclass(frozen=True)
class PartInputs:
    """The values from which a worker computes the rest of one part's witness."""

    constants: Array  # field elements, as rows of bytes
    received: Array  # the integers of the links that it receives
    secrets: Array  # the integers of the model's input that enter in this part
    link_salts: list[list[int]]  # for the columns that it receives, and then for those that it sends
    free_rows: list[list[int]]  # for each column of constants: the context's hash, and then salts
    blinders: list[int]  # for each digest of the record


def outputs_in_ezkl(home: Path, artifacts: CircuitArtifacts, samples: list[PartInputs]) -> list[Array]:
    """Have ezkl compute the part's witness for each sample, and return the integers that it publishes."""
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.compile(artifacts)
    zeros = len(artifacts.wiring.zeros)
    witnesses = (backend.outputs(files.compiled, _columns(artifacts, x)) for x in samples)
    public = [from_field(map(bytes.fromhex, elements)) for elements in witnesses]
    if any(values[:zeros].any() for values in public):
        raise RuntimeError("a value that must be 0 is not")
    first = zeros + len(artifacts.wiring.cells_of("context"))
    return [values[first : first + len(artifacts.wiring.published)] for values in public]


def setup_columns(wiring: Wiring) -> list[int]:
    """Return the lengths of the columns to which `setup` commits.

    The constants' come first. If those have free rows, a column of zeros follows, and one with a single 1 for each
    free row. Their commitments give the bases of those rows.
    """
    free = wiring.free_rows
    return [free + len(cells) for cells in wiring.constants] + [free] * (free and free + 1)


def commit(
    home: Path, artifacts: CircuitArtifacts, salted: tuple[Array, list[list[int]]]
) -> tuple[TemplateKey, list[bytes]]:
    """Set the template up, and return its key and the commitments to `setup_columns`, given constants and free rows."""
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.set_up(artifacts)
    (constants, free_rows), wiring = salted, artifacts.wiring
    elements = (row.tobytes().hex() for row in constants)
    columns = [
        as_field(head) + [next(elements) for _ in cells] for head, cells in zip(free_rows, wiring.constants)
    ]
    if free := wiring.free_rows:
        columns += map(as_field, np.eye(free + 1, free, -1, int))
    made = backend.commitments(artifacts.constants_model, columns, files.verifying, files.settings, files.srs)
    return TemplateKey(files.settings.read_text(), files.verifying.read_bytes()), made


def prove(home: Path, artifacts: CircuitArtifacts, values: PartInputs) -> PartProof:
    """Prove one part. A worker that lacks the template's keys makes them first."""
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.set_up(artifacts)
    public, proof = backend.prove(files.compiled, _columns(artifacts, values), files.proving, files.srs)
    return PartProof((public,), list(proof))


def prove_numbered(
    home: Path, artifacts: CircuitArtifacts, numbered: tuple[int, PartInputs]
) -> tuple[int, PartProof]:
    """Prove one part of the sample with this number, and return the number with the proof."""
    return numbered[0], prove(home, artifacts, numbered[1])


def _columns(artifacts: CircuitArtifacts, values: PartInputs) -> list[list[str]]:
    """Compute the part's hints, and return all of its committed columns in order, each with its salts.

    Constants follow their free rows. A link gets the salts that its other ends use. Every other column appears in
    this proof alone, so its salts are drawn here.
    """
    wiring = artifacts.wiring
    constants = from_field(map(np.ndarray.tobytes, values.constants))
    given: dict[Kind, Array] = {"constant": constants, "received": values.received, "secret": values.secrets}
    cells = solve(wiring, given | {"blinder": np.array(values.blinders, object)})
    noise = [_random(len(x), SHORTEST_TABLE) for x in artifacts.layout.noise_columns(0, artifacts.salts)]
    fresh = [_random(artifacts.salts, FIELD) for _ in (*wiring.hidden, *noise)]
    salts = [*([] for _ in wiring.constants), *values.link_salts, *fresh]
    contents: list[Iterable[int]] = [*(cells[column] for column in wiring.columns), *noise]
    heads = itertools.chain(values.free_rows, itertools.repeat([]))
    return [as_field([*next(heads), *content, *salt]) for content, salt in zip(contents, salts, strict=True)]


def _random(count: int, below: int) -> list[int]:
    return [secrets.randbelow(below) for _ in range(count)]
