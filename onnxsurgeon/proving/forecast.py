"""Predicts the time, memory and disk that `setup` or `prove` will take, from the compiler's cost model, and follows it."""

import shutil
from collections.abc import Callable, Collection, Container, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onnxsurgeon.compiler.constraints.cost import BYTES, COMMIT_SECONDS, KEY_BYTES, KEY_SECONDS, SECONDS
from onnxsurgeon.errors import BadInput, byte_text
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.workers import cores

START_SECONDS = 0.8  # What the command takes to start.
ONE_PROOF_USES = 0.9  # The share of the cores that one proof keeps busy. Several side by side use them all.


@dataclass(frozen=True)
class Forecast:
    """What a run of `setup` or `prove` is predicted to take."""

    parts: int
    templates: int  # The distinct wirings among the parts. Each needs one key.
    logrows: int
    workers: int
    cpu_seconds: float
    seconds: float  # By the clock.
    memory: float  # Of one worker, in bytes.
    key_bytes: float  # Of all proving keys.
    disk: float  # The bytes that this run will add.

    def fitting(self, folder: Path) -> Self:
        """Return this forecast, or raise BadInput if the folder's disk has no room for the run."""
        if self.disk > (free := shutil.disk_usage(folder).free):
            message = f"this takes about {byte_text(self.disk)} of disk, and {byte_text(free)} is free."
            raise BadInput(message, "Free some space.")
        return self


# Is called with the forecast and the number of parts that are done: once before the work begins, and then after each part.
Watcher = Callable[[Forecast, int], object]


def follow(work: Generator[int], ahead: Forecast, done: int, watcher: Watcher | None) -> None:
    """Do the work, which yields after each part, and keep the watcher told. `done` parts were done earlier."""
    tell = watcher or (lambda ahead, done: None)
    tell(ahead, done)
    with closing(work):  # which stops the workers
        for count, _ in enumerate(work, start=done + 1):
            tell(ahead, count)


def forecast(
    folder: CircuitFolder,
    workers: int,
    new_keys: Collection[int] = (),
    proves: bool = True,
    done: Container[int] = (),
    proofs: int = 1,
) -> Forecast:
    """Predict a run of `prove`, or of `setup` if `proves` is false.

    `new_keys` are the templates that still lack a key, and `done` the parts that already have their proofs.
    `proofs` is the number of samples to prove.
    """
    templates = [template.layout for template in folder.manifest.templates]
    parts = folder.layouts() * proofs
    proof_bytes = sum(x.proof_bytes for x in parts) if proves else 0
    work = sum((SECONDS if proves else COMMIT_SECONDS).of(x) for at, x in enumerate(parts) if at not in done)
    # Templates that differ only in what the checker reads have one ONNX file, and so one key.
    keys = {x.name: x.layout for x in folder.manifest.templates}
    lacking = [keys[name] for name in {folder.manifest.templates[at].name for at in new_keys}]
    work += sum(map(KEY_SECONDS.of, lacking))
    busy = max(workers, cores()) if len(parts) > 1 and workers > 1 else max(cores() * ONE_PROOF_USES, 1)
    return Forecast(
        parts=len(parts),
        templates=len(keys),
        logrows=templates[0].logrows,
        workers=min(workers, len(parts)),
        cpu_seconds=work,
        seconds=START_SECONDS + work / busy,
        memory=max(BYTES.of(x) for x in templates),
        key_bytes=sum(map(KEY_BYTES.of, keys.values())),
        disk=sum(map(KEY_BYTES.of, lacking)) + proof_bytes,
    )
