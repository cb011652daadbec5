"""`tune`, and pipeline.mk as a user's project would include it."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from example_models import path_of
from helpers import PROGRAM, ROOT, assert_close, cli, model, normal, quick, run, saved, with_weights

from onnxsurgeon.backends.prover import read_witness


def make(folder, *words, code=0):
    shutil.copy(ROOT / "pipeline.mk", folder)
    (folder / "Makefile").write_text("include pipeline.mk\n")
    # An outer make passes its own variables on.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    done = subprocess.run(
        ["make", f"ONNXSURGEON={PROGRAM}", *words],
        cwd=folder,
        capture_output=True,
        text=True,
        env=environment,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def stages(done):
    return re.findall(rf"^{re.escape(PROGRAM)} (?:ezkl )?(\w+)", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(("name", "sizes"), [("gpt2-2024", ["SEQ=4", "PAST=4"]), ("bert", ["SEQ=4"])])
def test_through_mock(name, sizes, tmp_path):
    assert "mock passes" in make(tmp_path, "mock", f"MODEL={path_of(name)}", *sizes).stdout
    build = tmp_path / "build"
    cli("inputs", build / "model.onnx", "--data", build / "input.json", "-o", build / "input.npz")
    expected = run(path_of(name), **np.load(build / "input.npz"))
    assert_close(read_witness(build / "witness.json").outputs, expected, 0.02)


def test_through_verify_and_again(tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({"input_data": [[1, -0.5, 0.25, 0, 0.5, 1, -1, 0.75]]}))
    given = f"MODEL={path_of('misspelt')}", "DATA=own.json", "BUILD=out"
    done = make(tmp_path, "proof", *given)
    assert stages(done) == "fix inputs fix tune compile witness srs setup prove verify".split()
    assert "on your data" in (tmp_path / "out" / "input.verified").read_text()
    assert "ezkl verifies out/proof.json" in done.stdout
    assert "for trying things out" in done.stderr
    assert (
        "this model, weights included, gives these public outputs for some input that stays secret"
        in done.stdout
    )
    assert stages(make(tmp_path, "proof", *given)) == ["verify"]

    proof = json.loads((tmp_path / "out" / "proof.json").read_text())
    proof["instances"][0][0] = "07".ljust(64, "0")
    (tmp_path / "out" / "proof.json").write_text(json.dumps(proof))
    assert "verify failed" in make(tmp_path, "proof", *given, code=2).stderr

    assert stages(make(tmp_path, "settings", *given, "TOLERANCE=0.05")) == ["tune"]
    assert stages(make(tmp_path, "fixed", *given, "FIX_FLAGS=--exact")) == ["fix"]


def test_a_failed_stage_leaves_nothing_that_looks_finished(tmp_path):
    make(tmp_path, "fixed", f"MODEL={path_of('bert')}", code=2)
    assert [path.name for path in (tmp_path / "build").iterdir()] == ["fix.flags"]


def test_the_export_is_not_overwritten_by_its_fix(tmp_path):
    shutil.copy(path_of("misspelt"), tmp_path / "model.onnx")
    assert "another BUILD" in make(tmp_path, "fixed", "MODEL=model.onnx", "BUILD=.", code=2).stderr


def test_tune_holds_the_scores_behind_a_label_to_the_tolerance(tmp_path):
    def scale(last):
        proto = model(f"(float[1,8] x) => (y) {{ scores = MatMul(x, w)\n y = {last} }}")
        fixed = quick(with_weights(proto, w=normal(8, 3)), output=tmp_path / "fixed.onnx").path
        cli("tune", fixed, "-o", tmp_path / "settings.json", "--tolerance", 0.002)
        return json.loads((tmp_path / "settings.json").read_text())["run_args"]["param_scale"]

    assert scale("ArgMax<axis = 1>(scores)") >= scale("Neg(scores)") - 1 > 6


@pytest.mark.slow
def test_tune_pays_for_a_tighter_tolerance_only(tmp_path):
    fixed = quick(path_of("conv-layers"), output=tmp_path / "fixed.onnx", seq=3).path

    def tuned(*flags):
        cli("tune", fixed, "-o", tmp_path / "settings.json", *flags)
        return json.loads((tmp_path / "settings.json").read_text())["run_args"]

    rough, fine = tuned("--tolerance", 0.1), tuned("--tolerance", 0.001, "--input-visibility", "public")
    assert rough["param_scale"] + 4 < fine["param_scale"]
    assert [rough[f"{part}_visibility"] for part in ("input", "param", "output")] == [
        "Private",
        "Fixed",
        "Public",
    ]
    assert fine["input_visibility"] == "Public"


def test_tune_names_the_node_that_no_setting_serves(tmp_path):
    proto = model(
        "(float[4] x) => (float[4] y) <float tiny = {1e-9}> { a = Abs(x)\n lost = Mul(a, tiny)\n y = Neg(lost) }"
    )
    done = cli("tune", saved(proto, tmp_path), "-o", tmp_path / "settings.json", code=1)
    assert "at lost (Mul)" in done.stderr
    assert not (tmp_path / "settings.json").exists()
