"""Joins a part's gates into a few wide operators. Hints wait for nothing, so a part is only a few levels deep."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.compiler.constraints.gates import SUPPLIED, Gate, Kind, flat
from onnxsurgeon.compiler.ir.program import Array

REDUCING: tuple[Kind, ...] = ("dot", "sum", "product")


@dataclass(frozen=True)
class Batch:
    """Gates of one kind, none of which reads another. Reductions have one length, and lookups one table."""

    kind: Kind
    gates: list[Gate]

    @property
    def results(self) -> int:
        return sum(math.prod(gate.shape) for gate in self.gates)

    @property
    def cells(self) -> Array:
        return flat([gate.cells for gate in self.gates])

    @property
    def terms(self) -> int:
        return terms_of(self.gates[0])

    @property
    def table(self) -> Array:
        return self.gates[0].operands[0]


def schedule(gates: Sequence[Gate]) -> list[Batch]:
    """Each gate runs as late as it can, which brings the lookups in one table together."""
    firsts = np.array([gate.first for gate in gates])
    levels = np.zeros(len(gates), int)  # before the end
    batches: dict[Hashable, list[Gate]] = {}
    for at in reversed(range(len(gates))):
        gate = gates[at]
        if gate.kind not in SUPPLIED:
            for cells in gate.operands:
                owners = np.searchsorted(firsts, np.unique(cells), "right") - 1
                levels[owners] = np.maximum(levels[owners], levels[at] + 1)
            table = gate.operands[0].tobytes() if gate.kind == "lookup" else None
            batches.setdefault((levels[at], gate.kind, terms_of(gate), table), []).insert(0, gate)
    in_order = sorted(batches.items(), key=lambda item: -item[0][0])  # type: ignore[index]
    return [Batch(members[0].kind, members) for _, members in in_order]


def terms_of(gate: Gate) -> int:
    return max(x.shape[-1] for x in gate.operands) if gate.kind in REDUCING else 1
