"""Keeps the finished parts of a proof, so that an interrupted `prove` goes on from them."""

import hashlib
import hmac
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from onnxsurgeon.files.atomic import staged
from onnxsurgeon.proofs.formats import PartProof

SEED_BYTES = 32


class Notebook:
    """They lie in a hidden folder beside the proof's path, or without one in memory alone.

    The folder holds no input. It does hold the salts' seed, with which a guess of the input can be tested, so only its
    owner can read it, and it goes when the proof is whole. Salts are never used for a second input.
    """

    def __init__(self, proof: Path | None, subject: bytes) -> None:
        folder = proof and proof.with_name(f".{proof.name}.parts")
        self._folder, self.seed, self.parts = folder, secrets.token_bytes(SEED_BYTES), dict[int, PartProof]()
        if folder is None:
            return
        with suppress(OSError, ValueError):
            stored = (folder / "seed").read_bytes()
            if stored == _sealed(stored[:SEED_BYTES], subject):
                parts = {
                    int(x.stem): msgspec.json.decode(x.read_bytes(), type=PartProof)
                    for x in folder.glob("*.json")
                }
                self.seed, self.parts = stored[:SEED_BYTES], parts
                return
        self.close()
        with staged(folder / "seed", private=True) as draft:
            folder.chmod(0o700)
            draft.write_bytes(_sealed(self.seed, subject))

    def add(self, number: int, proof: PartProof) -> None:
        self.parts[number] = proof
        if self._folder is not None:
            with staged(self._folder / f"{number}.json") as draft:
                draft.write_bytes(msgspec.json.encode(proof))

    def close(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


def _sealed(seed: bytes, subject: bytes) -> bytes:
    return seed + hmac.digest(seed, subject, hashlib.sha256)
