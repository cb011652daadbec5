"""onnx-simplifier: `--simplify`, and exports that went through it before they reached us."""

import os
import sys

import numpy as np
import onnx
import pytest
from example_models import OPTIONS, path_of
from helpers import (
    assert_close,
    cli,
    model,
    normal,
    operators,
    quick,
    refusal,
    run,
    saved,
    slow,
    with_weights,
)

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix, limits
from onnxsurgeon.backends.child import call
from onnxsurgeon.surgery import simplifier

JOINED_TWICE = """(float[4,4] x) => (y) {
    two = Concat<axis = 0>(x, x)
    three = Concat<axis = 0>(two, x)
    y = Tanh(three)
}"""


def through_onnxsim(name):
    """As its users run it, with all of its default optimizers."""
    import onnxsim

    return onnxsim.simplify(onnx.load(path_of(name)))[0]


def samples_for(result, count):
    rng = np.random.default_rng(0)

    def values(x):
        if "mask" in x.name:
            return np.ones(x.shape, x.type)
        if x.type == "float":
            return rng.normal(size=x.shape).astype(np.float32)
        return rng.integers(0, 64 if x.name == "input_ids" else 2, x.shape)

    return [{x.name: values(x) for x in result.report.inputs} for _ in range(count)]


@pytest.mark.parametrize("name", ["bert", "gpt2", "resnet", *slow("llama", "vit")])
def test_an_export_that_went_through_onnxsim_is_fixed_alike(name):
    plain = quick(path_of(name), **OPTIONS[name])
    simplified = onnxsurgeon.fix(through_onnxsim(name), **OPTIONS[name])
    assert simplified.report.inputs == plain.report.inputs
    assert simplified.report.outputs == plain.report.outputs
    assert simplified.report.rows.after_cost_rules <= 1.05 * plain.report.rows.after_cost_rules
    (feeds,) = samples_for(plain, 1)
    assert_close(run(simplified.model, **feeds), run(plain.model, **feeds), 1e-3)


@pytest.mark.parametrize("name", ["resnet", *slow("bert", "gpt2")])
def test_an_export_that_went_through_onnxsim_is_compiled_alike(name):
    samples = samples_for(quick(path_of(name), **OPTIONS[name]), 8)
    plain = onnxsurgeon.compile(path_of(name), data=samples, **OPTIONS[name])
    simplified = onnxsurgeon.compile(through_onnxsim(name), data=samples, **OPTIONS[name])
    done = simplified.run(samples, against=path_of(name))
    assert not done.refused and not done.mismatches
    for got, expected in zip(done.outputs, plain.run(samples).outputs, strict=True):
        assert got.keys() == expected.keys()
        assert_close(got.values(), expected.values(), 0.02)


def test_the_flag_merges_nodes_and_is_recorded():
    result = onnxsurgeon.fix(model(JOINED_TWICE), target="tract", simplify=True)
    assert operators(quick(model(JOINED_TWICE), target="tract").model)["Concat"] == 2
    assert operators(result.model)["Concat"] == 1
    assert result.report.options["simplify"] and "onnxsim" in result.report.versions


def test_the_flag_is_verified_on_a_decoder_with_a_cache(tmp_path):
    words = "fix", path_of("gpt2"), "--seq=4", "--past=4", "--simplify", "-o", tmp_path / "fixed.onnx"
    assert "onnxruntime" in cli(*words).stdout


def test_compile_takes_the_flag_too():
    x = normal(4, 4)
    circuit = onnxsurgeon.compile(model(JOINED_TWICE), data=[{"x": x}], simplify=True)
    assert_close(circuit.run([{"x": x}]).outputs[0].values(), [np.tanh(np.tile(x, (3, 1)))], 0.01)


def test_onnxsim_sees_no_large_weight_and_the_result_has_it(monkeypatch):
    weight, x = normal(8, limits.LARGE_BYTES // 8), normal(1, 8)
    proto = with_weights(model("(float[1,8] x) => (y) { y = MatMul(x, w) }"), w=weight)
    sent = []
    monkeypatch.setattr(simplifier, "call", lambda function, data: sent.append(data) or call(function, data))
    assert_close(run(quick(proto, simplify=True).model, x=x), [x @ weight])
    assert len(sent[0]) < limits.LARGE_BYTES


def test_a_check_in_the_circuit_survives():
    checked = quick(model("(float[3] x) => (y) { y = Sqrt(x) }")).model
    again = quick(checked, simplify=True, target="tract").model  # for tract, no rule would put the check back
    assert_close(run(again, x=np.float32([1, 4, 9])), [np.float32([1, 2, 3])])
    with pytest.raises(Exception, match="out of data bounds"):
        run(again, x=np.float32([-1, 4, 9]))


def test_a_wrong_result_is_blamed_on_it(monkeypatch):
    monkeypatch.setattr(simplifier, "call", lambda _, data: data.replace(b"Tanh", b"Sinh"))
    assert "Leave out --simplify" in refusal(CannotFix, onnxsurgeon.fix, model(JOINED_TWICE), simplify=True)


def test_an_abort_is_a_refusal(monkeypatch):
    monkeypatch.setattr(simplifier, "call", lambda *_: call(os._exit, 1))
    assert "onnx-simplifier failed" in refusal(CannotFix, quick, model(JOINED_TWICE), simplify=True)


def test_only_the_flag_needs_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxsim", None)
    path = saved(model(JOINED_TWICE), tmp_path)
    quick(path)
    assert "[simplify]" in refusal(BadInput, quick, path, simplify=True)
