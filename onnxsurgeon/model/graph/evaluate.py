"""Computes constants: the common operators in numpy, for speed, and the rest in onnxruntime."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx_ir import DataType, Node, Value

from onnxsurgeon import limits
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.infer import Conflict, to_proto, type_proto
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    Array,
    attribute,
    describe,
    dtype,
    is_constant,
    nbytes,
    operands,
    result,
    shape,
    size,
    upstream,
)

IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
}


class OutOfBounds(Conflict):
    """A Gather reads past the end of its table."""

    def __init__(self, node: Node, index: int, entries: int) -> None:
        super().__init__(node, f"it reads entry {index} of {entries}")
        self.index = index
        self.entries = entries


def array(value: Value) -> Array:
    """The elements of a constant."""
    if value.const_value is not None:
        return value.const_value.numpy()
    if not is_computable(value):
        raise CannotFix(
            f"the constant {value.name} takes more than the limit of {limits.COMPUTE_BYTES // limits.MIB} MiB to compute.",
            "Choose smaller sizes.",
        )
    return run(value, {})


def scalar(value: Value | None) -> float | None:
    """The one number in a constant with one element; None for any other value."""
    if value is None or not is_constant(value) or size(value) != 1:
        return None
    return float(array(value).item())


def integers(value: Value) -> list[int]:
    """Return the elements of a constant as a flat list of integers."""
    return [int(number) for number in array(value).ravel()]


def is_computable(value: Value) -> bool:
    """Tell whether computing a deferred constant stays within the limits on memory."""
    sizes = [nbytes(output) for node in upstream([value]) for output in node.outputs]
    return max(sizes, default=0) <= limits.COMPUTE_BYTES and sum(sizes) <= limits.COMPUTE_TOTAL_BYTES


def run(value: Value, given: Mapping[Value, Array]) -> Array:
    """Compute a value from constants and the given ones, holding each step only while it is needed."""
    nodes = list(upstream([value], given.__contains__))
    waiting = Counter(operand for node in nodes for operand in operands(node))
    known = dict(given)
    for node in nodes:
        inputs = [None if x is None else known[x] if x in known else array(x) for x in node.inputs]
        known.update(zip(node.outputs, compute(node, inputs), strict=True))
        for operand in operands(node):
            waiting[operand] -= 1
            if not waiting[operand]:
                known.pop(operand, None)
    return known[value]


def compute(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    """Run one node whose output types and shapes have been inferred."""
    with np.errstate(all="ignore"):  # mask fills overflow on purpose
        computed = _in_numpy(node, inputs)
        if computed is None:
            return _in_onnxruntime(node, inputs)
        return [np.asarray(computed).astype(dtype(result(node)).numpy(), copy=False)]


def moved(node: Node, marks: Mapping[Value, Array], rest: int) -> Array | None:
    """Apply an operator that only moves elements, or a Concat, to arrays that stand in for its operands.

    `marks` holds those arrays, and an operand without one is filled with `rest`. Return None if the
    move depends on a computed value, or is not one that is known here.
    """
    values = operands(node)
    data, parameters = (values, []) if node.op_type == "Concat" else (values[:1], values[1:])
    if not all(map(is_constant, parameters)):
        return None
    given = [marks[x] if x in marks else np.full(shape(x), rest) for x in data]
    found = _in_numpy(node, [*given, *(x and array(x) for x in node.inputs[len(data) :])])
    return None if found is None else np.asarray(found)


def slice_ranges(dims: Sequence[int], parameters: Sequence[Array | None]) -> dict[int, range]:
    """The positions that Slice keeps on each axis that it names."""
    lists: list[list[int]] = [[] if p is None else p.tolist() for p in [*parameters, None, None][:4]]
    starts, ends, axes, steps = lists
    ranges = {}
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * len(starts)):
        start = max(start, -dims[axis])  # going backwards, Python would start before the first position
        ranges[axis % len(dims)] = range(*slice(start, end, step).indices(dims[axis]))
    return ranges


def kept_by_slice(node: Node, dims: Sequence[int]) -> dict[int, range]:
    """Return the positions that a Slice with constant parameters keeps, by axis."""
    return slice_ranges(dims, [None if x is None else array(x) for x in node.inputs[1:]])


def _in_numpy(node: Node, inputs: Sequence[Any]) -> Any:
    x = inputs[0]
    dims = shape(result(node))
    match node.op_type:
        case name if name in IN_NUMPY:
            return IN_NUMPY[name](*inputs)
        case _ if has(node, Trait.RESHAPES):
            return x.reshape(dims)
        case "Cast" if DataType.STRING not in (dtype(operands(node)[0]), dtype(result(node))):
            return x
        case "Div" if x.dtype.kind == "f":
            return x / inputs[1]
        case "Div" if inputs[1].all():
            return (x - np.fmod(x, inputs[1])) // inputs[1]
        case "MatMul":
            return x @ inputs[1]
        case "Concat":
            return np.concatenate(inputs, attribute(node, "axis"))
        case "Transpose":
            return x.transpose(attribute(node, "perm"))
        case "Expand":
            return np.broadcast_to(x, dims)
        case "ConstantOfShape":
            fill = attribute(node, "value")
            return np.broadcast_to(np.float32(0) if fill is None else fill.numpy().reshape(()), dims)
        case "Range":
            return x + np.arange(dims[0]).astype(x.dtype) * inputs[2]
        case "Slice":
            for axis, kept in slice_ranges(x.shape, inputs[1:]).items():
                stop = kept.stop if kept.stop >= 0 else None
                x = x[(slice(None),) * axis + (slice(kept.start, stop, kept.step),)]
            return x
        case "Gather":
            check_indices(node, inputs[1])
            return x.take(inputs[1], attribute(node, "axis", 0))
    return None


def check_indices(node: Node, indices: Array) -> None:
    """Raise OutOfBounds if a Gather's indices leave its axis."""
    entries = shape(operands(node)[0])[attribute(node, "axis", 0)]
    if indices.size and not -entries <= indices.min() <= indices.max() < entries:
        raise OutOfBounds(node, int(indices.max() if indices.max() >= entries else indices.min()), entries)


def _in_onnxruntime(node: Node, inputs: Sequence[Array | None]) -> list[Array]:
    from onnxsurgeon.backends.runtimes import onnxruntime_session

    proto = to_proto(node)
    declared = [
        onnx.helper.make_value_info(name, type_proto(value))
        for name, value in zip(proto.input, node.inputs, strict=True)
        if value is not None
    ]
    graph = onnx.helper.make_graph(
        [proto], "constant", declared, [onnx.ValueInfoProto(name=n) for n in proto.output]
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)], ir_version=8)
    feeds = {
        name: np.array(x, order="C") for name, x in zip(proto.input, inputs, strict=True) if x is not None
    }
    try:
        return list(onnxruntime_session(model.SerializeToString(), threads=1).run(None, feeds))
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise CannotFix(
            f"the constant result of {describe(node)} cannot be computed: {error}",
            "Check the sizes, and that the original runs in onnxruntime.",
        ) from error
