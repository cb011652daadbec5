"""The program that a worker process runs: it answers the calls of one `Job` after another."""

import ctypes
import io
import logging
import os
import resource
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

PR_SET_PDEATHSIG = 1
MOST_BYTES = 512 * 2**20  # allocators keep what a job has freed, so a worker that grew larger ends


def serve(calls: Connection, answers: Connection) -> None:
    """Answer calls until the parent closes the pipe, or until a job leaves this process unfit for another."""
    causes = io.StringIO()  # ezkl gives the cause of a failure only to the log
    logging.basicConfig(stream=causes, level=logging.ERROR, format="%(message)s")
    while _answer_one(calls, answers, causes):
        causes.seek(0)
        causes.truncate()


def _answer_one(calls: Connection, answers: Connection, causes: io.StringIO) -> bool:
    """Answer a call, and tell whether this process is fit for another. Its values, which may be secret, die on
    return.
    """
    try:
        directory, function, args, kwargs = calls.recv()
    except EOFError:
        return False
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
    answers.send((*outcome, is_reusable))
    return is_reusable


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    if sys.platform == "linux":  # whose getrusage includes the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def die_with_parent() -> None:
    """Arrange to end when the parent does. A killed parent cannot end its worker, which may hold gigabytes for
    an hour.
    """
    parent = os.getppid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent or _is_adopted():
            os._exit(1)
    else:  # second best, since a thread waits while ezkl holds the interpreter
        threading.Thread(target=_watch, args=[parent], daemon=True).start()


def _is_adopted() -> bool:
    """Tell whether the parent died while Python was starting. A child begins in its true parent's session."""
    return os.getsid(0) not in (os.getpid(), os.getsid(os.getppid()))


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
    serve(Connection(int(sys.argv[1]), writable=False), Connection(int(sys.argv[2]), readable=False))
