"""A part as ezkl will constrain it: numbered *cells* that hold field elements, and gates that each fill a run of them.

The gates do not include the values of the constants. So parts that differ only in those have one wiring, which is
called their template, and share a key.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, assert_never, cast, get_args

import numpy as np

from onnxsurgeon.compiler.ir.operations import matrix_product
from onnxsurgeon.compiler.ir.program import Array, Shape, numbered
from onnxsurgeon.field import signed

# Each column of constants begins with rows that no gate reads: the context's hash, and then salts that are fresh in
# each proof. The salts hide the weights; see proving/blinding.py.
FREE_ROWS = 5

# Cells that come from outside. A commitment in the key binds the constants, and the sender's commitment binds the cells
# that are received. The secrets are the model's input, which the prover chooses.
Integers = Literal["constant", "received", "secret"]
# Cells from outside that hold any field element. The context is only published, and a blinder hides a record's digest.
# The verifier computes a challenge, and each public matrix that is folded with one, after all else is committed.
Drawn = Literal["challenge", "folded"]
Elements = Literal["context", "blinder", Drawn]
Given = Literal[Integers, Elements]
# Cells that the prover supplies, and that later gates must pin to one value. A hint constrains nothing by itself: its
# operands only tell an honest prover how to fill it.
# A claim is a hint that a challenge pins.
Claim = Literal["layer", "matmul", "rows"]
Hint = Literal["digits", "copy", "quotient", "root", "maximum", Claim]
# Cells that ezkl computes and constrains. A reduction works along the last axis. A lookup gives table[index], and can
# be satisfied only if 0 <= index < len(table).
Reduction = Literal["dot", "sum", "product"]
Computed = Literal["add", "sub", "mul", "lookup", Reduction]
Kind = Literal[Given, Hint, Computed]

CLAIMS: tuple[Kind, ...] = get_args(Claim)
DRAWN: tuple[Kind, ...] = get_args(Drawn)
HINTS: tuple[Kind, ...] = get_args(Hint)
SUPPLIED: tuple[Kind, ...] = (*get_args(Given), *HINTS)
PRIVATE: tuple[Kind, ...] = ("secret", "blinder", *HINTS)  # These stand in the sent and the hidden columns.
REDUCING: tuple[Kind, ...] = get_args(Reduction)

Range = tuple[Array, int, int]  # cells, and the least and the most that they may hold


@dataclass(frozen=True, eq=False)
class Gate:
    """One step on whole arrays. It fills as many cells as its shape has elements, starting at cell `first`."""

    kind: Kind
    operands: tuple[Array, ...]  # arrays of cell numbers, which broadcast
    first: int
    shape: Shape
    # The width of a lane, on an `add` that completes packed sums and on the `digits` that unpack them. Otherwise 0.
    lane_bits: int = 0
    matrices: tuple[int, ...] = ()  # those of the part's public matrices that a claim or a folding is about

    @property
    def cells(self) -> Array:
        """The numbers of its cells, in its shape."""
        return numbered(self.shape, self.first)

    @property
    def run(self) -> slice:
        """The numbers of its cells, as a slice."""
        return slice(self.first, self.first + math.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Wiring:
    """The gates of a part, the committed columns in which its supplied cells stand, and its public cells."""

    gates: list[Gate]
    constants: list[Array]  # this and the next three list the cells of each column
    received: list[Array]  # the links from earlier parts
    sent: list[Array]  # the links to later parts
    hidden: list[Array]  # the secrets and hints that are not sent
    zeros: Array  # public cells, which the verifier demands to be 0
    published: Array  # public cells that hold results
    digests: Array = field(default_factory=lambda: flat([]))  # public cells that hold a record's digests
    challenges: list[Array] = field(default_factory=list)  # the last columns, all of whose cells are public

    @property
    def columns(self) -> list[Array]:
        """The columns before the challenge, in the order of ezkl's inputs, which is also that of the commitments at the start of a proof."""
        return [*self.constants, *self.received, *self.sent, *self.hidden]

    @property
    def public(self) -> Array:
        """The public cells, in the order of a proof's public values."""
        return flat([self.zeros, self.cells_of("context"), self.published, self.digests, *self.challenges])

    @property
    def free_rows(self) -> int:
        """The rows before each column's constants. A circuit folder of version 1 has no context, and no such rows."""
        return FREE_ROWS if self.cells_of("context").size else 0

    @property
    def cell_count(self) -> int:
        """The number of cells of all gates."""
        return int(self.gates[-1].run.stop)

    @cached_property
    def likeness(self) -> int:
        """A hash of the gates and the columns, without what only the checker reads."""
        gates = ((x.kind, x.shape, *(cells.tobytes() for cells in x.operands)) for x in self.gates)
        return hash((*map(hash, gates), *(cells.tobytes() for cells in self.columns)))

    def cells_of(self, *kinds: Kind) -> Array:
        """Return the cells of all gates of these kinds, in order."""
        return flat([gate.cells for gate in self.gates if gate.kind in kinds])

    def depending_on(self, *kinds: Kind) -> Array:
        """Mark the cells of each gate that is of these kinds, or that reads a marked cell."""
        is_marked = np.zeros(self.cell_count, bool)
        for gate in self.gates:
            is_marked[gate.run] = gate.kind in kinds or any(is_marked[x].any() for x in gate.operands)
        return is_marked

    def in_field(self) -> Array:
        """Mark the cells that hold arbitrary field elements. All other cells hold integers that never wrap."""
        return self.depending_on(*get_args(Elements))


def flat(pieces: Sequence[Array]) -> Array:
    """Join arrays of any shape into one vector. There may be none."""
    return np.concatenate([np.zeros(0, np.int64), *(np.ravel(piece) for piece in pieces)])


def in_columns(cells: Array, room: int) -> list[Array]:
    """Cut a vector of cells into columns of `room` cells. The last may be shorter."""
    return [cells[first : first + room] for first in range(0, len(cells), room)]


def solve(wiring: Wiring, given: Mapping[Kind, Array], matrices: Sequence[Array] = ()) -> Array:
    """Return the witness: the value of every cell as an honest prover fills it, in Python's integers.

    `given` holds the cells from outside by their kind. Those of a kind that it lacks are 0. `matrices` are the part's
    public ones.
    """
    values = np.zeros(wiring.cell_count, object)
    in_field = wiring.in_field()
    for kind, elements in given.items():
        values[wiring.cells_of(kind)] = elements.astype(object)
    for gate in wiring.gates:
        if gate.kind not in get_args(Given):
            operands = [values[np.atleast_1d(cells)] for cells in gate.operands]
            own = [matrices[at] for at in gate.matrices]
            values[gate.run] = np.ravel(
                _filled(cast(Hint | Computed, gate.kind), operands[0], operands[-1], own)
            )
            if in_field[gate.first]:
                values[gate.run] = list(map(signed, values[gate.run]))
    return values


def _filled(kind: Hint | Computed, a: Array, b: Array, matrices: list[Array]) -> Array:
    """Return the honest values of a gate's cells. `a` is its first operand, and `b` its second, if it has one."""
    match kind:
        case "digits":  # of a, at the rising weights b. What lies below the lowest weight is left over.
            digits: list[Array] = []
            for weight in b[::-1]:
                digits.insert(0, a // weight)
                a = a % weight
            return np.stack(digits, -1)
        case "layer":
            weights, bias = matrices
            peak = int(np.abs(a).max()) * int(np.abs(weights, dtype=np.int64).sum(0).max())
            return _filled("digits", (matrix_product(a, weights, peak) + bias).astype(object), b, [])
        case "matmul":
            return np.asarray(a.astype(np.int64) @ b.astype(np.int64), object)
        case "rows":
            return np.asarray(matrices[0][a.astype(np.int64)], object)
        case "copy":
            return a
        case "quotient":
            return np.asarray(a // b)
        case "root":
            return np.asarray(np.frompyfunc(math.isqrt, 1, 1)(a))
        case "maximum":
            return np.asarray(a.max(-1))
        case "add" | "sub" | "mul":
            return np.asarray({"add": np.add, "sub": np.subtract, "mul": np.multiply}[kind](a, b))
        case "dot":
            return np.asarray((a * b).sum(-1))
        case "sum":
            return np.asarray(a.sum(-1))
        case "product":
            return np.asarray(a.prod(-1))
        case "lookup":
            return np.asarray(a[b.astype(np.int64)])
    assert_never(kind)
