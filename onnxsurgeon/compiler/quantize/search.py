"""Finds the fewest bits that meet a tolerance, and the limb with which the planner proves them soonest."""

import bisect
import functools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np

from onnxsurgeon import limits
from onnxsurgeon.compiler.constraints.cost import BYTES, CostModel
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.partition.challenging import challenge
from onnxsurgeon.compiler.partition.parts import LIMBS, Plan
from onnxsurgeon.compiler.partition.planner import (
    MOST_SPLIT_LOGROWS,
    SLOW_PLAN_SECONDS,
    USABLE_SHARE,
    NoFit,
    plan,
)
from onnxsurgeon.compiler.quantize.accuracy import Examiner, Outcome
from onnxsurgeon.compiler.quantize.disclosure import Disclosure
from onnxsurgeon.compiler.quantize.lowering import Lowered, lower
from onnxsurgeon.compiler.quantize.parameters import Precision
from onnxsurgeon.compiler.quantize.plan import NEURAL, LoweringPlan
from onnxsurgeon.errors import CannotFix, byte_text, share_text
from onnxsurgeon.options import Progress

BITS = range(6, 25)  # The widths of a usual tensor that the search may choose.
FIRST_BITS = 11  # It starts here, which suits most small models.
USUAL_LIMB = 13  # Accuracy is tried with limbs of up to this many bits, before the quickest limb is chosen.
FILLED_LIMBS = range(12, LIMBS.stop)  # A shorter limb is too coarse for a whole tensor.
FEWEST_COLUMNS = (
    4  # A limb is too long if the memory allows a part fewer columns of the rows that its table needs.
)
MOST_EXTRA_BITS = 7  # Filled limbs are given up if a usual tensor needs so many bits beyond one.
ROOM_FOR_A_BIT = 0.7  # A bit less is tried if the errors are within this share of what is allowed.
SMALL_SECONDS = (
    60  # A model with public weights gives up its contract for speed only if its proof takes longer.
)
FREE_SHARE = 1.1  # Further bits count as free if a proof then takes at most this many times as long,
FREE_SECONDS = 0.2  # and this many seconds more.
AMPLE = 0.1  # Not even that is paid if the errors are within this share of what is allowed without it.
NEAR_BEST = 1.25  # A risk that no precision removes may be this many times the least that was seen.
LARGEST_USEFUL_TOLERANCE = 0.25  # A refusal never advises a larger one.
MEMORY_STEP = 1.1  # The least memory that would do is found in steps of this factor,
MOST_MEMORY = 10**10  # up to this many bytes.


@dataclass(frozen=True)
class Design:
    """A circuit that is ready to be written: its precision, its program, its parts, and how it did on the samples."""

    precision: Precision
    lowered: Lowered
    plan: Plan
    outcome: Outcome
    is_widened: bool  # Whether the held-out samples had a say in the ranges.


def best_design(examiner: Examiner, memory: float, shown: Disclosure, progress: Progress) -> Design:
    """Search with the held-out samples kept out of the ranges. If one of them is then refused, search again with all."""
    design = Search(examiner, False, shown, progress).run(memory)
    if not design.outcome.refusals:
        return design
    return Search(examiner, True, shown, progress).run(memory)


class Search:
    """One search for a precision.

    A precision is *right* if its program is right on every sample. It *passes* if it also keeps each risk for unseen
    inputs within the tolerance. A model that jumps, as a tree on computed features does, is always off somewhere. If no
    precision passes, the risks of the one that comes closest are therefore allowed.
    """

    def __init__(
        self, examiner: Examiner, with_held_out: bool, shown: Disclosure, progress: Progress
    ) -> None:
        self._examiner, self._progress, self._is_widened = examiner, progress, with_held_out
        self._shown = shown
        self._may_refuse = set() if with_held_out else set(examiner.calibration.held_out)
        self._lowered = functools.lru_cache(2)(lambda x: lower(self._plan, x, shown))
        self._outcomes: dict[Precision, Outcome | CannotFix] = {}
        self._allowed_risks: Array = np.ones(())

    @functools.cached_property
    def _plan(self) -> LoweringPlan:
        return self._examiner.calibration.lowering_plan(self._is_widened, self._examiner.judges_by_channel)

    def run(self, memory: float) -> Design:
        """Return the quickest design that passes, but keep one that a contract can verify if the model is small."""
        designs = [self._with_fewest_bits(memory)] if self._may_be_small(memory) else []
        if not any(self._is_small(design.plan) for design in designs):
            designs += self._with_filled_limbs(memory)
        return min(
            designs or [self._with_fewest_bits(memory)], key=lambda design: design.plan.seconds_with_keys
        )

    def _may_be_small(self, memory: float) -> bool:
        """Whether its gates could fit one part, or else it is no model for which filled limbs are tried."""
        if self._plan.numerics is not NEURAL or self._plan.has_unlike_channels:
            return True
        try:
            program = self._lowered(precision := _usual(FIRST_BITS)).program
        except CannotFix:
            return True
        size = CostModel(precision.limb, MOST_SPLIT_LOGROWS, memory).size_of(program)
        return size * (BYTES.per_column + BYTES.per_lookup) < memory

    def _is_small(self, chosen: Plan) -> bool:
        is_for_contract = len(chosen.parts) == 1 and not chosen.parts[0].wiring.challenges
        return is_for_contract and (chosen.seconds <= SMALL_SECONDS or not self._shown.public_weights)

    def _with_filled_limbs(self, memory: float) -> Iterator[Design]:
        """Yield designs whose tensors each fill a limb, from the longest limb down for as long as the errors allow."""
        passing: dict[Precision, float] = {}  # the estimated size of each
        for limb in reversed(FILLED_LIMBS if self._plan.numerics is NEURAL else []):
            model = CostModel(limb, limb + 1, memory * USABLE_SHARE)
            if model.full_part.slots < FEWEST_COLUMNS * model.rows:
                continue
            widths = [limb] if passing else range(limb, limb + MOST_EXTRA_BITS)
            tried = (Precision(bits, limb, fills_limbs=True) for bits in widths)
            if (precision := next(filter(self._passing, tried), None)) is None:
                break
            passing[precision] = model.size_of(challenge(self._lowered(precision).program, model))
            outcome = cast(Outcome, self._outcomes[precision])
            if precision.bits > limb or self._excess(outcome) > ROOM_FOR_A_BIT:
                break
        for precision in sorted(passing, key=lambda x: passing[x] * (1 + x.limb / 100))[:2]:
            self._progress(f"laying out {precision.bits} bits in limbs of {precision.limb}")
            with suppress(NoFit):
                chosen = plan(self._lowered(precision).program, precision.limb, memory, for_contract=False)
                yield self._design(precision, chosen)
                if chosen.seconds > SLOW_PLAN_SECONDS:
                    return

    def _design(self, precision: Precision, chosen: Plan) -> Design:
        outcome = cast(Outcome, self._outcomes[precision])
        return Design(precision, self._lowered(precision), chosen, outcome, self._is_widened)

    def _with_fewest_bits(self, memory: float) -> Design:
        """The limb changes the rounding of weights, so the precision of each plan is tried again."""
        for bits in range(self._least_bits(), BITS.stop):
            if not (plans := self._plans(bits, memory)):
                raise self._too_little(bits, memory)
            for precision, chosen in self._with_free_bits(bits, plans, memory):
                if self._passing(precision):
                    return self._design(precision, chosen)
        raise self._blame()

    def _least_bits(self) -> int:
        """The fewest bits that pass. Each bit halves the error, so a trial shows about where to look next."""
        bits = FIRST_BITS
        while not self._passing(_usual(bits)) and bits < BITS[-1]:
            outcome = self._outcomes[_usual(bits)]
            excess = self._excess(outcome) if isinstance(outcome, Outcome) else math.inf
            more = min(math.ceil(math.log2(excess)), 4) if 1 < excess < math.inf else 2
            bits = min(bits + more, BITS[-1])
        if not self._right_trials():  # Fewer bits may fit the integers where more do not.
            any(self._right(_usual(bits)) for bits in range(FIRST_BITS - 1, BITS[0] - 1, -2))
        if not (right := self._right_trials()):
            raise self._blame()
        if not any(map(self._passing, map(_usual, right))):
            least = np.min([x.risks for x in right.values()], 0)
            calmest = min(right.values(), key=lambda x: (x.risks / np.maximum(least, 1)).max())
            self._allowed_risks = np.where(calmest.risks > 1, NEAR_BEST * calmest.risks, 1)
        bits = min(bits for bits in right if self._passing(_usual(bits)))
        outcome = right[bits]
        while bits > BITS[0] and self._excess(outcome) < 0.8 and (fewer := self._passing(_usual(bits - 1))):
            bits, outcome = bits - 1, fewer
        return bits

    def _right_trials(self) -> dict[int, Outcome]:
        tried = [x for x in self._outcomes if x == _usual(x.bits)]
        return {x.bits: outcome for x in tried if (outcome := self._right(x))}

    def _excess(self, outcome: Outcome) -> float:
        """The factor by which the errors must still fall."""
        with np.errstate(invalid="ignore"):
            risks = np.nan_to_num(outcome.risks / self._allowed_risks, posinf=np.inf)
        return max(outcome.error / self._examiner.tolerance.share, float(risks.max()))

    def _passing(self, precision: Precision) -> Outcome | None:
        """The outcome at that precision, if it passes."""
        outcome = self._right(precision)
        return outcome if outcome and (outcome.risks <= self._allowed_risks).all() else None

    def _right(self, precision: Precision) -> Outcome | None:
        """The outcome at that precision, if the program is right on every sample."""
        if precision not in self._outcomes:
            self._progress(f"trying {precision.bits} bits")
            try:
                self._outcomes[precision] = self._examiner.outcome(self._lowered(precision))
            except CannotFix as error:  # So many bits do not fit the integers.
                self._outcomes[precision] = error
        outcome = self._outcomes[precision]
        if isinstance(outcome, CannotFix) or outcome.fault or outcome.refusals.keys() - self._may_refuse:
            return None
        return outcome

    def _plans(self, bits: int, memory: float, may_split: bool = True) -> list[tuple[Precision, Plan]]:
        """A plan for each limb that suits the bits, the quickest first. Short limbs take more gates, and long ones longer tables."""
        found: list[tuple[Precision, Plan]] = []
        even = {bits + 1, bits, math.ceil((bits + 1) / 2), *LIMBS[:2]}
        others = sorted(even.intersection(LIMBS), reverse=True)
        for limb in dict.fromkeys([_usual(bits).limb, *others]):
            self._progress(f"laying out {bits} bits in limbs of {limb}")
            precision = Precision(bits, limb)
            try:
                program = self._lowered(precision).program
                found.append((precision, plan(program, limb, memory, may_split=may_split)))
            except NoFit:
                continue
            seconds = [chosen.seconds for _, chosen in found]
            if min(seconds) > SLOW_PLAN_SECONDS or (limb < bits and seconds[-1] > 1.2 * min(seconds)):
                break
        return sorted(found, key=lambda pair: pair[1].seconds)

    def _with_free_bits(
        self, bits: int, plans: list[tuple[Precision, Plan]], memory: float
    ) -> list[tuple[Precision, Plan]]:
        """The plans, after those with more bits that are hardly slower.

        A proof's time goes up in steps, with its rows and columns. Bits that only fill a step are free margin.
        """
        quickest = plans[0][1]
        if len(quickest.parts) > 1:
            return plans
        limit, free = quickest.seconds * FREE_SHARE + FREE_SECONDS, []

        def is_slower(more: int) -> bool:
            try:
                tried = self._plans(more, memory, may_split=False)[:1]
            except CannotFix:  # So many bits no longer fit the integers.
                return True
            best = [(x, own) for x, own in tried if own.seconds <= limit]
            free.extend(best)
            return not best

        if bits < BITS[-1] and not is_slower(bits + 1):
            bisect.bisect_left(range(bits + 2, BITS.stop), True, key=is_slower)
        by_bits = [*sorted(free, key=lambda pair: -pair[0].bits), *plans]
        no_slower = next(pair for pair in by_bits if pair[1].seconds <= quickest.seconds)
        outcome = self._passing(no_slower[0])
        return [no_slower] if outcome and self._excess(outcome) <= AMPLE else by_bits

    def _too_little(self, bits: int, memory: float) -> CannotFix:
        """The refusal of a memory budget, with the least budget that would do."""
        enough = max(memory, BYTES.start)
        while not self._plans(bits, enough := _round_up(enough * MEMORY_STEP)):
            if enough > MOST_MEMORY:
                return CannotFix(
                    f"a proof of this model would be larger than the limit of {byte_text(limits.PROOF_BYTES)}.",
                    "Choose smaller sizes, or fewer --outputs.",
                )
        advice = f"The least that would do is about --memory {enough / 1e6:.0f}MB."
        return CannotFix(f"no split of this model fits in {byte_text(memory)}.", advice)

    def _blame(self) -> CannotFix:
        """Says what went wrong at the precision that came closest, and advises only what would get past that."""
        outcomes = {x: outcome for x, outcome in self._outcomes.items() if isinstance(outcome, Outcome)}
        if not outcomes:
            return next(error for error in self._outcomes.values() if isinstance(error, CannotFix))
        refused = {x: outcome.refusals.keys() - self._may_refuse for x, outcome in outcomes.items()}
        precision = min(outcomes, key=lambda x: (len(refused[x]), outcomes[x].error))
        outcome, start = outcomes[precision], f"no precision up to {BITS[-1]} bits meets the tolerance"
        for at in sorted(refused[precision]):
            advice = "If such inputs need no proof, leave them out of the data."
            return CannotFix(f"{start}: sample {at} is refused, as {outcome.refusals[at]}.", advice)
        if (fault := outcome.fault) is None:
            return CannotFix(f"{start} in a circuit that fits the memory.", "Raise --memory.")
        culprit = self._examiner.culprit(self._lowered(precision), fault.sample)
        if fault.has_other_label:
            cause = f"{fault.error.place} differs from the original's, since a rounding decides it"
            advice = "Leave that sample out of the data: `prove` refuses any input on which the two differ."
        else:
            cause = f"{fault.error}, and the tolerance is {share_text(self._examiner.tolerance.share)}"
            advice = self._advice_on(outcome.error)
        where = f"; {culprit}" if culprit else ""
        return CannotFix(f"{start}: on sample {fault.sample}, {cause}{where}.", advice)

    def _advice_on(self, error: float) -> str:
        if self._examiner.calibration.has_stated_ranges:
            return "A narrower --range leaves more bits for the values that matter."
        if error < LARGEST_USEFUL_TOLERANCE:
            return f"--tolerance {math.ceil(error * 105) / 100} would do."
        return "The model magnifies a rounding beyond any tolerance, so it must be changed there."


def _usual(bits: int) -> Precision:
    return Precision(bits, min(max(bits + 1, LIMBS[0]), USUAL_LIMB))


def _round_up(memory: float) -> float:
    return math.ceil(memory / 1e6) * 1e6
