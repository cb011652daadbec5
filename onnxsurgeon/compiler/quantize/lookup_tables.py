"""Chains of elementwise operators on one tensor, such as a GELU, each of which becomes one table."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor
from onnxsurgeon.compiler.quantize import piecewise
from onnxsurgeon.compiler.quantize.fixed import Fixed
from onnxsurgeon.compiler.quantize.parameters import QuantizationParameters
from onnxsurgeon.model.graph.evaluate import IN_NUMPY, scalar
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import attribute, is_constant, is_float, operands, result, shape, upstream

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: IN_NUMPY[name] for name in "Abs Add Max Min Mul Neg Reciprocal Sqrt Sub".split()},
    **{
        name: getattr(np, name.lower())
        for name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Log Pow".split()
    },
    **{name: getattr(np, name.lower()) for name in "Sin Sinh Tan Tanh".split()},
    "Cast": lambda x: x,
    "Erf": np.vectorize(math.erf, [np.float64]),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
LONGEST_TABLE_BITS = 14
INTERPOLATION_SLOTS = 14  # per element, with the wider rounding that follows
PROBES, CLOSE_STEPS = 2003, 1.5  # where lines between entries are tried, and how far off they may be
BENT_STEPS, BENT_MARGIN = 16, 3  # how far off a line may be at all, and how far away such lines must lie
MOST_BENT = 2**10
CLAMP_SLOTS, LEAST_SAVING = 40, 512  # per element; and the entries that it must save besides
LENIENT_BITS = 2  # by which a table may pass its result's range, if that saves a check

Function = Callable[[Array], Array]


def find_curves(nodes: Iterable[Node]) -> dict[Value, Value]:
    """For each value that takes a table, the tensor that it is a function of."""
    roots: dict[Value, Value] = {}
    curves: dict[Value, Value] = {}
    for node in nodes:
        y, computed = result(node), [x for x in operands(node) if scalar(x) is None]
        starts = {roots.get(x, x) for x in computed}
        if node.op_type not in FUNCTIONS or len(starts) != 1 or not is_float(y):
            continue
        if any(is_constant(x) or not is_float(x) or shape(x) != shape(y) for x in computed):
            continue
        is_curved = any(x in curves for x in computed) or _needs_table(node)
        if is_curved or node.op_type not in ("Reciprocal", "Sqrt"):  # hints are more precise for these
            roots[y] = starts.pop()
        if is_curved:
            curves[y] = roots[y]
    return curves


def _needs_table(node: Node) -> bool:
    if node.op_type == "Pow":
        exponent = scalar(operands(node)[1])
        return exponent is None or not exponent.is_integer()
    return has(node, Trait.LOOKUP)


def function_of(y: Value, root: Value) -> Function:
    def evaluate(points: Array) -> Array:
        known: dict[Value, Any] = {root: points}
        with np.errstate(all="ignore"):
            for node in upstream([y], lambda x: x is root or is_constant(x)):
                given = [known[x] if x in known else scalar(x) for x in operands(node)]
                slope = [attribute(node, "alpha", 0.01)] if node.op_type == "LeakyRelu" else []
                known[result(node)] = FUNCTIONS[node.op_type](*given, *slope)
        return np.asarray(known[y], np.float64)

    return evaluate


def steepness(function: Function, low: float, high: float) -> float:
    points = np.linspace(low, high, 1025) if low < high else np.array([low, low + (abs(low) or 1) / 1024])
    with np.errstate(all="ignore"):
        slopes = np.abs(np.diff(function(points)) / np.diff(points))
    return float(slopes[np.isfinite(slopes)].max(initial=0))


@np.errstate(all="ignore")
def tabulate(
    ints: ProgramBuilder,
    function: Function,
    x: Fixed,
    grid: QuantizationParameters,
    seen: tuple[float, float],
    limb: int,
) -> Fixed:
    """x has one scale and one offset. `grid` is that of the result, and `seen` is where x lay in calibration."""
    index, step = ints.plus(x.ints, -x.ints.low), float(grid.step)
    limit = 2 ** (grid.width + LENIENT_BITS)

    def steps_at(positions: Array) -> Array:
        steps = np.rint(function((positions + x.ints.low) * x.scale + x.offset) / step)
        return np.where(np.abs(steps) < limit, steps, np.nan)

    usual = np.sort((np.array(seen) - x.offset) / x.scale - x.ints.low)
    between = _bits_between_entries(steps_at, index.width, usual, index.size, limb)
    first, last = _unflat_part(steps_at, index.high)
    if (index.high - last + first) >> between > LEAST_SAVING + CLAMP_SLOTS * index.size:
        clamped = Fixed.of(
            _clamped(ints, index, first, last), x.scale, x.offset + (x.ints.low + first) * x.scale
        )
        return tabulate(ints, function, clamped, grid, seen, limb)
    is_bent = _is_bent(steps_at, between, index.high)
    if (
        is_bent.sum() > MOST_BENT
    ):  # No spacing would do better, so the error is left for calibration to measure.
        is_bent[:] = False
    if _comes_near(np.flatnonzero(is_bent), usual / 2**between):
        lines = piecewise.fit(lambda at, _: steps_at(at) + limit, 0, index.high, 1, usual.astype(np.int64))
        return Fixed.of(piecewise.interpolate(ints, lines, index, limit.bit_length()), step, -limit * step)
    entries = steps_at(np.arange((index.high >> between) + (2 if between else 1)) << between)
    is_valid = np.isfinite(entries)
    entries = np.where(is_valid, entries, limit)
    if between:
        is_valid = is_valid[:-1] & is_valid[1:] & ~is_bent
        entries, slopes = np.where(is_valid, entries[:-1], limit), np.where(is_valid, np.diff(entries), 0)
    coarse = ints.shift(index, between, index.width - between) if between else index
    y = ints.lookup(ints.constant(entries), coarse)
    if not is_valid.all():  # such an entry refuses the input
        y = ints.within(y, -limit, limit - 1)
    if between:
        rest = ints.sub(index, ints.times(coarse, 2**between))
        rise = ints.mul(ints.lookup(ints.constant(slopes), coarse), rest, _rise(slopes, between))
        y = ints.add(ints.times(y, 2**between), rise)
    return Fixed.of(y, step / 2**between)


def _unflat_part(steps_at: Function, highest: int) -> tuple[int, int]:
    """Before and after it, the entries no longer change."""
    points = np.linspace(0, highest, min(highest, 2**LONGEST_TABLE_BITS) + 1).astype(np.int64)
    entries = np.nan_to_num(steps_at(points), nan=np.inf)
    changes = np.flatnonzero(entries[1:] != entries[:-1])
    return (int(points[changes[0]]), int(points[changes[-1] + 1])) if changes.size else (0, highest)


def _clamped(ints: ProgramBuilder, index: Tensor, first: int, last: int) -> Tensor:
    """Counted from `first`."""

    def beyond(edge: int) -> Tensor:
        excess = ints.plus(index, -edge)
        return ints.mul(excess, ints.is_not_negative(excess), (0, excess.high))

    return ints.sub(beyond(first), beyond(last), (0, last - first)) if last < index.high else beyond(first)


def _bits_between_entries(steps_at: Function, width: int, usual: Array, elements: int, limb: int) -> int:
    """0 for a table of every point. A shorter one, with lines between its entries, serves few elements better."""
    margin = (usual[1] - usual[0]) / 4 + 1
    points = np.linspace(usual[0] - margin, usual[1] + margin, PROBES).clip(0, 2**width - 1).astype(np.int64)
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


def _is_bent(steps_at: Function, between: int, highest: int) -> Array:
    """For each line between two entries, whether the function leaves it so far that the line must not be used."""
    if not between:
        return np.zeros(0, bool)
    steps = steps_at(np.arange(2 * (highest >> between) + 3) << (between - 1))
    left, middle, right = steps[:-2:2], steps[1::2], steps[2::2]
    return np.asarray(
        ~(np.abs((left + right) / 2 - middle) <= BENT_STEPS) & np.isfinite([left, middle, right]).any(0)
    )


def _comes_near(bent: Array, usual: Array) -> bool:
    """Whether bent lines lie in the usual range, or so near it that ordinary inputs would be refused.

    Toward 0, all of a logarithm's lines are bent. Its usual range must then start a few times as far from 0 as they end.
    """
    below, above = bent[bent < usual[0] - 1], bent[bent > usual[1]]
    return bool(
        len(below) + len(above) < len(bent)
        or usual[0] - below.max(initial=-(2**62)) < BENT_MARGIN * len(below)
        or above.min(initial=2**62) - usual[1] < BENT_MARGIN * len(above)
    )


def _rise(slopes: Array, between: int) -> tuple[int, int]:
    return min(int(slopes.min()), 0) << between, max(int(slopes.max()), 0) << between
