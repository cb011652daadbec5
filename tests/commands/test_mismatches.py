"""`run` marks a result that is not the original's, and `prove` refuses it."""

import csv
import json

import numpy as np
import pytest
from helpers import cli, model, normal, refusal, run, saved, with_weights

import onnxsurgeon
from onnxsurgeon import CannotFix

USUAL, TIED = np.float32([[0.3, 0.1]]), np.float32([[0.25, np.nextafter(np.float32(0.25), 1)]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The circuit rounds two scores that differ in their last bit to a tie, which goes to the first."""
    folder = tmp_path_factory.mktemp("mismatch")
    original = saved(model("(float[1,2] x) => (logits) { logits = Relu(x) }"), folder)
    onnxsurgeon.compile(original, folder / "circuit", abs(normal(32, 2)))
    np.savez(folder / "data.npz", x=np.stack([USUAL, TIED]))
    return folder


def test_run_marks_and_counts_another_label_without_the_model_at_hand(folder):
    words = "run", folder / "circuit", "--data", folder / "data.npz"
    usual, tied = json.loads(cli(*words, "--json").stdout)["samples"]
    assert list(usual) == ["outputs"] and tied["outputs"]["logits"] == [[0.25, 0.25]]
    assert tied["mismatch"] == "logits gives another label than the original"
    shown = cli(*words, "--against", folder / "model.onnx", "-o", folder / "out.csv", code=1).stdout
    assert "0 out of range, and 1 unlike the original" in shown
    assert [row["mismatch"] for row in csv.DictReader((folder / "out.csv").open())] == ["", tied["mismatch"]]


def test_prove_refuses_it_before_it_needs_keys_unless_that_is_allowed(folder):
    words = (
        "prove",
        folder / "circuit",
        "--data",
        folder / "data.npz",
        "--sample",
        1,
        "-o",
        folder / "proof.json",
    )
    assert "--allow-mismatch" in cli(*words, code=1).stderr and not (folder / "proof.json").exists()
    key = onnxsurgeon.load(folder / "circuit").setup(trial_srs=True)
    assert "is not the original's" in cli(*words, "--allow-mismatch").stderr
    assert onnxsurgeon.verify(folder / "proof.json", key, trial_srs=True).labels == {"logits": [0]}


def test_another_winner_among_a_batch_of_probabilities_is_marked():
    circuit = onnxsurgeon.compile(model("(float[2,2] x) => (y) { y = Softmax(x) }"), data=normal(32, 2, 2))
    assert list(circuit.run(np.concatenate([USUAL, USUAL, USUAL, TIED * [1, 1 + 1e-6]])).mismatches) == [1]


def test_a_result_beyond_the_tolerance_is_refused_with_its_error():
    original = model("(float[1,1] x) => (y) { s = MatMul(x, w) y = Floor(s) }")
    with_weights(original, w=np.float32([[1.1]]))
    circuit = onnxsurgeon.compile(original, data=np.float32((np.arange(1, 9) + 0.5) / 1.1))
    edges = np.float32([np.nextafter(np.float32(n / 1.1), side) for n in range(2, 8) for side in (0, 9)])
    done = circuit.run(edges)
    wrong = [at for at, x in enumerate(edges) if done.outputs[at]["y"] != run(original, x=[[x]])[0]]
    assert list(done.mismatches) == wrong != []
    assert "y is off by" in refusal(CannotFix, circuit.prove, edges, sample=wrong[0])
