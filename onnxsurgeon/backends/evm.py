"""ezkl's generator of Solidity. Call these functions in a child process."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LENGTH_BYTES = 8  # ezkl's file begins with the number of its words


def verifier_source(key: bytes, settings: str, srs: bytes, reusable: bool) -> str:
    """Return the source of ezkl's verifier contract for a verifying key.

    ezkl writes the contract, reads it back, and then downloads solc and runs it for an ABI that we do not need.
    To stop it before the download, it is made to write to a named pipe, and to read back a byte that is no
    text.
    """
    import ezkl

    with _files(key, settings, srs) as folder:
        os.mkfifo(pipe := folder / "pipe")
        written: list[str] = []

        def take() -> None:
            written.append(pipe.read_text())
            pipe.write_bytes(b"\xff")

        async def generate() -> None:
            paths = (str(folder / name) for name in ("key", "settings", "pipe", "abi", "srs"))
            await ezkl.create_evm_verifier(*paths, reusable)

        threading.Thread(target=take, daemon=True).start()
        try:
            asyncio.run(generate())
        except RuntimeError as error:
            if not written or "UTF-8" not in str(error):
                raise
    return written[0]


def key_words(key: bytes, settings: str, srs: bytes) -> bytes:
    """Return the verifying key as the words that ezkl's reusable verifier interprets."""
    import ezkl

    with _files(key, settings, srs) as folder:

        async def generate() -> None:
            paths = (str(folder / name) for name in ("key", "settings", "words", "srs"))
            await ezkl.create_evm_vka(*paths, 0)

        asyncio.run(generate())
        return (folder / "words").read_bytes()[LENGTH_BYTES:]


@contextmanager
def _files(key: bytes, settings: str, srs: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"key": key, "settings": settings.encode(), "srs": srs}.items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)
