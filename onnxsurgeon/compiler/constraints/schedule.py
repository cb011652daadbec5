"""Joins a part's gates into a few wide batches, each of which becomes one ONNX operator.

A hint is an input of the part and waits for no gate, so even a deep model gives a part of only a few levels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from onnxsurgeon.compiler.constraints.gates import REDUCING, SUPPLIED, Computed, Gate, flat
from onnxsurgeon.compiler.ir.program import Array


@dataclass(frozen=True)
class Batch:
    """Gates of one kind, none of which reads another. Its reductions have one length, and its lookups one table."""

    kind: Computed
    gates: list[Gate]

    @property
    def results(self) -> int:
        """The number of cells that it fills."""
        return sum(math.prod(gate.shape) for gate in self.gates)

    @property
    def cells(self) -> Array:
        """The cells that it fills, gate after gate."""
        return flat([gate.cells for gate in self.gates])

    @property
    def terms(self) -> int:
        """The number of terms behind each result."""
        return terms_of(self.gates[0])

    @property
    def table(self) -> Array:
        """The cells of the table, for a batch of lookups."""
        return self.gates[0].operands[0]


def schedule(gates: Sequence[Gate]) -> list[Batch]:
    """Return the computed gates in batches, each after those that it reads.

    A gate's level is the length of the longest chain of gates that wait for it. So each runs as late as it can, which
    brings the lookups in one table together.
    """
    levels = _levels(gates, np.zeros(len(gates), int))
    if hosted := _hosted(gates):
        floors = np.zeros(len(gates), int)
        for lookups in hosted:
            floors[lookups] = levels[lookups].max()
        levels = _levels(gates, floors)
    batches: dict[tuple[int, str, int, bytes | None], list[Gate]] = {}
    for gate, level in reversed(list(zip(gates, levels))):
        if gate.kind not in SUPPLIED:
            table = gate.operands[0].tobytes() if gate.kind == "lookup" else None
            batches.setdefault((level, gate.kind, terms_of(gate), table), []).insert(0, gate)
    in_order = sorted(batches.items(), key=lambda item: -item[0][0])
    return [Batch(cast(Computed, members[0].kind), members) for _, members in in_order]


def _levels(gates: Sequence[Gate], floors: Array) -> Array:
    owner_of = np.repeat(np.arange(len(gates)), [math.prod(gate.shape) for gate in gates])
    levels = floors.copy()
    for at, gate in reversed(list(enumerate(gates))):
        for owners in (owner_of[cells] for cells in gate.operands if gate.kind not in SUPPLIED):
            levels[owners] = np.maximum(levels[owners], levels[at] + 1)
    return levels


def _hosted(gates: Sequence[Gate]) -> list[list[int]]:
    """Return the lookups in each table that serves a function and the range checks, which come after the context.

    They move up to one level, so that the table is laid out once unless one of them reads another.
    """
    context = next((at for at, gate in enumerate(gates) if gate.kind == "context"), len(gates))
    by_table: dict[bytes, list[int]] = {}
    for at, gate in enumerate(gates):
        if gate.kind == "lookup":
            by_table.setdefault(gate.operands[0].tobytes(), []).append(at)
    return [lookups for lookups in by_table.values() if lookups[0] < context < lookups[-1]]


def terms_of(gate: Gate) -> int:
    """Return the number of terms behind each of a gate's results, which is 1 unless it is a reduction."""
    return max(x.shape[-1] for x in gate.operands) if gate.kind in REDUCING else 1
