"""Workers are reused, and no job can tell."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import refusal

from onnxsurgeon.backends import pool
from onnxsurgeon.backends.child import BackendFailure, Job, OutOfTime, call


def worker():
    return call(os.getpid)


def test_a_worker_serves_again_after_a_result_and_after_an_error():
    pool.end_idle()
    first = worker()
    assert "invalid literal" in refusal(BackendFailure, call, int, "x")
    assert call(bytes.upper, b"a" * 10**6) == b"A" * 10**6
    assert worker() == first


@pytest.mark.parametrize(
    ("function", "argument", "cause"), [(os._exit, 3, "exit code 3"), (sys.exit, "panic", "panic")]
)
def test_a_worker_that_crashed_is_replaced(function, argument, cause):
    first = worker()
    assert cause in refusal(BackendFailure, call, function, argument)
    assert worker() != first


def test_a_worker_that_grew_large_ends_with_its_result():
    with Job(eval, "len(b'x' * 2**29)") as job:
        assert job.result() == 2**29
        assert job.process.poll() is not None


def test_a_worker_that_ran_out_of_time_ends():
    with Job(time.sleep, 60) as job, pytest.raises(OutOfTime):
        job.result(0.01)
    assert job.process.poll() == -signal.SIGKILL


def test_a_worker_that_died_while_idle_is_replaced():
    with Job(os.getpid) as job:
        job.result()
    job.process.kill()
    job.process.wait()
    assert worker() != job.process.pid


def test_leaving_a_finished_job_spares_the_next_one_of_its_worker():
    with Job(os.getpid) as first:
        first.result()
        second = Job(time.sleep, 0.05)
    with second:
        assert second.process.pid == first.result()
        second.result()


def test_a_job_has_the_present_directory_and_variables(tmp_path, monkeypatch):
    worker()
    monkeypatch.chdir(tmp_path)
    assert call(Path.cwd) == tmp_path
    monkeypatch.setenv("RAYON_NUM_THREADS", "7")
    assert call(os.getenv, "RAYON_NUM_THREADS") == "7"


def test_a_job_leaves_no_files_and_no_cache():
    for _ in range(2):
        left = Path(call(tempfile.mkdtemp))
        assert left.parent == Path(call(os.getenv, "EZKL_REPO_PATH"))
        assert not left.parent.exists()


def test_a_worker_outlives_the_thread_that_started_it():
    pool.end_idle()
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(lambda: worker() and Job(time.sleep, 0.2)).result()
    with job:
        job.result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_workers_of_its_own():
    ours = worker()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as forked:
        assert forked.submit(worker).result() != ours
    assert worker() == ours


def test_the_first_of_several_jobs_to_end():
    with Job(time.sleep, 60) as slow, Job(abs, -1) as quick, Job(os._exit, 1) as dying:
        assert Job.first_to_end([slow, quick]) is quick
        assert quick.result() == 1
        assert Job.first_to_end([slow, quick]) is quick
        assert Job.first_to_end([slow, dying]) is dying
        assert Job.first_to_end([slow], 0.01) is None
    assert Job.first_to_end([]) is None


def test_a_backend_is_stopped_in_time():
    with Job(time.sleep, 60) as job, pytest.raises(OutOfTime):
        job.result(seconds=0.1)
