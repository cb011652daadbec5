"""One node's output types and shapes, by ONNX's own inference."""

import functools
import math
import re
import shlex
from collections.abc import Hashable

import onnx
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon import limits
from onnxsurgeon.errors import CannotFix, shape_text
from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    Shape,
    describe,
    dtype,
    is_constant,
    operands,
    shape,
    size,
    upstream,
)

Spec = tuple[DataType, Shape]

# The inputs whose values decide an output's shape.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "Range": [0, 1, 2],
    "Slice": [1, 2, 3, 4],
    "Pad": [1, 3],
    "Resize": [2, 3],
    "Col2Im": [1, 2],
    "MaxUnpool": [2],
    "DFT": [1, 2],
    "STFT": [1, 3],
    "MelWeightMatrix": [0, 1],
    **{name: [0] for name in ("BlackmanWindow", "HammingWindow", "HannWindow")},
    **{name: [1] for name in ("CenterCropPad", "Expand", "OneHot", "Reshape", "Split", "Squeeze")},
    **{name: [1] for name in ("Tile", "TopK", "Unsqueeze")},
}
# Earlier inference counts a last window that lies wholly in the padding, and no backend computes it.
CORRECTED_AT = {"AveragePool": 22, "LpPool": 22, "MaxPool": 22}


class Conflict(CannotFix):
    """A node's inputs do not fit together."""

    def __init__(self, node: Node, cause: str) -> None:
        self.node = node
        self.operands = operands(node)
        self.cause = cause
        shapes = " and ".join(shape_text(shape(value)) for value in self.operands)
        super().__init__(f"{describe(node)} cannot take inputs of shape {shapes}: {cause}.")


class NeedsConstant(CannotFix):
    """A value decides a shape or a branch. `inputs` are the small integer inputs that would settle it if pinned."""

    def __init__(self, message: str, decider: Value | None) -> None:
        read = [decider, *(x for node in upstream([decider]) for x in operands(node))] if decider else []
        inputs = {str(x.name): x for x in read if x.producer() is None and not is_constant(x)}
        pinnable = all(size(x) <= limits.RANK and not dtype(x).is_floating_point() for x in inputs.values())
        self.inputs = list(inputs) if pinnable else []
        pins = " ".join(f"--pin {shlex.quote(name)}=VALUE" for name in self.inputs)
        cut = "Leave out the outputs that need it with --outputs, or export the model without this step."
        super().__init__(message, f"Make what decides it a constant: {pins}." if pins else cut)


class WrongType(CannotFix):
    """The operator does not take these element types at opset 18."""


def shape_inputs(node: Node) -> dict[int, Value]:
    """Return the operands whose values decide the shape of the result, by position."""
    positions = [1] if has(node, Trait.REDUCES) else SHAPE_INPUTS.get(node.op_type, [])
    return {i: value for i, value in enumerate(node.inputs) if i in positions and value is not None}


def signature(node: Node) -> Hashable:
    """Return a key that is equal for two nodes exactly if they have the same operator, attributes and number
    of outputs.
    """
    attrs = tuple(map(_attribute_key, node.attributes.values()))
    return node.domain, node.op_type, len(node.outputs), attrs


def to_proto(node: Node) -> onnx.NodeProto:
    """The node alone, with inputs x0, x1, ... and outputs y0, y1, ..."""
    inputs = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    return node_proto(node, inputs, [f"y{index}" for index in range(len(node.outputs))])


def node_proto(node: Node, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    """Serialize a node with these names for its inputs and outputs."""
    attrs = [ir.serde.serialize_attribute(attr) for attr in node.attributes.values()]
    return onnx.NodeProto(
        domain=node.domain or None, op_type=node.op_type, input=inputs, output=outputs, attribute=attrs
    )


def type_proto(value: Value) -> onnx.TypeProto:
    """Serialize a value's element type and shape."""
    return _type_proto(dtype(value), shape(value))


class Inference:
    """Infers the types and shapes of a node's outputs. Answers are cached, since a model repeats its layers."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, list[Spec]] = {}

    def __call__(self, node: Node) -> list[Spec]:
        parameters = shape_inputs(node)
        for value in parameters.values():
            if value.const_value is None:
                raise _depends_on_data(node, value)
        specs = tuple(None if value is None else (dtype(value), shape(value)) for value in node.inputs)
        key = signature(node), specs, tuple(parameters.values())  # equal literals are one object
        if key not in self._answers:
            self._answers[key] = _infer(node, parameters)
        return self._answers[key]


def _infer(node: Node, parameters: dict[int, Value]) -> list[Spec]:
    types = {f"x{index}": type_proto(value) for index, value in enumerate(node.inputs) if value is not None}
    data = {
        f"x{index}": onnx.numpy_helper.from_array(value.const_value.numpy())
        for index, value in parameters.items()
        if value.const_value is not None
    }
    proto, schema = to_proto(node), onnx.defs.get_schema(node.op_type, CORRECTED_AT.get(node.op_type, OPSET))
    try:
        if schema.has_type_and_shape_inference_function:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema, proto, {"": onnx.TypeProto(), **types}, data
            )
        else:
            inferred = _infer_through_definition(proto, types)
    except onnx.checker.ValidationError as error:
        raise WrongType(
            f"{describe(node)} is not valid at opset {OPSET}: {_cause(error)}.",
            "Export the model again, in float32 and at that opset.",
        ) from None
    except (onnx.shape_inference.InferenceError, ValueError, IndexError, RuntimeError) as error:
        raise Conflict(node, _cause(error)) from None
    specs = [_spec(node, inferred.get(name)) for name in proto.output]
    if node.op_type == "Reshape" and math.prod(specs[0][1]) != size(operands(node)[0]):
        raise Conflict(node, f"it reshapes to {shape_text(specs[0][1])}")
    return specs


def _infer_through_definition(
    node: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> dict[str, onnx.TypeProto]:
    inputs = [onnx.helper.make_value_info(name, proto) for name, proto in types.items()]
    graph = onnx.helper.make_graph([node], "node", inputs, [])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    return {value.name: value.type for value in inferred.graph.value_info}


def _spec(node: Node, proto: onnx.TypeProto | None) -> Spec:
    tensor = (proto or onnx.TypeProto()).tensor_type
    if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        raise _depends_on_data(node, None)
    dims = tuple(dim.dim_value for dim in tensor.shape.dim)
    if min(dims, default=0) < 0:
        raise Conflict(node, f"its result would have the shape {shape_text(dims)}")
    if math.prod(filter(None, dims)) > limits.TENSOR_ELEMENTS or len(dims) > limits.RANK:
        raise CannotFix(
            f"{describe(node)} makes a tensor of shape {shape_text(dims[: limits.RANK + 1])}; the limit is "
            f"{limits.TENSOR_ELEMENTS:,} elements on {limits.RANK} axes.",
            "Choose smaller sizes.",
        )
    return DataType(tensor.elem_type), dims


def _depends_on_data(node: Node, parameter: Value | None) -> NeedsConstant:
    return NeedsConstant(
        f"the shape of the result of {describe(node)} depends on the data, and a circuit needs a fixed one.",
        parameter,
    )


def _cause(error: Exception) -> str:
    return re.sub(r"\[\w+Error\] ", "", str(error).strip().splitlines()[0]).rstrip(".")


def _attribute_key(attr: ir.Attr) -> Hashable:
    if attr.type == ir.AttributeType.TENSOR:
        return attr.name, attr.value.dtype, attr.value.tobytes()
    return attr.name, repr(attr.value)


@functools.lru_cache(maxsize=4096)
def _type_proto(element_type: DataType, dims: Shape) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(element_type, dims)
