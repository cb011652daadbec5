"""Operators that ezkl lacks or gets wrong, in each form, held to the original by the real witness."""

import numpy as np
import pytest
from helpers import (
    assert_close,
    assert_right_in_ezkl,
    ezkl_rows,
    fired,
    model,
    normal,
    operators,
    quick,
    run,
    with_weights,
    witness,
)
from onnx import TensorProto

import onnxsurgeon

FLOATS = np.float32([[0.5, 2, -1.5, 3], [1, 0.25, -4, -2]])
INTEGERS = np.array([[1, 3, -4, 7], [-7, 100001, 0, -9]])
ON_FLOATS = {
    "negative power": "<float e = {-3}> { y = Pow(x, e) }",
    "high power": "<int64 e = {6}> { y = Pow(x, e) }",
    "negative root": "<float e = {-1.5}> { a = Abs(x)\n y = Pow(a, e) }",
    "gather from the end": "<int64[3] i = {-4, -2, -1}> { y = Gather<axis = 1>(x, i) }",
    "elements from the end": "<int64[2,2] i = {-4, 1, -2, -1}> { y = GatherElements<axis = 1>(x, i) }",
    "computed index": "{ i = Cast<to = 7>(x)\n y = GatherElements<axis = 1>(x, i) }",
    "to bool": "{ r = Relu(x)\n y = Cast<to = 9>(r) }",
    "to int32": "{ y = Cast<to = 6>(x) }",
    "equal, counted": "<float c = {2}> { e = Equal(x, c)\n f = Cast<to = 1>(e)\n y = ReduceSum(f) }",
    "equal as a condition": "<float c = {2}> { e = Equal(x, c)\n y = Where(e, c, x) }",
    "below infinity": "<float c = {inf}> { y = Less(x, c) }",
    "clip at one end": "<float low = {-3.4e38}, float high = {1}> { y = Clip(x, low, high) }",
    "edge padding": '<int64[4] p = {1, 2, 0, -1}> { y = Pad<mode = "edge">(x, p) }',
    "padding with a value": "<int64[2] p = {1, 2}, float v = {-5}, int64[1] a = {-1}> { y = Pad(x, p, v, a) }",
    "float remainder": "<float d = {0.75}> { y = Mod<fmod = 1>(x, d) }",
    "smallest two": "<int64[1] k = {2}> { v, y = TopK<largest = 0>(x, k) }",
    "tiny factor": "<float a = {3e-5}, float b = {2e4}> { s = Mul(x, a)\n y = Mul(s, b) }",
    "mean of a long axis": "<int64[2] r = {1, 700}, int64[1] a = {1}> { t = Tile(x, r)\n y = ReduceMean(t, a) }",
    "function of a comparison": "<float z = {0}> { g = Greater(x, z)\n f = Cast<to = 1>(g)\n y = Sigmoid(f) }",
    "below an epsilon": "<float c = {1e-6}> { r = Relu(x)\n y = Less(r, c) }",
    "an epsilon at most": "<float c = {1e-6}> { r = Relu(x)\n y = LessOrEqual(c, r) }",
    "above a negative epsilon": "<float c = {-1e-9}> { r = Relu(x)\n y = Greater(r, c) }",
    "at least an epsilon": "<float c = {1e-6}> { r = Relu(x)\n y = GreaterOrEqual(r, c) }",
    "divided by a small step": "<float n = {255}> { a = Abs(x)\n s = Div(a, n)\n y = Div(x, s) }",
    "log softmax": "{ y = LogSoftmax<axis = 0>(x) }",
}
ON_INTEGERS = {
    "divided by a constant": "<int64 d = {-3}> { y = Div(x, d) }",
    "divided by data": "<int64 one = {1}> { a = Abs(x)\n d = Add(a, one)\n t = Transpose(d)\n s = Shape(x)\n e = Reshape(t, s)\n y = Div(x, e) }",
    "remainder": "<int64[4] d = {3, -2, 5, -4}> { y = Mod(x, d) }",
    "C remainder": "<int64[4] d = {3, -2, 5, -4}> { y = Mod<fmod = 1>(x, d) }",
    "to bool": "{ b = Cast<to = 9>(x)\n y = Cast<to = 1>(b) }",
    "large factor": "<int64 c = {16777219}, int64 d = {9}> { m = Min(x, d)\n y = Mul(m, c) }",
    "large choice": "<int64 c = {-123456789}, int64 z = {0}> { g = Greater(x, z)\n y = Where(g, c, x) }",
    "running sum": "<int64 a = {1}> { y = CumSum(x, a) }",
}


@pytest.mark.parametrize("name", ON_FLOATS)
def test_on_floats(name):
    assert_right_in_ezkl(model(f"(float[2,4] x) => (y) {ON_FLOATS[name]}"), x=FLOATS)


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_on_integers(name):
    assert_right_in_ezkl(model(f"(int64[2,4] x) => (y) {ON_INTEGERS[name]}"), x=INTEGERS)


@pytest.mark.parametrize("operator", ["Add", "Mul", "Sub"])
@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_bytes_wrap_around(kind, operator):
    ends = np.iinfo(kind)
    a, b = np.meshgrid(*[np.array([ends.min, 0, 3, 100, ends.max], kind)] * 2)
    assert_right_in_ezkl(model(f"({kind}[5,5] a, {kind}[5,5] b) => (y) {{ y = {operator}(a, b) }}"), a=a, b=b)


@pytest.mark.parametrize("offset", [-14, 9])
def test_a_spelt_out_log_sum_exp_is_right_at_any_level(offset):
    body = "e = Exp(x)\n s = ReduceSum<keepdims = 0>(e, last)\n y = Log(s)"
    assert_right_in_ezkl(
        model(f"(float[2,4] x) => (y) <int64[1] last = {{1}}> {{ {body} }}"), x=FLOATS + offset
    )


@pytest.mark.parametrize(
    "total",
    [
        "p = Mul(a, w)\n y = ReduceSum<keepdims = 0>(p)",
        't = Transpose(w)\n y = Einsum<equation = "ij,ji->">(a, t)',
    ],
)
def test_a_product_summed_over_all_axes(total):
    body = f"<int64[2] dims = {{2, 4}}> {{ n = Neg(x)\n a = Reshape(n, dims)\n {total} }}"
    proto = model(f"(float[2,1,4] x, float[2,4] w) => (y) {body}")
    assert_right_in_ezkl(proto, x=FLOATS[:, None], w=FLOATS[::-1].copy())
    assert "tract" in [check.name for check in onnxsurgeon.fix(proto).report.checks if check.ran]


@pytest.mark.parametrize("body", ["y = Min(a, b)", "c = Less(a, b)\n y = Where(c, b, a)"])
@pytest.mark.parametrize("kind", ["int16", "uint16"])
def test_short_integers_are_chosen_over_their_whole_range(kind, body):
    ends = np.iinfo(kind)
    a, b = np.meshgrid(*[np.array([ends.min, 3, ends.max], kind)] * 2)
    fixed = onnxsurgeon.fix(model(f"({kind}[3,3] a, {kind}[3,3] b) => (y) {{ {body} }}")).model
    expected = np.minimum(a, b) if "Min" in body else np.maximum(a, b)
    np.testing.assert_array_equal(witness(fixed, a=a, b=b).outputs[0].reshape(3, 3), expected)


@pytest.mark.parametrize(
    "norm",
    [
        "y = LayerNormalization<epsilon = 1e-12>(s, gain)",
        "y = SimplifiedLayerNormalization<epsilon = 1e-9, axis = -1>(s, gain)",
        "q = Pow(s, two)\n m = ReduceMean(q, last)\n r = Pow(m, root)\n y = Mul(s, r)",
    ],
)
def test_a_small_variance_keeps_its_digits(norm):
    constants = "float two = {2}, float root = {-0.5}, int64[1] last = {-1}"
    proto = model(f"(int64[3] ids) => (y) <{constants}> {{ s = Gather(table, ids)\n {norm} }}")
    assert_right_in_ezkl(
        with_weights(proto, table=normal(8, 16, scale=0.002), gain=1 + normal(16)), ids=np.array([0, 3, 7])
    )


def test_a_folded_factor_does_not_cost_accuracy():
    proto = model("(float[4,32] x) => (y) <float c = {0.002}> { h = MatMul(x, w)\n y = Mul(h, c) }")
    with_weights(proto, w=normal(32, 4, scale=0.1))
    assert "fold-factor-backward" in fired(
        assert_right_in_ezkl(proto, share=0.01, x=normal(4, 32, scale=100))
    )


@pytest.mark.parametrize("transposed", [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("bias", [(), (5,), (6, 1), (6, 5)])
def test_gemm_between_reshapes(transposed, bias):
    flat = "{4, 6}" if transposed[0] else "{6, 4}"
    proto = model(f"""(float[2,3,4] x) => (y) <int64[2] flat = {flat}, int64[3] back = {{2, 3, 5}}> {{
        a = Reshape(x, flat)
        g = Gemm<alpha = 0.7, beta = -2.0, transA = {transposed[0]}, transB = {transposed[1]}>(a, w, b)
        y = Reshape(g, back)
    }}""")
    with_weights(proto, w=normal(5, 4) if transposed[1] else normal(4, 5), b=normal(*bias, seed=1))
    fixed, x = quick(proto, target="tract").model, normal(2, 3, 4)
    assert_close(run(fixed, x=x), run(proto, x=x))
    assert transposed[0] or operators(fixed) == {"MatMul": 1, "Add": 1}


PLAIN = {
    "perceptron": (
        "float[1,8] x",
        "h = Gemm<transB = 1>(x, w, b)\n r = Relu(h)\n g = MatMul(r, w)\n y = Softmax(g)",
    ),
    "convolutional": (
        "float[1,2,6,6] x",
        """c = Conv<strides = [1, 1], pads = [1, 1, 1, 1]>(x, k, b)\n n = BatchNormalization(c, b, b, b, v)\n r = Relu(n)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)\n y = AveragePool<kernel_shape = [2, 2], strides = [1, 1]>(p)""",
    ),
    "normalized": ("float[3,8] x", "n = LayerNormalization(x, b, b)\n s = Sigmoid(n)\n y = Mul(s, n)"),
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_model_that_ezkl_takes_comes_out_no_costlier(name):
    declared, body = PLAIN[name]
    proto = model(f"({declared}) => (float y) {{ {body} }}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    with_weights(
        proto, w=normal(8, 8), b=normal(8, seed=1), k=normal(8, 2, 3, 3), v=np.full(8, 0.7, np.float32)
    )
    x = normal(*(dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim))
    assert ezkl_rows(assert_right_in_ezkl(proto, x=x).model) <= ezkl_rows(proto)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('["d"] y = Det(x)', r"(?s)d \(Det\).*--rules"),
        ('["p"] y = Pow(x, x)', r"p \(Pow\).*constant exponent"),
        ('["r"] y = RandomUniformLike(x)', r"r \(RandomUniformLike\)"),
        ('["n"] y = com.microsoft.Inverse(x)', r"n \(Inverse\), of the domain com.microsoft"),
    ],
)
def test_what_ezkl_lacks_is_refused_without_running_it(body, words):
    with pytest.raises(onnxsurgeon.CannotFix, match=words):
        quick(model(f"(float[2,2] x) => (y) {{ {body} }}"))


def test_skipping_a_rule_that_prevents_a_wrong_result_is_refused():
    proto = model(f"(float[2,4] x) => (y) {ON_FLOATS['negative power']}")
    with pytest.raises(onnxsurgeon.CannotFix, match="without the rule constant-power"):
        quick(proto, skip="constant-power")


def test_half_precision_keeps_its_interface():
    proto = model("(float16[2,4] x) => (y) { h = MatMul(x, w)\n y = Tanh(h) }")
    result = onnxsurgeon.fix(with_weights(proto, w=normal(4, 3).astype(np.float16)))
    assert [x.type for x in [*result.report.inputs, *result.report.outputs]] == ["float16", "float16"]
    assert {x.data_type for x in result.model.graph.initializer} - {TensorProto.INT64} == {TensorProto.FLOAT}
    assert "approximate" in {rule.safety for rule in result.report.rules}
    assert_close(
        witness(result.model, x=FLOATS.astype(np.float16)).outputs,
        run(proto, x=FLOATS.astype(np.float16)),
        0.01,
    )
