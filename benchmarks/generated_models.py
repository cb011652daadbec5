"""Models of any size, written without ever holding their weights."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def write_chain(path: Path, layers: int, width: int, sparse: bool = False) -> Path:
    """Residual layers of eight nodes, with shape arithmetic and a factor to fold, and external data.

    `sparse` leaves the weights as a hole of zeros in their file, which takes no disk.
    """
    rng, nodes, x = np.random.default_rng(0), [], "x"
    weight = rng.standard_normal((0 if sparse else width, width), np.float32) / np.float32(width**0.5)
    constants = [numpy_helper.from_array(np.float32(0.3), "factor")]
    data, length = path.with_suffix(".data"), 4 * width * width
    with data.open("wb") as file:
        for layer in range(layers):
            file.write((weight + np.float32(layer * 1e-6)).tobytes())
            stored = TensorProto(
                name=f"w{layer}",
                data_type=TensorProto.FLOAT,
                dims=[width, width],
                data_location=TensorProto.EXTERNAL,
            )
            for key, value in {"location": data.name, "offset": layer * length, "length": length}.items():
                stored.external_data.add(key=key, value=str(value))
            constants += [
                stored,
                numpy_helper.from_array(rng.standard_normal(width, np.float32), f"b{layer}"),
            ]
            shape, flat, product, biased, scaled, active, shaped, y = (
                f"v{layer}_{step}" for step in range(8)
            )
            nodes += [
                helper.make_node("Shape", [x], [shape]),
                helper.make_node("Flatten", [x], [flat], axis=2),
                helper.make_node("MatMul", [flat, f"w{layer}"], [product]),
                helper.make_node("Add", [product, f"b{layer}"], [biased]),
                helper.make_node("Mul", [biased, "factor"], [scaled]),
                helper.make_node("Tanh", [scaled], [active]),
                helper.make_node("Reshape", [active, shape], [shaped]),
                helper.make_node("Add", [shaped, x], [y]),
            ]
            x = y
        file.truncate(layers * length)
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "seq", width]) for name in ("x", x)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], constants)
    path.write_bytes(
        helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8
        ).SerializeToString()
    )
    return path
