"""Which SRS `setup` takes, and what it does without one."""

import os
import shutil

import pytest
from circuits import classifier, rows
from forgeries import X
from helpers import cli, model, refusal

import onnxsurgeon
from onnxsurgeon import BadInput
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call

pytestmark = pytest.mark.xdist_group("proofs")


def test_the_same_srs_gives_the_same_key_and_the_users_file_is_unharmed(circuit, tmp_path):
    again = onnxsurgeon.compile(circuit.path.with_name("model.onnx"), tmp_path / "again", rows(32))
    assert "setup" in refusal(BadInput, again.prove, X)
    original = next(circuit.path.glob("keys/*.srs"))
    shutil.copy(original, own := tmp_path / "own.srs")
    assert "counts as a trial one" in cli("setup", again.path, "--srs", own).stderr
    assert again.key_path.read_bytes() == circuit.key_path.read_bytes()
    assert own.read_bytes() == original.read_bytes()


def test_an_srs_may_be_larger_but_not_smaller_or_cut_short(tmp_path):
    doubling = model("(float[1,6] x) => (y) { y = Add(x, x) }")  # cutting an SRS down is slow for more rows
    circuit, path = onnxsurgeon.compile(doubling, data=rows(32)), tmp_path / "srs"
    call(prover.run, "gen_srs", str(path), circuit.forecast.logrows - 1)
    assert "or more" in refusal(BadInput, circuit.setup, srs=path)
    call(prover.run, "gen_srs", str(path), circuit.forecast.logrows + 2)
    key = circuit.setup(srs=path)
    assert onnxsurgeon.verify(circuit.prove(X), key, trial_srs=True)["y"].shape == (1, 6)
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut short" in refusal(BadInput, circuit.setup, srs=path)


def test_without_a_network_setup_names_both_flags_and_makes_no_key(tmp_path):
    onnxsurgeon.compile(classifier(), tmp_path, rows(8))
    offline = os.environ | {
        "HTTPS_PROXY": "http://proxy.invalid",
        "https_proxy": "http://proxy.invalid",
        "NO_PROXY": "",
        "no_proxy": "",
    }
    text = cli("setup", tmp_path, code=1, env=offline).stderr
    assert "--srs" in text and "--trial-srs" in text
    assert not (tmp_path / "verifier.key").exists() and not list(tmp_path.rglob("*.srs"))
