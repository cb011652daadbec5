"""Decodes what a proof file of ezkl's own stages states.

ezkl verifies only the file's `instances`, which are its public field elements. The readable values beside them
are bound by nothing, so they are never believed, only compared.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from onnxsurgeon.field import FIELD

PROOF_KEYS = "protocol instances proof hex_proof split pretty_public_inputs timestamp version".split()


@dataclass(frozen=True)
class Public:
    """A public tensor in fixed point: a value is its field element divided by 2^scale."""

    shape: Sequence[int]
    scale: int
    elements: list[int]

    @property
    def values(self) -> list[float]:
        """The tensor's numbers, flattened."""
        return [(x - FIELD if x > FIELD // 2 else x) / 2.0**self.scale for x in self.elements]


@dataclass(frozen=True)
class Statement:
    """The hashes and the public tensors that a proof binds, in the order of its `instances`."""

    input_hashes: list[int]
    weight_hashes: list[int]
    inputs: list[Public]
    outputs: list[Public]
    output_hashes: list[int]


def decode(proof: Mapping[str, Any], settings: Mapping[str, Any]) -> Statement:
    """Split the instances as the settings lay them out. Raise ValueError if there are too many or too few."""

    def scales(part: str, visibility: str) -> list[int]:
        chosen = settings["run_args"][f"{part}_visibility"]  # a name, or a name with its details
        is_chosen = visibility in chosen if isinstance(chosen, dict) else visibility == chosen
        return list(settings[f"model_{part}_scales"]) if is_chosen else []

    shapes = settings["model_instance_shapes"]
    hashes = sum(settings["module_sizes"]["poseidon"][1])
    sizes = list(map(len, proof["instances"]))
    wanted = hashes + sum(map(math.prod, shapes))
    if sizes != [wanted] and (wanted or sizes):
        raise ValueError(f"it has {sum(sizes):,} instances, and the settings call for {wanted:,}")
    elements = (int.from_bytes(bytes.fromhex(x), "little") for column in proof["instances"] for x in column)
    next_shapes = iter(shapes)

    def take(count: int) -> list[int]:
        return list(islice(elements, count))

    def public(part: str) -> list[Public]:
        pairs = zip(scales(part, "Public"), next_shapes)
        return [Public(shape, scale, take(math.prod(shape))) for scale, shape in pairs]

    of_inputs, of_outputs = len(scales("input", "Hashed")), len(scales("output", "Hashed"))
    return Statement(
        take(of_inputs),
        take(hashes - of_inputs - of_outputs),
        public("input"),
        public("output"),
        take(of_outputs),
    )


def false_claims(proof: Mapping[str, Any], statement: Statement) -> list[str]:
    """Return the fields of the file that contradict what was verified, or that ezkl never writes."""
    proved: dict[str, Sequence[Sequence[float]]] = {
        "rescaled_inputs": [x.values for x in statement.inputs],
        "rescaled_outputs": [y.values for y in statement.outputs],
        "inputs": [x.elements for x in statement.inputs],
        "outputs": [y.elements for y in statement.outputs],
        "processed_inputs": [statement.input_hashes],
        "processed_params": [statement.weight_hashes],
        "processed_outputs": [statement.output_hashes],
    }
    claims = proof.get("pretty_public_inputs") or {}
    if not isinstance(claims, dict):  # ezkl also reads a list in its place
        return ["pretty_public_inputs"]
    false = [name for name, rows in claims.items() if rows and _numbers(name, rows) != proved.get(name, [])]
    false += [name for name in proof if name not in PROOF_KEYS]
    if proof.get("hex_proof") not in (None, f"0x{bytes(proof['proof']).hex()}"):
        false.append("hex_proof")
    return false


def _numbers(name: str, rows: Any) -> list[list[float]] | None:
    try:
        if name.startswith("rescaled"):
            return [list(map(float, row)) for row in rows]
        if name.startswith("processed"):
            return [[int(x, 16) for row in rows for x in row]]
        return [[int(x, 16) for x in row] for row in rows]
    except (TypeError, ValueError):
        return None
