"""The pool of worker processes. Starting one costs more than most jobs do, so an idle one waits for the next job."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from onnxsurgeon.backends import pipes
from onnxsurgeon.backends.system import no_temporary_room

QUIET = {"RUST_BACKTRACE": "0", "NO_COLOR": "1", "OPENBLAS_NUM_THREADS": "1"}
# A backend reads these variables only once, so a worker that started with other values is not reused.
READ_AT_START = ("PYTHON", "LD_", "OMP_", "RAYON_", "RUST_", "EZKL_")
MOST_IDLE = max(os.cpu_count() or 1, 4)


class Worker:
    """A child process that serves one job at a time. Like `subprocess.Popen`, it starts when it is made.

    It has a folder that exists only during a job. That holds the job's temporary files, which a killed job
    would leave, and ezkl's cache of lookup tables, which stays broken once a run is interrupted or two overlap.
    """

    def __init__(self) -> None:
        self._variables = _start_variables()
        self._ended = threading.Event()
        try:
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            self._folder = Path(tempfile.mkdtemp(prefix="onnxsurgeon-"))
        except OSError as error:
            raise no_temporary_room(error) from error
        self._has_folder = True
        self.process = self._from_lasting_thread(self._start)
        self._calls = cast(IO[bytes], self.process.stdin)
        self._answers = cast(IO[bytes], self.process.stdout)

    def _start(self) -> subprocess.Popen[bytes]:
        folders = dict.fromkeys(["EZKL_REPO_PATH", "TMPDIR", "TMP"], str(self._folder))
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "onnxsurgeon.backends.worker", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **QUIET, **folders},
        )

    def _from_lasting_thread(self, start: Callable[[], subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
        """Start the process from a thread that outlives it, since Linux kills it when that thread ends."""
        if threading.current_thread() is threading.main_thread():
            return start()
        started: Future[subprocess.Popen[bytes]] = Future()

        def keep() -> None:
            try:
                started.set_result(start())
            except Exception as error:
                started.set_exception(error)
            else:
                self._ended.wait()

        threading.Thread(target=keep, daemon=True).start()
        return started.result()

    def ask(self, call: bytes) -> Future[bytes | None]:
        """Send a call, and return its future answer, which is None if the process dies first.

        A thread waits for the answer, because Windows cannot wait for several pipes at once.
        """
        answer: Future[bytes | None] = Future()

        def listen() -> None:
            try:
                answer.set_result(pipes.receive(self._answers))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=listen, daemon=True).start()
        with suppress(OSError):  # The process has died, which the answer tells.
            pipes.send(self._calls, call)
        return answer

    def wake(self) -> bool:
        """Prepare an idle worker for a job, and tell whether it is as good as a new one."""
        if self.process.poll() is None and self._variables == _start_variables():
            with suppress(OSError):  # somebody else has taken the name
                self._folder.mkdir(mode=0o700)
                self._has_folder = True
        return self._has_folder

    def clear(self) -> None:
        """Delete the log and the files of the last job."""
        self._log.seek(0)
        self._log.truncate()
        if self._has_folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._has_folder = False

    def last_words(self) -> tuple[int, str]:
        """Return the exit status and the output of a worker that has closed its pipe."""
        status = self.process.wait()
        self._log.seek(0)
        return status, self._log.read().decode(errors="replace")

    def end(self) -> None:
        """Kill the process, and delete its files."""
        self.process.kill()
        self.process.wait()
        self._ended.set()
        self.clear()
        for file in (self._calls, self._answers, self._log):
            with suppress(OSError):  # A call that was not sent whole cannot be flushed.
                file.close()


_idle: list[Worker] = []  # pop and append are atomic, so threads need no lock


def take() -> Worker:
    """Return an idle worker, or else a new one."""
    while worker := _pop():
        if worker.wake():
            return worker
        worker.end()
    return Worker()


def give_back(worker: Worker) -> None:
    """Keep a worker for the next job, unless enough are idle."""
    if len(_idle) < MOST_IDLE:
        worker.clear()
        _idle.append(worker)
    else:
        worker.end()


def end_idle() -> None:
    """End all idle workers."""
    while worker := _pop():
        worker.end()


def _pop() -> Worker | None:
    try:
        return _idle.pop()
    except IndexError:
        return None


def _start_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(READ_AT_START)}


atexit.register(end_idle)
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_idle.clear)  # they stay the parent's
