"""Misspelt operators, baked-in sizes, unreached computation and linear layers as convolutions."""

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
    refusal,
    run,
    shapes,
    with_weights,
    witness,
)

import onnxsurgeon
from onnxsurgeon import CannotFix, SurgeonError


def test_letter_case_is_corrected_and_reported():
    report = onnxsurgeon.fix(path_of("misspelt")).report
    assert report.changes == ["corrected the misspelt operator Matmul to MatMul in 1 node, first at h"]
    assert "with its spelling repaired" in report.checks[0].detail


def test_any_other_unknown_operator_gets_the_nearest():
    text = refusal(CannotFix, quick, model("(float[2] x) => (y) { y = Sofmax(x) }"))
    assert text == "y (Sofmax) is an unknown operator.\nDid you mean Softmax?"


def resized(name, batch, length, **options):
    shape = dict.fromkeys(["input_ids", "attention_mask"], (batch, length))
    return onnxsurgeon.fix(path_of(f"bert-static-{name}"), shape=shape, **options)


@pytest.mark.parametrize(
    ("name", "batch", "length"),
    [("1x12", 1, 8), ("1x8", 3, 8), ("3x8", 1, 8), ("1x12", 3, 8), ("3x8", 1, 12)],
)
def test_a_resized_export_matches_the_export_at_that_size(name, batch, length):
    result = resized(name, batch, length, resize=True)
    assert "the original at its own size" in result.report.checks[0].detail
    assert not result.report.warnings
    ids = np.random.default_rng(0).integers(3, 64, (batch, length))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    assert_close(run(result.model, **feeds), run(path_of(f"bert-static-{batch}x{length}"), **feeds))


def test_a_contradicting_shape_mentions_resize():
    assert "--resize" in refusal(SurgeonError, resized, "1x8", 1, 4)


def test_a_stored_table_shrinks_and_does_not_grow():
    table, x = normal(1, 4, 4), normal(1, 2, 4, seed=1)
    proto = with_weights(model("(float[1,4,4] x) => (y) { y = Add(x, positions) }"), positions=table)
    assert_close(run(quick(proto, shape={"x": (1, 2, 4)}, resize=True).model, x=x), [x + table[:, :2]])
    assert "positions holds 4 entries" in refusal(
        CannotFix, quick, proto, shape={"x": (1, 6, 4)}, resize=True
    )


MEAN = """(float[1,4,2] x) => (y) <int64[2] flat = {4, 2}, int64[1] first = {0}, float quarter = {0.25}> {
    rows = Reshape(x, flat)
    total = ReduceSum(rows, first)
    y = Mul(total, quarter)
}"""


def test_without_any_check_the_values_are_declared_unverified():
    proto = model(MEAN)
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (1, 8, 2)}, resize=True).report.warnings
    assert "values are unverified" in warning


def test_a_factor_of_the_old_size_is_warned_of_where_both_runs_share_it():
    proto = model("""(float[1,4] x) => (y) <int64[1] last = {1}, float length = {4}> {
        total = ReduceSum(x, last)
        y = Div(total, length)
    }""")
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (1, 8)}, resize=True).report.warnings
    assert "the old size is 4" in warning


def test_a_batch_mean_is_not_checked_row_by_row():
    proto = model("""(float[2,3] x) => (y) <int64[3] to = {2, 3, 1}, int64[1] first = {0}, float half = {0.5}> {
        r = Reshape(x, to)
        total = ReduceSum(r, first)
        mean = Mul(total, half)
        y = Sub(r, mean)
    }""")
    (warning,) = onnxsurgeon.fix(proto, shape={"x": (4, 3)}, resize=True).report.warnings
    assert "values are unverified" in warning


def test_unreached_weights_and_inputs_are_warned_of():
    (warning,) = quick(path_of("unreached")).report.warnings
    assert "67% of the weights (query, key)" in warning
    assert "scores (MatMul)" in warning
    (warning,) = quick(model("(float[2] x, float[2] idle) => (y) { y = Neg(x) }")).report.warnings
    assert "the input idle" in warning


def test_leftovers_of_folding_and_outputs_are_not():
    assert not quick(path_of("gpt2-2024"), seq=2, past=2, outputs="present.0.key").report.warnings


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
