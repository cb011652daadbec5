"""`prove --all` proves each row once and keeps no stale proof, and `verify` gives a verdict on each of many."""

import json
import shutil
import stat
from contextlib import ExitStack

import numpy as np
import pytest
from circuits import SMALL_MEMORY, tagger, tokens
from helpers import cli, model, normal, refusal

import onnxsurgeon
from onnxsurgeon import BadInput, Rejected
from onnxsurgeon.proving.proof_folder import ProofFolder

pytestmark = pytest.mark.xdist_group("many rows")

# Row 1 is out of range, and the circuit rounds row 2 to a tie, which gives another label than the original's.
ROWS = np.float32([[0.5, 0.125], [900, 0], [0.25, np.nextafter(np.float32(0.25), 1)], [0.125, 0.75]])
GOOD = ROWS[[0, 3]]


@pytest.fixture(scope="module", autouse=True)
def state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(folder := tmp_path_factory.mktemp("state")))
        yield folder


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    original = model("(float[1,2] x) => (logits) { logits = Relu(x) }")
    compiled = onnxsurgeon.compile(original, tmp_path_factory.mktemp("rows") / "circuit", abs(normal(32, 2)))
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def first_run(circuit):
    np.save(data := circuit.path.with_name("rows.npy"), ROWS)
    folder = circuit.path.with_name("proofs")
    return folder, cli(
        "prove", circuit.path, "--data", data, "--all", "-o", folder, "--context", "Q3", code=1
    )


@pytest.fixture
def proofs(first_run, tmp_path):
    return shutil.copytree(first_run[0], tmp_path / "proofs")


def names(folder):
    return sorted(path.name for path in folder.glob("*.json"))


def assert_proved(circuit, folder, data, **demands):
    verdicts = onnxsurgeon.verify_all(folder, circuit.key_path, trial_srs=True, **demands)
    assert verdicts and list(verdicts.accepted) == [str(folder / f"{at}.json") for at in range(len(data))]
    for shown, expected in zip(verdicts.accepted.values(), circuit.run(data).outputs):
        assert shown["logits"].tolist() == expected["logits"].tolist()


def test_a_refused_row_is_named_and_does_not_stop_the_others(first_run):
    folder, done = first_run
    assert "sample 1: the input x[0] holds 900" in done.stdout
    assert "sample 2: the circuit's result is not the original's" in done.stdout
    assert "4, of which 2 proved now, 0 proved earlier, and 2 refused" in done.stdout
    assert names(folder) == ["0.json", "3.json"]


def test_a_second_run_proves_only_what_is_missing(circuit, proofs):
    before = (proofs / "0.json").read_bytes()
    done = circuit.prove(ROWS, proofs, all=True, context="Q3", allow_mismatch=True)
    assert (list(done.paths), done.skipped, list(done.refused)) == ([0, 2, 3], [0, 3], [1]) and not done
    assert (
        proofs / "0.json"
    ).read_bytes() == before and "sample 2 is not the original's" in circuit.warnings[0]


def test_no_proof_stays_for_a_row_that_has_changed_or_is_gone(circuit, proofs):
    """The old and the new row give the same outputs, so the proof itself cannot tell them apart."""
    changed = np.nextafter(ROWS[:1], 1)
    old = {path.read_bytes() for path in proofs.glob("*.json")}
    assert circuit.prove(changed, proofs, all=True, context="Q3").skipped == []
    assert "set aside 2 files" in circuit.warnings[0]
    assert_proved(circuit, proofs, changed, context="Q3")
    assert {path.read_bytes() for path in proofs.glob("*.old")} == old


def test_a_proof_is_not_kept_for_another_context_or_in_the_place_of_another(circuit, proofs):
    shutil.copy(proofs / "3.json", proofs / "0.json")
    assert circuit.prove(ROWS, proofs, all=True, context="Q3").skipped == [3]
    assert circuit.prove(ROWS[:1], proofs, all=True).skipped == []
    assert onnxsurgeon.verify(proofs / "0.json", circuit.key_path, True).context is None


def test_the_folder_alone_cannot_test_a_guess(circuit, proofs, state, tmp_path, monkeypatch):
    """Without the user's secret, even the right row is not recognised."""
    (secret,) = state.rglob("*.key")
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert sorted(path.name for path in proofs.iterdir()) == [".receipts", "0.json", "3.json"]
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(blocked))
    assert circuit.prove(ROWS[:1], proofs, all=True, context="Q3").skipped == []
    assert "XDG_STATE_HOME" in circuit.warnings[0]


def test_wrong_usage_is_refused_before_anything_is_touched(circuit, proofs, tmp_path):
    def refused(data, output, **options):
        return refusal(BadInput, circuit.prove, data, output, all=True, **options)

    assert "--sample" in refused(ROWS, proofs, sample=0)
    assert "--calldata" in refused(ROWS, proofs, calldata=tmp_path / "call")
    assert "show no commitment" in refused(ROWS, proofs, opening=tmp_path)
    assert "needs a folder" in refused(ROWS, None)
    assert "it is not a folder" in refused(ROWS, proofs / "0.json")
    with ExitStack() as stack:
        ProofFolder.open(proofs, b"", stack)
        assert "another process" in refused(ROWS, proofs)
    (data := proofs / "7.json").write_text(json.dumps({"x": GOOD.tolist()}))
    assert "would overwrite" in refused(data, proofs)
    assert names(proofs) == ["0.json", "3.json", "7.json"]


def test_verify_reports_each_proof(circuit, proofs):
    forged = json.loads((proofs / "0.json").read_text()) | {"context": "Q4"}
    (proofs / "10.json").write_text(json.dumps(forged))
    flags = "--key", circuit.key_path, "--trial-srs"
    shown = json.loads(cli("verify", proofs, proofs / "lost.json", *flags, "--json", code=1).stdout)
    assert [(x["file"][-6:], x["context"], x["labels"]) for x in shown["accepted"]] == [
        ("0.json", "Q3", {"logits": [0]}),
        ("3.json", "Q3", {"logits": [1]}),
    ]
    forgery, lost = shown["rejected"]
    assert "another context" in forgery["reason"] and "cannot read" in lost["reason"]
    text = cli("verify", proofs / "0.json", proofs / "3.json", *flags, "--context", "Q3").stdout
    assert text.count("context   Q3") == 2 and text.endswith("2 proofs: 2 valid, 0 rejected\n")


def test_nothing_passes_for_a_list_of_valid_proofs(circuit, proofs, tmp_path):
    key, proof = circuit.key_path, proofs / "0.json"
    verdicts = onnxsurgeon.verify_all([proof.read_bytes(), b"{}"], key, True)
    assert not verdicts and (list(verdicts.accepted), list(verdicts.rejected)) == (["0"], ["1"])
    assert not onnxsurgeon.verify_all(proofs, key).accepted
    assert not onnxsurgeon.verify_all([proof], key, True, context="Q4").accepted
    assert "64 hex digits" in refusal(BadInput, onnxsurgeon.verify_all, proofs, key, True, commitment="x")
    assert "holds no proofs" in refusal(BadInput, onnxsurgeon.verify_all, tmp_path, key, True)
    assert "no proofs" in refusal(BadInput, onnxsurgeon.verify_all, [], key, True)
    refusal((BadInput, Rejected), onnxsurgeon.verify, proofs, key, True)


def test_each_padded_batch_is_proved_under_its_own_opening(tmp_path):
    original = model("(float[batch,1] x) => (logits) { logits = Relu(x) }")
    circuit = onnxsurgeon.compile(original, tmp_path / "circuit", normal(33, 1), batch=2, commit=True)
    key, data, openings = circuit.setup(trial_srs=True), normal(5, 1), tmp_path / "openings"
    made = onnxsurgeon.commit(key, data, openings / "2.json", sample=2)
    shutil.copy(openings / "2.json", openings / "0.json")
    done = circuit.prove(data, tmp_path / "proofs", all=True, opening=openings)
    assert "not one of this record" in done.refused[0] and "cannot read" in done.refused[1]
    shown = onnxsurgeon.verify(done.paths[2], key, True, commitment=made.commitment)
    assert shown["logits"].tolist() == circuit.run(data).outputs[2]["logits"].tolist() * 2
    assert "only 1 row" in made.warnings[0]
    for output, opening, words in [
        (tmp_path, openings, "among the proofs"),
        (tmp_path, None, "a folder with"),
    ]:
        assert words in refusal(BadInput, circuit.prove, data, output, all=True, opening=opening)


@pytest.mark.slow
def test_a_proof_of_several_parts_resumes_among_them(tmp_path):
    circuit = onnxsurgeon.compile(tagger(), tmp_path / "circuit", tokens(32), memory=SMALL_MEMORY)
    circuit.setup(trial_srs=True)
    folder, data, parts = tmp_path / "proofs", tokens(32)[:2], circuit.forecast.parts

    def interrupt(ahead, done):
        if done == parts + 1:
            raise KeyboardInterrupt

    refusal(KeyboardInterrupt, circuit.prove, data, folder, all=True, watcher=interrupt)
    (kept,) = folder.glob(".1.json.parts/*.json")
    part = json.loads(kept.read_text())
    assert circuit.prove(data, folder, all=True).skipped == [0]
    assert part in json.loads((folder / "1.json").read_text())["parts"] and not kept.parent.exists()
    assert_proved(circuit, folder, data)


@pytest.mark.slow
def test_rows_are_proved_on_a_cluster(circuit, tmp_path):
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", **settings
    ) as cluster:
        assert circuit.prove(GOOD, tmp_path / "proofs", all=True, cluster=cluster.scheduler_address)
    assert_proved(circuit, tmp_path / "proofs", GOOD)
