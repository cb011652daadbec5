"""Padding and resizing: fixed maps along one axis at a time."""

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    array,
    attribute,
    dtype,
    integers,
    is_constant,
    is_float,
    operands,
    optional,
    rank,
    result,
    rule,
    scalar,
    shape,
    size,
)


@rule(
    "Pad",
    targets=ALL_TARGETS,
    any_opset=True,
    example='(float[2,4] x) => (y) <int64[4] pads = {1, -1, 0, 2}> { y = Pad<mode = "reflect">(x, pads) }',
    opset=19,  # whose "wrap" reaches the rule before a shape is inferred
    near_misses=[
        {"reflect": "wrap", "] x": "] x, int64[4] given", "x, pads": "x, given"},
        {"reflect": "wrap", "] x": "] x, int64[2] axes", "x, pads": 'x, pads, "", axes'},
        {"reflect": "constant", "-1": "1"},
    ],
)
def pad_by_gather(node: Node, op: Builder) -> Replacement:
    """ezkl pads with zeros only, and cannot crop. Gather the border from the data or from the fill value."""
    x, pads, fill, axes = operands(node)[0], operands(node)[1], optional(node, 2), optional(node, 3)
    if not is_constant(pads) or (axes is not None and not is_constant(axes)):
        return None
    mode = attribute(node, "mode", "constant")
    if mode == "constant" and axes is None and _stays_native(x, pads, fill):
        return None if fill is None else op.Pad(x, pads)
    for axis, (before, after) in zip(
        integers(axes) if axes else range(rank(x)), array(pads).reshape(2, -1).T
    ):
        kept = np.arange(max(-before, 0), shape(x)[axis] - max(-after, 0))
        widths = max(before, 0), max(after, 0)
        if mode != "constant":
            x = op.take(x, axis, np.pad(kept, widths, mode))
        else:
            padded = pad_axis(op, x, axis, *widths, fill if fill and size(fill) else None)
            x = op.take(padded, axis, range(max(-before, 0), shape(padded)[axis] - max(-after, 0)))
    return x


def _stays_native(x: Value, pads: Value, fill: Value | None) -> bool:
    """ezkl's own zeros cost no rows. Only an input is sure to hold no mask's fill, which rules must trace."""
    is_zero = fill is None or scalar(fill) == 0
    only_widens = array(pads).any() and array(pads).min() >= 0
    return bool(x.is_graph_input() and dtype(x) == DataType.FLOAT and is_zero and only_widens)


def pad_axis(op: Builder, x: Value, axis: int, before: int, after: int, fill: Value | None = None) -> Value:
    element = op.const(0, like=x) if fill is None else op.reshape(fill, [])

    def border(width: int) -> list[Value]:
        dims = list(shape(x))
        dims[axis] = int(width)
        return [op.expand(element, dims)] if width else []

    return op.concat([*border(before), x, *border(after)], axis)


@rule(
    "Resize",
    targets=ALL_TARGETS,
    example="""(float[1,1,3,4] x) => (y) <float[4] scales = {1, 1, 2, 1.5}> {
        y = Resize<mode = "linear">(x, "", scales)
    }""",
    near_misses=[
        {
            "mode": 'coordinate_transformation_mode = "tf_crop_and_resize", mode',
            '""': "roi",
            "] x": "] x, float[8] roi",
        },
        {
            "mode": 'keep_aspect_ratio_policy = "not_larger", mode',
            "float[4]": "int64[4]",
            "2, 1.5": "6, 6",
            '""': '"", ""',
        },
        {"float[1,1,3,4]": "int32[1,1,3,4]"},
    ],
)
def resize_by_weights(node: Node, op: Builder) -> Replacement:
    """ezkl resizes only by whole factors and one way of rounding.

    Along each axis Resize is a fixed linear map. Resizing an identity matrix gives that map, which
    becomes a Gather where it only copies, and a MatMul otherwise.
    """
    x, scales, sizes = operands(node)[0], optional(node, 2), optional(node, 3)
    mode = attribute(node, "coordinate_transformation_mode", "half_pixel")
    region = optional(node, 1) if mode == "tf_crop_and_resize" else None
    if region is not None and not is_constant(region):
        return None
    if attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    attrs = {
        name: attr for name, attr in node.attributes.items() if name not in ("axes", "extrapolation_value")
    }
    for index, axis in enumerate(attribute(node, "axes", range(rank(x)))):
        old, new = shape(x)[axis], shape(result(node))[axis]
        factor = array(scales)[index] if scales is not None and size(scales) else None
        if new == old and factor in (None, 1):
            continue
        by_sizes = sizes is not None and size(sizes)
        target = (None, [1, 1, old, new]) if by_sizes else (np.array([1, 1, 1, factor], np.float32), None)
        identity = np.eye(old, dtype=np.float32)[None, None]
        start, end = (0, 1) if region is None else array(region).reshape(2, -1)[:, index]
        crop = region and np.array([0, 0, 0, start, 1, 1, 1, end], np.float32)
        weights = array(op.emit("Resize", [identity, crop, *target], attrs)[0])[0, 0]
        if (outside := ~weights.any(axis=0)).any():
            x = pad_axis(op, x, axis, 0, 1, op.const(attribute(node, "extrapolation_value", 0.0), like=x))
            weights = np.vstack([weights, outside])
        if np.isin(weights, (0, 1)).all():
            x = op.take(x, axis, weights.argmax(axis=0))
        elif is_float(x):
            x = op.move_axis(op.MatMul(op.move_axis(x, axis, -1), op.const(weights, like=x)), -1, axis)
        else:
            return None
    return x
