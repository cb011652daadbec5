"""`setup`, `prove` and `verify` on a circuit of one part, with real proofs."""

import copy
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from circuits import classifier, rows
from helpers import cli, model, refusal, saved

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix, Rejected, limits
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.formats import Key, read
from onnxsurgeon.proving.ports import as_field, decoded, from_field

pytestmark = pytest.mark.xdist_group("proofs")
X = rows(1, seed=7)


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proofs")
    (folder / "config.json").write_text(json.dumps({"id2label": {"0": "cat", "1": "dog", "2": "eel"}}))
    compiled = onnxsurgeon.compile(saved(classifier(), folder), folder / "circuit", rows(32))
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def proof(circuit):
    return circuit.prove(X)


@pytest.fixture
def key(circuit):
    return json.loads(circuit.key_path.read_text())


def rejection(proof, key):
    return refusal(Rejected, onnxsurgeon.verify, proof, key, trial_srs=True)


def for_key(proof, key):
    """A forger mends the digest, which is only there to explain a mix-up."""
    return proof | {"model": read(key, Key).digest}


def with_part(proof, /, **changes):
    return proof | {"parts": [proof["parts"][0] | changes]}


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


def test_editing_any_element_of_the_proof_is_caught(proof, key):
    content = proof["parts"][0]["proof"]
    for at in range(17, len(content), 32):
        rejection(with_part(proof, proof=[*content[:at], content[at] ^ 1, *content[at + 1 :]]), key)
    for length in (0, 63, 200, len(content) - 1):
        rejection(with_part(proof, proof=content[:length]), key)


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"\xff\xfe{}", b'{"format_version": 1}', b'{"format_version": "1"}', b"[" * 10**6],
    ids=lambda content: repr(content[:24]),
)
def test_a_file_that_is_no_proof_or_key_is_rejected(content, proof, key):
    assert "damaged" in rejection(content, key)
    assert "damaged" in rejection(proof, content)


def test_readable_values_that_nothing_binds_cannot_be_added(proof, key):
    assert "unknown field" in rejection(proof | {"outputs": {"logits": [[9, 0, 0]]}}, key)
    assert "unknown field" in rejection(with_part(proof, pretty_public_inputs={}), key)


def test_a_later_format_and_a_file_past_the_limit_are_named(proof, key, tmp_path):
    assert "Upgrade" in rejection(proof | {"format_version": 2}, key)
    with (tmp_path / "proof.json").open("wb") as file:
        file.truncate(limits.PROOF_BYTES + 1)
    assert "larger than the limit" in rejection(tmp_path / "proof.json", key)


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


@pytest.mark.parametrize(
    "change",
    [{"labels": ["dog", "cat", "eel"]}, {"name": "risk"}, {"scale": [1.0], "zero": [0], "scale_shape": []}],
)
def test_the_digest_names_labels_and_scales(change, proof, key):
    edited = key | {"outputs": [key["outputs"][0] | change]}
    assert "another key" in rejection(proof, edited)
    assert (
        onnxsurgeon.verify(for_key(proof, edited), edited, True).model
        != onnxsurgeon.verify(proof, key, True).model
    )


def test_a_damaged_key_is_rejected_and_crashes_nothing(proof, key):
    def with_settings(**arguments):
        settings = json.loads(key["shapes"][0]["settings"])
        settings["run_args"] |= arguments
        return {"shapes": [key["shapes"][0] | {"settings": json.dumps(settings)}]}

    for change in (
        {"shapes": [key["shapes"][0] | {"key": key["shapes"][0]["key"][:400]}]},
        with_settings(logrows=26),
    ):
        assert "ezkl" in rejection(for_key(proof, key | change), key | change)
    for change in (
        {"shapes": []},
        {"parts": []},
        {"srs_points": key["srs_points"][:100]},
        {"srs_points": key["srs_points"][:8] + "A" * 680},
        {"outputs": [key["outputs"][0] | {"shape": [1, 4]}]},
        {"shapes": [key["shapes"][0] | {"settings": "{}"}]},
        with_settings(logrows=60),
        with_settings(num_inner_cols=0),
        with_settings(input_visibility="Private"),
    ):
        assert "damaged" in rejection(proof, key | change)


def test_two_proofs_of_one_input_share_only_the_weights_commitments(circuit, proof, key):
    first, second = (bytes(x["parts"][0]["proof"]) for x in (proof, circuit.prove(X)))
    shared = [at // 64 for at in range(0, 640, 64) if first[at : at + 64] == second[at : at + 64]]
    assert shared == list(range(len(key["parts"][0]["constants"])))


def test_a_public_input_is_bound_and_printed():
    public = onnxsurgeon.compile(classifier(), data=rows(32), public_input=True)
    path = public.setup(trial_srs=True)
    shown = onnxsurgeon.verify(made := public.prove(X), path, trial_srs=True)
    np.testing.assert_allclose(shown.inputs["x"], X, atol=0.01)
    edited = copy.deepcopy(made)
    edited["parts"][0]["instances"][0][-1] = as_field([1])[0]
    rejection(edited, path)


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


def test_the_same_srs_gives_the_same_key_and_the_users_file_is_unharmed(circuit, tmp_path):
    again = onnxsurgeon.compile(circuit.path.with_name("model.onnx"), tmp_path / "again", rows(32))
    assert "setup" in refusal(BadInput, again.prove, X)
    original = next(circuit.path.glob("keys/*.srs"))
    shutil.copy(original, own := tmp_path / "own.srs")
    assert "counts as a trial one" in cli("setup", again.path, "--srs", own).stderr
    assert again.key_path.read_bytes() == circuit.key_path.read_bytes()
    assert own.read_bytes() == original.read_bytes()


def test_an_srs_may_be_larger_but_not_smaller_or_cut_short(tmp_path):
    circuit, path = onnxsurgeon.compile(classifier(), data=rows(32)), tmp_path / "srs"
    call(prover.run, "gen_srs", str(path), circuit.forecast.logrows - 1)
    assert "or more" in refusal(BadInput, circuit.setup, srs=path)
    call(prover.run, "gen_srs", str(path), circuit.forecast.logrows + 2)
    key = circuit.setup(srs=path)
    assert onnxsurgeon.verify(circuit.prove(X), key, trial_srs=True)["logits"].shape == (1, 3)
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


def test_compiling_another_model_sets_the_old_key_aside(circuit, proof, tmp_path):
    folder = shutil.copytree(circuit.path, tmp_path / "circuit")
    other = onnxsurgeon.compile(classifier(seed=4), folder, rows(32))
    assert "setup" in refusal(BadInput, other.prove, X)
    (old,) = folder.glob("verifier.key.*.old")
    assert onnxsurgeon.verify(proof, old, trial_srs=True).labels["logits"][0] in ("cat", "dog", "eel")


def test_whatever_two_proofs_of_one_input_share_a_proof_of_another_shares_too(circuit, proof):
    """Anything else would let a guess of the input be tested, as the counts of halo2's lookups do without noise."""
    first, again, other = (
        np.reshape(x["parts"][0]["proof"], (-1, 32)) for x in (proof, circuit.prove(X), circuit.prove(-X))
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


def test_public_inputs_that_differ_for_the_circuit_are_printed_apart():
    comparing = model("(float16[2] x) => (y) { a, b = Split<num_outputs = 2>(x) y = Greater(a, b) }")
    public = onnxsurgeon.compile(comparing, data=rows(32, 2), public_input=True)
    (port,) = CircuitFolder.open(public.path).manifest.public_inputs
    one = np.rint(1 / np.array(port.scale)).astype(int) + port.zero
    assert len(set(decoded([port], one + np.array([0, 1]))["x"])) == 2


def test_a_damaged_proving_key_and_abandoned_drafts_are_replaced(circuit, tmp_path):
    again = onnxsurgeon.load(shutil.copytree(circuit.path, tmp_path / "circuit"))
    (proving,) = again.path.glob("keys/*/*.pk")
    proving.write_bytes(proving.read_bytes()[:1000])
    (draft := proving.with_name(".onnxsurgeon-killed")).mkdir()
    assert onnxsurgeon.verify(again.prove(X), circuit.key_path, trial_srs=True)
    assert not draft.exists()
    assert "would overwrite" in refusal(BadInput, again.prove, X, next(again.path.glob("keys/*.srs")))
