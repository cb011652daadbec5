"""Like layers that need different numbers of bits are wired alike, unless that takes longer than a key."""

import numpy as np
from plans import WHOLE, assert_same

from onnxsurgeon.compiler.constraints.cost import CostModel
from onnxsurgeon.compiler.constraints.packing import packing_of
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.aligning import align
from onnxsurgeon.compiler.partition.parts import plans_of_one_part

MODEL = CostModel(limb=9, logrows=10, memory=100e6)


def roundings(size, origins=("/layer.0/Exp", "/layer.1/Exp")):
    """Two roundings, of which one takes off one limb and the other two."""
    builder = ProgramBuilder()
    x, outputs = builder.input((size,), 0, 2**18 - 1, WHOLE), []
    for builder.origin, bits in zip(origins, (8, 11)):
        outputs.append(builder.shift(x, bits, 9))
    return builder.program([x], outputs, [])


def quickest(program):
    return min(plans_of_one_part(program, MODEL.limb), key=lambda plan: plan.seconds)


def test_a_rounding_takes_the_limbs_of_its_like():
    program = roundings(4)
    plan = quickest(align(program, MODEL))
    assert_same(program, plan, [[np.array([0, 255, 256, 2**17 - 1])], [np.array([0, 1, 2, 2**17])]])
    _, first, second = (x.shape for x in plan.parts[0].wiring.gates if x.kind == "digits")
    assert first == second == (4, 2)


def test_a_rounding_stays_as_it_is_if_it_is_large_or_of_another_step():
    for program in roundings(10**5), roundings(4, ["/layer.0/Exp", "/layer.1/Tanh"]):
        assert align(program, MODEL) is program


def test_a_layer_takes_the_wider_lanes_of_its_like():
    builder, rng = ProgramBuilder(), np.random.default_rng(0)
    x = builder.input((2, 8), 0, 255, WHOLE)
    weights = (builder.constant(rng.integers(0, 2**bits, (8, 40))) for bits in (6, 14))
    layers = [builder.linear(x, w, builder.constant(0), w.width + 2, 9) for w in weights]
    program = builder.program([x], layers, [])
    narrow, wide = map(packing_of, layers)
    aligned = align(program, MODEL)
    assert narrow != wide and list(map(packing_of, aligned.outputs)) == [wide, wide]
    assert_same(program, quickest(aligned), [[rng.integers(0, 256, (2, 8))]])
