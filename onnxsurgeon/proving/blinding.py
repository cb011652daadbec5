"""Shows that a proof uses the key's weights, although it commits to them with other salts than the key does.

Each column of constants begins with a few free rows, which no gate reads. The key holds C, the column's commitment
with the key's own salts in those rows. A proof holds C', with fresh ones. Commitments are linear, so

    C' - C = sum(d[j] * G[j]),

where G[j] is the commitment's base for free row j, and d[j] is the change in that row. A prover who knows such d[j]
has changed no other row, or it could open one commitment in two ways. It shows that it knows them with Schnorr's
proof, batched over all columns as in Gennaro, Leigh, Sundaram and Yerazunis (Asiacrypt 2004).
"""

import functools
import hashlib
import secrets
from collections.abc import Sequence
from typing import Any

from py_ecc import optimized_bn128 as curve

from onnxsurgeon.errors import Rejected
from onnxsurgeon.field import ELEMENT_BYTES, FIELD
from onnxsurgeon.proving.ceremony import BASE_FIELD, COORDINATE_BYTES
from onnxsurgeon.proving.formats import Key, WeightsProof

CHALLENGE_BYTES = 16
Point = Any  # py_ecc's, in projective coordinates


def prove(
    key: Key, context: int, commitments: Sequence[bytes], changes: Sequence[Sequence[int]]
) -> WeightsProof:
    """Prove that the commitments differ from the key's only in their free rows, which have changed by so much."""
    masks = [secrets.randbelow(FIELD) for _ in key.salt_bases]
    nonce = _encoded(_combination(key.salt_bases, masks))
    challenge = _challenge(key, context, commitments, nonce)
    batched = [0] * len(masks)
    for column in changes:
        batched = [
            (total + change) * challenge % FIELD for total, change in zip(batched, column, strict=True)
        ]
    responses = ((mask + total) % FIELD for mask, total in zip(masks, batched))
    return WeightsProof(nonce, [response.to_bytes(ELEMENT_BYTES) for response in responses])


def holds(key: Key, context: int, commitments: Sequence[bytes], proof: WeightsProof) -> bool:
    """Return whether sum(z[j] * G[j]) = R + sum(e^i * (C'[i] - C[i])), with the columns counted from the last."""
    responses = list(map(int.from_bytes, proof.responses))
    if len(responses) != len(key.salt_bases) or max(responses) >= FIELD:
        return False
    challenge = _challenge(key, context, commitments, proof.nonce)
    listed = [point for part in key.parts for point in part.constants]
    batched: Point = curve.Z1
    for own, original in zip(commitments, listed, strict=True):
        batched = curve.multiply(curve.add(batched, _difference(own, original)), challenge)
    return bool(curve.eq(_combination(key.salt_bases, responses), curve.add(_decoded(proof.nonce), batched)))


def bases(of_nothing: bytes, of_units: Sequence[bytes]) -> list[bytes]:
    """Return the base of each free row, from the commitment to a column of zeros and those to a single 1 in each."""
    return [_encoded(_difference(point, of_nothing)) for point in of_units]


def _challenge(key: Key, context: int, commitments: Sequence[bytes], nonce: bytes) -> int:
    transcript = [bytes.fromhex(key.digest), context.to_bytes(ELEMENT_BYTES), *commitments, nonce]
    return int.from_bytes(hashlib.sha256(b"".join(transcript)).digest()[:CHALLENGE_BYTES])


def _combination(points: Sequence[bytes], factors: Sequence[int]) -> Point:
    return functools.reduce(curve.add, map(curve.multiply, map(_decoded, points), factors))


def _difference(a: bytes, b: bytes) -> Point:
    return curve.add(_decoded(a), curve.neg(_decoded(b)))


def _decoded(content: bytes) -> Point:
    """Read x and y, with their highest bytes first. Every point of this curve lies in its one group of prime order."""
    x, y = int.from_bytes(content[:COORDINATE_BYTES]), int.from_bytes(content[COORDINATE_BYTES:])
    point = curve.FQ(x), curve.FQ(y), curve.FQ.one()
    if max(x, y) >= BASE_FIELD or not curve.is_on_curve(point, curve.b):
        raise Rejected(
            "the proof does not have the weights that the key lists: a commitment is no curve point."
        )
    return point


def _encoded(point: Point) -> bytes:
    return b"".join(int(coordinate).to_bytes(COORDINATE_BYTES) for coordinate in curve.normalize(point))
