"""Floats as integers that compare as they do. Neighbouring floats get neighbouring integers, and both zeros get 0."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]  # a verifier needs this module, and no graph


def ordinals(numbers: Array) -> Array:
    """Return each float's ordinal: the bits of its magnitude as an integer, with its sign."""
    sizes = np.asarray(np.abs(numbers)).view(f"i{numbers.itemsize}").astype(np.int64)
    return np.asarray(np.where(numbers < 0, -sizes, sizes))


def floats_at(places: Array, kind: npt.DTypeLike) -> Array:
    """Return the floats of this type that have these ordinals."""
    sizes = np.asarray(np.abs(places), f"i{np.dtype(kind).itemsize}").view(kind)
    return np.asarray(np.where(places < 0, -sizes, sizes))
