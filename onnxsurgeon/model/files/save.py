"""Writes a model one weight at a time."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from onnxsurgeon import limits
from onnxsurgeon.model.files import wire
from onnxsurgeon.model.files.load import Source, has_later_types, raise_opset, without_annotations
from onnxsurgeon.model.files.protos import all_tensors
from onnxsurgeon.model.files.saturation import make_weights_unsigned
from onnxsurgeon.model.files.weights import Weights

PAGE_BYTES = 4096  # external weights start on a page, so that backends can map them


@dataclass(frozen=True)
class SplitModel:
    """A model and, apart from it, the large weights that it reads by name."""

    proto: onnx.ModelProto
    weights: dict[str, ir.TensorProtocol]

    @property
    def nbytes(self) -> int:
        """An upper bound on the size of the model as one file."""
        framing = sum(len(name.encode()) + 128 for name in self.weights)
        return self.proto.ByteSize() + framing + sum(tensor.nbytes for tensor in self.weights.values())

    def skeleton(self) -> onnx.ModelProto:
        """The model with its large float weights turned into inputs. Integers may be indices, and stay."""
        skeleton = _copy(self.proto)
        for name, tensor in self.weights.items():
            if tensor.dtype.is_floating_point():
                declared = onnx.helper.make_tensor_value_info(name, tensor.dtype, tensor.shape.numpy())
                skeleton.graph.input.append(declared)
            else:
                skeleton.graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
        return skeleton


def split(model: onnx.ModelProto, weights: Weights) -> SplitModel:
    """A loaded model, with the large weights of its main graph apart and all others read in."""
    proto = _copy(model)
    apart = [t for t in proto.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL]
    tensors = {stub.name: weights.tensor(stub) for stub in apart}
    for item in [*apart, *(value for value in proto.graph.input if value.name in tensors)]:
        (proto.graph.initializer if isinstance(item, onnx.TensorProto) else proto.graph.input).remove(item)  # type: ignore[arg-type]
    for stub in [t for t in all_tensors(proto.graph) if t.data_location == onnx.TensorProto.EXTERNAL]:
        stub.CopyFrom(onnx.numpy_helper.from_array(weights.tensor(stub).numpy(), stub.name))
    return SplitModel(proto, tensors)


def save(model: SplitModel, path: Path, final_name: str) -> None:
    """Write the model to `path`, which will later be renamed to `final_name`.

    It is one file if it fits, because ezkl reads no external data. Otherwise the weights go into a file
    beside it.
    """
    if model.nbytes <= limits.FILE_BYTES:
        _save_inline(model, path)
        return
    proto = _copy(model.proto)
    pairs = [(proto.graph.initializer.add(), name) for name in model.weights]
    for stub, name in pairs:
        stub.CopyFrom(_stub(name, model.weights[name]))
    _save_external(proto, [(stub, model.weights[name]) for stub, name in pairs], path, final_name)


def save_repaired(source: Source, path: Path) -> None:
    """The original as it was loaded, without its annotations, for when its own file does not run."""
    proto = without_annotations(source.numeric)
    if has_later_types(proto):  # such as Equal on floats at opset 10, which PyTorch writes
        proto = without_annotations(raise_opset(proto))
    make_weights_unsigned(proto.graph)
    stored = [t for t in all_tensors(proto.graph) if t.data_location == onnx.TensorProto.EXTERNAL]
    _save_external(proto, [(stub, source.weights.tensor(stub)) for stub in stored], path, path.name)


def sha256(path: Path) -> str:
    """Return a file's SHA-256 digest in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save_inline(model: SplitModel, path: Path) -> None:
    shell = _copy(model.proto)
    shell.ClearField("graph")
    graph = model.proto.graph.SerializeToString(deterministic=True)
    framed = []
    for name, tensor in model.weights.items():
        head = _stub(name, tensor).SerializeToString() + wire.header(wire.TENSOR_RAW_DATA, tensor.nbytes)
        framed.append((wire.header(wire.GRAPH_INITIALIZER, len(head) + tensor.nbytes) + head, tensor))
    size = len(graph) + sum(len(head) + tensor.nbytes for head, tensor in framed)
    with path.open("wb") as file:
        file.write(shell.SerializeToString(deterministic=True) + wire.header(wire.MODEL_GRAPH, size) + graph)
        for head, tensor in framed:
            file.write(head)
            _write(tensor, file)


def _save_external(
    proto: onnx.ModelProto,
    weights: list[tuple[onnx.TensorProto, ir.TensorProtocol]],
    path: Path,
    final_name: str,
) -> None:
    data = path.with_name("data.part")
    offsets = []
    with data.open("wb") as file:
        for _, tensor in weights:
            file.write(bytes(-file.tell() % PAGE_BYTES))
            offsets.append(file.tell())
            _write(tensor, file)
    # Two files cannot be renamed at once. Named by its content, this one never replaces the data
    # of an earlier result or of the original.
    data = data.rename(path.with_name(f"{final_name}.{sha256(data)[:12]}.data"))
    for (stub, tensor), offset in zip(weights, offsets, strict=True):
        stub.ClearField("external_data")
        stub.MergeFrom(wire.external_reference(data.name, offset, tensor.nbytes))
    path.write_bytes(proto.SerializeToString(deterministic=True))


def _write(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    tensor.tofile(file)  # type: ignore[attr-defined]  # every tensor class has it; the protocol omits it


def _stub(name: str, tensor: ir.TensorProtocol) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, data_type=int(tensor.dtype), dims=tensor.shape.numpy())


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy
