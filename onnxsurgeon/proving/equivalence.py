"""Tests that the program which is written computes the same as the program whose accuracy was measured.

Between the two lie the passes that cut a program into parts, and the folder's format. A fault in any of them
would leave `compile` reporting the accuracy of a circuit that it never wrote.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.ir.program import Array, Program
from onnxsurgeon.errors import CannotFix

EXTREME_TRIALS = 3  # the number of random inputs within the ranges, and the most that lie just beyond them


def require_equivalent(measured: Program, written: Program, inputs: Sequence[Sequence[Array]]) -> None:
    """Raise `CannotFix` unless both programs refuse the same inputs, and give the same integers for the others.

    `inputs` hold the model's numbers. Since those are seldom refused, integers from all over the inputs' ranges
    and from just beyond them are tried too.
    """
    extremes = list(_extreme_integers(measured, encoded(measured, inputs[0])))
    before = interpret(measured, [*(encoded(measured, x) for x in inputs), *extremes], measured.results)
    after = interpret(written, [*(encoded(written, x) for x in inputs), *extremes], written.results)
    for first, second in zip(before, after, strict=True):
        if (first.refusal is None) != (second.refusal is None):
            raise _differs(f"only one of them refuses an input: {first.refusal or second.refusal}")
        pairs = zip(measured.results, written.results, strict=True)
        if not first.refusal and not all(np.array_equal(first.values[a], second.values[b]) for a, b in pairs):
            raise _differs("they give other integers for one input")


def _extreme_integers(program: Program, usual: list[Array]) -> Iterator[list[Array]]:
    rng = np.random.default_rng(0)
    for _ in range(EXTREME_TRIALS):
        yield [np.asarray(rng.integers(x.low, x.high, x.shape, endpoint=True)) for x in program.inputs]
    for at in rng.permutation(len(usual))[:EXTREME_TRIALS]:
        beyond = usual[at].copy()
        beyond.flat[rng.integers(beyond.size)] = program.inputs[at].high + 1
        yield [*usual[:at], beyond, *usual[at + 1 :]]


def _differs(how: str) -> CannotFix:
    advice = "This is a fault of onnxsurgeon; please report it."
    return CannotFix(f"the circuit that would be written is not the one that was measured: {how}.", advice)
