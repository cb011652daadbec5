"""The commands after `fix`, on a model whose circuit rules out the usual random inputs."""

import json

import pytest
from helpers import model, refusal

import onnxsurgeon
from onnxsurgeon.commands.check import check
from onnxsurgeon.commands.ezkl.stages import run_stage
from onnxsurgeon.commands.ezkl.tune import tune
from onnxsurgeon.commands.inputs import write_inputs
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.surgery.checks.backends import Failure


def root_above(floor, folder):
    text = f"(float[8] x) => (float[8] y) <float c = {{{floor}}}> {{ d = Sub(x, c)\n y = Sqrt(d) }}"
    return onnxsurgeon.fix(model(text), folder / "model.onnx", verify=False).path


def give(value, folder):
    (folder / "input.json").write_text(json.dumps({"x": [value] * 8}))
    return folder / "input.json"


@pytest.mark.parametrize("floor", [0, 1])
def test_random_inputs_meet_the_checks(floor, tmp_path):
    path = root_above(floor, tmp_path)
    assert not [x for x in check(path, witness=True) if isinstance(x, Failure)]
    write_inputs(path, tmp_path / "input.json", None, [], None, None, 0)
    assert min(json.loads((tmp_path / "input.json").read_text())["input_data"][0]) > floor
    assert tune(path, tmp_path / "settings.json").samples == 4


def test_a_model_that_takes_no_random_input_needs_one_file(tmp_path):
    path, settings = root_above(20, tmp_path), tmp_path / "settings.json"
    assert "--data" in refusal(
        CannotFix, write_inputs, path, tmp_path / "input.json", None, [], None, None, 0
    )
    assert "breaks a check" in refusal(CannotFix, tune, path, settings)
    assert "--data" in check(path)[0].cure
    tune(path, settings, [give(24, tmp_path)])
    for stage in ("compile", "witness"):
        run_stage(stage, tmp_path, None, 0.02)
    give(19, tmp_path)
    assert "breaks a check" in refusal(CannotFix, run_stage, "witness", tmp_path, None, 0.02)
