"""With --batch, a last, short batch is filled with its last row, and the copies count for nothing."""

import csv
import json

import numpy as np
import pytest
from circuits import rows
from helpers import cli, model, normal, refusal, run, with_weights
from onnx_ir import DataType

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.batches import batched
from onnxsurgeon.model.data.datasets import read_samples, read_texts

PLAIN = [Input("x", DataType.FLOAT, (3, 2), Role.NUMBERS), Input("n", DataType.INT64, (3,), Role.NUMBERS)]
INPUTS = batched(PLAIN, 3)
X, N = [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10]], [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "content",
    [
        {"x": X, "n": N},
        {"x": np.ravel(X), "n": np.reshape(N, (5, 1))},
        [X, N],
        [{"x": X[:3], "n": N[:3]}, {"x": X[3:], "n": N[3:]}],
    ],
)
def test_each_layout_is_padded_alike(content):
    first, last = samples = read_samples(content, [INPUTS])
    assert (first["x"].tolist(), last["x"].tolist(), last["n"].tolist()) == (X[:3], [*X[3:], X[4]], [4, 5, 5])
    assert "sample 1 has only 2 rows for a batch of 3" in samples.remarks[0]


def test_one_row_fills_a_batch_and_whole_batches_are_left_alone():
    (only,) = read_samples({"x": X[0], "n": 1}, [INPUTS])
    assert only["x"].tolist() == [X[0]] * 3
    assert not read_samples({"x": [X[:3]] * 2, "n": [N[:3]] * 2}, [INPUTS]).remarks


@pytest.mark.parametrize(
    ("content", "inputs", "words"),
    [
        ({"x": X[:2], "n": N[:2]}, PLAIN, "the input x has 4 values"),
        ({"x": X, "n": N[:4]}, INPUTS, "different numbers of rows: x 5, n 4"),
        ({"x": X, "n": [N[:3]] * 2}, INPUTS, "different numbers of rows: x 5, n 6"),
        ({"x": np.transpose(X), "n": N}, INPUTS, "the input x has 10 values"),
        ({"x": [1, 2, 3], "n": N[:2]}, INPUTS, "the input x has 3 values"),
        ([{"x": X[0], "n": 1}] * 2, INPUTS, "sample 0 of the data has only 1 row, and is not the last"),
    ],
)
def test_what_is_no_short_batch_is_refused(content, inputs, words):
    assert words in refusal(BadInput, read_samples, content, [inputs])


def test_texts_are_padded(tokenizer):
    ids = Input("input_ids", DataType.INT64, (3, 1), Role.TOKENS, 9)
    (_, last), remarks = read_texts(["the", "the", "the", "cat", "sat"], [ids], tokenizer, False)
    assert last["input_ids"].tolist() == [[3], [4], [4]] and "only 2 rows" in remarks[0]


def test_compile_and_run_count_only_the_real_rows_of_a_table(tmp_path):
    original = with_weights(model("(float[batch,6] x) => (logits) { logits = MatMul(x, w) }"), w=normal(6, 2))
    known = rows(41)
    truths = run(original, x=known)[0].argmax(-1)
    truths[-1] ^= 1
    table = tmp_path / "rows.csv"
    np.savetxt(table, np.c_[known, truths], delimiter=",", header="a,b,c,d,e,f,y", comments="")
    circuit = onnxsurgeon.compile(original, tmp_path / "circuit", table, label="y", batch=4)
    assert circuit.summary.fidelity.labels == 41 and "only 1 row" in str(circuit.summary.warnings)

    words = "run", circuit.path, "--data", table, "--label", "y"
    done = cli(*words, "--json", "-o", tmp_path / "out.csv")
    shown = json.loads(done.stdout)
    assert "sample 10 has only 1 row for a batch of 4" in done.stderr
    assert [len(x["outputs"]["logits"]) for x in shown["samples"]] == [4] * 10 + [1]
    assert (shown["accuracy"]["rows"], shown["accuracy"]["original"]) == (41, pytest.approx(40 / 41))
    *_, last = csv.reader((tmp_path / "out.csv").open())
    assert [bool(cell) for cell in last] == [True] * 3 + [False] * 8
    assert circuit.run(known).fidelity.labels == 41
