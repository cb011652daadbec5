"""Weights and inputs that reach no output are warned of."""

from example_models import path_of
from helpers import (
    model,
    quick,
)


def test_unreached_weights_and_inputs_are_warned_of():
    (warning,) = quick(path_of("unreached")).report.warnings
    assert "67% of the weights (query, key)" in warning
    assert "scores (MatMul)" in warning
    (warning,) = quick(model("(float[2] x, float[2] idle) => (y) { y = Neg(x) }")).report.warnings
    assert "the input idle" in warning


def test_leftovers_of_folding_and_outputs_are_not():
    assert not quick(path_of("gpt2-2024"), seq=2, past=2, outputs="present.0.key").report.warnings
