"""Encodes a proof of one part as a call of the contract's `verify`, by Ethereum's ABI."""

from onnxsurgeon.proving.formats import PartProof

SELECTOR = bytes.fromhex("9649daae")  # the first four bytes of the Keccak hash of verify(bytes,uint256[])
WORD = 32  # bytes


def encoded(part: PartProof) -> bytes:
    """Return the call's bytes. ezkl writes a field element with its lowest byte first, and the ABI with its highest."""
    (elements,) = part.instances
    proof = len(part.proof).to_bytes(WORD) + bytes(part.proof) + bytes(-len(part.proof) % WORD)
    instances = len(elements).to_bytes(WORD) + b"".join(bytes.fromhex(element)[::-1] for element in elements)
    offsets = (2 * WORD).to_bytes(WORD) + (2 * WORD + len(proof)).to_bytes(WORD)
    return SELECTOR + offsets + proof + instances
