"""Circuits of several parts: the split, the links, the workers and resuming."""

import base64
import copy
import itertools
import json
import os
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
from circuits import SMALL_MEMORY, tagger, tokens
from distributed import LocalCluster
from helpers import assert_close, model, normal, refusal, run, with_weights

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix, Rejected
from onnxsurgeon.compiler.partition import tiling
from onnxsurgeon.proving.folder import CircuitFolder

pytestmark = pytest.mark.xdist_group("parts")
IDS = np.array([[0, 299, 150, 7]])


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    compiled = onnxsurgeon.compile(
        tagger(), tmp_path_factory.mktemp("parts"), tokens(32), memory=SMALL_MEMORY
    )
    compiled.setup(trial_srs=True)
    return compiled


@pytest.fixture(scope="module")
def proofs(circuit):
    """Two of one input, which differ only in their salts."""
    return circuit.prove(IDS), circuit.prove(IDS)


def verified(proof, circuit):
    return onnxsurgeon.verify(proof, circuit.key_path, trial_srs=True)["logits"].tolist()


def expected(circuit):
    return circuit.run(IDS).outputs[0]["logits"].tolist()


def points(part, count):
    return [bytes(part["proof"][64 * at : 64 * at + 64]) for at in range(count)]


def test_parts_share_keys_and_prove_runs_outputs(circuit, proofs):
    ahead = circuit.forecast
    assert len(proofs[0]["parts"]) == ahead.parts > ahead.templates > 1
    assert len(list(circuit.path.glob("keys/*/*.pk"))) == ahead.templates
    assert verified(proofs[0], circuit) == expected(circuit)


def test_no_part_can_be_dropped_repeated_moved_or_taken_from_another_proof(circuit, proofs):
    parts, others = (proof["parts"] for proof in proofs)
    forgeries = [[], [*parts, parts[-1]]]
    for at in range(len(parts)):
        forgeries += [
            [*parts[:at], *stranger, *parts[at + 1 :]] for stranger in ([], [others[at]], [parts[at - 1]])
        ]
        forgeries += [[*parts[:at], *others[at:]]] if at else []
    for a, b in itertools.combinations(range(len(parts)), 2):
        forgeries.append([parts[{a: b, b: a}.get(at, at)] for at in range(len(parts))])
    for forged in forgeries:
        refusal(Rejected, verified, proofs[0] | {"parts": forged}, circuit)


def test_a_part_cannot_borrow_its_neighbours_commitments(circuit, proofs):
    listed = json.loads(circuit.key_path.read_text())["parts"][-1]
    own, other = (proof["parts"][-1] for proof in proofs)
    length = 64 * (len(listed["constants"]) + len(listed["links"]))
    forged = other | {"proof": own["proof"][:length] + other["proof"][length:]}
    assert "ezkl rejects" in refusal(
        Rejected, verified, proofs[0] | {"parts": [*proofs[0]["parts"][:-1], forged]}, circuit
    )


def test_two_proofs_share_no_commitment(circuit, proofs):
    listed = json.loads(circuit.key_path.read_text())["parts"]
    for part, first, second in zip(listed, *(proof["parts"] for proof in proofs)):
        count = len(part["constants"]) + len(part["links"]) + 2
        in_key = set(map(base64.b64decode, part["constants"]))
        own, others = set(points(first, count)), set(points(second, count))
        assert own & others == (own | others) & in_key == set()


def test_whatever_two_proofs_of_one_input_share_a_proof_of_another_shares_too(circuit, proofs):
    for parts in zip(*(proof["parts"] for proof in (*proofs, circuit.prove(IDS[:, ::-1])))):
        first, again, other = (np.reshape(part["proof"], (-1, 32)) for part in parts)
        assert np.flatnonzero((first == again).all(1) & (first != other).any(1)).tolist() == []


def test_a_part_without_lookups_must_publish_zeros(circuit, proofs):
    """ezkl would verify a proof in which they are not: it is the verifier that ties the sums to the products."""
    listed = json.loads(circuit.key_path.read_text())["parts"]
    layouts, forged = CircuitFolder.open(circuit.path).layouts(), copy.deepcopy(proofs[0])
    at = next(at for at, part in enumerate(listed) if part["zeros"] and not layouts[at].lookups)
    forged["parts"][at]["instances"][0][listed[at]["zeros"] - 1] = "01" + "0" * 62
    assert "that no circuit gives" in refusal(Rejected, verified, forged, circuit)


def test_a_key_whose_commitments_would_be_out_of_step_is_rejected(circuit, proofs):
    key = json.loads(circuit.key_path.read_text())
    settings = json.loads(key["shapes"][0]["settings"])
    settings["module_sizes"]["polycommit"][0] = 2 ** settings["run_args"]["logrows"] - 7
    key["shapes"][0]["settings"] = json.dumps(settings)
    assert "more than one commitment" in refusal(Rejected, onnxsurgeon.verify, proofs[0], key, True)


def test_a_link_has_more_salts_than_proofs_that_open_it(circuit):
    openings = Counter(
        link for part in json.loads(circuit.key_path.read_text())["parts"] for link in part["links"]
    )
    assert min(openings.values()) >= 2
    assert json.loads((circuit.path / "circuit.json").read_text())["salts"] > max(openings.values()) + 1


CUTS = {
    "product": ("(float[6,40] x) => (y) { y = MatMul(x, w) }", (6, 40), {"w": (40, 300)}),
    "convolution": (
        "(float[1,2,12,12] x) => (y) { c = Conv(x, w) y = Relu(c) }",
        (1, 2, 12, 12),
        {"w": (6, 2, 3, 3)},
    ),
    "attention": (
        "(float[14,12] x) => (y) { t = Transpose(x) s = MatMul(x, t) y = Softmax(s) }",
        (14, 12),
        {},
    ),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_inside_an_operator_changes_no_result(name):
    text, shape, weights = CUTS[name]
    original, data = (
        with_weights(model(text), **{n: normal(*s) for n, s in weights.items()}),
        normal(8, *shape, seed=3),
    )
    split = onnxsurgeon.compile(original, data=data, memory=SMALL_MEMORY)
    assert split.forecast.parts > 2
    done = split.run(data[:2], witness=True)
    for x, got in zip(data, done.outputs):
        assert_close([got["y"]], run(original, x=x), 0.01)


def test_compile_notices_a_cut_that_changes_the_result(monkeypatch, tmp_path):
    text, shape, weights = CUTS["product"]
    original, window = with_weights(model(text), w=normal(*weights["w"])), tiling.window

    def reversed_rows(builder, x, box):
        return window(builder, x, box if x.op == "constant" else (box[0][::-1], *box[1:]))

    monkeypatch.setattr(tiling, "window", reversed_rows)
    said = refusal(CannotFix, onnxsurgeon.compile, original, tmp_path, normal(8, *shape), memory=SMALL_MEMORY)
    assert "is not the one that was measured" in said and not list(tmp_path.iterdir())


class Interrupt(Exception):
    pass


def stop_after(count):
    def watch(ahead, done):
        if done == count:
            raise Interrupt

    return watch


def test_an_interrupted_proof_resumes_for_the_same_input_only(circuit, tmp_path):
    path, seen = tmp_path / "proof.json", []
    refusal(Interrupt, circuit.prove, IDS[:, ::-1], path, watcher=stop_after(1))
    refusal(
        Interrupt,
        circuit.prove,
        IDS,
        path,
        watcher=lambda ahead, done: seen.append(done) or stop_after(2)(ahead, done),
    )
    (checkpoint,) = tmp_path.iterdir()
    assert checkpoint.stat().st_mode & 0o077 == 0
    circuit.prove(IDS, path, watcher=lambda ahead, done: seen.append(done))
    assert seen == [0, 1, 2, *range(2, circuit.forecast.parts + 1)]
    assert list(tmp_path.iterdir()) == [path] and verified(path, circuit) == expected(circuit)


def test_two_processes_never_share_a_seed(circuit, tmp_path):
    def start_another(ahead, done):
        assert "another process" in refusal(BadInput, circuit.prove, IDS, tmp_path / "proof.json")
        raise Interrupt

    refusal(Interrupt, circuit.prove, IDS, tmp_path / "proof.json", watcher=start_another)


def test_an_interrupted_setup_keeps_its_keys(circuit, tmp_path):
    again = onnxsurgeon.load(
        shutil.copytree(circuit.path, tmp_path / "c", ignore=shutil.ignore_patterns("*.pk", "*.key"))
    )
    refusal(Interrupt, again.setup, trial_srs=True, watcher=stop_after(2))
    made = {file: file.stat().st_mtime_ns for file in again.path.glob("keys/*/*.pk")}
    assert len(made) >= 2 and not again.key_path.exists()
    assert again.setup(trial_srs=True).read_bytes() == circuit.key_path.read_bytes()
    assert {file: file.stat().st_mtime_ns for file in made} == made


def test_a_cluster_without_a_shared_disk_survives_a_killed_worker(circuit, tmp_path):
    bare = onnxsurgeon.load(
        shutil.copytree(circuit.path, tmp_path / "c", ignore=shutil.ignore_patterns("*.pk", "*.key"))
    )
    with LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, local_directory=str(tmp_path / "workers")
    ) as cluster:
        bare.setup(trial_srs=True, cluster=cluster.scheduler_address)
        victim = cluster.workers[0].pid

        def kill_one(ahead, done):
            if done == 1:
                os.kill(victim, signal.SIGKILL)

        proof = bare.prove(IDS, cluster=cluster.scheduler_address, watcher=kill_one)
        assert cluster.workers[0].pid != victim
    assert not list(bare.path.rglob("*.pk"))
    assert verified(proof, circuit) == expected(circuit)


def test_an_address_that_is_none_is_named(circuit):
    assert "cannot reach a scheduler" in refusal(BadInput, circuit.prove, IDS, cluster="nonsense://x")
