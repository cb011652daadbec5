"""The geometry that convolutions and pools share."""

from dataclasses import dataclass

import numpy as np

from onnxsurgeon.rulekit import Array, Builder, Node, Value, attribute, operands, result, shape

from ..tensors.padding import pad_axis


@dataclass(frozen=True)
class Window:
    """One spatial axis."""

    length: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def taps(self) -> Array:
        """The input position of each output's each tap. Those outside the input are padding."""
        return (
            np.arange(self.outputs)[:, None] * self.stride
            + np.arange(self.kernel) * self.dilation
            - self.before
        )

    @property
    def inside(self) -> Array:
        return (self.taps >= 0) & (self.taps < self.length)

    @property
    def rounded_up(self) -> int:
        """How many windows cover the padded input, if the last may hang over its end."""
        room = self.length + self.before + self.after - (self.kernel - 1) * self.dilation - 1
        return -(-room // self.stride) + 1


def windows(node: Node) -> list[Window]:
    lengths, outputs = shape(operands(node)[0])[2:], shape(result(node))[2:]
    count, mode = len(lengths), attribute(node, "auto_pad", "NOTSET")
    kernels = attribute(node, "kernel_shape") or shape(operands(node)[1])[2:]
    strides, dilations = attribute(node, "strides", [1] * count), attribute(node, "dilations", [1] * count)
    pads = list(attribute(node, "pads", [0] * 2 * count))
    for axis in range(count if mode.startswith("SAME") else 0):
        span = (outputs[axis] - 1) * strides[axis] + (kernels[axis] - 1) * dilations[axis] + 1
        total = max(span - lengths[axis], 0)
        pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads[axis + count] = total - pads[axis]
    return [
        Window(*sizes) for sizes in zip(lengths, outputs, kernels, strides, dilations, pads, pads[count:])
    ]


def patches(op: Builder, x: Value, axes: list[Window], zero_padded: bool) -> Value:
    """batch x channels x outputs x taps x outputs x taps ...

    Without zero padding, a tap outside the input repeats one inside the same window.
    """
    for axis, window in enumerate(axes, start=2):
        if zero_padded and not window.inside.all():
            x, outside = pad_axis(op, x, axis, 0, 1), np.array(window.length)
        else:
            outside = np.take_along_axis(window.taps, window.inside.argmax(axis=1, keepdims=True), axis=1)
        x = op.take(x, axis, np.where(window.inside, window.taps, outside))
    return op.reshape(x, [*shape(x)[:2], *(n for window in axes for n in (window.outputs, window.kernel))])


def tap_axes(axes: list[Window]) -> list[int]:
    return [3 + 2 * index for index in range(len(axes))]
