"""Runs in a worker, which must be able to import it."""

import shutil
import time
from pathlib import Path

import msgspec

from onnxsurgeon.backends import parts as backend
from onnxsurgeon.proofs import tasks
from onnxsurgeon.proofs.shape_files import Kit


def proved_and_verified(home: Path, kit: Kit, values: tasks.Values) -> float:
    """The CPU seconds of the proof alone."""
    key, _ = tasks.commit(home, kit, values.constants)
    start = time.process_time()
    proof = tasks.prove(home, kit, values)
    seconds = time.process_time() - start
    shutil.rmtree(home / kit.name)
    assert backend.first_rejected(kit.srs, [(key.settings, key.key, msgspec.json.encode(proof))]) is None
    return seconds
