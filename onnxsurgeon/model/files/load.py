"""From a path to a checked, sorted model whose large weights are still on disk."""

import functools
import mmap
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.model.files import old_resize, wire
from onnxsurgeon.model.files.classical import ML
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.protos import all_graphs, all_nodes, all_tensors, true_inputs
from onnxsurgeon.model.files.spelling import correct_spelling
from onnxsurgeon.model.files.strings import in_numbers
from onnxsurgeon.model.files.structure import EXPORT_AGAIN, check_and_sort, check_size, check_text
from onnxsurgeon.model.files.weights import Weights
from onnxsurgeon.options import StrPath

OPSET = 18  # the one that rules know, and that results have
EXPORT_FIRST = "Export it to ONNX first, for example with `optimum-cli export onnx`."


@dataclass(frozen=True)
class Source:
    """A model as its file has it, apart from the repairs that are listed."""

    path: Path
    model: onnx.ModelProto
    weights: Weights
    repairs: list[str]

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """The model's inputs, without any weights that are listed among them."""
        return true_inputs(self.model.graph)

    @functools.cached_property
    def is_classical(self) -> bool:
        """Whether it has operators of ai.onnx.ml, as exports of scikit-learn and its kin do."""
        return any(node.domain == ML for node in self.model.graph.node)

    @property
    def numeric(self) -> onnx.ModelProto:
        """The model without strings and maps."""
        return self._in_numbers[0]

    @property
    def label_map(self) -> LabelMap | None:
        """How strings, classes and missing values are encoded.

        It is None unless the model is classical or was made from one.
        """
        return self._in_numbers[1]

    @property
    def has_strings_or_maps(self) -> bool:
        """Whether an input or output holds strings or maps, which `numeric` replaces by tensors of numbers."""
        before, after = ([*graph.input, *graph.output] for graph in (self.model.graph, self.numeric.graph))
        return before != after

    @functools.cached_property
    def _in_numbers(self) -> tuple[onnx.ModelProto, LabelMap | None]:
        return in_numbers(self.model) if self.is_classical else (self.model, LabelMap.stored_in(self.model))

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, in order."""
        return [value.name for value in self.model.graph.output]

    @property
    def data_files(self) -> set[Path]:
        """The external files that hold weights."""
        return self.weights.files - {self.path.resolve()}

    @property
    def files(self) -> set[Path]:
        """The model's own file and its external data files."""
        return {self.path, *self.data_files}

    @property
    def node_count(self) -> int:
        """The number of nodes, including those in subgraphs."""
        return sum(1 for _ in all_nodes(self.model.graph.node))


def load(path: Path) -> Source:
    """Read and check a model, inline its functions and sort its nodes. Large weights stay on disk."""
    try:
        path = find_model(path)
        model = _parse(path)
        check_text(model)
        check_size(model)
        if model.functions:
            model = _inline(model)
        check_and_sort(model.graph)
        weights = Weights(path)
        for tensor in all_tensors(model.graph):
            weights.tensor(tensor)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}.", "Check the path.") from error
    return Source(path, model, weights, correct_spelling(model.graph))


def path_of(model: StrPath | onnx.ModelProto, scratch: Path) -> Path:
    """Return the model's path. A model in memory is first written to the scratch folder."""
    if not isinstance(model, onnx.ModelProto):
        return Path(model)
    (path := scratch / "original.onnx").write_bytes(model.SerializeToString())
    return path


def find_model(path: Path) -> Path:
    """Return the path itself, or for a folder the one ONNX file in it."""
    if not path.is_dir():
        return path
    found = sorted(path.glob("*.onnx")) or sorted(path.glob("*/*.onnx"))
    if len(found) == 1:
        return found[0]
    if not found:
        raise BadInput(f"the folder {path} holds no ONNX file.", EXPORT_FIRST)
    names = listed((str(file.relative_to(path)) for file in found), 20)
    raise BadInput(f"the folder {path} holds {len(found)} ONNX files: {names}.", "Name one of them.")


def opset_of(model: onnx.ModelProto) -> int:
    """Return the version of the standard operators that the model uses."""
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OPSET)


def without_annotations(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that claims no shapes but its inputs'. Stale ones stop ONNX's tools and onnxruntime."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.input[:]  # a weight that is listed here may be listed with another shape
    copy.graph.input.extend(true_inputs(model.graph))
    copy.ir_version = max(copy.ir_version, 4)  # older ones want every weight among the inputs
    for graph in all_graphs(copy.graph):
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return copy


def raise_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model at opset 18 or later. Its annotations mean nothing afterwards."""
    opset = opset_of(model)
    if opset >= OPSET:
        return model
    if opset < 9 and any(node.op_type == "Scan" for node in all_nodes(model.graph.node)):
        raise CannotFix(
            "ONNX's converter loses the batch axis of a Scan at opset 8.",
            f"Export it again at opset {OPSET}.",
        )
    skeleton = without_annotations(model)
    # The converter refuses what it has no schema for, and onnxruntime puts some of its own operators
    # into the standard domain.
    foreign = [node for node in all_nodes(skeleton.graph.node) if not node.domain]
    for node in foreign:
        if not onnx.defs.has(node.op_type, opset):
            node.domain = "foreign"
    skeleton.opset_import.add(domain="foreign", version=1)
    old_resize.mark(skeleton.graph, opset)
    try:
        raised = onnx.version_converter.convert_version(skeleton, OPSET)
    except (
        RuntimeError,
        ValueError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise CannotFix(
            f"ONNX cannot raise this model from opset {opset} to {OPSET}: {cause}",
            f"Export it again at opset {OPSET}.",
        ) from error
    for node in all_nodes(raised.graph.node):
        if node.domain == "foreign":
            node.domain = ""
    old_resize.restore(raised.graph)
    return raised


def has_later_types(model: onnx.ModelProto) -> bool:
    """Whether an operator is given an element type that the file's opset does not allow it."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return "has unsupported type" in str(error)
    return False


def _parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size == 0 or not path.is_file():
        raise BadInput(f"{path} is empty.", "Download or export the model again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        _refuse_other_formats(path, data[:64])
        try:
            model = onnx.ModelProto.FromString(wire.without_weights(data, path.name))
        except wire.TooManyFields as error:
            raise BadInput(
                f"a part of {path} has more than the limit of {wire.MAX_FIELDS:,} entries.",
                "Export a part of the model.",
            ) from error
        except (wire.Malformed, DecodeError) as error:
            cause = f" ({error})" if isinstance(error, wire.Malformed) else ""
            raise BadInput(
                f"{path} is truncated or is not an ONNX model{cause}.", "Download or export the model again."
            ) from error
    if not model.graph.output:
        raise BadInput(f"{path} is not an ONNX model: it has no graph with outputs.", EXPORT_FIRST)
    if not model.opset_import:
        raise BadInput(f"{path} is truncated: it names no opset.", "Download or export the model again.")
    if model.graph.sparse_initializer:
        raise CannotFix(f"{path} has sparse weights, which no target reads.", "Export it with dense ones.")
    for value in true_inputs(model.graph):
        if len(value.type.tensor_type.shape.dim) > limits.RANK:
            raise BadInput(f"the input {value.name} has more than {limits.RANK} axes.", EXPORT_AGAIN)
    return model


def _refuse_other_formats(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise BadInput(f"{path} is a Git LFS pointer, not the model itself.", "Run `git lfs pull`.")
    if start[5:9] == b"\0\0\0{":
        raise BadInput(f"{path} is a safetensors file: weights without a graph.", EXPORT_FIRST)
    if start.startswith((b"PK\3\4", b"\x80\x02", b"\x80\x04")):
        raise BadInput(f"{path} is a PyTorch checkpoint or another archive, not an ONNX model.", EXPORT_FIRST)


def _inline(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        inlined = onnx.inliner.inline_local_functions(model, convert_version=True)
    except (
        RuntimeError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise BadInput(f"the model's functions cannot be inlined: {error}", EXPORT_AGAIN) from error
    return inlined
