"""Linear layers become 1x1 convolutions on request, and come back."""

import numpy as np
import pytest
from example_models import path_of
from helpers import (
    assert_close,
    ezkl_rows,
    fired,
    model,
    normal,
    operators,
    quick,
    run,
    shapes,
    with_weights,
    witness,
)

import onnxsurgeon


@pytest.mark.parametrize("name", ["distilbert-qa", "distilbert-mlm"])
def test_linear_layers_become_convolutions_and_come_back(name):
    convolved = onnxsurgeon.fix(path_of(name), seq=4, enable="linear-to-conv", target="tract")
    graph = convolved.model.graph
    weights = {tensor.name for tensor in graph.initializer}
    assert operators(convolved.model)["Conv"] >= 13
    assert all(weights.isdisjoint(node.input) for node in graph.node if node.op_type == "MatMul")
    assert shapes(convolved.report.outputs) == shapes(quick(path_of(name), seq=4).report.outputs)

    back = onnxsurgeon.fix(convolved.model).model
    feeds = {"input_ids": np.array([[5, 9, 30, 0]]), "attention_mask": np.array([[1, 1, 1, 0]])}
    assert_close(witness(back, **feeds).outputs, run(path_of(name), **feeds), 0.02)
    assert ezkl_rows(back) < 1.1 * ezkl_rows(quick(path_of(name), seq=4).model)


def test_transposes_between_convolved_layers_cancel():
    proto = model("(float[1,5,4] x) => (y) { h = MatMul(x, up)\n a = Relu(h)\n y = MatMul(a, down) }")
    proto = with_weights(proto, up=normal(4, 8), down=normal(8, 3))
    result = onnxsurgeon.fix(proto, enable="linear-to-conv", target="tract")
    assert "cancel-transposes" in fired(result)
    assert [operators(result.model)[name] for name in ("Conv", "Transpose")] == [2, 2]
