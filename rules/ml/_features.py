"""Asks a tree's questions of the model's own inputs. Scalers, casts and imputers move into the thresholds, exactly."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import (
    Array,
    Builder,
    DataType,
    Node,
    Trait,
    Value,
    array,
    dtype,
    floats_at,
    has,
    interval,
    is_constant,
    is_float,
    is_integer,
    made_by,
    moved,
    operands,
    ordinals,
    result,
    shape,
    size,
)

from .._shared.patterns import source
from ._forest import Branch

ARITHMETIC = {"Add": np.add, "Div": np.divide, "Mul": np.multiply, "Sub": np.subtract}
NEAR_ZERO = 2.0**-20  # as LightGBM's thresholds of 1e-35 are
Step = Callable[[Array], Array]


class Feature(NamedTuple):
    """Some elements of `base`, one for each row, after steps that keep their order or reverse it."""

    base: Value
    places: Array
    steps: tuple[Step, ...]


class Question(NamedTuple):
    """Whether sign * base <= edge. A sign of 0 asks only whether the value is there."""

    feature: int
    sign: int
    edge: float
    missing: bool  # the answer for NaN


class Tracer:
    def __init__(self, op: Builder, rows: Value) -> None:
        self._op, self._rows, self._origins = op, rows, dict[Node, Array | None]()

    def feature(self, column: int) -> Feature:
        found = Feature(self._rows, np.arange(column, size(self._rows), shape(self._rows)[1]), ())
        while (node := found.base.producer()) and not is_constant(found.base):
            moves = has(node, Trait.MOVES) or node.op_type == "Concat"
            if (earlier := self._before_move(node, found) if moves else _before_step(node, found)) is None:
                break
            found = earlier
        if (whole := source(found.base, "Cast")) and is_integer(whole) and interval(whole).peak > 2**24:
            rounding = _cast_to(found.base)  # a double holds it as it is
            return Feature(self._op.cast(whole, DataType.DOUBLE), found.places, (rounding, *found.steps))
        return found

    def _before_move(self, node: Node, feature: Feature) -> Feature | None:
        parts = list(dict.fromkeys(filter(is_float, operands(node))))
        starts = np.cumsum([0, *map(size, parts)])
        if node not in self._origins:
            marks = {
                x: np.arange(first, first + size(x)).reshape(shape(x)) for x, first in zip(parts, starts)
            }
            self._origins[node] = moved(node, marks, -1)
        if (origins := self._origins[node]) is None:
            return None
        places = origins.ravel()[feature.places]
        owner, *others = set((np.searchsorted(starts, places, "right") - 1).tolist())
        return None if others else Feature(parts[owner], places - starts[owner], feature.steps)


def _cast_to(like: Value) -> Step:
    return lambda numbers: numbers.astype(dtype(like).numpy())


def _before_step(node: Node, feature: Feature) -> Feature | None:
    y, values = result(node), operands(node)
    if node.op_type == "Cast" and is_float(x := values[0]):
        return Feature(x, feature.places, (_cast_to(y), *feature.steps))
    if node.op_type == "Where" and (test := made_by(values[0], "IsNaN")) and test.inputs[0] is values[2]:
        values = values[1:]
    elif node.op_type not in ARITHMETIC:
        return None
    constant, x = sorted(values, key=is_constant, reverse=True)
    if not is_constant(constant) or shape(x) != shape(y) or (node.op_type == "Div" and values[0] is constant):
        return None
    own, *others = np.unique(np.broadcast_to(array(constant), shape(y)).ravel()[feature.places])
    if others or not np.isfinite(own) or (own == 0 and node.op_type in ("Div", "Mul")):
        return None

    def step(numbers: Array) -> Array:
        if node.op_type == "Where":
            return np.where(np.isnan(numbers), own, numbers)
        return np.asarray(
            ARITHMETIC[node.op_type](*(own if value is constant else numbers for value in values))
        )

    return Feature(x, feature.places, (step, *feature.steps))


def questions(feature: Feature, branches: Sequence[Branch]) -> list[tuple[Question, bool]]:
    """For each of a feature's branches the question to ask of its base, and whether the answer is the opposite."""
    kind = dtype(feature.base).numpy()
    _, signs, thresholds, if_missing, *_ = map(np.array, zip(*branches))

    def answers(numbers: Array) -> Array:
        with np.errstate(all="ignore"):
            for step in feature.steps:
                numbers = step(numbers)
            is_met = signs * numbers <= signs * thresholds.astype(numbers.dtype)
        return np.where(np.isnan(numbers), if_missing, is_met)

    high = ordinals(np.full(len(branches), np.finfo(kind).max, kind))
    low, at_missing = -high, answers(np.full(len(branches), np.nan, kind))
    at_lowest, at_highest = answers(floats_at(low, kind)), answers(floats_at(high, kind))
    while (is_open := low + 1 < high).any():  # until they are the neighbours between which the answer turns
        middle = np.where(is_open, (low >> 1) + (high >> 1) + (low & high & 1), low)
        is_below = answers(floats_at(middle, kind)) == at_lowest
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    below, above = floats_at(low, kind), floats_at(high, kind)
    # Fixed point rounds an edge onto its neighbours. It must lie on the side of the threshold itself, and of 0.
    from_below = np.where(np.abs(below) < NEAR_ZERO, below >= 0, at_lowest)
    edges = np.where(from_below, below, -above)
    edges = np.floor(edges) if interval(feature.base).whole else edges
    signs = np.where(at_lowest == at_highest, 0, np.where(from_below, 1, -1))
    is_opposite = np.where(signs < 0, at_lowest, ~at_lowest)
    columns = (signs, np.where(signs == 0, 0, edges), at_missing != is_opposite, is_opposite)
    return [
        (Question(branches[0].feature, sign, edge, missing), opposite)
        for sign, edge, missing, opposite in zip(*(column.tolist() for column in columns))
    ]
