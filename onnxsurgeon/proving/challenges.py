"""Draws a part's challenge, and folds the public weights with it. The prover and the verifier both run this.

The challenge comes from a hash of the key's digest, the part's number, the context and every commitment of the part
but the challenge's own. So all that a challenged product speaks of is fixed before anyone knows the challenge.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxsurgeon.field import ELEMENT_BYTES
from onnxsurgeon.ordinals import Array

# An element of r has 128 bits, in limbs of 16. With weights in pieces of 18 bits, a row of up to 2^19 terms then
# sums to less than 2^53, so a product of doubles is exact.
LIMB_BITS, LIMBS, PIECE_BITS = 16, 8, 18
ELEMENTS_AT_ONCE = 2**20  # So many weights are turned into doubles at a time.


class Relation(NamedTuple):
    """What one challenged product needs: an r of this length, and its product with each of these matrices."""

    length: int
    matrices: Sequence[Array]


def origin(model: str, part: int, context: int) -> bytes:
    """Return the start of the hash: the key's digest, the part's number, and the context's hash."""
    return (
        b"onnxsurgeon challenge" + bytes.fromhex(model) + part.to_bytes(8) + context.to_bytes(ELEMENT_BYTES)
    )


def cells(start: bytes, commitments: Iterable[bytes], relations: Sequence[Relation]) -> Iterator[int]:
    """Yield the part's challenge cells in order: for each relation its r, and then each matrix times r."""
    seed = hashlib.sha256(start + b"".join(commitments)).digest()
    for number, (length, matrices) in enumerate(relations):
        stream = hashlib.shake_256(seed + number.to_bytes(8)).digest(length * LIMBS * LIMB_BITS // 8)
        limbs = np.frombuffer(stream, "<u2").reshape(length, LIMBS).astype(np.float64)
        yield from _joined(limbs)
        step = max(ELEMENTS_AT_ONCE // length, 1)
        for matrix in matrices:
            for first in range(0, len(matrix), step):
                yield from _folded(matrix[first : first + step], limbs)


def _folded(matrix: Array, limbs: Array) -> Array:
    """Return matrix @ r exactly. Entries that are too large for one product of doubles are taken in pieces."""
    if int(matrix.min()) >= -(2**PIECE_BITS) and int(matrix.max()) < 2**PIECE_BITS:
        return _joined(matrix.astype(np.float64) @ limbs)
    high, low = np.divmod(matrix.astype(np.int64), 2**PIECE_BITS)
    return np.asarray(_folded(high, limbs) * 2**PIECE_BITS + _folded(low, limbs))


def _joined(limbs: Array) -> Array:
    places = np.array([1 << LIMB_BITS * at for at in range(LIMBS)], object)
    return np.asarray(limbs.astype(np.int64).astype(object) @ places)
