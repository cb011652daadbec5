"""Fourier transforms, written as products with constant matrices of cosines and sines."""

import math
from collections.abc import Sequence

import numpy as np

from onnxsurgeon.rulekit import (
    COMPUTE_BYTES,
    TRACT,
    Array,
    Builder,
    CannotFix,
    DataType,
    Node,
    Replacement,
    Value,
    array,
    attribute,
    axis_of,
    describe,
    dtype,
    integers,
    is_constant,
    operands,
    optional,
    result,
    rule,
    shape,
)

REAL, COMPLEX = 1, 2  # The last axis of a signal holds a real part alone, or a real and an imaginary part.


@rule(
    "DFT",
    example="(float[2,6,1] x) => (y) { y = DFT<onesided = 1>(x) }",
    near_misses=[{"2,6,1": "2,6,3", "<onesided = 1>": ""}],
)
def fourier_transform(node: Node, op: Builder) -> Replacement:
    """ezkl has no DFT. The transform is linear, so it is a product with a constant matrix of cosines and sines."""
    x, axis = operands(node)[0], axis_of(node, 1)
    if shape(x)[-1] not in (REAL, COMPLEX):
        return None
    is_inverse, is_to_real = bool(attribute(node, "inverse", 0)), shape(result(node))[-1] == REAL
    written, stated = shape(result(node))[axis], optional(node, 1)
    length = integers(stated)[0] if stated is not None else written if is_to_real else shape(x)[axis]
    # Entries beyond the transform's length are dropped. Those that are lacking count as 0, and need no row.
    read = min(shape(x)[axis], length // 2 + 1 if is_to_real else length)
    dims = (read, shape(x)[-1], written, shape(result(node))[-1])
    _require_within_limit(node, "a matrix", dims, dtype(x))
    weights = _mirror_counts(read, length) if is_to_real else np.ones(read)
    signals = op.move_axis(op.take(x, axis, range(read)), axis, -2)
    y = _transformed(op, signals, dims, length, weights, is_inverse)
    return op.move_axis(op.times(y, 1 / length if is_inverse else 1), -2, axis)


@rule(
    "DFT",
    targets=[TRACT],
    example="(float[2,6,1] x) => (y) <int64 length = {8}> { y = DFT(x, length) }",
    near_misses=[{"(x, length)": "(x)"}, {"{8}": "{6}"}],
)
def fourier_transform_for_tract(node: Node, op: Builder) -> Replacement:
    """tract neither cuts nor pads a signal to the stated length of a DFT, so such a transform becomes a product."""
    stated = optional(node, 1)
    if stated is None or integers(stated)[0] == shape(operands(node)[0])[axis_of(node, 1)]:
        return None
    return fourier_transform.function(node, op)


@rule(
    "STFT",
    example="""(float[1,10,1] x) => (y) <int64 step = {3}, float[4] window = {0.25, 1, 0.75, 0.5}> {
        y = STFT(x, step, window)
    }""",
)
def short_time_fourier_transform(node: Node, op: Builder) -> Replacement:
    """ezkl has no STFT. Gather the frames, and multiply them by the matrix of a DFT, into which a constant window is folded."""
    x, window, stated = operands(node)[0], optional(node, 2), optional(node, 3)
    (batch, total, parts), (_, count, written, _) = shape(x), shape(result(node))
    length = integers(stated)[0] if stated is not None else total if window is None else shape(window)[0]
    dims = (length, parts, written, COMPLEX)
    _require_within_limit(node, "a matrix", dims, dtype(x))
    _require_within_limit(node, "a table of its frames", (count, length), DataType.INT64)
    starts = np.arange(count) * integers(operands(node)[1])[0]
    frames = op.reshape(op.take(x, 1, np.add.outer(starts, np.arange(length))), (batch, count, length, parts))
    weights = array(window) if window is not None and is_constant(window) else np.ones(length)
    if window is not None and not is_constant(window):
        frames = op.Mul(frames, op.reshape(window, (length, 1)))
    return _transformed(op, frames, dims, length, weights, is_inverse=False)


def _transformed(
    op: Builder, signals: Value, dims: Sequence[int], length: int, weights: Array, is_inverse: bool
) -> Value:
    """Transform the last two axes of the signals, which hold their entries and each entry's parts.

    `dims` counts the entries and parts that are read, and then those that are written. Each entry that is read is
    first multiplied by its weight.
    """
    read, parts_read, written, parts_written = dims
    element_type = dtype(signals)

    def matrix() -> Array:
        angles = np.arange(length) * (2 * np.pi / length) * (1 if is_inverse else -1)
        # Rounding makes the values at multiples of a right angle exactly 0.
        cosines, sines = np.cos(angles).round(15), np.sin(angles).round(15)
        # (a + bi)(cos + i sin) = (a cos - b sin) + i (a sin + b cos)
        rotations = np.array([[cosines, sines], [-sines, cosines]])[:parts_read, :parts_written]
        table = np.empty(dims, element_type.numpy())
        for entry, weight in enumerate(weights):
            table[entry] = (weight * rotations[:, :, entry * np.arange(written) % length]).swapaxes(1, 2)
        return table.reshape(read * parts_read, written * parts_written)

    constant = op.lazy(matrix, element_type, (read * parts_read, written * parts_written))
    product = op.MatMul(op.reshape(signals, (-1, read * parts_read)), constant)
    return op.reshape(product, (*shape(signals)[:-2], written, parts_written))


def _mirror_counts(entries: int, length: int) -> Array:
    """How often each entry of a one-sided spectrum occurs in the whole spectrum of a real signal."""
    return np.where(2 * np.arange(entries) % length == 0, 1.0, 2.0)


def _require_within_limit(node: Node, what: str, dims: Sequence[int], element_type: DataType) -> None:
    if (needed := math.prod(dims) * element_type.itemsize) > COMPUTE_BYTES:
        raise CannotFix(
            f"{describe(node)} is too large for a circuit: it needs {what} of {math.ceil(needed / 2**20):,} MiB, "
            f"and the limit for a constant is {COMPUTE_BYTES // 2**20} MiB.",
            "Use a shorter signal or shorter frames, or compute the transform outside the model.",
        )
