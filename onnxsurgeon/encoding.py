"""How a circuit's integers stand for a model's numbers.

Both the compiler and the verifier need this, and the verifier may not import the compiler.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from onnxsurgeon.ordinals import Array, floats_at, ordinals

# Every integer of a program is smaller than this in magnitude, so that the interpreter can work in int64.
LIMIT = 2**62

# The low bits that are dropped from a float's ordinal, so that the difference of two ordinals stays below LIMIT.
DROPPED_BITS = {"float32": 0, "float64": 4}


@dataclass(frozen=True, eq=False)
class Encoding:
    """The meaning of a tensor's integers: number = (integer - zero) * scale.

    The scale and the zero point both broadcast to the tensor's shape. If `order_of` names a float type, they are not
    used, and an integer is the number's ordinal: its place in the order of all floats of that type.
    """

    scale: Array
    zero: Array
    order_of: str = ""

    @classmethod
    def by_order(cls, kind: npt.DTypeLike) -> "Encoding":
        """Return the encoding of floats of this type as ordinals, which compare exactly as the floats do."""
        return cls(np.array(1.0), np.array(0), np.dtype(kind).name)

    @property
    def missing(self) -> int:
        """What is added to an ordinal whose value is missing. It exceeds the difference of any two ordinals."""
        return int(2 ** (8 * np.dtype(self.order_of).itemsize - DROPPED_BITS[self.order_of]))

    def encode(self, numbers: Array) -> Array:
        """Return the nearest integers. A huge number is clipped near LIMIT, where a range check will refuse it."""
        if self.order_of:  # an ordinal that loses bits becomes odd, and so equals none that is exact
            places, dropped = ordinals(numbers.astype(self.order_of)), DROPPED_BITS[self.order_of]
            return np.asarray(np.sign(places) * (np.abs(places) >> dropped | (places % 2**dropped != 0)))
        if numbers.dtype.kind != "f":
            return np.asarray(np.minimum(numbers, LIMIT) if numbers.dtype == np.uint64 else numbers, np.int64)
        with np.errstate(over="ignore"):
            steps = np.clip(np.rint(numbers.astype(np.float64) / self.scale), -LIMIT, LIMIT)
        return np.asarray(steps.astype(np.int64) + self.zero)

    def decode(self, integers: Array, kind: npt.DTypeLike = np.float64) -> Array:
        """Return the numbers that the integers stand for, in the given type."""
        if self.order_of:
            is_missing = np.abs(integers) >= self.missing // 2
            numbers = floats_at(
                np.where(is_missing, 0, integers) << DROPPED_BITS[self.order_of], self.order_of
            )
            return np.asarray(np.where(is_missing, np.nan, numbers), kind)
        # Whole numbers stand for themselves, and may be larger than a double holds exactly.
        if np.dtype(kind).kind != "f":
            return np.asarray(integers, kind)
        with np.errstate(over="ignore"):
            return np.asarray((integers - self.zero) * self.scale, kind)


WHOLE_NUMBERS = Encoding(np.array(1.0), np.array(0))
