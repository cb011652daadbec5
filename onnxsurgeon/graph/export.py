"""Turns a static graph back into ONNX. Names and order depend on the graph alone."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.files.load import OPSET
from onnxsurgeon.files.save import SplitModel
from onnxsurgeon.graph.budget import kept_as_operators
from onnxsurgeon.graph.evaluate import array
from onnxsurgeon.graph.infer import type_proto
from onnxsurgeon.graph.values import dtype, is_constant, is_large, operands, shape, upstream

IR_VERSION = 8  # the one that came with opset 18


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(taken, 0)

    def unique(self, wish: str | None) -> str:
        name = wish = wish or "value"
        while name in self._last_suffix:
            self._last_suffix[wish] += 1
            name = f"{wish}_{self._last_suffix[wish]}"
        self._last_suffix[name] = 0
        return name


def export(
    inputs: Sequence[Value], outputs: dict[str, Value], like: onnx.ModelProto | None = None
) -> SplitModel:
    """The model that computes the outputs, with the descriptive fields of `like`."""
    dynamic = list(upstream(outputs.values(), is_constant))
    read = [*(operand for node in dynamic for operand in operands(node)), *outputs.values()]
    kept = kept_as_operators(filter(is_constant, read))

    def is_stored(value: Value) -> bool:
        return is_constant(value) and value.producer() not in kept

    model, weights = _shell(like or onnx.ModelProto()), {}
    names = {value: str(value.name) for value in inputs}
    fresh = Names([*names.values(), *outputs])  # tract keeps nodes and constants in one namespace
    for name, value in outputs.items():
        if not is_stored(value):
            names.setdefault(value, name)
    # A constant output is named after the output, so that a second run names it alike.
    wishes = {value: f"{name}_value" for name, value in outputs.items()}

    def name_of(value: Value | None) -> str:
        if value is not None and value not in names:
            names[value] = fresh.unique(wishes.get(value, value.name))
            if not is_stored(value):
                model.graph.value_info.add(name=names[value], type=type_proto(value))
            elif is_large(value):
                weights[names[value]] = _tensor(value)
            else:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array(value), names[value]))
        return "" if value is None else names[value]

    for node in upstream(outputs.values(), is_stored):
        proto = _node(node, [name_of(x) for x in node.inputs], [name_of(y) for y in node.outputs])
        proto.name = fresh.unique(node.name)
        model.graph.node.append(proto)
    for name, value in outputs.items():
        if name_of(value) != name:  # not an Identity, which ezkl lacks where tract leaves it in
            same = onnx.numpy_helper.from_array(np.array(shape(value), np.int64), fresh.unique(name))
            model.graph.initializer.append(same)
            model.graph.node.append(
                onnx.helper.make_node("Reshape", [names[value], same.name], [name], fresh.unique(name))
            )
        model.graph.output.add(name=name, type=type_proto(value))
    for value in inputs:
        model.graph.input.add(name=names[value], type=type_proto(value))
    return SplitModel(model, weights)


def _shell(like: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=[onnx.helper.make_opsetid("", OPSET)])
    for field, value in like.ListFields():
        if field.name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
            setattr(model, field.name, value)
    model.metadata_props.extend({entry.key: entry for entry in like.metadata_props}.values())
    model.graph.name = like.graph.name or "main"
    return model


def _node(node: Node, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    attrs = [ir.serde.serialize_attribute(attr) for attr in node.attributes.values()]
    return onnx.NodeProto(op_type=node.op_type, input=inputs, output=outputs, attribute=attrs)


def _tensor(value: Value) -> ir.TensorProtocol:
    if value.const_value is not None:
        return value.const_value
    return ir.LazyTensor(
        lambda: ir.tensor(np.asarray(array(value), order="C")), dtype(value), ir.Shape(shape(value))
    )
