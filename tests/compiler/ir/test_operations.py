"""The rules of each operation agree with each other. A new operation fails here until the sample program has it."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from integer_programs import samples, with_every_operation

from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.ir.operations import Op, is_asserted, operand_boxes, rules_of

PROGRAM, BY_OP = with_every_operation()
TRACES = interpret(PROGRAM, samples(20), PROGRAM.tensors)


@pytest.mark.parametrize("op", get_args(Op))
def test_values_have_the_derived_shape_and_bounds(op):
    y = BY_OP[op]
    assert not is_asserted(y)
    for trace in TRACES:
        assert trace.refusal is None
        assert trace.values[y].shape == y.shape
        assert y.low <= trace.values[y].min() <= trace.values[y].max() <= y.high


@pytest.mark.parametrize("op", [op for op in get_args(Op) if op != "input"])
def test_a_box_of_the_result_follows_from_the_boxes_of_the_operands(op):
    y, values = BY_OP[op], TRACES[-1].values
    box = tuple(np.array([length - 1]) for length in y.shape)
    given = [values[x][np.ix_(*own)] for x, own in zip(y.operands, operand_boxes(y, box), strict=True)]
    piece = replace(y, shape=(1,) * len(box), data=None if y.data is None else y.data[np.ix_(*box)])
    found = rules_of(y).evaluate(piece, [x[None] for x in given], lambda x, *_: x)
    assert found[0].tolist() == values[y][np.ix_(*box)].tolist()
