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
from onnxsurgeon.compiler.partition.parts import rebuild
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


def test_the_convolutions_of_a_large_image_take_a_few_templates_each():
    """The image is sent in parcels, and each layer's windows line up with those of the next."""
    builder, rng = ProgramBuilder(is_public=True), np.random.default_rng(0)
    y = x = builder.input((56, 20, 4), 0, 511, WHOLE)
    places = np.pad(np.arange(x.size).reshape(x.shape), [(1, 1), (1, 1), (0, 0)], constant_values=x.size)
    taps = np.lib.stride_tricks.sliding_window_view(places, (3, 3), (0, 1)).reshape(-1, 36)
    for _ in range(2):
        weights, zero = builder.constant(rng.integers(0, 8, (36, 4))), builder.constant(0)
        y = builder.linear(builder.take([y, zero], taps), weights, zero, 9, 9, is_challenged=True)
        y = builder.within(builder.reshape(y, x.shape), 0, 511)
    program = builder.program([x], [builder.take([y], np.arange(4))], [])
    plan = planner.split(program, 0, CostModel(limb=9, logrows=10, memory=110e6), with_slices=True)
    assert_same(program, plan, [[rng.integers(0, 512, x.shape)]])
    first, *others = plan.parts
    assert first.secrets and len(first.sent) > 4 and not first.wiring.cells_of("copy").size
    assert max(len(set(first.sent) & set(part.received)) for part in others) < len(first.sent) / 2
    assert templates(plan) <= 0.7 * len(plan.parts)
    assert [x.template for x in rebuild(plan.program, plan.recipe).parts] == [x.template for x in plan.parts]


def test_an_input_that_one_tensor_reads_twice_enters_one_part():
    builder = ProgramBuilder()
    x = builder.input((2, 2240), 0, 511, WHOLE)
    a, b = (builder.take([x], own) for own in np.arange(x.size).reshape(x.shape))
    for _ in range(3):
        a = b = builder.shift(builder.mul(a, b), 9, 9)
    program = builder.program([x], [builder.take([a], np.arange(4))], [])
    plan = planner.split(program, 0, CostModel(limb=9, logrows=10, memory=130e6), with_slices=True)
    assert_same(program, plan, [[np.arange(x.size).reshape(x.shape) % 512]])
    assert sum(len(part.secrets) for part in plan.parts) == 1


def test_the_halves_of_a_long_maximum_share_a_template():
    builder = ProgramBuilder()
    x = builder.input((1, 3), 0, 511, WHOLE)
    scores = builder.mul(builder.sum(x), builder.constant(np.random.default_rng(0).permutation(5003)))
    program = builder.program([x], [builder.maximum(scores)], [])
    plan = planner.split(program, 0, CostModel(limb=9, logrows=10, memory=300e6), with_slices=True)
    assert results(plan.program, [[np.array([[1, 2, 3]])]]) == [[6 * 5002]]
    slices = [part.template for part in plan.parts if any(x.op == "mul" for x in part.computed)]
    assert len(slices) == 2 and len(set(slices)) == 1
