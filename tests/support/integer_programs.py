"""Small integer programs for the tests of the IR and of the gadgets."""

import numpy as np

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.encoding import Encoding

PLAIN = Encoding(np.array(1.0), np.array(0))


def with_every_operation():
    """Return a program that accepts all 2x3 inputs in [-40, 50], and one of its tensors for each operation."""
    ints = ProgramBuilder("a node")
    x = ints.input((2, 3), -40, 50, PLAIN)
    weights = ints.constant(np.array([[3, -2], [5, 7], [-1, 4]]))
    bias = ints.constant(np.array([900, 1000]))
    raised = ints.plus(x, 41)
    sums = ints.sums(x, weights, bias, lane_bits=28)
    outputs = [
        ints.take([x, raised], np.array([[11, 0], [3, 3]])),
        ints.sub(ints.constant(np.array([1, 2, 3])), x),
        ints.mul(x, raised),
        ints.sum(x),
        ints.maximum(x),
        ints.matmul(x, ints.reshape(raised, (3, 2))),
        ints.linear(x, weights, bias, shift=3, width=8),
        ints.shift(sums, 3, 8),
        ints.lookup(ints.constant(np.arange(184).reshape(92, 2) % 7), raised),
        ints.quotient(ints.constant(1000), raised, 10),
        ints.root(raised),
        ints.within(x, -45, 60),
    ]
    program = ints.program([x], outputs, [])
    return program, {y.op: y for y in program.tensors}


def samples(count):
    """Return inputs for that program: both ends of the range, and then random ones."""
    drawn = np.random.default_rng(0).integers(-40, 51, (count, 2, 3))
    return [[x] for x in (np.full((2, 3), -40), np.full((2, 3), 50), *drawn)]
