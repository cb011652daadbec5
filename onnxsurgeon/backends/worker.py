"""The program that a worker process runs: it answers the calls of one `Job` after another."""

import ctypes
import io
import logging
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from onnxsurgeon.backends import pipes

PR_SET_PDEATHSIG = 1
MOST_BYTES = 512 * 2**20  # allocators keep what a job has freed, so a worker that grew larger ends


def serve(calls: IO[bytes], answers: IO[bytes]) -> None:
    """Answer calls until the parent closes the pipe, or until a job leaves this process unfit for another."""
    causes = io.StringIO()  # ezkl gives the cause of a failure only to the log
    logging.basicConfig(stream=causes, level=logging.ERROR, format="%(message)s")
    while _answer_one(calls, answers, causes):
        causes.seek(0)
        causes.truncate()


def _answer_one(calls: IO[bytes], answers: IO[bytes], causes: io.StringIO) -> bool:
    """Answer a call, and tell whether this process is fit for another. Its values, which may be secret, die on
    return.
    """
    if (call := pipes.receive(calls)) is None:
        return False
    directory, function, args, kwargs = pickle.loads(call)
    del call  # It may be as large as a model.
    os.chdir(directory)
    has_panicked = False
    try:
        outcome = True, function(*args, **kwargs)
    except MemoryError:
        raise
    except BaseException as error:
        has_panicked = not isinstance(error, Exception)
        logged = [line for line in dict.fromkeys(causes.getvalue().splitlines()) if line not in str(error)]
        outcome = False, "; ".join([str(error) or type(error).__name__, *logged])
    is_reusable = not has_panicked and peak_bytes() < MOST_BYTES
    pipes.send(answers, pickle.dumps((*outcome, is_reusable)))
    return is_reusable


def peak_bytes() -> int:
    """Return the most memory that this process has held. On macOS it is what the process holds now."""
    if sys.platform == "linux":  # whose getrusage includes the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import psutil

    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss)


def die_with_parent(parent: int) -> None:
    """Arrange to end when the parent does. A killed parent cannot end its worker, which may hold gigabytes for
    an hour.
    """
    if sys.platform == "linux":
        before = os.getppid()
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != before or _is_adopted():
            os._exit(1)
    else:  # second best, since a thread waits while ezkl holds the interpreter
        threading.Thread(target=_watch, args=[parent], daemon=True).start()


def _is_adopted() -> bool:
    """Tell whether the parent died while Python was starting. A child begins in its true parent's session."""
    return os.getsid(0) not in (os.getpid(), os.getsid(os.getppid()))


def _watch(parent: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes of the calls and the answers. From now on a backend reads nothing, and prints to the log."""
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return calls, answers


if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
    serve(*_take_pipes())
