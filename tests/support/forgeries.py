"""The input that the tests of proofs use, and ways to edit a proof and have it rejected."""

from circuits import rows
from helpers import refusal

import onnxsurgeon
from onnxsurgeon import Rejected
from onnxsurgeon.proving.formats import Key, read

X = rows(1, seed=7)


def rejection(proof, key):
    return refusal(Rejected, onnxsurgeon.verify, proof, key, trial_srs=True)


def for_key(proof, key):
    """A forger mends the digest, which is only there to explain a mix-up."""
    return proof | {"model": read(key, Key).digest}


def with_part(proof, /, **changes):
    return proof | {"parts": [proof["parts"][0] | changes]}
