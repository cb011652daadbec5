"""Encodes a proof of one part as a call of the contract that `solidity.py` writes, by Ethereum's ABI."""

from onnxsurgeon.proving.formats import Key, Proof

# The first four bytes of the Keccak hash of each function's signature.
VERIFY = bytes.fromhex("9649daae")  # verify(bytes,uint256[])
VERIFY_IN_CONTEXT = bytes.fromhex("a7cb8aad")  # verifyInContext(bytes,uint256[],uint256)
WORD = 32  # bytes


def encoded(proof: Proof, key: Key) -> bytes:
    """Return a call of `verifyInContext` if the proof has a context or a commitment, and otherwise of `verify`.

    The Schnorr proof of the weights follows ezkl's bytes. ezkl writes a field element with its lowest byte first,
    and the ABI with its highest.
    """
    (part,), (listed,) = proof.parts, key.parts
    content = bytes(part.proof)
    if proof.weights:
        content += proof.weights.nonce + b"".join(proof.weights.responses)
    values = [bytes.fromhex(element)[::-1] for element in part.instances[0]]
    if proof.context is None and not listed.digests:
        return VERIFY + _arguments(content, values, b"")
    return VERIFY_IN_CONTEXT + _arguments(content, values, values[listed.zeros])


def _arguments(content: bytes, values: list[bytes], context: bytes) -> bytes:
    """Lay out the offsets of the two lists, then the context if there is one, and then the lists."""
    proof = len(content).to_bytes(WORD) + content + bytes(-len(content) % WORD)
    instances = len(values).to_bytes(WORD) + b"".join(values)
    start = 2 * WORD + len(context)
    return start.to_bytes(WORD) + (start + len(proof)).to_bytes(WORD) + context + proof + instances
