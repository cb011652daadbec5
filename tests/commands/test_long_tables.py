"""`run` reads, computes and compares many rows together, and gives what it gives for each row by itself."""

import csv

import numpy as np
import pytest
from helpers import model, normal, run, saved, with_weights

import onnxsurgeon
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.checks.bulk import MANY_SAMPLES, in_bulk
from onnxsurgeon.surgery.checks.original import Original

ROWS = normal(MANY_SAMPLES + 10, 1, 2, seed=5)


def outputs_in_bulk(text, folder):
    original = Original(load(saved(model(text), folder)), ["y"], folder)
    return in_bulk(original, Stack(np.arange(len(ROWS)), {"x": ROWS}), lambda feeds: feeds)


def test_independent_rows_are_run_together(tmp_path):
    found = outputs_in_bulk("(float[n,2] x) => (y) { y = Relu(x) }", tmp_path)
    np.testing.assert_array_equal(found.arrays["y"], np.maximum(ROWS, 0))


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,2] x) => (y) { y = Relu(x) }",
        "(float[n,2] x) => (y) { top = ReduceMax(x) y = Sub(x, top) }",
        "(float[n,2] x) => (y) { y = Transpose(x) }",
        "(float[n,2] x) => (y) { y = ReduceSum(x) }",
    ],
)
def test_any_other_original_is_run_row_by_row(text, tmp_path):
    assert outputs_in_bulk(text, tmp_path) is None


def test_each_row_of_a_long_table_keeps_its_own_result(tmp_path):
    original = with_weights(model("(float[n,2] x) => (logits) { logits = MatMul(x, w) }"), w=normal(2, 3))
    circuit = onnxsurgeon.compile(original, data=ROWS[:400], batch=1)
    expected = run(original, x=ROWS[:, 0])[0]
    lines = [f"{a},{b},{label}" for (a, b), label in zip(ROWS[:, 0], expected.argmax(1))]
    lines[7], lines[-2] = "lots,1,0", "1000,1,0"
    (data := tmp_path / "long.csv").write_text("\n".join(["a,b,truth", *lines]))

    done = circuit.run(data, label="truth", output=tmp_path / "results.csv")
    assert (
        list(done.refused) == [7, len(ROWS) - 2] and done.unreadable == [7] and done.outliers == {"x[0]": 1}
    )
    assert done.accuracy.rows == len(ROWS) - 2 and done.accuracy.original == 1
    assert done.outputs[7] is None and len(done.outputs) == len(ROWS)
    with (tmp_path / "results.csv").open() as file:
        _, *written = csv.reader(file)
    assert written[7][1:4] == [""] * 3 and "is not a number" in written[7][4]
    for at in 0, 8, -1:
        (alone,) = circuit.run(ROWS[at]).outputs
        assert done.outputs[at]["logits"].tolist() == alone["logits"].tolist()
        assert np.float32(written[at][1:4]).tolist() == alone["logits"][0].tolist()
