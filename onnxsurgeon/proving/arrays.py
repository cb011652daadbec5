"""JSON whose numpy arrays are stored in one binary file beside it.

In the JSON, an array is its type, its shape and its offset. Reading maps the file, so weights stay on disk
until they are used.
"""

import hashlib
import math
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np

from onnxsurgeon.compiler.ir.program import Array

T = TypeVar("T")
ALIGNMENT = 8


class ArrayWriter:
    """Appends arrays to the binary file. Equal arrays are stored once, so equal values get equal JSON."""

    def __init__(self, file: BinaryIO, alignment: int = ALIGNMENT) -> None:
        self._file = file
        self._alignment = alignment
        self._offsets: dict[bytes, int] = {}  # by the digest of an array's bytes

    def stored(self, value: object) -> msgspec.Raw:
        """Write the value's arrays to the file, and return its JSON."""
        return msgspec.Raw(msgspec.json.encode(value, enc_hook=self._reference))

    def offset_of(self, array: Array) -> int:
        """Write an array to the file unless it is there, and return where it begins."""
        content = np.asarray(array, array.dtype.newbyteorder("<")).tobytes()
        if (digest := hashlib.sha256(content).digest()) not in self._offsets:
            self._offsets[digest] = self._file.tell()
            self._file.write(content + bytes(-len(content) % self._alignment))
        return self._offsets[digest]

    def _reference(self, array: Array) -> tuple[str, tuple[int, ...], int]:
        return array.dtype.newbyteorder("<").str, array.shape, self.offset_of(array)


class ArrayReader:
    """Reads values that an `ArrayWriter` stored."""

    def __init__(self, path: Path) -> None:
        self._bytes = np.memmap(path, np.uint8, "r")

    def loaded(self, content: msgspec.Raw, kind: type[T]) -> T:
        """Parse JSON as the given type. Its arrays are read-only views of the file."""
        return msgspec.json.decode(content, type=kind, dec_hook=self._array)

    def _array(self, _: type, reference: Any) -> Array:
        kind, shape, start = reference
        return np.frombuffer(self._bytes, kind, math.prod(shape), start).reshape(shape)
