"""What a worker does for one part. Each task runs in a child process, and keeps ezkl's files under `home`."""

import itertools
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.compiler.constraints.gates import Kind, Wiring, flat, solve
from onnxsurgeon.compiler.constraints.layout import Layout, salted_columns
from onnxsurgeon.compiler.constraints.noise import SHORTEST_TABLE
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving import challenges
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
    matrices: list[Array]  # the public ones
    origin: bytes  # what the challenge's hash covers beside the part's commitments


def outputs_in_ezkl(home: Path, artifacts: CircuitArtifacts, samples: list[PartInputs]) -> list[Array]:
    """Have ezkl compute the part's witness for each sample, and return the integers that it publishes."""
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.compile(artifacts)
    zeros = len(artifacts.wiring.zeros)
    # Without keys there are no commitments, and any challenge will do for a witness.
    columns = (
        _columns(artifacts, x, _cells(artifacts, x)) + _challenge_columns(artifacts.wiring, x, [])
        for x in samples
    )
    witnesses = (backend.outputs(files.compiled, own) for own in columns)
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


def columns_before_challenge(wiring: Wiring, layout: Layout, salts: int) -> list[int]:
    """Return the lengths of the columns from whose commitments the challenge is drawn."""
    salted = salted_columns(wiring, layout, salts)
    return [wiring.free_rows + len(cells) for cells in wiring.constants] + [
        len(cells) + salts for cells in salted
    ]


def commit(
    home: Path, artifacts: CircuitArtifacts, salted: tuple[Array, list[list[int]]]
) -> tuple[TemplateKey, list[bytes]]:
    """Set the template up, and return its key and the commitments to `setup_columns`, given constants and free rows."""
    files = TemplateFiles(home, artifacts.name, artifacts.srs)
    files.set_up(artifacts, will_prove=False)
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
    wiring, cells = artifacts.wiring, _cells(artifacts, values)
    columns, drawn = _columns(artifacts, values, cells), []
    if wiring.challenges:
        points = backend.commitments(
            artifacts.columns_model, columns, files.verifying, files.settings, files.srs
        )
        drawn = _challenge_columns(wiring, values, points)
    context = values.free_rows[0][:1] if wiring.free_rows else []
    results = cells[flat([wiring.published, wiring.digests])]
    public = [*as_field([*[0] * len(wiring.zeros), *context, *results]), *itertools.chain(*drawn)]
    proof = backend.prove(files.compiled, columns + drawn, public, files.proving, files.srs)
    return PartProof((public,), list(proof))


def prove_numbered(
    home: Path, artifacts: CircuitArtifacts, numbered: tuple[int, PartInputs]
) -> tuple[int, PartProof]:
    """Prove one part of the sample with this number, and return the number with the proof."""
    return numbered[0], prove(home, artifacts, numbered[1])


def _cells(artifacts: CircuitArtifacts, values: PartInputs) -> Array:
    """Compute the cells that depend on no challenge, and draw the indices of the random lookups, which follow them."""
    constants = from_field(map(np.ndarray.tobytes, values.constants))
    given: dict[Kind, Array] = {"constant": constants, "received": values.received, "secret": values.secrets}
    cells = solve(artifacts.wiring, given | {"blinder": np.array(values.blinders, object)}, values.matrices)
    return np.append(cells, np.array(_random(artifacts.layout.noise, SHORTEST_TABLE), object))


def _columns(artifacts: CircuitArtifacts, values: PartInputs, cells: Array) -> list[list[str]]:
    """Return the part's columns before the challenge in order, each with its salts.

    Constants follow their free rows. A link gets the salts that its other ends use. Every other column appears in
    this proof alone, so its salts are drawn here.
    """
    wiring = artifacts.wiring
    salted = salted_columns(wiring, artifacts.layout, artifacts.salts)
    salts = [*values.link_salts, *(_random(artifacts.salts, FIELD) for _ in salted[len(values.link_salts) :])]
    return [
        *(
            as_field([*head, *cells[own]])
            for head, own in zip(values.free_rows, wiring.constants, strict=True)
        ),
        *(as_field([*cells[own], *tail]) for own, tail in zip(salted, salts, strict=True)),
    ]


def _challenge_columns(wiring: Wiring, values: PartInputs, commitments: list[bytes]) -> list[list[str]]:
    """Draw the challenge from the commitments to the other columns, and return the part's last columns."""
    cells = challenges.cells(values.origin, commitments, relations(wiring, values.matrices))
    return [as_field(itertools.islice(cells, len(column))) for column in wiring.challenges]


def relations(wiring: Wiring, matrices: list[Array]) -> list[challenges.Relation]:
    """List each challenge of a part, with the matrices that are folded with it. Those follow it among the gates."""
    found = {gate.first: (gate.shape[0], list[Array]()) for gate in wiring.gates if gate.kind == "challenge"}
    for gate in (gate for gate in wiring.gates if gate.kind == "folded"):
        found[int(gate.operands[0][0])][1].extend(matrices[at] for at in gate.matrices)
    return [challenges.Relation(*relation) for relation in found.values()]


def _random(count: int, below: int) -> list[int]:
    return [secrets.randbelow(below) for _ in range(count)]
