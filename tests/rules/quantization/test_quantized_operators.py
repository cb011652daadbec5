"""Files as onnxruntime's own quantizer writes them."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, model, normal, operators, quick, run, saved, with_weights, witness
from onnxruntime import quantization

NETWORK = """(float[1,2,6,6] x, bool[1,4] chosen) => (float[1,4] y, float[1,2,2] p)
<int64[8] pads = {0, 0, 1, 1, 0, 0, 0, 0}, float[4] twice = {1, 1, 2, 2}, int64[3] square = {1, 2, 2}> {
    conv = Conv<pads = [1, 1, 1, 1]>(x, kernel, bias)
    leaky = LeakyRelu<alpha = 0.25>(conv)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(leaky)
    padded = Pad(pooled, pads)
    larger = Resize(padded, "", twice)
    mean = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>(larger)
    turned = Transpose<perm = [0, 1, 3, 2]>(mean)
    left, right = Split<axis = 1>(turned)
    gate = Sigmoid(left)
    gated = Mul(gate, right)
    sum = Add(gated, left)
    spread = ConvTranspose(sum, single)
    joined = Concat<axis = 1>(spread, gate)
    global = GlobalAveragePool(joined)
    flat = Flatten(global)
    dense = Gemm<transB = 1, alpha = 0.5>(flat, w, c)
    product = MatMul(dense, m)
    y = Where(chosen, dense, product)
    scores = Reshape(y, square)
    p = Softmax<axis = 1>(scores)
}"""
FEEDS = {"x": normal(1, 2, 6, 6, scale=1), "chosen": np.array([[True, False, False, True]])}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._samples = iter([FEEDS, {**FEEDS, "x": 2 * FEEDS["x"], "chosen": ~FEEDS["chosen"]}])

    def get_next(self):
        return next(self._samples, None)


@pytest.mark.parametrize(
    ("opset", "form", "kind", "per_channel"),
    [
        (13, "QOperator", "QUInt8", False),
        (17, "QOperator", "QInt8", True),
        (17, "QDQ", "QInt16", False),
    ],
)
def test_static_quantization(opset, form, kind, per_channel, tmp_path):
    sizes = {
        "kernel": (2, 2, 3, 3),
        "bias": (2,),
        "single": (1, 1, 1, 1),
        "w": (4, 2),
        "c": (4,),
        "m": (4, 4),
    }
    weights = {name: normal(*dims, seed=seed) for seed, (name, dims) in enumerate(sizes.items())}
    quantization.quantize_static(
        saved(with_weights(model(NETWORK, opset), **weights), tmp_path),
        tmp_path / "quantized.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[kind],
        weight_type=quantization.QuantType[kind],
        per_channel=per_channel,
        extra_options={"ForceQuantizeNoInputCheck": True, "UseQDQContribOps": form == "QDQ"},
    )
    original = onnx.load(tmp_path / "quantized.onnx")
    assert any(node.domain == "com.microsoft" for node in original.graph.node)
    fixed = quick(original).model
    assert_close(witness(fixed, **FEEDS).outputs, run(original, **FEEDS), 0.03)
    assert kind == "QInt16" or "Round" not in operators(fixed)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearSoftmax<opset = 11, axis = 2>(q, step, zero, fine, none)",
        "QLinearSoftmax<opset = 11>(q, step, zero, fine, none)",
        "QLinearGlobalAveragePool<channels_last = 1>(q, step, zero, step, zero)",
        "QLinearAveragePool<channels_last = 1, kernel_shape = [2, 1]>(q, step, zero, step, zero)",
        "QLinearConv<channels_last = 1>(q, step, zero, w, step, zero, step, zero)",
        "QLinearAdd(q, step, zero, q, fine, zero, step)",
    ],
)
def test_forms_that_only_other_tools_write(node):
    original = model(f"""(uint8[1,2,3,2] q) => (y) <float step = {{0.03}}, float fine = {{0.00390625}},
        uint8 zero = {{100}}, uint8 none = {{0}}, uint8[1,2,1,1] w = {{90, 120}}> {{ y = com.microsoft.{node} }}""")
    q = np.random.default_rng(0).integers(50, 150, (1, 2, 3, 2), np.uint8)
    got, expected = run(quick(original).model, q=q)[0], run(original, q=q)[0]
    np.testing.assert_allclose(got.astype(int), expected.astype(int), atol=1, strict=True)


def test_a_fused_product_reads_the_unrounded_activations():
    original = model("""(float[2,3] x) => (y)
        <int8[3,2] w = {50, -20, 30, 60, -45, 5}, float[2] steps = {0.01, 0.02}, float[2] bias = {1, -1}> {
        q, step, zero = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, step, steps, zero, "", bias)
    }""")
    x = normal(2, 3)
    assert_close(witness(quick(original).model, x=x).outputs, run(original, x=x), 0.02)


def test_floats_take_the_way_of_the_integers_between_two_conversions():
    original = model("""(float[1,2,4,4] x) => (y) <float step = {0.02}, uint8 zero = {60}, uint8 fill = {200},
        int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 1}, float[4] twice = {1, 1, 2, 1}> {
        q = QuantizeLinear(x, step, zero)
        pooled = MaxPool<kernel_shape = [2, 2]>(q)
        filled = Pad(pooled, pads, fill)
        padded = Pad(filled, pads)
        larger = Resize(padded, "", twice)
        turned = Transpose(larger)
        flat = Flatten(turned)
        y = DequantizeLinear(flat, step, zero)
    }""")
    x, fixed = normal(1, 2, 4, 4, scale=2), quick(original).model
    assert "Round" not in operators(fixed)
    assert_close(witness(fixed, x=x).outputs, run(original, x=x), 0.01)
