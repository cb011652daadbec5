"""Cutting a program into slices changes neither its results nor what it refuses, and the slices share keys."""

import numpy as np
import pytest
from graph_generator import generate
from helpers import model, normal, slow, with_weights
from plans import WHOLE, assert_same, assert_same_results, lowered, results, templates
from random_circuits import shuffles

from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition import planner, segments
from onnxsurgeon.compiler.partition.slicing import slice_segments
from onnxsurgeon.compiler.partition.tiling import CutProgram


@pytest.fixture(autouse=True)
def slices_of_one_slot(monkeypatch):
    monkeypatch.setattr(segments, "LEAST_SLICE", 2**-15)


def cramped_model(slots):
    """A cost model whose parts have so few slots that even a small program is cut everywhere."""

    class Cramped(CostModel):
        full_part = ResourceEstimate(slots)

        def fits(self, estimate):
            return estimate.slots <= slots and estimate.links + self.columns(estimate.sent) <= 6

        def seconds(self, estimate, parts=1, keys=0):
            return (parts + keys) * estimate.size if keys else super().seconds(estimate, parts)

    return Cramped(limb=9, logrows=15, memory=1e10)


def cramped(program, slots):
    return planner.split(program, 0, cramped_model(slots), with_slices=True)


def test_the_pass_alone_keeps_results_and_refusals():
    builder = ProgramBuilder()
    x = builder.input((12, 10), 0, 1023, WHOLE)
    y = builder.within(x, 0, 1020)
    program = builder.program([x], [builder.quotient(builder.sum(builder.mul(y, y)), y, 24)], [])
    sliced = slice_segments(CutProgram(**vars(program), groups=[]), cramped_model(500))
    samples = [[np.where(np.arange(120).reshape(12, 10) == 77, odd, 5)] for odd in (9, 0, 1021)]
    assert [found is None for found in results(sliced, samples)] == [False, True, True]
    assert_same_results(program, sliced, samples)
    assert len(sliced.groups) > 1 and len({tuple(x.shape for x in group) for group in sliced.groups}) <= 2


@pytest.mark.parametrize("seed", [1, 4, 6, 7, 8, 9, *slow(0, 2, 3, 5, 10, 11)])
def test_a_random_graph_is_the_same_in_slices(seed):
    original, feeds = generate(seed)
    program, samples = lowered(original, [feeds, *shuffles(original, feeds, seed)])
    for slots in (60, 400):
        assert_same(program, cramped(program, slots), samples)


RUNS = {
    "norm": ("(float[12,16] x) => (y) { y = LayerNormalization(x, w) }", (12, 16), {"w": (16,)}),
    "attention": (
        """(float[12,4,3] x) => (y) {
            t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)
        }""",
        (12, 4, 3),
        {},
    ),
    "padded convolution": (
        "(float[1,1,24,4] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w) y = Relu(c) }",
        (1, 1, 24, 4),
        {"w": (2, 1, 3, 3)},
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_slices_of_a_run_share_a_template(name):
    text, shape, weights = RUNS[name]
    original = with_weights(model(text), **{n: normal(*s) for n, s in weights.items()})
    program, samples = lowered(original, normal(8, *shape, seed=3))
    plan = cramped(program, 2500)
    assert_same(program, plan, samples)
    assert templates(plan) <= 0.6 * len(plan.parts)


def test_an_element_that_no_slice_needs_is_still_checked():
    builder = ProgramBuilder()
    x = builder.input((9, 20), 0, 4095, WHOLE)
    all_but_a_row = builder.take([builder.within(x, 0, 1023)], np.arange(160).reshape(8, 20))
    program = builder.program([x], [builder.shift(builder.times(all_but_a_row, 3), 2, 10)], [])
    plan, beyond = cramped(program, 500), np.where(np.arange(180).reshape(9, 20) == 179, 1024, 0)
    assert len(plan.parts) > 2
    assert results(plan.program, [[beyond], [beyond - (beyond > 0)]]) == [None, [0] * 160]


def test_a_repeated_row_is_multiplied_once():
    text = (
        "(float[1,6] x) => (y) <int64[3] rows = {0, 0, 0}> { thrice = Gather(x, rows) y = MatMul(thrice, w) }"
    )
    program, _ = lowered(with_weights(model(text), w=normal(6, 4)), normal(8, 1, 6))
    assert [x.shape for x in program.tensors if x.op == "linear"] == [(1, 4)]
    assert program.outputs[0].shape == (3, 4)


def test_a_reader_of_many_slices_gets_them_gathered():
    builder = ProgramBuilder()
    x = builder.input((1, 40), 0, 511, WHOLE)
    roots = builder.root(builder.root(builder.root(builder.times(x, 2**40))))
    program = builder.program([x], [builder.sum(roots)], [])
    plan = cramped(program, 130)
    assert_same(program, plan, [[np.arange(40)[None]]])
    assert len(plan.parts) > 12 and max(len(part.received) for part in plan.parts) <= 6
