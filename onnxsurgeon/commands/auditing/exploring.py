"""Finds inputs that a circuit accepts, in groups that each try it in another way."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands.auditing.drawing import Drawer
from onnxsurgeon.compiler.ir.program import Program

GIVEN, TYPICAL, EXTREME, NEAR_DECISIONS, MIXED = "given", "typical", "extreme", "near decisions", "mixed"
FEWEST, MOST = 32, 400  # inputs in a group; a larger circuit gets fewer
ELEMENTS = 10**8  # About so many integers are computed for a group.
RETREATS = 4  # A refused input is moved halfway to an accepted one, at most this many times.
# The way between two inputs is halved at most this often. Ordinals need more, for their exponent.
HALVINGS, HALVINGS_OF_ORDINALS = 8, 20

# Runs the circuit, and returns what a proof would show of each input, or None for one that is refused.
Runner = Callable[[Sequence[Tensors]], list[Tensors | None]]


@dataclass(frozen=True, eq=False)
class Case:
    """An input that the circuit accepts, with its outputs."""

    sample: Tensors
    outputs: Tensors


@dataclass(frozen=True)
class Found:
    """The accepted inputs of one group, by their numbers in it, and how many others were refused."""

    cases: dict[int, Case]
    refused: int


def group_size(program: Program) -> int:
    """Return the number of inputs to draw for each group."""
    computed = sum(x.size for x in program.tensors if x.op != "constant")
    return min(max(ELEMENTS // computed, FEWEST), MOST)


class Explorer:
    """Builds each group from the inputs that were accepted before it."""

    def __init__(self, drawer: Drawer, run: Runner, count: int) -> None:
        self._drawer = drawer
        self._run = run
        self._count = count
        self._groups: dict[str, Found] = {}

    def explore(self, given: Sequence[Tensors]) -> dict[str, Found]:
        """Return the groups by name. If no given or typical input is accepted, there are no others."""
        drawer, turns = self._drawer, range(self._count)
        if given:
            self._groups[GIVEN] = self._tried(list(map(drawer.completed, given)), retreats=0)
        self._groups[TYPICAL] = self._tried([drawer.typical() for _ in turns], RETREATS)
        if any(group.cases for group in self._groups.values()):
            self._groups[EXTREME] = self._tried([drawer.extreme(self._any().sample) for _ in turns], RETREATS)
            self._groups[NEAR_DECISIONS] = self._near_decisions()
            mixed = [drawer.mixed(self._any().sample, self._any().sample) for _ in turns]
            self._groups[MIXED] = self._tried(mixed, retreats=0)
        return self._groups

    def _tried(self, samples: list[Tensors], retreats: int) -> Found:
        """A later step of the circuit refuses many inputs within the ranges. Retreating finds the edge of the rest."""
        cases = self._accepted(dict(enumerate(samples)))
        refused = len(samples) - len(cases)
        anchors = [x for group in (*self._groups.values(), Found(cases, 0)) for x in group.cases.values()]
        for _ in range(retreats if anchors else 0):
            left = [at for at in range(len(samples)) if at not in cases]
            for at in left:
                samples[at] = self._drawer.between(samples[at], anchors[at % len(anchors)].sample, 0.5)
            cases |= self._accepted({at: samples[at] for at in left})
        return Found(cases, refused)

    def _near_decisions(self) -> Found:
        """Halve the way between two inputs, and keep the half in which the outputs change more.

        That leads to a change of label, a threshold, or the steepest place, where two like models differ most.
        """
        rng = self._drawer.rng
        pairs = [(self._any(), self._any()) for _ in range(2 * self._count)]
        ends = [pair for pair in pairs if _distance(*pair)][: self._count // 2]
        most = HALVINGS_OF_ORDINALS if self._drawer.is_unbounded else HALVINGS
        depths = rng.integers(1, most + 1, len(ends))
        cases: dict[int, Case] = {}
        for depth in range(most):
            going = (at for at in range(len(ends)) if depth < depths[at])
            middles = {at: self._drawer.between(ends[at][0].sample, ends[at][1].sample, 0.5) for at in going}
            for at, middle in self._accepted(middles).items():
                ends[at] = max(((end, middle) for end in ends[at]), key=lambda pair: _distance(*pair))
                cases[at] = middle
        return Found(cases, len(ends) - len(cases))

    def _accepted(self, samples: dict[int, Tensors]) -> dict[int, Case]:
        results = zip(samples, self._run(list(samples.values())), strict=True)
        return {at: Case(samples[at], outputs) for at, outputs in results if outputs is not None}

    def _any(self) -> Case:
        """Each group is as likely as another, so that a few given samples count as much as many drawn ones."""
        groups = [list(group.cases.values()) for group in self._groups.values() if group.cases]
        cases = groups[self._drawer.rng.integers(len(groups))]
        return cases[self._drawer.rng.integers(len(cases))]


def _distance(a: Case, b: Case) -> float:
    """Add up the share of labels that differ, and for each output of floats its largest change, as a share of it."""
    total = 0.0
    for name, y in a.outputs.items():
        z = b.outputs[name]
        if y.dtype.kind != "f":
            total += float(np.mean(y != z))
        elif 0 < (peak := float(max(np.abs(y).max(), np.abs(z).max()))) < math.inf:
            total += float(np.abs(y / peak - z / peak).max())
    return total
