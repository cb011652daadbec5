"""A checksum beside each file under keys/, by which damage is noticed.

It is a CRC, since a proving key has gigabytes and is checked before each proof. It is no defence against someone who
can write to the folder.
"""

import zlib
from pathlib import Path

BLOCK_BYTES = 2**20


def path_of(file: Path) -> Path:
    """Return the path of the file's checksum."""
    return file.with_name(f"{file.name}.crc")


def computed(file: Path) -> bytes:
    """Read the file, and return its checksum as it is stored."""
    checksum = 0
    with file.open("rb") as opened:
        while block := opened.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return b"%08x\n" % checksum


def recorded(file: Path) -> bytes | None:
    """Return the checksum that the file had when it was made. Releases before 0.3.0 recorded none."""
    path = path_of(file)
    return path.read_bytes() if path.exists() else None


def has_changed(file: Path) -> bool:
    """Tell whether the file has a checksum, and no longer matches it."""
    checksum = recorded(file)
    return checksum is not None and checksum != computed(file)
