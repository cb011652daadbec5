"""At zeros, ties, overflows and tiny constants, ezkl's witness is right, or there is none."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, fired, model, normal, quick, refusal, run, saved, with_weights

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.runtimes import run_tract
from onnxsurgeon.errors import CannotFix

CONSTANTS = """float zero = {0}, float one = {1}, float five = {5}, int64 four = {4}, float three = {3}, float back = {-1},
    float none = {-inf}, float tiny = {1e-12}, float[3] faint = {1e-12, -1e-6, 2}, float[3] uneven = {1e4, 0.004, 1e6},
    float[3,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}, int64[1] last = {-1}, int64[2] square = {3, 3}, int32 top = {2147483647},
    float[3] tenths = {0.1, -0.3, 0.7}, float[3] apart = {-10000, 3, 1e-12}"""
PAIR, CHOICE = "float[3] x, float[3] d", "float[3] x, bool[3] c"
REPLACED = "bad = IsNaN(q) y = Where(bad, five, q)"
DIVISIBLE, UNDEFINED = ([1, 2, 3], [1, 2, 4]), ([0, 2, 3], [0, 2, 4])
SCATTER = 'y = ScatterElements<axis = 1, reduction = "{}">(x, at, u)'
SCATTERED = "{0}[2,3] x, int64[1,4] at, {0}[1,4] u"
UPDATES = ([1, 0, 3, 4, 5, 0], [-1, 2, 0, 2], [100, 0, 2, 99])

# The inputs, the graph, values with the right witness, and values without one at any number of legs.
CASES = {
    "quotient replaced": (PAIR, f"q = Div(x, d) {REPLACED}", DIVISIBLE, UNDEFINED),
    "power replaced": (PAIR, f"r = Pow(d, back) q = Mul(x, r) {REPLACED}", DIVISIBLE, UNDEFINED),
    "replaced after a layer": (PAIR, f"r = Div(x, d) q = MatMul(r, w) {REPLACED}", DIVISIBLE, UNDEFINED),
    "quotient tested": (PAIR, "q = Div(x, d) y = IsInf(q)", DIVISIBLE, ([1, 1, 1], [0, 1, 1])),
    "quotient compared": (PAIR, "q = Div(x, d) y = Less(q, five)", DIVISIBLE, UNDEFINED),
    "guarded fraction": ("int64[2] i", "x = Cast<to = 1>(i) d = Div(x, three) r = Sqrt(d) q = Div(r, d) y = Less(q, one)", ([1, 12],), ([0, 3],)),
    "doubled integer": ("int64[2] x", "d = Mul(x, four) y = Cast<to = 6>(d)", ([3, -5],), None),
    "overflow tested": ("float[1] x", "e = Exp(x) y = IsInf(e)", ([1],), ([100],)),
    "uneven divisor": ("float[3] x", "d = Mul(x, uneven) y = Reciprocal(d)", ([1, 20, 1],), None),
    "remainder": (PAIR, "y = Mod<fmod = 1>(x, d)", ([-7.5, 1000, 3], [2, -0.375, 3]), UNDEFINED),
    "huge quotient": (PAIR, "y = Mod<fmod = 1>(x, d)", ([65535, 1, 1], [1, 3, 3]), ([65536, 1, 1], [1, 1, 1])),
    "masked maximum": (CHOICE, "s = Where(c, x, none) y = ReduceMax(s, last)", ([-2e7, 0.75, 9], [1, 1, 0]), None),
    "masked best": (CHOICE, "s = Where(c, x, none) y = ArgMax(s)", ([9, -4e7, -5e7], [0, 1, 1]), None),
    "root of whole numbers": ("int64[2] i", "x = Cast<to = 1>(i) p = Max(x, zero) y = Sqrt(p)", ([2, 7],), None),
    "faint sign": (CHOICE, "s = Where(c, x, faint) y = Sign(s)", ([1, 1, -1], [0, 0, 1]), None),
    "faint ceiling": (CHOICE, "s = Where(c, x, faint) y = Ceil(s)", ([1, 1, -1.5], [0, 0, 1]), None),
    "faint cube": ("float[3] x", "s = Min(x, faint) p = Pow(s, three) y = Cast<to = 9>(p)", ([1, 1, 0],), None),
    "faint addend": ("float[3] x", "s = Add(x, faint) y = Greater(s, zero)", ([0, 0, -2],), None),
    "faint argument": ("float[3] x", "s = Max(x, tiny) y = Log(s)", ([1, 2, 3],), ([0, 2, 3],)),
    "faint weight": (CHOICE, "s = Where(c, x, none) p = Softmax(s) y = Cast<to = 9>(p)", ([-20, 1, 9], [1, 1, 0]), ([-95, 1, 9], [1, 1, 0])),
    **{f"faint {name}": ("float[3] x", f"p = {name}(x) y = Greater(p, zero)", ([-12, 2, -200],), ([-95, 2, 1],)) for name in ("Exp", "Sigmoid", "Softmax")},
    "ceiling of a weight": ("float[3] x", "p = Softmax(x) y = Ceil(p)", ([-30, 2, -200],), None),
    "overflow of a product": (PAIR, "e = Exp(x) p = Mul(e, d) y = IsInf(p)", DIVISIBLE, ([80, 1, 1], [1e6, 1, 1])),
    "remainder of tenths": ("int64[2,3] i", "x = Cast<to = 1>(i) y = Mod<fmod = 1>(x, tenths)", ([6, -3, 8, 60001, 0, -700],), ([65536, 0, 0, 0, 0, 0],)),
    "faint remainder": ("int64[2,3] i", "x = Cast<to = 1>(i) r = Mod<fmod = 1>(x, tenths) y = Sign(r)", ([6, -3, 7, 0, 0, -7],), None),
    "faint divisor": ("int16[3] i", "x = Cast<to = 1>(i) y = Mod<fmod = 1>(x, apart)", ([10, 7, 10],), None),
    "faint divisor of floats": ("float[3] x", "y = Mod<fmod = 1>(x, apart)", ([10.5, 7, 10],), None),
    **{f"gathered threshold, {name}": ("float[4] x, int64[4] at", f"t = Gather(faint, at) y = {name}(x, t)", ([0, 0, 2, 1], [0, 1, 2, 0]), None) for name in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")},
    "chosen threshold": (CHOICE, "t = Where(c, faint, zero) y = Greater(t, x)", ([0, 0, 0], [1, 1, 0]), None),
    "blind row found": ("float[2,2] x, bool[2,2] c", "s = Where(c, x, none) m = ReduceMax(s, last) y = Less(m, one)", ([2, 3, 4, 0], [0, 0, 1, 1]), None),
    "blind row discarded": ("float[2,2] x, bool[2,2] c, bool[2,1] off", "s = Where(c, x, none) p = Softmax(s) y = Where(off, zero, p)", ([2, 3, 1, 0], [0, 0, 1, 1], [1, 0]), ([2, 3, 1, 0], [0, 0, 1, 1], [0, 1])),
    "blind row in halves": ("float16[2,2] x, bool[2,2] c", "f = CastLike(none, x) s = Where(c, x, f) m = ReduceMax(s, last) y = Equal(m, f)", ([2, 3, 4, 0], [0, 0, 1, 1]), None),
    "large softsign": ("float[5] x", "y = Softsign(x)", ([2e4, -9000, 0, -0.5, 3],), None),
    "epsilon over itself": ("float[3] x", "s = Max(x, tiny) y = Div(s, s)", ([1, 2, 4],), ([0, 2, 4],)),
    "some thresholds are 0": (CHOICE, "t = Constant<value = float[3] {0, 0, 2}>() s = Where(c, x, faint) y = Equal(s, t)", ([1, 0, 1], [0, 1, 0]), None),
    "faint Elu": (CHOICE, "s = Where(c, x, faint) e = Elu(s) y = Sign(e)", ([1, -1, 0], [0, 1, 1]), None),
    "int32 input": ("int32[2] x", "y = Min(x, top)", ([-(2**31), 2**31 - 256],), ([2**31 + 256, 0],)),
    "float to int32": ("float[2] x", "y = Cast<to = 6>(x)", ([-2.5, 1e6],), ([3e9, 0],)),
    "wide sum": ("int64[3] x", "y = ReduceSum(x)", ([2**33, 1, 2],), None),
    "repeated terms": ("float[3,1] x", "e = Expand(x, square) y = MatMul(e, w)", ([1, 2, 5],), None),
    "repeated rows": ("float[3,1] x", 'e = Expand(x, square) t = Transpose(e) y = Einsum<equation = "ij,jk->ik">(t, w)', ([1, 2, 5],), None),
    "scatter twice": ("float[3] x, int64[2] at, float[2] u", "y = ScatterElements(x, at, u)", ([1, 2, 3], [1, -2], [7, 8]), None),
    "scatter rows": ("float[2,2] x, int64[2,1] at, float[2,2] u", 'y = ScatterND<reduction = "add">(x, at, u)', ([1, 2, 3, 4], [1, -1], [5, 6, 7, 8]), ([1, 2, 3, 4], [2, 0], [5, 6, 7, 8])),
    **{f"scatter {how}": (SCATTERED.format("float"), SCATTER.format(how), UPDATES, (UPDATES[0], [3, 0, 0, 0], UPDATES[2])) for how in ("add", "mul", "max", "min")},
    **{f"scatter {kind}": (SCATTERED.format(kind), SCATTER.format("add"), UPDATES, None) for kind in ("bool", "int8", "int64")},
}  # fmt: skip


def outputs_in_ezkl(path, feeds, legs):
    try:
        return prover.witnesses_at(path, [feeds], prover.precision(12, legs))[0].outputs
    except BaseException:  # ezkl's panics are not Exceptions
        return None


def typed(value, numbers):
    kind = value.type.tensor_type
    return np.array(numbers, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)).reshape(
        [dim.dim_value for dim in kind.shape.dim]
    )


@pytest.mark.parametrize("name", CASES)
def test_right_or_no_witness(name, tmp_path):
    inputs, body, inside, outside = CASES[name]
    original = model(f"({inputs}) => (y) <{CONSTANTS}> {{ {body} }}")
    fixed = quick(original).model
    path = saved(fixed, tmp_path)
    feeds = {x.name: typed(x, numbers) for x, numbers in zip(original.graph.input, inside)}
    expected = run(original, **feeds)
    assert_close(run(fixed, **feeds), expected)
    assert_close([run_tract(path, [feeds], ["y"])[0]["y"]], expected)
    assert_close(outputs_in_ezkl(path, feeds, 4), expected, 0.03)
    assert not fired(quick(fixed))
    if outside:
        assert outputs_in_ezkl(path, dict(zip(feeds, map(np.array, outside))), 5) is None


def test_a_check_outlives_the_boolean_that_carries_it(tmp_path):
    original = model(f"(float[3] x) => (y) <{CONSTANTS}> {{ r = Sqrt(x) y = IsNaN(r) }}")
    path = saved(quick(original).model, tmp_path)
    assert outputs_in_ezkl(path, {"x": np.float32([-1, 1, 1])}, 5) is None


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(float[2] x) => (y) <float[2] d = {1, 0}> { y = Mod<fmod = 1>(x, d) }", "divisor of 0"),
        ("(int32[2] x) => (y) { y = ReduceLogSumExp(x) }", "lacks ReduceLogSumExp"),
        (
            "(int64[2] i) => (y) <double d = {0.1}> { x = Cast<to = 11>(i) y = Mod<fmod = 1>(x, d) }",
            "lacks Mod",
        ),
    ],
)
def test_a_refusal_names_its_cause(graph, words):
    assert words in refusal(CannotFix, quick, model(graph))


def test_sequence_lengths_are_sampled_within_the_steps(tmp_path):
    original = with_weights(
        model("""(float[3,2,2] x, int64[2] n) => (y) {
            lengths = Cast<to = 6>(n)
            y = RNN<hidden_size = 1>(x, w, r, "", lengths)
        }"""),
        w=normal(1, 1, 2),
        r=normal(1, 1, 1),
    )
    assert "unroll-to-given-lengths" in fired(onnxsurgeon.fix(original, tmp_path / "fixed.onnx"))


def test_hidden_scores_are_skipped_under_a_finite_causal_fill(tmp_path):
    original = with_weights(
        model("""(float[8,2] q, float[2,8] k) => (y) <float c = {0.7}> {
            product = MatMul(q, k)
            scores = Mul(product, c)
            masked = Add(scores, causal)
            y = Softmax(masked)
        }"""),
        causal=np.triu(np.full((8, 8), -1e9, np.float32), 1),
    )
    fixed = quick(original)
    assert "skip-hidden-scores" in fired(fixed)
    path, feeds = saved(fixed.model, tmp_path), {"q": normal(8, 2), "k": normal(2, 8, seed=1)}
    assert_close(outputs_in_ezkl(path, feeds, 3), run(original, **feeds), 0.01)
    feeds["q"][0, 0] = feeds["k"][0, 7] = 5e4  # a hidden score that outweighs the fill
    feeds["q"][1:, 0] = feeds["k"][0, :7] = 0
    assert outputs_in_ezkl(path, feeds, 5) is None


@pytest.mark.parametrize(("name", "expected"), [("ReduceMax", [0, 1, 1]), ("ReduceMin", [0, 0, 1])])
def test_any_and_all(name, expected, tmp_path):
    text = f"(bool[3,2] x) => (y) <int64[1] last = {{-1}}> {{ y = {name}<keepdims = 0>(x, last) }}"
    path = saved(quick(model(text, opset=20)).model, tmp_path)
    assert outputs_in_ezkl(path, {"x": np.array([[0, 0], [0, 1], [1, 1]], bool)}, 2)[0].tolist() == expected


def test_attention_gives_zeros_for_a_query_that_sees_nothing(tmp_path):
    text = "(float[1,1,2,2] q, float[1,1,3,2] k, bool[2,3] mask) => (y) { y = Attention(q, k, k, mask) }"
    path = saved(quick(model(text, opset=23)).model, tmp_path)
    feeds = {"q": normal(1, 1, 2, 2), "k": normal(1, 1, 3, 2), "mask": np.array([[0, 0, 0], [0, 1, 0]], bool)}
    assert_close(outputs_in_ezkl(path, feeds, 3), [np.float32([[0, 0], feeds["k"][0, 0, 1]])], 0.01)
