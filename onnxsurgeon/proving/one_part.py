"""A contract verifies a circuit of one part. For a circuit of several, this estimates the --memory that would
give one.
"""

import math
from collections import Counter

from onnxsurgeon import limits
from onnxsurgeon.backends.columns import longest_column
from onnxsurgeon.compiler.constraints.cost import BYTES
from onnxsurgeon.compiler.constraints.layout import GateCounts
from onnxsurgeon.compiler.ir.program import Program, Tensor
from onnxsurgeon.compiler.partition.parts import LOGROWS, SPARE_SALTS
from onnxsurgeon.compiler.partition.planner import USABLE_SHARE
from onnxsurgeon.errors import CannotFix, byte_text, counted
from onnxsurgeon.field import PACKED_BITS
from onnxsurgeon.proving.folder import CircuitFolder

# `compile` also tries longer and shorter limbs, and would take a split of those if it were quicker.
HEADROOM = 2
MOST_MEMORY = 10**12  # no larger --memory is suggested


def require_one_part(folder: CircuitFolder) -> None:
    """Raise `CannotFix` for a circuit of several parts, with advice on how to get one."""
    has_challenges = any(wiring.challenges for wiring in folder.wirings)
    if has_challenges and folder.manifest.terms and folder.manifest.terms.public_weights:
        raise CannotFix(
            "the circuit checks its products by challenges, for which a verifier must multiply all the weights. "
            "A contract cannot.",
            "Compile it without --public-weights, or check the proof with `onnxsurgeon verify`.",
        )
    if len(folder.parts) == 1 and not has_challenges:
        return
    memory = enough_memory(folder)
    if memory > MOST_MEMORY:
        advice = (
            f"No --memory up to {byte_text(MOST_MEMORY)} is likely to give one part. "
            "Choose a smaller model or smaller sizes, or check the proof with `onnxsurgeon verify`."
        )
    else:
        flag = f"{math.ceil(memory / 1e8) * 100}MB" if memory < 2e9 else f"{math.ceil(memory / 1e9)}GB"
        advice = f"Compile it again with --memory {flag}, which is estimated to be enough for one part."
    raise CannotFix(
        f"the circuit has {counted(len(folder.parts), 'part')}{' with challenges' if has_challenges else ''}, and a "
        "contract verifies one without: links between parts, and challenges, are checked off the chain.",
        advice,
    )


def enough_memory(folder: CircuitFolder) -> float:
    """Estimate the memory for all the parts' gates, tables and cells in one part. It errs upwards, as links
    would go.
    """
    counts = Counter(part.template for part in folder.parts)
    wirings = [(folder.wirings[template], count) for template, count in counts.items()]
    own_cells = sum(count * (wiring.cell_count - sum(map(len, wiring.received))) for wiring, count in wirings)
    if own_cells > limits.PART_CELLS:
        return math.inf
    lookups = Counter[int]()
    for wiring, count in wirings:
        for entries, results in GateCounts.of(wiring).tables:
            lookups[entries] += count * results
    tables = [*lookups.items(), *((entries, 1) for entries in _joined_tables(folder.program))]
    slots = sum(layout.slots for layout in folder.layouts())
    joined = GateCounts([(slots, 1)], tables, sum(count * len(wiring.public) for wiring, count in wirings))
    cells = sum(count * len(column) for wiring, count in wirings for column in wiring.columns)
    costs = (
        BYTES.of(layout)
        for logrows in range(max(joined.least_logrows, LOGROWS.start), LOGROWS.stop)
        for layout in joined.layouts(logrows, 2 + cells // longest_column(logrows), SPARE_SALTS + 1)
    )
    return HEADROOM * min(costs, default=math.inf) / USABLE_SHARE


def _joined_tables(program: Program) -> list[int]:
    """Return the lengths of the lookup tables, assuming that all are pieces of one table that was cut.

    A table of rows counts as one table for each cell of a packed row.
    """
    pieces = {x.operands[0] for x in program.tensors if x.op == "lookup"}
    entries = sum(x.shape[0] for x in pieces)
    cells = sum(x.shape[0] * math.ceil(x.size / x.shape[0] / (PACKED_BITS // _bits(x))) for x in pieces)
    return [entries] * math.ceil(cells / max(entries, 1))


def _bits(table: Tensor) -> int:
    return max(table.high.bit_length(), 1)
