"""The child's side of a `Job`."""

import ctypes
import io
import logging
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

PR_SET_PDEATHSIG = 1


def main(call: Path, answer: Path) -> None:
    causes = io.StringIO()  # ezkl gives the cause of a failure only to the log
    logging.basicConfig(stream=causes, level=logging.ERROR, format="%(message)s")
    function, args, kwargs = pickle.loads(call.read_bytes())
    try:
        outcome = True, function(*args, **kwargs)
    except MemoryError:
        raise
    except BaseException as error:  # a Rust panic is no Exception
        logged = [line for line in dict.fromkeys(causes.getvalue().splitlines()) if line not in str(error)]
        outcome = False, "; ".join([str(error) or type(error).__name__, *logged])
    with answer.open("wb") as file:
        pickle.dump(outcome, file)


def die_with_parent() -> None:
    """A parent that is killed cannot end its worker, which may hold gigabytes for an hour."""
    parent = os.getppid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent or _is_adopted():
            os._exit(1)
    else:  # second best, since a thread waits while ezkl holds the interpreter
        threading.Thread(target=_watch, args=[parent], daemon=True).start()


def _is_adopted() -> bool:
    """The parent may have died while Python started. A child begins in its true parent's session."""
    return os.getsid(0) not in (os.getpid(), os.getsid(os.getppid()))


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    die_with_parent()
    main(*map(Path, sys.argv[1:]))
