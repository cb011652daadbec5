"""Tensors whose bytes stay in a file until someone needs them."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput

COPY_BYTES = 4 * limits.MIB


class StoredTensor(ir.LazyTensor):
    """A range of a file. It is mapped anew for each reader, so that it holds no memory in between."""

    def __init__(self, path: Path, offset: int, dtype: ir.DataType, shape: tuple[int, ...]) -> None:
        super().__init__(self._map, dtype, ir.Shape(shape))
        self.path = path
        self.offset = offset

    def _map(self) -> ir.TensorProtocol:
        if self.size == 0:
            return ir.Tensor(np.zeros(self.shape.numpy(), self.dtype.numpy()))
        data = np.asarray(np.memmap(self.path, np.uint8, "r", self.offset, self.nbytes))
        if self.dtype.bitwidth < 8:
            return ir.PackedTensor(data, self.dtype, shape=self.shape)
        return ir.Tensor(data.view(self.dtype.numpy()).reshape(self.shape.numpy()), self.dtype)

    def tofile(self, file: BinaryIO) -> None:
        """Copy the tensor's bytes to an open file, a few megabytes at a time."""
        with self.path.open("rb") as source:
            source.seek(self.offset)
            for done in range(0, self.nbytes, COPY_BYTES):
                wanted = min(COPY_BYTES, self.nbytes - done)
                if file.write(source.read(wanted)) != wanted:
                    raise BadInput(f"{self.path} shrank while it was being read.", "Run the command again.")


class Weights:
    """Finds the bytes of one model's tensors, in its own file or in data files beside it."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._files: dict[str, Path] = {}

    @property
    def files(self) -> set[Path]:
        """The files in which weights have been found so far."""
        return set(self._files.values())

    def tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        """Check a tensor and return it. One whose data is external is not read until it is needed."""
        dtype, shape = _declared(proto)
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return self._stored(proto, dtype, shape)
        try:
            elements = onnx.numpy_helper.to_array(proto)
            return ir.tensor(elements) if dtype == ir.DataType.STRING else ir.Tensor(elements, dtype)
        except (ValueError, TypeError) as error:
            raise _damaged(proto, "its data does not fit its shape") from error

    def _stored(self, proto: onnx.TensorProto, dtype: ir.DataType, shape: tuple[int, ...]) -> StoredTensor:
        entries = {entry.key: entry.value for entry in proto.external_data}
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        if dtype == ir.DataType.STRING or not all(n.isdecimal() and len(n) < 20 for n in (offset, length)):
            raise _damaged(proto, "its reference to external data makes no sense")
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._locate(location, proto.name)
        tensor = StoredTensor(self._files[location], int(offset), dtype, shape)
        if int(length) not in (0, tensor.nbytes):
            raise _damaged(proto, f"its shape needs {tensor.nbytes:,} bytes and it has {int(length):,}")
        if (missing := tensor.offset + tensor.nbytes - tensor.path.stat().st_size) > 0:
            raise BadInput(
                f"the data file {location} is {missing:,} bytes too short for the weight {proto.name}.",
                "Download or export it again.",
            )
        return tensor

    def _locate(self, location: str, weight: str) -> Path:
        """Resolve the name of an external data file, and refuse one outside the model's folder.

        Its bytes are copied into a file that people publish, so a model must not be able to name any file
        that it likes.
        """
        folder = self._model_path.parent.resolve()
        if location == self._model_path.name:
            return self._model_path.resolve()
        relative = Path(location.replace("\0", ""))
        path = (folder / relative).resolve()
        climbs = relative.is_absolute() or ".." in relative.parts
        if climbs or not (path.is_relative_to(folder) or path.parent == _hub_blobs(folder)):
            raise BadInput(
                f"the weight {weight} keeps its data at {location}, which leads outside the model's folder.",
                "If you trust the model, copy that data into its folder and refer to it there.",
            )
        if not path.is_file():
            raise BadInput(
                f"the external data file {location}, which holds the weight {weight}, is missing.",
                "Put it in the same folder as the model.",
            )
        return path


def _hub_blobs(folder: Path) -> Path | None:
    """A Hugging Face cache links models--*/snapshots/REVISION/... to models--*/blobs/."""
    for parent in folder.parents:
        if parent.name == "snapshots" and parent.parent.name.startswith("models--"):
            return parent.parent / "blobs"
    return None


def _declared(proto: onnx.TensorProto) -> tuple[ir.DataType, tuple[int, ...]]:
    shape = tuple(proto.dims)
    if proto.data_type not in list(ir.DataType)[1:]:
        raise _damaged(proto, f"its element type, {proto.data_type}, is unknown")
    if len(shape) > limits.RANK or min(shape, default=0) < 0 or math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise _damaged(proto, "its shape is impossible")
    return ir.DataType(proto.data_type), shape


def _damaged(proto: onnx.TensorProto, cause: str) -> BadInput:
    return BadInput(f"the weight {proto.name} is damaged: {cause}.", "Download or export the model again.")
