"""ezkl in one process that takes call after call, since starting one costs more than most small circuits do."""

import functools
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from onnxsurgeon.backends.child import OUT_OF_MEMORY, QUIET, BackendFailure, one_line

T = TypeVar("T")
MEMORY = 9_000_000 * 1024  # so that two huge circuits cannot take a machine of 24 GB down


class _Process:
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.pipe, far_end = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(
            target=_serve, args=(far_end, self.log), daemon=True
        ).start()
        far_end.close()


_running = functools.cache(_Process)


def call(function: Callable[..., T], *arguments: Any) -> T:
    """When ezkl ends the process, the next call starts another."""
    process = _running()
    process.pipe.send((function, arguments))
    try:
        succeeded, answer = process.pipe.recv()
    except EOFError:
        _running.cache_clear()
        log = process.log.read_text(errors="replace")
        cause = OUT_OF_MEMORY if "memory allocation of" in log else one_line(f"it died. {log[-300:]}")
        raise BackendFailure(cause) from None
    if not succeeded:
        raise BackendFailure(one_line(answer))
    return answer


def _serve(pipe: Connection, log: Path) -> None:
    os.environ.update(QUIET, EZKL_REPO_PATH=str(log.parent))
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())  # panics are printed there
    logging.disable()
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((True, function(*arguments)))
        except BaseException as error:  # a Rust panic is no Exception
            pipe.send((False, str(error) or type(error).__name__))
