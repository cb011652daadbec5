"""A deep program is cut at the same place in each layer, so that its parts share a key."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from plans import WHOLE, assert_same, templates

from onnxsurgeon.compiler.constraints.cost import CostModel
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import FREE, reads
from onnxsurgeon.compiler.partition.assignment import assign
from onnxsurgeon.compiler.partition.cuts import pieces
from onnxsurgeon.compiler.partition.parts import link, rebuild
from onnxsurgeon.compiler.partition.tiling import CutProgram

SAMPLES = [[np.arange(16 * 24).reshape(16, 24), np.arange(24) % 2]]


def layers(count):
    """A program of like layers with constants of their own, each of which reads the mask, and that mask."""
    builder, rng = ProgramBuilder("x"), np.random.default_rng(0)
    x = y = builder.input((16, 24), 0, 511, WHOLE)
    builder.origin = "mask"
    mask = builder.input((24,), 0, 1, WHOLE)
    for at in range(count):
        builder.origin = f"layer {at}"
        inner = builder.shift(builder.times(builder.add(y, mask), rng.integers(256, 512, 24)), 9, 9)
        y = builder.shift(builder.add(builder.mul(inner, inner), y), 9, 9)
    return CutProgram(**vars(builder.program([x, mask], [y], [])), groups=[]), mask


def planned(count, memory):
    (program, mask), model = layers(count), CostModel(limb=9, logrows=11, memory=memory)
    return link(program, assign(program, model), model, memory), mask


@pytest.mark.parametrize("memory", [100e6, 140e6, 180e6])
def test_like_layers_share_one_template_however_many_there_are(memory):
    """The first part has the inputs, and the last has the output."""
    plan, _ = planned(24, memory)
    assert len(plan.parts) >= 6 and templates(replace(plan, parts=plan.parts[1:-1])) == 1
    assert_same(plan.program, plan, SAMPLES)


def test_a_mask_is_relayed_in_the_link_that_each_part_has_anyway():
    plan, mask = planned(12, 140e6)
    assert len(plan.parts) > 3 and all(mask in part.sends for part in plan.parts[:-1])
    for before, part in itertools.pairwise(plan.parts):
        assert part.received == before.sent and len(part.received) == 1
    assert_same(plan.program, plan, SAMPLES)
    assert [x.template for x in rebuild(plan.program, plan.recipe).parts] == [x.template for x in plan.parts]


@pytest.mark.parametrize("memory", [0, 140e6, 1e12])
def test_the_pieces_are_the_run_in_order_even_if_none_fits(memory):
    run = [x for x in layers(3)[0].tensors if x.op not in FREE]
    found = pieces(run, Counter(y for x in run for y in reads(x)), {}, CostModel(9, 11, memory))
    assert [x for piece in found for x in piece] == run and all(found)
    assert (len(found) == 1) == (memory == 1e12)
