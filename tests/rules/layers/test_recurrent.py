"""Every option of the recurrent layers, on both targets."""

import numpy as np
import pytest
from helpers import assert_close, model, normal, operators, quick, run, saved, with_weights, witness

from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import run_tract

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = 'direction = "bidirectional"'
X = normal(3, 3, 2, scale=1)
LAYERS = {
    "alphas go to those that take one": (
        "LSTM",
        f'{BOTH}, activations = ["HardSigmoid", "Softsign", "ScaledTanh", "sigmoid", "Elu", "Affine"], '
        "activation_alpha = [0.3, 1.5, 0.5, 0.75], activation_beta = [0.4, 0.5, 0.25]",
        "b",
    ),
    "default parameters": ("LSTM", 'activations = ["HardSigmoid", "LeakyRelu", "ThresholdedRelu"]', "b"),
    "clip and peepholes": ("LSTM", "clip = 0.3", 'b, "", h, h, p'),
    "coupled gates": ("LSTM", "input_forget = 1", 'b, "", h, h, p'),
    "ragged LSTM": ("LSTM", BOTH, "b, lengths, h, h"),
    "ragged GRU": ("GRU", 'direction = "reverse", linear_before_reset = 1', "b, lengths, h"),
    "ragged RNN": ("RNN", f'{BOTH}, activations = ["Relu", "Tanh"], clip = 0.5', "b, lengths, h"),
    "clipped GRU": ("GRU", 'activations = ["Sigmoid", "Softplus"], clip = 0.4', "b"),
    "reverse": ("RNN", 'direction = "reverse"', "b"),
    "plain": ("GRU", f"{BOTH}, linear_before_reset = 1", 'b, "", h'),
}


def layer(kind, options, rest, inputs=""):
    sides, width = 2 if BOTH in options else 1, 2 * GATES[kind]
    outputs = "y, last, cell" if kind == "LSTM" else "y, last"
    body = f"{outputs} = {kind}<hidden_size = 2, {options}>(x, w, r, {rest})"
    sizes = {"w": (width, 2), "r": (width, 2), "b": (2 * width,), "h": (3, 2), "p": (6,)}
    weights = {name: normal(sides, *dims, seed=seed) for seed, (name, dims) in enumerate(sizes.items())}
    if not inputs:
        weights["lengths"] = np.array([2, 0, 3], np.int32)
    return with_weights(model(f"(float[3,3,2] x{inputs}) => ({outputs}) {{ {body} }}"), **weights)


def in_tract(proto, folder, **feeds):
    names = [value.name for value in proto.graph.output]
    return list(call(run_tract, saved(proto, folder), [feeds], names)[0].values())


@pytest.mark.parametrize("name", LAYERS)
def test_options(name, tmp_path):
    original = layer(*LAYERS[name])
    expected = run(original, x=X)
    assert_close(in_tract(quick(original, target="tract").model, tmp_path, x=X), expected)
    assert_close(witness(quick(original).model, x=X).outputs, expected, 0.02)


def test_batch_first(tmp_path):
    every, last = run(layer("GRU", BOTH, "b"), x=X.transpose(1, 0, 2).copy())
    fixed = quick(layer("GRU", f"{BOTH}, layout = 1", "b"), target="tract").model
    assert_close(in_tract(fixed, tmp_path, x=X), [every.transpose(2, 0, 1, 3), last.transpose(1, 0, 2)])


def test_lengths_at_run_time(tmp_path):
    original = layer("LSTM", BOTH, "b, lengths, h, h", ", int32[3] lengths")
    feeds = {"x": X, "lengths": np.array([1, 3, 0], np.int32)}
    fixed, expected = quick(original).model, run(original, **feeds)
    assert "LSTM" not in operators(fixed)
    assert_close(witness(fixed, **feeds).outputs, expected, 0.02)
    assert_close(in_tract(quick(original, target="tract").model, tmp_path, **feeds), expected)
    with pytest.raises(BackendFailure):
        witness(fixed, x=X, lengths=np.array([1, 4, 0], np.int32))
