"""Checks many proofs against one key, and gives a verdict on each."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.errors import BadInput, Rejected
from onnxsurgeon.proving.formats import Key, Source, read, refuse_json_text
from onnxsurgeon.proving.verifier import Statement, verify_with


@dataclass(frozen=True)
class Verdicts:
    """The results of `verify_all`, by each proof's path, or by its place in the list if it has no path.

    It is true only if no proof was rejected.
    """

    key: Key
    accepted: dict[str, Statement]  # what each valid proof shows
    rejected: dict[str, str]  # why each of the others is rejected

    def __bool__(self) -> bool:
        return not self.rejected


def verify_all(
    proofs: str | os.PathLike[str] | Iterable[Source],
    key: Source,
    trial_srs: bool = False,
    *,
    context: str | None = None,
    commitment: str | None = None,
    watcher: Callable[[str], object] = str,
) -> Verdicts:
    """Check each proof as `verify` does, with the key read once. A rejected proof does not stop the others.

    `proofs` is a folder, or a list of folders and of anything that `verify` takes. A folder stands for its
    .json files. `watcher` is called with each proof's name before it is checked.
    """
    require_extra("ezkl", "ezkl")
    named = dict(_named([proofs] if isinstance(proofs, str | os.PathLike | bytes | dict) else proofs))
    if not named:
        raise BadInput("there are no proofs to verify.", "Give at least one.")
    verdicts = Verdicts(read(key, Key), {}, {})
    for name, proof in named.items():
        watcher(name)
        try:
            verdicts.accepted[name] = verify_with(verdicts.key, proof, trial_srs, context, commitment)
        except (Rejected, BadInput) as error:
            # An unreadable file is that proof's own failure. Wrong usage would be that of every proof.
            if isinstance(error, BadInput) and not isinstance(error.__cause__, OSError):
                raise
            verdicts.rejected[name] = f"{error.message} {error.advice}".rstrip()
    return verdicts


def _named(sources: Iterable[Source]) -> Iterator[tuple[str, Source]]:
    for at, source in enumerate(sources):
        refuse_json_text(source, "proof")
        if not isinstance(source, str | os.PathLike):
            yield str(at), source
        elif Path(source).is_dir():
            yield from ((str(path), path) for path in _proofs_in(Path(source)))
        else:
            yield str(source), source


def _proofs_in(folder: Path) -> list[Path]:
    """List the folder's proofs, with 2.json before 10.json."""
    found = [x for x in folder.glob("*.json") if x.is_file() and not x.name.startswith(".")]
    if not found:
        raise BadInput(
            f"{folder} holds no proofs.", "Name a folder with .json files from `onnxsurgeon prove`."
        )
    return sorted(found, key=lambda x: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), x.name))
