"""The structured reference string (SRS): the powers of a secret s, as points of the curve, on which KZG
commitments rest.

Whoever knows s can forge proofs. Nobody is believed to know that of ezkl's *public* SRS, which comes from a
ceremony. Any other counts as a *trial* one. `home` is the folder in which a circuit keeps its SRS.
"""

import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, get_args

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.errors import BadInput, CannotFix
from onnxsurgeon.model.files.atomic import has_room, scratch_folder, staged, writing
from onnxsurgeon.proving import checksums
from onnxsurgeon.proving.ceremony import HEADER_BYTES, POINT_BYTES, PUBLIC_POINTS

TAIL_BYTES = 4 * POINT_BYTES  # the file ends with two points of the second group
HIGHEST_LOGROWS = 28  # BN254 has no larger domain
Kind = Literal["public", "trial"]


@dataclass(frozen=True)
class Srs:
    """An SRS file's content, and whether it is the public one."""

    kind: Kind
    content: bytes  # at the circuit's logrows, or above

    @property
    def logrows(self) -> int:
        """The base-2 logarithm of the most rows that it serves."""
        return int.from_bytes(self.content[:HEADER_BYTES], "little")

    @property
    def verifier_points(self) -> bytes:
        """The SRS cut down to two rows, for the verifier's key. A verifier reads only the first point and the tail."""
        points = self.content[HEADER_BYTES : HEADER_BYTES + 2 * POINT_BYTES]
        return (1).to_bytes(HEADER_BYTES, "little") + 2 * points + self.content[-TAIL_BYTES:]


def choose(home: Path, logrows: int, file: Path | None, is_trial: bool) -> Srs:
    """Return the SRS that the flags ask for. One that was kept earlier is used again, so that the key stays the
    same.
    """
    if file is not None:
        return from_file(home, file, logrows)
    if is_trial:
        return stored(home, "trial", logrows) or trial(home, logrows)
    return stored(home, "public", logrows) or public(home, logrows)


def remarks(srs: Srs, logrows: int, is_from_file: bool) -> Iterator[str]:
    """Yield the warnings that `setup` gives about this SRS."""
    if srs.kind == "trial":
        unknown = "ezkl does not know this file as the public SRS, so it counts as a trial one"
        cause = unknown if is_from_file else "this is a trial SRS"
        yield f"{cause}: whoever made it can forge proofs, and `verify` needs --trial-srs"
    if srs.logrows > logrows:
        yield f"ezkl cuts this SRS down for every proof, which is slow; one for logrows {logrows} spares that"


def stored(home: Path, kind: Kind, logrows: int) -> Srs | None:
    """Return the SRS that an earlier `setup` kept, if any. A file's name alone does not make it the public SRS."""
    path = _path(home, kind, logrows)
    if not path.exists():
        return None
    if _is_damaged(path, logrows):
        flag = " --trial-srs" if kind == "trial" else ""
        raise BadInput(f"{path} is damaged.", f"Run `onnxsurgeon setup{flag}`, which repairs it.")
    srs = Srs(kind, path.read_bytes())
    if kind == "public" and srs.verifier_points != PUBLIC_POINTS:
        message = f"{path} is not the public SRS: it is damaged, or another SRS was put in its place."
        raise BadInput(message, "Delete it, and run `onnxsurgeon setup` again.")
    return srs


def repair(home: Path, logrows: int) -> Iterator[str]:
    """Restore each damaged SRS from a template's copy, or else set it aside. Yield a warning that says which."""
    for kind in get_args(Kind):
        path = _path(home, kind, logrows)
        if not path.exists():
            continue
        content = _whole_copy(path)
        # Without a checksum, only the copy shows that a bit has flipped.
        is_comparable = content and not checksums.recorded(path) and len(content) == path.stat().st_size
        if not (content != path.read_bytes() if is_comparable else _is_damaged(path, logrows)):
            continue
        if content:
            _keep(home, Srs(kind, content), logrows)
            yield f"{path} was damaged, and is restored from a copy"
            continue
        with writing(aside := path.with_name(f"{path.name}.damaged")):
            path.replace(aside)
        loss = "; a new trial SRS gives a new key, which verifiers then need" if kind == "trial" else ""
        yield f"{path} was damaged, and is set aside as {aside.name}{loss}"


def _is_damaged(path: Path, logrows: int) -> bool:
    """An SRS from an earlier release has no checksum, but its length must still fit its header."""
    with path.open("rb") as file:
        own = int.from_bytes(file.read(HEADER_BYTES), "little")
    has_its_length = logrows <= own <= HIGHEST_LOGROWS and path.stat().st_size >= _bytes_at(own)
    return not has_its_length or checksums.has_changed(path)


def _whole_copy(damaged: Path) -> bytes | None:
    """Return what the damaged SRS held, if a template's folder has it. A copy there is named by its digest.

    It is the same SRS if it has the recorded checksum, or the same last point, or the same first powers.
    """
    remains, checksum = damaged.read_bytes(), checksums.recorded(damaged)
    start = slice(HEADER_BYTES + 2 * POINT_BYTES)
    end = slice(-2 * POINT_BYTES, None)
    for copy in sorted(damaged.parent.glob("*/*.srs")):
        content = copy.read_bytes()
        is_whole = hashlib.sha256(content).hexdigest().startswith(copy.stem)
        is_alike = content[start] == remains[start] or content[end] == remains[end]
        if is_whole and (is_alike or checksums.computed(copy) == checksum):
            return content
    return None


def public(home: Path, logrows: int) -> Srs:
    """Have ezkl download the public SRS and check its hash, and keep it."""
    with scratch_folder() as scratch:
        try:
            call(prover.get_srs, scratch / "srs", logrows)
        except BackendFailure as failure:
            raise CannotFix(
                f"cannot get the public SRS for logrows {logrows}: {failure.message}.",
                "Without a network, give a copy with --srs FILE. To try things out, --trial-srs makes one.",
            ) from None
        return _keep(home, Srs("public", (scratch / "srs").read_bytes()), logrows)


def trial(home: Path, logrows: int) -> Srs:
    """Have ezkl make an SRS from a random secret, and keep it."""
    with scratch_folder() as scratch:
        call(prover.run, "gen_srs", str(scratch / "srs"), logrows)
        return _keep(home, Srs("trial", (scratch / "srs").read_bytes()), logrows)


def from_file(home: Path, path: Path, logrows: int) -> Srs:
    """Keep the rows of the user's SRS that the circuit needs. It counts as public only if ezkl knows the file's
    hash.

    ezkl deletes a file whose hash it does not know, so it is shown a copy.
    """
    with scratch_folder() as scratch:
        try:
            copy = Path(shutil.copyfile(path, scratch / "srs"))
        except OSError as error:
            if not has_room(scratch):
                raise
            raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
        with copy.open("rb") as file:
            own = int.from_bytes(file.read(HEADER_BYTES), "little")
            if not 0 < own <= HIGHEST_LOGROWS or copy.stat().st_size < _bytes_at(own):
                raise BadInput(f"{path} is cut short, or is no SRS of ezkl's.", "Get it again.")
            if own < logrows:
                advice = f"This circuit needs one for {logrows} or more."
                raise BadInput(f"{path} is for logrows {own}.", advice)
            # With one more than the circuit's logrows, ezkl itself cuts it down and recomputes the Lagrange form.
            content = _first_rows(file, own, min(own, logrows + 1))
        try:
            call(prover.get_srs, copy, own)
        except BackendFailure:
            return _keep(home, Srs("trial", content), logrows)
        return _keep(home, Srs("public", content), logrows)


def _first_rows(file: BinaryIO, own: int, logrows: int) -> bytes:
    """The file holds powers, their Lagrange form, and the tail. For fewer rows, ezkl works that form out anew."""
    powers = file.read(POINT_BYTES * 2**logrows)
    file.seek(HEADER_BYTES + POINT_BYTES * 2**own)
    lagrange = file.read(len(powers))
    file.seek(_bytes_at(own) - TAIL_BYTES)
    return logrows.to_bytes(HEADER_BYTES, "little") + powers + lagrange + file.read(TAIL_BYTES)


def _keep(home: Path, srs: Srs, logrows: int) -> Srs:
    with staged(path := _path(home, srs.kind, logrows)) as draft:
        draft.write_bytes(srs.content)
        draft.with_name(checksums.path_of(path).name).write_bytes(checksums.computed(draft))
    return srs


def _path(home: Path, kind: Kind, logrows: int) -> Path:
    return home / f"{kind}-{logrows}.srs"


def _bytes_at(logrows: int) -> int:
    return int(HEADER_BYTES + 2 * POINT_BYTES * 2**logrows + TAIL_BYTES)
