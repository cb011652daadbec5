"""The interpreter gives exact results, says why it refuses a sample, and catches a false assertion."""

import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import refusal
from integer_programs import PLAIN

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.interpreter import interpret, interpret_stacked
from onnxsurgeon.compiler.ir.verifier import InvalidProgram


def program_of(build, peak=100):
    """Return the program that `build` makes of one input."""
    ints = ProgramBuilder("here")
    x = ints.input((1,), -peak, peak, PLAIN)
    return ints.program([x], [build(ints, x)], [])


def run(build, *numbers, peak=100):
    """Return the trace of each number in that program."""
    program = program_of(build, peak)
    return interpret(program, [[np.array([number])] for number in numbers], program.outputs)


def test_roots_are_exact_beyond_what_a_double_holds():
    numbers = [(2**30 + 1) ** 2 + step for step in (-1, 0, 1)]
    found = [
        y.item() for trace in run(ProgramBuilder.root, *numbers, peak=2**61) for y in trace.values.values()
    ]
    assert found == list(map(math.isqrt, numbers))


@pytest.mark.parametrize(("count", "peak"), [(1, 2**61), (2, 2**60), (63, 2**57), (64, 2**57), (4096, 2**46)])
def test_a_norm_is_exact_for_rows_whose_squares_no_tensor_could_hold(count, peak):
    """One row's sum is a square, and another's is just below one."""
    ints = ProgramBuilder()
    x = ints.input((5, count), -peak, peak, PLAIN)
    rows = np.zeros(x.shape, np.int64)
    rows[0], rows[1] = np.random.default_rng(0).integers(-peak, peak, count), 1 - peak
    rows[2, 0] = -peak
    rows[3, :2] = [2**39 - 1, 2**20 - 1][:count]
    (trace,) = interpret(ints.program([x], [y := ints.norm(x)], []), [[rows]], [y])
    assert trace.values[y].tolist() == [[math.isqrt(sum(n * n for n in row))] for row in rows.tolist()]


@pytest.mark.parametrize(
    ("build", "number", "reason", "is_uncalibrated"),
    [
        (lambda ints, x: x, 101, "here holds 101, outside its range of -100 to 100", False),
        (lambda ints, x: ints.within(x, 0, 5), 6, "beyond its range", True),
        (lambda ints, x: ints.shift(x, 2, 3), 32, "beyond its range", True),
        (lambda ints, x: ints.root(x), -1, "root of a negative number", False),
        (lambda ints, x: ints.quotient(ints.constant(7), x, 3), 0, "divides by 0", False),
        (lambda ints, x: ints.lookup(ints.constant(np.arange(3)), x), 3, "entry 3 of a table of 3", False),
        (lambda ints, x: ints.lookup(ints.constant(np.ones(1)), ints.plus(x, -1)), 2, "fails a check", False),
    ],
)
def test_a_refusal_has_its_reason_and_spares_the_other_samples(build, number, reason, is_uncalibrated):
    program = program_of(build)
    traces = interpret_stacked(program, 2, [np.array([[1], [number]])], program.outputs)
    assert traces[0].refusal is None and reason in traces[1].refusal
    assert traces.uncalibrated == ({1} if is_uncalibrated else set())


@pytest.mark.parametrize(
    "build",
    [
        lambda ints, x: ints.known(ints.plus(x, 1), 0, 10),
        lambda ints, x: ints.sub(x, ints.constant(-1), (0, 10)),
        lambda ints, x: ints.mul(x, x, (0, 81)),
        lambda ints, x: ints.append(replace(ints.sum(ints.expand(x, (2,))), high=18)),
    ],
)
def test_a_false_assertion_is_a_fault_if_an_accepted_input_shows_it(build):
    assert [trace.refusal is None for trace in run(build, 0, 9, 101)] == [True, True, False]
    message = refusal(InvalidProgram, run, build, 0, 10)
    assert "but asserts" in message and "a fault of onnxsurgeon" in message


def test_an_assertion_may_rest_on_a_later_check():
    (trace,) = run(lambda ints, x: ints.within(ints.known(ints.plus(x, 1), 0, 10), 0, 10), 50)
    assert trace.refusal
