"""What the commands need from the operating system, and the errors for a system that lacks it."""

import importlib.util

from onnxsurgeon.errors import BadInput


def require_posix() -> None:
    """Raise `BadInput` on Windows.

    Work with circuits and secrets relies on files without a name, on files that only their owner can read, on named
    pipes and on locked folders. A system that has the module `fcntl` has all of those.
    """
    if importlib.util.find_spec("fcntl") is None:
        raise BadInput(
            "this command needs Linux or macOS.",
            "On Windows, run it in WSL; `fix`, `inspect` and `verify` work without that.",
        )


def no_temporary_room(error: OSError, folder: str = "") -> BadInput:
    """Make the error for a temporary folder that takes no more files."""
    where = f"the temporary folder {folder}" if folder else "a temporary folder"
    return BadInput(
        f"cannot write to {where}: {error.strerror or 'it is full'}.",
        "Free some space there, or set TMPDIR to a folder that has more.",
    )
