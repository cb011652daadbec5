"""Finds ezkl's settings with the fewest rows for a given precision. Call `smallest_settings` in a child process."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxsurgeon.backends.prover import make_settings

LOWEST_LOGROWS, HIGHEST_LOGROWS = 6, 26  # ezkl's limits
SPARE_ROWS = 16  # ezkl keeps the end of each column for blinding
TABLE_COLUMNS = 6  # a table may span up to 12, but each slows the proof
FEWEST_LEG_BITS = 5  # the search tries no shorter legs


def rounded_range(ranges: Sequence[tuple[int, int]], margin: int) -> tuple[int, int]:
    """Return a range that covers all of these `margin` times over, with its ends rounded out to powers of two.

    Settings are public, and an exact end would give away the sample that reached it.
    """

    def rounded_up(end: int) -> int:
        return 1 << (end * margin - 1).bit_length() if end > 0 else 0

    return -rounded_up(-min(low for low, _ in ranges)), rounded_up(max(high for _, high in ranges))


def smallest_settings(
    model: Path, settings: Path, arguments: Mapping[str, Any], search: bool
) -> dict[str, Any]:
    """Write the settings with the lowest logrows for these arguments, and return them.

    ezkl decomposes an integer into digits, which it calls legs. Shorter legs need a smaller table but more
    rows. With `search`, other lengths are tried, each with enough legs for the integers that `arguments` allow.
    """

    def write(**changes: int) -> dict[str, Any]:
        return make_settings(model, settings, {**arguments, **changes})

    best = write()
    if search:
        capacity = _leg_bits(best) * best["run_args"]["decomp_legs"]
        for legs in range(2, capacity // FEWEST_LEG_BITS + 1):
            bits = math.ceil(capacity / legs)
            if legs >= best["run_args"]["decomp_legs"] and _logrows(best) > _leg_bits(best) + 1:
                break  # the table is no longer what sets the size
            if bits + 1 < _logrows(best):
                tried = write(decomp_base=2**bits, decomp_legs=legs)
                if _logrows(tried) < _logrows(best):
                    best = tried
                elif legs > best["run_args"]["decomp_legs"]:
                    break
    if _logrows(best) > HIGHEST_LOGROWS:
        raise RuntimeError(f"the circuit needs logrows {_logrows(best)}, and ezkl ends at {HIGHEST_LOGROWS}")
    chosen = best["run_args"]
    return write(decomp_base=chosen["decomp_base"], decomp_legs=chosen["decomp_legs"], logrows=_logrows(best))


def _leg_bits(content: Mapping[str, Any]) -> int:
    return int(content["run_args"]["decomp_base"] - 1).bit_length()


def _logrows(content: Mapping[str, Any]) -> int:
    arguments, (hash_rows, hashes) = content["run_args"], content["module_sizes"]["poseidon"]
    tables = [arguments["lookup_range"], *content["required_range_checks"]]
    rows = max(
        content["num_rows"],
        content["total_const_size"] / arguments["num_inner_cols"],
        content["total_dynamic_col_size"] + content["total_shuffle_col_size"],
        sum(map(math.prod, content["model_instance_shapes"])) + sum(hashes),
        hash_rows,
        arguments["decomp_base"],
        *((high - low) / TABLE_COLUMNS for low, high in tables),
    )
    return max(math.ceil(math.log2(rows + SPARE_ROWS)), LOWEST_LOGROWS)
