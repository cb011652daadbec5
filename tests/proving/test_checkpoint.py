"""A checkpoint resumes a proof of the same input, and never lends its seed to another."""

import stat
from contextlib import ExitStack

import pytest
from helpers import refusal

from onnxsurgeon import BadInput
from onnxsurgeon.proving.checkpoint import Checkpoint
from onnxsurgeon.proving.formats import PartProof

PART = PartProof((["00" * 32],), [1, 2, 3])


@pytest.fixture
def interrupted(tmp_path):
    with ExitStack() as stack:
        checkpoint = kept(tmp_path, b"input", stack)
        checkpoint.add(2, PART)
    return checkpoint


def kept(folder, subject, stack):
    checkpoint = Checkpoint()
    checkpoint.keep_beside(folder / "proof.json", subject, stack)
    return checkpoint


def test_the_same_input_resumes_with_its_seed_and_parts(interrupted, tmp_path):
    with ExitStack() as stack:
        resumed = kept(tmp_path, b"input", stack)
    assert (resumed.seed, resumed.parts) == (interrupted.seed, {2: PART})


def test_another_input_gets_a_new_seed_and_no_parts(interrupted, tmp_path):
    with ExitStack() as stack:
        other = kept(tmp_path, b"another input", stack)
    assert other.seed != interrupted.seed and not other.parts
    assert not list(tmp_path.rglob("*.json"))


def test_the_folder_is_private_and_goes_when_it_is_discarded(interrupted, tmp_path):
    (folder,) = tmp_path.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    interrupted.discard()
    assert not folder.exists()


def test_one_proof_has_one_prover_at_a_time(tmp_path):
    with ExitStack() as stack:
        kept(tmp_path, b"input", stack)
        assert "another process" in refusal(BadInput, kept, tmp_path, b"input", stack)


def test_with_a_secret_the_folder_alone_does_not_give_the_seed(tmp_path):
    def seed(secret):
        with ExitStack() as stack:
            (checkpoint := Checkpoint()).keep_beside(tmp_path / "proof.json", b"input", stack, secret)
        return checkpoint.seed

    first = seed(b"secret")
    assert first not in next(tmp_path.rglob("seed")).read_bytes()
    assert seed(b"secret") == first != seed(b"")
