"""Reads data that marks its missing values as a fixed model takes them: with a flag beside each, in place of NaN."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Input, Role

Flags = Mapping[
    str, str
]  # The name of each input's flag, as a label map has it. It is empty where NaN is the mark.


def with_flags(inputs: Sequence[Input], flags: Flags) -> list[Input]:
    """Return the inputs and then their flags, in the order of a fixed model."""
    shapes = {x.name: x.shape for x in inputs}
    own = [(flag, shapes[name]) for name, flag in flags.items() if flag and name in shapes]
    return [*inputs, *(Input(flag, DataType.BOOL, shape, Role.NUMBERS) for flag, shape in own)]


def without_flags(sample: Tensors, flags: Flags) -> Tensors:
    """Put NaN wherever a flag is set, and leave the flags out."""
    changed = dict(sample)
    for name, flag in flags.items():
        if (is_missing := changed.pop(flag, None)) is not None and name in changed:
            changed[name] = np.where(is_missing, np.nan, changed[name])
    return changed
