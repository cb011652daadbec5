"""ezkl's verifier, on the parts of one proof. Call it in a child process, since a malformed key can make ezkl panic."""

import tempfile
from collections.abc import Iterable
from pathlib import Path


def first_rejected(srs: bytes, parts: Iterable[tuple[str, bytes, bytes]]) -> tuple[int, str] | None:
    """Return the number of the first part that ezkl does not verify and ezkl's reason, or None if it verifies all.

    Each part is given as its settings, its verifying key and its proof file.
    """
    import ezkl

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("proof", "settings", "key", "srs")]
        for number, (settings, key, proof) in enumerate(parts):
            for path, content in zip(paths, (proof, settings.encode(), key, srs)):
                path.write_bytes(content)
            try:
                if ezkl.verify(*map(str, paths), True) is not True:
                    return number, "it returned False"
            except RuntimeError as error:
                return number, str(error)
    return None
