"""Turns a static graph back into ONNX. Names and order depend on the graph alone."""

from collections.abc import Mapping, Sequence
from itertools import starmap

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.files.save import SplitModel
from onnxsurgeon.model.graph.budget import kept_as_operators
from onnxsurgeon.model.graph.evaluate import array
from onnxsurgeon.model.graph.infer import node_proto, type_proto
from onnxsurgeon.model.graph.values import dtype, is_constant, is_large, operands, shape, upstream

IR_VERSION = 8  # the one that came with opset 18


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Sequence[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(taken, 0)

    def unique(self, wish: str | None) -> str:
        """Return the wished name, with a number appended if it is taken."""
        name = wish = wish or "value"
        while name in self._last_suffix:
            self._last_suffix[wish] += 1
            name = f"{wish}_{self._last_suffix[wish]}"
        self._last_suffix[name] = 0
        return name


def export(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], like: onnx.ModelProto | None = None
) -> SplitModel:
    """Write the part of a graph between these inputs and outputs as a model, under the names given.

    The producer, the description and the metadata are copied from `like`.
    """
    names = {value: name for name, value in inputs.items()}
    given, varying = set(names), set(names)
    for node in upstream(outputs.values(), given.__contains__):
        if not is_constant(node.outputs[0]) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    dynamic = list(upstream(outputs.values(), lambda value: value in given or value not in varying))
    read = [
        x for x in [*(x for node in dynamic for x in operands(node)), *outputs.values()] if x not in varying
    ]
    if missing := [x for x in read if not is_constant(x)]:
        raise ValueError(f"the outputs also depend on {missing[0].name}")
    kept = kept_as_operators(read)

    def is_stored(value: Value) -> bool:
        return value not in varying and value.producer() not in kept

    model = _shell(like or onnx.ModelProto(), dynamic)
    weights = {}
    fresh = Names([*inputs, *outputs])  # tract keeps nodes and constants in one namespace
    for name, value in outputs.items():
        if not is_stored(value):
            names.setdefault(value, name)
    # A constant output is named after the output, so that a second run names it alike.
    wishes = {value: f"{name}_value" for name, value in outputs.items()}

    def name_of(value: Value | None) -> str:
        if value is None or value.type is None:
            return ""
        if value not in names:
            names[value] = fresh.unique(wishes.get(value, value.name))
            if not is_stored(value):
                model.graph.value_info.add(name=names[value], type=type_proto(value))
            elif is_large(value):
                weights[names[value]] = _tensor(value)
            else:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array(value), names[value]))
        return names[value]

    for node in upstream(outputs.values(), lambda value: value in given or is_stored(value)):
        read_names = [name_of(x) for x in node.inputs]
        proto = node_proto(
            node, read_names, [fresh.unique(y.name) if y in given else name_of(y) for y in node.outputs]
        )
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
    for name, value in inputs.items():
        model.graph.input.add(name=name, type=type_proto(value))
    return SplitModel(model, weights)


def _shell(like: onnx.ModelProto, nodes: list[Node]) -> onnx.ModelProto:
    """Nodes of other domains and later opsets are left only in a graph that blame has stopped early."""
    opsets = {"": max([OPSET, *(node.version or OPSET for node in nodes if not node.domain)])}
    domains = {node.domain for node in nodes} - {""}
    opsets |= {entry.domain: entry.version for entry in like.opset_import if entry.domain in domains}
    model = onnx.ModelProto(
        ir_version=IR_VERSION, opset_import=starmap(onnx.helper.make_opsetid, opsets.items())
    )
    for field, value in like.ListFields():
        if field.name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
            setattr(model, field.name, value)
    model.metadata_props.extend({entry.key: entry for entry in like.metadata_props}.values())
    model.graph.name = like.graph.name or "main"
    return model


def _tensor(value: Value) -> ir.TensorProtocol:
    if value.const_value is not None:
        return value.const_value
    return ir.LazyTensor(
        lambda: ir.tensor(np.asarray(array(value), order="C")), dtype(value), ir.Shape(shape(value))
    )
