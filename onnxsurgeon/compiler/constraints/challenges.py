"""Challenged products: the prover commits to a result, and the gates check one random combination of each row.

This is Freivalds' check, with its challenge r drawn after the commitments. For Y = XW, the gates check Yr = X(Wr).
That takes one slot for each element of X and of Y, where computing the product takes one for each multiplication.
A wrong row passes with a chance of 2^-128. Public matrices never enter the gates: the verifier *folds* them with r.

Each function returns the hints, and the *residues*, which the caller must hold to 0. proving/challenges.py draws r.
"""

import numpy as np

from onnxsurgeon.compiler.constraints.writer import GateWriter
from onnxsurgeon.compiler.ir.program import Array


def layer(
    writer: GateWriter, x: Array, weights: Array, bias: Array, places: list[int]
) -> tuple[Array, Array]:
    """Have the prover supply x @ weights + bias, as digits at these places along a new last axis.

    The circuit checks sum(place * (digits . r)) = x . (weights r) + bias r for each row. One digit at the place 1 is
    the sum itself. Several are its digits once the caller has held each to its range.
    """
    columns = weights.shape[1]
    matrices = writer.public_matrices(
        weights, np.broadcast_to(bias, (*bias.shape[:-1], columns)).reshape(-1, columns)
    )
    factors = writer.numbers(*places)
    digits = writer.gate("layer", [x, factors], (len(x), columns, len(places)), matrices=matrices)
    r = writer.gate("challenge", [], (columns,))
    folded_weights, folded_bias = (_folded(writer, r, number) for number in matrices)
    claimed = writer.reduce("dot", writer.reduce("dot", digits.swapaxes(1, 2), r), factors)
    true = writer.pair("add", writer.reduce("dot", x, folded_weights), folded_bias)
    return digits, writer.pair("sub", claimed, true)


def product(writer: GateWriter, a: Array, b: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Have the prover supply a @ b for two computed tensors. The circuit checks y . r = a . (b r) for each row."""
    y = writer.gate("matmul", [a, b], shape)
    r = writer.gate("challenge", [], shape[-1:])
    true = writer.reduce("dot", a, writer.reduce("dot", b, r)[..., None, :])
    return y, writer.pair("sub", writer.reduce("dot", y, r), true)


def rows(writer: GateWriter, table: Array, index: Array, length: int) -> tuple[Array, Array, Array]:
    """Have the prover supply table[index] for a public matrix. The circuit checks y . r = (table r)[index].

    The lookup reads one entry for each row of the table, however wide that is. Those entries are repeated to this
    length, and are returned too.
    """
    matrices = writer.public_matrices(table)
    y = writer.gate("rows", [index], (*np.shape(index), table.shape[1]), matrices=matrices)
    r = writer.gate("challenge", [], table.shape[1:])
    entries = np.resize(_folded(writer, r, *matrices), length)
    true = writer.gate("lookup", [entries, index], np.shape(index))
    return y, writer.pair("sub", writer.reduce("dot", y, r), true), entries


def _folded(writer: GateWriter, r: Array, matrix: int) -> Array:
    return writer.gate("folded", [r], writer.matrices[matrix].shape[:1], matrices=(matrix,))
