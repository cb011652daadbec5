"""Appends gates to a part, and numbers their cells. It checks nothing; the gadgets do that."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onnxsurgeon.compiler.constraints.gates import HINTS, Gate, Kind
from onnxsurgeon.compiler.ir.program import Array, Shape


class GateWriter:
    """Collects gates. Every operand and every result of a method is an array of cell numbers.

    Constants are never deduplicated: the wiring must not depend on their values, or parts could not share a key.
    """

    def __init__(self) -> None:
        self.gates: list[Gate] = []
        # For each constant gate, a function that gives its values. A part is often built only to be measured.
        self.constants: list[Callable[[], Array]] = []
        self.matrices: list[Array] = []  # the public ones, which the verifier folds with a challenge

    @property
    def cell_count(self) -> int:
        """The number of cells so far."""
        return self.gates[-1].run.stop if self.gates else 0

    @cached_property
    def zero(self) -> Array:
        """One cell that holds 0 in every part, for tables of zeros."""
        return self.numbers(0)

    def gate(self, kind: Kind, operands: Sequence[Array], shape: Shape, **more: Any) -> Array:
        """Append a gate, and return its new cells. `more` holds its further fields."""
        self.gates.append(Gate(kind, tuple(map(np.asarray, operands)), self.cell_count, shape, **more))
        return self.gates[-1].cells

    def constant(self, elements: Array | int) -> Array:
        """Return new cells that hold these constants."""
        return self.deferred(np.shape(elements), lambda: np.asarray(elements))

    def deferred(self, shape: Shape, compute: Callable[[], Array]) -> Array:
        """Return new cells for constants that are computed only when the part is written."""
        self.constants.append(compute)
        return self.gate("constant", [], shape)

    def public_matrices(self, *matrices: Array) -> tuple[int, ...]:
        """Add matrices that the verifier holds, and return their numbers."""
        self.matrices += matrices
        return tuple(range(len(self.matrices) - len(matrices), len(self.matrices)))

    def numbers(self, *elements: int) -> Array:
        """Return a vector of new cells that hold these constants, which may exceed 64 bits."""
        return self.constant(np.array(elements, object))

    def pair(self, kind: Kind, a: Array, b: Array) -> Array:
        """Append an elementwise gate on two operands, which broadcast."""
        return self.gate(kind, [a, b], np.broadcast_shapes(np.shape(a), np.shape(b)))

    def reduce(self, kind: Kind, *operands: Array) -> Array:
        """Append a gate that reduces the last axis of its operands. A dot product of one term becomes a `mul`."""
        *shape, terms = np.broadcast_shapes(*(x.shape for x in operands))
        if kind == "dot" and terms == 1:
            return self.pair("mul", *(x[..., 0] for x in operands))
        return self.gate(kind, operands, tuple(shape))

    def kinds(self, cells: Array) -> set[Kind]:
        """Return the kinds of the gates that fill these cells."""
        owners = np.searchsorted([gate.first for gate in self.gates], np.ravel(cells), "right") - 1
        return {self.gates[owner].kind for owner in np.flatnonzero(np.bincount(owners))}

    def is_hint(self, cells: Array) -> bool:
        """Return whether these are distinct cells of hints or secrets, which can stand in a link without a copy."""
        return self.kinds(cells) <= {"secret", *HINTS} and bool(np.diff(np.sort(cells, None)).all())
