"""Parses the values of flags, in the various ways in which people type them."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from onnxsurgeon.errors import BadInput

T = TypeVar("T")
WORDS = {"true": 1, "false": 0}


def dims(flags: Iterable[str]) -> dict[str, int]:
    """Parse each --dim NAME=N."""
    return _assignments("--dim", flags, _whole, "NAME=N, such as height=224")


def shapes(flags: Iterable[str]) -> dict[str, list[int]]:
    """Parse each --shape INPUT=SIZES. The sizes may be separated by x, commas or spaces."""

    def sizes(text: str) -> list[int]:
        return [_whole(part) for part in _items(text, separators="xX*\N{MULTIPLICATION SIGN},")]

    return _assignments("--shape", flags, sizes, "INPUT=SIZES, such as pixel_values=1x3x224x224")


def pins(flags: Iterable[str]) -> dict[str, list[float]]:
    """Parse each --pin INPUT=VALUE, where the value is one number or a list."""

    def values(text: str) -> list[float]:
        return [_number(part) for part in _items(text, separators=",")]

    return _assignments("--pin", flags, values, "INPUT=VALUE, such as attention_mask=1 or mask=1,1,0")


def numbers(flag: str, text: str | None) -> list[float] | None:
    """Parse a flag that holds one number or a list, if it is given."""
    try:
        return None if text is None else [_number(part) for part in _items(text, separators=",")]
    except ValueError:
        raise BadInput(
            f"{flag} cannot read {text}.", "Write numbers, such as 0.5 or 0.485,0.456,0.406."
        ) from None


def ranges(flags: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Parse each --range COLUMN=LOW:HIGH."""

    def bounds(text: str) -> tuple[float, float]:
        low, high = (_number(end.strip().replace("\N{MINUS SIGN}", "-")) for end in text.split(":"))
        return low, high

    return _assignments("--range", flags, bounds, "COLUMN=LOW:HIGH, such as income=0:2e6 or ratio=-0.5:0.5")


def names(flags: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Split each flag into names at its commas, unless the whole of it is a known name."""
    whole = set(known)
    return [
        name
        for flag in flags
        for name in ([flag] if flag in whole else map(str.strip, flag.split(",")))
        if name
    ]


def _assignments(flag: str, texts: Iterable[str], read: Callable[[str], T], form: str) -> dict[str, T]:
    values: dict[str, T] = {}
    for text in texts:
        name, _, value_text = text.rpartition("=")  # a name may hold "=", and a value never does
        try:
            value = read(value_text)
        except ValueError:
            name = ""
        if not (name := name.strip()):
            raise BadInput(f"{flag} cannot read {text}.", f"Write {form}.")
        if values.setdefault(name, value) != value:
            raise BadInput(f"{flag} gives {name} two values.", "Give only one of them.")
    return values


def _items(text: str, separators: str) -> list[str]:
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):  # as Python prints a shape, with "()" for a scalar
        text = text[1:-1].strip().removesuffix(",")
        if not text:
            return []
    return re.split(rf"\s*[{separators}]\s*|\s+", text)


def _whole(text: str) -> int:
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", text):
        raise ValueError(text)
    return int(text)


def _number(text: str) -> float:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if not re.fullmatch(r"[+-]?([0-9]{1,18}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        raise ValueError(text)
    return int(text) if text.lstrip("+-").isdecimal() else float(text)
