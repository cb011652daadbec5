"""Tables of lines between uneven knots."""

import numpy as np
import pytest

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.quantize import piecewise
from onnxsurgeon.encoding import Encoding

HIGHEST, WIDTH = 2**40, 16
FUNCTIONS = {
    "logarithms": lambda x, column: 1000 * np.log2(x + 1.0 + 1e6 * column) + 1,
    "stairs": lambda x, column: 100.0 + 500 * np.minimum(x // (3 + column), 7),
    "spike": lambda x, column: np.where(x == 12345, 9000.0, 10 + 20 * column),
    "gap": lambda x, column: np.where((x > 2**20) & (x < 2**39), np.nan, 5 + x / 2**26 + column),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_program_stays_within_two_steps_and_refuses_where_the_function_has_no_result(name):
    function, ints = FUNCTIONS[name], ProgramBuilder()
    x = ints.input((2,), 0, HIGHEST, Encoding(np.array(1.0), np.array(0)))
    lines = piecewise.fit(function, 0, HIGHEST, 2, np.full(2, 12345))
    program = ints.program([x], [y := piecewise.interpolate(ints, lines, x, WIDTH)], [])
    spread = 2 ** np.random.default_rng(0).uniform(0, 40, 300)
    points = np.int64([*range(40), *spread, 12344, 12345, 12346, 2**20, 2**20 + 1, 2**39 - 1, 2**39, HIGHEST])
    for point, trace in zip(points, interpret(program, [[np.full(2, point)] for point in points], [y])):
        expected = function(np.full(2, point), np.arange(2))
        assert (trace.refusal is None) == np.isfinite(expected).all()
        assert trace.refusal or np.abs(trace.values[y] - expected).max() <= 2


def test_a_function_that_needs_too_many_knots_loses_accuracy_evenly():
    def function(x, column):
        return np.where(x == 12345, 0, 2**24 * np.log2(x + 2.0))

    lines = piecewise.fit(function, 0, HIGHEST, 1, np.array([12345]))
    points = np.int64([12344, 12345, 12346, *2 ** np.linspace(0, 40, 500)])
    assert len(lines.keys) <= piecewise.MOST_KNOTS
    assert np.abs(np.interp(points, lines.keys, lines.values) - function(points, 0)).max() < 2**24 * 1e-3


def test_even_stairs_get_a_knot_at_each_corner_and_no_others():
    lines = piecewise.fit(lambda x, column: 50.0 * (x // 1000), 0, 10**6 - 1, 1, np.array([5]))
    assert lines.keys.tolist() == [first + at for first in range(0, 10**6, 1000) for at in (0, 999)]
