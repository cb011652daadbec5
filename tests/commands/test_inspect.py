"""`inspect` on a model, and on a circuit folder."""

import json
import shutil

import pytest
from example_models import OPTIONS, path_of
from helpers import ROOT, cli, model, quick, refusal, saved, slow

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.commands.inspect import inspect


def test_inspect_shows_symbols_false_annotations_and_obstacles():
    found = json.loads(cli("inspect", path_of("gpt2-2024"), "--json").stdout)
    assert found["symbols"] == {
        "batch_size": "--batch",
        "sequence_length": "--seq",
        "past_sequence_length": "--past",
    }
    assert "attention_mask says past_sequence_length + 1" in found["false_annotations"][0]
    assert found["operators"]["Gemm"] == 8
    assert "rule masked-softmax" in [obstacle["cure"] for obstacle in found["obstacles"]]


@pytest.mark.parametrize("name", ["whisper-decoder-merged", "vit", "gpt2-2024", *slow("t5-decoder-merged")])
def test_the_suggested_command_works(name, tmp_path):
    command = inspect(path_of(name)).command
    assert "runs and matches" in cli(*command[1:], "-o", tmp_path / "out.onnx").stdout


def test_inspect_shows_where_the_rows_go(tmp_path):
    result = quick(path_of("bert"), output=tmp_path / "fixed.onnx", **OPTIONS["bert"])
    rows = inspect(result.path).rows
    assert rows.total == result.report.rows.after_cost_rules
    assert sum(rows.by_operator.values()) == pytest.approx(rows.total, rel=0.01)
    assert rows.by_layer["layer.0"] > 2 * rows.by_layer["layer.1"]  # the last layer computes one token
    assert "#" * 30 in cli("inspect", result.path).stdout


def test_inspect_does_not_recommend_a_fix_that_is_refused():
    assert inspect(path_of("determinant")).command is None
    assert "onnxsurgeon fix" not in cli("inspect", path_of("determinant")).stdout


def test_inspect_warns_of_unreached_weights():
    assert "67% of the weights" in cli("inspect", path_of("unreached")).stderr


def test_inspect_shows_a_circuits_program_and_parts():
    circuit = ROOT / "tests/released/0.2.1/several-parts/circuit"
    found, text = json.loads(cli("inspect", circuit, "--json").stdout), cli("inspect", circuit).stdout
    assert found["program"][-1] == "return %26" and found["parts"][0]["secrets"] == [0]
    sent, received = ({link for part in found["parts"] for link in part[key]} for key in ("sent", "received"))
    assert sent == received != set()
    assert all(line in text for line in [*found["program"], *(part["template"] for part in found["parts"])])


def test_a_circuit_may_be_named_by_its_manifest():
    circuit = ROOT / "tests/released/0.2.1/one-part/circuit"
    assert inspect(circuit / "circuit.json") == inspect(circuit)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("circuit.json", "has no circuit.json"), ("*.arrays", "is damaged"), ("*.onnx", "is damaged")],
)
def test_a_circuit_that_lacks_a_file_is_not_taken_for_a_model(lost, cause, tmp_path):
    source = ROOT / "tests/released/0.2.1/several-parts/circuit"
    shutil.copytree(source, tmp_path / "circuit", ignore=shutil.ignore_patterns(lost))
    assert cause in refusal(BadInput, inspect, tmp_path / "circuit")


def test_a_model_beside_another_tools_circuit_file_is_still_inspected(tmp_path):
    saved(model("(float[2] x) => (float[2] y) { y = Relu(x) }"), tmp_path)
    (tmp_path / "circuit.json").write_text("{}")
    assert onnxsurgeon.inspect(tmp_path).operators == {"Relu": 1}
