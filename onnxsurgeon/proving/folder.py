"""The circuit folder: everything that `run`, `setup` and `prove` need, with a copy of the original to compare with.

The manifest names every other file by a digest of its content, and holds a digest of itself. That notices
damage and mixed-up files. It is no defence against someone who can write to the folder. docs/formats.md lists
the files.
"""

import functools
import glob
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Raw, Struct

from onnxsurgeon.compiler.constraints.gates import Wiring
from onnxsurgeon.compiler.constraints.layout import Layout
from onnxsurgeon.compiler.ir.operations import Op
from onnxsurgeon.compiler.ir.program import Array, Program, Shape, Tensor
from onnxsurgeon.compiler.ir.verifier import InvalidProgram, verify
from onnxsurgeon.compiler.partition.parts import Recipe
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.data.schema import InputSchema, StoredInputSchema
from onnxsurgeon.model.files.save import sha256
from onnxsurgeon.proving.arrays import ArrayReader
from onnxsurgeon.proving.formats import Port, Terms
from onnxsurgeon.reveals import Reveal
from onnxsurgeon.surgery.checks.tolerance import Tolerance

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
MANIFEST = "circuit.json"
KEY = "verifier.key"
KEYS = "keys"  # the folder for the SRS and the proving keys
NAME_DIGITS = 16  # A file is named by so many hex digits of its SHA-256.


class StoredTensor(Struct, omit_defaults=True):
    """A tensor of the integer program, with its operands as indices into the list of all tensors."""

    op: Op
    operands: list[int]
    shape: Shape
    low: int
    high: int
    origin: str
    data: Array | None = None
    shift: int = 0
    encoding: Encoding | None = None
    is_public: bool = False
    is_challenged: bool = False
    least_bits: int = 0


class StoredTemplate(Struct):
    """The wiring that several parts may share, and how it lies in ezkl's columns."""

    name: str  # the digest of its ONNX file, which is that file's name
    layout: Layout
    wiring: Raw


class StoredPart(Struct):
    """What sets one part apart from the others of its template."""

    template: int = msgspec.field(name="shape")
    constants: Array  # field elements, 32 bytes each
    secrets: list[int]  # the input tensors that enter in this part
    sends: list[int]  # the tensors whose cells fill the links that it sends
    received: list[int]  # the numbers of the links that it receives
    sent: list[int]  # the numbers of the links that it sends
    matrices: list[Array] = []  # the public ones, which its challenged products are about


class Manifest(Struct, forbid_unknown_fields=True):
    """The content of circuit.json. A `Raw` field refers to arrays, so it is parsed with an `ArrayReader`."""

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
    terms: Terms | None = None
    record_tensors: dict[int, int] = {}  # by the bits of their lanes
    recipe: Raw = Raw(b"null")
    model_digest: str = ""  # the SHA-256 of the model's file, as it was given
    flags: list[str] = []  # those of `compile`, without the data
    key_seed: str = ""  # the secret from which the salts of the key's commitments are derived
    digest: str = ""  # the SHA-256 of this file with the digest left empty

    @property
    def files(self) -> set[str]:
        """The names of the files that it refers to."""
        return {self.arrays, *self.original, *(f"{template.name}.onnx" for template in self.templates)}


@dataclass(frozen=True, eq=False)
class CircuitFolder:
    """A circuit folder that `open` has read and checked."""

    path: Path
    manifest: Manifest
    manifest_digest: str  # as the file was when it was opened
    arrays: ArrayReader
    parts: list[StoredPart]
    schema: InputSchema
    program: Program
    tolerance: Tolerance | None  # None in a folder of version 1
    ranges: dict[str, InputRange]

    @classmethod
    def open(cls, path: Path) -> Self:
        """Read the folder, and check every file against its digest. Raise `BadInput` if it is missing or damaged."""
        if not (path / MANIFEST).exists():
            advice = "Make one with `onnxsurgeon compile`."
            raise BadInput(f"{path} is no circuit folder: it has no {MANIFEST}.", advice)
        try:
            digest = sha256(path / MANIFEST)
            manifest = read_manifest(path)
            for name in manifest.files:
                if not sha256(path / name).startswith(name.split(".")[-2]):
                    raise ValueError(f"{name} has changed")
            arrays = ArrayReader(path / manifest.arrays)
            parts = [arrays.loaded(part, StoredPart) for part in manifest.parts]
            schema = InputSchema.of(arrays.loaded(manifest.schema, StoredInputSchema))
            program = read_program(manifest, arrays)
            tolerance: Tolerance | None = arrays.loaded(manifest.tolerance, Tolerance | None)  # type: ignore[arg-type]
            ranges = arrays.loaded(manifest.ranges, dict[str, InputRange])
        except (OSError, ValueError, IndexError, TypeError, InvalidProgram) as error:
            cause = error.cause if isinstance(error, InvalidProgram) else error
            advice = "Run `onnxsurgeon compile` again."
            raise BadInput(f"the circuit in {path} is damaged: {cause}.", advice) from error
        return cls(path.absolute(), manifest, digest, arrays, parts, schema, program, tolerance, ranges)

    @functools.cached_property
    def wirings(self) -> list[Wiring]:
        """The wiring of each template. It is parsed on first use, since `run` does not need it."""
        return [self.arrays.loaded(template.wiring, Wiring) for template in self.manifest.templates]

    @property
    def reveals(self) -> list[Reveal]:
        """What its proofs show in place of the model's outputs, if anything."""
        return self.manifest.terms.reveals if self.manifest.terms else []

    @property
    def recipe(self) -> Recipe | None:
        """How the planner cut the program into parts. A folder of version 1 does not say."""
        return msgspec.json.decode(self.manifest.recipe, type=Recipe | None)

    @property
    def files(self) -> set[Path]:
        """Every file of the folder, which no output of a command may overwrite."""
        named = {self.path / name for name in (MANIFEST, KEY, *self.manifest.files)}
        return named.union((self.path / KEYS).rglob("*"))

    def require_unchanged(self) -> None:
        """Fail if another circuit has been compiled into the folder. Its key would misread this circuit's integers."""
        if not (path := self.path / MANIFEST).exists() or sha256(path) != self.manifest_digest:
            raise BadInput(f"the circuit in {self.path} has changed since it was loaded.", "Load it again.")

    def layouts(self) -> list[Layout]:
        """Return the layout of each part."""
        return [self.manifest.templates[part.template].layout for part in self.parts]


def read_program(manifest: Manifest, arrays: ArrayReader) -> Program:
    """Rebuild the integer program from its stored tensors, and verify it."""
    tensors: list[Tensor] = []
    for x in arrays.loaded(manifest.tensors, list[StoredTensor]):
        operands = tuple(tensors[at] for at in x.operands)
        fields: dict[str, Any] = msgspec.structs.asdict(x) | {"operands": operands}
        tensors.append(Tensor(**fields))
    inputs, outputs = manifest.input_tensors, manifest.output_tensors
    record = {lane_bits: tensors[at] for lane_bits, at in manifest.record_tensors.items()}
    return verify(
        Program(tensors, [tensors[at] for at in inputs], [tensors[at] for at in outputs], record=record)
    )


def name_of(path: Path) -> str:
    """Return the digest by which a file of the folder is named."""
    return sha256(path)[:NAME_DIGITS]


def is_circuit(path: Path) -> bool:
    """Tell a circuit folder, even a damaged one, by two kinds of its files. Other tools write a circuit.json too."""
    name = "[0-9a-f]" * NAME_DIGITS
    kinds = MANIFEST, f"{name}.arrays", f"{name}.onnx"
    return sum(any(glob.iglob(kind, root_dir=path)) for kind in kinds) >= 2  # noqa: PTH207 (never raises)


def set_key_aside(path: Path) -> None:
    """Rename the verifier's key instead of losing it. It may be published, and proofs for it may still be checked."""
    (path / KEY).replace(path / f"{KEY}.{sha256(path / KEY)[:8]}.old")


def sealed(manifest: Manifest) -> Manifest:
    """Return the manifest with its digest, by which any later change to the file is noticed."""
    return msgspec.structs.replace(manifest, digest=hashlib.sha256(msgspec.json.encode(manifest)).hexdigest())


def read_manifest(path: Path) -> Manifest:
    """Read the manifest of the folder at `path`. Raise ValueError if it is damaged."""
    content = (path / MANIFEST).read_bytes()
    version = msgspec.json.decode(content, type=dict[str, Raw]).get("format_version")
    if version is None:
        raise ValueError(f"{MANIFEST} gives no format_version")
    if version not in [Raw(b"%d" % known) for known in READABLE_VERSIONS]:
        advice = "Upgrade onnxsurgeon, or compile it again."
        raise BadInput(f"the circuit in {path} was written by another release.", advice)
    manifest = msgspec.json.decode(content, type=Manifest)
    is_sealed = manifest.format_version > 1 or manifest.digest
    if is_sealed and manifest != sealed(msgspec.structs.replace(manifest, digest="")):
        raise ValueError(f"{MANIFEST} has changed")
    return manifest
