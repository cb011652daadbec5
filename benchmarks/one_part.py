"""These run in a worker, which must be able to import them and should load nothing else."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from onnxsurgeon.backends.verifier import first_rejected
from onnxsurgeon.backends.worker import peak_bytes
from onnxsurgeon.proving import tasks
from onnxsurgeon.proving.artifacts import CircuitArtifacts


def timed(task: Callable[..., Any], *arguments: Any) -> tuple[float, int]:
    """The CPU seconds and the peak bytes of the process, whose start counts too."""
    task(*arguments)
    return time.process_time(), peak_bytes()


def proved_and_verified(home: Path, artifacts: CircuitArtifacts, values: tasks.PartInputs) -> float:
    """The CPU seconds of the proof alone."""
    key, _ = tasks.commit(home, artifacts, (values.constants, values.free_rows))
    start = time.process_time()
    proof = tasks.prove(home, artifacts, values)
    seconds = time.process_time() - start
    shutil.rmtree(home / artifacts.name)
    assert first_rejected(artifacts.srs, [(key.settings, key.key, msgspec.json.encode(proof))]) is None
    return seconds
