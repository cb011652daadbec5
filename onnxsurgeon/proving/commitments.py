"""What ties a proof to the world outside the model: its context, and its commitment to a record.

The commitment is the SHA-256 of the record's layout and of a Poseidon digest for each chunk of its integers. Each
digest has a random blinder, and the *opening* is the secret seed from which those are derived.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence

from onnxsurgeon import limits, poseidon
from onnxsurgeon.errors import BadInput
from onnxsurgeon.field import ELEMENT_BYTES, FIELD, derived_elements
from onnxsurgeon.proving.formats import OPENING_VERSION, Opening

SEED_BYTES = 32
# A record's integers, by the bits that each takes when they are packed.
RecordIntegers = Mapping[int, Sequence[int]]


def blinders(seed: str, count: int) -> list[int]:
    """Return the blinders of a record's chunks, from the seed of its opening."""
    return derived_elements(bytes.fromhex(seed), count)


def opens(opening: Opening, layout: bytes, integers: RecordIntegers) -> bool:
    """Tell whether the opening's commitment is one to this record."""
    return _opening(layout, integers, opening.seed) == opening


def commit(layout: bytes, integers: RecordIntegers) -> Opening:
    """Commit to a record with a fresh seed."""
    return _opening(layout, integers, secrets.token_hex(SEED_BYTES))


def commitment_to(layout: bytes, digests: Iterable[int]) -> str:
    """Return the commitment that these digests make up."""
    return hashlib.sha256(layout + b"".join(x.to_bytes(ELEMENT_BYTES) for x in digests)).hexdigest()


def context_hash(context: str | None) -> int:
    """Return the field element that every part publishes for this context. It is 0 for none."""
    return 0 if context is None else int.from_bytes(hashlib.sha256(context.encode()).digest()) % FIELD


def require_context(context: str | None) -> None:
    """Refuse a context that no proof can have. An empty one is most likely a variable that was not set."""
    if context is None:
        return
    if not isinstance(context, str) or not 0 < len(context) <= limits.CONTEXT_CHARACTERS:
        advice = f"Give a text of 1 to {limits.CONTEXT_CHARACTERS:,} characters, such as a request's number."
        raise BadInput("the context is empty, too long, or no text.", advice)
    if context.encode(errors="replace").decode() != context:
        raise BadInput("the context is not valid Unicode.", "Give it as text in UTF-8.")


def _opening(layout: bytes, integers: RecordIntegers, seed: str) -> Opening:
    chunks = [
        (own[run.start : run.stop], lane_bits)
        for lane_bits, own in integers.items()
        for run in poseidon.chunks(len(own), lane_bits)
    ]
    digests = (
        poseidon.digest(*chunk, blinder) for chunk, blinder in zip(chunks, blinders(seed, len(chunks)))
    )
    return Opening(OPENING_VERSION, commitment_to(layout, digests), seed)
