"""Locks that keep two processes from writing the same files. The system releases a lock when its holder dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Lock a folder, or a file that is made if it is missing.

    If another process has the lock, wait for it, or without `wait` raise BlockingIOError.
    """
    import fcntl  # Windows lacks it, and must be able to import this module.

    # NFS locks only a file that is open for writing, and a folder cannot be opened so.
    handle = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)
