"""Accepts a proof or rejects it, trusting the key and nothing else. docs/security.md gives the argument."""

import msgspec
import numpy as np

from onnxsurgeon.backends.child import BackendFailure, Job, one_line, require_extra
from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.encoding import LIMIT
from onnxsurgeon.errors import Rejected, counted
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.formats import POINT_BYTES, Key, PartKey, PartProof, Port, Proof, Source, read

SECONDS, SECONDS_PER_PART = 30, 2


class Statement(dict[str, Array]):
    """The outputs by name, and what else a proof shows. All of it comes from the key and from what the proofs bind."""

    def __init__(self, key: Key, published: Array) -> None:
        super().__init__(_readable(key.outputs, published))
        self.key, self.model = key, key.digest
        self.inputs = _readable(key.public_inputs, published[sum(port.size for port in key.outputs) :])
        self.labels = ports.winners(key.outputs, self)


def _readable(listed: list[Port], integers: Array) -> dict[str, Array]:
    values = ports.decoded(listed, integers)
    if any(port.names and not np.isin(values[port.name], range(len(port.names))).all() for port in listed):
        raise Rejected("the proof shows an index for which the key has no string.")
    return ports.spelt(listed, values)


def verify(proof: Source, key: Source, trial_srs: bool = False) -> Statement:
    """Each is a path, a file's bytes, or its parsed JSON. Raises Rejected unless the proof holds.

    Whoever made a trial SRS can forge proofs, so its key is taken only with `trial_srs`.
    """
    trusted = read(key, Key)
    return Statement(trusted, accepted(read(proof, Proof), trusted, trial_srs))


def accepted(proof: Proof, key: Key, trial_srs: bool) -> Array:
    """The integers that it publishes."""
    require_extra("ezkl", "ezkl")
    if key.srs == "trial" and not trial_srs:
        raise Rejected(
            "the key is from a trial SRS, whose maker can forge proofs.",
            "Ask for a key from the public SRS, or pass --trial-srs to try things out.",
        )
    if proof.model != key.digest:
        raise Rejected(
            f"the proof was made for another key than {key.digest}.", "Use the key of the same setup."
        )
    if len(proof.parts) != len(key.parts):
        raise Rejected(
            f"the proof has {counted(len(proof.parts), 'part')}, and the key lists {len(key.parts)}."
        )
    links: dict[int, bytes] = {}
    published = []
    for number, (part, listed) in enumerate(zip(proof.parts, key.parts)):
        _check_commitments(number, part, listed, links)
        published.append(_published(number, part, listed))
    _check_in_ezkl(proof, key)
    return np.concatenate(published)


def _check_commitments(number: int, part: PartProof, listed: PartKey, links: dict[int, bytes]) -> None:
    """They are the first bytes of the proof that ezkl is about to verify."""
    count = len(listed.constants) + len(listed.links)
    opening = bytes(part.proof[: count * POINT_BYTES])
    if len(opening) < count * POINT_BYTES:
        raise Rejected(f"part {number} of the proof is cut short.")
    points = [opening[at : at + POINT_BYTES] for at in range(0, len(opening), POINT_BYTES)]
    if points[: len(listed.constants)] != listed.constants:
        raise Rejected(f"part {number} of the proof does not have the weights that the key lists.")
    for link, point in zip(listed.links, points[len(listed.constants) :]):
        if links.setdefault(link, point) != point:
            raise Rejected(
                f"part {number} of the proof disagrees with an earlier one on the values that they share."
            )


def _published(number: int, part: PartProof, listed: PartKey) -> Array:
    (elements,) = part.instances
    if len(elements) != (count := listed.zeros + listed.published):
        raise Rejected(f"part {number} of the proof has {len(elements)} public values, not {count}.")
    integers = ports.from_field(map(bytes.fromhex, elements))
    if integers[: listed.zeros].any() or (abs(integers) >= LIMIT).any():
        raise Rejected(f"part {number} of the proof has a public value that no circuit gives.")
    return integers[listed.zeros :].astype(np.int64)


def _check_in_ezkl(proof: Proof, key: Key) -> None:
    templates = (key.templates[listed.template] for listed in key.parts)
    files = [
        (template.settings, template.key, msgspec.json.encode(part))
        for template, part in zip(templates, proof.parts)
    ]
    try:
        with Job(first_rejected, key.srs_points, files) as job:
            rejection = job.result(SECONDS + SECONDS_PER_PART * len(files))
    except BackendFailure as failure:
        raise Rejected(f"ezkl cannot verify the proof with this key: {failure.message}.") from None
    if rejection is not None:
        raise Rejected(f"ezkl rejects part {rejection[0]} of the proof: {one_line(rejection[1])}.")
