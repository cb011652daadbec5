"""What a float rule relies on is proved or checked: the witness is right, or there is none."""

import numpy as np
import pytest
from helpers import assert_close, fired, model, quick, run, saved

from onnxsurgeon.backends import prover

CONSTANTS = """float zero = {0}, float one = {1}, float five = {5}, float mild = {-1e4}, float huge = {-1e9},
    float lowest = {-3.4028235e38}, float none = {-inf}, float tiny = {1e-7}, float far = {1e10}, float minus_two = {-2},
    float[3] steps = {1e-6, 1, -1e-6}, float[3] limits = {inf, 1, -1e12}, float[3] bases = {0.5, 2, 3},
    float root = {1.5}, int64[1] last = {-1}"""
BIAS = "hidden = Sub(one, m) bias = Mul(hidden, FILL) s = Add(x, bias) "
KEEP = "keep = Greater(m, zero) "
X, SOME, NONE = [1, 2, 3], [1, 1, 0], [0, 0, 0]

# The graph; inputs x and m that must give the right witness; and those that must give none.
CASES = {
    "graded mask": (BIAS.replace("FILL", "lowest") + "y = Softmax(s)", [(X, SOME), (X, NONE)], [(X, [1, 0.5, 0]), (X, [1, 2, 0])]),
    "mask only compared": ("hidden = Sub(one, m) bias = Mul(hidden, lowest) y = Greater(bias, five)", [(X, SOME)], [(X, [1, 2, 0])]),
    "mild fill": (BIAS.replace("FILL", "mild") + "y = Softmax(s)", [([1, 2, 9000], SOME)], [([1, 2, 10002], SOME), (X, NONE)]),
    "bare fill": (KEEP + "s = Where(keep, x, mild) y = Softmax(s)", [([1, 2, 3e4], SOME), (X, NONE)], [([-1e4, -1e4, 0], SOME)]),
    "cancelled addend": (KEEP + "a = Where(keep, x, mild) s = Sub(a, x) y = Softmax(s)", [(X, SOME)], [([0, 0, -1e4], SOME)]),
    "infinite fill": (KEEP + "s = Where(keep, x, none) y = Softmax(s)", [(X, SOME)], [(X, NONE)]),
    "fill tested": (KEEP + "s = Where(keep, x, none) y = IsInf(s)", [(X, SOME)], []),
    "five for NaN": (KEEP + "s = Where(keep, x, none) p = Softmax(s) bad = IsNaN(p) y = Where(bad, five, p)", [(X, SOME)], [(X, NONE)]),
    "maximum": (BIAS.replace("FILL", "huge") + "y = ReduceMax(s, last)", [([1, 2, 1e6], SOME)], [(X, NONE), ([-9e7, -9e7, 9.5e8], SOME)]),
    "gate": (BIAS.replace("FILL", "huge") + "y = Sigmoid(s)", [(X, SOME)], [([1, 2, 1e9], SOME)]),
    "far bound": ("y = Min(x, far)", [([1, -2, 1e8], NONE)], [([1, 2, 1e9], NONE)]),
    "far thresholds": ("y = Less(x, limits)", [(X, NONE), (NONE, NONE)], []),
    "tiny thresholds": ("y = Greater(x, steps)", [(NONE, NONE), ([1, 1, -1], NONE)], []),
    "tiny equal": ("y = Equal(x, steps)", [([0, 1, 0], NONE)], []),
    "root": ("y = Sqrt(x)", [([0, 1, 4], NONE)], [([-1, 1, 4], NONE)]),
    "root only tested": ("r = Sqrt(x) y = IsNaN(r)", [(X, NONE)], [([-1, 1, 4], NONE)]),
    "fractional power": ("y = Pow(x, root)", [([0, 1, 4], NONE)], [([-1, 1, 4], NONE)]),
    "arcsine": ("y = Asin(x)", [([-1, 0.5, 1], NONE)], [(X, NONE)]),
    "atanh": ("y = Atanh(x)", [([-0.5, 0.5, 0], NONE)], [(SOME, NONE)]),
    "acosh": ("y = Acosh(x)", [(X, NONE)], [(SOME, NONE)]),
    "clipped log": ("c = Max(x, tiny) y = Log(c)", [(X, NONE)], [(SOME, NONE)]),
    "discarded log": ("l = Log(x) " + KEEP + "y = Where(keep, l, zero)", [([1, 2, -3], SOME)], [([0, 2, 3], SOME)]),
    "entropy": ("c = Add(x, tiny) l = Log(c) y = Mul(x, l)", [([0, 0.5, 0.5], NONE)], []),
    "log of sigmoid": ("p = Sigmoid(x) y = Log(p)", [([-10, 0, 9], NONE)], []),
    "log of softmax and epsilon": ("p = Softmax(x) c = Add(p, tiny) y = Log(c)", [([0, 12, -20], NONE)], []),
    "discarded quotient": ("q = Div(x, m) nil = Equal(m, zero) y = Where(nil, zero, q)", [(X, [2, 0, 4])], []),
    "unit length": ("y = LpNormalization(x)", [(X, NONE), (NONE, NONE)], [([0.004, 0, 0], NONE)]),
    "epsilon under a root": ("s = ReduceSumSquare(x, last) c = Add(s, tiny) r = Sqrt(c) y = Div(x, r)", [(X, NONE), (NONE, NONE)], [([0.004, 0, 0], NONE)]),
    "negative base": ("y = Pow(minus_two, x)", [([-1, 2, 3], NONE)], [([0.5, 2, 3], NONE)]),
    "several bases": ("y = Pow(bases, x)", [([-1, 2, 0.5], NONE)], []),
}  # fmt: skip


def graph(body):
    return model(f"(float[3] x, float[3] m) => (y) <{CONSTANTS}> {{ {body} }}")


def outputs_in_ezkl(fixed, folder, feeds):
    ordered = {value.name: feeds[value.name] for value in fixed.graph.input}
    try:
        return prover.witnesses_at(saved(fixed, folder), [ordered], prover.precision(12, 3))[0].outputs
    except BaseException:  # ezkl's panics are not Exceptions
        return None


def assert_right_or_none(original, folder, right, refused):
    fixed = quick(original).model
    assert not fired(quick(fixed))
    for case in right + refused:
        feeds = {"x": np.float32(case[0]), "m": np.float32(case[1])}
        outputs = outputs_in_ezkl(fixed, folder, feeds)
        assert (outputs is None) == (case in refused), case
        if outputs is not None:
            assert_close(outputs, run(original, **feeds), 0.01)


@pytest.mark.parametrize("name", CASES)
def test_right_or_no_witness(name, tmp_path):
    body, right, refused = CASES[name]
    assert_right_or_none(graph(body), tmp_path, right, refused)


def test_attention_checks_its_scores_and_rows(tmp_path):
    original = model(f"""(float[3,1] x, float[3,3] m) => (y) <{CONSTANTS}> {{
        turned = Transpose(x)
        scores = MatMul(x, turned)
        hidden = Sub(one, m)
        bias = Mul(hidden, mild)
        s = Add(scores, bias)
        y = Softmax(s)
    }}""")
    small, large, causal = [[1], [2], [3]], [[50], [1], [300]], np.tri(3).tolist()
    blind_but_seen = [NONE, SOME, SOME]
    assert_right_or_none(original, tmp_path, [(small, causal)], [(large, causal), (small, blind_but_seen)])


def test_a_computed_gate_is_no_mask():
    gated = "g = Sigmoid(m) hidden = Sub(one, g) bias = Mul(hidden, mild) s = Add(x, bias) y = Softmax(s)"
    assert "masked-softmax" not in fired(quick(graph(gated)))
