"""Carries past ONNX's converter the ways of resizing that it refuses or changes.

They come out as onnxruntime spells them, which computes the weights that replace a Resize.
"""

import onnx

from onnxsurgeon.model.files.protos import all_nodes

COORDINATES, ROUNDING = "coordinate_transformation_mode", "nearest_mode"
# The converter keeps a node's description, so that holds the mark.
MARKS = {
    "onnxsurgeon: TensorFlow's half pixel": (COORDINATES, "tf_half_pixel_for_nn"),
    "onnxsurgeon: round up to shrink, and down to grow": (ROUNDING, ""),
}
HALF_PIXEL, BY_DIRECTION = MARKS


def mark(graph: onnx.GraphProto, opset: int) -> None:
    """Before the opset is raised, tag each Resize whose meaning ONNX's converter would change."""
    for node in all_nodes(graph.node):
        if node.op_type != "Resize" or node.domain:
            continue
        texts = {attr.name: attr.s for attr in node.attribute}
        if opset == 10 and texts.get("mode", b"nearest") == b"nearest":
            node.doc_string = BY_DIRECTION
        elif texts.get(COORDINATES) == b"tf_half_pixel_for_nn":
            node.doc_string = HALF_PIXEL
            _set(node, COORDINATES, "asymmetric")


def restore(graph: onnx.GraphProto) -> None:
    """After the opset is raised, give each tagged Resize the attributes that keep its meaning."""
    for node in all_nodes(graph.node):
        if node.op_type == "Resize" and node.doc_string in MARKS:
            _set(node, *MARKS[node.doc_string])


def _set(node: onnx.NodeProto, name: str, text: str) -> None:
    attr = next((attr for attr in node.attribute if attr.name == name), None) or node.attribute.add()
    attr.CopyFrom(onnx.helper.make_attribute(name, text))
