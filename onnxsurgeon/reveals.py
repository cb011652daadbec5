"""What `--reveal` shows in place of a model's outputs: a label, or the result of a comparison."""

from typing import Literal

import msgspec
import numpy as np

from onnxsurgeon.ordinals import Array

LABEL = "label"
Relation = Literal["<", "<=", ">", ">="]
RELATIONS: dict[Relation, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


class Reveal(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One output of a proof, and how it follows from an output of the model.

    Without a relation it is a label: the output itself if that holds whole numbers, and otherwise the position
    of the first largest entry in each row.
    """

    name: str
    output: str
    relation: Relation | None = None
    index: int | None = None  # The position on the last axis that is compared, unless that axis has only one.
    threshold: float = 0.0  # It is a number of the output's own type, if that is a float.

    def of(self, y: Array) -> Array:
        """Compute it from the model's output."""
        if self.relation is None:
            return np.atleast_1d(y.argmax(-1) if y.dtype.kind == "f" else y)
        return np.asarray(RELATIONS[self.relation](self.compared(y), np.float64(self.threshold)))

    def compared(self, y: Array) -> Array:
        """Select the elements that a comparison reads, from any array of the output's shape."""
        return y if self.index is None else np.atleast_1d(y[..., self.index])

    def ignored(self, marks: Array, y: Array) -> Array:
        """Turn marks on the elements of the model's output `y` that have no meaning into marks on this one."""
        if self.relation is None and y.dtype.kind == "f":
            return np.atleast_1d(marks.any(-1))
        return self.compared(marks) if self.relation else np.atleast_1d(marks)
