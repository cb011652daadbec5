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
    firsts = np.array([gate.first for gate in gates])
    levels = np.zeros(len(gates), int)
    batches: dict[tuple[int, str, int, bytes | None], list[Gate]] = {}
    for at in reversed(range(len(gates))):
        gate = gates[at]
        if gate.kind not in SUPPLIED:
            for cells in gate.operands:
                owners = np.searchsorted(firsts, np.unique(cells), "right") - 1
                levels[owners] = np.maximum(levels[owners], levels[at] + 1)
            table = gate.operands[0].tobytes() if gate.kind == "lookup" else None
            batches.setdefault((levels[at], gate.kind, terms_of(gate), table), []).insert(0, gate)
    in_order = sorted(batches.items(), key=lambda item: -item[0][0])
    return [Batch(cast(Computed, members[0].kind), members) for _, members in in_order]


def terms_of(gate: Gate) -> int:
    """Return the number of terms behind each of a gate's results, which is 1 unless it is a reduction."""
    return max(x.shape[-1] for x in gate.operands) if gate.kind in REDUCING else 1
