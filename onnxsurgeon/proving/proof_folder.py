"""A folder with one proof for each sample of a data set, which remembers what each proof is for.

A proof hides its input, so the proof alone cannot tell whether it is still that of its row. Each therefore gets a
*receipt*: an HMAC of the proof and of its subject, which is the key, the input and the context. The HMAC's secret
stays in the user's own state directory, and travels neither with the proofs nor with the circuit. Without it, the
receipts are random numbers, and no guess of a row can be tested against them.
"""

import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.files.atomic import require_place, staged
from onnxsurgeon.proving.locks import locked

RECEIPTS = ".receipts"
SECRET_BYTES = 32


def file_of(folder: Path, sample: int) -> Path:
    """Return the path of a sample's proof in a folder of proofs, or of its opening in a folder of openings."""
    return folder / f"{sample}.json"


def numbered_files(folder: Path) -> dict[int, Path]:
    """Return the files in the folder that are named as a sample's proof is, by the sample's number."""
    named = (x for x in folder.glob("*.json") if re.fullmatch(r"0|[1-9][0-9]*", x.stem))
    return {int(x.stem): x for x in named if x.is_file()}


def users_secret() -> bytes | None:
    """Return the secret of this user's receipts, which is made on first use, or None if it cannot be kept."""
    with suppress(OSError, RuntimeError):  # the latter if the user has no home
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "onnxsurgeon")
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := state / "receipts.key").touch(mode=0o600)
        with locked(path), path.open("r+b") as file:
            if len(secret := file.read()) != SECRET_BYTES:
                file.seek(0)
                file.write(secret := secrets.token_bytes(SECRET_BYTES))
                file.truncate()
        return secret
    return None


class ProofFolder:
    """The proofs in one folder, with their receipts. `open` makes one."""

    def __init__(self, path: Path, secret: bytes, receipts: set[bytes]) -> None:
        self.path = path
        self.secret = secret
        self._receipts = receipts

    @classmethod
    def open(cls, path: Path, secret: bytes, stack: ExitStack) -> "ProofFolder":
        """Make the folder if it is missing, and lock it against other provers until `stack` is closed."""
        with _writing(path):
            path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(path, wait=False))
            except BlockingIOError:
                advice = "Wait for it, or choose another folder."
                raise BadInput(f"another process is proving to {path}.", advice) from None
            require_place(receipts := path / RECEIPTS)
            return cls(path, secret, set(receipts.read_bytes().split()) if receipts.exists() else set())

    def stored(self, sample: int, subject: bytes) -> bytes | None:
        """Return the sample's proof if it is there, and was made for this subject."""
        with suppress(OSError):
            content = file_of(self.path, sample).read_bytes()
            if self._receipt(content, subject) in self._receipts:
                return content
        return None

    def keep_only(self, samples: Container[int]) -> list[Path]:
        """Rename the proofs of all other samples, so that none passes for a row that it is not of.

        Return their new paths. Nothing is deleted, since a proof may have taken hours.
        """
        renamed = []
        with _writing(self.path):
            for sample, path in sorted(numbered_files(self.path).items()):
                if sample not in samples:
                    digest = hashlib.sha256(path.read_bytes()).hexdigest()
                    renamed.append(path.replace(f"{path}.{digest[:8]}.old"))
        return renamed

    def add(self, sample: int, subject: bytes, content: bytes) -> None:
        """Write a sample's proof. Its receipt goes first, so that an interruption leaves no proof without one."""
        with _writing(self.path), (self.path / RECEIPTS).open("ab") as file:
            file.write(b"\n" + self._receipt(content, subject))  # which also ends a line that was cut short
        with staged(file_of(self.path, sample)) as draft:
            draft.write_bytes(content)

    def _receipt(self, content: bytes, subject: bytes) -> bytes:
        """Each proof is random, so two equal rows get different receipts."""
        return hmac.digest(self.secret, hashlib.sha256(content).digest() + subject, "sha256").hex().encode()


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(f"cannot write proofs to {folder}: {cause}.", "Choose another folder.") from error
