"""The planner keeps to the memory, corrects its estimates by the exact costs, and picks the quicker plan."""

import numpy as np
import pytest
from helpers import model, normal, refusal, slow, with_weights
from plans import WHOLE, assert_same

import onnxsurgeon
from onnxsurgeon.compiler.constraints.cost import BYTES, CostModel
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition import planner
from onnxsurgeon.compiler.partition.assignment import assign
from onnxsurgeon.compiler.partition.parts import link
from onnxsurgeon.compiler.partition.tiling import CutProgram, tile


def chain():
    """A program of 36 small tensors, and an input that it accepts."""
    builder = ProgramBuilder()
    x = y = builder.input((16, 32), 0, 511, WHOLE)
    for _ in range(12):
        y = builder.shift(builder.mul(builder.add(y, x), y), 10, 9)
    return builder.program([x], [y], []), [[np.arange(x.size).reshape(x.shape)]]


@pytest.mark.parametrize("memory", [150e6, 200e6, *slow(120e6)])
def test_every_part_keeps_to_the_memory(memory):
    program, samples = chain()
    plan = planner.plan(program, limb=9, memory=memory)
    assert len(plan.parts) > 1
    assert all(BYTES.of(part.layout) <= planner.USABLE_SHARE * memory for part in plan.parts)
    assert_same(program, plan, samples)


def test_a_program_that_fits_stays_in_one_part():
    program, _ = chain()
    plan = planner.plan(program, limb=9, memory=4e9)
    assert len(plan.parts) == 1 and plan.program is program


@pytest.mark.parametrize("memory", [0, 1e6, 55e6])
def test_too_little_memory_has_no_plan(memory):
    refusal(planner.NoFit, planner.plan, chain()[0], 9, memory)


def test_parts_that_the_estimates_kept_apart_are_joined():
    class Wary(CostModel):
        def computing(self, tensor):
            return super().computing(tensor).scaled(2)

    builder = ProgramBuilder()
    x = y = builder.input((16, 32), 0, 511, WHOLE)
    for columns in range(32, 20, -1):
        y = builder.take([y], np.arange(y.size).reshape(y.shape)[:, :columns])
        y = builder.shift(builder.mul(y, y), 9, 9)
    program, wary = builder.program([x], [y], []), Wary(limb=9, logrows=11, memory=200e6)
    tiled = tile(program, wary)
    estimated = link(tiled, assign(tiled, wary), wary, wary.memory)
    plan = planner.split(program, 1, wary, with_slices=False)
    assert len(plan.parts) < len(estimated.parts) and plan.seconds < estimated.seconds
    assert plan.memory <= wary.memory
    assert_same(program, plan, [[np.arange(x.size).reshape(x.shape)]])


@pytest.mark.parametrize("with_slices", [False, True])
def test_a_part_that_comes_out_too_large_corrects_the_estimates(with_slices):
    class Hopeful(CostModel):
        def computing(self, tensor):
            return super().computing(tensor).scaled(0.6)

    program, samples = chain()
    hopeful = Hopeful(limb=9, logrows=11, memory=150e6)
    tiled = tile(program, hopeful)
    assert link(tiled, assign(tiled, hopeful), hopeful, 150e6).memory > 150e6
    plan = planner.split(program, 1, hopeful, with_slices)
    assert_same(program, plan, samples)
    assert len(plan.parts) > 2 and plan.memory <= 150e6


def test_a_part_with_many_tables_is_not_widened_where_a_new_part_is_quicker():
    builder = ProgramBuilder()
    index = builder.input((2,), 0, 999, WHOLE)
    table = builder.constant(np.random.default_rng(0).integers(0, 512, (1000, 500)))
    y = rows = builder.lookup(table, index)
    for _ in range(8):
        y = builder.shift(builder.mul(y, rows), 9, 9)
    program = CutProgram(**vars(builder.program([index], [y], [])), groups=[])
    first, *others = assign(program, CostModel(limb=9, logrows=10, memory=1e12))
    assert rows in first.computed and len(first.computed) < 5 and others


def test_a_tensor_that_is_joined_to_its_own_result_is_split():
    """Of the Concat's operands one can join a stage and one cannot, at any number of slices."""
    builder = ProgramBuilder()
    x = builder.input((2, 32, 32), 0, 511, WHOLE)

    def squared(y):
        return builder.shift(builder.mul(y, y), 9, 9)

    program = builder.program([x], [squared(squared(builder.join([squared(x), x], 0)))], [])
    plan = planner.plan(program, limb=9, memory=120e6)
    assert_same(program, plan, [[np.arange(x.size).reshape(x.shape) % 512]])
    assert len(plan.parts) > 2 and plan.memory <= 120e6


def small_layers(count):
    layers = " ".join(f"p{at} = MatMul(x{at}, w{at}) x{at + 1} = Tanh(p{at})" for at in range(count))
    weights = {f"w{at}": normal(64, 64, seed=at) / 8 for at in range(count)}
    return with_weights(model(f"(float[8,64] x0) => (x{count}) {{ {layers} }}"), **weights)


def test_small_layers_are_not_sliced_where_that_takes_more_parts():
    circuit = onnxsurgeon.compile(small_layers(6), data=normal(16, 8, 64), tolerance=0.05, memory="200MB")
    assert 1 < circuit.forecast.parts <= 7
