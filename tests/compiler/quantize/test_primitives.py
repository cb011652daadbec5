"""Compound operators compute the same once they are products, sums and moves."""

import pytest
from helpers import assert_close, model, normal, run

import onnxsurgeon


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "bij, bjk -> bik"])
def test_an_einsum_may_have_spaces(equation):
    original = model(f'(float[2,3,3] x) => (y) {{ r = Relu(x) y = Einsum<equation = "{equation}">(x, r) }}')
    samples = normal(32, 2, 3, 3)
    (got,) = onnxsurgeon.compile(original, data=samples).run(samples[:1]).outputs
    assert_close(list(got.values()), run(original, x=samples[0]), 0.01)
