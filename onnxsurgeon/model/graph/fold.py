"""One walk from a file's graph to a static one at opset 18.

Every node goes through the builder, which knows its shape and folds it if it is constant. `Shape`
of a static tensor is constant, so shape arithmetic of any depth falls as the walk passes it.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput, CannotFix, nearest
from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.files.protos import label, needed_nodes
from onnxsurgeon.model.files.spelling import standard_operators
from onnxsurgeon.model.graph import control
from onnxsurgeon.model.graph.builder import Builder, detach
from onnxsurgeon.model.graph.control import Item
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.infer import Conflict, WrongType
from onnxsurgeon.model.graph.opset import attributes_at_18, definition, has_changed
from onnxsurgeon.model.graph.signals import transform_at_18
from onnxsurgeon.model.graph.values import (
    attribute,
    describe,
    dtype,
    is_constant,
    is_float,
    operands,
    rank,
    shape,
    size,
)

Scope = MutableMapping[str, Item]
Lowering = Callable[[Node, Builder], Sequence[Value | None] | None]
# Rules meet a QuantizeLinear before its readers, and must see by then that these dequantize it.
LOWERED_AT_ONCE = ("QLinearConv", "QLinearMatMul")
CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


class Folder:
    """Translates a file's nodes into static ones, folding constants and unrolling control flow as it goes."""

    def __init__(
        self,
        op: Builder,
        opset: int,
        read_tensor: Callable[[onnx.TensorProto], ir.TensorProtocol] = ir.serde.deserialize_tensor,
        lower: Lowering = lambda node, op: None,
    ) -> None:
        self.op = op
        self.opset = opset
        self._read_tensor = read_tensor
        self._lower = lower
        self.names_read: set[str] = set()
        self.values: Mapping[str, Item] = {}
        self._steps = 0

    def graph(self, graph: onnx.GraphProto, outer: Mapping[str, Item], outputs: Sequence[str]) -> list[Item]:
        """Build the nodes that the named outputs need, and return those outputs.

        `outer` holds the inputs and any enclosing scope.
        """
        weights: dict[str, Item] = {
            t.name: self.op.literal(self._read_tensor(t), t.name) for t in graph.initializer
        }
        scope = ChainMap(weights, dict(outer) if not isinstance(outer, ChainMap) else outer)
        self.walk(needed_nodes(graph, outputs), scope, rename=True)
        self.names_read.update(outputs)
        self.values = scope  # the outermost graph ends last
        return [scope[name] for name in outputs]

    def walk(self, nodes: Iterable[onnx.NodeProto], scope: Scope, rename: bool) -> None:
        """Build these nodes in order, and enter their outputs into the scope.

        With `rename`, new nodes take the file's names.
        """
        for proto in nodes:
            if rename:
                self.op.name = label(proto)
            self._count_step()
            self.names_read.update(proto.input)
            inputs = [scope[name] if name else None for name in proto.input]
            for name, item in zip(proto.output, self._outputs(proto, inputs, scope)):
                if name and item is not None:
                    scope[name] = item
                    if (
                        rename
                        and isinstance(item, Value)
                        and item.name == self.op.name
                        and item not in inputs
                    ):
                        item.name = name
            if missing := [name for name in proto.output if name and name not in scope]:
                raise CannotFix(
                    f"{label(proto)} ({proto.op_type}) has an output, {missing[0]}, that cannot be computed.",
                    "Export the model without it.",
                )

    def operator(self, node: Node) -> Sequence[Value | None]:
        """Build a node of the file's opset out of nodes at opset 18."""
        values = operands(node)
        failure = None
        if (
            node.op_type == "CastLike" and len(values) == 2
        ):  # this and EyeLike read only an input's type and shape
            return [self.op.cast(*values)]
        if (selected := _selected_by_constant(node, self.op)) is not None:
            return [selected]
        if (transform := transform_at_18(node, self.op, self.opset)) is not None:
            return [transform]
        if _is_floored_float_mod(node, self.opset):
            return [_floored_remainder(self.op, *values)]
        if _is_narrow_product(node):  # exporters of decision trees write it, and no opset has it
            wide = [self.op.cast(x, DataType.INT32) for x in values]
            return [self.op.cast(self.op.MatMul(*wide), values[0])]
        if node.op_type == "EyeLike" and values:
            node.replace_input_with(0, self.op.expand(self.op.const(0, like=values[0]), shape(values[0])))
        for index, value in enumerate(
            values if node.op_type == "Range" else []
        ):  # backends take vectors of one too
            node.replace_input_with(index, self.op.reshape(value, []))
        if node.op_type in LOWERED_AT_ONCE and (lowered := self._lower(node, self.op)):
            return lowered
        if (attrs := attributes_at_18(node, self.opset)) is not None:
            try:
                return self.op.emit(node.op_type, node.inputs, attrs, len(node.outputs))
            except (WrongType, Conflict) as error:
                if not has_changed(node.op_type, self.opset):
                    raise
                failure = error
        lowered = self._lower(node, self.op) or expand_definition(node, self.op, self.opset, self._lower)
        if lowered is None:
            raise failure or _unknown(node)
        return lowered

    def _outputs(
        self, proto: onnx.NodeProto, inputs: list[Item | None], scope: Scope
    ) -> Sequence[Item | None]:
        if proto.op_type == "Constant" and not proto.domain:
            return [self._constant(proto)]
        if not proto.domain and control.handles(proto, inputs):

            def run(body: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
                self._count_step()
                name = self.op.name
                bound = {v.name: item for v, item in zip(body.input, arguments)}
                results = self.graph(body, ChainMap(bound, scope), [value.name for value in body.output])
                self.op.name = name
                return results

            return control.unroll(proto, inputs, self.op, run)
        tensors = [item for item in inputs if not isinstance(item, list)]
        if len(tensors) != len(inputs):
            raise CannotFix(
                f"{label(proto)} ({proto.op_type}) cannot take a sequence.", "Export the model without it."
            )
        outputs = max((index + 1 for index, name in enumerate(proto.output) if name), default=1)
        attrs = [self._attribute(attr) for attr in proto.attribute]
        node = Node(
            proto.domain,
            proto.op_type,
            tensors,
            attrs,
            num_outputs=outputs,
            name=self.op.name,
            version=self.opset,
        )
        built = self.operator(node)
        detach(node)
        return built

    def _attribute(self, attr: onnx.AttributeProto) -> ir.Attr:
        if attr.HasField("t"):
            return ir.AttrTensor(attr.name, self._read_tensor(attr.t))
        try:
            onnx.checker.check_attribute(attr)
            return ir.serde.deserialize_attribute(attr)
        except (onnx.checker.ValidationError, ir.serde.SerdeError, ValueError) as error:
            raise BadInput(
                f"{self.op.name} has a damaged attribute, {attr.name}.", "Export the model again."
            ) from error

    def _constant(self, proto: onnx.NodeProto) -> Value:
        for attr in proto.attribute:
            if attr.name == "value":
                return self.op.literal(self._read_tensor(attr.t))
            if attr.name in CONSTANT_TYPES:
                elements: Any = onnx.helper.get_attribute_value(attr)
                return self.op.const(np.array(elements, CONSTANT_TYPES[attr.name]))
        raise CannotFix(
            f"{label(proto)} (Constant) is not a dense tensor of numbers.", "Export the model without it."
        )

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > limits.NODES:
            raise CannotFix(
                f"with its loops unrolled, the model passes the limit of {limits.NODES:,} nodes at {self.op.name}.",
                "Choose smaller sizes.",
            )


def expand_definition(
    node: Node, op: Builder, opset: int = OPSET, lower: Lowering = lambda node, op: None
) -> list[Value | None] | None:
    """Build the function body by which ONNX defines the node, and return its outputs, or None if it has no
    such definition.
    """
    body = definition(node, opset)
    if body is None:
        return None
    absent = set(body.input) - {name for name, value in zip(body.input, node.inputs) if value is not None}
    for inner in body.node:
        inner.input[:] = ["" if name in absent else name for name in inner.input]
    scope: Scope = {name: value for name, value in zip(body.input, node.inputs) if value is not None}
    body_opset = max(OPSET, *(entry.version for entry in body.opset_import if not entry.domain))
    Folder(op, body_opset, lower=lower).walk(body.node, scope, rename=False)
    return [item if isinstance(item := scope.get(name), Value) else None for name in body.output]


def _is_narrow_product(node: Node) -> bool:
    types = [dtype(x) for x in operands(node)]
    is_product = node.op_type == "MatMul" and not node.domain and len(types) == 2
    return is_product and types[0] == types[1] and types[0].is_integer() and types[0].bitwidth in (8, 16)


def _is_floored_float_mod(node: Node, opset: int) -> bool:
    """Tell whether the node is a Mod of floats with fmod = 0, which opset 18 allows only for integers."""
    values = operands(node)
    if node.domain or node.op_type != "Mod" or len(values) != 2 or attribute(node, "fmod", 0):
        return False
    return has_changed("Mod", opset) and is_float(values[0])


def _floored_remainder(op: Builder, x: Value, divisor: Value) -> Value:
    """Build the remainder that has the divisor's sign from the one that has the dividend's."""
    rest = op.Mod(x, divisor, fmod=1)
    has_wrong_sign = op.Or(
        op.And(op.Less(rest, 0), op.Greater(divisor, 0)), op.And(op.Greater(rest, 0), op.Less(divisor, 0))
    )
    return op.Where(has_wrong_sign, op.Add(rest, divisor), rest)


def _selected_by_constant(node: Node, op: Builder) -> Value | None:
    """NonZero and Compress have a fixed shape where what they test is constant, which inference does not see."""
    values = operands(node)
    if node.domain or (node.op_type, len(values)) not in (("NonZero", 1), ("Compress", 2)):
        return None
    tested = values[-1]
    if (
        not is_constant(tested)
        or size(tested) * rank(tested) * DataType.INT64.itemsize > limits.COMPUTE_BYTES
    ):
        return None
    if node.op_type == "NonZero":  # for a scalar, ONNX and onnxruntime give different shapes
        return op.const(np.nonzero(array(tested)), DataType.INT64) if rank(tested) else None
    axis = attribute(node, "axis")
    x = op.reshape(values[0], [-1]) if axis is None else values[0]
    return op.Gather(x, np.flatnonzero(array(tested)), axis=axis or 0)


def _unknown(node: Node) -> CannotFix:
    own_rule = "A rule of your own (--rules FILE.py) can express it in other operators."
    if node.domain or node.op_type in standard_operators():
        origin = f"the domain {node.domain}" if node.domain else f"opset {node.version}"
        return CannotFix(f"{describe(node)}, of {origin}, has no rule that lowers it in this form.", own_rule)
    advice = nearest(node.op_type, standard_operators())
    return CannotFix(
        f"{describe(node)} is an unknown operator.", advice if advice.startswith("Did") else own_rule
    )
