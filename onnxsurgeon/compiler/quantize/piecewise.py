"""A function as straight lines between unevenly spaced knots.

An evenly spaced table cannot follow a logarithm over many decades, nor a function that jumps. Here the knots lie where
the function needs them, down to neighbouring integers, and the circuit finds its line by a binary search. Each column
of a tensor may have a function of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Array, Tensor, TooWide
from onnxsurgeon.encoding import LIMIT

FIRST_POINTS = 2048  # The search for knots starts from this many evenly spaced points in each column.
MOST_POINTS = (
    2**17
)  # Near this many, it is chasing the rounding noise of float32, and halves only the worst gaps.
FEWEST_GAPS = 2**10  # It always halves this many in one round, so that it finds each jump.
MOST_KNOTS = 2**13 - 2**9  # With its padding, the table then fits in 2^14 rows.
KNOTS_PER_COLUMN = 256  # Many columns may have more knots than that in all.
FRACTION_BITS = 20  # A position between two knots is resolved to at most this many bits.
CLOSE = 0.75  # A line may be this many steps away from the function.
LARGEST_RISE = (
    32  # A gap must also be halved if it rises this many times its allowed error: it could hide two jumps.
)

# From integers and their columns to results in steps. NaN marks an integer that has no result.
Function = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Lines:
    """The knots of all columns in one rising list. The key of an integer x is column * span + x - low."""

    low: int
    span: int
    keys: Array
    values: Array  # in steps, or NaN where the input is refused


def fit(function: Function, low: int, high: int, columns: int, seen: Array) -> Lines:
    """Lines within `CLOSE` steps of the function from `low` to `high`, as far as the limit on knots allows.

    `seen` holds integers at which the function is sure to be tried, with the columns on its last axis.
    """
    span = high - low + 1
    if span * (columns + 1) >= LIMIT:
        raise TooWide

    def at_keys(keys: Array) -> Array:
        return function(keys % span + low, keys // span)

    even = np.minimum(np.arange(FIRST_POINTS + 1) * -(-span // FIRST_POINTS), span - 1)
    starts = span * np.arange(columns)
    first = [even[:, None] + starts, np.clip(seen, low, high).reshape(-1, columns) - low + starts]
    keys, values = _sampled(at_keys, np.unique(np.concatenate(first)))
    is_valid = np.isfinite(values)
    is_edge = np.flatnonzero((is_valid[1:] != is_valid[:-1]) | (keys[1:] % span == 0))
    fixed = np.unique([0, len(keys) - 1, *is_edge, *is_edge + 1])
    most, close = max(MOST_KNOTS, KNOTS_PER_COLUMN * columns, 2 * len(fixed)), CLOSE
    while len(knots := _thinned(keys, np.nan_to_num(values), fixed, close, most)) > most:
        close *= 4  # Every line gives up some accuracy, so that none is left far off.
    return Lines(low, span, keys[knots], values[knots])


def interpolate(builder: ProgramBuilder, lines: Lines, x: Tensor, width: int) -> Tensor:
    """The function's result in steps, from 0 to 2^width - 1. An x on a line without a result is refused.

    With k the last knot at or below x, the result is value[k] + rise[k] * (x - key[k]) / length[k]. That ratio is
    taken to `bits` bits, which are enough to resolve the largest rise to one step.
    """
    lengths = np.diff(lines.keys, append=lines.keys[-1] + 1)
    rises = np.where(lengths > 1, np.diff(lines.values, append=0), 0)
    is_valid = np.isfinite(lines.values + rises)
    rises = np.where(is_valid, rises, 0)
    steepest = int(np.abs(rises).max()) + 1
    bits = min(steepest.bit_length() + 1, FRACTION_BITS)
    divisors = -(-lengths >> bits)
    slopes = np.rint(rises * divisors / lengths * 2**bits)
    starts = np.rint((np.where(is_valid, lines.values, 2**width) + 0.5) * 2**bits)

    knot, past_knot = _search(builder, lines, x)
    fraction = builder.quotient(past_knot, builder.lookup(builder.constant(divisors), knot), bits)
    reach = (steepest + 1) << bits
    rise = builder.mul(builder.lookup(builder.constant(slopes), knot), fraction, (-reach, reach))
    return builder.shift(builder.add(builder.lookup(builder.constant(starts), knot), rise), bits, width)


def _search(builder: ProgramBuilder, lines: Lines, x: Tensor) -> tuple[Tensor, Tensor]:
    """The index of the last knot at or below x, and how far x lies past that knot."""
    column_keys = np.arange(0, lines.keys[-1] + 1, lines.span)
    firsts = np.searchsorted(lines.keys, column_keys)
    rounds = int(np.diff(firsts, append=len(lines.keys)).max() - 1).bit_length()
    padding = np.full(max(firsts[-1] + 2**rounds - len(lines.keys), 0), lines.keys[-1] + 1)
    table = builder.constant(np.concatenate([lines.keys, padding]))
    key = builder.plus(x, column_keys - lines.low)
    knot = builder.expand(builder.constant(firsts if len(firsts) > 1 else 0), x.shape)
    for half in (2**power for power in reversed(range(rounds))):
        is_past = builder.is_not_negative(builder.sub(key, builder.lookup(table, builder.plus(knot, half))))
        knot = builder.add(knot, builder.times(is_past, half))
    return knot, builder.sub(key, builder.lookup(table, knot))


def _sampled(function: Callable[[Array], Array], keys: Array) -> tuple[Array, Array]:
    """More keys, and the function's values there: each gap is halved until a line describes it."""
    values = function(keys)
    found = [(keys, values)]
    left, right, at_left, at_right = keys[:-1], keys[1:], values[:-1], values[1:]
    while len(left):
        middle = left + (right - left) // 2
        at_middle = function(middle)
        errors = np.abs(at_left + (at_right - at_left) * (middle - left) / (right - left) - at_middle)
        has_result = np.isfinite([at_left, at_middle, at_right]).any(0)
        badness = np.nan_to_num(np.maximum(errors, np.abs(at_right - at_left) / LARGEST_RISE), nan=np.inf)
        found.append((middle[has_result], at_middle[has_result]))
        room = max((MOST_POINTS - sum(len(x) for x, _ in found)) // 4, FEWEST_GAPS)
        gaps = np.flatnonzero((right - left > 1) & has_result & (badness > CLOSE / 4))
        gaps = gaps[np.argsort(-badness[gaps], kind="stable")[:room]]
        halves = (left, middle), (middle, right), (at_left, at_middle), (at_middle, at_right)
        left, right, at_left, at_right = (np.concatenate([a[gaps], b[gaps]]) for a, b in halves)
    keys, firsts = np.unique(np.concatenate([x for x, _ in found]), return_index=True)
    return keys, np.concatenate([y for _, y in found])[firsts]


def _thinned(keys: Array, values: Array, knots: Array, close: float, most: int) -> Array:
    """The indices of the points to keep, by the method of Douglas and Peucker.

    Starting from `knots`, each line that is further than `close` from a point is split where its error peaks. Of
    several peaks, a high one near the middle is taken: stairs and rounding noise have thousands, which would otherwise
    take a round each. This stops early once there are more than `most` knots.
    """
    points = np.arange(len(keys))
    while len(knots) <= most and len(points):
        line = np.minimum(np.searchsorted(knots, points, "right"), len(knots) - 1)
        left, right = knots[line - 1], knots[line]
        way = (keys[points] - keys[left]) / (keys[right] - keys[left])
        errors = np.abs(values[left] + (values[right] - values[left]) * way - values[points])
        peaks = np.flatnonzero(
            (errors > close) & (errors >= np.roll(errors, 1)) & (errors >= np.roll(errors, -1))
        )
        merits = errors[peaks] * (1 + 4 * way[peaks] * (1 - way[peaks]))
        peaks = peaks[np.argsort(-merits, kind="stable")]
        chosen = peaks[np.unique(line[peaks], return_index=True)[1]]
        knots = np.union1d(knots, points[chosen])
        points = points[np.isin(line, line[chosen])]
    return knots
