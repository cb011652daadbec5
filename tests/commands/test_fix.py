"""Nothing is lost, weights stay on disk, and the same command gives the same bytes."""

import os
import resource
import shutil
import signal
import subprocess
import time

import onnx
import pytest
from example_models import path_of
from generated_models import write_chain
from helpers import PROGRAM, assert_close, capped, cli, normal, quick, refusal, run

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix, limits


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_input_changes_only_if_it_is_named(tmp_path):
    path = write_chain(tmp_path / "chain.onnx", layers=2, width=200)
    before, x = contents(tmp_path), normal(1, 3, 200)
    expected = run(path, x=x)
    cli("fix", path, "--seq", 3, "--no-verify")
    assert contents(tmp_path).keys() - before.keys() == {"chain.fixed.onnx"}
    assert before.items() <= contents(tmp_path).items()

    assert "would overwrite" in refusal(BadInput, quick, path, output=tmp_path / "chain.data", seq=3)
    assert "would overwrite" in cli("fix", path, "--seq", 3, "--report", path, code=2).stderr

    onnxsurgeon.fix(path, path, seq=3)
    assert_close(run(path, x=x), expected)
    assert (tmp_path / "chain.data").read_bytes() == before["chain.data"]


def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    full = capped(resource.RLIMIT_FSIZE, 10_000)
    done = cli("fix", path_of("bert"), "--seq", 4, "-o", tmp_path / "out.onnx", code=2, preexec_fn=full)
    assert "cannot write" in done.stderr
    assert not list(tmp_path.glob(".*"))
    assert contents(tmp_path) == {"out.onnx": b"earlier"}


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_the_earlier_output(interruption, tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    process = subprocess.Popen(
        [PROGRAM, "fix", path_of("bert"), "--seq=4", "-o", tmp_path / "out.onnx"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    while not list(tmp_path.glob(".*/*.part")):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(interruption)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert contents(tmp_path) == {"out.onnx": b"earlier"}
    assert interruption == signal.SIGKILL or not list(tmp_path.glob(".*"))


def test_a_result_beyond_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 400_000)
    path, x = write_chain(tmp_path / "chain.onnx", layers=3, width=200), normal(1, 3, 200)
    result = onnxsurgeon.fix(path, tmp_path / "out" / "fixed.onnx", seq=3, target="tract")
    (data,) = result.report.result.data_files
    assert contents(tmp_path / "out").keys() == {"fixed.onnx", data}
    onnx.checker.check_model(result.path, full_check=True)
    assert_close(run(result.path, x=x), run(path, x=x))


def test_a_result_over_2_gb_is_refused_for_ezkl_without_reading_it(tmp_path):
    path = write_chain(tmp_path / "chain.onnx", layers=40, width=4096, sparse=True)
    done = cli("fix", path, "--seq", 1, code=1, preexec_fn=capped(resource.RLIMIT_AS, 2**31))
    assert "2.7 GB" in done.stderr
    assert "--embeddings-outside" in done.stderr


def test_the_same_bytes_under_any_hash_seed_and_from_any_place(tmp_path):
    copy = shutil.copy(path_of("llama"), tmp_path / "copy.onnx")
    for seed, path in (("1", path_of("llama")), ("2", copy)):
        flags = "--seq", 4, "--past", 4, "--no-verify", "-o", tmp_path / f"{seed}.onnx"
        cli("fix", path, *flags, env={**os.environ, "PYTHONHASHSEED": seed})
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()


def test_a_refusal_writes_nothing(tmp_path):
    refusal(CannotFix, onnxsurgeon.fix, path_of("determinant"), tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())
