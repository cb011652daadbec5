"""Damage under keys/ is named and repaired, and other mishaps get one clear line."""

import os
import resource
import shutil

import numpy as np
import pytest
from circuits import classifier
from helpers import ROOT, capped, cli, model, refusal, saved, slow

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.proving import solidity
from onnxsurgeon.proving.formats import Key, read

pytestmark = pytest.mark.xdist_group("damage")
STORED = ROOT / "tests" / "released" / "0.2.1" / "one-part"
KEY, PROOF, DATA = STORED / "circuit" / "verifier.key", STORED / "proof.json", STORED / "data.json"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = shutil.copytree(KEY.parent, tmp_path_factory.mktemp("whole") / "circuit")
    onnxsurgeon.load(folder).setup(srs=STORED.parent / "trial.srs")
    return folder


@pytest.fixture
def circuit(whole, tmp_path):
    return onnxsurgeon.load(shutil.copytree(whole, tmp_path / "circuit"))


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def cut(path):
    os.truncate(path, 1000)


def empty(path):
    os.truncate(path, 0)


def damage_named(circuit):
    return [warning for warning in circuit.warnings if "damaged" in warning]


@pytest.mark.parametrize("harm", [flip, cut, *slow(empty)])
def test_a_damaged_srs_is_named_and_restored_with_the_same_key(harm, circuit):
    (srs,) = circuit.path.glob("keys/*.srs")
    before = srs.read_bytes()
    harm(srs)
    said = refusal(BadInput, circuit.prove, DATA)
    assert f"{srs} is damaged" in said and "setup --trial-srs" in said
    assert circuit.setup(trial_srs=True).read_bytes() == KEY.read_bytes()
    assert damage_named(circuit) == [f"{srs} was damaged, and is restored from a copy"]
    assert srs.read_bytes() == before


@pytest.mark.parametrize("harm", [flip, cut])
@pytest.mark.slow
def test_a_folder_from_before_checksums_is_repaired_too(harm, circuit):
    for checksum in list(circuit.path.rglob("*.crc")):
        checksum.unlink()
    harm(srs := next(circuit.path.glob("keys/*.srs")))
    flip(proving := next(circuit.path.glob("keys/*/*.pk")))
    flipped = proving.read_bytes()
    assert circuit.setup(trial_srs=True).read_bytes() == KEY.read_bytes()
    assert str(srs) in damage_named(circuit)[0] and proving.read_bytes() != flipped


def test_setup_names_each_damaged_key_and_makes_it_again(circuit):
    files = [x.with_suffix("") for x in circuit.path.glob("keys/*/*.crc")]
    before = {file: file.read_bytes() for file in files}
    for file in files:
        flip(file)
    assert circuit.setup(trial_srs=True).read_bytes() == KEY.read_bytes()
    assert sorted(damage_named(circuit)) == sorted(f"{x} was damaged, and is made again" for x in files)
    assert len(files) == 5 and all(
        file.read_bytes() == before[file] for file in files if file.suffix == ".pk"
    )
    circuit.setup(trial_srs=True)
    assert not damage_named(circuit)


@pytest.mark.slow
def test_prove_makes_a_key_with_a_flipped_bit_again(circuit):
    (proving,) = circuit.path.glob("keys/*/*.pk")
    before = proving.read_bytes()
    flip(proving)
    assert onnxsurgeon.verify(circuit.prove(DATA), KEY, trial_srs=True)
    assert proving.read_bytes() == before


@pytest.mark.slow
def test_without_a_whole_copy_the_srs_and_the_old_key_are_set_aside(circuit):
    for srs in circuit.path.rglob("*.srs"):
        flip(srs)
    assert circuit.setup(trial_srs=True).read_bytes() != KEY.read_bytes()
    assert "gives a new key" in damage_named(circuit)[0] and list(circuit.path.glob("keys/*.srs.damaged"))
    assert next(circuit.path.glob("verifier.key.*.old")).read_bytes() == KEY.read_bytes()


def test_a_full_temporary_folder_is_named_in_one_line(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    words = "compile", saved(classifier(), tmp_path), "--data", DATA, "-o", tmp_path / "circuit"
    environment = os.environ | {"TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": "1"}
    done = cli(*words, code=2, env=environment, preexec_fn=capped(resource.RLIMIT_FSIZE, 100))
    line = done.stderr.splitlines()[-1]
    assert f"the temporary folder {temporary}" in line and "TMPDIR" in line
    assert not list(temporary.iterdir()) and not (tmp_path / "circuit").exists()


def test_integers_that_are_too_wide_are_refused_with_their_place():
    negating = model("(int64[1,2] x) => (int64[1,2] y) { y = Neg(x) }")
    said = refusal(CannotFix, onnxsurgeon.compile, negating, data=np.array([[2**62, 1], [0, -(2**62)]]))
    assert "the input x" in said and "62 bits" in said


def test_json_text_in_place_of_a_path_is_explained_and_not_quoted():
    proof, key = PROOF.read_text(), KEY.read_text()
    for said in (
        refusal(BadInput, onnxsurgeon.verify, proof, KEY),
        refusal(BadInput, onnxsurgeon.verify, PROOF, f"\n{key}"),
        refusal(BadInput, onnxsurgeon.verify_all, [proof], KEY),
        cli("verify", proof[:5000], "--key", KEY, code=2).stderr,
    ):
        assert "JSON text" in said and len(said) < 200


def test_a_file_may_have_a_name_like_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(KEY, "{model}.key")
    assert read("{model}.key", Key) == read(KEY, Key)


def test_public_values_beyond_a_transactions_gas_are_warned_of(monkeypatch):
    """A part with thousands of public values is slow to set up, so each of this key's few is made dear."""
    key = read(KEY, Key)
    assert not any("gas" in warning for warning in solidity.contracts(key).warnings)
    monkeypatch.setattr(solidity, "GAS_PER_VALUE", 5_000_000)
    warning = solidity.contracts(key).warnings[-1]
    assert "million gas" in warning and "at most 16.8 million" in warning and "--reveal" in warning
