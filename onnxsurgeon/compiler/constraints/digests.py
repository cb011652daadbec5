"""The gadget that hashes a record with Poseidon, so that a proof can show which record the model ran on.

It computes `onnxsurgeon.poseidon.digest`. All of its gates but the packing depend on a blinder, so they compute
in the field and need no range checks.
"""

from collections.abc import Iterator

import numpy as np

from onnxsurgeon import poseidon
from onnxsurgeon.compiler.constraints.gadgets import Gadgets
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.field import PACKED_BITS, signed

# After this many rounds the state is passed on as a copy, for which no gate waits. All such stretches of all
# permutations then share their ONNX operators, and the part stays shallow however long the record is.
ROUNDS_PER_COPY = 5


def digests(gadgets: Gadgets, chunks: Array, lane_bits: int) -> Array:
    """Return the digest of each row of cells, with a blinder that the prover supplies.

    The prover has no other choice, since each copy is held equal to its original. Different rows give different
    packed elements if every cell fits into a signed lane, which the caller must have the checker establish.
    """
    count = len(chunks)
    zeros = np.broadcast_to(gadgets.zero, (count, 1))
    message = np.hstack([gadgets.gate("blinder", [], (count, 1)), *_packed(gadgets, chunks, lane_bits)])
    message = np.hstack([message, zeros]) if message.shape[1] % 2 else message
    round_constants, matrix = (
        gadgets.constant(np.array([list(map(signed, row)) for row in rows], object))
        for rows in poseidon.parameters()
    )
    state = np.hstack([zeros, message[:, :2]])
    for first in range(0, message.shape[1], 2):
        if first:
            state = np.hstack(
                [state[:, :1], gadgets.pair("add", state[:, 1:], message[:, first : first + 2])]
            )
        state = _permuted(gadgets, state, round_constants, matrix)
    return state[:, 0]


def _packed(gadgets: Gadgets, chunks: Array, lane_bits: int) -> Iterator[Array]:
    lanes = PACKED_BITS // lane_bits
    places = gadgets.numbers(*(2 ** (lane * lane_bits) for lane in range(lanes)))
    for first in range(0, chunks.shape[1], lanes):
        group = chunks[:, None, first : first + lanes]
        yield gadgets.reduce("dot", group, places[: group.shape[-1]])


def _permuted(gadgets: Gadgets, state: Array, round_constants: Array, matrix: Array) -> Array:
    for number, addends in enumerate(round_constants):
        state = gadgets.pair("add", state, addends)
        raised, kept = np.hsplit(state, [poseidon.raised_in(number)])
        square = gadgets.pair("mul", raised, raised)
        fifth = gadgets.pair("mul", gadgets.pair("mul", square, square), raised)
        state = gadgets.reduce("dot", np.hstack([fifth, kept])[:, None], matrix)
        if (number + 1) % ROUNDS_PER_COPY == 0:
            state = gadgets.copy(state)
    return state
