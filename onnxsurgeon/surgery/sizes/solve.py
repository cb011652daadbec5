"""Binds the inputs and folds the graph, learning from the graph what the flags leave open."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx_ir import DataType, Node, Value

from onnxsurgeon.errors import BadInput, CannotFix, SurgeonError, require_known, shape_text
from onnxsurgeon.model.files.load import Source, opset_of, raise_opset
from onnxsurgeon.model.files.protos import true_inputs
from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.evaluate import integers
from onnxsurgeon.model.graph.fold import Folder, Lowering
from onnxsurgeon.model.graph.infer import Conflict
from onnxsurgeon.model.graph.values import (
    Array,
    Shape,
    describe,
    is_constant,
    operands,
    optional,
    shape,
    tensor_value,
)
from onnxsurgeon.options import Options
from onnxsurgeon.report import Size
from onnxsurgeon.surgery.sizes.bind import Binding
from onnxsurgeon.surgery.sizes.conflicts import SHORT_TABLE, demands, explain
from onnxsurgeon.surgery.sizes.open import OpenSizes

FIRST_STAND_IN = 101  # primes from here on stand for open sizes, so that a clash shows which one it is about
TO_THE_END = 2**31 - 1  # a Slice that ends here or later means "all the rest"


class CheckedFolder(Folder):
    """A folder that also finds the clashes of sizes that ONNX's inference misses, and marks tables that are
    too short so that a later clash can be explained.
    """

    def operator(self, node: Node) -> Sequence[Value | None]:
        """Build a node as `Folder` does, with those checks and marks."""
        values = operands(node)
        if node.op_type == "Conv" and demands(node, values):
            raise Conflict(node, "the channels differ")
        built = super().operator(node)
        marks = [
            value.meta[SHORT_TABLE] for value in values if is_constant(value) and SHORT_TABLE in value.meta
        ]
        if node.op_type == "Slice" and is_constant(values[0]):
            axes = integers(given) if (given := optional(node, 3)) is not None else itertools.count()
            for axis, end in zip(axes, integers(values[2])):
                if 8 < (entries := shape(values[0])[axis]) < end < TO_THE_END:  # not a shape vector
                    marks.append((values[0].name, entries, end))
        if marks and built[0] is not None:
            built[0].meta[SHORT_TABLE] = marks[0]
        return built


@dataclass(frozen=True)
class Solution:
    """The static computation, and how its sizes came about."""

    binding: Binding
    inputs: dict[str, Value]  # all of the original's, at their bound shapes
    pinned: dict[str, Array]
    outputs: dict[str, Value]
    folder: Folder


class Solver:
    """Finds a size for every axis of every input, and folds the graph at those sizes."""

    def __init__(self, source: Source, options: Options, pool: Pool, lower: Lowering) -> None:
        require_known("output", options.outputs, source.output_names)
        self.source = source
        self.options = options
        self._pool = pool
        self._lower = lower
        self._model = raise_opset(source.numeric)

    def solve(self, options: Options | None = None, folder_type: type[Folder] = CheckedFolder) -> Solution:
        """Fold the graph again and again, learning one open size from each clash, until it folds.

        Each open size is given a prime as a stand-in, so that a clash shows which size it concerns. Raise
        OpenSizes for a size that neither the flags nor the graph determine.
        """
        options = options or self.options
        solved: dict[str, Size] = {}
        while True:
            binding = Binding(self.source.inputs, options, solved)
            names = dict.fromkeys(axis.name for axis in binding.open_axes)
            stand_ins = dict(zip(names, _primes()))
            try:
                found = self.fold(binding, binding.shapes(stand_ins), folder_type)
            except SurgeonError as error:
                if isinstance(error, Conflict) and (demanded := _demanded(error, stand_ins)):
                    solved[demanded.name] = demanded
                    continue
                if stand_ins and not isinstance(error, BadInput) and not getattr(error, "inputs", None):
                    raise OpenSizes(binding, binding.open_axes) from None
                raise _explained(error, binding, options) from None
            if needed := [axis for axis in binding.open_axes if axis.input in found.folder.names_read]:
                raise OpenSizes(binding, needed)
            if binding.contradicted and not options.resize:
                raise _explained(None, binding, options)
            if stand_ins:  # only inputs that nothing reads are open, and the original still wants them fed
                return replace(
                    found,
                    inputs={**self._inputs(binding.shapes(dict.fromkeys(names, 1))), **_read(found)},
                )
            return found

    def fold(self, binding: Binding, shapes: dict[str, Shape], folder_type: type[Folder]) -> Solution:
        """Fold the graph once, with its inputs at these shapes."""
        op, inputs = Builder(self._pool), self._inputs(shapes)
        pinned = {name: _pinned(inputs[name], numbers) for name, numbers in self.options.pin.items()}
        empty = {
            name: np.zeros(shape(x), x.dtype.numpy())
            for name, x in inputs.items()
            if x.dtype and 0 in shape(x)
        }
        constants = {name: op.const(elements) for name, elements in {**empty, **pinned}.items()}
        folder = folder_type(op, opset_of(self._model), self.source.weights.tensor, self._lower)
        names = self.options.outputs or self.source.output_names
        outputs = {}
        for name, item in zip(
            names, folder.graph(self._model.graph, {**inputs, **constants}, names), strict=True
        ):
            if not isinstance(item, Value):
                raise CannotFix(
                    f"the output {name} is a sequence, not a tensor.", "Leave it out with --outputs."
                )
            outputs[name] = item
        return Solution(binding, inputs, pinned, outputs, folder)

    def _inputs(self, shapes: dict[str, Shape]) -> dict[str, Value]:
        inputs = true_inputs(self.source.numeric.graph)
        return {v.name: tensor_value(_element_type(v), shapes[v.name], v.name) for v in inputs}


def _read(found: Solution) -> dict[str, Value]:
    return {name: value for name, value in found.inputs.items() if name in found.folder.names_read}


def _element_type(value: onnx.ValueInfoProto) -> DataType:
    if value.type.HasField("map_type"):
        raise CannotFix(
            f"the input {value.name} is a map, as for a DictVectorizer, and no target takes one.",
            "Export the steps that follow it, which take a tensor.",
        )
    if value.type.tensor_type.elem_type not in list(DataType):
        raise BadInput(f"the input {value.name} has an unknown element type.", "Export the model again.")
    return DataType(value.type.tensor_type.elem_type)


def _pinned(value: Value, numbers: float | Sequence[float]) -> Array:
    assert value.dtype is not None
    given = np.asarray(numbers).ravel()
    if given.dtype.kind not in "biuf" or np.isnan(given).any():
        raise BadInput(
            f"--pin cannot set {value.name} to {numbers}.", "Give numbers, and for a string its index."
        )
    with np.errstate(all="ignore"):
        typed = given.astype(value.dtype.numpy())
    if given.size not in (1, math.prod(shape(value))):
        raise BadInput(
            f"--pin gives {given.size} values for {value.name}, which is {shape_text(shape(value))}.",
            "Give one value for all of its elements, or one for each.",
        )
    if not value.dtype.is_floating_point() and (typed != given).any():
        raise BadInput(
            f"--pin cannot set {value.name} to {numbers}.", f"Its type is {value.dtype.name.lower()}."
        )
    return np.resize(typed, shape(value))


def _demanded(conflict: Conflict, stand_ins: dict[str, int]) -> Size | None:
    names = {size: name for name, size in stand_ins.items()}
    for demand in demands(conflict.node, conflict.operands):
        name = names.get(shape(demand.value)[demand.axis])
        if name and not is_constant(demand.value) and all(demand.size % prime for prime in names):
            return Size(name, demand.size, f"the graph, at {describe(conflict.node)}")
    return None


def _explained(error: SurgeonError | None, binding: Binding, options: Options) -> SurgeonError:
    cause = explain(error, options) if isinstance(error, Conflict) else error
    if cause is not None and (options.resize or not binding.contradicted):
        return cause
    axis = binding.contradicted[0]
    refusal = f"{axis.input} cannot be {shape_text(options.shape[axis.input])}: "
    message = f"{refusal}the file fixes its axis {axis.index} at {axis.declared}."
    if cause is not None:
        message = (
            cause.message
            if cause.message.startswith(refusal)
            else f"{message} With that shape, {cause.message}"
        )
    return CannotFix(
        message,
        "Leave out --shape, or add --resize to change a length or batch size that the export baked in.",
    )


def _primes() -> "filter[int]":
    return filter(lambda n: all(n % d for d in range(2, math.isqrt(n) + 1)), itertools.count(FIRST_STAND_IN))
