"""The planner: it chooses how to prove a program within a worker's memory.

    program -> challenge -> align -> tile -> slice -> assign -> link -> plan

`challenge` picks the products that a challenge checks, and `align` wires like layers alike. `tile` and `slice_segments`
cut what is too large, `assign` groups the tensors into partitions, and `link` builds the parts. All but the last go by the cost model's estimates. Only the last gives exact costs, and those decide.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from onnxsurgeon import limits
from onnxsurgeon.compiler.constraints.cost import BYTES, CostModel
from onnxsurgeon.compiler.constraints.layout import PROOF_BYTES_PER_COLUMN
from onnxsurgeon.compiler.constraints.noise import padding_of
from onnxsurgeon.compiler.ir.program import FREE, Program
from onnxsurgeon.compiler.partition.aligning import align
from onnxsurgeon.compiler.partition.assignment import Partition, assign
from onnxsurgeon.compiler.partition.challenging import challenge
from onnxsurgeon.compiler.partition.parts import Plan, link, plans_of_one_part
from onnxsurgeon.compiler.partition.segments import is_small
from onnxsurgeon.compiler.partition.slicing import slice_segments
from onnxsurgeon.compiler.partition.tiling import tile

# Of the memory and of a proof's size limit, since the real figures may exceed the predictions.
USABLE_SHARE = 0.9
MOST_SPLIT_LOGROWS = 16  # For one of several parts. A longer table is tiled.
MOST_PARTS = 10_000  # A proof of more parts would be past the verifier's limit.
FEW_PARTS = 6  # A plan with no more is quick to build, so it is also tried with neighbours joined.
# A program that takes longer to prove is also slow to plan, so fewer plans are tried.
SLOW_PLAN_SECONDS = 4000


class NoFit(Exception):
    """No plan keeps to the memory and to the limit on a proof's size."""


def plan(
    program: Program, limb: int, memory: float, for_contract: bool = True, may_split: bool = True
) -> Plan:
    """Return the quickest plan whose parts can each be proved in `memory` bytes, or raise NoFit.

    With `for_contract`, the program stays in one part without challenges if that fits, since only then can a contract
    verify it. Otherwise, if it `may_split`, it is also split at a few numbers of rows, each with and without slicing.
    Small layers that repeat can be quicker without: they share keys as they are, and fewer values cross between parts.
    """
    memory *= USABLE_SHARE
    model = CostModel(limb, MOST_SPLIT_LOGROWS, memory)
    if for_contract and (plans := _in_one_part(program, model)):
        return min(plans, key=lambda found: found.seconds)
    program = challenge(program, model)
    size, plans = model.size_of(program), _in_one_part(program, model)
    program = align(program, CostModel(limb, limb + 1, memory))
    for logrows in _logrows_to_try(program, limb) if may_split else ():
        model = CostModel(limb, logrows, memory)
        best = split(program, size, model, with_slices=True)
        if best is None or best.seconds <= SLOW_PLAN_SECONDS:
            both = best, split(program, size, model, with_slices=False)
            best = min(filter(None, both), key=lambda found: found.seconds_with_keys, default=None)
        if best and sum(part.layout.proof_bytes for part in best.parts) <= USABLE_SHARE * limits.PROOF_BYTES:
            plans = [min([*plans, best], key=lambda found: found.seconds)]  # A large plan fills much memory.
    if not plans:
        raise NoFit
    return min(plans, key=lambda found: found.seconds)


def _in_one_part(program: Program, model: CostModel) -> list[Plan]:
    plans = plans_of_one_part(program, model.limb) if model.may_be_one_part(program) else []
    return [found for found in plans if found.memory <= model.memory]


def split(program: Program, size: float, model: CostModel, with_slices: bool) -> Plan | None:
    """Run the passes until every part keeps to the model's memory, or return None if that cannot be done.

    If a part comes out too large, the estimates were too low by at least its excess. The passes then run again, with
    that much less memory to fill. Estimates rise in steps of a column, so the first correction is at least one
    column. That minimum doubles with each round, so a part that cannot be made smaller ends the search soon.

    `size` is the estimate of the whole program, in slots. It tells early whether the proof would be too long.
    """
    memory = model.memory
    least_correction = (BYTES.per_column + BYTES.per_lookup) * model.rows
    least_proof_bytes = model.columns(size) * PROOF_BYTES_PER_COLUMN
    while least_proof_bytes <= limits.PROOF_BYTES and size <= MOST_PARTS * model.full_part.size:
        cut = tile(program, model)
        if with_slices or not all(is_small(x, model) for x in cut.tensors if x.op not in FREE):
            cut = slice_segments(cut, model, sparingly=not with_slices)
        found = link(cut, partitions := assign(cut, model), model, memory)
        if found is None or found.memory <= memory:
            return found and _merged(found, partitions, model)
        model = replace(model, memory=model.memory - max(found.memory - memory, least_correction))
        least_correction *= 2
    return None


def _merged(plan: Plan, partitions: list[Partition], model: CostModel) -> Plan:
    """Join neighbouring parts for as long as their exact layouts show that this fits and is quicker.

    The estimates are cautious, and a needless part matters most where there are few. Parts that share a key stay.
    """
    memory, copies = plan.recipe.memory, Counter(part.template for part in plan.parts)
    is_free = [not own.is_group and copies[x.template] == 1 for own, x in zip(partitions, plan.parts)]
    for at in range(len(partitions) - 1 if len(partitions) <= FEW_PARTS else 0):
        if is_free[at] and is_free[at + 1]:
            fewer = [*partitions[:at], partitions[at].joined(partitions[at + 1]), *partitions[at + 2 :]]
            found = link(plan.program, fewer, model, memory)
            if found and found.memory <= memory and found.seconds < plan.seconds:
                return _merged(found, fewer, model)
    return plan


def _logrows_to_try(program: Program, limb: int) -> Iterable[int]:
    """Try enough rows for the longest function table; twice that, so that tables can share a block; and the fewest."""
    tables = [x.operands[0] for x in program.tensors if x.op == "lookup"]
    enough = max([2**limb, *(x.size + padding_of(x) for x in tables if len(x.shape) == 1)]).bit_length()
    return dict.fromkeys([min(enough, MOST_SPLIT_LOGROWS), min(enough + 1, MOST_SPLIT_LOGROWS), limb + 1])
