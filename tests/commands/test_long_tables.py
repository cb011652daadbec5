"""`run` reads, computes and compares many rows together, and gives what it gives for each row by itself."""

import csv
import pickle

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
    assert np.flatnonzero(np.isnan(done.errors)).tolist() == list(done.refused)
    with (tmp_path / "results.csv").open() as file:
        _, *written = csv.reader(file)
    assert written[7][1:4] == [""] * 3 and "is not a number" in written[7][4]
    for at in 0, 8, -1:
        (alone,) = circuit.run(ROWS[at]).outputs
        assert done.outputs[at]["logits"].tolist() == alone["logits"].tolist()
        assert np.float32(written[at][1:4]).tolist() == alone["logits"][0].tolist()


def test_a_row_that_would_rarely_affect_another_is_no_mismatch():
    text = (
        "(float[n,1] x) => (y) <float gap = {1.9}> { low = ReduceMin(x) top = Add(low, gap) y = Min(x, top) }"
    )
    rows = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
    circuit = onnxsurgeon.compile(model(text), data=rows, batch=1)
    long = np.full((MANY_SAMPLES, 1), 0.5, np.float32)
    long[1:3, 0] = -0.99, 0.99
    assert circuit.run(long).mismatches == {}
    refused = circuit.run(99 * rows[:1])
    assert pickle.loads(pickle.dumps(refused)).outputs == refused.outputs == [None]


def test_records_may_hold_ids_or_their_embedding_rows(tmp_path):
    text = "(int64[1,2] input_ids) => (y) { rows = Gather(table, input_ids) y = MatMul(rows, w) }"
    original = with_weights(model(text), table=(table := normal(300, 4)), w=normal(4, 1))
    fixed = onnxsurgeon.fix(original, tmp_path / "fixed.onnx", embeddings_outside=True).path
    circuit = onnxsurgeon.compile(fixed, data=np.arange(80).reshape(40, 2))
    ids, rows = {"input_ids": [[1, 2]]}, {"input_ids_embeddings": table[None, 3:5]}
    expected = [x["y"].tolist() for x in circuit.run(np.array([[1, 2], [3, 4], [3, 4]])).outputs]
    assert [x["y"].tolist() for x in circuit.run([ids, ids | rows, rows]).outputs] == expected
