"""What the tests share. The backends here are the real ones."""

import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import call
from onnxsurgeon.backends.runtimes import onnxruntime_session

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("onnxsurgeon"))


def model(text, opset=18, functions=""):
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> main {text} {functions}")


def with_weights(proto, **weights):
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return proto


def normal(*shape, seed=0, scale=0.5):
    return np.random.default_rng(seed).normal(scale=scale, size=shape).astype(np.float32)


def saved(proto, folder, name="model.onnx"):
    (folder / name).write_bytes(proto.SerializeToString())
    return folder / name


def quick(proto, **options):
    """Without verification, for a test that makes its own comparison."""
    return onnxsurgeon.fix(proto, verify=False, **options)


def refusal(kind, action, *arguments, **options):
    """The text of the error that the call must raise."""
    with pytest.raises(kind) as raised:
        action(*arguments, **options)
    return str(raised.value)


def operators(proto):
    return Counter(node.op_type for node in proto.graph.node)


def fired(result):
    return {rule.name for rule in result.report.rules}


def shapes(tensors):
    return {tensor.name: tuple(tensor.shape) for tensor in tensors}


def run(proto, **feeds):
    session = onnxruntime_session(
        str(proto) if isinstance(proto, Path) else proto.SerializeToString(), threads=1
    )
    return session.run(None, {value.name: np.asarray(feeds[value.name]) for value in session.get_inputs()})


def witness(proto, scale=12, **feeds):
    with tempfile.TemporaryDirectory() as folder:
        ordered = {value.name: np.asarray(feeds[value.name]) for value in proto.graph.input}
        return call(prover.witnesses_at, saved(proto, Path(folder)), [ordered], prover.precision(scale, 3))[0]


def default_settings(proto):
    with tempfile.TemporaryDirectory() as folder:
        return call(prover.make_settings, saved(proto, Path(folder)), Path(folder, "settings.json"), {})


def takes_freivalds(settings):
    return settings["einsum_params"]["total_einsum_col_size"] > 0


def ezkl_rows(proto):
    """At the default settings, which must bind every product, or the count would leave some out."""
    settings = default_settings(proto)
    assert not takes_freivalds(settings)
    return settings["num_rows"]


def assert_close(got, expected, share=1e-4):
    assert len(got) == len(expected)
    for value, reference in zip(got, map(np.asarray, expected)):
        limit = share * np.abs(reference).max() if reference.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.reshape(value, reference.shape), reference * 1, rtol=0, atol=limit)


def assert_right_in_ezkl(original, options=None, share=0.02, **feeds):
    """Fixes the model, and holds both onnxruntime and the witness to the original's result."""
    result, expected = quick(original, **options or {}), run(original, **feeds)
    assert_close(run(result.model, **feeds), expected, 1e-4 + sum(rule.bound for rule in result.report.rules))
    assert_close(witness(result.model, **feeds).outputs, expected, share)
    return result


def slow(*cases):
    return [pytest.param(case, marks=pytest.mark.slow) for case in cases]


def seeds(quick, every):
    """The first `quick` seeds run by default, and the others up to `every` are slow."""
    return [*range(quick), *slow(*range(quick, every))]


def cli(*words, code=0, **settings):
    """Runs the installed command, which must exit with `code`."""
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, **settings)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def capped(kind, amount):
    """For `preexec_fn`: a limit such as resource.RLIMIT_AS."""
    return lambda: resource.setrlimit(kind, (amount, amount))


def least_magnitude(outputs):
    """The magnitude that an output near 0 counts as (docs/circuits.md), given its values in calibration."""
    peaks = np.float64([np.abs(y).max() for y in outputs])
    return np.median(peaks[peaks > 0]) / 4 if peaks.any() else 0
