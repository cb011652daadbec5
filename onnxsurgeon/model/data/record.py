"""A *record* is one sample as a commitment covers it: integers that stand for its values as they were given.

A float is its ordinal, a whole number itself, and a category a code of its string. The integers are ordered by the
names of their columns. So a record does not depend on a model's weights, ranges or precision, nor on whether the
model takes one wide input or many. Only a large tensor of floats enters as a circuit's own rounded integers.
"""

import hashlib
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxsurgeon.encoding import LIMIT, Encoding
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.columns import plain_name
from onnxsurgeon.model.graph.values import Array

WIDEST_LANE = LIMIT.bit_length()  # Every integer of a circuit fits into it, with its sign.
CODE_BITS = 61  # of a category's code
SPARE_BITS = 4  # A lane has these beyond its type's, for a sign and for the mark of a missing value.


class Field(NamedTuple):
    """One input of a model, and how its numbers become a record's integers."""

    input: Input
    encoding: Encoding
    lane_bits: int

    @classmethod
    def of(cls, x: Input, encoding: Encoding, width: int) -> "Field":
        """Describe an input that enters a circuit with this encoding, and with integers of so many bits."""
        bits = width + 1 if _is_rounded(x, encoding) else 8 * x.type.numpy().itemsize + SPARE_BITS
        return cls(x, encoding, min(bits, WIDEST_LANE))

    def integers(self, values: Array) -> Array:
        """Encode one sample's values. Refuse any that would not fit its lane, since two records could then agree."""
        if self.input.names:
            return np.asarray(category_codes(self.input.names)[values])
        is_missing = np.isnan(values)
        found = self.encoding.encode(np.where(is_missing, np.zeros((), values.dtype), values))
        if np.abs(found.astype(object)).max() >= 2 ** (self.lane_bits - 1):
            raise BadInput(
                f"{self.input.name} holds a number beyond the circuit's range.", "Correct the data."
            )
        return np.where(is_missing, self.encoding.missing, found) if is_missing.any() else found


def category_codes(names: Sequence[str]) -> Array:
    """Return a code for each category, and a last one for any other string. Raise ValueError if two are equal.

    That last code stands for "none of these", so it depends on the whole list. A model that knows more categories
    cannot then take a committed string that it knows for an unknown one. It is negative, and so is no string's code.
    """
    digests = (hashlib.sha256(json.dumps(x).encode()).digest() for x in (*names, sorted(names)))
    *known, other = (int.from_bytes(digest) >> 256 - CODE_BITS for digest in digests)
    if len(set(known)) < len(known):
        raise ValueError("two categories have the same code")
    return np.array([*known, -1 - other])


def positions(fields: Sequence[Field]) -> dict[int, Array]:
    """For each width of lanes, return which of the inputs' elements come in turn. They count through all inputs."""
    sizes = (math.prod(field.input.shape) for field in fields)
    firsts = dict(zip((field.input.name for field in fields), itertools.accumulate(sizes, initial=0)))
    found = defaultdict[int, list[Array]](list)
    for _, field, own in _columns(fields):
        found[field.lane_bits].append(firsts[field.input.name] + own)
    return {lane_bits: np.concatenate(found[lane_bits]) for lane_bits in sorted(found)}


def integers(fields: Sequence[Field], sample: Mapping[str, Array]) -> dict[int, list[int]]:
    """Return a sample's record."""
    every = np.concatenate([field.integers(sample[field.input.name]).ravel() for field in fields])
    return {lane_bits: every[own].tolist() for lane_bits, own in positions(fields).items()}


def layout(fields: Sequence[Field]) -> bytes:
    """Return a digest of what the integers mean, so that a commitment cannot be read as one to other columns."""
    described = []
    for name, (x, encoding, lane_bits), own in _columns(fields):
        numbers = (encoding.scale, encoding.zero) if _is_rounded(x, encoding) else ()
        rounding = [np.broadcast_to(each, x.shape).flat[own].tolist() for each in numbers]
        described.append([name, "string" if x.names else x.type.numpy().name, len(own), lane_bits, *rounding])
    return hashlib.sha256(json.dumps(described, separators=(",", ":")).encode()).digest()


def _columns(fields: Sequence[Field]) -> list[tuple[str, Field, Array]]:
    """Return each named column, or each input that has none, with its positions in its input, in the order of names."""
    found = []
    for field in fields:
        names = field.input.columns or (field.input.name,)
        by_column = np.arange(math.prod(field.input.shape)).reshape(-1, len(names)).T
        found += [(name, field, own) for name, own in zip(names, by_column)]
    if len({name for name, _, _ in found}) < len(found):
        raise ValueError("two columns have the same name")
    return sorted(found, key=lambda column: column[0])


def is_named_alike(fields: Sequence[Field]) -> bool:
    """Tell whether each of several inputs is named as its columns are.

    A table is read by the names of columns, and other data by those of inputs. Both must fill the same record.
    """
    inputs = [field.input for field in fields]
    return len({x.name for x in inputs}) == len(inputs) and all(
        plain_name(column) in (plain_name(x.name), plain_name(f"{x.name}_{at}"))
        for x in inputs
        for at, column in enumerate(x.columns if len(inputs) > 1 else ())
    )


def _is_rounded(x: Input, encoding: Encoding) -> bool:
    return x.type.is_floating_point() and not encoding.order_of
