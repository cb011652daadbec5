"""The verifier's key and the proof. Both are untrusted JSON; docs/formats.md describes them."""

import hashlib
import math
import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, Rejected, byte_text
from onnxsurgeon.proving.ceremony import PUBLIC_POINTS
from onnxsurgeon.proving.settings import Settings

FORMAT_VERSION = 1
POINT_BYTES = 64
SRS_BYTES = 4 + 8 * POINT_BYTES  # its logrows, four points, and two of the second group

Count = Annotated[int, Meta(ge=0, le=limits.PUBLIC_ELEMENTS)]
Dims = Annotated[list[Annotated[int, Meta(ge=1, le=limits.PUBLIC_ELEMENTS)]], Meta(max_length=limits.RANK)]
Integer = Annotated[int, Meta(gt=-(2**62), lt=2**62)]
Point = Annotated[bytes, Meta(min_length=POINT_BYTES, max_length=POINT_BYTES)]
ElementType = Literal[
    "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
]  # fmt: skip


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Port(Record, frozen=True, omit_defaults=True):
    """An input or an output of the model. A float in it is (integer - zero) * scale.

    Defaults are not written, so that a new field leaves the digests of earlier keys as they are.
    """

    name: str
    type: ElementType
    shape: Dims
    scale_shape: Dims  # of `scale` and `zero`, which are flat. It broadcasts to `shape`
    scale: list[float]
    zero: list[Integer]
    labels: list[str] = []  # of the last axis
    names: list[str] = []  # the strings that its integers stand for
    ordered: bool = False  # an integer is then a float's place in the order of all floats

    def __post_init__(self) -> None:
        fits = all(own in (1, full) for own, full in zip(self.scale_shape[::-1], self.shape[::-1]))
        if not fits or len(self.scale_shape) > len(self.shape) or self.size > limits.PUBLIC_ELEMENTS:
            raise ValueError("its shapes do not fit")
        if not len(self.scale) == len(self.zero) == math.prod(self.scale_shape):
            raise ValueError("its scales do not fill their shape")
        if self.labels and self.shape[-1:] != [len(self.labels)]:
            raise ValueError("its labels do not fit its last axis")
        if (self.names and self.type != "int64") or (
            self.ordered and self.type not in ("float32", "float64")
        ):
            raise ValueError("its type does not fit its meaning")

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class TemplateKey(Record, frozen=True):
    """ezkl's own settings and verifying key, which all parts of one template share."""

    settings: str
    key: bytes

    def __post_init__(self) -> None:
        self.parsed()

    def parsed(self) -> Settings:
        return msgspec.json.decode(self.settings, type=Settings)


class PartKey(Record, frozen=True):
    template: Count = msgspec.field(name="shape")
    constants: Annotated[list[Point], Meta(min_length=1)]  # the commitments that must open its proof
    links: list[Count]  # those that follow them; one number stands for one commitment in all parts
    zeros: Count  # how many public values come first, which must be 0
    published: Count  # how many elements of the outputs, and then of the public inputs

    def fits(self, settings: Settings) -> bool:
        columns, ((public,),) = len(settings.module_sizes.polycommit), settings.model_instance_shapes
        return len(self.constants) + len(self.links) <= columns and self.zeros + self.published == public


class Key(Record, frozen=True):
    format_version: int
    srs: Literal["public", "trial"]
    srs_points: Annotated[bytes, Meta(min_length=SRS_BYTES, max_length=SRS_BYTES)]
    outputs: Annotated[list[Port], Meta(min_length=1)]
    public_inputs: list[Port]
    embeddings_outside: list[str]  # inputs that take rows, of which nothing shows that they belong to tokens
    templates: list[TemplateKey] = msgspec.field(name="shapes")
    parts: Annotated[list[PartKey], Meta(min_length=1, max_length=limits.PARTS)]

    def __post_init__(self) -> None:
        if not all(any(self.srs_points[at : at + POINT_BYTES]) for at in range(4, SRS_BYTES, POINT_BYTES)):
            raise ValueError("its SRS has the identity for a point, with which any proof would pass")
        if self.srs == "public" and self.srs_points != PUBLIC_POINTS:
            raise Rejected(
                "the key claims to be from the public SRS, but it holds the points of another, "
                "whose maker can forge proofs.",
                "Do not trust this key. Ask for one that `onnxsurgeon setup` made from the public SRS.",
            )
        settings = [template.parsed() for template in self.templates]
        if not all(
            part.template < len(settings) and part.fits(settings[part.template]) for part in self.parts
        ):
            raise ValueError("a part does not fit its template")
        elements = sum(port.size for port in self.outputs + self.public_inputs)
        if sum(part.published for part in self.parts) != elements or elements > limits.PUBLIC_ELEMENTS:
            raise ValueError("its parts do not publish its outputs")
        if any(
            len({port.name for port in ports}) < len(ports) for ports in (self.outputs, self.public_inputs)
        ):
            raise ValueError("a name stands twice")

    @property
    def digest(self) -> str:
        """Of all that it says, so it names the gates, the weights, the scales and the labels."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


class PartProof(Record, frozen=True):
    """On its own, a proof file that ezkl reads."""

    instances: tuple[list[Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]]]
    proof: list[Annotated[int, Meta(ge=0, le=255)]]


class Proof(Record, frozen=True):
    format_version: int
    model: str  # the key's digest. It explains a mix-up, and shows nothing
    parts: Annotated[list[PartProof], Meta(max_length=limits.PARTS)]


class _Versioned(msgspec.Struct):
    format_version: int


R = TypeVar("R", Key, Proof)
Source = str | os.PathLike[str] | bytes | dict[str, object]


def read(source: Source, kind: type[R]) -> R:
    """From a path, the file's content, or that content parsed."""
    noun = "verifier key" if kind is Key else "proof"
    what = f"the {noun}" if isinstance(source, bytes | dict) else str(source)
    try:
        content = _content(source).removeprefix(b"\xef\xbb\xbf")
        if len(content) > limits.PROOF_BYTES:
            raise Rejected(f"{what} is larger than the limit of {byte_text(limits.PROOF_BYTES)}.")
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise Rejected(
                f"{what} has format version {version}, and this release reads {FORMAT_VERSION}.",
                "Upgrade onnxsurgeon.",
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError, TypeError) as error:
        raise Rejected(
            f"{what} is damaged, or is no {noun} of onnxsurgeon's: {error}.", "Get the file again."
        ) from None


def _content(source: Source) -> bytes:
    if isinstance(source, bytes | dict):
        return source if isinstance(source, bytes) else msgspec.json.encode(source)
    try:
        with Path(source).open("rb") as file:
            return file.read(limits.PROOF_BYTES + 4)
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}.", "Check the path.") from error
