"""Makes a circuit's key again from its integer program and its recipe, in a scratch folder.

Of the audited folder's gates, constants, ONNX files and proving keys, none goes into that key.
"""

import filecmp
import hashlib
import shutil
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from onnxsurgeon.commands.auditing.model import DO_NOT_VOUCH
from onnxsurgeon.compiler.partition.parts import Recipe, rebuild
from onnxsurgeon.errors import BadInput, Rejected, counted, listed
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.options import Progress
from onnxsurgeon.proving import srs as reference
from onnxsurgeon.proving.arrays import ArrayReader, ArrayWriter
from onnxsurgeon.proving.folder import KEYS, MANIFEST, CircuitFolder, StoredPart
from onnxsurgeon.proving.formats import Key
from onnxsurgeon.proving.prover import Prover
from onnxsurgeon.proving.workers import Order, Task, Workers
from onnxsurgeon.proving.writing import write_parts

BLOCK_BYTES = 2**24
A = TypeVar("A")
T = TypeVar("T")


def srs_for(key: Key, folder: CircuitFolder, logrows: int, file: Path | None, scratch: Path) -> reference.Srs:
    """Return the SRS that the key is from. A public one comes from ezkl's download or from `file`, never the folder.

    The few points in a key would not show that the others were changed, but ezkl's hash of the whole file does.
    """
    if key.srs == "trial" and file is None:
        srs = reference.stored(folder.path / KEYS, "trial", logrows)
    else:
        srs = reference.choose(scratch, logrows, file, is_trial=False)
    if key.srs == "public" and srs and srs.kind != "public":
        advice = "Give a whole copy of the public SRS, or leave out --srs to download one."
        raise BadInput(f"the key is from the public SRS, and ezkl does not know {file} as that.", advice)
    if srs is None or srs.verifier_points != key.srs_points:
        holder = file or folder.path / KEYS
        raise Rejected(f"the key is not that of this circuit: {holder} does not hold its SRS.", DO_NOT_VOUCH)
    return srs


def rebuilt(folder: CircuitFolder, recipe: Recipe, scratch: Path, progress: Progress) -> CircuitFolder:
    """Build, check and write the parts again. Raise `Rejected` unless they are the stored ones."""
    plan, stored = rebuild(folder.program, recipe), folder.manifest
    numbers = {tensor: at for at, tensor in enumerate(folder.program.tensors)}
    with (path := scratch / "arrays").open("wb") as file:
        templates, parts = write_parts(plan, numbers, ArrayWriter(file), scratch, progress)
    manifest = msgspec.structs.replace(stored, salts=plan.salts, templates=templates, parts=parts)
    models = [f"{template.name}.onnx" for template in templates]
    if not (
        manifest == stored
        and _begins_with(folder.path / stored.arrays, path)
        and all(filecmp.cmp(scratch / name, folder.path / name, shallow=False) for name in models)
    ):
        raise Rejected(
            "the folder's parts are not those that its integer program gives.",
            "If another release compiled it, audit it with that one. Otherwise do not vouch for this key.",
        )
    (scratch / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    arrays = ArrayReader(path)
    return replace(
        folder,
        path=scratch,
        manifest=manifest,
        manifest_digest=sha256(scratch / MANIFEST),
        arrays=arrays,
        parts=[arrays.loaded(part, StoredPart) for part in parts],
    )


def require_key(
    key: Key, folder: CircuitFolder, srs: reference.Srs, cluster: str | None, progress: Progress
) -> None:
    """Make the key of a rebuilt folder, and raise `Rejected` unless it is `key` in every field."""
    prover = Prover(folder)
    with ExitStack() as stack:
        workers = _Forgetful(prover.workers(cluster, stack), prover.home, progress)
        made = _returned(prover.making_key(srs, workers))
    if differing := [name for name in Key.__struct_fields__ if getattr(made, name) != getattr(key, name)]:
        raise Rejected(
            f"the key is not that of this circuit: it has other {listed(differing)}.", DO_NOT_VOUCH
        )


class _Forgetful:
    """Workers that take one template after another, so that each proving key on this machine is soon deleted."""

    def __init__(self, workers: Workers, home: Path, progress: Progress) -> None:
        self._workers = workers
        self._home = home
        self._progress = progress
        self.count = workers.count

    def run(self, task: Task[A, T], orders: Iterable[Order[A]]) -> Iterator[tuple[int, T]]:
        """A template is named by its whole digest, since a cluster's workers keep the keys of earlier circuits."""
        by_template = sorted(orders, key=lambda order: order[1].name)
        templates = {artifacts.name: artifacts for _, artifacts, _ in by_template}
        renamed = {
            name: replace(x, name=hashlib.sha256(x.model).hexdigest()) for name, x in templates.items()
        }
        own = [(at, renamed[artifacts.name], argument) for at, artifacts, argument in by_template]
        names = {at: artifacts.name for at, artifacts, _ in own}
        left = Counter(names.values())
        self._progress(f"making the key of {counted(len(own), 'part')} again")
        for at, result in self._workers.run(task, own):
            left[names[at]] -= 1
            if not left[names[at]]:
                shutil.rmtree(self._home / names[at], ignore_errors=True)
            if left.total():
                self._progress(f"making the key again, with {counted(left.total(), 'part')} to go")
            yield at, result


def _returned(work: Generator[int, None, Key]) -> Key:
    while True:
        try:
            next(work)
        except StopIteration as end:
            return cast(Key, end.value)


def _begins_with(whole: Path, start: Path) -> bool:
    """The arrays of the parts come first in a folder's file of arrays."""
    with whole.open("rb") as longer, start.open("rb") as shorter:
        return all(block == longer.read(len(block)) for block in iter(lambda: shorter.read(BLOCK_BYTES), b""))
