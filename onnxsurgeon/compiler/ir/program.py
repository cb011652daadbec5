"""The data types of the integer program.

A program says what a circuit computes, as a list of operations on whole tensors of integers. It does not say how the
circuit checks them. For each input, a program either gives one exact result or refuses the input.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import numpy.typing as npt

from onnxsurgeon.encoding import LIMIT, Encoding

if TYPE_CHECKING:
    from onnxsurgeon.compiler.ir.operations import Op

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
# A selection of a tensor's elements. For each axis, it lists the positions that are kept, in rising order.
Box = tuple[Array, ...]

# The operations that compute nothing: they only name integers that already exist.
FREE: tuple["Op", ...] = ("constant", "take")


class TooWide(Exception):
    """A result might not fit into the interpreter's integers. The caller can round an operand and try again."""


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """One operation, and the tensor of integers that it yields. Two tensors are equal only if they are one object."""

    op: "Op"
    operands: tuple["Tensor", ...]
    shape: Shape
    # For every input that the program accepts, each element lies between `low` and `high`, both included.
    low: int
    high: int
    origin: str = ""  # the model's node or input that it comes from, for messages
    data: Array | None = None  # the elements of a constant, or the positions of a take
    shift: int = 0  # a number of bits, for `shift`, `linear` and `sums`
    encoding: Encoding | None = None  # what the integers stand for, so that a refusal can quote real numbers
    # On a constant that tells nothing of secret weights, so that proofs need not hide it.
    is_public: bool = False
    # On a product that a circuit checks by a random combination, and does not compute.
    is_challenged: bool = False
    # Its gadget is laid out for at least so many bits: those that a `shift` rounds off, or those of a `linear`'s lane.
    # That changes no result, and lets it be wired like another layer that needs them.
    least_bits: int = 0

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def peak(self) -> int:
        """The largest magnitude that the bounds allow."""
        return max(-self.low, self.high)

    @property
    def width(self) -> int:
        """The number of bits needed to tell apart all values within the bounds."""
        return (self.high - self.low).bit_length()

    @property
    def stored(self) -> Array:
        """The data as it is kept, in the shortest signed type that holds it. Arithmetic in that type can overflow."""
        assert self.data is not None
        return self.data

    @property
    def elements(self) -> Array:
        """The data as int64."""
        return self.stored.astype(np.int64, copy=False)

    @property
    def gain(self) -> int:
        """For a matrix of weights, the largest sum of magnitudes in a column."""
        if self not in _GAINS:
            _GAINS[self] = math.ceil(float(np.abs(self.stored).sum(0, dtype=np.float64).max()))
        return _GAINS[self]


_GAINS = WeakKeyDictionary[Tensor, int]()  # Every run of a layer needs its gain, which reads all weights.


@dataclass(frozen=True)
class Program:
    """Tensors in an order in which each comes after its operands. One that no output reads can still refuse an input."""

    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    # The integers that a proof commits to, as vectors, by the bits that each integer takes when they are packed.
    record: dict[int, Tensor] = field(default_factory=dict, kw_only=True)

    @property
    def results(self) -> list[Tensor]:
        """All that a proof is about: the outputs, and then the record."""
        return [*self.outputs, *self.record.values()]

    def changed(self, fields_of: Callable[[Tensor], dict[str, Any]]) -> "Program":
        """Return a copy in which each tensor has the fields that the function gives for it."""
        new: dict[Tensor, Tensor] = {}
        for old in self.tensors:
            new[old] = replace(old, operands=tuple(new[x] for x in old.operands), **fields_of(old))
        inputs, outputs = ([new[x] for x in tensors] for tensors in (self.inputs, self.outputs))
        record = {bits: new[x] for bits, x in self.record.items()}
        return Program(list(new.values()), inputs, outputs, record=record)


def sources(tensor: Tensor) -> list[Tensor]:
    """Return the computed tensors that hold this tensor's elements: itself, those behind a take, or none for a constant."""
    return [x for x in (tensor.operands if tensor.op == "take" else [tensor]) if x.op not in FREE]


def reads(tensor: Tensor) -> list[Tensor]:
    """Return the computed tensors that this tensor's operands come from, each once."""
    return list(dict.fromkeys(source for x in tensor.operands for source in sources(x)))


def require_fit(peak: int) -> None:
    """Raise TooWide unless integers of this magnitude are allowed in a program."""
    if peak >= LIMIT:
        raise TooWide("a value might not fit into 62 bits")


def linear_peak(x: Tensor, weights: Tensor, bias: Tensor) -> int:
    """Return a bound on the magnitude of x @ weights + bias, and of every partial sum on the way."""
    return x.peak * weights.gain + bias.peak


def numbered(shape: Shape, first: int = 0) -> Array:
    """Return an array of this shape that counts up from `first`, in row-major order."""
    return np.arange(first, first + math.prod(shape)).reshape(shape)


def compact(array: Array) -> Array:
    """Return the smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    while array.ndim and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    return array
