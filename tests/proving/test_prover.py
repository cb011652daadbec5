"""`prove` on a circuit of one part: what it refuses, what it writes, and what its proofs hide."""

import base64
import os
import shutil

import numpy as np
import pytest
from circuits import classifier, rows
from forgeries import X
from helpers import cli, model, refusal

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix

pytestmark = pytest.mark.xdist_group("proofs")


@pytest.fixture(scope="module")
def second_proof(circuit):
    return circuit.prove(X)


def test_two_proofs_of_one_input_share_no_commitment_with_each_other_or_the_key(proof, second_proof, key):
    first, second = (bytes(x["parts"][0]["proof"]) for x in (proof, second_proof))
    shared = [at // 64 for at in range(0, 640, 64) if first[at : at + 64] == second[at : at + 64]]
    assert shared == []
    assert not any(base64.b64decode(point) in first + second for point in key["parts"][0]["constants"])


def test_prove_refuses_early_and_writes_whole_or_not_at_all(circuit, tmp_path):
    (path := tmp_path / "proof.json").write_text("earlier")
    assert "outside its range" in refusal(CannotFix, circuit.prove, X * 1e6, path)
    assert "--sample, from 0 to 2" in refusal(BadInput, circuit.prove, rows(3), path)
    assert "--sample, from 0 to 2" in refusal(BadInput, circuit.prove, rows(3), path, sample=-1)
    assert "would overwrite" in refusal(BadInput, circuit.prove, X, circuit.key_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_prove_gives_its_plan_and_leaves_only_the_proof(circuit, tmp_path):
    np.savez(tmp_path / "data.npz", x=rows(3))
    (temporary := tmp_path / "temporary").mkdir()
    before = set(circuit.path.rglob("*"))
    words = "prove", circuit.path, "--data", "data.npz", "--sample", 2, "-o", "proof.json"
    done = cli(*words, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)})
    assert "1 part on 1 worker: about" in done.stdout and "1 of 1 part done" in done.stderr
    assert {file.name for file in tmp_path.rglob("*")} == {"data.npz", "proof.json", "temporary"}
    assert set(circuit.path.rglob("*")) == before
    shown = onnxsurgeon.verify(tmp_path / "proof.json", circuit.key_path, trial_srs=True)
    assert (shown["logits"] == circuit.run(rows(3)).outputs[2]["logits"]).all()


def test_compiling_another_model_sets_the_old_key_aside(circuit, proof, tmp_path):
    folder = shutil.copytree(circuit.path, tmp_path / "circuit")
    other = onnxsurgeon.compile(classifier(seed=4), folder, rows(32))
    assert "setup" in refusal(BadInput, other.prove, X)
    (old,) = folder.glob("verifier.key.*.old")
    assert onnxsurgeon.verify(proof, old, trial_srs=True).labels["logits"][0] in ("cat", "dog", "eel")


def test_whatever_two_proofs_of_one_input_share_a_proof_of_another_shares_too(circuit, proof, second_proof):
    """Anything else would let a guess of the input be tested, as the counts of halo2's lookups do without noise."""
    first, again, other = (
        np.reshape(x["parts"][0]["proof"], (-1, 32)) for x in (proof, second_proof, circuit.prove(-X))
    )
    assert np.flatnonzero((first == again).all(1) & (first != other).any(1)).tolist() == []


def test_a_circuit_that_was_replaced_since_it_was_loaded_proves_nothing(tmp_path):
    """The new key has the same gates and weights, and would put other scales on the old integers."""
    doubling = model("(float[1,6] x) => (y) { y = Add(x, x) }")
    old = onnxsurgeon.compile(doubling, tmp_path / "c", rows(32))
    shutil.copytree(old.path, tmp_path / "copy")
    key = onnxsurgeon.compile(doubling, old.path, 8 * rows(32)).setup(trial_srs=True)
    assert "has changed" in refusal(BadInput, old.prove, X)
    shutil.copy(key, tmp_path / "copy")
    assert "another circuit" in refusal(BadInput, onnxsurgeon.load(tmp_path / "copy").prove, X)


def test_a_damaged_proving_key_and_abandoned_drafts_are_replaced(circuit, tmp_path):
    again = onnxsurgeon.load(shutil.copytree(circuit.path, tmp_path / "circuit"))
    (proving,) = again.path.glob("keys/*/*.pk")
    proving.write_bytes(proving.read_bytes()[:1000])
    (draft := proving.with_name(".onnxsurgeon-killed")).mkdir()
    assert onnxsurgeon.verify(again.prove(X), circuit.key_path, trial_srs=True)
    assert not draft.exists()
    assert "would overwrite" in refusal(BadInput, again.prove, X, next(again.path.glob("keys/*.srs")))
