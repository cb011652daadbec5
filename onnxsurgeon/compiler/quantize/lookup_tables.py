"""Turns each chain of elementwise operators on one tensor, such as a GELU, into one lookup table.

A table has one of three forms. A short one has an entry for every integer of its argument, and is off by half a step
of its result. A longer argument gets an entry for every 2^k integers, with straight lines between them, which add at
most `CLOSE_STEPS`. Where no even spacing is close enough, as for a logarithm over many decades, piecewise.py places
the knots. In each form, an argument without a finite result in range is refused.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.compiler.quantize import piecewise
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import QuantizationParameters
from onnxsurgeon.model.graph.evaluate import IN_NUMPY, scalar
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import attribute, is_constant, is_float, operands, result, shape, upstream

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: IN_NUMPY[name] for name in "Abs Add Max Min Mul Neg Reciprocal Sqrt Sub".split()},
    **{name: getattr(np, name.lower()) for name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh".split()},
    **{name: getattr(np, name.lower()) for name in "Exp Log Pow Sin Sinh Tan Tanh".split()},
    "Cast": lambda x: x,
    "Erf": np.vectorize(math.erf, [np.float64]),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
LONGEST_TABLE_BITS = 14  # An evenly spaced table has at most 2^14 entries.
# A long table gives up its last entries, far beyond the usual range. Tables whose lengths add up to a power of two then
# still fit into one column, which keeps a few rows for itself.
LONG_TABLE, RESERVED_ENTRIES = 2**12, 8
LENIENT_BITS = 2  # A table may pass its result's range by this many bits, which often saves a range check.

# Lines are tried at this many points. It is a prime, so that they do not fall on the entries.
TRIAL_POINTS = 2003
CLOSE_STEPS = 1.5  # In and near the usual range, a line should be within this many steps of the function.
BENT_STEPS = 16  # A line that is further off than this is *bent*, and an argument on it is refused.
BENT_MARGIN = 3  # Bent lines must lie this many times their own extent away from the usual range.
MOST_BENT = 2**10  # With more bent lines no spacing would do better, and calibration measures the error.

# A line costs this many slots for each element, with the wider rounding that follows.
INTERPOLATION_SLOTS = 14
SECOND_LOOKUP_ENTRIES = (
    4  # A second lookup, with its index and its difference, costs about as much as so many entries.
)
CLAMP_SLOTS = 40  # Clamping the index to where the function is not flat costs this many for each element.
LEAST_SAVING = 512  # A clamp must save this many entries beyond that cost.

Function = Callable[[Array], Array]


def find_chains(nodes: Iterable[Node]) -> dict[Value, Value]:
    """Return, for each value that takes a table, the tensor that it is a function of.

    A chain is a run of elementwise operators whose other operands are single constants. It takes a table from its
    first operator on that integers cannot compute, and that table takes in all the operators before.
    """
    starts: dict[Value, Value] = {}
    arguments: dict[Value, Value] = {}
    for node in nodes:
        y, computed = result(node), [x for x in operands(node) if scalar(x) is None]
        own = {starts.get(x, x) for x in computed}
        if node.op_type not in FUNCTIONS or len(own) != 1 or not is_float(y):
            continue
        if any(is_constant(x) or not is_float(x) or shape(x) != shape(y) for x in computed):
            continue
        takes_table = any(x in arguments for x in computed) or _needs_table(node)
        if takes_table or node.op_type not in ("Reciprocal", "Sqrt"):  # Hints are more precise for these.
            starts[y] = own.pop()
        if takes_table:
            arguments[y] = starts[y]
    return arguments


def function_of(y: Value, argument: Value) -> Function:
    """Return the function that a chain computes, on doubles."""

    @np.errstate(all="ignore")
    def evaluate(points: Array) -> Array:
        known: dict[Value, Any] = {argument: points}
        for node in upstream([y], lambda x: x is argument or is_constant(x)):
            given = [known[x] if x in known else scalar(x) for x in operands(node)]
            slope = [attribute(node, "alpha", 0.01)] if node.op_type == "LeakyRelu" else []
            known[result(node)] = FUNCTIONS[node.op_type](*given, *slope)
        return np.asarray(known[y], np.float64)

    return evaluate


@np.errstate(all="ignore")
def steepness(function: Function, low: float, high: float) -> float:
    """Return the function's largest slope between two numbers."""
    points = np.linspace(low, high, 1025) if low < high else np.array([low, low + (abs(low) or 1) / 1024])
    slopes = np.abs(np.diff(function(points)) / np.diff(points))
    return float(slopes[np.isfinite(slopes)].max(initial=0))


@np.errstate(all="ignore")
def tabulate(
    arithmetic: Arithmetic,
    function: Function,
    x: Fixed,
    target: QuantizationParameters,
    seen: tuple[float, float],
    limb: int,
) -> Fixed:
    """Return function(x) at the target's scale. x has one scale and one offset, and calibration found it in `seen`."""
    builder, lowest, scale = arithmetic.builder, x.integers.low, float(target.scale)
    index, limit = builder.plus(x.integers, -lowest), 2 ** (target.width + LENIENT_BITS)

    def steps_at(indices: Array) -> Array:
        steps = np.rint(function((indices + lowest) * x.scale + x.offset) / scale)
        return np.where(np.abs(steps) < limit, steps, np.nan)

    usual = np.sort((np.array(seen) - x.offset) / x.scale - lowest)
    between = _bits_between_entries(steps_at, index.width, usual, index.size, limb)
    first, last = _changing_part(steps_at, index.high)
    if (index.high - last + first) >> between > LEAST_SAVING + CLAMP_SLOTS * index.size:
        clamped = arithmetic.positive_part(builder.plus(index, -first))
        if last < index.high:
            beyond = arithmetic.positive_part(builder.plus(index, -last))
            clamped = builder.sub(clamped, beyond, (0, last - first))
        x = Fixed.of(clamped, x.scale, x.offset + (lowest + first) * x.scale)
        return tabulate(arithmetic, function, x, target, seen, limb)
    is_bent = _bent_lines(steps_at, between, index.high)
    if _comes_near(np.flatnonzero(is_bent), usual / 2**between):
        lines = piecewise.fit(lambda at, _: steps_at(at) + limit, 0, index.high, 1, usual.astype(np.int64))
        raised = piecewise.interpolate(builder, lines, index, limit.bit_length())
        return Fixed.of(raised, scale, -limit * scale)
    entries = steps_at(np.arange((index.high >> between) + (2 if between else 1)) << between)
    if len(entries) >= LONG_TABLE and usual[1] < 0.9 * len(entries) and not between:
        entries = entries[:-RESERVED_ENTRIES]
    return Fixed.of(_looked_up(builder, entries, is_bent, index, between, limit), scale / 2**between)


def _looked_up(
    builder: ProgramBuilder, entries: Array, is_bent: Array, index: Tensor, between: int, limit: int
) -> Tensor:
    """With index = i * 2^between + rest, this is entries[i] * 2^between + (entries[i + 1] - entries[i]) * rest.

    An entry that must not be used holds `limit`, which the range check on the lookup's result refuses.
    """
    is_valid = np.isfinite(entries)
    if between:
        is_valid = is_valid[:-1] & is_valid[1:] & ~is_bent
    i = builder.shift(index, between, index.width - between) if between else index
    # For few elements, a second lookup in the same table is cheaper than a table of slopes.
    has_one_table = between and is_valid.all() and SECOND_LOOKUP_ENTRIES * index.size < len(entries)
    table = builder.constant(
        entries if has_one_table else np.where(is_valid, entries[: len(is_valid)], limit)
    )
    y = builder.lookup(table, i)
    if not is_valid.all():
        y = builder.within(y, -limit, limit - 1)
    if not between:
        return y
    slopes = np.where(is_valid, np.diff(entries), 0)
    rest = builder.sub(index, builder.times(i, 2**between))
    bounds = min(int(slopes.min()), 0) << between, max(int(slopes.max()), 0) << between
    if has_one_table:
        slope = builder.sub(
            builder.lookup(table, builder.plus(i, 1)), y, (int(slopes.min()), int(slopes.max()))
        )
    else:
        slope = builder.lookup(builder.constant(slopes), i)
    rise = builder.mul(slope, rest, bounds)
    return builder.add(builder.times(y, 2**between), rise)


def _needs_table(node: Node) -> bool:
    if node.op_type == "Pow":
        exponent = scalar(operands(node)[1])
        return exponent is None or not exponent.is_integer()
    return has(node, Trait.LOOKUP)


def _changing_part(steps_at: Function, highest: int) -> tuple[int, int]:
    """The first and the last index between which the entries change. Outside them the function is flat."""
    points = np.linspace(0, highest, min(highest, 2**LONGEST_TABLE_BITS) + 1).astype(np.int64)
    entries = np.nan_to_num(steps_at(points), nan=np.inf)
    changes = np.flatnonzero(entries[1:] != entries[:-1])
    return (int(points[changes[0]]), int(points[changes[-1] + 1])) if changes.size else (0, highest)


def _bits_between_entries(steps_at: Function, width: int, usual: Array, elements: int, limb: int) -> int:
    """The k for which entries lie 2^k apart. A short table with lines serves few elements better than a full one."""
    margin = (usual[1] - usual[0]) / 4 + 1
    points = np.linspace(usual[0] - margin, usual[1] + margin, TRIAL_POINTS)
    points = points.clip(0, 2**width - 1).astype(np.int64)
    exact = steps_at(points)

    def is_close(between: int) -> bool:
        before = points >> between << between
        left, right = steps_at(before), steps_at(before + 2**between)
        errors = np.abs(left + (right - left) * (points - before) / 2**between - exact)
        return bool((errors <= CLOSE_STEPS)[np.isfinite(exact)].all())

    least = max(width - LONGEST_TABLE_BITS, 0)
    between = next((bits for bits in range(width - 2, least, -1) if is_close(bits)), least)
    is_cheaper = 2 * 2 ** (width - between) + INTERPOLATION_SLOTS * elements < 2**width
    return between if is_cheaper or least or width > limb + 1 else 0


def _bent_lines(steps_at: Function, between: int, highest: int) -> Array:
    """For each line between two entries, whether the function leaves it so far that the line must not be used."""
    if not between:
        return np.zeros(0, bool)
    steps = steps_at(np.arange(2 * (highest >> between) + 3) << (between - 1))
    left, middle, right = steps[:-2:2], steps[1::2], steps[2::2]
    is_bent = ~(np.abs((left + right) / 2 - middle) <= BENT_STEPS) & np.isfinite([left, middle, right]).any(0)
    return np.asarray(is_bent & (is_bent.sum() <= MOST_BENT))


def _comes_near(bent: Array, usual: Array) -> bool:
    """Whether bent lines lie in the usual range, or so near it that ordinary inputs would be refused.

    Toward 0, all of a logarithm's lines are bent. Its usual range must then start a few times as far from 0 as they end.
    """
    below, above = bent[bent < usual[0] - 1], bent[bent > usual[1]]
    is_near_below = usual[0] - below.max(initial=-(2**62)) < BENT_MARGIN * len(below)
    is_near_above = above.min(initial=2**62) - usual[1] < BENT_MARGIN * len(above)
    return bool(len(below) + len(above) < len(bent) or is_near_below or is_near_above)
