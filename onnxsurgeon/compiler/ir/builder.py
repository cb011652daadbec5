"""Builds an integer program, and simplifies it on the way."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np

from onnxsurgeon.compiler.ir.operations import Bounds, Op, rules_of
from onnxsurgeon.compiler.ir.program import Array, Program, Shape, Tensor, compact, numbered, require_fit
from onnxsurgeon.compiler.ir.verifier import verify
from onnxsurgeon.encoding import Encoding

# The operations that are folded if both operands are constants, and whose bounds a caller may assert.
ARITHMETIC: dict[Op, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
# A row cannot be cut between parts, so the maximum of a longer one than this is that of its pieces' maxima.
LONGEST_MAXIMUM, MAXIMUM_PIECE = 2048, 256


@dataclass
class ProgramBuilder:
    """Collects the tensors of one program.

    It makes equal tensors only once, leaves out steps that change nothing, and folds arithmetic on constants. So a
    method may return a tensor of another operation than its name says. Any method raises TooWide if its result might
    not fit. `**more` stands for further fields of the new tensor, such as its encoding.
    """

    origin: str = ""  # given to every new tensor
    is_public: bool = False  # whether all new constants are
    # Whether only tensors of one origin are made once. Chance cannot then wire two layers of a model differently.
    keeps_origins_apart: bool = False
    _made: dict[Hashable, Tensor] = field(default_factory=dict)

    def program(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        checks: Iterable[Tensor],
        record: Mapping[int, Tensor] | None = None,
    ) -> Program:
        """Return the verified program, without dead tensors. `checks` are kept for the inputs that they refuse."""
        record = dict(record or {})
        live = {*inputs, *outputs, *checks, *record.values()}
        for tensor in reversed(self._made.values()):
            if tensor in live:
                live.update(tensor.operands)
        tensors = [x for x in self._made.values() if x in live]
        return verify(Program(tensors, list(inputs), list(outputs), record=record))

    def apply(self, op: Op, operands: Sequence[Tensor], **more: Any) -> Tensor:
        """Add any operation as it is, with the shape and bounds that its rules give. A checked one needs its `high`."""
        return self.adopt(self._inferred(op, operands, **more))

    def make(
        self, op: Op, operands: Sequence[Tensor], shape: Shape, low: int, high: int, **more: Any
    ) -> Tensor:
        """Add an operation with the given shape and bounds."""
        return self.adopt(Tensor(op, tuple(operands), shape, low, high, self.origin, **more))

    def adopt(self, x: Tensor) -> Tensor:
        """Add a finished tensor, or return an equal one that was added before."""
        require_fit(x.peak)
        content = None if x.data is None else hashlib.sha256(x.data.tobytes()).digest()
        name = x.origin if x.op == "input" or self.keeps_origins_apart else None
        key = x.op, x.operands, x.shape, x.low, x.high, x.shift, content, name, x.is_public
        return self._made.setdefault(key, x)

    def append(self, x: Tensor) -> Tensor:
        """Add a finished tensor without deduplicating it."""
        return self._made.setdefault(x, x)

    def input(self, shape: Shape, low: int, high: int, encoding: Encoding) -> Tensor:
        """Add an input. Inputs are told apart by their origin."""
        return self.make("input", [], shape, low, high, encoding=encoding)

    def constant(self, numbers: Array | int, is_public: bool = False) -> Tensor:
        """Add a constant. Its numbers must be whole, but may be of any type."""
        elements = np.asarray(numbers)
        low, high = int(elements.min()), int(elements.max())
        require_fit(peak := max(-low, high))
        data = _in_shortest_type(elements, peak)
        return self.make(
            "constant", [], elements.shape, low, high, data=data, is_public=is_public or self.is_public
        )

    def shared_constant(self, numbers: Array, is_public: bool) -> Tensor:
        """Add a constant that is made only once even where origins are kept apart, since it is not equal by chance."""
        return (replace(self, origin="") if self.keeps_origins_apart else self).constant(numbers, is_public)

    def take(self, sources: Sequence[Tensor], positions: Array) -> Tensor:
        """Return the elements at these positions, which count through the flattened sources."""
        # Look through any source that is itself a take, so that takes never form chains.
        origins = list(dict.fromkeys(y for x in sources for y in (x.operands if x.op == "take" else [x])))
        if list(sources) != origins:
            numbers = dict(zip(origins, _numbered_in_turn(origins)))
            positions = np.concatenate([_numbers_of(x, numbers).ravel() for x in sources])[positions]
        # Drop the sources that no position falls into, and close the gaps that they leave.
        starts = np.cumsum([0, *(x.size for x in origins)])
        owners = np.searchsorted(starts, positions, "right") - 1
        used = np.flatnonzero(np.bincount(np.ravel(owners)))
        sources = [origins[at] for at in used]
        moves = np.zeros(len(origins), np.int64)
        moves[used] = np.cumsum([0, *(x.size for x in sources[:-1])]) - starts[used]
        positions = np.asarray(positions + moves[owners])
        if all(x.op == "constant" for x in sources):
            elements = np.concatenate([x.elements.ravel() for x in sources])[positions]
            return self.constant(elements, all(x.is_public for x in sources))
        if len(sources) == 1 and np.array_equal(positions, numbered(sources[0].shape)):
            return sources[0]
        return self.apply("take", sources, data=_in_shortest_type(positions, sum(x.size for x in sources)))

    def join(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        """Concatenate the pieces along an axis."""
        return self.take(pieces, np.concatenate(_numbered_in_turn(pieces), axis))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Return x's elements in another shape."""
        return x if shape == x.shape else self.take([x], numbered(x.shape).reshape(shape))

    def expand(self, x: Tensor, shape: Shape) -> Tensor:
        """Broadcast x to a shape."""
        return x if shape == x.shape else self.take([x], np.broadcast_to(numbered(x.shape), shape))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a + b."""
        if _holds_only(a, 0) or _holds_only(b, 0):
            return self.expand(b if _holds_only(a, 0) else a, _joint_shape(a, b))
        return self._arithmetic("add", a, b, None)

    def sub(self, a: Tensor, b: Tensor, bounds: Bounds | None = None) -> Tensor:
        """Return a - b. A caller who knows how the two are related may assert the bounds of the result."""
        if _holds_only(b, 0):
            return self.expand(a, _joint_shape(a, b))
        return self._arithmetic("sub", a, b, bounds)

    def mul(self, a: Tensor, b: Tensor, bounds: Bounds | None = None) -> Tensor:
        """Return a * b. A caller who knows how the two are related may assert the bounds of the result."""
        if _holds_only(a, 0) or _holds_only(b, 0):
            return self.expand(self.constant(0), _joint_shape(a, b))
        if _holds_only(a, 1) or _holds_only(b, 1):
            return self.expand(b if _holds_only(a, 1) else a, _joint_shape(a, b))
        return self._arithmetic("mul", a, b, bounds)

    def known(self, x: Tensor, low: int, high: int) -> Tensor:
        """Assert that x lies within these bounds. Unlike `within`, this refuses nothing and costs nothing."""
        if x.op not in ARITHMETIC or (low <= x.low and x.high <= high):
            return x
        return self.adopt(replace(x, low=max(low, x.low), high=min(high, x.high)))

    def loosened(self, x: Tensor, peak: int) -> Tensor:
        """Widen the bounds of a sum or a product to this magnitude. Tensors with equal bounds get equal gadgets."""
        return self.adopt(replace(x, low=-peak, high=peak)) if x.op in ARITHMETIC and x.peak < peak else x

    def plus(self, x: Tensor, addend: Array | int) -> Tensor:
        """Add constant numbers to x. If x is itself a sum with a constant, one addition does for both."""
        constant = self.constant(compact(np.asarray(addend)))
        if x.op == "add" and x.operands[1].op == "constant":
            both = self.add(x.operands[1], constant)
            return self.known(self.add(x.operands[0], both), x.low + constant.low, x.high + constant.high)
        return self.add(x, constant)

    def times(self, x: Tensor, factor: Array | int) -> Tensor:
        """Multiply x by constant numbers."""
        return self.mul(x, self.constant(compact(np.asarray(factor))))

    def sum(self, x: Tensor) -> Tensor:
        """Return the sum along the last axis, which stays."""
        if x.op == "constant":
            return self.constant(x.elements.sum(-1, keepdims=True))
        return x if x.shape[-1] == 1 else self.apply("sum", [x])

    def maximum(self, x: Tensor) -> Tensor:
        """Return the largest element along the last axis, which stays. A long row is taken in pieces."""
        *rows, length = x.shape
        if length > LONGEST_MAXIMUM:
            # The pieces overlap only in the middle, so that the row's halves, quarters and eighths are wired alike.
            count = 8 * math.ceil(length / MAXIMUM_PIECE / 8)
            width = math.ceil(length / count)
            firsts = np.arange(count) * width
            firsts[count // 2 :] -= count * width - length
            pieces = self.take([x], numbered(x.shape)[..., firsts[:, None] + np.arange(width)])
            return self.maximum(self.reshape(self.maximum(pieces), (*rows, len(firsts))))
        return x if length == 1 else self.apply("maximum", [x])

    def norm(self, x: Tensor) -> Tensor:
        """Return the root of the sum of squares along the last axis, which stays, rounded down."""
        return self.apply("norm", [x])

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Return a @ b."""
        return self.apply("matmul", [a, b])

    def linear(self, x: Tensor, weights: Tensor, bias: Tensor, shift: int, width: int, **more: Any) -> Tensor:
        """Return (x @ weights + bias) >> shift, and refuse a result outside [0, 2^width)."""
        return self.apply("linear", [x, weights, bias], high=2**width - 1, shift=shift, **more)

    def affine(self, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        """Return x @ weights + bias exactly, for public weights."""
        return self.apply("affine", [x, weights, bias], is_challenged=True)

    def sums(self, x: Tensor, weights: Tensor, bias: Tensor, lane_bits: int) -> Tensor:
        """Return x @ weights + bias, to be packed in lanes of so many bits."""
        return self.apply("sums", [x, weights, bias], shift=lane_bits)

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        """Return table[index], and refuse an index outside the table."""
        if index.op == "constant" and 0 <= index.low <= index.high < table.shape[0]:
            return self.take([table], numbered(table.shape)[index.elements])
        return self.apply("lookup", [table, index])

    def shift(self, x: Tensor, bits: int, width: int, **more: Any) -> Tensor:
        """Return x >> bits, and refuse a result outside [0, 2^width)."""
        return self.apply("shift", [x], high=2**width - 1, shift=bits, **more)

    def floor(self, x: Tensor, bits: int) -> Tensor:
        """Return x >> bits, and refuse nothing. x is first raised by a multiple of 2^bits, so that it is not negative."""
        least, most = x.low >> bits, x.high >> bits
        if bits == 0 or least == most:
            return x if bits == 0 else self.expand(self.constant(least), x.shape)
        raised = self.shift(self.plus(x, -least << bits), bits, (most - least).bit_length())
        return self.plus(raised, least)

    def is_not_negative(self, x: Tensor) -> Tensor:
        """Return 1 where x >= 0, and 0 elsewhere. For -2^bits <= x < 2^bits, that is (x + 2^bits) >> bits."""
        if x.low >= 0 or x.high < 0:
            return self.expand(self.constant(1 if x.low >= 0 else 0), x.shape)
        bits = max(-x.low - 1, x.high).bit_length()
        return self.shift(self.plus(x, 2**bits), bits, 1) if bits else self.plus(x, 1)

    def quotient(self, a: Tensor, b: Tensor, width: int, **more: Any) -> Tensor:
        """Return a // b, and refuse a divisor below 1 or a result outside [0, 2^width)."""
        return self.apply("quotient", [a, b], high=2**width - 1, **more)

    def root(self, x: Tensor) -> Tensor:
        """Return the square root, rounded down, and refuse a negative x."""
        return self.apply("root", [x])

    def within(self, x: Tensor, low: int, high: int, **more: Any) -> Tensor:
        """Return x, and refuse an element outside [low, high]."""
        return self.make("within", [x], x.shape, low, high, **more)

    def _inferred(self, op: Op, operands: Sequence[Tensor], high: int = 0, **more: Any) -> Tensor:
        draft = Tensor(op, tuple(operands), (), 0, high, self.origin, **more)
        rules = rules_of(draft)
        shape = rules.shape(draft)
        low, high = rules.bounds(draft)
        return replace(draft, shape=shape, low=low, high=high)

    def _arithmetic(self, op: Op, a: Tensor, b: Tensor, asserted: Bounds | None) -> Tensor:
        y = self._inferred(op, [a, b])
        if asserted:
            y = replace(y, low=asserted[0], high=asserted[1])
        if a.op == b.op == "constant":
            require_fit(y.peak)
            return self.constant(ARITHMETIC[op](a.elements, b.elements))
        return self.adopt(y)


def _numbered_in_turn(tensors: Sequence[Tensor]) -> list[Array]:
    """Number the elements of all the tensors, as the positions of a take count them."""
    return list(map(numbered, (x.shape for x in tensors), accumulate((x.size for x in tensors), initial=0)))


def _numbers_of(x: Tensor, numbers: dict[Tensor, Array]) -> Array:
    """Return the numbers of x's elements. If x is a take, those are among the numbers of its operands."""
    if x.op != "take":
        return numbers[x]
    return np.asarray(np.concatenate([numbers[source].ravel() for source in x.operands])[x.elements])


def _in_shortest_type(elements: Array, peak: int) -> Array:
    return np.array(elements, np.min_scalar_type(-peak - 1), order="C")


def _holds_only(x: Tensor, number: int) -> bool:
    return x.op == "constant" and x.low == x.high == number


def _joint_shape(a: Tensor, b: Tensor) -> Shape:
    return np.broadcast_shapes(a.shape, b.shape)
