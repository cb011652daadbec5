"""Files that appear whole or not at all."""

import errno
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxsurgeon.backends.system import no_temporary_room, require_posix
from onnxsurgeon.errors import BadInput

DRAFT_PREFIX = ".onnxsurgeon-"
PROBE_BYTES = 2**20  # A disk that does not take so many bytes counts as full.


@contextmanager
def staged(destination: Path, private: bool = False) -> Iterator[Path]:
    """A path to write in place of `destination`.

    On success it is renamed to `destination`, after any files that were written beside it.
    Only its owner can read a private file.
    """
    if private:
        require_posix()
    if destination.exists() and not destination.is_file():
        raise BadInput(f"cannot write {destination}: it is not a regular file.", "Name a file to write.")
    with writing(destination):
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=destination.parent) as folder:
            draft = Path(folder, "draft.part")
            yield draft
            if private:
                draft.chmod(0o600)
            for companion in sorted(set(Path(folder).iterdir()) - {draft}):
                _publish(companion, destination.with_name(companion.name))
            _publish(draft, destination)


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """Turn an error of the system into one that names the file which the block writes."""
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"cannot write {destination}: {error.strerror or cut_short().strerror}.",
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


def has_room(folder: Path) -> bool:
    """Tell whether more can be written to the folder. Only a trial shows that, since a quota may be used up."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(secrets.token_bytes(PROBE_BYTES))
    except OSError:
        return False
    return True


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Provide a temporary folder, which is removed at the end of the block. Raise BadInput if it runs full."""
    try:
        # Windows cannot delete a file that is still mapped into memory.
        scratch = tempfile.TemporaryDirectory(prefix="onnxsurgeon-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_temporary_room(error) from error
    with scratch:
        try:
            yield Path(scratch.name)
        except OSError as error:
            if has_room(Path(scratch.name)):
                raise
            raise no_temporary_room(error, tempfile.gettempdir()) from error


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
