"""The phrases for tensors, errors and times that several commands share."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from onnxsurgeon.cli.charts import bars
from onnxsurgeon.cli.terminal import columns
from onnxsurgeon.errors import counted, listed, shape_text, share_text
from onnxsurgeon.report import Tensor

if TYPE_CHECKING:
    from onnxsurgeon.commands.ranges import ColumnRange
    from onnxsurgeon.commands.results import Accuracy
    from onnxsurgeon.proving.formats import Port
    from onnxsurgeon.surgery.checks.fidelity import Fidelity

SHOWN_VALUES = 10
SHOWN_RANGES = 32
SHOWN_OUTLIERS = 5
HISTOGRAM_ENDS = (0.01, 0.1, 0.25, 0.5, 1, 2)  # as shares of the tolerance


def tensor_lines(tensors: Sequence[Tensor]) -> list[str]:
    """Describe each tensor in a line. Tensors that differ only in their layer's number share one."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for x in tensors:
        groups.setdefault((re.sub(r"\d+", "*", x.name), x.type, shape_text(x.shape)), []).append(x.name)
    return columns(
        (names[0] if len(names) == 1 else f"{pattern} ({len(names)})", element_type, dims)
        for (pattern, element_type, dims), names in groups.items()
    )


def range_lines(ranges: Sequence["ColumnRange"]) -> list[str]:
    """Give the range of each column in a line, up to a limit."""

    def text(x: "ColumnRange") -> str:
        return "any that later steps take" if math.isinf(x.high) else f"{x.low:.9g} to {x.high:.9g}"

    more = [f"and {len(ranges) - SHOWN_RANGES:,} more columns"] if len(ranges) > SHOWN_RANGES else []
    return columns((x.name, text(x)) for x in ranges[:SHOWN_RANGES]) + more


def figures(error: float | None, same_winner: float | None) -> list[str]:
    """Return the phrases for a check's error and its share of equal winners, as far as it has them."""
    winner = [] if same_winner is None else [f"same winner at {same_winner:.0%} of positions"]
    return [] if error is None else [f"error {error:.2g}", *winner]


def duration(seconds: float) -> str:
    """Write a time in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def percent(share: float) -> str:
    """Write a share as a percentage, rounded down, so that only the whole is 100%."""
    return f"{math.floor(share * 1e4 + 1e-6) / 100:g}%"


def label_lines(fidelity: "Fidelity") -> list[str]:
    """Say how many labels are the original's, if the model gives labels."""
    if fidelity.same_label is None:
        return []
    others = listed(map(str, fidelity.samples_with_other_labels))
    same = f"the original's in {fidelity.labels - fidelity.other_labels:,} of {fidelity.labels:,} ({percent(fidelity.same_label)})"
    return [same + (others and f"; they differ in sample {others}")]


def error_text(fidelity: "Fidelity") -> str:
    """Say how large the worst error is, and in which sample."""
    masked = "; masked positions left out" if fidelity.masked else ""
    worst = f", in sample {fidelity.worst_sample}" if fidelity.error else ""
    return f"at most {share_text(fidelity.error)} of an output's largest magnitude{worst}{masked}"


def histogram_lines(errors: Sequence[float], tolerance: float | None) -> list[str]:
    """Say how many of the errors are within the tolerance, and draw how they are spread."""
    if not tolerance or not any(errors):
        return []
    ends = [tolerance * share for share in HISTOGRAM_ENDS]
    counts = Counter(bisect.bisect_left(ends, error) for error in errors)
    names = [*(f"up to {share_text(end)}" for end in ends), "more"]
    passing = sum(error <= tolerance for error in errors)
    within = f"{passing:,} of {len(errors):,} ({percent(passing / len(errors))}) are within {share_text(tolerance)}"
    return [
        f"{within}, which `prove` accepts",
        *bars({names[at]: counts[at] for at in range(max(counts) + 1)}),
    ]


def outlier_lines(counts: Mapping[str, int]) -> list[str]:
    """Name the columns that most often leave their range."""
    return [
        f"{name} leaves its range in {counted(n, 'sample')}"
        for name, n in list(counts.items())[:SHOWN_OUTLIERS]
    ]


def value_lines(
    ports: Sequence["Port"],
    values: Mapping[str, Any],
    winners: Mapping[str, Sequence[object]],
    digits: int = 6,
) -> list[str]:
    """Give the first values of each tensor in a line, with its labels and winners."""

    def text(port: "Port") -> str:
        items = [_value_text(x, port, digits) for x in values[port.name].ravel()]
        if len(port.labels) == len(items) > 1:
            items = [f"{label}: {item}" for label, item in zip(port.labels, items)]
        won = f" -> {listed(map(str, winners[port.name]), SHOWN_VALUES)}" if port.name in winners else ""
        return listed(items, SHOWN_VALUES) + won

    return columns((port.name, shape_text(values[port.name].shape), text(port)) for port in ports)


def _value_text(x: Any, port: "Port", digits: int) -> str:
    """A float that is shown exactly gets the fewest digits that tell it from its neighbours."""
    if not port.type.startswith("float"):
        return str(x)
    if port.ordered:
        return "missing" if math.isnan(x) else str(x).removesuffix(".0")
    return f"{x:.{digits}g}"


def accuracy_text(found: "Accuracy") -> str:
    """Give the circuit's accuracy beside the original's."""
    shown = percent if found.measure == "accuracy" else "{:,.6g}".format
    original = (
        "--against MODEL adds the original's"
        if found.original is None
        else f"original {shown(found.original)}"
    )
    measure = "" if found.measure == "accuracy" else f"{found.measure}: "
    return f"{measure}circuit {shown(found.circuit)}, {original} ({found.output}, on {counted(found.rows, 'row')})"
