"""A part as ezkl will constrain it: numbered cells of field elements, and gates that each fill a run of them.

Gates say nothing of the constants' values, so parts of one shape share them, and with them a key.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, Shape, numbered

Kind = Literal[
    # The prover supplies these cells.
    "constant",  # bound by the commitment that the key lists
    "received",  # bound by the commitment of the part that sends them
    "secret",  # the model's input
    # Hints. It supplies these too, and the gates after each leave it no choice. Their operands say how to find them.
    "digits",  # of a value, at the given weights, the highest last
    "copy",
    "quotient",
    "root",
    "maximum",  # over the last axis
    # ezkl computes these.
    "add",
    "sub",
    "mul",
    "dot",  # over the last axis
    "sum",
    "product",
    "lookup",  # table[index], which holds only for 0 <= index < len(table)
]
Range = tuple[Array, int, int]  # cells, and the least and the most that they may hold
HINTS: tuple[Kind, ...] = ("digits", "copy", "quotient", "root", "maximum")
SUPPLIED: tuple[Kind, ...] = ("constant", "received", "secret", *HINTS)


@dataclass(frozen=True, eq=False)
class Gate:
    kind: Kind
    operands: tuple[Array, ...]  # cells, which broadcast
    first: int
    shape: Shape
    lane_bits: int = 0  # of an add that completes packed sums, and of the digits that unpack them

    @property
    def cells(self) -> Array:
        return numbered(self.shape, self.first)

    @property
    def run(self) -> slice:
        return slice(self.first, self.first + math.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Wiring:
    gates: list[Gate]
    constants: list[Array]  # the cells of each committed column
    received: list[Array]
    sent: list[Array]
    hidden: list[Array]  # the other secrets and hints
    zeros: Array  # public, and the verifier demands that they are 0
    published: Array  # the public cells after those

    @property
    def columns(self) -> list[Array]:
        """In the order of ezkl's inputs, and so of the commitments that open a proof."""
        return [*self.constants, *self.received, *self.sent, *self.hidden]

    @property
    def public(self) -> Array:
        return flat([self.zeros, self.published])

    @property
    def cell_count(self) -> int:
        return int(self.gates[-1].run.stop)

    def cells_of(self, kind: Kind) -> Array:
        return flat([gate.cells for gate in self.gates if gate.kind == kind])


def flat(pieces: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *(np.ravel(piece) for piece in pieces)])


def in_columns(cells: Array, room: int) -> list[Array]:
    return [cells[first : first + room] for first in range(0, len(cells), room)]


def solve(wiring: Wiring, constants: Array, received: Array, secrets: Array) -> Array:
    """Every cell as an honest prover fills it, in Python's integers."""
    values = np.zeros(wiring.cell_count, object)
    given: dict[Kind, Array] = {"constant": constants, "received": received, "secret": secrets}
    for kind, elements in given.items():
        values[wiring.cells_of(kind)] = elements.astype(object)
    for gate in wiring.gates:
        if gate.kind not in given:
            operands = [values[np.atleast_1d(cells)] for cells in gate.operands]
            values[gate.run] = np.ravel(_filled(gate.kind, operands))
    return values


def _filled(kind: Kind, operands: list[Array]) -> Array:
    match kind, operands:
        case "digits", [rest, weights]:
            digits: list[Array] = []
            for weight in weights[::-1]:
                digits.insert(0, rest // weight)
                rest = rest % weight
            return np.stack(digits, -1)
        case "copy", [x]:
            return x
        case "quotient", [a, b]:
            return np.asarray(a // b)
        case "root", [x]:
            return np.asarray(np.frompyfunc(math.isqrt, 1, 1)(x))
        case "maximum", [x]:
            return np.asarray(x.max(-1))
        case "dot", [a, b]:
            return np.asarray((a * b).sum(-1))
        case "sum", [x]:
            return np.asarray(x.sum(-1))
        case "product", [x]:
            return np.asarray(x.prod(-1))
        case "lookup", [table, index]:
            return np.asarray(table[index.astype(np.int64)])
    return np.asarray({"add": np.add, "sub": np.subtract, "mul": np.multiply}[kind](*operands))
