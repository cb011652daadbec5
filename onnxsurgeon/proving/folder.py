"""The circuit folder: everything that `run`, `setup` and `prove` need, with a copy of the original to compare with."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from onnxsurgeon.compiler.constraints.gates import Wiring
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.ir.operations import Op
from onnxsurgeon.compiler.ir.program import Array, Program, Shape, Tensor
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.data.schema import InputSchema, StoredInputSchema
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.proving.arrays import ArrayReader
from onnxsurgeon.proving.formats import Port
from onnxsurgeon.surgery.checks.tolerance import Tolerance

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
MANIFEST, KEY, KEYS = "circuit.json", "verifier.key", "keys"
AGAIN = "Run `onnxsurgeon compile` again."


class StoredTensor(Struct, omit_defaults=True):
    op: Op
    operands: list[int]
    shape: Shape
    low: int
    high: int
    origin: str
    data: Array | None = None
    shift: int = 0
    encoding: Encoding | None = None


class StoredTemplate(Struct):
    name: str  # of its ONNX file
    layout: Layout
    wiring: Raw


class StoredPart(Struct):
    template: int = msgspec.field(name="shape")
    constants: Array  # field elements, 32 bytes each
    secrets: list[int]  # tensors
    sends: list[int]
    received: list[int]  # links
    sent: list[int]


class Manifest(Struct, forbid_unknown_fields=True):
    format_version: int
    arrays: str  # the file's name, which is its digest
    outputs: list[Port]
    public_inputs: list[Port]
    salts: int
    schema: Raw = msgspec.field(name="intake")
    tensors: Raw
    input_tensors: list[int]
    output_tensors: list[int]
    templates: list[StoredTemplate] = msgspec.field(name="shapes")
    parts: list[Raw]
    # Version 1 lacks the rest.
    original: list[str] = []  # the original model's file, and that of its weights if they are apart
    tolerance: Raw = Raw(b"null")
    ranges: Raw = Raw(b"{}")
    digest: str = ""  # of this file, with the digest itself left empty

    @property
    def files(self) -> set[str]:
        return {self.arrays, *self.original, *(f"{template.name}.onnx" for template in self.templates)}


class CircuitFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            self._digest, self.manifest = sha256(path / MANIFEST), read_manifest(path)
            for name in self.manifest.files:
                if not sha256(path / name).startswith(name.split(".")[-2]):
                    raise ValueError(f"{name} has changed")
            self._arrays = ArrayReader(path / self.manifest.arrays)
            self.parts = [self._arrays.loaded(part, StoredPart) for part in self.manifest.parts]
            self.schema = InputSchema.of(self._arrays.loaded(self.manifest.schema, StoredInputSchema))
            self.program = read_program(self.manifest, self._arrays)
            self.tolerance: Tolerance | None = self._arrays.loaded(self.manifest.tolerance, Tolerance | None)  # type: ignore[arg-type]
            self.ranges = self._arrays.loaded(self.manifest.ranges, dict[str, InputRange])
        except (OSError, ValueError, IndexError, TypeError) as error:
            if not (path / MANIFEST).exists():
                raise BadInput(
                    f"{path} is no circuit folder.", "Make one with `onnxsurgeon compile`."
                ) from error
            raise BadInput(f"the circuit in {path} is damaged: {error}.", AGAIN) from error

    @functools.cached_property
    def wirings(self) -> list[Wiring]:
        return [self._arrays.loaded(template.wiring, Wiring) for template in self.manifest.templates]

    @property
    def files(self) -> set[Path]:
        return {self.path / name for name in (MANIFEST, KEY, *self.manifest.files)}.union(
            (self.path / KEYS).rglob("*")
        )

    def require_unchanged(self) -> None:
        """Another circuit's key would put other scales on this one's integers."""
        if not (path := self.path / MANIFEST).exists() or sha256(path) != self._digest:
            raise BadInput(f"the circuit in {self.path} has changed since it was loaded.", "Load it again.")

    def layouts(self) -> list[Layout]:
        return [self.manifest.templates[part.template].layout for part in self.parts]


def read_program(manifest: Manifest, arrays: ArrayReader) -> Program:
    tensors: list[Tensor] = []
    for x in arrays.loaded(manifest.tensors, list[StoredTensor]):
        fields: dict[str, Any] = msgspec.structs.asdict(x) | {
            "operands": tuple(tensors[at] for at in x.operands)
        }
        tensors.append(Tensor(**fields))
    inputs, outputs = manifest.input_tensors, manifest.output_tensors
    return Program(tensors, [tensors[at] for at in inputs], [tensors[at] for at in outputs])


def set_key_aside(path: Path) -> None:
    """It may have been published, and one from a trial SRS cannot be made again."""
    (path / KEY).replace(path / f"{KEY}.{sha256(path / KEY)[:8]}.old")


def sealed(manifest: Manifest) -> Manifest:
    """With its digest, by which any later change to the file is noticed."""
    return msgspec.structs.replace(manifest, digest=hashlib.sha256(msgspec.json.encode(manifest)).hexdigest())


def read_manifest(path: Path) -> Manifest:
    """Raises ValueError if the file is damaged."""
    content = (path / MANIFEST).read_bytes()
    version = msgspec.json.decode(content, type=dict[str, Raw]).get("format_version")
    if version not in [Raw(b"%d" % known) for known in READABLE_VERSIONS]:
        raise BadInput(
            f"the circuit in {path} was written by another release.",
            "Upgrade onnxsurgeon, or compile it again.",
        )
    manifest = msgspec.json.decode(content, type=Manifest)
    is_sealed = manifest.format_version > 1 or manifest.digest
    if is_sealed and manifest != sealed(msgspec.structs.replace(manifest, digest="")):
        raise ValueError(f"{MANIFEST} has changed")
    return manifest
