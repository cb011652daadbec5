"""pipeline.mk, as a user's project would include it."""

import json
import os
import re
import shutil
import stat
import subprocess

import numpy as np
import onnx
import pytest
from circuits import classifier, rows
from example_models import path_of
from helpers import PROGRAM, ROOT, assert_close, cli, model, normal, run, saved, with_weights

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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("gpt2-2024", ["SEQ=4", "PAST=4"]), ("bert", ["SEQ=4"])])
def test_through_mock(name, sizes, tmp_path):
    assert "mock passes" in make(tmp_path, "mock", f"MODEL={path_of(name)}", *sizes).stdout
    build = tmp_path / "build"
    cli("inputs", build / "model.onnx", "--data", build / "input.json", "-o", build / "input.npz")
    expected = run(path_of(name), **np.load(build / "input.npz"))
    assert_close(read_witness(build / "witness.json").outputs, expected, 0.02)


def backdated(path):
    os.utime(path, (1e9, 1e9))


def write_data(path, values):
    path.write_text(json.dumps({"input_data": [values]}))
    backdated(path)


def write_model(folder, seed):
    """Its weights are in a file whose name cannot be guessed."""
    (folder / "kept.bin").unlink(missing_ok=True)
    proto = with_weights(model("(float[1,2] x) => (y) { y = MatMul(x, w) }"), w=normal(2, 2, seed=seed))
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="kept.bin", size_threshold=0)
    backdated(folder / "m.onnx")
    backdated(folder / "kept.bin")


def test_through_verify_and_again(tmp_path):
    write_model(tmp_path, seed=0)
    write_data(tmp_path / "own.json", [1, -0.5])
    write_data(tmp_path / "sample.json", [2, 1])
    given, out = ("MODEL=m.onnx", "DATA=own.json", "CALIBRATION=sample.json", "BUILD=out"), tmp_path / "out"
    given += ("GUESSABLE_INPUT=1",)
    done = make(tmp_path, "proof", *given)
    assert stages(done) == "fix tune compile inputs fix witness srs setup prove verify".split()
    assert "on your data" in (out / "input.verified").read_text()
    assert "ezkl verifies out/proof.json" in done.stdout
    assert "for trying things out" in done.stderr
    assert "Freivalds" not in done.stderr
    claim = "this model, weights included, gives these public outputs for some input that is not shown"
    assert f"{claim}, though a guess of it can be tested" in " ".join(done.stdout.split())
    for secret in ("input.json", "input.flags", "witness.json"):
        assert stat.S_IMODE((out / secret).stat().st_mode) == 0o600

    key = (out / "vk.key").read_bytes()
    (out / "vk.key").unlink()
    (tmp_path / "m.onnx").touch()
    assert stages(make(tmp_path, "out/proof.json", *given)) == ["setup"]
    assert (out / "vk.key").read_bytes() == key

    write_data(tmp_path / "own.json", [-1, 0.5])
    assert stages(make(tmp_path, "out/proof.json", *given)) == "inputs fix witness prove".split()


@pytest.mark.parametrize(
    "words",
    [
        ["proof"],
        ["-j2", "build/proof.json"],
        ["proof", "GUESSABLE_INPUT=0"],
        ["proof", "TUNE_FLAGS=--input-visibility hashed --output-visibility public"],
    ],
)
def test_a_secret_input_is_refused_before_any_stage(words, tmp_path):
    write_model(tmp_path, seed=0)
    done = make(tmp_path, *words, "MODEL=m.onnx", code=2)
    assert "GUESSABLE_INPUT=1" in done.stderr and "onnxsurgeon compile" in done.stderr
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("flags", ["--input-visibility  public", "--input-visibility=public"])
def test_a_public_input_needs_no_consent(flags, tmp_path):
    write_model(tmp_path, seed=0)
    done = make(tmp_path, "--dry-run", "proof", "MODEL=m.onnx", f"TUNE_FLAGS={flags}")
    assert "prove" in stages(done) and "--guessable-input" not in done.stdout


def test_variables_become_the_flags_of_compile_and_prove(tmp_path):
    for name in ("m.onnx", "rows.csv"):
        (tmp_path / name).touch()
    words = ["--dry-run", "prove", "MODEL=m.onnx", "CALIBRATION=rows.csv", "DATA=rows.csv"]

    def commands(*more):
        lines = make(tmp_path, *words, *more).stdout.splitlines()
        return {line.split()[1]: line for line in lines if line.startswith(PROGRAM)}

    given = commands("RANGE=age=18:100 x[0]=-5:5", "ALLOW_MISMATCH=1", "TOKENIZER=t.json")
    assert "--range 'age=18:100' --range 'x[0]=-5:5'" in given["compile"]
    assert "--allow-mismatch" in given["prove"] and "--tokenizer t.json" in given["prove"]
    assert not re.search("--range|--allow-mismatch|--tokenizer", str(commands("ALLOW_MISMATCH=0")))


def test_text_reaches_the_commands_as_it_was_typed(tmp_path):
    """The program here only records its arguments, and makes the files that make waits for."""
    (recorder := tmp_path / "record").write_text(
        '#!/bin/sh\nprintf "%s\\0" "$@" > "$1.words"\nmkdir -p build/circuit\n'
        "touch build/circuit/verifier.key build/circuit.proof.json\n"
    )
    recorder.chmod(0o700)
    for name in ("m.onnx", "rows.csv"):
        (tmp_path / name).touch()
    context, comparison = '-it\'s "5$ $(error x)" `id` #1; a\\b,\n  *', "p[it's $(x), #1]  < 0.25"
    words = ["ONNXSURGEON=./record", "MODEL=m.onnx", "CALIBRATION=rows.csv", "DATA=rows.csv", "COMMIT=1"]
    words += [f"REVEAL=label; {comparison}", "PUBLIC=x[0] $home", "PUBLIC_WEIGHTS=1", "OPENING=my opening"]

    def given(command):
        return (tmp_path / f"{command}.words").read_text().split("\0")[:-1]

    def values(command, flag):
        return [value for word, value in zip(given(command), given(command)[1:]) if word == flag]

    make(tmp_path, "verify", "commit", "audit", *words, f"CONTEXT={context}", "COMMITMENT=ab12")
    assert values("compile", "--reveal") == ["label", comparison]
    assert values("compile", "--public") == ["x[0]", "$home"]
    assert {"--commit", "--public-weights"} <= set(given("compile"))
    assert values("prove", "--context") == values("verify", "--context") == [context]
    assert values("commit", "-o") == values("prove", "--opening") == ["my opening"]
    assert values("verify", "--commitment") == ["ab12"] and values("audit", "--against") == ["m.onnx"]
    make(tmp_path, "prove", *words, "CONTEXT=another")
    assert values("prove", "--context") == ["another"]
    make(tmp_path, "verify", *words, "ALL=1")
    assert given("prove")[-3:] == ["--all", "-o", "build/proofs"] and given("verify")[1] == "build/proofs"


def test_older_weights_and_other_flags_are_fixed_again(tmp_path):
    for seed, flags in [(0, ""), (1, ""), (1, "--exact")]:
        write_model(tmp_path, seed)
        assert stages(make(tmp_path, "fixed", "MODEL=m.onnx", f"FIX_FLAGS=--no-verify {flags}")) == ["fix"]


def test_the_settings_do_not_give_the_input_away(tmp_path):
    saved(model("(float[1] x) => (float[1] y) { y = Sigmoid(x) }"), tmp_path)

    def tuned(secret):
        write_data(data := tmp_path / "x.json", [secret])
        done = cli("tune", tmp_path, "-o", tmp_path / "s.json", "--data", data, "--data", data)
        assert "few samples (2 of your own)" in done.stderr
        return (tmp_path / "s.json").read_text()

    settings = tuned(13.375)
    assert settings == tuned(11.5)
    arguments = json.loads(settings)["run_args"]
    assert arguments["lookup_range"] == [0, 32 * 2 ** arguments["input_scale"]]
    assert arguments["disable_freivalds"]
    assert arguments["logrows"] <= 10


def test_a_failed_stage_leaves_nothing_that_looks_finished(tmp_path):
    make(tmp_path, "fixed", f"MODEL={path_of('bert')}", code=2)
    assert [path.name for path in (tmp_path / "build").iterdir()] == ["fix.flags"]


def test_the_export_is_not_overwritten_by_its_fix(tmp_path):
    shutil.copy(path_of("misspelt"), tmp_path / "model.onnx")
    assert "another BUILD" in make(tmp_path, "fixed", "MODEL=model.onnx", "BUILD=.", code=2).stderr


def test_from_compile_to_verify(tmp_path):
    saved(classifier(), tmp_path)
    for name, seed in (("known.csv", 0), ("new.csv", 1)):
        np.savetxt(tmp_path / name, rows(32, seed=seed), delimiter=",")
    words = ["MODEL=model.onnx", "CALIBRATION=known.csv", "DATA=new.csv", "TRIAL_SRS=1"]
    assert "CALIBRATION=file" in make(tmp_path, "compile", words[0], code=2).stderr
    done = make(tmp_path, "verify", "SAMPLE=0", *words)
    assert stages(done) == ["compile", "setup", "prove", "verify"]
    assert "the proof is valid" in done.stdout
    assert stages(make(tmp_path, "prove", "SAMPLE=0", *words)) == []
    assert stages(make(tmp_path, "run", "prove", "SAMPLE=1", *words)) == ["run", "prove"]
    np.savetxt(tmp_path / "known.csv", 4 * rows(32), delimiter=",")
    backdated(tmp_path / "known.csv")
    assert stages(make(tmp_path, "setup", *words)) == ["compile", "setup"]
    assert "--trial-srs" in make(tmp_path, "--dry-run", "--always-make", "setup", *words).stdout
    assert (
        "--trial-srs"
        not in make(tmp_path, "--dry-run", "--always-make", "setup", *words, "TRIAL_SRS=0").stdout
    )
