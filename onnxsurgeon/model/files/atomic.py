"""Files that appear whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxsurgeon.errors import BadInput

DRAFT_PREFIX = ".onnxsurgeon-"


@contextmanager
def staged(destination: Path, private: bool = False) -> Iterator[Path]:
    """A path to write in place of `destination`.

    On success it is renamed to `destination`, after any files that were written beside it.
    Only its owner can read a private file.
    """
    if destination.exists() and not destination.is_file():
        raise BadInput(f"cannot write {destination}: it is not a regular file.", "Name a file to write.")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=destination.parent) as folder:
            draft = Path(folder, "draft.part")
            yield draft
            if private:
                draft.chmod(0o600)
            for companion in sorted(set(Path(folder).iterdir()) - {draft}):
                _publish(companion, destination.with_name(companion.name))
            _publish(draft, destination)
    except OSError as error:
        raise BadInput(
            f"cannot write {destination}: {error.strerror}.",
            "Free some space or choose another place; an earlier file of that name is untouched.",
        ) from error


def require_place(destination: Path) -> None:
    """Raise BadInput if the destination cannot be written. Call this before long work, so that it fails early."""
    with suppress(_Abandoned), staged(destination):
        raise _Abandoned


class _Abandoned(Exception):
    pass


def cut_short() -> OSError:
    """Make the error to raise within `staged` for a writer that does not report a full disk itself."""
    return OSError(errno.ENOSPC, "only a part of it reached the disk")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Provide a temporary folder, which is removed at the end of the block."""
    with tempfile.TemporaryDirectory(prefix="onnxsurgeon-") as folder:
        yield Path(folder)


def refuse_overwriting(destination: Path, precious: set[Path], flag: str) -> None:
    """Raise BadInput if the destination is one of the files that the command reads."""
    if destination.resolve() in {path.resolve() for path in precious}:
        raise BadInput(
            f"{flag} would overwrite {destination}, which this command uses.", "Choose another name."
        )


def _publish(draft: Path, destination: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())  # a full disk may show only now
    draft.replace(destination)
