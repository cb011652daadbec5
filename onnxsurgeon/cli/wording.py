"""How tensors, errors and sizes are put, in every command."""

import re
from collections.abc import Sequence

from onnxsurgeon.cli.terminal import columns
from onnxsurgeon.errors import shape_text
from onnxsurgeon.report import Tensor


def tensor_lines(tensors: Sequence[Tensor]) -> list[str]:
    """One line for tensors that differ only in their layer's number."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for x in tensors:
        groups.setdefault((re.sub(r"\d+", "*", x.name), x.type, shape_text(x.shape)), []).append(x.name)
    return columns(
        (names[0] if len(names) == 1 else f"{pattern} ({len(names)})", element_type, dims)
        for (pattern, element_type, dims), names in groups.items()
    )


def figures(error: float | None, same_winner: float | None) -> list[str]:
    winner = [] if same_winner is None else [f"same winner at {same_winner:.0%} of positions"]
    return [] if error is None else [f"error {error:.2g}", *winner]


def byte_text(count: float) -> str:
    unit, name = next(
        ((10**e, name) for e, name in ((12, "TB"), (9, "GB"), (6, "MB")) if count >= 10**e), (10**3, "kB")
    )
    return f"{count / unit:,.1f} {name}"
