"""What a plan holds of its parts, and what it says of their time."""

import itertools

import numpy as np
from plans import WHOLE

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.planner import plan
from onnxsurgeon.compiler.partition.profile import seconds_with_public_weights, time_profile

LIMB, MEMORY = 12, 6e8


def layers(widths, is_public=False):
    builder, random = ProgramBuilder("x", is_public), np.random.default_rng(0)
    y = x = builder.input((8, widths[0]), 0, 2**LIMB - 1, WHOLE)
    for at, shape in enumerate(itertools.pairwise(widths)):
        builder.origin = f"/model/layers.{at}/dense/MatMul (MatMul)"
        weights, bias = builder.constant(random.integers(-9, 9, shape)), builder.constant(2**23)
        y = builder.linear(y, weights, bias, LIMB, LIMB)
    return builder.program([x], [y], [])


def test_parts_of_one_template_hold_one_wiring_and_layers_get_their_time():
    found = plan(layers([512, 1024, 16]), LIMB, MEMORY)
    assert (
        len({id(x.wiring) for x in found.parts}) == len({x.template for x in found.parts}) < len(found.parts)
    )
    time = time_profile(found)
    assert np.isclose(sum(time.by_layer.values()), found.seconds)
    assert time.by_layer["layers.0"] > 4 * time.by_layer["layers.1"] > 0


def test_the_estimate_for_public_weights_is_near_their_plan():
    planned = plan(layers([512] * 4, is_public=True), LIMB, MEMORY).seconds
    assert 0.6 < seconds_with_public_weights(layers([512] * 4), LIMB, MEMORY) / planned < 1.5
    assert seconds_with_public_weights(layers([8, 8]), LIMB, memory=1) is None
