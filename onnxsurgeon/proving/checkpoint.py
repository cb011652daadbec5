"""Keeps the finished parts of a proof, so that an interrupted `prove` goes on from them."""

import fcntl
import hashlib
import hmac
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.files.atomic import staged
from onnxsurgeon.proving.formats import PartProof

SEED_BYTES = 32


class Checkpoint:
    """In memory, until it is given a place on disk."""

    def __init__(self) -> None:
        self.seed, self.parts = secrets.token_bytes(SEED_BYTES), dict[int, PartProof]()
        self._folder: Path | None = None

    def keep_beside(self, proof: Path, subject: bytes, stack: ExitStack) -> None:
        """The folder holds no input. It does hold the salts' seed, with which a guess of the input can be tested, so
        only its owner can read it. A seed serves one subject, and one process at a time."""
        folder = proof.with_name(f".{proof.name}.parts")
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"another process is proving to {proof}.", "Wait for it, or choose another name."
            ) from None
        except OSError as error:
            raise BadInput(
                f"cannot write {folder}: {error.strerror}.", "Choose another place for the proof."
            ) from error
        self._folder, files = folder, list(folder.glob("*.json"))
        with suppress(OSError, ValueError):
            stored = (folder / "seed").read_bytes()
            if stored == _sealed(stored[:SEED_BYTES], subject):
                self.parts = {int(x.stem): msgspec.json.decode(x.read_bytes(), type=PartProof) for x in files}
                self.seed = stored[:SEED_BYTES]
                return
        for file in files:
            file.unlink()
        with staged(folder / "seed", private=True) as draft:
            draft.write_bytes(_sealed(self.seed, subject))

    def add(self, number: int, proof: PartProof) -> None:
        self.parts[number] = proof
        if self._folder is not None:
            with staged(self._folder / f"{number}.json") as draft:
                draft.write_bytes(msgspec.json.encode(proof))

    def discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


def _sealed(seed: bytes, subject: bytes) -> bytes:
    return seed + hmac.digest(seed, subject, hashlib.sha256)
