"""Keeps one copy of each wiring, so that a plan's memory grows with its templates and not with its parts."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field, fields

import numpy as np

from onnxsurgeon.compiler.constraints.gates import Range, Wiring
from onnxsurgeon.compiler.ir.program import Array


@dataclass
class Templates:
    """The distinct wirings of a plan, and the distinct lists of cells that its parts hold to a range."""

    _wirings: dict[Hashable, Wiring] = field(default_factory=dict)
    _cells: dict[Hashable, Array] = field(default_factory=dict)

    def wiring(self, new: Wiring) -> Wiring:
        """Return the first wiring that was equal to this one in every field."""
        gates = tuple(tuple(map(_key, vars(gate).values())) for gate in new.gates)
        others = tuple(_key(getattr(new, own.name)) for own in fields(new) if own.name != "gates")
        return self._wirings.setdefault((gates, others), new)

    def ranges(self, new: list[Range]) -> list[Range]:
        """Return the same ranges, with the cells of earlier ones where those are equal."""
        return [(self._cells.setdefault(_key(cells), cells), low, high) for cells, low, high in new]


def _key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(np.ascontiguousarray(value, np.int64).data).digest()
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else value
