"""`verify` on a circuit of one part, with real proofs and a dishonest prover."""

import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from circuits import classifier, rows
from forgeries import X, for_key, rejection, with_part
from helpers import cli, slow

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.ports import as_field, from_field

pytestmark = pytest.mark.xdist_group("proofs")


def test_a_verifier_with_only_the_two_files_sees_runs_outputs_and_the_label(circuit, proof, tmp_path):
    (tmp_path / "proof.json").write_text(json.dumps(proof, indent=1), "utf-8-sig", newline="\r\n")
    words = "verify", "proof.json", "--key", shutil.copy(circuit.key_path, tmp_path), "--trial-srs"
    logits, shown = (
        circuit.run(X).outputs[0]["logits"],
        json.loads(cli(*words, "--json", cwd=tmp_path).stdout),
    )
    assert shown["outputs"] == {"logits": logits.tolist()} and "inputs" not in shown
    text = cli(*words, cwd=tmp_path).stdout
    assert shown["model"] in text and "a secret input" in text
    assert f"-> {['cat', 'dog', 'eel'][logits.argmax()]}" in text
    assert "trial SRS" in cli(*words[:-1], cwd=tmp_path, code=1).stderr


def test_each_part_passes_stock_ezkl(circuit, proof, tmp_path):
    (tmp_path / "part.json").write_text(json.dumps(proof["parts"][0]))
    files = [next(circuit.path.glob(f"keys/*/{pattern}")) for pattern in ("settings.json", "*.vk", "*.srs")]
    assert call(prover.run, "verify", *map(str, [tmp_path / "part.json", *files])) is None
    assert onnxsurgeon.verify(proof, circuit.key_path, trial_srs=True).keys() == {"logits"}


def test_verifying_loads_nothing_that_builds_a_model(circuit, proof, tmp_path):
    (tmp_path / "proof.json").write_text(json.dumps(proof))
    script = "import sys, onnxsurgeon; onnxsurgeon.verify(*sys.argv[1:], True); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "proof.json", circuit.key_path],
        capture_output=True,
        text=True,
        check=True,
    )
    assert {"onnx", "onnx_ir", "onnxruntime", "tract"}.isdisjoint(done.stdout.split())


def test_editing_any_public_value_is_caught(proof, key):
    (elements,) = proof["parts"][0]["instances"]
    for at, number in enumerate(from_field(map(bytes.fromhex, elements))):
        beyond_the_field = (number % FIELD + FIELD).to_bytes(32, "little").hex()
        for other in (*as_field([number + 1, number + 2**64]), beyond_the_field):
            rejection(with_part(proof, instances=[[*elements[:at], other, *elements[at + 1 :]]]), key)
    for other in ([elements[:-1]], [elements + as_field([0])], [elements, []], []):
        rejection(with_part(proof, instances=other), key)


@pytest.mark.parametrize("first", [0, *slow(1, 2)])
def test_editing_any_element_of_the_proof_is_caught(first, proof, key):
    content = proof["parts"][0]["proof"]
    for at in range(17, len(content), 32)[first::3]:
        rejection(with_part(proof, proof=[*content[:at], content[at] ^ 1, *content[at + 1 :]]), key)
    for length in (0, 63, 200, len(content) - 1):
        rejection(with_part(proof, proof=content[:length]), key)


def test_the_key_of_other_weights_rejects_the_proof_although_the_gates_are_the_same(circuit, proof, key):
    swapped = classifier()
    swapped.graph.initializer[2].raw_data = (
        np.frombuffer(swapped.graph.initializer[2].raw_data, "f").reshape(8, 3)[:, ::-1].tobytes()
    )
    other = onnxsurgeon.compile(swapped, data=rows(32))
    theirs = json.loads(other.setup(srs=next(circuit.path.glob("keys/*.srs"))).read_text())
    assert theirs["shapes"] == key["shapes"]
    assert "another key" in rejection(proof, theirs)
    assert "does not have the weights" in rejection(for_key(proof, theirs), theirs)


def test_a_public_input_is_bound_and_printed():
    public = onnxsurgeon.compile(classifier(), data=rows(32), public_input=True)
    path = public.setup(trial_srs=True)
    shown = onnxsurgeon.verify(made := public.prove(X), path, trial_srs=True)
    np.testing.assert_allclose(shown.inputs["x"], X, atol=0.01)
    edited = copy.deepcopy(made)
    edited["parts"][0]["instances"][0][-1] = as_field([1])[0]
    rejection(edited, path)
