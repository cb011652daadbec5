"""Finds the precision that meets a tolerance, and the plan that proves it soonest."""

import bisect
import functools
import math
from dataclasses import dataclass

from onnxsurgeon import limits
from onnxsurgeon.errors import CannotFix, byte_text
from onnxsurgeon.integer.calibration import Calibration, Outcome
from onnxsurgeon.integer.grids import Precision
from onnxsurgeon.integer.lowering import Lowered, Lowering
from onnxsurgeon.options import Budget, Progress
from onnxsurgeon.parts.layout import BYTES
from onnxsurgeon.parts.split import LARGE, NoFit, Plan, plan

LEAST_BITS, FIRST_BITS, MOST_BITS = 6, 11, 24
LEAST_LIMB, USUAL_LIMB, MOST_LIMB = 9, 13, 14
NO_SLOWER = 1.1, 0.2  # a share and seconds; within them, more bits are taken to be free
MEMORY_STEP, MOST_MEMORY = 1.1, 10**10


@dataclass(frozen=True)
class Design:
    precision: Precision
    lowered: Lowered
    plan: Plan
    outcome: Outcome
    is_widened: bool  # the held-out samples had a say in the ranges


def best_design(calibration: Calibration, budget: Budget, public_inputs: bool, progress: Progress) -> Design:
    design = Search(calibration, False, budget.tolerance, public_inputs, progress).run(budget.memory)
    if not design.outcome.refusals:
        return design
    return Search(calibration, True, budget.tolerance, public_inputs, progress).run(budget.memory)


class Search:
    def __init__(
        self,
        calibration: Calibration,
        with_held_out: bool,
        tolerance: float,
        public_inputs: bool,
        progress: Progress,
    ) -> None:
        self._calibration, self._tolerance, self._progress = calibration, tolerance, progress
        self._may_refuse = set() if with_held_out else set(calibration.held_out)
        self._is_widened = with_held_out
        blueprint = calibration.blueprint(with_held_out)
        self._lowered = functools.lru_cache(2)(
            lambda precision: Lowering(blueprint, precision).run(public_inputs)
        )
        self._outcome = functools.cache(
            lambda precision: calibration.outcome(self._lowered(precision), tolerance)
        )

    def run(self, memory: float) -> Design:
        least = self._least_bits()
        for bits in range(least, MOST_BITS + 1):
            if not (plans := self._plans(bits, memory)):
                raise self._too_little(bits, memory)
            for precision, chosen in self._with_free_bits(bits, plans, memory):
                if self._passes(precision):
                    lowered, outcome = self._lowered(precision), self._outcome(precision)
                    return Design(precision, lowered, chosen, outcome, self._is_widened)
        raise self._blame(MOST_BITS)

    def _least_bits(self) -> int:
        """Each bit halves the error, so a trial shows about where to look."""
        bits, failed = FIRST_BITS, LEAST_BITS - 1
        while not self._passes(_usual(bits)):
            if bits == MOST_BITS:
                raise self._blame(bits)
            excess = self._outcome(_usual(bits)).agreement.error / self._tolerance
            more = min(math.ceil(math.log2(excess)), 4) if 1 < excess < math.inf else 2
            bits, failed = min(bits + more, MOST_BITS), bits
            try:
                self._lowered(_usual(bits))
            except CannotFix:  # so many no longer fit the integers
                raise self._blame(failed) from None
        while bits - 1 > failed and self._outcome(_usual(bits)).agreement.error < 0.8 * self._tolerance:
            if not self._passes(_usual(bits - 1)):
                break
            bits -= 1
        return bits

    def _passes(self, precision: Precision) -> bool:
        self._progress(f"trying {precision.bits} bits")
        outcome = self._outcome(precision)
        return outcome.agreement.mismatch is None and outcome.refusals.keys() <= self._may_refuse

    def _plans(self, bits: int, memory: float) -> list[tuple[Precision, Plan]]:
        """The quickest first. Short limbs take more gates, and long ones take longer tables."""
        found: list[tuple[Precision, Plan]] = []
        even = {bits + 1, bits, math.ceil((bits + 1) / 2), LEAST_LIMB + 1, LEAST_LIMB}
        others = sorted(even.intersection(range(LEAST_LIMB, MOST_LIMB + 1)), reverse=True)
        for limb in dict.fromkeys([_usual(bits).limb, *others]):
            self._progress(f"laying out {bits} bits in limbs of {limb}")
            precision = Precision(bits, limb)
            try:
                found.append((precision, plan(self._lowered(precision).program, limb, memory)))
            except NoFit:
                continue
            seconds = [chosen.seconds for _, chosen in found]
            if min(seconds) > LARGE or (limb < bits and seconds[-1] > 1.2 * min(seconds)):
                break
        return sorted(found, key=lambda pair: pair[1].seconds)

    def _with_free_bits(
        self, bits: int, plans: list[tuple[Precision, Plan]], memory: float
    ) -> list[tuple[Precision, Plan]]:
        """Time goes up in steps, with the rows and columns. Bits that fill a step are margin for unseen inputs."""
        quickest = plans[0][1]
        if len(quickest.parts) > 1:
            return plans
        limit, free = quickest.seconds * NO_SLOWER[0] + NO_SLOWER[1], []

        def is_slower(more: int) -> bool:
            try:
                best = [
                    x for x in self._plans(more, memory)[:1] if x[1].seconds <= limit and len(x[1].parts) == 1
                ]
            except CannotFix:  # so many bits no longer fit the integers
                return True
            free.extend(best)
            return not best

        if bits < MOST_BITS and not is_slower(bits + 1):
            bisect.bisect_left(range(bits + 2, MOST_BITS + 1), True, key=is_slower)
        return [*sorted(free, key=lambda pair: -pair[0].bits), *plans]

    def _too_little(self, bits: int, memory: float) -> CannotFix:
        enough = max(memory, BYTES.start)
        while not self._plans(bits, enough := _round_up(enough * MEMORY_STEP)):
            if enough > MOST_MEMORY:
                return CannotFix(
                    f"a proof of this model would be larger than the limit of {byte_text(limits.PROOF_BYTES)}.",
                    "Choose smaller sizes, or fewer --outputs.",
                )
        return CannotFix(
            f"no split of this model fits in {byte_text(memory)}.",
            f"The least that would do is about --memory {enough / 1e6:.0f}MB.",
        )

    def _blame(self, bits: int) -> CannotFix:
        precision = _usual(bits)
        outcome, lowered = self._outcome(precision), self._lowered(precision)
        causes = [
            f"sample {at} is refused, as {why}"
            for at, why in outcome.refusals.items()
            if at not in self._may_refuse
        ]
        causes = causes[:1] or [
            outcome.agreement.mismatch or "",
            self._calibration.culprit(lowered, self._tolerance) or "",
        ]
        return CannotFix(
            f"no precision up to {bits} bits meets the tolerance: {'; '.join(filter(None, causes))}.",
            "Raise --tolerance, or leave out the outputs that need that node with --outputs.",
        )


def _usual(bits: int) -> Precision:
    return Precision(bits, min(max(bits + 1, LEAST_LIMB), USUAL_LIMB))


def _round_up(memory: float) -> float:
    return math.ceil(memory / 1e6) * 1e6
