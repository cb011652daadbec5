"""The operations of the integer program. One class for each gives its shape, bounds, evaluation and slicing.

A tensor's bounds are of one of three kinds:

- *Derived* bounds follow from the bounds of its operands.
- *Checked* bounds are those of an operation in `CHECKED`. An input that would leave them is refused.
- *Asserted* bounds are tighter than the derived ones, because whoever made the tensor knew more. For example,
  x * sign(x) is never negative. The interpreter tests every assertion on every input that it accepts.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, assert_never, get_args

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, Box, Shape, Tensor, linear_peak, require_fit
from onnxsurgeon.encoding import LIMIT

# The names of the operations, as stored programs spell them. The first group has checked bounds.
CheckedOp = Literal["input", "linear", "shift", "quotient", "within"]
ProductOp = Literal["matmul", "affine", "sums"]
Op = Literal[
    CheckedOp, ProductOp, "constant", "take", "add", "sub", "mul", "sum", "maximum", "norm", "lookup", "root"
]
CHECKED: tuple[Op, ...] = get_args(CheckedOp)

Bounds = tuple[int, int]
# `require(values, low, high, complaint)` refuses each sample in which some value lies outside [low, high], and gives
# `complaint(value)` as the reason. It returns the values clipped to that range, so that the evaluation can go on.
Require = Callable[[Array, int, int, Callable[[int], str]], Array]

EXACT_IN_DOUBLES = 2**53  # a double holds every integer below this


@dataclass(frozen=True)
class Operation(ABC):
    """The rules of one operation. Each is given a tensor `y` that applies the operation."""

    arity: int

    @abstractmethod
    def shape(self, y: Tensor) -> Shape:
        """Return the shape of the result. Raise ValueError if the operands or the data do not suit the operation."""

    @abstractmethod
    def bounds(self, y: Tensor) -> Bounds:
        """Return the bounds that follow from the operands, or for a checked operation the range that it enforces."""

    @abstractmethod
    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        """Compute the result from the operands' values.

        Every array has the samples on an extra first axis, which has size 1 if all samples agree. Values may come in
        any signed type, since constants stay as they are stored.
        """

    @abstractmethod
    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        """Return the box of each operand from which the same operation computes this box of the result."""


class Constant(Operation):
    """The integers in `data`."""

    def shape(self, y: Tensor) -> Shape:
        return _data(y).shape

    def bounds(self, y: Tensor) -> Bounds:
        return int(y.stored.min()), int(y.stored.max())

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return y.stored[None]

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        return []


class Take(Operation):
    """The elements at the positions in `data`, which count through the flattened operands, one after the other.

    Every reshape, transpose, slice, concatenation and broadcast is a take.
    """

    def shape(self, y: Tensor) -> Shape:
        count = sum(x.size for x in y.operands)
        expect(_data(y).min() >= 0 and y.stored.max() < count, "a position lies outside its operands")
        expect(all(x.op != "take" for x in y.operands), "it reads another take")
        return y.stored.shape

    def bounds(self, y: Tensor) -> Bounds:
        return min(x.low for x in y.operands), max(x.high for x in y.operands)

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        samples = max(map(len, values))
        rows = [np.broadcast_to(x.reshape(len(x), -1), (samples, x[0].size)) for x in values]
        return np.asarray(np.concatenate(rows, 1, dtype=np.int64).take(y.stored, 1))

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        # The positions count through whole operands, so those cannot be cut.
        return [tuple(map(np.arange, x.shape)) for x in y.operands]


class Elementwise(Operation):
    """An operation whose operands broadcast as in numpy, and whose result reads one element of each."""

    def shape(self, y: Tensor) -> Shape:
        return np.broadcast_shapes(*(x.shape for x in y.operands))

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        return [broadcast_box(box, x.shape) for x in y.operands]


class Add(Elementwise):
    """a + b."""

    def bounds(self, y: Tensor) -> Bounds:
        a, b = y.operands
        return a.low + b.low, a.high + b.high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return np.asarray(np.add(*_aligned(y, values), dtype=np.int64))


class Sub(Elementwise):
    """a - b."""

    def bounds(self, y: Tensor) -> Bounds:
        a, b = y.operands
        return a.low - b.high, a.high - b.low

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return np.asarray(np.subtract(*_aligned(y, values), dtype=np.int64))


class Mul(Elementwise):
    """a * b. A square is never negative."""

    def bounds(self, y: Tensor) -> Bounds:
        a, b = y.operands
        low, high = _product_bounds(a, b)
        return max(low, 0) if a is b else low, high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return np.asarray(np.multiply(*_aligned(y, values), dtype=np.int64))


class Shift(Elementwise):
    """x >> shift, which divides by a power of two and rounds down. The result must fit into `width` unsigned bits."""

    def bounds(self, y: Tensor) -> Bounds:
        return 0, 2**y.width - 1

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return values[0].astype(np.int64) >> y.shift


class Quotient(Elementwise):
    """a // b. A divisor below 1 is refused, and the result must fit into `width` unsigned bits."""

    def bounds(self, y: Tensor) -> Bounds:
        return 0, 2**y.width - 1

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        a, b = _aligned(y, values)
        return a // require(b, 1, LIMIT, lambda _: f"{y.origin} divides by 0, at the circuit's precision")


class Root(Elementwise):
    """The square root, rounded down. A negative number is refused."""

    def bounds(self, y: Tensor) -> Bounds:
        return 0, math.isqrt(max(y.operands[0].high, 0))

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        complaint = f"{y.origin} takes the root of a negative number, at the circuit's precision"
        x = require(values[0], 0, LIMIT, lambda _: complaint)
        # The root in doubles may be off by one in either direction, so start above it and step down.
        root: Array = np.sqrt(x).astype(np.int64) + 1
        for _ in range(2):
            root = np.where(root * root > x, root - 1, root)
        return root


class Within(Elementwise):
    """x itself, which must lie within this tensor's bounds."""

    def bounds(self, y: Tensor) -> Bounds:
        return y.low, y.high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return values[0]


class Input(Within):
    """Integers that the caller gives, which must lie within the bounds. The interpreter passes them as if an operand's."""

    def shape(self, y: Tensor) -> Shape:
        return y.shape


class Reduction(Operation):
    """An operation that combines the elements along the last axis. That axis stays, with size 1."""

    def shape(self, y: Tensor) -> Shape:
        expect(y.operands[0].shape != (), "its operand has no axis")
        return (*y.operands[0].shape[:-1], 1)

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        return [(*box[:-1], np.arange(y.operands[0].shape[-1]))]


class Sum(Reduction):
    """The sum along the last axis."""

    def bounds(self, y: Tensor) -> Bounds:
        (x,) = y.operands
        return x.shape[-1] * x.low, x.shape[-1] * x.high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return np.asarray(values[0].sum(-1, np.int64, keepdims=True))


class Maximum(Reduction):
    """The largest element along the last axis."""

    def bounds(self, y: Tensor) -> Bounds:
        return y.operands[0].low, y.operands[0].high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return np.asarray(values[0].max(-1, keepdims=True))


class Norm(Reduction):
    """The square root of the sum of squares along the last axis, rounded down. That sum may be wider than any tensor."""

    def bounds(self, y: Tensor) -> Bounds:
        (x,) = y.operands
        return 0, math.isqrt(x.shape[-1] * x.peak**2)

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        # Each number is taken in pieces so short that their products add up within 63 bits.
        bits = (62 - y.operands[0].shape[-1].bit_length()) // 2
        sizes = np.abs(values[0].astype(np.int64))
        pieces = {at: sizes >> at & 2**bits - 1 for at in range(0, int(sizes.max()).bit_length() or 1, bits)}
        pairs = itertools.product(pieces, repeat=2)
        total = sum((pieces[a] * pieces[b]).sum(-1, keepdims=True).astype(object) << a + b for a, b in pairs)
        return np.asarray(np.frompyfunc(math.isqrt, 1, 1)(total), np.int64)


class Matmul(Operation):
    """a @ b over the last two axes. The axes before those broadcast."""

    def shape(self, y: Tensor) -> Shape:
        a, b, *_ = (x.shape for x in y.operands)
        expect(min(len(a), len(b)) >= 2 and a[-1] == b[-2], "its matrices cannot be multiplied")
        return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])

    def bounds(self, y: Tensor) -> Bounds:
        a, b = y.operands
        low, high = _product_bounds(a, b)
        return a.shape[-1] * low, a.shape[-1] * high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        a, b = _aligned(y, values)
        return matrix_product(a, b, peak=max(map(abs, self.bounds(y))))

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        *batch, rows, columns = box
        terms = np.arange(y.operands[0].shape[-1])
        needed = (*batch, rows, terms), (*batch, terms, columns), box  # the last is for a bias
        return [broadcast_box(own, x.shape) for own, x in zip(needed, y.operands)]


class Sums(Matmul):
    """x @ weights + bias, for a matrix x and constant weights and bias. Two operations have these rules.

    An `affine` has public weights, and is always checked by a challenge. A `sums` is the first half of a `Linear` that
    has been cut in two. A circuit keeps those packed, in lanes of `shift` bits, and only a `Shift` may read them.
    """

    def shape(self, y: Tensor) -> Shape:
        _, weights, bias = y.operands
        shape = super().shape(y)
        expect(weights.op == bias.op == "constant", "its weights and bias are not both constants")
        expect(np.broadcast_shapes(shape, bias.shape) == shape[-2:], "its result is not one matrix")
        return shape

    def bounds(self, y: Tensor) -> Bounds:
        peak = linear_peak(*y.operands)
        return -peak, peak

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        x, weights, bias = _aligned(y, values)
        products = matrix_product(x.reshape(-1, x.shape[-1]), weights[0], linear_peak(*y.operands))
        return np.asarray(products.reshape(-1, *y.shape) + bias)


class Linear(Sums):
    """(x @ weights + bias) >> shift: a layer that requantizes its sums. The result must fit into `width` unsigned bits."""

    def bounds(self, y: Tensor) -> Bounds:
        require_fit(linear_peak(*y.operands))
        return 0, 2**y.width - 1

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        return super().evaluate(y, values, require) >> y.shift


class Lookup(Operation):
    """table[index]. An index outside the table is refused.

    The table is any vector, or else a constant matrix without negative entries, of which an index selects a row.
    """

    def shape(self, y: Tensor) -> Shape:
        table, index = y.operands
        is_matrix = len(table.shape) == 2 and table.op == "constant" and table.low >= 0
        expect(len(table.shape) == 1 or is_matrix, "its table is no vector, and no unsigned constant matrix")
        return index.shape + table.shape[1:]

    def bounds(self, y: Tensor) -> Bounds:
        return y.operands[0].low, y.operands[0].high

    def evaluate(self, y: Tensor, values: list[Array], require: Require) -> Array:
        table, index = values
        entries = table.shape[1]
        if entries == 1:  # this is how a model's own check, that some value is 0, arrives here
            index = require(index, 0, 0, lambda _: f"the input fails a check at {y.origin}")
        index = require(
            index, 0, entries - 1, lambda at: f"{y.origin} reads entry {at} of a table of {entries}"
        )
        samples = np.arange(len(table)).reshape(-1, *[1] * (index.ndim - 1))
        return np.asarray(table[samples, index], np.int64)

    def operand_boxes(self, y: Tensor, box: Box) -> list[Box]:
        table, index = y.operands
        rank = len(index.shape)
        return [(np.arange(table.shape[0]), *box[rank:]), box[:rank]]


def rules_of(y: Tensor) -> Operation:
    """Return the rules of the operation that a tensor applies."""
    match y.op:
        case "input":
            return Input(arity=0)
        case "constant":
            return Constant(arity=0)
        case "take":
            return Take(arity=max(len(y.operands), 1))
        case "add":
            return Add(arity=2)
        case "sub":
            return Sub(arity=2)
        case "mul":
            return Mul(arity=2)
        case "shift":
            return Shift(arity=1)
        case "quotient":
            return Quotient(arity=2)
        case "root":
            return Root(arity=1)
        case "within":
            return Within(arity=1)
        case "sum":
            return Sum(arity=1)
        case "maximum":
            return Maximum(arity=1)
        case "norm":
            return Norm(arity=1)
        case "matmul":
            return Matmul(arity=2)
        case "sums" | "affine":
            return Sums(arity=3)
        case "linear":
            return Linear(arity=3)
        case "lookup":
            return Lookup(arity=2)
    assert_never(y.op)


def can_be_challenged(y: Tensor) -> bool:
    """Return whether a tensor is a product of two tensors, or a layer or a table of rows whose numbers are public."""
    if y.op in ("linear", "affine"):
        return all(x.is_public for x in y.operands[1:])
    is_public_matrix = y.op == "lookup" and len(y.operands[0].shape) == 2 and y.operands[0].is_public
    return y.op == "matmul" or is_public_matrix


def is_asserted(y: Tensor) -> bool:
    """Return whether a tensor's bounds exclude some value that its operation's rule allows."""
    low, high = rules_of(y).bounds(y)
    return y.low > low or y.high < high


def operand_boxes(y: Tensor, box: Box) -> list[Box]:
    """Return the box of each operand that is needed to compute this box of the tensor."""
    return rules_of(y).operand_boxes(y, box)


def broadcast_box(box: Box, shape: Shape) -> Box:
    """Return the box of an operand of this shape that broadcasts to the given box of a result."""
    return tuple(kept if n > 1 else np.arange(1) for kept, n in zip(box[len(box) - len(shape) :], shape))


def expect(condition: bool, fault: str) -> None:
    """Raise ValueError with the fault unless a rule of the IR holds."""
    if not condition:
        raise ValueError(fault)


def _data(y: Tensor) -> Array:
    expect(y.data is not None and y.data.dtype.kind == "i", "its data is no array of signed integers")
    return y.stored


def _aligned(y: Tensor, values: list[Array]) -> list[Array]:
    """Give each array the rank of the result, so that broadcasting leaves the samples on the first axis."""
    return [x.reshape(len(x), *[1] * (len(y.shape) + 1 - x.ndim), *x.shape[1:]) for x in values]


def _product_bounds(a: Tensor, b: Tensor) -> Bounds:
    corners = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
    return min(corners), max(corners)


def matrix_product(a: Array, b: Array, peak: int) -> Array:
    """Multiply in doubles if no sum can exceed what they hold exactly, since numpy does that many times faster."""
    kind = np.float64 if peak < EXACT_IN_DOUBLES else np.int64
    return np.asarray(a.astype(kind) @ b.astype(kind), np.int64)
