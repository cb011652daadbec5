"""Finds which of a model's categories a value in the data means. Every data format is matched here, by the same rules."""

import enum
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from onnxsurgeon.errors import listed
from onnxsurgeon.model.data.table import MISSING, NUMBER

MISSING_CATEGORY = "nan"  # Exporters give this name to the category of missing values.
INVISIBLE = ("Cc", "Cf")  # These are Unicode's classes of control and formatting characters.
AS_A_STRING = "Give each category as a string. For an unknown one, any word that the model lacks will do."


class Numbers(enum.Enum):
    """What a number stands for where some of the model's categories are themselves numbers."""

    CATEGORIES = enum.auto()
    INDICES = enum.auto()  # The file was written by `onnxsurgeon inputs`, and says so.
    EITHER = enum.auto()  # The format is used for both, so a number is taken only where both agree.


class Unclear(Exception):
    """A value may mean more than one thing. The caller adds where it stands."""

    def __init__(self, cause: str, advice: str) -> None:
        self.cause = cause
        self.advice = advice


class Categories:
    """A category is known by its index among the names. Every unknown one has the index after the last."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._unknown = len(names)
        self._exact, self._same, self._similar = (
            _grouped(names, key) for key in (str, normalized, _skeleton)
        )
        self._has_numbers = any(isinstance(key, Decimal) for key in self._similar)

    def of_value(self, value: object, numbers: Numbers) -> int:
        """Match a value from JSON, an array or Python, in which a number may be an index."""
        if not _is_number(value):
            return self._of_text(_text(value))
        index = self._as_index(str(value))
        if numbers is Numbers.INDICES or not self._has_numbers:
            if index is None:
                raise Unclear("is a number, but not the index of a category", AS_A_STRING)
            return index
        found = self._of_number(value)
        if index is not None and index != found and (numbers is Numbers.EITHER or found == self._unknown):
            raise self._index_or_category(index, found)
        return found

    def of_cell(self, value: object) -> int:
        """Match a table's cell. It is never an index, and is refused where another format would take it for one."""
        found = self._of_number(value) if _is_number(value) else self._of_text(_text(value))
        index = None if self._has_numbers else self._as_index(_text(value))
        if index is not None and index != found and found == self._unknown:
            raise self._index_or_category(index, found)
        return found

    def _of_number(self, number: object) -> int:
        if len(equal := self._similar.get(_skeleton(str(number)), [])) > 1:
            raise Unclear(f"may be any of the model's categories {self._quoted(equal)}", AS_A_STRING)
        return self._of_text(str(number))

    def _of_text(self, text: str) -> int:
        if exact := self._exact.get(text):
            return exact[0]
        if len(same := self._same.get(normalized(text), [])) == 1:
            return same[0]
        similar = same or self._similar.get(_skeleton(text), [])
        if text.strip().lower() in MISSING:
            missing = self._same.get(MISSING_CATEGORY, [])
            if len(missing) == 1 and similar in ([], missing):
                return missing[0]
            # pandas reads "NA" and "None" as missing values, and so loses a category of that name.
            similar = similar or [
                at for at, name in enumerate(self._names) if name.strip().lower() in MISSING
            ]
        if similar:
            raise Unclear(
                f"is unknown to the model, which has {self._quoted(similar)}",
                "If that is meant, write it exactly so, as text. If not, give any word that the model lacks.",
            )
        return self._unknown

    def _as_index(self, text: str) -> int | None:
        digits = normalized(text)
        return int(digits) if re.fullmatch("[0-9]{1,18}", digits) and int(digits) <= self._unknown else None

    def _index_or_category(self, index: int, found: int) -> Unclear:
        meant, indexed = (
            "an unknown category" if at == self._unknown else f"the category {self._quoted([at])}"
            for at in (found, index)
        )
        return Unclear(
            f"may mean {meant}, or be the index of {indexed}",
            f"{AS_A_STRING} A file from `onnxsurgeon inputs` says that it holds indices.",
        )

    def _quoted(self, indices: Sequence[int]) -> str:
        """Escapes show the difference between names that look alike."""
        names = (self._names[at] for at in indices)
        return listed(f'"{x if unicodedata.is_normalized("NFC", x) else ascii(x)[1:-1]}"' for x in names)


@functools.lru_cache(maxsize=256)
def categories(names: tuple[str, ...]) -> Categories:
    """Prepare an input's categories once, for all samples."""
    return Categories(names)


def normalized(text: str) -> str:
    """Remove the differences that never make another category: outer spaces, the Unicode form, and a whole number's ".0"."""
    return re.sub(r"\A(-?[0-9]+)\.0+\Z", r"\1", unicodedata.normalize("NFC", text).strip())


def _skeleton(text: str) -> str | Decimal:
    """Also remove the differences that may or may not matter, such as letter case and the spelling of a number."""
    compatible = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    visible = "".join(x for x in compatible if x.isspace() or unicodedata.category(x) not in INVISIBLE)
    plain = " ".join(visible.casefold().split()).removesuffix(".")
    try:
        return Decimal(plain.replace(",", ".")) if NUMBER.fullmatch(plain) else plain
    except InvalidOperation:  # The exponent is too long for a number.
        return plain


def _grouped(names: Sequence[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[int]]:
    groups = defaultdict(list)
    for at, name in enumerate(names):
        groups[key(name)].append(at)
    return dict(groups)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool) and value == value


def _text(value: object) -> str:
    """A missing value is an empty text, as in a CSV file."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | tuple | dict | np.ndarray):
        raise Unclear("is not a single string or number", AS_A_STRING)
    return "" if value is None or (isinstance(value, float | np.floating) and np.isnan(value)) else str(value)
