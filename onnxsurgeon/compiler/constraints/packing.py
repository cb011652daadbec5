"""Packs several numbers into one cell, each in a *lane* of its own bits.

A cell holds 252 bits, and a sum in a layer needs about 28. So one product with packed weights does the work of nine.
`Gadgets.packed_sums` and `Gadgets.unpack` say why that is sound, and the checker establishes it for every part.
"""

import math
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, Shape, Tensor
from onnxsurgeon.field import PACKED_BITS


class Packing(NamedTuple):
    """A cell holds sum(x[i] * 2^(i * bits)) for `lanes` neighbours x[i] on the last axis. They may be negative."""

    lanes: int
    bits: int

    @classmethod
    def of(cls, count: int, least_bits: int) -> "Packing":
        """Return the packing that puts `count` numbers into the fewest cells, with lanes as wide as that allows."""
        lanes = math.ceil(count / math.ceil(count / (PACKED_BITS // least_bits)))
        return cls(lanes, PACKED_BITS // lanes)

    def shape(self, unpacked: Shape) -> Shape:
        """Return the shape of the cells that hold an array of this shape."""
        return (*unpacked[:-1], math.ceil(unpacked[-1] / self.lanes))

    def packed(self, elements: Array) -> Array:
        """Return the values of the cells, as Python's integers. Spare lanes hold 0."""
        padding = [(0, 0)] * (elements.ndim - 1) + [(0, -elements.shape[-1] % self.lanes)]
        groups = np.pad(elements, padding).reshape(*elements.shape[:-1], -1, self.lanes).astype(object)
        return np.asarray(groups @ np.array([1 << lane * self.bits for lane in range(self.lanes)], object))


def packing_of(tensor: Tensor) -> Packing:
    """Return the packing of a `linear` or a `sums`, in which no lane can carry into the next.

    A prover can claim any sum from 0 to below 2^(shift + width), and the true sum lies in [low, high]. A lane must be
    wider than the largest difference between the two. It must also hold each weight and bias with its sign, so that the
    checker can take the packed constants apart again.
    """
    if tensor.op == "sums":
        return Packing(PACKED_BITS // tensor.shift, tensor.shift)
    x, weights, bias = tensor.operands
    # These are the bounds that a range check in whole bits shows, which may be wider than x's own.
    least, most = min(x.low, 0), 2 ** max(x.high, 0).bit_length() - 1
    gains, losses = (part(weights.stored, 0).sum(0, np.float64) for part in (np.maximum, np.minimum))
    high = (bias.elements + most * gains + least * losses).max()
    low = (bias.elements + least * gains + most * losses).min()
    reach = max(high, 2 ** (tensor.shift + tensor.width) - min(low, 0), 2 * bias.peak, 2 * weights.peak)
    # The sums above are in doubles, so leave a margin for their rounding.
    return Packing.of(tensor.shape[1], max(int(reach * (1 + 1e-9)).bit_length(), tensor.least_bits))


def cell_count(tensor: Tensor) -> int:
    """Return the number of cells that hold a tensor. Only `sums` stay packed."""
    return math.prod(packing_of(tensor).shape(tensor.shape)) if tensor.op == "sums" else tensor.size


def in_cells(tensor: Tensor, elements: Array) -> Array:
    """Return the values of a tensor's cells, given its elements."""
    return packing_of(tensor).packed(elements) if tensor.op == "sums" else elements
