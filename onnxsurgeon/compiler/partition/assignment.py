"""Decides which part computes and which publishes each tensor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Tensor, reads, sources
from onnxsurgeon.compiler.partition.slicing import Slicing


@dataclass(eq=False)
class Share:
    computed: list[Tensor] = field(default_factory=list)
    published: list[Tensor] = field(default_factory=list)
    received: dict[Tensor, None] = field(default_factory=dict)
    load: ResourceEstimate = field(default_factory=ResourceEstimate)  # apart from its links

    def halves(self) -> list["Share"]:
        middle = len(self.computed) // 2
        halves = [Share(self.computed[:middle]), Share(self.computed[middle:], self.published)]
        for half in halves:
            needs = [*map(reads, half.computed), *map(sources, half.published)]
            half.received = {x: None for needed in needs for x in needed if x not in half.computed}
        return halves


class Sharing:
    """Tiles and slices stand alone, so that their parts are like their twins'. The rest fills parts in turn."""

    def __init__(self, slicing: Slicing, gauge: CostModel) -> None:
        self._gauge, self._shares, self._homes = gauge, [Share()], dict[Tensor, Share]()
        self._unread = Counter(x for step in slicing.steps for reader in step.tensors for x in reads(reader))
        for tensors, is_alone in slicing.steps:
            if is_alone:
                self._stand_alone(tensors)
            else:
                for x in tensors:
                    self._compute(self._with_room(gauge.load(x), reads(x), [x]), x)
        for piece in (piece for y in slicing.program.outputs for piece in self._pieces(y)):
            if sum(x.size for x in self._shares[-1].published) + piece.size > gauge.longest:
                self._shares.append(Share())
            self._with_room(ResourceEstimate(piece.size), sources(piece), []).published.append(piece)
        self.shares = [share for share in self._shares if share.computed or share.published]

    def _stand_alone(self, tensors: list[Tensor]) -> None:
        outside = {x: None for y in tensors for x in reads(y) if x in self._homes}
        if any(self._homes[x] is self._shares[-1] for x in outside):
            self._shares.append(Share())
        self._shares.insert(-1, share := Share(received=outside))
        for x in tensors:
            self._compute(share, x)

    def _compute(self, share: Share, x: Tensor) -> None:
        share.computed.append(x)
        self._homes[x] = share
        self._unread.subtract(reads(x))

    def _with_room(self, load: ResourceEstimate, needs: Sequence[Tensor], made: Sequence[Tensor]) -> Share:
        share = self._shares[-1]
        if not self._gauge.fits(share.load + load + self._links(share, needs, made)):
            self._shares.append(share := Share())
        share.load += load
        share.received |= {x: None for x in needs if self._homes[x] is not share}
        return share

    def _links(self, share: Share, needs: Sequence[Tensor], made: Sequence[Tensor]) -> ResourceEstimate:
        """If the share ended with what is made."""
        by_sender = Counter[Share]()
        for x in {*share.received, *needs}:
            by_sender[self._homes[x]] += cell_count(x) if self._homes[x] is not share else 0
        sent = [x for x in (*share.computed, *made) if self._unread[x] > (x in needs)]
        received = ResourceEstimate(links=sum(map(self._gauge.columns, by_sender.values())))
        return received + self._gauge.sending(sum(map(cell_count, sent)))

    def _pieces(self, output: Tensor) -> Iterator[Tensor]:
        step = self._gauge.longest
        for first in range(0, output.size, step):
            yield ProgramBuilder().take([output], np.arange(first, min(first + step, output.size)))
