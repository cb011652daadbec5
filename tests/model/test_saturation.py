"""A quantized original is run with exact products on any processor."""

import numpy as np
from helpers import model, saved, with_weights

from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.checks.original import Original


def test_large_products_of_bytes_do_not_saturate(tmp_path):
    original = model("""(float[1,64] x) => (int32[1,16] y) {
        q, step, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(q, w, zero)
    }""")
    source = load(saved(with_weights(original, w=np.full((64, 16), 127, np.int8)), tmp_path))
    (found,) = Original(source, ["y"], tmp_path).attempts([{"x": np.ones((1, 64), np.float32)}])
    assert found["y"].tolist() == [[64 * 255 * 127] * 16]
