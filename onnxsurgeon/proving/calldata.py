"""A proof of one part as a call of the contract's `verify`, in the ABI's encoding."""

from onnxsurgeon.proving.formats import PartProof

SELECTOR = bytes.fromhex("9649daae")  # of verify(bytes,uint256[])
WORD = 32


def encoded(part: PartProof) -> bytes:
    (elements,) = part.instances
    proof = len(part.proof).to_bytes(WORD) + bytes(part.proof) + bytes(-len(part.proof) % WORD)
    instances = len(elements).to_bytes(WORD) + b"".join(bytes.fromhex(element)[::-1] for element in elements)
    offsets = (2 * WORD).to_bytes(WORD) + (2 * WORD + len(proof)).to_bytes(WORD)
    return SELECTOR + offsets + proof + instances
