"""A layer norm or an RMS norm is one operation with one rounding. It is right on a row, or refuses it."""

import numpy as np
import pytest
from helpers import assert_close, model, normal, run, saved

from onnxsurgeon.compiler.ir.interpreter import encoded, interpret
from onnxsurgeon.compiler.quantize.calibration import calibrate, observe
from onnxsurgeon.compiler.quantize.lowering import lower
from onnxsurgeon.compiler.quantize.parameters import Precision
from onnxsurgeon.compiler.quantize.preparation import prepare
from onnxsurgeon.model.files.load import load
from onnxsurgeon.options import Options

WIDTH = 64
ONES = f"float[{WIDTH}] ones = {{{', '.join(['1'] * WIDTH)}}}"
NORMS = {
    "layer": "y = LayerNormalization(rows, ones)",
    "rms": """square = Mul(rows, rows)  mean = ReduceMean(square, last)  total = Add(mean, epsilon)  root = Sqrt(total)
        y = Div(rows, root)""",
}
pytestmark = [
    pytest.mark.parametrize("kind", NORMS),
    pytest.mark.parametrize("precision", [Precision(13, 13), Precision(14, 14, fills_limbs=True)], ids=str),
]


@pytest.fixture
def original(kind, request):
    before = getattr(request, "param", "rows = Identity(x)")
    constants = f"<{ONES}, int64[1] last = {{-1}}, float epsilon = {{1e-5}}>"
    return model(f"(float[2,{WIDTH}] x) => (y) {constants} {{ {before}  {NORMS[kind]} }}")


@pytest.fixture
def calibrated(original, precision, tmp_path):
    """Gives the lowered model for some calibration data."""

    def lowered(data):
        samples, prepared = [{"x": x} for x in data], prepare(load(saved(original, tmp_path)), Options())
        seen = observe(prepared.surgery.model, samples, [])
        found = lower(calibrate(prepared, samples, [], seen, {}, tmp_path).lowering_plan(True), precision)
        operations = [x.op for x in found.program.tensors]
        assert operations.count("norm") == 1 and "root" not in operations and "lookup" not in operations
        return found

    return lowered


def refusals(lowered, original, samples):
    """Return each sample's refusal, or None once its result is seen to be within 1% of the original's."""
    program, (y, encoding) = lowered.program, lowered.results["y"]
    traces = interpret(program, [encoded(program, [x]) for x in samples], [y])
    for x, trace in zip(samples, traces, strict=True):
        if trace.refusal is None:
            assert_close([encoding.decode(trace.values[y])], run(original, x=x), 0.01)
    return [trace.refusal for trace in traces]


@pytest.mark.parametrize("mean", [0, 20])
def test_unseen_rows_are_right_whatever_their_mean(mean, calibrated, original):
    lowered = calibrated(mean + normal(16, 2, WIDTH))
    assert refusals(lowered, original, mean + normal(8, 2, WIDTH, seed=1)) == [None] * 8


def test_a_row_with_all_its_length_in_one_element_does_not_overflow(calibrated, original):
    spikes = np.float32([[1.5], [-1.5]]) * np.eye(2, WIDTH, dtype=np.float32)
    assert refusals(calibrated(normal(16, 2, WIDTH)), original, [spikes]) == [None]


def test_a_row_of_zeros_is_right_if_calibration_saw_one_and_is_never_wrong(calibrated, original):
    known, padded = normal(16, 2, WIDTH), normal(1, 2, WIDTH, seed=1) * np.float32([[1], [0]])
    refusals(calibrated(known), original, padded)
    assert refusals(calibrated(np.concatenate([known, padded])), original, -padded) == [None]


def test_a_row_far_shorter_than_calibration_saw_is_refused_and_not_wrong(calibrated, original):
    row = normal(2, WIDTH, seed=1)
    found = refusals(calibrated(normal(16, 2, WIDTH)), original, [row / 2**at for at in range(14)])
    assert found[0] is None and found[-1]


@pytest.mark.parametrize(
    "original", ["a, b = Split<num_outputs = 2>(x)  rows = Sub(a, b)"], ids=["a - b"], indirect=True
)
def test_a_row_far_longer_than_calibration_saw_is_refused_and_not_wrong(calibrated, original):
    """The rows are differences that nearly cancel in calibration, so they can grow while the input keeps its range."""
    known = np.repeat(normal(16, 1, WIDTH), 2, 1) + normal(16, 2, WIDTH, seed=2) / 64
    # These are whole steps of the input, whose own rounding the difference would magnify.
    longer = [np.sign(normal(2, WIDTH, seed=1)) * size / 2**at for at in range(7) for size in (1, 0.75)]
    longest, *_, usual = refusals(calibrated(known), original, longer)
    assert usual is None and "beyond its range" in longest
