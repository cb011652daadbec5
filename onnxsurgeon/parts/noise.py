"""Random lookups that hide the real ones.

For each column, halo2 commits to how often each table entry is looked up, and does not blind that. Without noise,
anyone could test a guess of the input against a proof. docs/security.md gives the argument.
"""

import numpy as np

from onnxsurgeon.integer.program import Array

SHORTEST_TABLE = 512  # noise is drawn below this
PER_COLUMN = 104  # so that no set of counts is likelier than 104! / 512^104 < 2^-384


def noise_places(lookups: int, rows: int, inner_columns: int) -> Array:
    """Before which of a table's lookups to put a random one.

    Slots run across the inner columns, and then down a block of `rows`. Runs of noise stand at both ends and less than
    a block apart, so a block with a real lookup holds a whole run, wherever ezkl begins it.
    """
    run = PER_COLUMN * inner_columns
    starts = [*range(0, lookups, rows * inner_columns - 2 * run), lookups]
    return np.repeat(starts, run)
