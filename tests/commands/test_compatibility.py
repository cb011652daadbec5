"""What a release made public, and what users stored with it. Files in released/ never change."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from helpers import ROOT, assert_close, cli, run
from public_interface import public_interface

import onnxsurgeon
from onnxsurgeon.model.files import notes

RELEASED = ROOT / "tests" / "released"


@pytest.fixture(scope="module")
def public():
    return public_interface()


@pytest.mark.xdist_group("public")
@pytest.mark.parametrize("listing", sorted(RELEASED.glob("*/public.txt")), ids=lambda path: path.parent.name)
def test_nothing_public_is_gone(listing, public):
    def without_place_of_options(names):
        """`**options` takes keywords only, so its place among the parameters means nothing."""
        return {re.sub(r"\(\d+: options\)", "(options)", name) for name in names}

    assert without_place_of_options(listing.read_text().splitlines()) <= without_place_of_options(public)


def test_stored_embedding_tables_and_notes_still_open(tmp_path):
    fixed, original = RELEASED / "0.1.0" / "tokens.fixed.onnx", RELEASED / "0.1.0" / "tokens.onnx"
    (tmp_path / "ids.json").write_text('{"input_ids": [[3, 0, 5]]}')
    cli("inputs", fixed, "--data", tmp_path / "ids.json", "-o", tmp_path / "rows.npz")
    expected = run(original, input_ids=[[3, 0, 5]])[0][:, -1:]
    assert_close(run(fixed, **np.load(tmp_path / "rows.npz")), [expected], 0.005)
    assert "allowing for gelu-tanh-to-erf" in cli("check", fixed, "--against", original).stdout


def test_a_stored_legend_still_encodes_strings_and_missing_values(tmp_path):
    (tmp_path / "row.csv").write_text("income,debt_ratio,years_employed,home\n50000,0.2,,rent\n")
    cli(
        "inputs",
        RELEASED / "0.2.0" / "loans.fixed.onnx",
        "--data",
        tmp_path / "row.csv",
        "-o",
        tmp_path / "x.npz",
    )
    found = np.load(tmp_path / "x.npz")
    assert (found["home"].item(), found["years_employed_missing"].item()) == (2, True)


def test_the_metadata_keys_are_those_released():
    keys = {entry.key for entry in onnx.load(RELEASED / "0.1.0" / "tokens.fixed.onnx").metadata_props}
    assert keys == {notes.EMBEDDINGS_OUTSIDE, notes.INEXACT_RULES, notes.LAST_TOKEN}


@pytest.mark.parametrize(
    ("proof", "key"),
    [("proof.json", "circuit/verifier.key"), ("parts.json", "parts.key"), ("loan.json", "loan.key")],
)
def test_a_proof_that_verified_still_shows_the_same(proof, key):
    stored = RELEASED / "0.2.0"
    shown = json.loads(cli("verify", stored / proof, "--key", stored / key, "--trial-srs", "--json").stdout)
    expected = json.loads((stored / proof).with_suffix(".shown.json").read_text())
    assert {name: shown[name] for name in expected} == expected


def test_a_stored_circuit_still_runs_and_proves_the_same(tmp_path):
    stored = RELEASED / "0.2.0"
    circuit = onnxsurgeon.load(shutil.copytree(stored / "circuit", tmp_path / "circuit"))
    expected = json.loads((stored / "proof.shown.json").read_text())["outputs"]["logits"]
    assert circuit.run(stored / "data.json").outputs[0]["logits"].tolist() == expected
    key = circuit.setup(trial_srs=True)
    assert onnxsurgeon.verify(circuit.prove(stored / "data.json"), key, True)["logits"].tolist() == expected


@pytest.fixture(params=["one-part", "several-parts"])
def stored(request):
    """A circuit that release 0.2.1 compiled, set up with its trial.srs and proved, and what its commands showed."""
    return RELEASED / "0.2.1" / request.param


def test_a_stored_proof_verifies_and_shows_the_same(stored):
    words = "verify", stored / "proof.json", "--key", stored / "circuit" / "verifier.key"
    shown = json.loads(cli(*words, "--trial-srs", "--json").stdout)
    expected = json.loads((stored / "verify.json").read_text())
    expected["claim"] += (
        " The key is of format version 1, so its proofs have no context and do not hide the weights."
    )
    assert {name: shown[name] for name in expected} == expected


def test_a_stored_circuit_runs_to_the_same_outputs(stored):
    shown = json.loads(cli("run", stored / "circuit", "--data", stored / "data.json", "--json").stdout)
    expected = json.loads((stored / "run.json").read_text())
    assert [x["outputs"] for x in shown["samples"]] == [x["outputs"] for x in expected["samples"]]


def test_a_stored_circuit_gets_the_same_key_from_the_same_srs_and_proves_for_it(stored, tmp_path):
    published_key = stored / "circuit" / "verifier.key"
    folder = shutil.copytree(stored / "circuit", tmp_path / "circuit", ignore=shutil.ignore_patterns("*.key"))
    circuit = onnxsurgeon.load(folder)
    assert circuit.setup(srs=stored.parent / "trial.srs").read_bytes() == published_key.read_bytes()
    shown = onnxsurgeon.verify(circuit.prove(stored / "data.json"), published_key, trial_srs=True)
    assert shown["logits"].tolist() == json.loads((stored / "verify.json").read_text())["outputs"]["logits"]
