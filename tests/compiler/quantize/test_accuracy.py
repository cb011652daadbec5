"""A circuit is right on inputs that calibration has not seen, or refuses them."""

import numpy as np
import pytest
import random_tables
from helpers import assert_close, model, normal, refusal, run, seeds, with_weights

import onnxsurgeon
from onnxsurgeon import CannotFix


def assert_right(circuit, original, samples, share=0.01, witness=False):
    done = circuit.run(samples, witness=witness)
    assert done.refused == done.mismatches == {}
    for x, got in zip(samples, done.outputs, strict=True):
        assert_close(list(got.values()), run(original, x=x.reshape(circuit.inputs[0].shape)), share)


@pytest.mark.xdist_group("estimators")  # importing the libraries takes a while
# The first five have every scaler and every estimator. The PowerTransformer of seed 26 has an exponent of 1e-7.
@pytest.mark.parametrize("seed", [26, *seeds(5, 10)])
def test_a_generated_table(seed):
    assert list(random_tables.faults(seed)) == []


def lender(flag_weight):
    """From a house price and a column that is 0 in all calibration rows."""
    original = model("(float[1,2] x) => (y) { s = Gemm(x, w, b) y = Softmax(s) }")
    w = np.float32([[1e-5, -1e-5], [-flag_weight, flag_weight]])
    prices = np.random.default_rng(0).integers(10**5, 10**6, 60)
    return with_weights(original, w=w, b=np.float32([-4, 4])), np.float32([prices, 0 * prices]).T


@pytest.mark.parametrize(("weight", "value"), [(8, 1), (3000, 0.001), (0.002, 300)])
def test_a_column_that_is_constant_in_calibration_is_carried_finely(weight, value):
    original, known = lender(weight)
    changed = known[:20] + np.float32([0, value])
    assert_right(onnxsurgeon.compile(original, data=known), original, changed)


def test_a_rare_flag_on_an_inner_axis_of_a_time_series_counts():
    original = model("(float[1,2,6] x) => (y) { f = Flatten(x) y = MatMul(f, w) }")
    with_weights(original, w=normal(12, 3) * np.float32([1e-5] * 6 + [1] * 6)[:, None])
    known = normal(40, 2, 6, scale=1e5) * np.float32([[1], [0]])
    assert_right(onnxsurgeon.compile(original, data=known), original, known[:8] + np.float32([[0], [1]]))


def test_a_constant_column_counts_although_its_effect_levels_off_and_needs_another():
    original = model("""(float[1,3] x) => (y) <float base = {100}> {
        member = MatMul(x, second)  dose = MatMul(x, third)  given = Mul(member, dose)  level = Tanh(given)
        price = MatMul(x, first)  effect = MatMul(level, gain)  both = Add(price, effect)  y = Add(both, base)
    }""")
    first, second, third = np.float32(np.diag([1e-5, 1, 1000]))[:, :, None]
    with_weights(original, first=first, second=second, third=third, gain=np.float32([[15]]))
    known = np.float32([np.linspace(1e5, 9e5, 41), np.arange(41) % 3 == 1, np.zeros(41)]).T
    assert_right(onnxsurgeon.compile(original, data=known), original, known[:9] + np.float32([0, 0, 0.001]))


def test_a_column_is_as_fine_as_the_model_needs_however_widely_it_varies():
    original = with_weights(model("(double[1,2] x) => (y) { y = MatMul(x, w) }"), w=np.array([[-1.0], [1]]))
    rng = np.random.default_rng(0)
    stamps = 1.7e9 + rng.uniform(0, 3e7, (60, 1)) + rng.uniform(10, 60, (60, 1)) * [0, 1]
    assert_right(onnxsurgeon.compile(original, data=stamps[:40]), original, stamps[40:])


@pytest.mark.parametrize("is_open", [[1] * 59 + [0], [1, 0, 0] * 20], ids=["closed once", "mostly closed"])
@pytest.mark.parametrize("gated", [0, 1])
def test_unlike_channels_count_after_an_exp_and_where_one_is_often_zero(gated, is_open):
    original = model("""(float[1,3] x) => (risk_score) {
        s = Gemm(x, w, b)  e = Exp(s)  gates = Gemm(x, picks, others)  risk_score = Mul(e, gates)
    }""")
    picks = np.float32(np.outer([0, 0, 1], np.eye(2)[gated]))
    with_weights(
        original,
        w=normal(3, 2, scale=0.2),
        b=np.float32(np.log([6e4, 0.03])),
        picks=picks,
        others=1 - picks[2],
    )
    rows = np.float32(np.c_[normal(60, 2), is_open])
    circuit, x = onnxsurgeon.compile(original, data=rows), np.float32([[0.3, -0.2, 1]])
    np.testing.assert_allclose(circuit.run(x).outputs[0]["risk_score"], run(original, x=x)[0], rtol=0.01)


def test_whole_columns_are_exact():
    original = model("(float[1,3] x) => (y) { y = Neg(x) }")
    rows = np.float32(np.random.default_rng(0).integers(0, [2, 90, 3 * 10**6], (60, 3)))
    done = onnxsurgeon.compile(original, data=rows[:40]).run(rows[40:])
    assert np.concatenate([found["y"] for found in done.outputs]).tolist() == (-rows[40:]).tolist()


def test_saturated_calibration_rows_do_not_hide_an_error():
    w = normal(3000, 1, seed=1, scale=0.1)
    original = model("""(float[1,3000] x) => (y) <float one = {1}> {
        s = MatMul(x, w)  p = Sigmoid(s)  q = Sub(one, p)  y = Concat<axis = 1>(q, p)
    }""")
    rows = normal(400, 3000, scale=1)
    saturated, others = rows[np.abs(rows @ w)[:, 0] > 8], rows[np.abs(rows @ w)[:, 0] < 2]
    done = onnxsurgeon.compile(with_weights(original, w=w), data=saturated).run(others)
    assert not done.refused and done.fidelity.error <= 0.01


def test_each_channel_of_a_forecast_is_right_by_its_own_size():
    original = model("""(float[1,3,12] x) => (y) <int64[1] time = {2}, float tiny = {1e-9}> {
        mean = ReduceMean(x, time)  gaps = Sub(x, mean)  squares = Mul(gaps, gaps)  variance = ReduceMean(squares, time)
        raised = Add(variance, tiny)  spread = Sqrt(raised)  scaled = Div(gaps, spread)  ahead = MatMul(scaled, w)
        back = Mul(ahead, spread)  y = Add(back, mean)
    }""")
    with_weights(original, w=normal(12, 4, scale=0.2))
    series = (1 + normal(52, 1, 3, 12, scale=0.15)) * np.float32([[60000], [1.1], [0.03]])
    for x, got in zip(series[40:], onnxsurgeon.compile(original, data=series[:40]).run(series[40:]).outputs):
        (expected,) = run(original, x=x)
        assert_close(list(got["y"][0]), list(expected[0]), 0.01)


def test_a_channel_that_is_only_rounding_noise_is_not_held_to_its_own_size():
    original = model("""(float[1,8] x) => (y) <int64[1] last = {1}> {
        mean = ReduceMean(x, last)  gaps = Sub(x, mean)  nothing = ReduceSum(gaps, last)
        y = Concat<axis = 1>(mean, nothing)
    }""")
    assert_right(onnxsurgeon.compile(original, data=3 + normal(40, 8)), original, 3 + normal(8, 8, seed=1))


def test_scores_that_choose_rows_are_finer_than_the_tolerance():
    original = model("""(float[1,8] x) => (y) <int64[1] k = {3}> {
        s = MatMul(x, w)  best, places = TopK(s, k)  rows = MatMul(x, v)  y = GatherElements<axis = 1>(rows, places)
    }""")
    with_weights(original, w=normal(8, 20), v=normal(8, 20, seed=1))
    done = onnxsurgeon.compile(original, data=normal(12, 8)).run(normal(400, 8, seed=2))
    assert len(done.refused | done.mismatches) <= 4


DECADES = {
    "epsilon": "raised = Add(power, tiny)  y = Log(raised)",
    "clamp": "raised = Max(power, tiny)  y = Log(raised)",
    "divisor": "raised = Add(power, tiny)  ratio = Div(power, raised)  root = Sqrt(raised)  unit = Div(tone, root)  y = Add(ratio, unit)",
    "power": "raised = Add(power, tiny)  y = Pow(raised, tenth)",
}


@pytest.mark.parametrize("name", DECADES)
def test_quiet_and_loud_sounds_are_both_right(name):
    original = model(f"""(float[1,2,16] x) => (y) <float tiny = {{1e-10}}, float tenth = {{0.1}}> {{
        waves = MatMul(x, w)  squares = Mul(waves, waves)  power = MatMul(squares, bands)  tone = MatMul(x, v)
        {DECADES[name]}
    }}""")
    with_weights(original, w=normal(16, 12), bands=abs(normal(12, 3, seed=1)), v=normal(16, 3, seed=2))
    loudness = 10 ** np.random.default_rng(0).uniform(-3.5, 0, (52, 1, 1, 1))
    sounds = np.float32(normal(52, 1, 2, 16, seed=3) * loudness)
    assert_right(
        onnxsurgeon.compile(original, data=sounds[:40]), original, sounds[40:], witness=name == "clamp"
    )


def test_the_logarithm_of_each_column_is_right_from_zero_to_millions_in_ezkl():
    original = model("(float[1,2] x) => (y) <float[2] shift = {1, 0.001}> { s = Add(x, shift) y = Log(s) }")
    amounts = np.float32(10 ** np.random.default_rng(0).uniform(-3, 7, (40, 2)))
    circuit = onnxsurgeon.compile(original, data=amounts)
    assert_right(circuit, original, np.float32([[0, 0], [0.5, 3e6], [2e7, 1e-4]]), witness=True)
    assert "in channel 1" in circuit.run(np.float32([[1, -5]])).refused[0]


def test_a_long_chain_of_products_is_rounded_on_the_way():
    original = model("""(float[1,4] x) => (y) {
        a = Mul(x, x)  b = Mul(a, a)  c = Mul(b, a)  d = MatMul(c, w)  e = Mul(d, d)  y = Mul(e, d)
    }""")
    with_weights(original, w=abs(normal(4, 2)) / np.float32([[1e18], [1], [1e-6], [1]]))
    rows = (1 + normal(48, 4, scale=0.1)) * np.float32([1e3, 1, 0.1, 1])
    assert_right(onnxsurgeon.compile(original, data=rows[:40]), original, rows[40:])


def test_a_refusal_advises_only_what_can_work():
    wave = model("(float[4] x) => (y) <float k = {1e9}> { s = Mul(x, k)  [wave] y = Sin(s) }")
    said = refusal(CannotFix, onnxsurgeon.compile, wave, data=normal(8, 4))
    assert "wave (Sin), in channel" in said and "--tolerance" not in said and "--outputs" not in said
