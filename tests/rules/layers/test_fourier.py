"""DFT and STFT, against numpy's transforms and the real backends."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, assert_right_in_ezkl, model, normal, operators, quick, refusal, run

import onnxsurgeon
from onnxsurgeon.errors import CannotFix

WINDOW = np.float32([0.25, 1, 0.75, 0.5])
SETTINGS = "<int64 step = {3}, int64 length = {4}, float[4] window = {0.25, 1, 0.75, 0.5}>"
# The size of the last axis, and whether the transform is inverse and one-sided.
KINDS = [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 0), (2, 1, 1)]


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("parts, inverse, onesided", KINDS)
def test_dft_is_numpys(parts, inverse, onesided, opset):
    x = normal(2, 5, 6, parts)
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    for length, axis in itertools.product([None, 4, 9, 16], [None, 0, -2]):
        as_attribute = f", axis = {axis}" if axis is not None and opset < 20 else ""
        as_input = ", axis" if axis is not None and opset >= 20 else ""
        text = f"""(float[2,5,6,{parts}] x) => (y) <int64 length = {{{length or 0}}}, int64 axis = {{{axis or 0}}}> {{
            y = DFT<inverse = {inverse}, onesided = {onesided}{as_attribute}>(x, {"length" if length else '""'}{as_input})
        }}"""
        fixed = quick(model(text, opset)).model
        along = {None: 1 if opset < 20 else 2, 0: 0, -2: 2}[axis]
        expected = as_parts(transform(as_complex(x), length, along))
        assert not operators(fixed)["DFT"]
        assert run(fixed, x=x)[0].shape == expected.shape
        assert_close(run(fixed, x=x), [expected], 1e-6)


@pytest.mark.parametrize("dims, onesided", [((2, 11), 1), ((2, 11), 0), ((2, 11, 1), 1), ((2, 11, 2), 0)])
@pytest.mark.parametrize("arguments", ["window", '"", length', "window, length", "given"])
def test_stft_is_numpys(dims, onesided, arguments):
    text = f"""(float{list(dims)} x, float[4] given) => (y) {SETTINGS} {{
        y = STFT<onesided = {onesided}>(x, step, {arguments})
    }}"""
    x = normal(*dims)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x.reshape(2, 11, -1)), 4, 1)[:, ::3]
    expected = (np.fft.rfft if onesided else np.fft.fft)(frames * (1 if '""' in arguments else WINDOW))
    fixed = onnxsurgeon.fix(model(text, 17)).model
    assert_close(run(fixed, x=x, given=WINDOW), [as_parts(expected)], 1e-6)


@pytest.mark.parametrize(
    "text, dims",
    [
        ("(float[1,64,2] x) => (y) { y = DFT<inverse = 1>(x) }", (1, 64, 2)),
        ("(float[1,9,2] x) => (y) { y = DFT<inverse = 1, onesided = 1>(x) }", (1, 9, 2)),
        (f"(float[2,11] x) => (y) {SETTINGS} {{ y = STFT(x, step, window) }}", (2, 11)),
    ],
)
def test_ezkl_computes_it(text, dims):
    assert_right_in_ezkl(model(text, 20), x=normal(*dims))


def test_tract_takes_a_later_opset():
    fixed = onnxsurgeon.fix(model("(float[2,3,8,1] x) => (y) { y = DFT(x) }", 20), target="tract").model
    assert operators(fixed)["DFT"] == 1


def test_an_axis_that_is_an_input_can_be_pinned():
    original = model('(float[2,4,1] x, int64 axis) => (y) { y = DFT(x, "", axis) }', 20)
    assert "--pin axis=VALUE" in refusal(CannotFix, quick, original)


@pytest.mark.parametrize(
    "text, what",
    [
        ("(float[1,1000000,1] x) => (y) { y = DFT(x) }", "a matrix of 7,629,395 MiB"),
        ("(float[1,1,1] x) => (y) <int64 n = {1000000000}> { y = DFT(x, n) }", "a matrix"),
        (
            '(float[1,4000000,1] x) => (y) <int64 s = {1}, int64 n = {400}> { y = STFT(x, s, "", n) }',
            "a table of its frames",
        ),
    ],
)
def test_a_transform_beyond_the_limit_is_refused(text, what):
    message = refusal(CannotFix, quick, model(text))
    assert what in message and "256 MiB" in message and "shorter" in message
