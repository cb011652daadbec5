"""Accepts a proof or rejects it. The verifier trusts the key, and nothing that comes from the prover.

ezkl shows only that each part, taken alone, satisfies its template's gates for *some* committed columns. The
other checks here turn that into a statement about one model and one input. Each says what a dishonest prover
could do without it. `onnxsurgeon.proving` explains the words, and docs/security.md gives the whole argument.
"""

import msgspec
import numpy as np

from onnxsurgeon.backends.child import BackendFailure, Job, one_line, require_extra
from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.encoding import LIMIT
from onnxsurgeon.errors import Rejected, counted
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.ceremony import POINT_BYTES
from onnxsurgeon.proving.formats import Key, PartKey, PartProof, Port, Proof, Source, read

# ezkl's time limit, so that a hostile file cannot keep a verifier busy.
TIME_LIMIT_SECONDS = 30
TIME_LIMIT_SECONDS_PER_PART = 2


class Statement(dict[str, Array]):
    """What an accepted proof shows: a dictionary of the outputs by name, with more in its attributes.

    `model` is the key's digest, `inputs` holds the public inputs by name, and `labels` the winners of each
    output of scores. All of it is decoded from the key and the verified public values, never from a claim in
    the proof file.
    """

    def __init__(self, key: Key, published: Array) -> None:
        super().__init__(_readable(key.outputs, published))
        self.key = key
        self.model = key.digest
        self.inputs = _readable(key.public_inputs, published[sum(port.size for port in key.outputs) :])
        self.labels = ports.winners(key.outputs, self)


def _readable(listed: list[Port], integers: Array) -> dict[str, Array]:
    """Decode integers into the model's numbers and strings. The ports' integers follow each other."""
    values = ports.decoded(listed, integers)
    if any(port.names and not np.isin(values[port.name], range(len(port.names))).all() for port in listed):
        raise Rejected("the proof shows an index for which the key has no string.")
    return ports.spelt(listed, values)


def verify(proof: Source, key: Source, trial_srs: bool = False) -> Statement:
    """Check a proof against a verifier's key, and return what it shows. Raise `Rejected` unless the proof holds.

    Each of the two may be a path, a file's bytes, or its parsed JSON. Whoever made a trial SRS can forge
    proofs, so a key from one is accepted only with `trial_srs`.
    """
    trusted = read(key, Key)
    return Statement(trusted, accepted(read(proof, Proof), trusted, trial_srs))


def accepted(proof: Proof, key: Key, trial_srs: bool) -> Array:
    """Run every check on a parsed proof, and return the integers of the outputs and then of the public inputs.

    Comparing the digests only explains a mix-up, since a prover can write any digest. Comparing the number of
    parts is needed: a prover could otherwise leave out a part, and with it the gates that determine a link's
    values.
    """
    require_extra("ezkl", "ezkl")
    if key.srs == "trial" and not trial_srs:
        advice = "Ask for a key from the public SRS, or pass --trial-srs to try things out."
        raise Rejected("the key is from a trial SRS, whose maker can forge proofs.", advice)
    if proof.model != key.digest:
        advice = "Use the key from the `setup` that the prover used."
        raise Rejected(f"the proof was made for another key than {key.digest}.", advice)
    if len(proof.parts) != len(key.parts):
        found = counted(len(proof.parts), "part")
        raise Rejected(f"the proof has {found}, and the key lists {len(key.parts)}.")
    links: dict[int, bytes] = {}
    published = []
    for number, (part, listed) in enumerate(zip(proof.parts, key.parts)):
        _check_commitments(number, part, listed, links)
        published.append(_published(number, part, listed))
    _check_in_ezkl(proof, key)
    return np.concatenate(published)


def _check_commitments(number: int, part: PartProof, listed: PartKey, links: dict[int, bytes]) -> None:
    """Check that the part commits to the key's constants, and to the same links as the parts before it.

    A template's verifying key says nothing about the weights. Without the first check, a prover could use any
    weights and any tables. Without the second, it could feed a part other values than the sender computed, and
    so choose the outputs.

    halo2 reads a proof's first bytes as the commitments of its first advice columns, which are the part's
    inputs. So the bytes that are compared here are the very ones that ezkl then verifies. `links` holds the
    commitment that was first seen for each link, and gains this part's new ones.
    """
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
    """Check the part's public values, and return those that follow its zeros.

    A gate only computes, so a part asserts an equation by publishing the difference of its two sides. Unless
    those differences must be 0, nothing pins the hints, and a prover could pick any rounding or quotient.

    The count keeps a prover from moving values from one output to another. The bound refuses a number that
    would wrap in int64, and also a second spelling of a field element, so each value is read as ezkl reads it.
    """
    (elements,) = part.instances
    if len(elements) != (count := listed.zeros + listed.published):
        raise Rejected(f"part {number} of the proof has {len(elements)} public values, not {count}.")
    integers = ports.from_field(map(bytes.fromhex, elements))
    if integers[: listed.zeros].any() or (abs(integers) >= LIMIT).any():
        raise Rejected(f"part {number} of the proof has a public value that no circuit gives.")
    return integers[listed.zeros :].astype(np.int64)


def _check_in_ezkl(proof: Proof, key: Key) -> None:
    """Check that each part's proof holds for its template and its public values.

    Without this, the commitments and the public values would be bytes that anyone can write. The settings, the
    verifying keys and the SRS all come from the key.
    """
    templates = (key.templates[listed.template] for listed in key.parts)
    files = [(x.settings, x.key, msgspec.json.encode(part)) for x, part in zip(templates, proof.parts)]
    try:
        with Job(first_rejected, key.srs_points, files) as job:
            rejection = job.result(TIME_LIMIT_SECONDS + TIME_LIMIT_SECONDS_PER_PART * len(files))
    except BackendFailure as failure:
        raise Rejected(f"ezkl cannot verify the proof with this key: {failure.message}.") from None
    if rejection is not None:
        raise Rejected(f"ezkl rejects part {rejection[0]} of the proof: {one_line(rejection[1])}.")
