"""ezkl's stages, against stale files, a full disk and a dishonest prover."""

import hashlib
import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import ezkl
import numpy as np
import pytest
from helpers import capped, cli, model, refusal, saved, with_weights

from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.backends import instances, prover
from onnxsurgeon.commands.ezkl.stages import run_stage

SMALL = {"logrows": 9, "decomp_base": 128, "input_scale": 2, "param_scale": 2, "disable_freivalds": True}
TWO_BY_TWO = "(float[2] x, float[1] z) => (float[2] y, float[1] s) <float[2] w = {3, -2}> { y = Mul(x, w)\n s = Neg(z) }"


def stage(name, folder, srs=None):
    return run_stage(name, folder, srs, 0.5, guessable_input=True)


def write_input(folder, *columns):
    (folder / "input.json").write_text(json.dumps({"input_data": columns}))


def prepare(folder, proto, columns, **arguments):
    folder.mkdir(exist_ok=True)
    prover.make_settings(saved(proto, folder), folder / "settings.json", {**SMALL, **arguments})
    write_input(folder, *columns)
    ezkl.compile_circuit(*files(folder, "model.onnx model.compiled settings.json"))
    ezkl.gen_witness(*files(folder, "input.json model.compiled witness.json"))
    return folder


def files(folder, names):
    return [str(folder / name) for name in names.split()]


def prove(folder, srs):
    ezkl.setup(*files(folder, "model.compiled vk.key pk.key"), str(srs))
    ezkl.prove(*files(folder, "witness.json model.compiled pk.key proof.json"), str(srs))
    return folder


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module", autouse=True)
def own_table_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EZKL_REPO_PATH", str(tmp_path_factory.mktemp("ezkl")))
        yield


@pytest.fixture(scope="module")
def srs(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("srs"), model(TWO_BY_TWO), [[0, 0], [0]])
    stage("srs", folder)
    return (folder / "trial.srs").rename(folder / "looks-public.srs")


@pytest.fixture(scope="module")
def proved_once(tmp_path_factory, srs):
    return prove(prepare(tmp_path_factory.mktemp("proved"), model(TWO_BY_TWO), [[1.5, 2], [0.25]]), srs)


@pytest.fixture
def proved(proved_once, tmp_path):
    return shutil.copytree(proved_once, tmp_path / "build")


def test_verify_shows_what_was_proved_and_trusted(proved, srs):
    done = cli("ezkl", "verify", proved, "--srs", srs)
    assert "y  2 = 4.5, -4\n" in done.stdout.replace("[", "").replace("]", "")
    for name in ("vk.key", "settings.json"):
        assert hashlib.sha256((proved / name).read_bytes()).hexdigest() in done.stdout
    assert "for trying things out" in done.stderr
    (proved / "model.onnx").unlink()
    assert stage("verify", proved, srs).verified.statement.outputs[1].values == [-0.25]


@pytest.mark.parametrize(
    ("field", "claim"), [("rescaled_outputs", "7"), ("outputs", "0x07"), ("rescaled_inputs", "7")]
)
def test_verify_rejects_edited_readable_values(field, claim, proved, srs):
    proof = read(proved / "proof.json")
    rows = proof["pretty_public_inputs"][field] or [[""]]
    rows[0][0], proof["pretty_public_inputs"][field] = claim, rows
    (proved / "proof.json").write_text(json.dumps(proof))
    assert f"shows {field} other" in refusal(CannotFix, stage, "verify", proved, srs)


def test_verify_rejects_added_and_reshaped_fields(proved, srs):
    proof = read(proved / "proof.json")
    (proved / "proof.json").write_text(json.dumps({**proof, "label": "cat"}))
    assert "shows label other" in refusal(CannotFix, stage, "verify", proved, srs)
    order = (
        "rescaled_inputs inputs processed_inputs processed_params processed_outputs rescaled_outputs outputs"
    )
    listed = [proof["pretty_public_inputs"][name] for name in order.split()]
    (proved / "proof.json").write_text(json.dumps({**proof, "pretty_public_inputs": listed}))
    assert "shows pretty_public_inputs other" in refusal(CannotFix, stage, "verify", proved, srs)


def test_verify_rejects_edited_instances(proved, srs):
    proof = read(proved / "proof.json")
    proof["instances"][0][0] = "07".ljust(64, "0")
    (proved / "proof.json").write_text(json.dumps(proof))
    said = refusal(CannotFix, stage, "verify", proved, srs)
    assert "verify failed" in said and "shows nothing" in said
    proof["instances"][0].pop()
    assert "call for 3" in refusal(ValueError, instances.decode, proof, read(proved / "settings.json"))


@pytest.mark.parametrize(
    "chosen",
    ["public hashed public", "hashed fixed hashed", "public private hashed", "private fixed private"],
)
def test_every_visibility_is_decoded(chosen, tmp_path, srs):
    given, weights, outputs = chosen.split()
    visibility = {"input_visibility": given, "param_visibility": weights, "output_visibility": outputs}
    prove(prepare(tmp_path, model(TWO_BY_TWO), [[1.5, 2], [0.25]], **visibility), srs)
    found = stage("verify", tmp_path, srs).verified.statement
    assert [x.values for x in found.inputs] == ([[1.5, 2], [0.25]] if given == "public" else [])
    assert [y.values for y in found.outputs] == ([[4.5, -4], [-0.25]] if outputs == "public" else [])
    hashes = found.input_hashes, found.weight_hashes, found.output_hashes
    assert list(map(len, hashes)) == [
        n if way == "hashed" else 0 for n, way in zip((2, 1, 2), chosen.split())
    ]


@pytest.mark.parametrize("disabled", [False, True])
def test_with_freivalds_a_proof_of_another_function_verifies(disabled, tmp_path, srs):
    def circuit(name, order):
        proto = model(
            """(float[2,2] x, float[4] z) => (float[4] y) <float[2,2] w = {1, 2, 3, 5}, int64[1] flat = {4}> {
            h = MatMul(x, w)\n f = Reshape(h, flat)\n g = Gather(f, order)\n y = Add(g, z) }"""
        )
        arguments = {"disable_freivalds": disabled, "input_visibility": "public", **prover.precision(0, 2)}
        columns = [[1, 2, 3, 4], [0] * 4]
        return prove(
            prepare(tmp_path / name, with_weights(proto, order=np.array(order)), columns, **arguments), srs
        )

    honest, forged = circuit("honest", [1, 0, 3, 2]), circuit("forged", [3, 1, 0, 2])
    shutil.copy(forged / "proof.json", honest)
    if disabled:
        assert "verify failed" in refusal(CannotFix, stage, "verify", honest, srs)
    else:
        outcome = stage("verify", honest, srs)
        assert outcome.verified.statement.outputs[0].values == [26, 12, 7, 15]  # and not 12, 7, 26, 15
        assert "Freivalds" in outcome.warnings[0]
        assert "Freivalds" in stage("setup", honest, srs).warnings[0]


def test_prove_refuses_the_witness_of_an_earlier_input(proved, srs):
    assert "mock passes" in stage("mock", proved).summary
    write_input(proved, [1, 2], [0.25])
    assert "does not belong" in refusal(CannotFix, stage, "prove", proved, srs)


@pytest.mark.parametrize("visibility", ["private", "hashed", "polycommit"])
def test_prove_refuses_a_secret_input_before_it_needs_a_key(visibility, tmp_path):
    settings = {**SMALL, "input_visibility": visibility}
    prover.make_settings(saved(model(TWO_BY_TWO), tmp_path), tmp_path / "settings.json", settings)
    said = cli("ezkl", "prove", tmp_path, code=2).stderr
    assert "--guessable-input" in said and "onnxsurgeon compile" in said


def test_prove_takes_a_public_input_and_with_consent_a_secret_one(proved, srs, tmp_path):
    assert "wrote" in cli("ezkl", "prove", proved, "--srs", srs, "--guessable-input").stdout
    public = prepare(tmp_path / "public", model(TWO_BY_TWO), [[1.5, 2], [0.25]], input_visibility="public")
    stage("setup", public, srs)
    assert "wrote" in cli("ezkl", "prove", public, "--srs", srs).stdout


def test_witness_checks_the_input_before_ezkl_sees_it(proved):
    write_input(proved, [1, 2, 3], [0.25])
    assert "x has 3 values" in refusal(BadInput, stage, "witness", proved)


def test_witness_refuses_an_input_outside_the_lookup_range(tmp_path):
    prepare(tmp_path, model("(float[1] x) => (float[1] y) { y = Sigmoid(x) }"), [[8]], lookup_range=(-32, 32))
    stage("witness", tmp_path)
    write_input(tmp_path, [8.25])
    assert "to 33, outside the lookup range" in refusal(CannotFix, stage, "witness", tmp_path)


def test_a_full_disk_leaves_the_good_circuit(proved):
    good = (proved / "model.compiled").read_bytes()
    full = capped(resource.RLIMIT_FSIZE, len(good) - 10)
    assert "only a part" in cli("ezkl", "compile", proved, code=2, preexec_fn=full).stderr
    assert (proved / "model.compiled").read_bytes() == good


def test_the_same_model_gives_the_same_settings(tmp_path):
    path = saved(
        model("(float[2] x) => (y) { a = Sigmoid(x)\n b = Erf(a)\n c = Exp(b)\n y = Sin(c) }"), tmp_path
    )

    def written():
        prover.make_settings(path, tmp_path / "settings.json", SMALL)
        return (tmp_path / "settings.json").read_text()

    assert len({written() for _ in range(4)}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("delay", [0, 1])
def test_a_worker_dies_with_its_killed_parent(delay):
    script = (
        "import time; from onnxsurgeon.backends.child import Job\n"
        "job = Job(time.sleep, 20); print(job.process.pid, flush=True); job.result()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, start_new_session=True
    ) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
        time.sleep(delay)
        parent.send_signal(signal.SIGKILL)

    def is_running():
        try:
            return "zombie" not in status.read_text()
        except OSError:
            return False

    deadline = time.monotonic() + 10
    while is_running():
        assert time.monotonic() < deadline
        time.sleep(0.05)
