"""Runs a function in a child process, because ezkl, tract and onnxruntime can all abort the process that calls them."""

import importlib.util
import math
import os
import pickle
import re
import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Generic, ParamSpec, Self, TypeVar, cast

from onnxsurgeon.backends import pool
from onnxsurgeon.backends.pool import QUIET as QUIET
from onnxsurgeon.errors import BadInput, CannotFix

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

OUT_OF_MEMORY = "it ran out of memory"
MESSAGE_CHARACTERS = 600  # a backend's message is cut to this length
WAKE_SECONDS = 0.5  # Windows notices an interrupt only between two waits.


class BackendFailure(CannotFix):
    """A backend raised an error, panicked or died."""


class OutOfTime(BackendFailure):
    """A backend has not finished, which says nothing about the model."""


class Job(Generic[T]):
    """A running call of `function(*args)` in a worker process. Like `subprocess.Popen`, it starts when it is made.

    Leaving the `with` block ends a job that has not given its result. The arguments and the result travel
    through pipes and never through files, since they may be secrets.
    """

    def __init__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> None:
        request = pickle.dumps((_working_directory(), function, args, kwargs))
        self._started = time.monotonic()
        self._outcome: tuple[bool, Any] = False, "it was stopped"
        worker = pool.take()
        self._worker: pool.Worker | None = worker
        self.process = worker.process  # which may serve another job after this one
        try:
            self._answer = worker.ask(request)
        except BaseException:
            self._stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._stop()

    @staticmethod
    def first_to_end(jobs: "Iterable[Job[U]]", seconds: float | None = None) -> "Job[U] | None":
        """Wait for a job that has an answer or has failed. Return None if there are no jobs, or the seconds pass."""
        running = {}
        for job in jobs:
            if job._worker is None:
                return job
            running[job._answer] = job
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        while running:
            left = max(deadline - time.monotonic(), 0)
            if ready := wait(running, min(left, WAKE_SECONDS), FIRST_COMPLETED).done:
                return next(job for answer, job in running.items() if answer in ready)
            if not left:
                break
        return None

    def result(self, seconds: float | None = None) -> T:
        """Wait for the function's result. Raise `BackendFailure` if it failed or its process died.

        The seconds count from the job's start. After `OutOfTime` the job still runs.
        """
        left = seconds and max(self._started + seconds - time.monotonic(), 0)
        if not self.first_to_end([self], left):
            raise OutOfTime(f"it did not finish in {seconds:.0f} s")
        if self._worker:
            self._collect(self._worker)
        succeeded, answer = self._outcome
        if not succeeded:
            raise BackendFailure(one_line(answer))
        return cast(T, answer)

    def _collect(self, worker: pool.Worker) -> None:
        try:
            self._outcome, is_reusable = self._received(worker)
            if is_reusable:
                self._worker = None
                pool.give_back(worker)
        finally:
            self._stop()

    def _received(self, worker: pool.Worker) -> tuple[tuple[bool, Any], bool]:
        message = self._answer.result()
        self._answer = Future()  # A finished job may live long, and must not hold its result twice.
        if message is None:
            return (False, _cause_of_death(*worker.last_words())), False
        succeeded, answer, is_reusable = pickle.loads(message)
        return (succeeded, answer), is_reusable

    def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.end()


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run the function in a worker process, and wait for its result."""
    with Job(function, *args, **kwargs) as job:
        return job.result()


def is_installed(module: str) -> bool:
    """Tell whether a module can be imported, without importing it."""
    return importlib.util.find_spec(module) is not None


def require_extra(module: str, extra: str, package: str | None = None) -> None:
    """Raise `BadInput` with the command to install the module, unless it is installed."""
    if not is_installed(module):
        raise BadInput(
            f"this needs {package or module}; install it with `pip install '{_requirement(package or module)}'`, "
            f"or as the extra with `pip install '.[{extra}]'` in onnxsurgeon's folder."
        )


def _requirement(module: str) -> str:
    """Return the module's name with the versions that we need. Whoever installed a wheel cannot name the extra."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        for line in metadata.requires("onnxsurgeon") or []:
            if re.match(rf"{module}[<>=!~]", line):
                return line.partition(";")[0]
    return module


def _working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # it was deleted, and absolute paths still work
        return Path(os.sep)


def _cause_of_death(status: int, log: str) -> str:
    if "memory allocation of" in log or "bad_alloc" in log or "MemoryError" in log:
        return OUT_OF_MEMORY
    if status < 0 and status == -signal.SIGKILL:  # Windows has no such signal, and no negative status.
        return f"it was killed, most likely because {OUT_OF_MEMORY}"
    ending = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit code {status}"
    panic = re.search(r"panicked at .*\n.*", log)  # which a backtrace may follow
    return one_line(f"it ended with {ending}. {panic[0] if panic else log[-MESSAGE_CHARACTERS // 2 :]}")


def one_line(text: str) -> str:
    """Turn a backend's message into one short line without colours, to be quoted inside a sentence."""
    line = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split()).rstrip(".")
    return line if len(line) <= MESSAGE_CHARACTERS else f"{line[:MESSAGE_CHARACTERS]}..."
