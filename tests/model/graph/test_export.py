"""Any part of a static model can be written as a model of its own."""

import numpy as np
import onnx
import pytest
from generated_models import write_chain
from helpers import assert_close, model, operators, run, saved

from onnxsurgeon.model.files.load import load
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.passes import Surgery, admit, fold

X = np.float32([1, -2, 3, -4])


@pytest.fixture
def values(tmp_path):
    proto = model("""(float[4] x) => (y) <float[2] w = {2, 3}> {
        size = Abs(x)
        a, b = Split<num_outputs = 2>(size)
        scaled = Mul(a, w)
        y = Sub(scaled, b)
    }""")
    return Surgery(load(saved(proto, tmp_path)), Options()).run(until=fold).solution.folder.values


def between(values, inputs, outputs):
    proto = export({name: values[name] for name in inputs}, {name: values[name] for name in outputs}).proto
    onnx.checker.check_model(proto, full_check=True)
    return proto


def test_two_parts_compute_the_whole(values):
    a, b = run(between(values, ["x"], ["a", "b"]), x=X)
    second = between(values, ["a", "b"], ["y"])
    assert operators(second) == {"Mul": 1, "Sub": 1}
    assert_close(run(second, a=a, b=b), [[-1.0, 2.0]])


def test_a_weight_or_one_output_of_a_node_can_be_an_input(values):
    part = between(values, ["x", "w", "b"], ["y"])
    assert_close(run(part, x=X, w=np.float32([10, 10]), b=np.float32([0, 1])), [[10.0, 19.0]])


def test_an_input_that_is_left_out_is_named(values):
    with pytest.raises(ValueError, match="also depend on x"):
        between(values, ["a"], ["y"])


def test_the_2_gb_limit_is_not_on_the_model_in_hand(tmp_path):
    path = write_chain(tmp_path / "chain.onnx", layers=40, width=4096, sparse=True)
    assert Surgery(load(path), Options(seq=1)).run(until=admit).model.export().nbytes > 2**31
