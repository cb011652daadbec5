"""Layer norms and RMS norms, lowered as a whole with a single rounding.

Step by step, a norm would be rounded three or four times, since its squares do not fit the integers. Here the
operation `norm` takes the root of their sum at once. And x / |x| lies in [-1, 1] whatever x is, so the product of x
with the reciprocal cannot overflow, and its rounding needs no headroom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Tensor, TooWide
from onnxsurgeon.compiler.quantize import widths
from onnxsurgeon.compiler.quantize.fixed import Fixed
from onnxsurgeon.compiler.quantize.inverses import divisor_headroom
from onnxsurgeon.compiler.quantize.parameters import LENIENT_BITS, Precision
from onnxsurgeon.compiler.quantize.statistics import Statistics
from onnxsurgeon.model.graph.evaluate import scalar
from onnxsurgeon.model.graph.reductions import reduced_axes
from onnxsurgeon.model.graph.values import made_by, operands, rank, result, shape

# The reciprocal of the largest row's norm has this many bits fewer than the result. It errs alike in a whole row.
LACKING_BITS = 4
LEAST_HEADROOM_BITS = (
    2  # A row may be this many bits longer than the longest that was seen, before it is refused.
)
# Where layers are to share a key, the rows of all norms are taken to be this large, so that their checks are alike.
LOOSE_PEAK = 2**46


@dataclass(frozen=True)
class Norm:
    """y = d / sqrt(factor * sum(d * d) + epsilon) along the last axis, where d is x, or x less its mean."""

    x: Value
    d: Value
    root: Value  # The divisor.
    factor: float
    epsilon: float


def norm_of(node: Node) -> Norm | None:
    """Return the norm of which this node is the last step, if it is one."""
    for d, inverse in (operands(node), operands(node)[::-1]) if node.op_type == "Mul" else ():
        reciprocal = made_by(inverse, "Reciprocal")
        if not (reciprocal and (root := made_by(_unguarded(operands(reciprocal)[0]), "Sqrt"))):
            continue
        total, epsilon = _apart_from(operands(root)[0], "Add", 0.0)
        squares, factor = _row_sum(total)
        square = squares and made_by(squares, "Mul")
        if square and all(side is d for side in operands(square)) and factor > 0 and epsilon >= 0:
            return Norm(_before_centring(d), d, result(root), factor, epsilon)
    return None


def normalized(
    builder: ProgramBuilder,
    norm: Norm,
    x: Fixed,
    roots: Sequence[Statistics],
    precision: Precision,
    extra_bits: int,
) -> Fixed:
    """Return the norm's result, from an x with one scale.

    With d = q * u and e = sqrt(epsilon / factor) / u, the circuit computes

        n = isqrt(sum(q * q) + e * e),   rho = N // n,   y = (q * rho + 2^m + 2^(s-1)) >> s,

    where N = 2^m - 2^s, so that |q * rho| <= N. The shift s is whole limbs, and long enough that rho is precise for the
    longest row. A row so long that rho would be too coarse is refused, and so is one so short that q is.

    `roots` holds the sizes of its divisor, and then those of any other norms that are to be wired like it.
    """
    per_root = 1 / (math.sqrt(norm.factor) * float(x.scale))
    d = _deviations(builder, norm, x, LOOSE_PEAK if precision.fills_limbs else 0)
    e = builder.constant(np.full((*d.shape[:-1], 1), round(math.sqrt(norm.epsilon) * per_root)))
    length = builder.norm(builder.join([d, e], -1) if e.high or precision.fills_limbs else d)

    width = precision.width(precision.bits + _outlier_bits(d.shape[-1]) + extra_bits)
    longest = max(own.peaks.max() for root in roots for own in (root, root.anchors) if own)
    shift, least_bits = _shift(math.ceil(math.log2(longest * per_root)), width, precision)
    top = shift + width - 1
    numerator = 2**top - 2**shift
    shortest = max(roots[0].smallest * per_root / divisor_headroom(roots[0], precision), 1)
    least, most = 2 ** (least_bits - LEAST_HEADROOM_BITS), max(int(numerator / shortest), 1)
    rho_bits = max(most.bit_length(), precision.limb + 1 if precision.fills_limbs else 0)
    rho = builder.quotient(builder.constant(numerator), length, rho_bits)
    rho = builder.within(rho, least, least + rho.high)
    scaled = builder.plus(builder.mul(d, rho, (-numerator, numerator)), 2**top + 2 ** (shift - 1))
    scale = 2**shift / numerator / math.sqrt(norm.factor)
    return Fixed.of(builder.shift(scaled, shift, width), scale, -scale * 2 ** (width - 1))


def _deviations(builder: ProgramBuilder, norm: Norm, x: Fixed, peak: int) -> Tensor:
    """Return d as integers without an offset, with bounds of at least this magnitude."""
    if norm.x is norm.d:
        return builder.loosened(builder.plus(x.integers, np.rint(x.offset / x.scale)), peak)
    offset = x.offset - x.offset.mean(-1, keepdims=True) if x.offset.ndim else 0
    level = builder.loosened(builder.plus(x.integers, np.rint(offset / x.scale)), peak)
    return builder.sub(level, _mean(builder, level))


def _shift(length_bits: int, width: int, precision: Precision) -> tuple[int, int]:
    """Return the bits to round off, and the bits that rho then has for the longest row."""
    least_bits = max(min(width, precision.bits + 2) - LACKING_BITS, 2 * LEAST_HEADROOM_BITS)
    needed = max(length_bits + least_bits - (width - 1), 1)
    # A limb is saved if that costs only the longest rows a few bits.
    lenient = needed - LENIENT_BITS if precision.fills_limbs else needed
    shift = min(precision.whole_limbs(max(lenient, 1)), widths.NORMALIZED - width)
    if shift < lenient - 1:
        raise TooWide
    return shift, least_bits - max(needed - shift, 0)


def _outlier_bits(count: int) -> int:
    """The result's range is sqrt(count) times its usual size, where a usual tensor's is about 16 times."""
    return max(math.ceil(math.log2(count) / 2) - 3, 0)


def _mean(builder: ProgramBuilder, x: Tensor) -> Tensor:
    """The mean of each row, to the nearest integer. The sum is first raised so that it is not negative."""
    count = x.shape[-1]
    raised = builder.plus(builder.sum(x), count // 2 - x.low * count)
    return builder.plus(builder.quotient(raised, builder.constant(count), max(x.width, 1)), x.low)


def _unguarded(divisor: Value) -> Value:
    """Look through a rule's check that a divisor is not 0. The quotient of the circuit refuses a 0 by itself."""
    if guard := made_by(divisor, "Where"):
        condition, x, _ = operands(guard)
        negation = made_by(condition, "Not")
        test = negation and made_by(operands(negation)[0], "Equal")
        if test and test.inputs[0] is x and scalar(test.inputs[1]) == 0 and shape(x) == shape(divisor):
            return x
    return divisor


def _before_centring(d: Value) -> Value:
    """Return x if d is x less the mean of its rows, and otherwise d."""
    if difference := made_by(d, "Sub"):
        x, mean = operands(difference)
        summed, factor = _row_sum(mean)
        if summed is x and math.isclose(factor * shape(x)[-1], 1, rel_tol=1e-6):
            return x
    return d


def _row_sum(y: Value) -> tuple[Value | None, float]:
    """Match factor * sum(x) along the last axis, which stays."""
    y, factor = _apart_from(y, "Mul", 1.0)
    node = made_by(y, "ReduceSum", "ReduceMean")
    if node is None or reduced_axes(node) != [rank(x := operands(node)[0]) - 1] or rank(y) != rank(x):
        return None, factor
    return x, factor / (shape(x)[-1] if node.op_type == "ReduceMean" else 1)


def _apart_from(y: Value, op_type: str, neutral: float) -> tuple[Value, float]:
    """Match this operator on a value and a single constant. Any other value is itself, with the neutral constant."""
    node = made_by(y, op_type)
    for x, other in (operands(node), operands(node)[::-1]) if node else ():
        if (number := scalar(other)) is not None and shape(x) == shape(y):
            return x, number
    return y, neutral
