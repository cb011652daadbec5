"""A key counts as one from the public SRS only if it holds the ceremony's points."""

import base64
import json
import shutil

import pytest
from helpers import ROOT, cli, refusal

import onnxsurgeon
from onnxsurgeon import BadInput, Rejected
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving import srs
from onnxsurgeon.proving.ceremony import BASE_FIELD, G1, G2, PUBLIC_POINTS, S_G1, S_G2, srs_file
from onnxsurgeon.proving.formats import Key, read

RELEASED = ROOT / "tests" / "released" / "0.2.1"
STORED = RELEASED / "one-part"
FALSE_CLAIM = "claims to be from the public SRS"


def added(a, b):
    """The sum of two points of the curve y^2 = x^3 + 3, neither of which is the other's negative."""
    rise, run = (3 * a[0] ** 2, 2 * a[1]) if a == b else (b[1] - a[1], b[0] - a[0])
    slope = rise * pow(run, -1, BASE_FIELD)
    x = (slope**2 - a[0] - b[0]) % BASE_FIELD
    return x, (slope * (a[0] - x) - a[1]) % BASE_FIELD


def halved(point):
    total = point
    for bit in bin(pow(2, -1, FIELD))[3:]:
        total = added(total, total)
        if bit == "1":
            total = added(total, point)
    return total


@pytest.fixture
def key():
    return json.loads((STORED / "circuit" / "verifier.key").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "circuit", tmp_path / "circuit")


def claiming_public(key, points):
    return key | {"srs": "public", "srs_points": base64.b64encode(points).decode()}


def test_ezkl_knows_the_hash_of_the_srs_that_the_constants_give(tmp_path):
    """For two rows, the Lagrange form is (1 + s) / 2 and (1 - s) / 2 times the generator."""
    lagrange = halved(added(G1, S_G1)), halved(added(G1, (S_G1[0], BASE_FIELD - S_G1[1])))
    (path := tmp_path / "kzg1.srs").write_bytes(srs_file(1, G1, S_G1, *lagrange, G2, S_G2))
    found = srs.from_file(tmp_path, path, logrows=1)
    assert (found.kind, found.verifier_points) == ("public", PUBLIC_POINTS)
    assert srs.stored(tmp_path, "public", logrows=1) == found


def test_a_trial_key_that_is_relabelled_as_public_is_rejected(key, tmp_path):
    (path := tmp_path / "verifier.key").write_text(json.dumps(key | {"srs": "public"}))
    for flags in ([], ["--trial-srs"]):
        assert FALSE_CLAIM in cli("verify", STORED / "proof.json", "--key", path, *flags, code=1).stderr


def test_every_byte_of_a_public_keys_points_is_compared(key):
    assert read(claiming_public(key, PUBLIC_POINTS), Key).srs == "public"
    for at in range(len(PUBLIC_POINTS)):
        points = bytearray(PUBLIC_POINTS)
        points[at] ^= 1
        assert FALSE_CLAIM in refusal(Rejected, read, claiming_public(key, points), Key)


def test_a_proof_from_a_trial_srs_fails_under_the_ceremonys_points(key):
    public = claiming_public(key, PUBLIC_POINTS)
    proof = json.loads((STORED / "proof.json").read_text()) | {"model": read(public, Key).digest}
    assert "ezkl rejects part 0" in refusal(Rejected, onnxsurgeon.verify, proof, public)


def test_no_contract_and_no_proof_is_made_for_a_relabelled_key(key, folder, tmp_path):
    (folder / "verifier.key").write_text(json.dumps(key | {"srs": "public"}))
    circuit = onnxsurgeon.load(folder)
    assert FALSE_CLAIM in refusal(Rejected, circuit.solidity, tmp_path / "contracts")
    assert FALSE_CLAIM in refusal(Rejected, circuit.prove, STORED / "data.json")
    assert not (tmp_path / "contracts").exists()


def test_setup_refuses_a_trial_srs_that_is_stored_under_the_public_name(folder):
    (folder / "keys").mkdir()
    shutil.copy(RELEASED / "trial.srs", folder / "keys" / "public-10.srs")
    assert "public-10.srs is not the public SRS" in refusal(BadInput, onnxsurgeon.load(folder).setup)
