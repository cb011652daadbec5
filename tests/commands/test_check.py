"""`check`, and the node that it blames."""

import json
import resource

import pytest
from example_models import path_of
from helpers import capped, cli, model, quick, saved

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.commands.check import check
from onnxsurgeon.surgery.checks.backends import Failure

# Graphs that ezkl takes and gets wrong, each at the node named `wrong`.
SILENT = {
    "negative power": "two = {2}, float p = {-2}> { a = Abs(x)\n b = Add(a, two)\n wrong = Pow(b, p)\n y = Neg(wrong) }",
    "negative index": "two = {2}, int64[2] at = {-3, 1}> { a = Add(x, two)\n wrong = Gather(a, at)\n y = Neg(wrong) }",
    "cast to integer": "nine = {9}> { a = Mul(x, nine)\n wrong = Cast<to = 6>(a)\n y = Cast<to = 1>(wrong) }",
    "small factor": "tiny = {1e-5}, float huge = {1000}> { a = Mul(x, huge)\n b = Abs(a)\n wrong = Mul(b, tiny)\n y = Neg(wrong) }",
}


def failures(path, **options):
    return {found.name: found for found in check(path, **options) if isinstance(found, Failure)}


def test_check_explains_a_raw_export():
    found = json.loads(cli("check", path_of("gpt2-2024"), "--json", code=1).stdout)
    ezkl = found["checks"][-1]
    assert "a size is a symbol" in ezkl["detail"]
    assert "Undetermined symbol" in ezkl["backend_message"]
    assert ezkl["node"].startswith("/transformer/")


def test_check_passes_a_fixed_model(tmp_path):
    fixed = quick(path_of("gpt2"), output=tmp_path / "fixed.onnx", seq=3, past=0, last_token=True).path
    lines = cli("check", fixed, "--against", path_of("gpt2"), "--witness").stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["ok", f"{name}:"] for name in ("onnxruntime", "original", "tract", "ezkl", "witness")
    ]


def test_check_notices_another_original(tmp_path):
    a, b = (
        saved(model(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"), tmp_path, op) for op in ("Abs", "Neg")
    )
    assert list(failures(a, against=b)) == ["original"]


def test_check_names_the_operator_that_ezkl_lacks(tmp_path):
    proto = model(
        "(float[2] x) => (y) <int64[1] r = {2}> { a = Neg(x)\n lacking = Tile(a, r)\n y = Abs(lacking) }"
    )
    assert failures(saved(proto, tmp_path))["ezkl"].node == "lacking (Tile)"


@pytest.mark.parametrize("fault", SILENT)
def test_the_witness_finds_the_wrong_node(fault, tmp_path):
    path = saved(model(f"(float[6] x) => (float[?] y) <float {SILENT[fault]}"), tmp_path)
    assert failures(path, witness=True)["witness"].node.startswith("wrong (")


def test_a_panic_becomes_a_message(tmp_path):
    proto = model("(float[4] x, int64[1] at) => (float[1] y) { y = Gather(x, at) }")
    with pytest.raises(BackendFailure, match="assertion failed"):
        call(prover.witnesses_at, saved(proto, tmp_path), [{"x": [1.0] * 4, "at": [9]}], {})


def test_running_out_of_memory_becomes_a_message(tmp_path):
    proto = model(
        "(float[2000,1] a, float[1,20000] b) => (float[1,1] y) { h = Add(a, b)\n y = ReduceSum(h) }"
    )
    done = cli(
        "check", saved(proto, tmp_path), "--witness", code=1, preexec_fn=capped(resource.RLIMIT_AS, 2**31)
    )
    assert "ran out of memory" in done.stdout
