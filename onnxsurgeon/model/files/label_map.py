"""The label map: how a classical model's strings, classes and missing values are encoded as numbers."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.files import notes

FORMAT_VERSION = 1
Tensors = dict[str, npt.NDArray[Any]]


@dataclass(frozen=True)
class LabelMap:
    """Three tables, each keyed by the name of an input or an output."""

    # A string is its index here, and an unknown one is the length of the list.
    strings: dict[str, list[str]] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)  # along the last axis
    # The boolean input that marks its missing values, or "" where NaN itself does.
    missing: dict[str, str] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, model: onnx.ModelProto) -> "LabelMap | None":
        """Read the label map from a fixed model's metadata, if it has one."""
        text = next((entry.value for entry in model.metadata_props if entry.key == notes.LABEL_MAP), None)
        if text is None:
            return None
        import msgspec

        try:
            if json.loads(text)["format_version"] != FORMAT_VERSION:
                raise BadInput("the model was fixed by a later release.", "Upgrade onnxsurgeon.")
            return msgspec.json.decode(text, type=cls)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise BadInput(
                f"the model's {notes.LABEL_MAP} is damaged: {error}.", "Fix the original again."
            ) from None

    def to_json(self) -> str:
        """Return the text that a fixed model stores in its metadata."""
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    def flagged(self, feeds: Tensors) -> Tensors:
        """Replace each NaN by 0, and set its flag. Flags that are already set stay set."""
        changed = dict(feeds)
        for name, flag in self.missing.items():
            if flag and name in feeds:
                changed[flag] = np.isnan(feeds[name]) | feeds.get(flag, False)
                changed[name] = np.nan_to_num(feeds[name])
        return changed

    def spelt(self, feeds: Tensors) -> Tensors:
        """Turn indices back into strings, for an original that takes strings."""
        return {
            name: _spelt(x, self.strings[name]) if name in self.strings else x for name, x in feeds.items()
        }

    def numbered(self, outputs: Mapping[str, Any]) -> Tensors:
        """Turn an original's strings into indices, and its lists of maps into tensors of scores."""
        return {name: self._numbered(name, y) for name, y in outputs.items()}

    def _numbered(self, name: str, y: Any) -> npt.NDArray[Any]:
        if name in self.strings:
            return np.vectorize(self.strings[name].index, [np.int64])(y)  # type: ignore[no-any-return]
        if isinstance(y, list):
            rows = [{str(key): score for key, score in row.items()} for row in y]
            return np.array([[row[key] for key in self.classes[name]] for row in rows], np.float32)
        return np.asarray(y)


def _spelt(indices: npt.NDArray[Any], names: list[str]) -> npt.NDArray[Any]:
    unknown = "?" * (max(map(len, names), default=0) + 1)
    known = (indices >= 0) & (indices < len(names))
    return np.asarray(np.array([*names, unknown], object)[np.where(known, indices, -1)], object)
