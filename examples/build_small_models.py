"""Writes the small models that README.md in this folder uses."""

from pathlib import Path

import numpy as np
import onnx.parser

FOLDER = Path(__file__).parent / "models"


def weights(name, *shape):
    values = np.random.default_rng(list(name.encode())).normal(scale=0.4, size=shape).round(3)
    return f"float{list(shape)} {name} = {{{', '.join(map(str, values.ravel()))}}}"


MODELS = {
    "misspelt": f"""(float[2,4] x) => (float[2,3] y) <{weights("w", 4, 3)}> {{
        h = Matmul(x, w)
        y = Relu(h)
    }}""",
    "unreached": f"""(float[2,4] x) => (float[2,4] y) <{weights("query", 4, 4)}, {weights("key", 4, 4)}, {weights("out", 4, 4)}> {{
        q = MatMul(x, query)
        k = MatMul(x, key)
        turned = Transpose(k)
        scores = MatMul(q, turned)
        attended = MatMul(scores, x)
        y = MatMul(x, out)
    }}""",
    "conv-layers": f"""(float[batch,4,1,seq] x) => (float[batch,3,1,seq] y)
    <{weights("up", 8, 4, 1, 1)}, {weights("bias", 8)}, {weights("down", 3, 8, 1, 1)}> {{
        h = Conv(x, up, bias)
        active = Relu(h)
        y = Conv(active, down)
    }}""",
    "determinant": "(float[batch,2,2] x) => (float[batch] y) { y = Det(x) }",
}

for name, text in MODELS.items():
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> main {text}')
    onnx.save(model, FOLDER / f"{name}.onnx")
