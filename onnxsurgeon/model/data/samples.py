"""Random inputs that are valid for the model's task."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Input, Role

SPECIAL_TOKENS = 3  # the lowest ids usually mean padding, start and end
DEVIATION = 0.5


class Padding(enum.Enum):
    """On which side a sample's masks hide some tokens."""

    NONE = enum.auto()
    RIGHT = enum.auto()  # this sample also holds special tokens and negative integers
    LEFT = enum.auto()


class Spread(enum.Enum):
    """Where plain numbers lie. The later ones are for a model that does not take the earlier."""

    USUAL = enum.auto()
    POSITIVE = enum.auto()  # for a root or a logarithm
    SMALL = enum.auto()  # for integers that would overflow
    LARGE = enum.auto()  # for a difference that must not be negative


INTEGERS = {Spread.SMALL: (0, 2), Spread.LARGE: (16, 64)}
FLOATS = {Spread.POSITIVE: (0.1, 0.9), Spread.SMALL: (0.01, 0.1), Spread.LARGE: (2, 8)}


def sample(
    inputs: Sequence[Input],
    seed: int,
    padding: Padding = Padding.NONE,
    spread: Spread = Spread.USUAL,
) -> Tensors:
    """Draw a value for each input that suits its role. The same seed gives the same sample."""
    rng, past = np.random.default_rng(seed), cached_tokens(inputs)
    drawn = {
        x.name: np.array(_values(x, rng, past, padding, spread), x.type.numpy()).reshape(x.shape)
        for x in inputs
    }
    for x in inputs:
        for place, known in x.choices:
            drawn[x.name].flat[place] = rng.choice(known)
    return drawn


def is_finite(results: Tensors) -> bool:
    """Tell whether the results hold no NaN and no infinity."""
    return all(np.isfinite(x).all() for x in results.values() if x.dtype.kind == "f")


def cached_tokens(inputs: Sequence[Input]) -> int:
    """How many tokens come before the new ones."""

    def lengths(role: Role) -> list[int]:
        return [x.shape[-1] for x in inputs if x.role is role and x.shape and "encoder" not in x.name]

    masked_ahead = [max(total - new, 0) for total in lengths(Role.MASK) for new in lengths(Role.POSITIONS)]
    return next((x.limit or 0 for x in inputs if x.role is Role.CACHE), min(masked_ahead, default=0))


def _values(x: Input, rng: np.random.Generator, past: int, padding: Padding, spread: Spread) -> Any:
    length = x.shape[-1] if x.shape else 1
    limit = max(x.limit or 0, 1)
    padded = padding is Padding.RIGHT
    match x.role:
        case Role.UNUSED:
            return np.zeros(x.shape)
        case Role.MASK:
            rows = math.prod(x.shape[:-1])
            hidden = (
                rng.integers(1, max(length // 4, 1) + 1, (rows, 1))
                if padding is not Padding.NONE and length > 1
                else np.zeros((rows, 1))
            )
            if padding is Padding.LEFT and length > 2:
                hidden = np.maximum(hidden, 2)  # only then is a score hidden twice: as padding and as future
            visible = np.arange(length) < length - hidden
            return (visible[:, ::-1] if padding is Padding.LEFT else visible) == x.shown
        case Role.POSITIONS:
            return np.broadcast_to(np.arange(past, past + length), x.shape or (1,))
        case Role.LENGTHS:
            return np.maximum((limit - 1 if padded else limit) - np.arange(length) * limit // length, 1)
        case Role.CATEGORIES:
            return rng.integers(0, max(len(x.names), 1), x.shape)
        case Role.TOKENS | Role.TOKEN_TYPES:
            lowest = SPECIAL_TOKENS if limit > 4 * SPECIAL_TOKENS and not padded else 0
            return rng.integers(lowest, min(limit, np.iinfo(x.type.numpy()).max), x.shape)
    if x.type == DataType.BOOL:
        return rng.random(x.shape) < 0.5
    if x.type.is_integer():
        is_signed = padded and x.type.is_signed() and spread is Spread.USUAL
        signs = rng.choice([-1, 1], x.shape) if is_signed else 1
        return rng.integers(*INTEGERS.get(spread, (1, 8)), x.shape) * signs
    if spread in FLOATS:
        return rng.uniform(*FLOATS[spread], x.shape)
    return rng.standard_normal(x.shape, np.float32) * DEVIATION
