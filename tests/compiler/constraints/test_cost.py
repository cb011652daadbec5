"""The cost model's estimates agree with the gates that a part really gets."""

import pytest
from plans import WHOLE

from onnxsurgeon.compiler.constraints.assembly import Assembly
from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.ir.builder import ProgramBuilder

# How to compute a tensor from an input, and whether its cells are then hints.
RESULTS = {
    "input": (lambda builder, x: x, True),
    "shift to one limb": (lambda builder, x: builder.shift(x, 11, 9), True),
    "root": (lambda builder, x: builder.root(x), True),
    "shift to two limbs": (lambda builder, x: builder.shift(x, 2, 18), False),
    "product": (lambda builder, x: builder.mul(x, x), False),
}


@pytest.mark.parametrize("name", RESULTS)
def test_sending_is_charged_for_a_copy_only_where_a_part_makes_one(name):
    compute, is_hint = RESULTS[name]
    builder = ProgramBuilder()
    x = builder.input((5, 20), 0, 2**20 - 1, WHOLE)
    y = compute(builder, x)
    assembly = Assembly(9, list(dict.fromkeys([x, y])))
    assembly.build()
    assembly.supplied([y])
    copies = sum(gate.cells.size for gate in assembly.gadgets.gates if gate.kind == "copy")
    assert copies == (0 if is_hint else 100)
    expected = ResourceEstimate(hints=-100, sent=100) if is_hint else ResourceEstimate(200, sent=100)
    assert CostModel(limb=9, logrows=10, memory=1e9).sending(y) == expected


def test_estimates_add_up_and_share_their_range_tables():
    a = ResourceEstimate(10, hints=2, sent=1, ranges=frozenset([512]))
    b = ResourceEstimate(5, constants=3, ranges=frozenset([512, 1024]))
    assert a + b == ResourceEstimate(15, hints=2, constants=3, sent=1, ranges=frozenset([512, 1024]))
