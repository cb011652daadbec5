"""The pass that lays like layers out for the same number of bits, so that their parts can share a key."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from onnxsurgeon.compiler.constraints.cost import SECONDS, CostModel
from onnxsurgeon.compiler.constraints.packing import packing_of
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.ir.verifier import verify

ByBits = dict[int, list[Tensor]]


def align(program: Program, model: CostModel) -> Program:
    """Give a layer the wider lanes, and a rounding the further limbs, that its like in another layer needs.

    Each layer's numbers decide how many bits it needs, and one more or less makes another template. A tensor is
    widened only if that takes less time than a key would.

    Ensures: the result gives the same outputs and refuses the same inputs, since only the way of proving changes.
    """
    alike = defaultdict[Hashable, ByBits](lambda: defaultdict(list))
    for x in program.tensors:
        if x.op == "linear" and not x.is_challenged:
            alike[x.shape, x.operands[0].shape, x.width][packing_of(x).bits].append(x)
        elif x.op == "shift":
            step = re.sub(r"\d+", "", x.origin)  # The node's name, without the number of its layer.
            alike[step, x.shape, x.width][x.shift + -x.shift % model.limb].append(x)
    wider = dict(pair for by_bits in alike.values() for pair in _widened(by_bits, model))
    return verify(program.changed(lambda x: {"least_bits": wider.get(x, 0)})) if wider else program


def _widened(by_bits: ByBits, model: CostModel) -> Iterator[tuple[Tensor, int]]:
    """Yield each tensor that is better laid out for the next higher number of bits that stays in use, with that number."""
    kept, *narrower = sorted(by_bits, reverse=True)
    for bits in narrower:
        x = by_bits[bits][0]
        slots = model.computing(replace(x, least_bits=kept)).size - model.computing(x).size
        if len(by_bits[bits]) * slots * SECONDS.per_column < model.seconds(model.full_part, parts=0, keys=1):
            yield from ((own, kept) for own in by_bits[bits])
        else:
            kept = bits
