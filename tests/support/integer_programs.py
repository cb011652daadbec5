"""Small integer programs for the tests of the IR and of the gadgets."""

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.encoding import Encoding

PLAIN = Encoding(np.array(1.0), np.array(0))


def with_every_operation():
    """Return a program that accepts all 2x3 inputs in [-40, 50], and its last tensor of each operation.

    An operation that can be proved with a challenge or without one occurs in both ways, and last without.
    """
    ints = ProgramBuilder("a node")
    x = ints.input((2, 3), -40, 50, PLAIN)
    weights = ints.constant(np.array([[3, -2], [5, 7], [-1, 4]]))
    bias = ints.constant(np.array([900, 1000]))
    raised = ints.plus(x, 41)
    sums = ints.sums(x, weights, bias, lane_bits=28)
    public = [ints.constant(own.elements, is_public=True) for own in (weights, bias)]
    table = np.arange(184).reshape(92, 2) % 7
    outputs = [
        ints.take([x, raised], np.array([[11, 0], [3, 3]])),
        ints.affine(x, *public),
        ints.linear(x, *public, shift=3, width=8, is_challenged=True),
        ints.apply("matmul", [raised, ints.reshape(x, (3, 2))], is_challenged=True),
        ints.apply("lookup", [ints.constant(table, is_public=True), raised], is_challenged=True),
        ints.norm(x),
        ints.sub(ints.constant(np.array([1, 2, 3])), x),
        ints.mul(x, raised),
        ints.sum(x),
        ints.maximum(x),
        ints.matmul(x, ints.reshape(raised, (3, 2))),
        ints.linear(x, weights, bias, shift=3, width=8),
        ints.shift(sums, 3, 8),
        ints.lookup(ints.constant(table), raised),
        ints.quotient(ints.constant(1000), raised, 10),
        ints.root(raised),
        ints.within(x, -45, 60),
    ]
    program = ints.program([x], outputs, [])
    return program, {y.op: y for y in program.tensors}


def with_every_claim():
    """Return a program of two ids below 40 whose products are all challenged, and its computed tensors in two halves."""
    ints, rng = ProgramBuilder("a node"), np.random.default_rng(0)

    def public(low, high, *shape):
        return ints.constant(rng.integers(low, high, shape), is_public=True)

    ids = ints.input((2,), 0, 39, PLAIN)
    rows = ints.apply("lookup", [public(0, 16, 40, 4), ids], is_challenged=True)
    columns = ints.take([rows], np.arange(8).reshape(2, 4).T)
    product = ints.apply("matmul", [rows, columns], is_challenged=True)
    weights, bias = public(-50, 50, 2, 3), public(10**5, 15 * 10**4, 3)
    rounded = ints.linear(product, weights, bias, shift=9, width=9, is_challenged=True)
    exact = ints.affine(rounded, public(-300, 300, 3, 2), public(-9, 9, 2))
    total = ints.sum(exact)
    return ints.program([ids], [total], []), ([ids, rows, product], [rounded, exact, total])


def samples(count):
    """Return inputs for that program: both ends of the range, and then random ones."""
    drawn = np.random.default_rng(0).integers(-40, 51, (count, 2, 3))
    return [[x] for x in (np.full((2, 3), -40), np.full((2, 3), 50), *drawn)]
