"""Draws the inputs on which a result is verified.

All floats are exact in ezkl's fixed point, so that every backend sees the same numbers.
"""

import math
from collections.abc import Iterator
from itertools import starmap

import numpy as np
import numpy.typing as npt
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import Padding, Spread, sample
from onnxsurgeon.model.graph.values import Array
from onnxsurgeon.surgery.checks.breakpoints import breakpoints
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.target.scales import REFERENCE_SCALE

STEP = 2.0**-REFERENCE_SCALE
PLAIN = (0, 1, -1, 2, 3, -3, 6)
MOST_SWEEPS = 16
MIXTURES = 3
INDICES = (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS)


class Sampler:
    """Draws ordinary samples and probes.

    Create it before any rule has run, since it reads the original's thresholds.
    """

    def __init__(self, model: StaticModel) -> None:
        self._inputs = model.original_inputs
        self._pinned = model.pinned
        self._breakpoints = {str(value.name): breakpoints(value) for value in model.graph.inputs}

    def ordinary(self, seed: int, padding: Padding, spread: Spread = Spread.USUAL) -> Tensors:
        """Draw a random sample that is valid for the model's task."""
        return self._finished(sample(self._inputs, seed, padding, spread=spread), seed)

    def probes(self) -> list[Tensors]:
        """Return samples that sit on and beside the breakpoints, or hold ties, missing values or unusual masks."""
        drawn = starmap(self._changed, enumerate(self._changes()))
        distinct = {tuple(x.tobytes() for x in feeds.values()): feeds for feeds in drawn}
        return list(distinct.values())

    def _changes(self) -> Iterator[Tensors]:
        """Yield for each probe the new values of some inputs, which are repeated to fill their shapes."""
        pools = {x.name: pool for x in self._inputs if (pool := self._pool(x)).size}
        sizes = {x.name: max(math.prod(x.shape), 1) for x in self._inputs}
        sweeps = max((math.ceil(pool.size / sizes[name]) for name, pool in pools.items()), default=0)
        for sweep in range(min(sweeps, MOST_SWEEPS)):
            yield {name: np.roll(pool, -sweep * sizes[name]) for name, pool in pools.items()}
        for tie in (0, 1):
            yield {name: np.array([tie]) for name in pools}
        rng = np.random.default_rng(0)
        for _ in range(MIXTURES):
            yield {name: rng.choice(pool, sizes[name]) for name, pool in pools.items()}
        if optional := [x.name for x in self._inputs if x.may_be_missing]:
            yield dict.fromkeys(optional, np.array([np.nan]))
            for _ in range(MIXTURES):
                numbers = {name: rng.choice(pools[name], sizes[name]) for name in optional}
                yield {name: np.where(rng.random(len(x)) < 0.3, np.nan, x) for name, x in numbers.items()}
        for x in self._inputs:
            if x.role is Role.CATEGORIES:
                yield {x.name: np.array([len(x.names)])}
            if x.role is Role.MASK and x.type != DataType.BOOL:
                yield {x.name: np.array([2, 1, 1])}
                if x.type.is_floating_point():
                    yield {x.name: np.array([0.5, 0.75, 0.25])}

    def _pool(self, x: Input) -> npt.NDArray[np.float64]:
        """Return the numbers worth trying for an input: above all each breakpoint and its two neighbours."""
        if x.type == DataType.BOOL and x.role is not Role.MASK:
            return np.array([0.0, 1.0])
        is_float = x.type.is_floating_point()
        if x.role not in (Role.NUMBERS, Role.LENGTHS, *INDICES) or not (is_float or x.type.is_integer()):
            return np.zeros(0)
        step = STEP if is_float else 1
        nearest = [round(number / step) for number in self._breakpoints[x.name].numbers]
        numbers = [(n + side) * step for n in nearest for side in (0, -1, 1)]
        if is_float:  # from 4096 on, float32 is coarser than the grid
            numbers += [n * step * share for n in nearest if abs(n) >= 2**24 for share in (0.999, 1.001)]
        if x.limit and x.role in INDICES:
            numbers = [x.limit - 1, -1, 0, -x.limit, *(n for n in numbers if -x.limit <= n < x.limit)]
        elif x.limit:
            numbers = [x.limit, 1]
        else:
            numbers += PLAIN
        low, high = (x.type.min, x.type.max)
        return np.array([n for n in dict.fromkeys(numbers) if float(low) <= n <= float(high)], np.float64)

    def _changed(self, seed: int, changes: Tensors) -> Tensors:
        feeds = sample(self._inputs, seed)
        for name, numbers in changes.items():
            feeds[name] = np.resize(numbers, feeds[name].shape).astype(feeds[name].dtype)
        return self._finished(feeds, seed)

    def _finished(self, feeds: Tensors, seed: int) -> Tensors:
        for x in self._inputs:
            if x.type.is_floating_point():
                feeds[x.name] = np.asarray(np.round(feeds[x.name] / np.float64(STEP)) * STEP, x.type.numpy())
            elif x.limit and self._breakpoints[x.name].scatters:
                feeds[x.name] = _distinct_places(feeds[x.name], x.limit, seed)
        return {**feeds, **self._pinned}


def _distinct_places(like: Array, entries: int, first: int) -> Array:
    """Return indices that differ along every axis, and that count from the end wherever those in `like` do."""
    places = (np.indices(like.shape).sum(0) + first) % entries
    return np.asarray(np.where(like < 0, places - entries, places), like.dtype)
