"""How a node of any opset relates to opset 18."""

import functools

import onnx
import onnx_ir as ir
from onnx_ir import Node

from onnxsurgeon.model.files.load import OPSET
from onnxsurgeon.model.graph.infer import CORRECTED_AT, to_proto, type_proto
from onnxsurgeon.model.graph.values import attribute

# Later opsets changed what these mean, without a new attribute to show it.
REDEFINED = ("DFT", "GridSample", "GroupNormalization")
NEWER_CHOICES = {
    "Pad": ("mode", "wrap"),
    "Resize": ("coordinate_transformation_mode", "half_pixel_symmetric"),
}
# These matter only for element types that opset 18 lacks.
IRRELEVANT = ("round_mode", "saturate")


@functools.cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """Return an operator's definition at an opset, or None if it does not exist there."""
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def attributes_at_18(node: Node, opset: int) -> dict[str, ir.Attr] | None:
    """The attributes with which the node means the same at opset 18, if there are any."""
    old, own = schema_of(node.op_type, CORRECTED_AT.get(node.op_type, OPSET)), schema_of(node.op_type, opset)
    if node.domain or old is None or own is None or old.deprecated:
        return None
    if own.since_version <= OPSET:
        return dict(node.attributes)
    name, choice = NEWER_CHOICES.get(node.op_type, ("", ""))
    if node.op_type in REDEFINED or attribute(node, name) == choice or len(node.inputs) > old.max_input:
        return None
    defaults = default_attributes(own)
    for name in node.attributes.keys() - old.attributes.keys() - set(IRRELEVANT):
        if name not in defaults or ir.serde.deserialize_attribute(defaults[name]).value != attribute(
            node, name
        ):
            return None
    return {name: attr for name, attr in node.attributes.items() if name in old.attributes}


def has_changed(op_type: str, opset: int) -> bool:
    """Whether the operator has had a new version between opset 18 and this one."""
    schema = schema_of(op_type, opset)
    return schema is not None and schema.since_version > OPSET


def default_attributes(schema: onnx.defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    """Return the attributes of an operator that have a default, by name."""
    return {name: attr.default_value for name, attr in schema.attributes.items() if attr.default_value.type}


def definition(node: Node, opset: int) -> onnx.FunctionProto | None:
    """The function body that ONNX ships for the node, with its attributes filled in."""
    schema = None if node.domain else schema_of(node.op_type, opset)
    if schema is None:
        return None
    call = to_proto(node)
    given = {**default_attributes(schema), **{attr.name: attr for attr in call.attribute}}
    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        del call.attribute[:]
        call.attribute.extend(given.values())
        types = [(onnx.TypeProto() if x is None else type_proto(x)).SerializeToString() for x in node.inputs]
        version = max(v for v in versions if v <= opset or v == min(versions))
        serialized = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, call.SerializeToString(), types
        )
    elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        version = max(v for v in versions if v <= opset or v == min(versions))
        serialized = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        return None
    body = onnx.FunctionProto.FromString(serialized)
    for inner in body.node:
        for attr in [attr for attr in inner.attribute if attr.ref_attr_name]:
            inner.attribute.remove(attr)
            if attr.ref_attr_name in given:
                inner.attribute.add().CopyFrom(given[attr.ref_attr_name])
                inner.attribute[-1].name = attr.name
    return body if body.node else None
