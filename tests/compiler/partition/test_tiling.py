"""Cutting layers and tables into tiles changes neither a program's results nor what it refuses."""

import numpy as np
import pytest
from plans import WHOLE, assert_same_results, results

from onnxsurgeon.compiler.constraints.cost import CostModel
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.tiling import tile

SMALL_PARTS = CostModel(limb=9, logrows=10, memory=80e6)


def layer(columns):
    """A layer that refuses its input if a sum reaches 2**15."""
    rng = np.random.default_rng(0)
    builder = ProgramBuilder()
    x = builder.input((6, 40), 0, 255, WHOLE)
    weights, bias = (builder.constant(rng.integers(0, 16, shape)) for shape in [(40, columns), (columns,)])
    return builder.program([x], [builder.linear(x, weights, bias, 6, 9)], [])


def test_a_large_layer_becomes_tiles_of_one_shape():
    program = layer(columns=1001)
    tiled = tile(program, SMALL_PARTS)
    samples = [[np.arange(240).reshape(6, 40) % 50], [np.full((6, 40), 255)]]
    assert [found is None for found in results(tiled, samples)] == [False, True]
    assert_same_results(program, tiled, samples)
    assert len(tiled.groups) > 1 and len({(x.op, x.shape) for (x,) in tiled.groups}) == 1


def test_a_small_layer_stays_whole():
    program = layer(columns=4)
    tiled = tile(program, SMALL_PARTS)
    assert tiled.groups == [] and [x.op for x in tiled.tensors] == [x.op for x in program.tensors]


@pytest.mark.parametrize("row", [(), (3,)])
@pytest.mark.parametrize(("is_public", "blocks"), [(True, [835] * 3), (False, [501] * 5)])
def test_a_long_table_is_read_in_blocks(is_public, blocks, row):
    """A block of a secret table leaves room for the zeros that random lookups read."""
    builder = ProgramBuilder()
    index = builder.input((1,), -5, 2600, WHOLE)
    table = builder.constant(np.random.default_rng(0).integers(1, 512, (2500, *row)), is_public)
    program = builder.program([index], [builder.lookup(table, index)], [])
    tiled = tile(program, SMALL_PARTS)
    samples = [[np.array([at])] for at in (-1, 2500, 2501, 0, 499, 500, 833, 834, 1667, 1668, 2499)]
    assert [found is None for found in results(tiled, samples)] == [True] * 3 + [False] * 8
    assert_same_results(program, tiled, samples)
    assert [x.operands[0].shape[0] for x in tiled.tensors if x.op == "lookup"] == blocks
