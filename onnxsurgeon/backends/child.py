"""Runs a backend in a process of its own, because ezkl, tract and onnxruntime can all take theirs down."""

import importlib.util
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Generic, ParamSpec, Self, TypeVar, cast

from onnxsurgeon.errors import BadInput, CannotFix

P = ParamSpec("P")
T = TypeVar("T")

OUT_OF_MEMORY = "it ran out of memory"
MESSAGE_CHARACTERS = 600
QUIET = {"RUST_BACKTRACE": "0", "NO_COLOR": "1", "OPENBLAS_NUM_THREADS": "1"}


class BackendFailure(CannotFix):
    """A backend refused, panicked or died."""


class OutOfTime(BackendFailure):
    """A backend has not finished, which says nothing about the model."""


class Job(Generic[T]):
    """Starts `function(*args)` in a child. Leaving the `with` block ends the child."""

    def __init__(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="onnxsurgeon-")
        self._call, self._answer, self._log = (
            Path(self._folder.name, name) for name in ("call", "answer", "log")
        )
        self._call.write_bytes(pickle.dumps((function, args, kwargs)))
        self._started = time.monotonic()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "onnxsurgeon.backends.worker", self._call, self._answer],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # ezkl's shared cache of lookup tables stays broken once a run is interrupted or two overlap.
                env={**os.environ, **QUIET, "EZKL_REPO_PATH": self._folder.name},
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def result(self, seconds: float | None = None) -> T:
        """The seconds count from the child's start."""
        try:
            status = self.process.wait(seconds and max(self._started + seconds - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise OutOfTime(f"it did not finish in {seconds:.0f} s") from None
        if status != 0 or not self._answer.exists():
            raise BackendFailure(_cause_of_death(status, self._log.read_text(errors="replace")))
        succeeded, answer = pickle.loads(self._answer.read_bytes())
        if not succeeded:
            raise BackendFailure(one_line(answer))
        return cast(T, answer)


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    with Job(function, *args, **kwargs) as job:
        return job.result()


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require_extra(module: str, extra: str) -> None:
    if not is_installed(module):
        raise BadInput(
            f"this needs {module}; install it with `pip install '.[{extra}]'` in onnxsurgeon's folder."
        )


def _cause_of_death(status: int, log: str) -> str:
    if "memory allocation of" in log or "bad_alloc" in log or "MemoryError" in log:
        return OUT_OF_MEMORY
    if status == -signal.SIGKILL:
        return f"it was killed, most likely because {OUT_OF_MEMORY}"
    ending = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit code {status}"
    return one_line(f"it ended with {ending}. {log[-MESSAGE_CHARACTERS // 2 :]}")


def one_line(text: str) -> str:
    line = " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).split()).rstrip(".")
    return line if len(line) <= MESSAGE_CHARACTERS else f"{line[:MESSAGE_CHARACTERS]}..."
