"""Draws amounts as a bar chart in plain text."""

from collections.abc import Callable, Mapping

from onnxsurgeon.cli.terminal import columns
from onnxsurgeon.errors import counted

BAR_WIDTH = 30  # characters, for the longest bar of a chart
MOST_BARS = 16


def bars(
    amounts: Mapping[str, float], text: Callable[[float], str] = "{:,}".format, most: int = MOST_BARS
) -> list[str]:
    """Return a line for each of the `most` largest amounts, in their own order, and one for all the others."""
    total, largest = sum(amounts.values()), sorted(amounts, key=lambda name: -amounts[name])[:most]
    shown = {name: amount for name, amount in amounts.items() if name in largest}
    if rest := sum(amount for name, amount in amounts.items() if name not in largest):
        shown[f"({counted(len(amounts) - len(shown), 'other')})"] = rest
    width = max(len(text(amount)) for amount in (total, *shown.values()))
    return columns(
        (
            name,
            text(amount).rjust(width),
            f"{amount / total:4.0%}",
            "#" * round(BAR_WIDTH * amount / max(shown.values())),
        )
        for name, amount in shown.items()
    )
