"""Accepts a proof or rejects it. The verifier trusts the key, and nothing that comes from the prover.

ezkl shows only that each part, taken alone, satisfies its template's gates for *some* committed columns. The
other checks here turn that into a statement about one model and one input. Each says what a dishonest prover
could do without it. `onnxsurgeon.proving` explains the words, and docs/security.md gives the whole argument.
"""

import re
from typing import NamedTuple

import msgspec
import numpy as np

from onnxsurgeon.backends.child import BackendFailure, Job, one_line, require_extra
from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.encoding import LIMIT
from onnxsurgeon.errors import BadInput, Rejected, counted
from onnxsurgeon.field import FIELD
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving import blinding, challenges, commitments, ports
from onnxsurgeon.proving.ceremony import POINT_BYTES
from onnxsurgeon.proving.formats import Key, PartKey, PartProof, Port, Proof, Source, read

# ezkl's time limit, so that a hostile file cannot keep a verifier busy.
TIME_LIMIT_SECONDS = 30
TIME_LIMIT_SECONDS_PER_PART = 2


class Shown(NamedTuple):
    """The public values of an accepted proof."""

    integers: Array  # those of the outputs, and then those of the public inputs
    context: str | None
    commitment: str | None


class Statement(dict[str, Array]):
    """What an accepted proof shows: a dictionary of the outputs by name, with more in its attributes.

    `model` is the key's digest, `inputs` holds the public inputs by name, and `labels` the winners of each
    output of scores. `context` and `commitment` are None where the proof has none. All of it is bound by the
    verified public values, and nothing is taken on the proof file's word.
    """

    def __init__(self, key: Key, shown: Shown) -> None:
        super().__init__(_readable(key.outputs, shown.integers))
        self.key = key
        self.model = key.digest
        self.inputs = _readable(key.public_inputs, shown.integers[sum(port.size for port in key.outputs) :])
        self.labels = ports.winners(key.outputs, self)
        self.context = shown.context
        self.commitment = shown.commitment


def _readable(listed: list[Port], integers: Array) -> dict[str, Array]:
    """Decode integers into the model's numbers and strings. The ports' integers follow each other."""
    values = ports.decoded(listed, integers)
    if any(port.names and not np.isin(values[port.name], range(len(port.names))).all() for port in listed):
        raise Rejected("the proof shows an index for which the key has no string.")
    for port, own in zip(listed, np.split(integers, np.cumsum([port.size for port in listed]))):
        if (
            port.ordered
            and (own[~np.isfinite(values[port.name]).ravel()] != ports.encoding(port).missing).any()
        ):
            raise Rejected("the proof shows a number that is neither a float nor missing.")
    return ports.spelt(listed, values)


def verify(
    proof: Source,
    key: Source,
    trial_srs: bool = False,
    *,
    context: str | None = None,
    commitment: str | None = None,
) -> Statement:
    """Check a proof against a verifier's key, and return what it shows. Raise `Rejected` unless the proof holds.

    Each of the two may be a path, a file's bytes, or its parsed JSON. Whoever made a trial SRS can forge
    proofs, so a key from one is accepted only with `trial_srs`. Given a `context` or a `commitment`, only a proof
    that shows that one is accepted.
    """
    return verify_with(read(key, Key), proof, trial_srs, context, commitment)


def verify_with(
    key: Key, proof: Source, trial_srs: bool, context: str | None, commitment: str | None
) -> Statement:
    """Do the same with a key that has been read."""
    commitments.require_context(context)
    wanted = None if commitment is None else commitment.strip().lower().removeprefix("0x")
    if wanted is not None and not re.fullmatch("[0-9a-f]{64}", wanted):
        raise BadInput(
            f"the commitment {commitment!r} is not 64 hex digits.", "Copy it from the output of `commit`."
        )
    shown = accepted(read(proof, Proof), key, trial_srs)
    if context not in (None, shown.context):
        found = "no context" if shown.context is None else f"the context {shown.context!r}"
        raise Rejected(f"the proof is for {found}, and not for {context!r}.")
    if wanted not in (None, shown.commitment):
        found = f"the commitment {shown.commitment}" if shown.commitment else "no commitment"
        raise Rejected(f"the proof shows {found}, and not {wanted}.")
    return Statement(key, shown)


def accepted(proof: Proof, key: Key, trial_srs: bool) -> Shown:
    """Run every check on a parsed proof, and return what it shows.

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
    has_later_fields = proof.context is not None or proof.weights is not None
    if proof.format_version != key.format_version or (has_later_fields and key.terms is None):
        raise Rejected(f"the proof is not of format version {key.format_version}, as the key is.")
    context = commitments.context_hash(proof.context)
    links: dict[int, bytes] = {}
    constants: list[bytes] = []
    integers: list[Array] = []
    digests: list[int] = []
    for number, (part, listed) in enumerate(zip(proof.parts, key.parts)):
        points = opening_points(number, part, len(listed.constants) + len(listed.links))
        constants += points[: len(listed.constants)]
        _check_links(number, points[len(listed.constants) :], listed, links)
        own, hashes = _published(number, part, listed, [context] * key.contexts)
        _check_challenge(number, part, key, context)
        integers.append(own)
        digests += hashes
    _check_weights(key, context, constants, proof)
    _check_in_ezkl(proof, key)
    record = key.terms and key.terms.record
    commitment = commitments.commitment_to(record.layout, digests) if record else None
    return Shown(np.concatenate(integers), proof.context, commitment)


def opening_points(number: int, part: PartProof, count: int) -> list[bytes]:
    """Return the commitments to the part's first columns.

    halo2 reads a proof's first bytes as the commitments of its first advice columns, which are the part's
    inputs. So the bytes that are checked here are the very ones that ezkl then verifies.
    """
    opening = bytes(part.proof[: count * POINT_BYTES])
    if len(opening) < count * POINT_BYTES:
        raise Rejected(f"part {number} of the proof is cut short.")
    return [opening[at : at + POINT_BYTES] for at in range(0, len(opening), POINT_BYTES)]


def _check_weights(key: Key, context: int, constants: list[bytes], proof: Proof) -> None:
    """Check that the parts commit to the key's constants.

    A template's verifying key says nothing about those. Without this check, a prover could use any weights and
    any tables.
    """
    if key.terms is None:
        are_listed = constants == [point for part in key.parts for point in part.constants]
    else:
        are_listed = proof.weights is not None and blinding.holds(key, context, constants, proof.weights)
    if not are_listed:
        raise Rejected("the proof does not have the weights that the key lists.")


def _check_links(number: int, points: list[bytes], listed: PartKey, links: dict[int, bytes]) -> None:
    """Check that the part commits to the same links as the parts before it.

    Without this, a prover could feed a part other values than the sender computed, and so choose the outputs.
    `links` holds the commitment that was first seen for each link, and gains this part's new ones.
    """
    for link, point in zip(listed.links, points, strict=True):
        if links.setdefault(link, point) != point:
            raise Rejected(
                f"part {number} of the proof disagrees with an earlier one on the values that they share."
            )


def _published(number: int, part: PartProof, listed: PartKey, context: list[int]) -> tuple[Array, list[int]]:
    """Check the part's public values, and return its integers and its digests.

    A gate only computes, so a part asserts an equation by publishing the difference of its two sides. Unless
    those differences must be 0, nothing pins the hints, and a prover could pick any rounding or quotient.
    The context's hash follows them, and enters ezkl's transcript, so the proof holds for no other.

    The count keeps a prover from moving values from one output to another. The bounds refuse a number that
    would wrap in int64, and also a second spelling of a field element, so each value is read as ezkl reads it.
    """
    (elements,) = part.instances
    ends = np.cumsum([listed.zeros, len(context), listed.published, listed.digests, listed.drawn]).tolist()
    if len(elements) != ends[-1]:
        raise Rejected(f"part {number} of the proof has {len(elements)} public values, not {ends[-1]}.")
    if elements[ends[0] : ends[1]] != ports.as_field(context):
        raise Rejected(f"part {number} of the proof was made for another context than the proof names.")
    zeros, _, integers, digests = np.split(
        ports.from_field(map(bytes.fromhex, elements[: ends[3]])), ends[:3]
    )
    if zeros.any() or (abs(integers) >= LIMIT).any() or (digests >= FIELD).any():
        raise Rejected(f"part {number} of the proof has a public value that no circuit gives.")
    return integers.astype(np.int64), [digest % FIELD for digest in digests]


def _check_challenge(number: int, part: PartProof, key: Key, context: int) -> None:
    """Check that the part's last public values are the challenge that its own commitments give, with the key's weights.

    A prover who could choose the challenge, or change a column after seeing it, could pass any product. One who could
    choose the folded matrices could use any weights.
    """
    listed, (elements,) = key.parts[number], part.instances
    relations = [challenges.Relation(x.length, x.read(key.weights)) for x in listed.challenges]
    points = opening_points(number, part, listed.before_challenge)
    expected = challenges.cells(challenges.origin(key.digest, number, context), points, relations)
    pairs = zip(elements[len(elements) - listed.drawn :], expected, strict=True)
    if any(
        [given] != ports.as_field([right]) for given, right in pairs
    ):  # Folding stops at the first difference.
        raise Rejected(
            f"part {number} of the proof does not have the challenge and the weights that the key gives."
        )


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
