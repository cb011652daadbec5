"""Removes no-ops and duplicates with onnx-simplifier.

It sees the graph without its weights, and only says which nodes stay and what they read. The
graph itself is edited here, so that lazy weights and names survive.
"""

import functools

import onnx
import onnx.parser
import onnx_ir as ir
from onnx_ir import Value

from onnxsurgeon.files.load import OPSET
from onnxsurgeon.graph.builder import detach
from onnxsurgeon.graph.infer import CORRECTED_AT, type_proto
from onnxsurgeon.graph.values import forget_facts, is_constant, size, upstream

# Only passes that remove. Left to itself it also folds without a budget and fuses what ezkl lacks.
PASSES = {
    "eliminate_common_subexpression",
    "eliminate_deadend",
    "eliminate_nop_cast",
    "eliminate_nop_expand",
    "eliminate_nop_with_unit",
}
SETTINGS = {
    "skip_constant_folding": True,
    "skip_shape_inference": True,
    "import_custom_schemas": False,
    "certify": False,
}
SHOWN_ELEMENTS = 64
OPAQUE = "onnxsurgeon"  # a domain whose operators it does not look into


def simplify(graph: ir.Graph) -> None:
    import onnxsim

    nodes = list(upstream(graph.outputs, is_constant))
    names: dict[Value, str] = {}
    simplified, _ = onnxsim.simplify(
        _skeleton(graph, nodes, names), skipped_optimizers=_other_passes(), **SETTINGS
    )
    values = {name: value for value, name in names.items()}
    for proto in simplified.graph.node:
        if proto.op_type == "Sink":
            graph.outputs[int(proto.name)] = values[proto.input[0]]
            continue
        node = nodes[int(proto.name)]
        if len(proto.input) != len(
            node.inputs
        ):  # it also drops a Concat's empty parts, which a rule does here
            continue
        for index, name in enumerate(proto.input):
            if name and node.inputs[index] is not values[name]:
                node.replace_input_with(index, values[name])
                forget_facts([node])
    live = set(upstream(graph.outputs, is_constant))
    dead = [node for node in graph if node not in live]
    for node in dead:
        detach(node)
    graph.remove(dead)


def _skeleton(graph: ir.Graph, nodes: list[ir.Node], names: dict[Value, str]) -> onnx.ModelProto:
    opsets = [onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid(OPAQUE, 1)]
    model = onnx.ModelProto(ir_version=8, opset_import=opsets, graph=onnx.GraphProto(name="skeleton"))

    def name(value: Value | None) -> str:
        if value is not None and value not in names:
            names[value] = f"v{len(names)}"
            if value.const_value is not None and size(value) <= SHOWN_ELEMENTS:
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(value.const_value.numpy(), names[value])
                )
            else:
                outside = is_constant(value) or value.producer() is None
                section = model.graph.input if outside else model.graph.value_info
                section.add(name=names[value], type=type_proto(value))
        return "" if value is None else names[value]

    for index, node in enumerate(nodes):
        inputs, outputs = [name(value) for value in node.inputs], [name(value) for value in node.outputs]
        attrs = [ir.serde.serialize_attribute(attr) for attr in node.attributes.values()]
        domain = OPAQUE if node.op_type in CORRECTED_AT else ""  # these may have a later opset's attributes
        model.graph.node.add(
            name=str(index),
            domain=domain,
            op_type=node.op_type,
            input=inputs,
            output=outputs,
            attribute=attrs,
        )
    # An opaque reader for each output keeps the simplifier from renaming values to keep the outputs' names.
    for index, output in enumerate(graph.outputs):
        sink = onnx.helper.make_node(
            "Sink", [name(output)], [f"y{index}"], str(index), domain=OPAQUE, index=index
        )
        model.graph.node.append(sink)
        model.graph.output.add(name=f"y{index}", type=type_proto(output))
    return model


@functools.cache
def _other_passes() -> list[str]:
    """It takes a list of passes to skip, and knows its own only after a first run."""
    import onnxsim
    from onnxsim import onnxsim_cpp2py_export as core

    trivial = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> g (float x) => (float y) { y = Neg(x) }'
    )
    onnxsim.simplify(trivial, **SETTINGS)
    return [name for name in [*core._list_optimizers(), *core._list_other_optimizers()] if name not in PASSES]
