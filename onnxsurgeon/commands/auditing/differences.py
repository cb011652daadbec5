"""Measures how far a circuit's outputs are from a model's, on one scale for numbers, labels and comparisons.

The error of a label or of a comparison is the least change in the model's scores that would give it. So a near tie that
a rounding has flipped is a small error, and any other wrong label is a large one.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.errors import Rejected, shape_text
from onnxsurgeon.reveals import Reveal
from onnxsurgeon.surgery.checks.tolerance import LEAST_SHARE, Tolerance, whole_floors


class Difference(NamedTuple):
    """The largest error in the outputs for one input."""

    share: float  # of the magnitude of the model's output
    text: str
    has_other_label: bool = False


@dataclass(frozen=True)
class Scale:
    """Measures differences. `reveals` says how the key's outputs follow from the model's, unless they are those."""

    reveals: Sequence[Reveal]
    floors: dict[str, Array]  # The least magnitude that each of the model's float outputs counts as.

    @classmethod
    def of(cls, reveals: Sequence[Reveal], usual: Sequence[Tensors], recorded: Mapping[str, Array]) -> Self:
        """Take each floor from the model's `usual` outputs. One that the folder records can only lower it."""
        floors = {name: floor / LEAST_SHARE for name, floor in whole_floors(usual).items()}
        for name in floors.keys() & recorded.keys():
            with suppress(ValueError):
                fits = np.broadcast_to(recorded[name], usual[0][name].shape).ndim == recorded[name].ndim
                if fits or not recorded[name].ndim:
                    floors[name] = np.asarray(np.fmin(floors[name], recorded[name]))
        return cls(reveals, floors)

    def difference(self, got: Tensors, expected: Tensors, ignored: Mapping[str, Array]) -> Difference:
        """Compare what a proof would show with the model's outputs. `ignored` marks those at padded positions."""
        found = [Difference(0, "")]
        for reveal in self.reveals or [Reveal(name, name) for name in got]:
            name, y = reveal.name, expected[reveal.output]
            marks = ignored.get(reveal.output, np.zeros(y.shape, bool))
            wanted, hidden = (reveal.of(y), reveal.ignored(marks, y)) if self.reveals else (y, marks)
            if wanted.shape != got[name].shape:
                raise Rejected(f"the model's {name} is {shape_text(wanted.shape)}, and the key's is not.")
            if wanted.dtype.kind == "f":
                error = Tolerance(0, {name: self.floors[name]}).error(got, expected, ignored)
                found.append(Difference(error.share, str(error)))
            elif (differs := (got[name] != wanted) & ~hidden).any():
                margins = self._margins(reveal, got[name], expected).reshape(differs.shape)
                share = float(np.nan_to_num(margins[differs].max(), nan=math.inf, posinf=math.inf))
                found.append(Difference(share, f"{name} is not the model's", True))
        return max(found)._replace(has_other_label=any(x.has_other_label for x in found))

    def _margins(self, reveal: Reveal, got: Array, expected: Tensors) -> Array:
        """For each element of a label or a comparison, how far the model is from giving the circuit's."""
        y = expected[reveal.output]
        with np.errstate(all="ignore"):
            if y.dtype.kind == "f" and reveal.relation:
                return np.asarray(
                    np.abs(reveal.compared(y) - reveal.threshold) / self._size(reveal.output, y)
                )
            if y.dtype.kind == "f":
                chosen = np.arange(y.shape[-1]) == got.reshape(*y.shape[:-1], 1)
                gaps = y.max(-1) - y.max(-1, where=chosen, initial=-math.inf)
                return np.asarray(gaps / 2 / self._size(reveal.output, y))
            # The model gives the label itself. It is near a tie if the two best scores beside it are.
            for name, scores in expected.items():
                if scores.dtype.kind == "f" and scores.size > got.size == scores.size // scores.shape[-1]:
                    second, first = np.sort(scores.reshape(got.size, -1)).T[-2:]
                    return np.asarray((first - second) / 2 / self._size(name, scores))
        return np.full(got.shape, math.inf)

    def _size(self, name: str, y: Array) -> float:
        return float(max(np.abs(y).max(), self.floors[name].max()))
