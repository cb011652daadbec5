"""Exports of real architectures, through the real backends."""

import numpy as np
import onnx
import pytest
from example_models import OPTIONS, path_of
from helpers import assert_close, ezkl_rows, model, operators, quick, run, shapes, slow, witness
from rows import COST_RULES
from tract_python import TractModel

import onnxsurgeon
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface

ONE_OF_A_KIND = "gpt2 bert-2024-O3 bert-int8 llama-dynamo-opset23 t5-decoder-merged resnet".split()


def padded_feeds(path):
    return static_interface(load(path)).generate(seed=7, padded=True)


@pytest.mark.parametrize("name", [*ONE_OF_A_KIND, *slow(*(x for x in OPTIONS if x not in ONE_OF_A_KIND))])
def test_export_gives_a_right_witness_in_the_predicted_rows(name, tmp_path):
    result = onnxsurgeon.fix(path_of(name), tmp_path / "fixed.onnx", **OPTIONS[name])
    assert [(check.name, check.ran) for check in result.report.checks] == [
        ("onnxruntime", True),
        ("ezkl", True),
        ("tract", True),
    ]
    onnx.checker.check_model(result.model, full_check=True)

    feeds = padded_feeds(result.path)
    computed = witness(result.model, **feeds)
    assert_close(computed.outputs, run(result.model, **feeds), 0.02)
    assert computed.lookup_range[1] - computed.lookup_range[0] < 2**18
    assert result.report.rows.after_cost_rules == pytest.approx(ezkl_rows(result.model), rel=0.1)

    quick(result.path, output=tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == result.path.read_bytes()


@pytest.mark.parametrize("name", ["gpt2", "bert", *slow("gpt2-2024")])
def test_tract_target_runs_in_the_older_binding(name, tmp_path):
    result = onnxsurgeon.fix(path_of(name), tmp_path / "fixed.onnx", target="tract", **OPTIONS[name])
    feeds = padded_feeds(result.path)
    outputs = TractModel.load_from_path(result.path).run(**feeds)
    assert_close([outputs[y.name] for y in result.report.outputs], run(path_of(name), **feeds))
    assert operators(result.model).keys().isdisjoint({"Gemm", "LayerNormalization", "Shape"})


@pytest.mark.parametrize(("name", "most"), [("gpt2", 97_500), ("bert", 43_000), ("llama", 85_500)])
def test_cost_rules_keep_their_savings(name, most):
    assert ezkl_rows(quick(path_of(name), **OPTIONS[name]).model) <= most


def test_exact_leaves_out_the_approximate_gelu():
    result = onnxsurgeon.fix(path_of("gpt2"), seq=4, past=4, exact=True)
    assert "Tanh" in operators(result.model)
    assert result.report.checks[0].error < 1e-5
    assert all(rule.safety != "approximate" for rule in result.report.rules)


def test_without_cost_rules_the_rows_stay():
    rows = quick(path_of("bert"), seq=4, skip=COST_RULES).report.rows
    assert rows.before_cost_rules == rows.after_cost_rules


def test_an_empty_cache_is_dropped_and_reported():
    report = onnxsurgeon.fix(path_of("gpt2-2024"), seq=5, past=0).report
    assert shapes(report.inputs) == dict.fromkeys(["input_ids", "attention_mask", "position_ids"], (1, 5))
    assert "inputs with no elements: past_key_values.0.key" in report.changes[0]


def test_last_token_computes_one_position():
    options = {"seq": 16, "past": 0, "outputs": "logits"}
    result = onnxsurgeon.fix(path_of("gpt2"), last_token=True, **options)
    assert shapes(result.report.outputs) == {"logits": (1, 1, 64)}
    assert ezkl_rows(result.model) < 215_000

    pinned = onnxsurgeon.fix(path_of("gpt2"), last_token=True, pin={"attention_mask": 1}, **options)
    assert ezkl_rows(pinned.model) < 0.95 * ezkl_rows(result.model)
    feeds = {"input_ids": np.arange(3, 19)[None], "position_ids": np.arange(16)[None]}
    assert_close(
        witness(pinned.model, **feeds).outputs,
        run(result.model, attention_mask=np.ones((1, 16), int), **feeds),
        0.02,
    )


def test_last_token_needs_positions():
    with pytest.raises(onnxsurgeon.CannotFix, match="logits, 1x2, is not"):
        quick(path_of("bert"), seq=4, last_token=True)


def test_last_token_does_not_take_the_batch_for_positions():
    proto = model("(float[sequence_length,batch_size,4] x) => (logits) { logits = Relu(x) }")
    with pytest.raises(onnxsurgeon.CannotFix, match="logits, 3x2x4, is not"):
        quick(proto, seq=3, batch=2, last_token=True)


def test_a_circuit_beyond_one_machine_names_the_flags_that_help():
    (warning,) = quick(path_of("gpt2"), batch=16, seq=200, past=0).report.warnings
    assert "beyond what one machine can prove" in warning
    assert "--last-token" in warning
