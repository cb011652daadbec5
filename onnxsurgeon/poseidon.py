"""The Poseidon hash on three field elements, with circomlib's parameters, and the digests of a record.

The parameters are derived as the paper specifies (Grassi et al., USENIX Security 2021, appendix F), so no table of
them is stored. `compiler/constraints/digests.py` writes the same computation as gates.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnxsurgeon.field import FIELD, PACKED_BITS

WIDTH = 3  # The state holds one element of capacity, and then two that absorb the input.
FULL_ROUNDS = 8  # Half come first and half last. They raise every element to the fifth power.
PARTIAL_ROUNDS = 57  # These raise only the first element.
ROUNDS = FULL_ROUNDS + PARTIAL_ROUNDS
# One digest covers at most this many packed elements, so that its gates fit into even a small part.
CHUNK_ELEMENTS = 15


class Parameters(NamedTuple):
    """The constants that each round adds, and the matrix by which each round mixes the state."""

    round_constants: list[list[int]]
    matrix: list[list[int]]


@functools.cache
def parameters() -> Parameters:
    """Draw the round constants from the Grain generator, and then the points of a Cauchy matrix."""
    bits, length = _grain(), FIELD.bit_length()
    numbers = (int("".join(map(str, itertools.islice(bits, length))), 2) for _ in itertools.count())
    elements = (number for number in numbers if number < FIELD)
    round_constants = [list(itertools.islice(elements, WIDTH)) for _ in range(ROUNDS)]
    xs, ys = (list(itertools.islice(numbers, WIDTH)) for _ in range(2))
    return Parameters(round_constants, [[pow(x + y, -1, FIELD) for y in ys] for x in xs])


def raised_in(round_number: int) -> int:
    """Return how many elements, from the first on, this round raises to the fifth power."""
    return 1 if 0 <= round_number - FULL_ROUNDS // 2 < PARTIAL_ROUNDS else WIDTH


def permute(state: Sequence[int]) -> list[int]:
    """Apply the Poseidon permutation."""
    round_constants, matrix = parameters()
    for number, addends in enumerate(round_constants):
        state = [x + addend for x, addend in zip(state, addends, strict=True)]
        state = [pow(x, 5, FIELD) if at < raised_in(number) else x for at, x in enumerate(state)]
        state = [sum(x * weight for x, weight in zip(state, row)) % FIELD for row in matrix]
    return list(state)


def sponge(elements: Sequence[int]) -> int:
    """Absorb the elements two at a time, with a 0 after an odd one, and return the first element of the state.

    For two elements, this is circomlib's Poseidon(2). The length is not hashed, so the caller must fix it.
    """
    state = [0] * WIDTH
    for first, second in itertools.zip_longest(elements[::2], elements[1::2], fillvalue=0):
        state = permute([state[0], state[1] + first, state[2] + second])
    return state[0]


def chunks(count: int, lane_bits: int) -> list[range]:
    """Cut `count` integers into the runs that each get a digest."""
    step = CHUNK_ELEMENTS * (PACKED_BITS // lane_bits)
    return [range(first, min(first + step, count)) for first in range(0, count, step)]


def digest(integers: Sequence[int], lane_bits: int, blinder: int) -> int:
    """Hash a random blinder and one chunk of signed integers, which are packed side by side into elements."""
    lanes = PACKED_BITS // lane_bits
    groups = (integers[first : first + lanes] for first in range(0, len(integers), lanes))
    return sponge([blinder, *(sum(x << at * lane_bits for at, x in enumerate(group)) for group in groups)])


def _grain() -> Iterator[int]:
    """Yield the bits of the self-shrinking Grain generator, whose first state spells the parameters."""
    sizes = f"{FIELD.bit_length():012b}{WIDTH:012b}{FULL_ROUNDS:010b}{PARTIAL_ROUNDS:010b}"
    bits = [int(bit) for bit in "01" + "0000" + sizes + "1" * 30]  # a prime field, and a power as the S-box

    def step() -> int:
        bits.append(bits[-18] ^ bits[-29] ^ bits[-42] ^ bits[-57] ^ bits[-67] ^ bits[-80])
        return bits[-1]

    for _ in range(160):
        step()
    while True:
        is_kept, bit = step(), step()
        if is_kept:
            yield bit
