"""Masks in the forms that exporters write, at scores that trained models reach."""

import numpy as np
import pytest
from example_models import path_of
from helpers import assert_close, assert_right_in_ezkl, fired, model, quick, run, with_weights, witness

import onnxsurgeon

CONSTANTS = """float one = {1}, float zero = {0}, float lowest = {-3.4028235e38}, float minus_inf = {-inf},
    float mild = {-10000}, float large = {1e9}, float half = {0.5}, int64[1] last = {-1},
    float[3,4] causal = {0, 0, -3.4028235e38, -3.4028235e38, 0, 0, 0, -3.4028235e38, 0, 0, 0, 0}"""
FORMS = {
    "product": "bias = Mul(hidden, lowest)\n s = Add(x, bias)",
    "mild product": "bias = Mul(hidden, mild)\n s = Add(x, bias)",
    "subtracted": "bias = Mul(hidden, large)\n s = Sub(x, bias)",
    "mask less one": "less = Sub(shown, one)\n bias = Mul(less, large)\n s = Add(bias, x)",
    "filled scores": "s = Where(keep, x, lowest)",
    "infinite bias": "bias = Where(keep, zero, minus_inf)\n s = Add(x, bias)",
    "scaled afterwards": "filled = Where(keep, x, lowest)\n s = Mul(filled, half)",
    "fill cast to bool": "a = Where(keep, zero, lowest)\n b = Cast<to = 9>(a)\n bias = Where(b, lowest, causal)\n s = Add(x, bias)",
    "sum tested for zero": "a = Add(causal, shown)\n b = Equal(a, zero)\n bias = Where(b, lowest, causal)\n s = Add(x, bias)",
    "two fills, then clamped": "a = Mul(hidden, lowest)\n b = Add(a, causal)\n c = Add(x, b)\n s = Max(c, lowest)",
    "maximum subtracted": "a = Where(keep, x, lowest)\n peak = ReduceMax(a, last)\n s = Sub(a, peak)",
}
SCORES = np.float32([[-70, -69, -71, 80], [3, 2.5, 1, 1500], [-20000, -20001, -20002, -19000]])


def attention(form, tail="y = Softmax(s)"):
    return model(f"""(float[3,4] x, int64[1,4] mask) => (y) <{CONSTANTS}> {{
        shown = Cast<to = 1>(mask)
        hidden = Sub(one, shown)
        keep = Cast<to = 9>(mask)
        {form}
        {tail}
    }}""")


@pytest.mark.parametrize("form", FORMS)
def test_right_at_any_score_with_a_narrow_table(form):
    proto, mask = attention(FORMS[form]), np.array([[1, 1, 1, 0]])
    fixed, expected = quick(proto).model, run(proto, x=SCORES, mask=mask)
    assert_close(run(fixed, x=SCORES, mask=mask), expected)
    computed = witness(fixed, x=SCORES, mask=mask)
    assert_close(computed.outputs, expected, 0.005)
    assert computed.lookup_range[1] - computed.lookup_range[0] <= 2 * 2**13


@pytest.mark.parametrize("mask", [[0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]])
@pytest.mark.parametrize("guarded", [False, True])
def test_rows_that_see_nothing_stay_finite(mask, guarded):
    guard = "p = Softmax(s)\n bad = IsNaN(p)\n y = Where(bad, zero, p)"
    proto = attention(FORMS["infinite bias"], guard) if guarded else attention(FORMS["fill cast to bool"])
    assert_right_in_ezkl(proto, x=SCORES / 1000, mask=np.array([mask]))


def test_a_large_factor_on_data_is_no_mask():
    proto = model("(float[4] x) => (y) <float cold = {-20000}> { s = Mul(x, cold)\n y = Softmax(s) }")
    assert "masked-softmax" not in fired(onnxsurgeon.fix(proto))


LARGE_BUT_NO_FILL = {
    "an offset before a comparison": "a = Add(x, mild)\n y = Greater(a, zero)",
    "an offset before a maximum": "a = Add(x, some)\n y = ReduceMax(a, last)",
    "a bias before a softmax": "a = Add(x, some)\n y = Softmax(a)",
}


@pytest.mark.parametrize("name", LARGE_BUT_NO_FILL)
def test_minus_ten_thousand_can_be_a_number(name):
    constants = f"{CONSTANTS}, float[4] some = {{0, -20000, 0, 0}}"
    proto = model(f"(float[2,4] x) => (y) <{constants}> {{ {LARGE_BUT_NO_FILL[name]} }}")
    x = np.float32([[1, 20002, 0.5, -1], [9000, 30000, 10001, 0]])
    assert_close(run(quick(proto).model, x=x), run(proto, x=x))


@pytest.mark.parametrize("tail", ["y = Sigmoid(s)", "y = Exp(s)", "y = ArgMax<axis = 1>(s)"])
def test_a_fill_before_other_operators(tail):
    x = np.float32([[1, -1, 0.5, 2], [-2, -3, -1, 0], [0, 1, 1, 1]])
    assert_right_in_ezkl(attention(FORMS["filled scores"], tail), x=x, mask=np.array([[0, 1, 1, 0]]))


def test_a_moderate_fill_is_kept_and_clamped():
    proto = model(
        "(float[2,4] x) => (y) <float[4] bias = {0, 0, 0, -1000}> { s = Add(x, bias)\n y = Softmax(s) }"
    )
    x = np.float32([[1, 2, 3, 4], [0, 1, 0, 1001]])
    fixed = assert_right_in_ezkl(proto, x=x).model
    assert witness(fixed, x=x).lookup_range[0] >= -20 * 2**12


def test_a_fill_that_reaches_an_output_is_refused():
    with pytest.raises(onnxsurgeon.CannotFix, match=r"s \(Where\).*-3.4e\+38"):
        quick(attention(FORMS["filled scores"], "y = Neg(s)"))


def test_left_padding_matches_at_the_real_tokens(tmp_path):
    mask = np.array([[0, 0, 1, 1, 1]])
    feeds = {
        "input_ids": np.array([[0, 0, 7, 8, 9]]),
        "attention_mask": mask,
        "position_ids": np.array([[0, 0, 0, 1, 2]]),
    }
    np.savez(tmp_path / "left.npz", **feeds)
    fixed = onnxsurgeon.fix(path_of("gpt2-2024"), seq=5, past=0, exact=True, data=tmp_path / "left.npz").model
    empty = {
        f"past_key_values.{i}.{part}": np.zeros((1, 2, 0, 8), np.float32)
        for i in (0, 1)
        for part in ("key", "value")
    }
    assert_close([run(fixed, **feeds)[0][:, 2:]], [run(path_of("gpt2-2024"), **feeds, **empty)[0][:, 2:]])


def test_verification_leaves_out_only_the_masked_positions(tmp_path):
    """With a mild fill the original's blind rows still follow their scores; ours do not."""
    proto = model(f"""(float[1,3,2] x, int64[1,3] mask) => (y) <{CONSTANTS}, float[3,3] ahead = {{0, -1e9, -1e9, 0, 0, -1e9, 0, 0, 0}}> {{
        turned = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, turned)
        shown = Cast<to = 1>(mask)
        hidden = Sub(one, shown)
        bias = Mul(hidden, mild)
        s = Sum(scores, bias, ahead)
        p = Softmax(s)
        y = MatMul(p, x)
    }}""")
    np.savez(tmp_path / "left.npz", x=np.float32([[[1, 2], [0.5, -1], [2, 0]]]), mask=[[0, 1, 1]])
    assert (
        "masked positions left out"
        in onnxsurgeon.fix(proto, data=tmp_path / "left.npz").report.checks[0].detail
    )


CAUSAL = f"""(float[1,4,2] x, int64[1,4] mask) => (y) <{CONSTANTS}, int64[1] second = {{1}}> {{
    turned = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, turned)
    keep = Cast<to = 9>(mask)
    bias = Where(keep, zero, lowest)
    behind = Where(earlier, scores, lowest)
    s = Add(behind, bias)
    p = Softmax(s)
    h = MatMul(p, x)
    TAIL
}}"""


def causal(tail):
    return with_weights(model(CAUSAL.replace("TAIL", tail)), earlier=np.tri(4, dtype=bool))


def test_generated_inputs_are_padded_on_the_left_too():
    assert "3 input sets" in onnxsurgeon.fix(causal("y = Neg(h)")).report.checks[0].detail


def test_a_mean_over_rows_that_see_nothing_is_refused():
    with pytest.raises(onnxsurgeon.CannotFix, match="masked-softmax"):
        onnxsurgeon.fix(causal("y = ReduceMean(h, second)"))
