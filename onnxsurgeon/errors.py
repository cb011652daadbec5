"""The errors that users see, and the wording that they share."""

import difflib
from collections.abc import Iterable, Sequence


class SurgeonError(Exception):
    """What went wrong and why, then what to do about it."""

    exit_code = 1

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message, advice)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.message}\n{self.advice}".rstrip()


class CannotFix(SurgeonError):
    """The model cannot be fixed, or the result failed verification."""


class Rejected(SurgeonError):
    """The verifier does not accept a proof."""


class BadInput(SurgeonError):
    """Wrong usage, or a file that cannot be read or written."""

    exit_code = 2


def shape_text(shape: Sequence[object]) -> str:
    """Write a shape as 1x3x16, or as a list if a size has a name."""
    sizes = [str(size) for size in shape]
    if all(size.isdecimal() or size in "N?" for size in sizes):
        return "x".join(sizes) or "scalar"
    return f"[{', '.join(sizes)}]"


def byte_text(count: float) -> str:
    """Write a number of bytes in decimal units, from kB to TB."""
    unit, name = next(
        ((10**e, name) for e, name in ((12, "TB"), (9, "GB"), (6, "MB")) if count >= 10**e), (10**3, "kB")
    )
    return f"{count / unit:,.1f} {name}"


def share_text(share: float) -> str:
    """Write a share as a percentage."""
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def listed(names: Iterable[str], most: int = 6) -> str:
    """Join the first few names with commas, and count the rest."""
    every = list(names)
    rest = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, in the plural if need be."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def nearest(name: str, known: Iterable[str]) -> str:
    """Advice for a name that is not among the known ones."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]}?"
    return f"Choose from: {listed(by_lower_case.values(), 12)}." if by_lower_case else "There are none."


def require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first name that is not among the known ones, and suggest the nearest."""
    choices = list(known)
    for name in names:
        if name not in choices:
            raise BadInput(f"there is no {kind} named {name}.", nearest(name, choices))
