"""Random lookups that hide the real ones.

For each column, halo2 reveals three field elements and two commitments that depend on its lookups and are not blinded.
Without noise, anyone could test a guess of the input, or of a table, against a proof. docs/security.md gives the argument.
"""

import numpy as np

from onnxsurgeon.compiler.constraints.gates import Wiring, flat
from onnxsurgeon.compiler.ir.program import Array, Tensor

# Random lookups read this many entries at the start of a table, and those must all be public.
SHORTEST_TABLE = 512
# The counts of this many random lookups have 384 bits of min-entropy, of which one field element can reveal 254. With
# their order they have 936 bits, of which three field elements can reveal 762.
PER_COLUMN = 104


def noise_places(entries: int, lookups: int, rows: int, inner_columns: int) -> Array:
    """Return, for each random lookup in a table, the number of the real lookup before which it stands.

    Slots run across the inner columns, and then down a block of `rows`. Runs of noise stand at both ends and less than
    a block apart, so a block with a real lookup holds a whole run, wherever ezkl begins it. A table of one
    entry needs none, since every lookup in it is the same.
    """
    run = PER_COLUMN * inner_columns if entries > 1 else 0
    starts = [*range(0, lookups, rows * inner_columns - 2 * run), lookups]
    return np.repeat(starts, run)


def padding_of(table: Tensor) -> int:
    """Return how many zeros stand before the table's own entries in a part, for the random lookups to read."""
    return 0 if table.is_public else SHORTEST_TABLE


def noise_reads_secrets(wiring: Wiring) -> bool:
    """Return whether a random lookup could read an entry that depends on the input.

    The end of a block can cut a few random lookups off from their run. They are then too few to hide each other, and the
    proof reveals the entries that they read.
    """
    read = [gate.operands[0][:SHORTEST_TABLE] for gate in wiring.gates if gate.kind == "lookup"]
    return not np.isin(flat(read), wiring.cells_of("constant", "folded")).all()
