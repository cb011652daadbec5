"""The verifier's key, the proof and the opening, as strictly typed JSON. docs/formats.md describes them.

Any of them may be hostile. Parsing bounds every size, refuses unknown fields, and checks that a key is
consistent, so the verifier can index by its numbers. A key's digest covers its encoding: the names and the
order of the stored fields must not change, which is why a template is stored as a "shape". The fields that
version 2 added are not written where they have their defaults, so a key of version 1 keeps its digest.
"""

import functools
import hashlib
import math
import os
from codecs import BOM_UTF8
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Meta

from onnxsurgeon import limits
from onnxsurgeon.encoding import LIMIT
from onnxsurgeon.errors import BadInput, Rejected, byte_text
from onnxsurgeon.ordinals import Array
from onnxsurgeon.proving.ceremony import HEADER_BYTES, POINT_BYTES, PUBLIC_POINTS
from onnxsurgeon.proving.settings import Settings
from onnxsurgeon.reveals import Reveal

FORMAT_VERSION = 2
SRS_BYTES = len(PUBLIC_POINTS)  # an SRS that is cut down to the points that a verifier reads

Count = Annotated[int, Meta(ge=0, le=limits.PUBLIC_ELEMENTS)]
Dims = Annotated[list[Annotated[int, Meta(ge=1, le=limits.PUBLIC_ELEMENTS)]], Meta(max_length=limits.RANK)]
Integer = Annotated[int, Meta(gt=-LIMIT, lt=LIMIT)]
Point = Annotated[bytes, Meta(min_length=POINT_BYTES, max_length=POINT_BYTES)]
Hex = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Word = Annotated[bytes, Meta(min_length=32, max_length=32)]
ElementType = Literal[
    "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
]  # fmt: skip


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON object that allows no unknown field. Nothing would bind one, yet a reader might believe it."""


class Port(Record, frozen=True, omit_defaults=True):
    """A public input or an output of the model, and how its integers are decoded: float = (integer - zero) * scale.

    Fields that have their defaults are not written, so that a new field leaves the digests of earlier keys as
    they are.
    """

    name: str
    type: ElementType
    shape: Dims
    scale_shape: Dims  # the shape of `scale` and `zero`, which are stored flat; it broadcasts to `shape`
    scale: list[float]
    zero: list[Integer]  # the zero points
    labels: list[str] = []  # the names along the last axis, such as classes
    names: list[str] = []  # the strings that its integers stand for
    ordered: bool = False  # an integer is then a float's place in the order of all floats

    def __post_init__(self) -> None:
        fits = all(own in (1, full) for own, full in zip(self.scale_shape[::-1], self.shape[::-1]))
        if not fits or len(self.scale_shape) > len(self.shape) or self.size > limits.PUBLIC_ELEMENTS:
            raise ValueError("a tensor is too large, or its scales do not broadcast to its shape")
        if not len(self.scale) == len(self.zero) == math.prod(self.scale_shape):
            raise ValueError("a tensor has the wrong number of scales or zero points")
        if self.labels and self.shape[-1:] != [len(self.labels)]:
            raise ValueError("a tensor's labels do not fit its last axis")
        can_be_ordered = self.type in ("float32", "float64")
        if (self.names and self.type != "int64") or (self.ordered and not can_be_ordered):
            raise ValueError("a tensor's type cannot hold strings or ordinals, as the key says it does")

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)


class RecordInput(Record, frozen=True, omit_defaults=True):
    """One input of the model, with all that `commit` needs to read it from a data file and to encode it."""

    port: Port
    lane_bits: Annotated[int, Meta(ge=2, le=LIMIT.bit_length())]
    columns: list[str]
    role: str
    limit: Annotated[int, Meta(ge=0, lt=LIMIT)] | None
    shown: Annotated[int, Meta(ge=0, le=1)]
    may_be_missing: bool
    is_batched: bool = False  # whether a last, short batch is padded


class RecordKey(Record, frozen=True):
    """The record that a key's proofs commit to."""

    layout: Word  # a digest of the columns' names and types, which enters each commitment
    inputs: Annotated[list[RecordInput], Meta(min_length=1)]
    answers_last: bool  # whether a text is padded on the left


class Terms(Record, frozen=True, omit_defaults=True):
    """What a key's proofs say, beyond the values that they show."""

    hides_input: bool  # whether any element of the input stays secret
    reveals: list[Reveal] = []  # how each output follows from the model's, unless they are the model's own
    record: RecordKey | None = None
    public_weights: bool = False


class TemplateKey(Record, frozen=True):
    """ezkl's own settings and verifying key, which all parts of one template share. They fix the gates."""

    settings: str
    key: bytes

    def __post_init__(self) -> None:
        self.parsed()

    def parsed(self) -> Settings:
        """Parse the settings. This raises an error if they are not those of a part."""
        return msgspec.json.decode(self.settings, type=Settings)


class Matrix(Record, frozen=True):
    """Where a public matrix lies among a key's weights. Its entries are signed, with their lowest byte first."""

    offset: Annotated[int, Meta(ge=0, le=limits.WEIGHT_BYTES)]
    rows: Annotated[int, Meta(ge=1, le=limits.PUBLIC_ELEMENTS)]
    entry_bytes: Literal[1, 2, 4, 8]


class Challenge(Record, frozen=True):
    """One challenged product: the length of its challenge r, and the matrices that are folded with r."""

    length: Annotated[int, Meta(ge=1, le=limits.CHALLENGE_ELEMENTS)]
    matrices: Annotated[list[Matrix], Meta(max_length=2)]

    @property
    def cells(self) -> int:
        """The number of public values that it takes."""
        return self.length + sum(matrix.rows for matrix in self.matrices)

    def read(self, weights: bytes) -> list[Array]:
        """Return its matrices. Raise ValueError if one does not lie within the weights."""
        return [
            np.frombuffer(weights, f"<i{x.entry_bytes}", x.rows * self.length, x.offset).reshape(x.rows, -1)
            for x in self.matrices
        ]


class PartKey(Record, frozen=True, omit_defaults=True):
    """What the verifier demands of one part's proof, beyond its template's gates."""

    template: Count = msgspec.field(name="shape")
    constants: Annotated[list[Point], Meta(min_length=1)]  # the commitments to its weights and tables
    links: list[Count]  # the link of each further commitment: first those received, then those sent
    zeros: Count  # the number of public values that come first and must be 0
    published: Count  # the number of those that follow, which are elements of the outputs and public inputs
    digests: Count = 0  # the number of those that follow in turn, which are digests of the record
    challenges: list[Challenge] = []  # whose cells come last
    before_challenge: Count = 0  # the number of commitments from which the challenges are drawn

    @property
    def drawn(self) -> int:
        """The number of public values that the verifier computes from the commitments."""
        return sum(challenge.cells for challenge in self.challenges)

    def fits(self, settings: Settings, contexts: int) -> bool:
        """Tell whether the template has the committed columns and the public values that this part lists.

        `contexts` is 1 if the context's hash follows the zeros, and otherwise 0. With fewer columns, the verifier would compare bytes of the proof that are not an input's commitment.
        """
        columns, ((public,),) = len(settings.module_sizes.polycommit), settings.model_instance_shapes
        has_columns = len(self.constants) + len(self.links) <= columns
        if self.challenges:  # Every column but those of the challenge itself must enter its hash.
            has_columns &= sum(settings.module_sizes.polycommit[self.before_challenge :]) == self.drawn
        return has_columns and self.zeros + contexts + self.published + self.digests + self.drawn == public


class Key(Record, frozen=True, omit_defaults=True, dict=True):
    """All that a verifier needs to know about a model. Its digest identifies the model.

    Parsing cannot tell whether the gates and weights are those of any given model. For that, the verifier must
    get the digest from someone whom it trusts.
    """

    format_version: int
    srs: Literal["public", "trial"]
    srs_points: Annotated[bytes, Meta(min_length=SRS_BYTES, max_length=SRS_BYTES)]
    outputs: Annotated[list[Port], Meta(min_length=1)]
    public_inputs: list[Port]
    embeddings_outside: list[str]  # inputs that take embedding rows, which nothing ties to any tokens
    templates: list[TemplateKey] = msgspec.field(name="shapes")
    parts: Annotated[list[PartKey], Meta(min_length=1, max_length=limits.PARTS)]
    # Version 1 lacks the rest. Its proofs have no context, and begin with the very commitments that it lists.
    terms: Terms | None = None
    salt_bases: Annotated[list[Point], Meta(max_length=16)] = []  # those of the free rows; see blinding.py
    weights: bytes = b""  # the public matrices; a file holds them after the JSON and a NUL byte

    def __post_init__(self) -> None:
        if {self.terms is not None, bool(self.salt_bases)} != {self.format_version > 1}:
            raise ValueError("its fields are not those of its version")
        if self.terms is None and any(part.challenges for part in self.parts):
            raise ValueError("it has challenges, which its version lacks")
        has_matrices = any(own.matrices for part in self.parts for own in part.challenges)
        if has_matrices and not (self.terms and self.terms.public_weights):
            raise ValueError("it shows weights, and says that they are secret")
        if any(part.digests for part in self.parts) != bool(self.terms and self.terms.record):
            raise ValueError("its parts do not publish the digests of its record")
        if self.terms and [x.name for x in self.terms.reveals] not in ([], [y.name for y in self.outputs]):
            raise ValueError("its outputs are not what it reveals")
        starts = range(HEADER_BYTES, SRS_BYTES, POINT_BYTES)
        if not all(any(self.srs_points[at : at + POINT_BYTES]) for at in starts):
            raise ValueError("its SRS has the identity for a point, with which any proof would pass")
        if self.srs == "public" and self.srs_points != PUBLIC_POINTS:
            raise Rejected(
                "the key claims to be from the public SRS, but it holds the points of another, "
                "whose maker can forge proofs.",
                "Do not trust this key. Ask for one that `onnxsurgeon setup` made from the public SRS.",
            )
        settings = [template.parsed() for template in self.templates]
        if not all(
            x.template < len(settings) and x.fits(settings[x.template], self.contexts) for x in self.parts
        ):
            raise ValueError("a part does not fit its template")
        elements = sum(port.size for port in self.outputs + self.public_inputs)
        if sum(part.published for part in self.parts) != elements or elements > limits.PUBLIC_ELEMENTS:
            raise ValueError("its parts do not publish its outputs")
        if any(len({x.name for x in ports}) < len(ports) for ports in (self.outputs, self.public_inputs)):
            raise ValueError("two outputs or two inputs have the same name")

    @property
    def contexts(self) -> int:
        """The number of public values in each part that hold the context's hash."""
        return int(self.terms is not None)

    @property
    def content(self) -> bytes:
        """The bytes of its file."""
        return self._json + b"\n" + (b"\0" + self.weights if self.weights else b"")

    @property
    def _json(self) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self, weights=b"") if self.weights else self)

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of the whole key, so it covers the gates, the weights, the scales and the labels."""
        digest = hashlib.sha256(self._json)
        digest.update(self.weights)
        return digest.hexdigest()


class PartProof(Record, frozen=True):
    """One part's public values and halo2 proof. On its own, it is a proof file that `ezkl verify` reads."""

    instances: tuple[list[Hex]]
    proof: list[Annotated[int, Meta(ge=0, le=255)]]


class WeightsProof(Record, frozen=True):
    """Schnorr's proof that the parts commit to the key's constants. Each response has its highest byte first."""

    nonce: Point
    responses: Annotated[list[Word], Meta(min_length=1, max_length=16)]


class Proof(Record, frozen=True, omit_defaults=True):
    """The proofs of all parts, in the order of the key's parts."""

    format_version: int
    model: str  # the key's digest, which only serves to explain a mix-up: nothing binds it
    parts: Annotated[list[PartProof], Meta(max_length=limits.PARTS)]
    # Version 1 lacks the rest.
    context: Annotated[str, Meta(min_length=1, max_length=limits.CONTEXT_CHARACTERS)] | None = None
    weights: WeightsProof | None = None


class Opening(Record, frozen=True):
    """A commitment, which is public, and the secret seed with which its holder can prove things about the record."""

    format_version: int
    commitment: Hex
    seed: Hex


class _Versioned(msgspec.Struct):
    format_version: int


R = TypeVar("R", Key, Proof, Opening)
OPENING_VERSION = 1
NOUNS = {Key: "verifier key", Proof: "proof", Opening: "opening"}
Source = str | os.PathLike[str] | bytes | dict[str, object]


def read(source: Source, kind: type[R]) -> R:
    """Parse a key, a proof or an opening from a path, from the file's bytes, or from its parsed JSON.

    Raise `Rejected` if it is malformed or too large, and `BadInput` if the file cannot be read.
    """
    noun, newest = NOUNS[kind], OPENING_VERSION if kind is Opening else FORMAT_VERSION
    refuse_json_text(source, noun)
    what = f"the {noun}" if isinstance(source, bytes | dict) else str(source)
    try:
        stored = _content(source, kind).removeprefix(BOM_UTF8)
        content, _, weights = stored.partition(b"\0")
        if len(content if kind is Key else stored) > limits.PROOF_BYTES:
            raise Rejected(f"{what} is larger than the limit of {byte_text(limits.PROOF_BYTES)}.")
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if not 1 <= version <= newest:
            if kind is Opening and version <= FORMAT_VERSION:  # It is most likely a proof or a key.
                msgspec.json.decode(content, type=kind)
            message = f"{what} has format version {version}, and this release reads up to {newest}."
            raise Rejected(message, "Upgrade onnxsurgeon.")
        found = msgspec.json.decode(content, type=kind)
        if len(stored) > len(content) and kind is not Key:
            raise ValueError("it has binary data after its JSON")
        whole: Any = _with_weights(found, weights) if isinstance(found, Key) else found
        return cast(R, whole)
    except (msgspec.MsgspecError, RecursionError, ValueError, TypeError) as error:
        advice = "Get the file again."
        raise Rejected(f"{what} is damaged, or is no {noun} of onnxsurgeon's: {error}.", advice) from None


def refuse_json_text(source: Source, noun: str) -> None:
    """Raise `BadInput` if a file's text is given in place of its path. The text is not quoted: it may be secret."""
    if isinstance(source, bytes | dict):
        return
    is_like_json = os.fspath(source).lstrip("\ufeff \t\r\n").startswith("{")
    if is_like_json and not os.path.exists(source):  # noqa: PTH110 (a Path raises for so long a name)
        raise BadInput(
            f"the {noun} is given as JSON text, where the path of its file is expected.",
            "Name the file, or in Python pass `text.encode()` or `json.loads(text)`.",
        )


def _with_weights(key: Key, weights: bytes) -> Key:
    """Attach the weights that follow a key's JSON. Raise ValueError unless they are just its matrices."""
    challenges = [challenge for part in key.parts for challenge in part.challenges]
    spans = [(x.offset, x.rows * own.length * x.entry_bytes) for own in challenges for x in own.matrices]
    if key.weights or len(weights) != max(map(sum, spans), default=0):
        raise ValueError("its public weights are cut short, or have bytes added; parsed JSON never has them")
    if len(weights) > limits.WEIGHT_BYTES or sum(size for _, size in spans) > limits.FOLDED_BYTES:
        raise ValueError("its public weights are past the limit")
    return msgspec.structs.replace(key, weights=weights) if weights else key


def _has_weights(start: bytes) -> bool:
    """Tell whether a file begins as a key that binary data follows. Raise an error if other bytes precede a NUL."""
    end = start.find(b"\0")
    return end >= 0 and bool(msgspec.json.decode(start[:end].removeprefix(BOM_UTF8), type=_Versioned))


def _content(source: Source, kind: type) -> bytes:
    if isinstance(source, bytes | dict):
        return source if isinstance(source, bytes) else msgspec.json.encode(source)
    try:
        with Path(source).open("rb") as file:
            pieces = [file.read(len(BOM_UTF8) + limits.PROOF_BYTES + 1)]
            # A read reserves all that it is asked for, so the weights are not asked for at once.
            left = limits.WEIGHT_BYTES if kind is Key and _has_weights(pieces[0]) else 0
            while piece := file.read(min(left, limits.PROOF_BYTES)):
                pieces.append(piece)
                left -= len(piece)
            return b"".join(pieces)
    except OSError as error:
        raise BadInput(f"cannot read {source}: {error.strerror}.", "Check the path.") from error
