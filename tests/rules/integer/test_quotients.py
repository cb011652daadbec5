"""A quotient that is rounded or compared is exact in ezkl, whichever moves and choices it passes on the way."""

import numpy as np
import pytest
from helpers import assert_close, fired, model, quick, run, witness

import onnxsurgeon
from onnxsurgeon.backends.child import BackendFailure

# Fixed point puts most of these quotients a little to one side of a whole number or of a half.
A = [-3, 9, 21, 15, 2999, -33, 7, 10000]
B = [-3, 6, 7, -6, 3000, 11, 10, 5]
CONSTANTS = """<bool[8] keep = {1, 1, 1, 1, 1, 1, 0, 1}, float[8] other = {-0.5, 1, 7, 3, 0, 0, 2.5, 1},
    int64[8] order = {7, 0, 3, 1, 2, 6, 5, 4}, int64[2] rows = {4, 2}, int64[1] last = {1}, int64[2] pads = {1, 2},
    int64[1] two = {2}, int64[1] seven = {7}, float low = {-2.5}, float high = {3}, float one = {1}, float zero = {0},
    float share = {0.7}>"""
WAYS = {
    "direct": "m = Identity(q)",
    "where": "m = Where(keep, q, other)",
    "beside any float": "t = Tanh(q) m = Where(keep, q, t)",
    "moved": "g = Gather(q, order) r = Reshape(g, rows) m = Transpose(r)",
    "joined": "s = Slice(q, two, seven) n = Neg(q) m = Concat<axis = 0>(s, other, n)",
    "padded": "p = Pad(q, pads) m = Tile(p, two)",
    "scattered": "m = ScatterElements(other, order, q)",
    "clipped": "m = Clip(q, low, high)",
    "sizes": "s = Abs(q) r = Relu(q) m = Concat<axis = 0>(s, r)",
    "greatest": "r = Reshape(q, rows) m = ReduceMax(r, last)",
    "least": "s = Slice(q, last, seven) t = Abs(s) m = ReduceMin(t)",
}
ENDS = """truncated = Cast<to = 7>(m) down = Floor(m) up = Ceil(m) nearest = Round(m)
    reaches = GreaterOrEqual(m, high) is_one = Equal(m, one) below = Less(m, share)"""
OUTPUTS = "truncated, down, up, nearest, reaches, is_one, below"


def graph(kind, body, outputs=OUTPUTS):
    inputs = "x = Cast<to = 1>(a) d = Cast<to = 1>(b)"
    return model(f"({kind}[8] a, {kind}[8] b) => ({outputs}) {CONSTANTS} {{ {inputs} {body} }}")


def assert_exact(original, kind, a, b):
    feeds = {name: np.array(x, "float32" if kind == "float" else kind) for name, x in (("a", a), ("b", b))}
    fixed, expected = quick(original).model, run(original, **feeds)
    for got in (run(fixed, **feeds), witness(fixed, **feeds).outputs):
        for value, reference in zip(got, expected, strict=True):
            np.testing.assert_array_equal(np.ravel(value), reference.ravel())
    assert not fired(quick(fixed))


@pytest.mark.parametrize("kind", ["float", "int64"])
@pytest.mark.parametrize("way", WAYS)
def test_a_quotient_stays_exact(way, kind):
    assert_exact(graph(kind, f"q = Div(x, d) {WAYS[way]} {ENDS}"), kind, A, B)


@pytest.mark.parametrize("divisor", [3, -6, 1.5, 10])
def test_a_float_over_a_constant_stays_exact(divisor):
    body = f"c = Constant<value = float {{{divisor}}}>() s = Add(x, d) q = Div(s, c) {WAYS['moved']} {ENDS}"
    assert_exact(
        graph("float", body), "float", np.float32([1, 3, -1, 0.5, 1.5, -2.5, 700, 0]) * divisor, [0] * 8
    )


@pytest.mark.parametrize("kind", ["float", "int64"])
def test_a_divisor_of_0_has_a_witness_only_where_it_is_discarded(kind):
    divisors = [0, *B[1:]]
    discarded = f"q = Div(x, d) none = Equal(d, zero) m = Where(none, zero, q) {ENDS}"
    assert_exact(graph(kind, discarded), kind, A, divisors)
    fixed = quick(graph(kind, "q = Div(x, d) m = Max(q, low) y = Floor(m)", "y")).model
    with pytest.raises(BackendFailure):
        witness(fixed, a=A, b=divisors)


@pytest.mark.parametrize("kind", ["float", "int64"])
def test_verification_accepts_it(kind):
    onnxsurgeon.fix(graph(kind, f"q = Div(x, d) {WAYS['where']} {ENDS}"))


def test_a_quotient_of_rounded_numbers_costs_nothing_more():
    result = quick(graph("float", f"t = Tanh(x) q = Div(t, d) {WAYS['where']} {ENDS}"))
    assert not {"round-quotient-of-floats", "compare-exact-quotients"} & fired(result)


@pytest.mark.parametrize(
    "divisors", [", float[6] d) => (y)", ") => (y) <float[6] d = {2, -3, 8, -2, 3, -4}>"]
)
def test_a_floored_remainder_of_floats_has_the_sign_of_its_divisor(divisors):
    original = model(f"(float[6] x{divisors} {{ y = Mod<fmod = 0>(x, d) }}", opset=28)
    feeds = {"x": np.float32([-4.25, 7.5, 5, 4.25, -7.5, 8]), "d": np.float32([2, -3, 8, -2, 3, -4])}
    fixed, expected = quick(original).model, [np.mod(feeds["x"], feeds["d"])]
    assert_close(run(fixed, **feeds), expected)
    assert_close(witness(fixed, **feeds).outputs, expected, 0.01)


@pytest.mark.parametrize(
    "thresholds", ["float {3e-6}", "float[8] {3e-6, -3e-6, 3e-6, 3e-6, 0.5, 0, 3e-6, -3e-6}"]
)
def test_a_quotient_is_compared_with_tiny_thresholds(thresholds):
    body = f"""t = Constant<value = {thresholds}>() q = Div(x, d)
        below = Less(q, t) reaches = GreaterOrEqual(q, t) above = Greater(q, zero)"""
    assert_exact(graph("int64", body, "below, reaches, above"), "int64", [0, 0, 1, -1, 0, 0, 1, -1], B)


def test_a_power_of_whole_numbers_is_truncated():
    body = "q = Div(x, d) s = Sign(q) p = Pow(s, high) y = Cast<to = 7>(p)"
    assert_exact(graph("float", body, "y"), "float", [0, *A[1:]], B)


def test_constants_of_very_different_sizes_are_not_brought_to_one_denominator():
    body = """c = Constant<value = float[8] {1e-6, -1000, 0.5, 1e-6, 3, 2, 1, 0}>()
        w = Floor(x) s = Add(w, c) m = Where(keep, s, d) y = Floor(m)"""
    assert_exact(graph("float", body, "y"), "float", A, B)
