"""JSON whose arrays stand in one binary file beside it, from which they are mapped as they are read."""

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
    """Equal arrays are stored once, so equal values have equal JSON."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._places = file, dict[bytes, int]()

    def stored(self, value: object) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(value, enc_hook=self._reference))

    def _reference(self, array: Array) -> tuple[str, tuple[int, ...], int]:
        array = np.asarray(array, array.dtype.newbyteorder("<"))
        content = array.tobytes()
        if (digest := hashlib.sha256(content).digest()) not in self._places:
            self._places[digest] = self._file.tell()
            self._file.write(content + bytes(-len(content) % ALIGNMENT))
        return array.dtype.str, array.shape, self._places[digest]


class ArrayReader:
    def __init__(self, path: Path) -> None:
        self._bytes = np.memmap(path, np.uint8, "r")

    def loaded(self, content: msgspec.Raw, kind: type[T]) -> T:
        return msgspec.json.decode(content, type=kind, dec_hook=self._array)

    def _array(self, _: type, reference: Any) -> Array:
        kind, shape, start = reference
        return np.frombuffer(self._bytes, kind, math.prod(shape), start).reshape(shape)
