"""Models of any size."""

import itertools
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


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


def perceptron(rows: int, widths: tuple[int, ...], seed: int = 0) -> ModelProto:
    """With a Tanh after each layer but the last."""
    rng, nodes, weights, value = np.random.default_rng(seed), [], [], "x"
    for layer, size in enumerate(itertools.pairwise(widths)):
        if layer:
            nodes.append(helper.make_node("Tanh", [value], [value := f"active{layer}"]))
        matrix = rng.normal(scale=size[0] ** -0.5, size=size).astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [value, f"w{layer}"], [value := f"y{layer}"]))
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width])
        for name, width in (("x", widths[0]), (value, widths[-1]))
    )
    graph = helper.make_graph(nodes, "perceptron", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
