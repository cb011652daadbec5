"""Keeps the finished parts of a proof, so that an interrupted `prove` resumes from them."""

import hmac
import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving.formats import PartProof
from onnxsurgeon.proving.locks import locked

SEED_BYTES = 32


class Checkpoint:
    """The parts of one proof that are done, and the secret seed from which the salts of its links are derived.

    The two must be kept together: parts that were proved with different seeds would disagree on their links. A
    checkpoint lives in memory alone until `keep_beside` gives it a folder.
    """

    def __init__(self) -> None:
        self.seed = secrets.token_bytes(SEED_BYTES)
        self.parts: dict[int, PartProof] = {}
        self._folder: Path | None = None

    def keep_beside(self, proof: Path, subject: bytes, stack: ExitStack, secret: bytes = b"") -> None:
        """Store the checkpoint in a hidden folder beside the proof, and resume from one that is there for `subject`.

        `subject` identifies the key and the secret input. A seed is never used for a second subject, because
        the salts would cancel in the difference of the two proofs' commitments, and a guess could then be
        tested.

        The folder holds no input. But with the seed a guess of the input can be tested, so only its owner can
        read it. Given a `secret`, the seed follows from the folder only together with that.

        The folder stays locked against other processes until `stack` is closed.
        """
        folder = proof.with_name(f".{proof.name}.parts")
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            stack.enter_context(locked(folder, wait=False))
        except BlockingIOError:
            advice = "Wait for it, or choose another name."
            raise BadInput(f"another process is proving to {proof}.", advice) from None
        except OSError as error:
            advice = "Choose another place for the proof."
            raise BadInput(f"cannot write {folder}: {error.strerror}.", advice) from error
        self._folder = folder
        files = list(folder.glob("*.json"))
        with suppress(OSError, ValueError):
            stored = (folder / "seed").read_bytes()
            seed = hmac.digest(secret, stored[:SEED_BYTES], "sha256")
            if stored[SEED_BYTES:] == _tag(seed, subject):
                self.parts = {int(x.stem): msgspec.json.decode(x.read_bytes(), type=PartProof) for x in files}
                self.seed = seed
                return
        for file in files:
            file.unlink()
        self.seed = hmac.digest(secret, nonce := secrets.token_bytes(SEED_BYTES), "sha256")
        with staged(folder / "seed", private=True) as draft:
            draft.write_bytes(nonce + _tag(self.seed, subject))

    def add(self, number: int, proof: PartProof) -> None:
        """Record the proof of the part with this number."""
        self.parts[number] = proof
        if self._folder is not None:
            with staged(self._folder / f"{number}.json") as draft:
                draft.write_bytes(msgspec.json.encode(proof))

    def discard(self) -> None:
        """Delete the folder, and the seed with it."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


def _tag(seed: bytes, subject: bytes) -> bytes:
    """Return a tag that tells whether the seed was made for this subject, without storing the subject."""
    return hmac.digest(seed, subject, "sha256")
