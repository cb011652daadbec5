"""Chooses where a run of whole tensors is cut into parts, by dynamic programming.

A cut costs links, and a part costs its rows however full it is. A part also costs a key, unless another part has the
same wiring. So a piece is charged only its share of a key, by how often its like occurs in the run. And cuts that fall
at the same place in each layer of a deep model are tried too, since only then do the like pieces all become parts.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.packing import cell_count
from onnxsurgeon.compiler.ir.program import Tensor, reads

LEAST_STEP = 1 / 128  # Two places at which a cut is tried lie at least this share of a full part apart.
CONTEXT_STEPS = 3  # A place is known again by so many steps before it.
STRIDES = range(1, 5)  # A part may hold up to so many periods.

Groups = Mapping[Tensor, Hashable]  # For a tensor of a tile or a slice, the group whose own links bring it.


@dataclass(frozen=True)
class _Step:
    """Neighbouring tensors between which no cut is tried."""

    tensors: list[Tensor]
    work: ResourceEstimate
    likeness: int  # It is equal for steps whose gates are probably wired alike.


class _Piece(NamedTuple):
    """Some steps that could make a part."""

    first: int
    stop: int
    likeness: int
    seconds: float  # of its proof
    key_seconds: float


def pieces(
    run: Sequence[Tensor], unread: Mapping[Tensor, int], groups: Groups, model: CostModel
) -> list[list[Tensor]]:
    """Cut the run into the pieces whose keys and proofs are estimated to take the least time.

    `unread` counts the readers that each tensor has in this run and after it.
    """
    steps = list(_steps(run, groups, model))
    options = [
        piece for first in range(len(steps)) for piece in _pieces_from(steps, first, unread, groups, model)
    ]
    occurrences = Counter(piece.likeness for piece in options)
    costs = {piece: piece.seconds + piece.key_seconds / occurrences[piece.likeness] for piece in options}
    best = _cheapest(costs, [0, len(steps)])
    if len(best) > 2:
        best = min([best, *(_cheapest(costs, cuts) for cuts in _periodic_cuts(steps))], key=_seconds)
    return [[x for step in steps[piece.first : piece.stop] for x in step.tensors] for piece in best]


def _periodic_cuts(steps: Sequence[_Step]) -> Iterator[list[int]]:
    """Yield the cuts after every occurrence of some steps that repeat, and after every second, third and fourth."""
    places = defaultdict[tuple[int, ...], list[int]](list)
    for stop in range(CONTEXT_STEPS, len(steps)):
        places[tuple(step.likeness for step in steps[stop - CONTEXT_STEPS : stop])].append(stop)
    for stops, stride in itertools.product(places.values(), STRIDES):
        if len(stops) > 2 * stride:
            yield [0, *stops[::stride], len(steps)]


def _cheapest(costs: Mapping[_Piece, float], cuts: Sequence[int]) -> list[_Piece]:
    """Return the cheapest pieces that cover all steps and have these cuts. `costs` is in the order of their first steps."""
    best: dict[int, tuple[float, list[_Piece]]] = {0: (0, [])}  # The cheapest way to each cut.
    for piece, cost in costs.items():
        if piece.stop <= cuts[bisect.bisect(cuts, piece.first)]:
            so_far, chosen = best[piece.first]
            if piece.stop not in best or so_far + cost < best[piece.stop][0]:
                best[piece.stop] = so_far + cost, [*chosen, piece]
    return best[cuts[-1]][1]


def _seconds(chosen: Sequence[_Piece]) -> float:
    return sum(x.seconds for x in chosen) + sum({x.likeness: x.key_seconds for x in chosen}.values())


def _receiving(received: Iterable[Tensor], groups: Groups, model: CostModel) -> ResourceEstimate:
    """Estimate the links for these tensors. Those that come from no group are taken to share their columns."""
    cells = Counter[Hashable]()
    for x in received:
        cells[groups.get(x)] += cell_count(x)
    return ResourceEstimate(links=sum(map(model.columns, cells.values())))


def _steps(run: Sequence[Tensor], groups: Groups, model: CostModel) -> Iterator[_Step]:
    """A step ends after each large tensor, and before one that would not fit with it."""
    tensors: list[Tensor] = []
    work = ResourceEstimate()

    def fits_with(following: Tensor) -> bool:
        grouped = {y for x in (*tensors, following) for y in reads(x) if y in groups}
        return model.fits(work + model.computing(following) + _receiving(grouped, groups, model))

    for x, following in itertools.zip_longest(run, run[1:]):
        tensors.append(x)
        work += model.computing(x)
        is_large = work.size >= LEAST_STEP * model.full_part.size
        if following is None or is_large or not fits_with(following):
            yield _Step(tensors, work, hash(tuple((y.op, y.shape, model.computing(y)) for y in tensors)))
            tensors, work = [], ResourceEstimate()


def _pieces_from(
    steps: Sequence[_Step], first: int, unread: Mapping[Tensor, int], groups: Groups, model: CostModel
) -> Iterator[_Piece]:
    """Yield each piece that begins at this step and fits, and that step alone even if it does not."""
    work, likeness, received = ResourceEstimate(), 0, set[Tensor]()
    readers_left: dict[Tensor, int] = {}  # Of the piece's own tensors. Those that have any must be sent.
    for number, step in enumerate(steps[first:]):
        work += step.work
        likeness = hash((likeness, step.likeness))
        if number and not model.fits(work):
            return
        for x in step.tensors:
            for y in reads(x):
                if y not in readers_left:
                    received.add(y)
                elif (left := readers_left.pop(y) - 1) > 0:
                    readers_left[y] = left
            readers_left |= {x: unread[x]} if unread[x] else {}
        whole = sum(map(model.sending, readers_left), work + _receiving(received, groups, model))
        if not number or model.fits(whole):
            seconds = model.seconds(whole)
            yield _Piece(first, first + number + 1, likeness, seconds, model.seconds(whole, parts=0, keys=1))
