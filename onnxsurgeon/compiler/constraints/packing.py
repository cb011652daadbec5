"""A cell holds 252 bits, and a layer's sum about 28. So one product with packed weights does the work of nine."""

import math
from typing import NamedTuple

import numpy as np

from onnxsurgeon.compiler.ir.program import Array, Shape, Tensor

PACKED_BITS = 252  # below half of the field


class Packing(NamedTuple):
    """Neighbours on the last axis stand side by side in one cell, the first in its lowest bits."""

    lanes: int
    bits: int

    @classmethod
    def of(cls, count: int, least_bits: int) -> "Packing":
        """The fewest cells that hold so many numbers, with the least padding."""
        lanes = math.ceil(count / math.ceil(count / (PACKED_BITS // least_bits)))
        return cls(lanes, PACKED_BITS // lanes)

    def shape(self, unpacked: Shape) -> Shape:
        return (*unpacked[:-1], math.ceil(unpacked[-1] / self.lanes))

    def packed(self, elements: Array) -> Array:
        padding = [(0, 0)] * (elements.ndim - 1) + [(0, -elements.shape[-1] % self.lanes)]
        groups = np.pad(elements, padding).reshape(*elements.shape[:-1], -1, self.lanes).astype(object)
        return np.asarray(groups @ np.array([1 << lane * self.bits for lane in range(self.lanes)], object))


def packing_of(tensor: Tensor) -> Packing:
    """Of a layer, or of its sums. No lane may carry into the next, for the worst input that the circuit admits."""
    if tensor.op == "sums":
        return Packing(PACKED_BITS // tensor.shift, tensor.shift)
    x, weights, bias = tensor.operands
    least, most = min(x.low, 0), 2 ** max(x.high, 0).bit_length() - 1
    gains, losses = (part(weights.stored, 0).sum(0, np.float64) for part in (np.maximum, np.minimum))
    high = (bias.elements + most * gains + least * losses).max()
    low = (bias.elements + least * gains + most * losses).min()
    reach = max(high, 2 ** (tensor.shift + tensor.width) - min(low, 0), 2 * bias.peak, 2 * weights.peak)
    return Packing.of(tensor.shape[1], int(reach * (1 + 1e-9)).bit_length())


def cell_count(tensor: Tensor) -> int:
    return math.prod(packing_of(tensor).shape(tensor.shape)) if tensor.op == "sums" else tensor.size


def in_cells(tensor: Tensor, elements: Array) -> Array:
    return packing_of(tensor).packed(elements) if tensor.op == "sums" else elements
