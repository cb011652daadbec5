"""Forms that ezkl computes correctly as they are stay right, and gain no rows."""

import numpy as np
import pytest
from helpers import assert_right_in_ezkl, ezkl_rows, fired, model, normal, operators, quick, run, witness

JITTER = 2  # ezkl counts a row more or fewer from run to run
PAD = "(float[1,1,3,3] x) => (y) <int64[8] pads = {0, 0, 1, 0, 0, 0, 2, 3}"
NO_LARGER = {
    "pad": (PAD + "> { y = Pad(x, pads) }", normal(1, 1, 3, 3)),
    "triangle": ("(float[1,3,4] x) => (y) <int64 k = {1}> { y = Trilu(x, k) }", normal(1, 3, 4)),
    "double product": (
        """(double[1,8] x) => (y) <double[8,1] w = {1, 2, 3, 4, 5, 6, 7, -8}, double edge = {0.5}> {
            score = MatMul(x, w)
            y = Greater(score, edge)
        }""",
        normal(1, 8).astype(np.float64),
    ),
}


@pytest.mark.parametrize("name", NO_LARGER)
def test_no_larger(name):
    text, x = NO_LARGER[name]
    assert_right_in_ezkl(model(text), x=x)
    assert ezkl_rows(quick(model(text)).model) <= ezkl_rows(model(text)) + JITTER


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize(
    "rest",
    [
        ", float zero = {0}> { y = Pad(x, pads, zero) }",
        ", float[1,1,2,2] w = {1, -2, 3, 0.5}> { wide = Pad(x, pads) y = Conv<strides = [2, 1]>(wide, w) }",
    ],
)
def test_native_pad(rest, opset):
    assert_right_in_ezkl(model(PAD + rest, opset), x=normal(1, 1, 3, 3))


@pytest.mark.parametrize("kind, numpy_kind", [("bool", bool), ("int64", np.int64), ("float", np.float32)])
def test_triangle_of_a_matrix(kind, numpy_kind):
    original = model(f"({kind}[3,2] x) => (y) <int64 k = {{-1}}> {{ y = Trilu<upper = 0>(x, k) }}")
    assert_right_in_ezkl(original, x=np.arange(1, 7).reshape(3, 2).astype(numpy_kind))


def test_triangle_of_fills_is_still_a_mask():
    original = model("""(float[3,3] x, bool[3,3] hidden) => (y) <float fill = {-3e38}, float zero = {0}> {
        fills = Where(hidden, fill, zero)
        bias = Trilu(fills)
        scores = Add(x, bias)
        y = Softmax(scores)
    }""")
    assert_right_in_ezkl(original, x=normal(3, 3), hidden=np.eye(3, dtype=bool))


def test_one_hot_wraps_only_what_may_be_negative():
    text = """(int64[3] i) => (y) <int64 depth = {4}, int64[2] values = {0, 1}, int64[3] at = {3, FIRST, 1}> {
        classes = Gather(at, i)
        y = OneHot(classes, depth, values)
    }"""
    for first in ("0", "-2"):
        assert_right_in_ezkl(model(text.replace("FIRST", first)), i=np.arange(3))
    wrapped, plain = (operators(quick(model(text.replace("FIRST", first))).model) for first in ("-2", "0"))
    assert plain["Where"] < wrapped["Where"]


def test_doubles_are_converted_throughout_or_not_at_all():
    original = model("(double[4] x) => (y) { a = Neg(x) b = Tanh(a) c = Add(b, a) y = Mul(c, x) }")
    result = quick(original)
    assert "float32-for-double" in fired(result)
    assert operators(result.model)["Cast"] == 2


@pytest.mark.parametrize(
    "line, constant",
    [("Less(x, c)", "1e-9"), ("Less(x, c)", "1e300"), ("Mul(x, c)", "1e-5"), ("Equal(x, c)", "1e-9")],
)
def test_extreme_constants_among_doubles(line, constant):
    original = model(f"(double[3] x) => (y) <double c = {{{constant}}}> {{ y = {line} }}")
    assert_right_in_ezkl(original, x=np.array([0.0, 3000, -2000]))


def test_softplus_grows_with_cause():
    original, x = model("(float[1] x) => (y) { y = Softplus(x) }"), np.float32([100])
    assert witness(original, x=x).outputs[0] < 0.9 * run(original, x=x)[0]
    assert_right_in_ezkl(original, x=x)
