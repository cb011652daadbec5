"""Cutting a program into slices changes neither its results nor what it refuses, and the slices share keys."""

import numpy as np
import pytest
from graph_generator import generate
from helpers import model, normal, with_weights
from random_circuits import shuffles

import onnxsurgeon
from onnxsurgeon.compiler.constraints.checker import check
from onnxsurgeon.compiler.constraints.cost import CostModel, ResourceEstimate
from onnxsurgeon.compiler.constraints.gates import flat, solve
from onnxsurgeon.compiler.constraints.packing import in_cells
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.partition import planner, segments
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.proving.folder import CircuitFolder

WHOLE = Encoding(np.array(1.0), np.array(0))


def cramped(program, slots):
    """The plan for parts of so few slots that even a small program is cut everywhere."""

    class Cramped(CostModel):
        def fits(self, load):
            return load.slots <= slots and load.links <= 6

        def seconds(self, load, twins=1):
            return (1 + twins) * load.size

        def full(self):
            return ResourceEstimate(slots)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "LEAST_SLICE", 2**-15)  # one slot
        return planner.split_by(program, Cramped(limb=9, logrows=15, memory=0), memory=1e10)


def published(plan, integers):
    """What the gates of the checked parts give, each from what its senders gave."""
    secrets, links, facts, outputs = dict(zip(plan.program.inputs, integers)), {}, {}, []
    (trace,) = interpret(plan.program, [integers], plan.program.tensors)
    for part in plan.parts:
        wiring, constants = part.wiring, part.constants()
        known = check(wiring, constants, part.ranges, [facts[link] for link in part.received])
        received = flat([links[link] for link in part.received])
        cells = solve(wiring, constants, received, flat([secrets[x] for x in part.secrets]))
        assert ((known.low <= cells) & (cells <= known.high)).all()
        assert (
            cells[flat(wiring.sent)].tolist()
            == flat([in_cells(x, trace.values[x]) for x in part.sends]).tolist()
        )
        for link, column in zip(part.sent, wiring.sent):
            links[link], facts[link] = cells[column], known[column]
        outputs += cells[wiring.published].tolist()
    return outputs


def results(program, samples):
    traces = interpret(program, samples, program.outputs)
    return [None if x.refusal else flat([x.values[y] for y in program.outputs]).tolist() for x in traces]


def assert_same(program, plan, samples):
    """Also on integers drawn from the inputs' whole ranges, of which many are refused."""
    rng = np.random.default_rng(0)
    wild = [[rng.integers(x.low, x.high + 1, x.shape) for x in program.inputs] for _ in range(8)]
    expected = results(program, samples + wild)
    assert results(plan.program, samples + wild) == expected
    assert published(plan, samples[0]) == expected[0]


def lowered(original, samples):
    circuit = onnxsurgeon.compile(original, data=samples)
    folder = CircuitFolder.open(circuit.path)
    feeds = map(folder.schema.feeds, folder.schema.read(samples, None)[0])
    return folder.program, [encoded(folder.program, x.values()) for x in feeds]


def templates(plan):
    def wires(part):
        return tuple(cells.tobytes() for gate in part.wiring.gates for cells in gate.operands)

    return len(set(map(wires, plan.parts)))


@pytest.mark.parametrize("seed", range(12))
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
def test_the_slices_of_a_run_have_one_shape(name):
    text, shape, weights = RUNS[name]
    original = with_weights(model(text), **{n: normal(*s) for n, s in weights.items()})
    program, samples = lowered(original, normal(8, *shape, seed=3))
    plan = cramped(program, 2500)
    assert_same(program, plan, samples)
    assert templates(plan) <= 0.6 * len(plan.parts)


def test_an_element_that_no_slice_needs_is_still_checked():
    ints = ProgramBuilder()
    x = ints.input((9, 20), 0, 4095, WHOLE)
    all_but_a_row = ints.take([ints.within(x, 0, 1023)], np.arange(160).reshape(8, 20))
    program = ints.program([x], [ints.shift(ints.times(all_but_a_row, 3), 2, 10)], [])
    plan, beyond = cramped(program, 500), np.where(np.arange(180).reshape(9, 20) == 179, 1024, 0)
    assert len(plan.parts) > 2
    assert results(plan.program, [[beyond], [beyond - (beyond > 0)]]) == [None, [0] * 160]


def test_a_tensor_that_is_joined_to_its_own_result_is_split():
    """Of the Concat's operands one can join a stage and one cannot, at any number of slices."""
    ints = ProgramBuilder()
    x = ints.input((2, 32, 32), 0, 511, WHOLE)

    def squared(y):
        return ints.shift(ints.mul(y, y), 9, 9)

    program = ints.program([x], [squared(squared(ints.join([squared(x), x], 0)))], [])
    plan = planner.plan(program, limb=9, memory=120e6)
    assert_same(program, plan, [[np.arange(x.size).reshape(x.shape) % 512]])
    assert len(plan.parts) > 2 and plan.memory <= 120e6


def test_a_repeated_row_is_multiplied_once():
    text = (
        "(float[1,6] x) => (y) <int64[3] rows = {0, 0, 0}> { thrice = Gather(x, rows) y = MatMul(thrice, w) }"
    )
    program, _ = lowered(with_weights(model(text), w=normal(6, 4)), normal(8, 1, 6))
    assert [x.shape for x in program.tensors if x.op == "linear"] == [(1, 4)]
    assert program.outputs[0].shape == (3, 4)


def test_a_reader_of_many_slices_gets_them_gathered():
    ints = ProgramBuilder()
    x = ints.input((1, 40), 0, 511, WHOLE)
    roots = ints.root(ints.root(ints.root(ints.times(x, 2**40))))
    program = ints.program([x], [ints.sum(roots)], [])
    plan = cramped(program, 130)
    assert_same(program, plan, [[np.arange(40)[None]]])
    assert len(plan.parts) > 12 and max(len(part.received) for part in plan.parts) <= 6


def small_layers(count):
    layers = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Tanh(p{at})" for at in range(count))
    weights = {f"w{at}": normal(64, 64, seed=at) / 8 for at in range(count)}
    return with_weights(model(f"(float[8,64] x0) => (x{count}) {{ {layers} }}"), **weights)


def test_small_layers_are_not_sliced_where_that_takes_more_parts():
    circuit = onnxsurgeon.compile(small_layers(6), data=normal(16, 8, 64), tolerance=0.05, memory="200MB")
    assert 1 < circuit.forecast.parts <= 7


def test_a_part_that_comes_out_too_large_is_halved(monkeypatch):
    ints = ProgramBuilder()
    x = y = ints.input((16, 32), 0, 511, WHOLE)
    for _ in range(12):
        y = ints.shift(ints.mul(ints.add(y, x), y), 10, 9)
    program = ints.program([x], [y], [])
    monkeypatch.setattr(planner, "BOLD_AIM", 100)
    plan = planner.unsliced(program, limb=9, memory=150e6, logrows=11)
    assert_same(program, plan, [[np.arange(x.size).reshape(x.shape)]])
    assert len(plan.parts) > 2 and plan.memory <= 150e6
