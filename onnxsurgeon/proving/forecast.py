"""What `setup` or `prove` will take, by the fitted rates."""

import shutil
from collections.abc import Collection, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onnxsurgeon.compiler.constraints.cost import BYTES, COMMIT_SECONDS, KEY_BYTES, KEY_SECONDS, SECONDS
from onnxsurgeon.errors import BadInput, byte_text
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.workers import cores

START_SECONDS = 0.8  # of the command itself
ONE_PROOF_USES = 0.9  # of the cores; several side by side use them all


@dataclass(frozen=True)
class Forecast:
    parts: int
    templates: int
    logrows: int
    workers: int
    cpu_seconds: float
    seconds: float
    memory: float  # of one worker, in bytes
    key_bytes: float  # of all proving keys
    disk: float  # the bytes that this will add

    def fitting(self, folder: Path) -> Self:
        if self.disk > (free := shutil.disk_usage(folder).free):
            raise BadInput(
                f"this takes about {byte_text(self.disk)} of disk, and {byte_text(free)} is free.",
                "Free some space.",
            )
        return self


def forecast(
    folder: CircuitFolder,
    workers: int,
    new_keys: Collection[int] = (),
    proves: bool = True,
    done: Container[int] = (),
) -> Forecast:
    """`new_keys` are the templates that still lack theirs, and `done` the parts that have their proofs."""
    templates, parts = [template.layout for template in folder.manifest.templates], folder.layouts()
    work = sum((SECONDS if proves else COMMIT_SECONDS).of(x) for at, x in enumerate(parts) if at not in done)
    work += sum(KEY_SECONDS.of(templates[at]) for at in new_keys)
    busy = max(workers, cores()) if len(parts) > 1 and workers > 1 else max(cores() * ONE_PROOF_USES, 1)
    return Forecast(
        parts=len(parts),
        templates=len(templates),
        logrows=templates[0].logrows,
        workers=min(workers, len(parts)),
        cpu_seconds=work,
        seconds=START_SECONDS + work / busy,
        memory=max(BYTES.of(x) for x in templates),
        key_bytes=sum(KEY_BYTES.of(x) for x in templates),
        disk=sum(KEY_BYTES.of(templates[at]) for at in new_keys)
        + (sum(x.proof_bytes for x in parts) if proves else 0),
    )
