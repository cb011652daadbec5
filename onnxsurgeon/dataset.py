"""A user's data, with what the flags say about how to read it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Dataset:
    """Data that needs more than its path to be read. Any function that takes `data` takes one of these too.

    Each field but the first is the flag of the same name, which the help of `run` describes.
    """

    source: Any  # a path, a DataFrame, arrays, or a list of samples
    label: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    text_columns: Sequence[str] = ()
    truncate: bool = False
    preprocessor: str | os.PathLike[str] | None = None
    image_scale: float | None = None
    image_mean: Sequence[float] | None = None
    image_std: Sequence[float] | None = None
    # A command may ask for the samples, the columns' names and the truths in turn, and the source is parsed only once.
    parsed: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @classmethod
    def of(cls, data: Any) -> "Dataset":
        """Return the data as a Dataset, which it may be already."""
        return data if isinstance(data, Dataset) else cls(data)

    @property
    def path(self) -> Path | None:
        """The file or folder, unless the data is given as Python values."""
        return Path(self.source) if isinstance(self.source, str | os.PathLike) else None

    def __str__(self) -> str:
        return str(self.source) if self.path else "the data"
