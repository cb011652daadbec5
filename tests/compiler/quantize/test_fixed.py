"""Fixed-point arithmetic keeps to the error bounds that its docstrings state."""

import numpy as np
import pytest

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.quantize import inverses, lookup_tables, weights
from onnxsurgeon.compiler.quantize.fixed import Arithmetic, Fixed
from onnxsurgeon.compiler.quantize.parameters import Precision, QuantizationParameters
from onnxsurgeon.compiler.quantize.statistics import Statistics
from onnxsurgeon.encoding import Encoding

BITS, WIDTH = 12, 20


def computed(build, *scales_and_offsets, shape=(1, 16), low=0):
    """The numbers of some random inputs, the numbers that `build` makes of them, and its result itself."""
    arithmetic = Arithmetic(builder := ProgramBuilder(), BITS)
    given = []
    for at, (scale, offset) in enumerate(scales_and_offsets):
        builder.origin = f"input {at}"
        x = builder.input(shape, 0, 2**WIDTH - 1, Encoding(np.array(1.0), np.array(0)))
        given.append(Fixed.of(x, scale, offset))
    y = build(arithmetic, *given)
    integers = np.random.default_rng(0).integers(low, 2**WIDTH, (50, len(given), *shape))
    traces = interpret(builder.program([x.integers for x in given], [y.integers], []), integers, [y.integers])
    assert not any(trace.refusal for trace in traces)
    numbers = [integers[:, at] * x.scale + x.offset for at, x in enumerate(given)]
    return numbers, np.array([y.numbers(trace.values[y.integers]) for trace in traces]), y


def symmetric(reach, width=BITS):
    return QuantizationParameters(np.array(2 * reach / 2**width), 2 ** (width - 1), width)


def test_sums_and_products_at_powers_of_two_are_exact():
    (a, b), found, _ = computed(lambda m, a, b: m.multiply(m.add(a, b), b), (2.0**-10, -4), (2.0**-14, 1))
    assert (found == (a + b) * b).all()


def test_a_sum_at_unrelated_scales_is_right_to_the_bits():
    (a, b), found, _ = computed(Arithmetic.add, (1e-3, 0), (7e-4, 0))
    assert (np.abs(found - (a + b)) <= (a + b) * 2.0 ** -(BITS + 3)).all()


@pytest.mark.parametrize(("exact_scale", "steps"), [(False, 0.51), (True, 0.76)])
def test_requantizing_rounds_to_the_nearest_step(exact_scale, steps):
    (x,), found, y = computed(lambda m, x: m.requantize(x, symmetric(512), exact_scale), (7e-4, -300.1))
    assert 0.4 < np.abs(found - x).max() / y.scale <= steps
    assert y.integers.width == BITS and (y.scale == 0.25) == exact_scale


def test_trimming_keeps_the_sign():
    (x,), found, y = computed(lambda m, x: m.trimmed(x, 6), (1.0, -5))
    assert np.abs(found - x).max() <= y.scale / 2 and found.min() == 0


def test_a_comparison_is_exact_beside_its_edge():
    (x,), found, _ = computed(
        lambda m, x: Fixed.of(m.is_not_negative(x)), (-0.3, 0.3 * 2**WIDTH - 1), low=2**WIDTH - 8
    )
    assert (found == (x >= 0)).all() and 0 < found.mean() < 1


def test_a_linear_layer_is_within_a_few_steps():
    matrix, bias = np.random.default_rng(1).normal(size=(16, 5)), np.arange(5.0)[None]

    def layer(arithmetic, x):
        return weights.linear(
            arithmetic, x, matrix, bias, symmetric(16), typical=0.6, precision=Precision(BITS, 9)
        )

    (x,), found, y = computed(layer, (2.0**-19, -1))
    assert np.abs(found - (x @ matrix + bias)).max() <= 2 * y.scale


def test_a_table_of_constants_keeps_whole_numbers_and_rounds_others_by_column():
    builder, numbers = ProgramBuilder(), np.random.default_rng(0).normal(size=(40, 2)) * [1000, 0.01]
    whole, others = (weights.quantized(builder, x, BITS) for x in (numbers.round(), numbers))
    assert (whole.numbers(whole.integers.elements) == numbers.round()).all()
    assert (np.abs(others.numbers(others.integers.elements) - numbers) <= np.array([1000, 0.01]) / 2**8).all()


def test_a_reciprocal_a_root_and_a_ratio_are_within_their_steps():
    seen, operand = Statistics.of(np.linspace(1, 1025, 64).reshape(16, 4)), (2.0**-10, 1)
    (x,), found, y = computed(
        lambda m, x: inverses.reciprocal(m, x, seen, None, Precision(BITS, 9), False), operand
    )
    assert np.abs(found - 1 / x).max() < y.scale <= 2.0 ** -(BITS - 2) / 1024
    (x,), found, y = computed(lambda m, x: inverses.root(m, x, seen, None, BITS), operand)
    assert np.abs(found - np.sqrt(x)).max() < y.scale <= 2.0**-BITS
    target = symmetric(1024, 20)
    (a, b), found, _ = computed(
        lambda m, a, b: inverses.ratio(m, a, b, target, np.ones(()), True), (-1e-3, 500), operand
    )
    assert np.abs(found - a / b).max() < 2 * target.scale


@pytest.mark.parametrize(("function", "offset"), [(np.tanh, -8), (np.log, 2.0**-16)])
def test_a_lookup_table_is_within_a_few_steps(function, offset):
    def table(arithmetic, x):
        return lookup_tables.tabulate(arithmetic, function, x, symmetric(16), (offset, offset + 16), limb=9)

    (x,), found, _ = computed(table, (2.0**-16, offset))
    assert np.abs(found - function(x)).max() <= (lookup_tables.CLOSE_STEPS + 1) * symmetric(16).scale
