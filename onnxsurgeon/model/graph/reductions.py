"""Ways to read a reduction."""

from onnx_ir import Node, Value

from onnxsurgeon.model.graph.evaluate import integers
from onnxsurgeon.model.graph.values import attribute, made_by, operands, optional, rank, shape, size


def reduced_axes(node: Node) -> list[int]:
    """Return the axes that a reduction sums or compares over, sorted and counted from the front."""
    x = operands(node)[0]
    given = optional(node, 1)
    if given is not None and size(given):
        return sorted({axis % rank(x) for axis in integers(given)})
    return [] if attribute(node, "noop_with_empty_axes", 0) else list(range(rank(x)))


def less_its_maximum(value: Value) -> tuple[Value, list[int]] | None:
    """Match x - max(x), and return x with the axes of the maximum."""
    difference = made_by(value, "Sub")
    if difference is None:
        return None
    x, peak = operands(difference)
    reshape = made_by(peak, "Reshape")
    maximum = made_by(operands(reshape)[0] if reshape else peak, "ReduceMax")
    if maximum is None or maximum.inputs[0] is not x:
        return None
    axes = reduced_axes(maximum)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape(x)))
    return (x, axes) if (1,) * (rank(x) - rank(peak)) + shape(peak) == kept else None
