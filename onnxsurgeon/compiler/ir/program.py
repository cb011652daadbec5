"""The integer program: what a circuit computes, in whole tensors and without its hints.

Every tensor has bounds that hold for any input that the program accepts. They follow from the operands' bounds,
except for the operations in `CHECKED`, where an input that breaks them is refused.
"""

import hashlib
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from onnxsurgeon.encoding import LIMIT, Encoding

Array = npt.NDArray[Any]
Shape = tuple[int, ...]
Box = tuple[Array, ...]  # some positions on each axis of a tensor, in rising order
Op = Literal[
    "input",
    "constant",
    "take",  # the elements at `data`, counting through the flattened operands
    "add",
    "sub",
    "mul",
    "sum",  # over the last axis, which stays
    "maximum",  # likewise
    "matmul",
    "linear",  # (x @ weights + bias) >> shift, with constant weights and bias
    "sums",  # x @ weights + bias, which a part packs in lanes of `shift` bits. Only a shift reads them
    "lookup",  # table[index]; an index outside the table is refused
    "shift",  # x >> shift
    "quotient",  # a // b; a divisor below 1 is refused
    "root",  # the whole part of the square root; a negative number is refused
    "within",  # x itself
]
CHECKED: tuple[Op, ...] = ("input", "linear", "shift", "quotient", "within")
FREE: tuple[Op, ...] = ("constant", "take")  # which take no gates


class TooWide(Exception):
    """A result may not fit the simulator's integers."""


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    op: Op
    operands: tuple["Tensor", ...]
    shape: Shape
    low: int
    high: int
    origin: str = ""  # the model's node or input
    data: Array | None = None
    shift: int = 0
    encoding: Encoding | None = None  # of a checked tensor, to say in the model's terms what left its range

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)

    @property
    def width(self) -> int:
        """The bits that tell its values apart."""
        return (self.high - self.low).bit_length()

    @property
    def stored(self) -> Array:
        """In the shortest type that holds them and their negatives."""
        assert self.data is not None
        return self.data

    @property
    def elements(self) -> Array:
        return self.stored.astype(np.int64, copy=False)


@dataclass(frozen=True)
class Program:
    tensors: list[Tensor]  # each after its operands
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass
class ProgramBuilder:
    """Makes tensors, each once. Steps that change nothing are left out, and those on constants are folded."""

    origin: str = ""
    _made: dict[Hashable, Tensor] = field(default_factory=dict)

    def program(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], checks: Iterable[Tensor]
    ) -> Program:
        """`checks` are kept for what they refuse, although no output may read them."""
        live = {*inputs, *outputs, *checks}
        for tensor in reversed(self._made.values()):
            if tensor in live:
                live.update(tensor.operands)
        return Program([x for x in self._made.values() if x in live], list(inputs), list(outputs))

    def make(
        self, op: Op, operands: Sequence[Tensor], shape: Shape, low: int, high: int, **more: Any
    ) -> Tensor:
        _require_fit(max(-low, high))
        return self.adopt(Tensor(op, tuple(operands), shape, low, high, self.origin, **more))

    def adopt(self, x: Tensor) -> Tensor:
        content = None if x.data is None else hashlib.sha256(x.data.tobytes()).digest()
        name = x.origin if x.op == "input" else None
        return self._made.setdefault((x.op, x.operands, x.shape, x.low, x.high, x.shift, content, name), x)

    def append(self, x: Tensor) -> Tensor:
        """Even if its like has been made."""
        return self._made.setdefault(x, x)

    def input(self, shape: Shape, low: int, high: int, encoding: Encoding) -> Tensor:
        return self.make("input", [], shape, low, high, encoding=encoding)

    def constant(self, numbers: Array | int) -> Tensor:
        """The numbers must be whole."""
        elements = np.asarray(numbers)
        low, high = int(elements.min()), int(elements.max())
        _require_fit(max(-low, high))
        return self.make("constant", [], elements.shape, low, high, data=_packed(elements, max(-low, high)))

    def take(self, sources: Sequence[Tensor], positions: Array) -> Tensor:
        """It reads no other take, and no source of which it needs nothing."""
        origins = list(dict.fromkeys(y for x in sources for y in (x.operands if x.op == "take" else [x])))
        if list(sources) != origins:
            numbers = dict(zip(origins, _numbered_in_turn(origins)))
            positions = np.concatenate([_numbers_of(x, numbers).ravel() for x in sources])[positions]
        starts = np.cumsum([0, *(x.size for x in origins)])
        owners = np.searchsorted(starts, positions, "right") - 1
        used = np.flatnonzero(np.bincount(np.ravel(owners)))
        sources, moves = [origins[at] for at in used], np.zeros(len(origins), np.int64)
        moves[used] = np.cumsum([0, *(x.size for x in sources[:-1])]) - starts[used]
        positions = np.asarray(positions + moves[owners])
        if all(x.op == "constant" for x in sources):
            return self.constant(np.concatenate([x.elements.ravel() for x in sources])[positions])
        if len(sources) == 1 and np.array_equal(positions, numbered(sources[0].shape)):
            return sources[0]
        low, high = min(x.low for x in sources), max(x.high for x in sources)
        data = _packed(positions, sum(x.size for x in sources))
        return self.make("take", sources, data.shape, low, high, data=data)

    def join(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        return self.take(pieces, np.concatenate(_numbered_in_turn(pieces), axis))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if shape == x.shape else self.take([x], numbered(x.shape).reshape(shape))

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        return x if shape == x.shape else self.take([x], np.broadcast_to(numbered(x.shape), shape))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        if _holds_only(a, 0) or _holds_only(b, 0):
            return self.expand(b if _holds_only(a, 0) else a, _joint(a, b))
        return self._pair("add", a, b, a.low + b.low, a.high + b.high)

    def sub(self, a: Tensor, b: Tensor, bounds: tuple[int, int] | None = None) -> Tensor:
        """`bounds` are for a caller who knows how the two are related."""
        if _holds_only(b, 0):
            return self.expand(a, _joint(a, b))
        return self._pair("sub", a, b, *(bounds or (a.low - b.high, a.high - b.low)))

    def mul(self, a: Tensor, b: Tensor, bounds: tuple[int, int] | None = None) -> Tensor:
        if _holds_only(a, 0) or _holds_only(b, 0):
            return self.expand(self.constant(0), _joint(a, b))
        if _holds_only(a, 1) or _holds_only(b, 1):
            return self.expand(b if _holds_only(a, 1) else a, _joint(a, b))
        low, high = bounds or _corners(a, b)
        return self._pair("mul", a, b, max(low, 0) if a is b else low, high)

    def known(self, x: Tensor, low: int, high: int) -> Tensor:
        """With tighter bounds, which the caller knows to hold."""
        if x.op not in ARITHMETIC or (low <= x.low and x.high <= high):
            return x
        return self.adopt(replace(x, low=max(low, x.low), high=min(high, x.high)))

    def plus(self, x: Tensor, addend: Array | int) -> Tensor:
        if x.op == "add" and x.operands[1].op == "constant":  # one addition does for both
            both = self.add(x.operands[1], constant := self.constant(compact(np.asarray(addend))))
            return self.known(self.add(x.operands[0], both), x.low + constant.low, x.high + constant.high)
        return self.add(x, self.constant(compact(np.asarray(addend))))

    def times(self, x: Tensor, factor: Array | int) -> Tensor:
        return self.mul(x, self.constant(compact(np.asarray(factor))))

    def sum(self, x: Tensor) -> Tensor:
        if x.op == "constant":
            return self.constant(x.elements.sum(-1, keepdims=True))
        count = x.shape[-1]
        return x if count == 1 else self.make("sum", [x], (*x.shape[:-1], 1), count * x.low, count * x.high)

    def maximum(self, x: Tensor) -> Tensor:
        return x if x.shape[-1] == 1 else self.make("maximum", [x], (*x.shape[:-1], 1), x.low, x.high)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        (low, high), terms = _corners(a, b), a.shape[-1]
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return self.make("matmul", [a, b], shape, terms * low, terms * high)

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor, shift: int, width: int, **more: Any) -> Tensor:
        _require_fit(linear_peak(x, weights, bias))
        shape = x.shape[0], weights.shape[1]
        return self.make("linear", [x, weights, bias], shape, 0, 2**width - 1, shift=shift, **more)

    def sums(self, x: Tensor, weights: Tensor, bias: Tensor, lane_bits: int) -> Tensor:
        peak = linear_peak(x, weights, bias)
        return self.make(
            "sums", [x, weights, bias], (x.shape[0], weights.shape[1]), -peak, peak, shift=lane_bits
        )

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        if index.op == "constant" and 0 <= index.low <= index.high < table.shape[0]:
            return self.take([table], numbered(table.shape)[index.elements])
        return self.make("lookup", [table, index], index.shape + table.shape[1:], table.low, table.high)

    def shift(self, x: Tensor, bits: int, width: int, **more: Any) -> Tensor:
        return self.make("shift", [x], x.shape, 0, 2**width - 1, shift=bits, **more)

    def floor(self, x: Tensor, bits: int) -> Tensor:
        """x >> bits, for every x."""
        least, most = x.low >> bits, x.high >> bits
        if bits == 0 or least == most:
            return x if bits == 0 else self.expand(self.constant(least), x.shape)
        raised = self.shift(self.plus(x, -least << bits), bits, (most - least).bit_length())
        return self.plus(raised, least)

    def is_not_negative(self, x: Tensor) -> Tensor:
        if x.low >= 0 or x.high < 0:
            return self.expand(self.constant(1 if x.low >= 0 else 0), x.shape)
        bits = max(-x.low - 1, x.high).bit_length()
        return self.shift(self.plus(x, 2**bits), bits, 1) if bits else self.plus(x, 1)

    def quotient(self, a: Tensor, b: Tensor, width: int, **more: Any) -> Tensor:
        return self.make("quotient", [a, b], _joint(a, b), 0, 2**width - 1, **more)

    def root(self, x: Tensor) -> Tensor:
        return self.make("root", [x], x.shape, 0, math.isqrt(max(x.high, 0)))

    def within(self, x: Tensor, low: int, high: int, **more: Any) -> Tensor:
        return self.make("within", [x], x.shape, low, high, **more)

    def _pair(self, op: Op, a: Tensor, b: Tensor, low: int, high: int) -> Tensor:
        if a.op == b.op == "constant":
            _require_fit(max(-low, high))
            return self.constant(ARITHMETIC[op](a.elements, b.elements))
        return self.make(op, [a, b], _joint(a, b), low, high)


ARITHMETIC: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def sources(tensor: Tensor) -> list[Tensor]:
    """The computed tensors that its elements come from."""
    return [x for x in (tensor.operands if tensor.op == "take" else [tensor]) if x.op not in FREE]


def reads(tensor: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(source for x in tensor.operands for source in sources(x)))


def linear_peak(x: Tensor, weights: Tensor, bias: Tensor) -> int:
    """A bound on the sum before it is shifted."""
    return x.peak * math.ceil(float(np.abs(weights.stored).sum(0, dtype=np.float64).max())) + bias.peak


def numbered(shape: Shape, first: int = 0) -> Array:
    return np.arange(first, first + math.prod(shape)).reshape(shape)


def compact(array: Array) -> Array:
    """With size 1 on each axis along which it does not vary, and no such axes in front."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    while array.ndim and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    return array


def _numbered_in_turn(tensors: Sequence[Tensor]) -> list[Array]:
    return list(map(numbered, (x.shape for x in tensors), accumulate((x.size for x in tensors), initial=0)))


def _numbers_of(x: Tensor, numbers: dict[Tensor, Array]) -> Array:
    if x.op != "take":
        return numbers[x]
    return np.asarray(np.concatenate([numbers[source].ravel() for source in x.operands])[x.elements])


def _packed(elements: Array, peak: int) -> Array:
    return np.array(elements, np.min_scalar_type(-peak - 1), order="C")


def _require_fit(peak: int) -> None:
    if peak >= LIMIT:
        raise TooWide


def _holds_only(x: Tensor, number: int) -> bool:
    return x.op == "constant" and x.low == x.high == number


def _joint(a: Tensor, b: Tensor) -> Shape:
    return np.broadcast_shapes(a.shape, b.shape)


def _corners(a: Tensor, b: Tensor) -> tuple[int, int]:
    products = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
    return min(products), max(products)
