"""The prime field in which circuits compute, and how ezkl writes its elements."""

import hashlib

# The order of the BN254 curve's group, which is the size of its scalar field.
FIELD = 21888242871839275222246405745257275088548364400416034343698204186575808495617
ELEMENT_BYTES = 32
PACKED_BITS = 252  # a number of so many bits, of either sign, lies within half of the field


def signed(integer: int) -> int:
    """Return the integer nearest to 0 that is the same field element."""
    return (integer + FIELD // 2) % FIELD - FIELD // 2


def derived_elements(seed: bytes, count: int) -> list[int]:
    """Expand a seed into field elements with SHAKE-256. Each takes twice its length, which leaves no measurable bias."""
    stream = hashlib.shake_256(seed).digest(2 * ELEMENT_BYTES * count)
    starts = range(0, len(stream), 2 * ELEMENT_BYTES)
    return [int.from_bytes(stream[at : at + 2 * ELEMENT_BYTES]) % FIELD for at in starts]


def to_element(integer: int) -> bytes:
    """Encode an integer as a field element, with the lowest byte first. A negative x becomes FIELD + x."""
    return (int(integer) % FIELD).to_bytes(ELEMENT_BYTES, "little")


def from_element(element: bytes) -> int:
    """Decode a field element, taking the upper half of the field for the negative numbers.

    Bytes that spell FIELD or more are no canonical element. They are not reduced, so a range check refuses them.
    """
    number = int.from_bytes(element, "little")
    return number - FIELD if FIELD // 2 < number < FIELD else number
