"""`inspect`: what a model is and what `fix` would have to do to it, what a circuit folder holds, or what a key claims."""

from codecs import BOM_UTF8
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from onnxsurgeon import limits
from onnxsurgeon.compiler.ir.printer import listing
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.analysis.unreached import unreached
from onnxsurgeon.model.files.load import Source, load, opset_of
from onnxsurgeon.model.files.protos import all_nodes, declared_shape
from onnxsurgeon.options import Options, StrPath
from onnxsurgeon.proving.claim import claim, sentences
from onnxsurgeon.proving.folder import MANIFEST, CircuitFolder, is_circuit
from onnxsurgeon.proving.formats import Key, Port, read
from onnxsurgeon.report import Tensor
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.guessing import at_guessed_sizes, false_annotations, flags_of
from onnxsurgeon.surgery.obstacles import (
    NO_CURE,
    Obstacle,
    file_obstacles,
    foreign_obstacles,
    graph_obstacles,
)
from onnxsurgeon.surgery.passes import Surgery
from onnxsurgeon.surgery.sizes.bind import declared_axes, symbol_flags, symbolic_sizes
from onnxsurgeon.surgery.sizes.conventions import BATCH
from onnxsurgeon.surgery.target import cost, profile


@dataclass(frozen=True)
class RowProfile:
    """The rows that ezkl is predicted to need for a static model, and where they go."""

    total: int
    logrows: int
    by_operator: dict[str, int]
    by_layer: dict[str, int]


@dataclass
class Inspection:
    """What `inspect` finds in a model."""

    path: str
    opset: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    symbols: dict[str, str]  # each with the flag that binds it
    operators: dict[str, int]
    obstacles: list[Obstacle]
    warnings: list[str]
    false_annotations: list[str] = field(default_factory=list)
    rows: RowProfile | None = None  # for a static model
    command: list[str] | None = None  # None where no sizes were found, or fix would refuse the model
    compile_command: list[str] | None = None  # for ezkl, likewise
    is_ready: bool = False  # nothing is wrong with it, so it needs no fix


@dataclass(frozen=True)
class PartSummary:
    """One part of a circuit. Tensors are given by their numbers in the program's listing."""

    template: str  # parts with the same template share a key
    logrows: int
    slots: int
    secrets: list[int]  # the input tensors that enter in this part
    sends: list[int]  # the tensors that it passes on to later parts
    received: list[int]  # the links that it reads
    sent: list[int]  # the links that carry the tensors it sends


@dataclass(frozen=True)
class CircuitInspection:
    """What `inspect` finds in a circuit folder."""

    path: str
    program: list[str]  # a line for each tensor, and then those for the record and the outputs
    parts: list[PartSummary]
    claim: list[str]
    # The rest is the folder's own word, which `audit` does not take. A folder of an earlier release has none.
    model_digest: str | None  # the SHA-256 of the model's file
    flags: list[str]  # those of `compile`, without the data


@dataclass(frozen=True)
class KeyInspection:
    """What `inspect` finds in a verifier's key. It is the word of the key's maker until an audit confirms it."""

    path: str
    model: str  # the key's digest
    key_version: int
    srs: str
    claim: list[str]
    outputs: list[Tensor]
    public_inputs: list[Tensor]
    classes: dict[str, list[str]]  # the classes or the strings of each output that has some
    record: list[Tensor]  # the inputs that a commitment covers
    record_layout: str | None  # keys with the same one take the same commitments
    parts: int


def inspect(model: StrPath, target: str = EZKL) -> Inspection | CircuitInspection | KeyInspection:
    """Describe a model: what it takes and gives, what stands in the target's way, and the commands to run next.

    Given a circuit folder instead, list its integer program and its parts. Given a verifier's key, say what its
    proofs claim.
    """
    if _is_key(path := Path(model)):
        return _inspect_key(path)
    folder = path.parent if path.name == MANIFEST else path
    return _inspect_circuit(folder) if is_circuit(folder) else _inspect_model(load(path), target)


def _is_key(path: Path) -> bool:
    """Tell a key by a field that no other JSON file has, or by its name if it is damaged."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                is_object = file.peek().removeprefix(BOM_UTF8).lstrip().startswith(b"{")
                return path.suffix == ".key" or (
                    is_object and b'"srs_points"' in file.read(limits.PROOF_BYTES)
                )
    return False


def _inspect_key(path: Path) -> KeyInspection:
    key = read(path, Key)
    record = key.terms.record if key.terms else None
    return KeyInspection(
        path=str(path),
        model=key.digest,
        key_version=key.format_version,
        srs=key.srs,
        claim=claim(key),
        outputs=list(map(_shown, key.outputs)),
        public_inputs=list(map(_shown, key.public_inputs)),
        classes={y.name: y.names or y.labels for y in key.outputs if y.names or y.labels},
        record=[_shown(x.port) for x in record.inputs] if record else [],
        record_layout=record.layout.hex() if record else None,
        parts=len(key.parts),
    )


def _shown(port: Port) -> Tensor:
    return Tensor(port.name, "string" if port.names else port.type, [*port.shape])


def _inspect_circuit(path: Path) -> CircuitInspection:
    folder = CircuitFolder.open(path)
    parts = []
    for part in folder.parts:
        template = folder.manifest.templates[part.template]
        size = template.layout.logrows, template.layout.slots
        parts.append(PartSummary(template.name, *size, part.secrets, part.sends, part.received, part.sent))
    manifest, program = folder.manifest, list(listing(folder.program))
    claimed = sentences(manifest.terms, manifest.public_inputs, [x.input for x in folder.schema.lookups])
    return CircuitInspection(
        str(path), program, parts, claimed, manifest.model_digest or None, manifest.flags
    )


def _inspect_model(source: Source, target: str) -> Inspection:
    graph = source.model.graph
    inspection = Inspection(
        path=str(source.path),
        opset=opset_of(source.model),
        inputs=[_declared(value) for value in source.inputs],
        outputs=[_declared(value) for value in graph.output],
        symbols=_symbols(source),
        operators=dict(
            Counter(f"{n.domain}.{n.op_type}".lstrip(".") for n in all_nodes(graph.node)).most_common()
        ),
        obstacles=file_obstacles(source, target),
        warnings=unreached(source),
    )
    try:
        surgery = at_guessed_sizes(source, Options(target=target))
        inspection.warnings += surgery.model.warnings
        inspection.false_annotations = false_annotations(surgery)
        inspection.obstacles += graph_obstacles(surgery)
    except CannotFix as error:
        inspection.obstacles += [
            *foreign_obstacles(source, target),
            Obstacle(error.message, "", 1, error.advice),
        ]
        return inspection
    if not symbolic_sizes(source.inputs) and target == EZKL:
        static = surgery.model.graph
        by_operator, by_layer = profile.rows_by_operator(static).most_common(), profile.rows_by_layer(static)
        inspection.rows = RowProfile(
            cost.total_rows(static), cost.logrows(static), dict(by_operator), dict(by_layer)
        )
    if all(obstacle.cure != NO_CURE for obstacle in inspection.obstacles):
        path = f"./{source.path}" if str(source.path).startswith("-") else str(source.path)
        inspection.command = ["onnxsurgeon", "fix", path, *flags_of(surgery.options)]
        inspection.is_ready = not inspection.obstacles and not inspection.false_annotations
        if target == EZKL:
            data = _data_flags(surgery, Path(path))
            inspection.compile_command = [
                "onnxsurgeon",
                "compile",
                *inspection.command[2:],
                "-o",
                "circuit",
                *data,
            ]
    return inspection


def _data_flags(surgery: Surgery, model: Path) -> list[str]:
    if surgery.model.label_map is not None:
        return ["--data", "train.csv"]
    takes_tokens = any(x.role is Role.TOKENS for x in surgery.model.original_inputs)
    if takes_tokens and (tokenizer := model.with_name("tokenizer.json")).exists():
        return ["--data", "texts.txt", "--tokenizer", str(tokenizer)]
    return ["--data", "samples.npz"]


def _declared(value: onnx.ValueInfoProto) -> Tensor:
    if (kind := value.type.WhichOneof("value")) not in (None, "tensor_type"):
        return Tensor(value.name, str(kind).removesuffix("_type"), ["..."])
    code, dims = value.type.tensor_type.elem_type, declared_shape(value)
    element_type = (
        onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else "?"
    )
    return Tensor(
        value.name, element_type, ["..."] if dims is None else ["?" if dim is None else dim for dim in dims]
    )


def _symbols(source: Source) -> dict[str, str]:
    axes = declared_axes(source.inputs)
    unnamed = {
        axis.name: BATCH if axis.index == 0 else f"--shape {axis.input}=..."
        for axis in axes
        if axis.declared is None
    }
    return {**{symbol: flag or f"--dim {symbol}=N" for symbol, flag in symbol_flags(axes).items()}, **unnamed}
