"""Decides whether a circuit's outputs are those of a model, as far as roundings let them be.

`compile` lets a few of its probes miss the tolerance, and none by far. An audit asks the same of each group of inputs,
with room for chance and for inputs that lie further out than those probes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands.auditing.differences import Difference, Scale
from onnxsurgeon.commands.auditing.drawing import Drawer
from onnxsurgeon.commands.auditing.exploring import GIVEN, NEAR_DECISIONS, Case, Found
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.quantize.accuracy import GROSS
from onnxsurgeon.errors import Rejected, counted, share_text
from onnxsurgeon.options import ENOUGH_SAMPLES
from onnxsurgeon.reveals import Reveal
from onnxsurgeon.surgery.checks import tolerance as tolerances
from onnxsurgeon.surgery.checks.fidelity import Answers

# The share of a group that may miss the tolerance. Drawn inputs are unlike those that chose the precision.
GIVEN_MISSES, DRAWN_MISSES = 0.05, 0.25
WIDE, WIDE_MISSES = 3, 0.05  # The share that may be off by more than this many tolerances.
SPARE_MISSES = 2  # So many more inputs may, for the sake of a small group.
FAR = 2 * GROSS  # No input may be off by more than this many tolerances, unless the model jumps there.
NEIGHBOURS = 48  # The model is run on so many inputs around one, to see whether it does.
MOST_JUMPS = 0.25  # With a larger share of a group that far off, no jumps are looked for.

Asker = Callable[[Mapping[int, Tensors]], Answers]  # Runs the model.


@dataclass(frozen=True)
class Tally:
    """How one group of inputs went."""

    group: str
    compared: int
    refused: int  # as they were first drawn; most are then moved toward an accepted input and compared there
    near_ties: int  # another label, which an error within the tolerance explains
    jumps: (
        int  # far off, but the model gives the circuit's result for an input within the tolerance of this one
    )
    misses: int  # beyond the tolerance
    allowed_misses: int
    error: float  # the largest, apart from the jumps


@dataclass(frozen=True)
class Judge:
    """Compares the circuit's outputs with the model's."""

    ask: Asker
    drawer: Drawer
    reveals: Sequence[Reveal]
    tolerance: float
    recorded_floors: Mapping[str, Array]

    def tallies(self, groups: Mapping[str, Found], advice: str) -> list[Tally]:
        """Count each group's results. Raise `Rejected` if they are too few, or with `advice` if they are not the model's."""
        every = [case for found in groups.values() for case in found.cases.values()]
        if GIVEN in groups and not groups[GIVEN].cases:
            raise Rejected("the circuit refuses every given sample.", "`onnxsurgeon run` says why.")
        if len(every) < ENOUGH_SAMPLES:
            raise Rejected(
                f"the circuit accepts only {counted(len(every), 'input')} of those tried, too few to vouch for it.",
                "Give samples that it accepts with --data.",
            )
        answers = self.ask(dict(enumerate(case.sample for case in every)))
        # The given samples come first. They show the size of the outputs better than drawn ones do.
        given = len(groups[GIVEN].cases) if GIVEN in groups else 0
        usual = [y for at, y in answers.expected.items() if at < given or given < tolerances.ENOUGH_SAMPLES]
        scale = Scale.of(self.reveals, usual or list(answers.expected.values()), self.recorded_floors)
        differences = {case: _difference(scale, case, answers, at) for at, case in enumerate(every)}
        return [self._tally(name, found, differences, scale, advice) for name, found in groups.items()]

    def _tally(
        self, group: str, found: Found, differences: Mapping[Case, Difference], scale: Scale, advice: str
    ) -> Tally:
        own = {at: differences[case] for at, case in found.cases.items()}
        far = [at for at, x in own.items() if x.share > FAR * self.tolerance]
        allowed = _allowed(GIVEN_MISSES if group == GIVEN else DRAWN_MISSES, len(own))
        could_be_jumps = 0 < len(far) <= _allowed(MOST_JUMPS, len(own))
        jumps = self._jumps({at: found.cases[at] for at in far}, scale) if could_be_jumps else set()
        rest = {at: x for at, x in own.items() if at not in jumps}
        # Inputs near decisions were led to the model's jumps. Any other meets one only by chance.
        errors = [x.share / self.tolerance for x in (rest if group == NEAR_DECISIONS else own).values()]
        misses, wide = (sum(error > factor for error in errors) for factor in (1, WIDE))
        if misses > allowed or wide > _allowed(WIDE_MISSES, len(own)) or len(jumps) < len(far):
            worst = max(rest or own, key=own.__getitem__)
            where = f"sample {worst}" if group == GIVEN else "the worst"
            raise Rejected(
                f"the circuit is not that of this model: in the group '{group}', {misses} of "
                f"{counted(len(own), 'input')} miss the tolerance of {share_text(self.tolerance)}, "
                f"and {wide} miss {WIDE} times that. In {where}, {own[worst].text}.",
                advice,
            )
        ties = sum(x.has_other_label and x.share <= self.tolerance for x in rest.values())
        error = max((x.share for x in rest.values()), default=0.0)
        return Tally(group, len(own), found.refused, ties, len(jumps), misses, allowed, error)

    def _jumps(self, cases: Mapping[int, Case], scale: Scale) -> set[int]:
        """Return the numbers of those cases whose outputs the model gives for some input close by."""
        owners = [at for at in cases for _ in range(NEIGHBOURS)]
        answers = self.ask(
            dict(enumerate(self.drawer.nudged(cases[at].sample, self.tolerance) for at in owners))
        )
        differences = (_difference(scale, cases[owner], answers, at) for at, owner in enumerate(owners))
        return {owner for owner, x in zip(owners, differences) if x.share <= self.tolerance}


def _allowed(share: float, count: int) -> int:
    """The spare misses are never more than half of a group."""
    return math.floor(share * count) + min(SPARE_MISSES, count // 2)


def _difference(scale: Scale, case: Case, answers: Answers, at: int) -> Difference:
    if at not in answers.expected:
        return Difference(math.inf, "the model fails, and the circuit gives a result")
    return scale.difference(case.outputs, answers.expected[at], answers.ignored[at])
