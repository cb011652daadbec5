"""Integers and indices: the witness is the original's result exactly, or there is none."""

import numpy as np
import pytest
from helpers import fired, model, normal, quick, run, saved, shapes, with_weights

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.runtimes import run_tract
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.interface import static_interface

THIRDS = "<float c = {3}, float k = {2}> { f = Cast<to = 1>(x) q = Div(f, c)"
TABLE = "<float[2,3] t = {1, 2, 3, 40, 50, 60}>"
CAST = "w = Cast<to = 7>(x)"
# The type of x, the graph, values with a witness, and values without one.
CASES = {
    "floor": ("int64[4]", f"{THIRDS} y = Floor(q) }}", [3, -3, -4, 3000], [2**24 + 1, 0, 0, 0]),
    "ceil": ("int64[4]", f"{THIRDS} y = Ceil(q) }}", [3, -3, -4, 3001], None),
    "truncate": ("int32[4]", f"{THIRDS} y = Cast<to = 7>(q) }}", [3, -3, -4, 3001], None),
    "round": ("int64[4]", f"{THIRDS} h = Div(q, k) y = Round(h) }}", [3, 9, -15, 10], None),
    "compare": ("int64[3]", f"{THIRDS} y = GreaterOrEqual(q, k) }}", [5, 6, 7], None),
    "mean": ("int64[3]", "{ f = Cast<to = 1>(x) m = ReduceMean(f) y = Floor(m) }", [1, 2, 3], None),
    "share": ("int64[2]", "{ f = Cast<to = 1>(x) s = ReduceSum(f) q = Div(f, s) y = Floor(q) }", [9, -6], [1, -1]),
    "large dividend": ("int64[2]", "<int64 c = {1000}> { y = Div(x, c) }", [2**27, -1999], [1_700_000_000, 0]),
    "no divisor": ("int8[2]", "<int8 c = {100}> { y = Div(c, x) }", [-7, 3], [0, 1]),
    "remainder": ("int32[3]", "<int32[3] c = {-3, 3, 5}> { y = Mod(x, c) }", [7, -7, -5], [2**30, 0, 0]),
    "float remainder": ("float[2]", "<float c = {24}> { y = Mod<fmod = 1>(x, c) }", [-50, 25], [2e5, 0]),
    "to a byte": ("int64[4]", "{ y = Cast<to = 3>(x) }", [128, -129, 70000, -1], [2**30, 0, 0, 0]),
    "to int32": ("int64[2]", "{ y = Cast<to = 6>(x) }", [2**31 - 129, -(2**31)], [2**31, 0]),
    "int16": ("int16[2]", "<int16 c = {1000}> { y = Mul(x, c) }", [100, -32768], [40000, 0]),
    "negated": ("int8[2]", "{ y = Neg(x) }", [-128, 127], [128, 0]),
    "int32": ("int32[2]", "{ y = Mul(x, x) }", [46340, -3], [46341, 0]),
    "uint32": ("uint32[2]", "<uint32 c = {3}> { y = Sub(x, c) }", [3, 20], [1, 20]),
    "unsigned input": ("uint64[2]", "{ y = Cast<to = 1>(x) }", [0, 20], [-1, 20]),
    "byte input": ("uint8[2]", "{ y = Cast<to = 1>(x) }", [0, 255], [256, 0]),
    "through a float": ("int64[1]", "{ f = Cast<to = 1>(x) y = Cast<to = 7>(f) }", [2**24 - 1], [2**24 + 1]),
    "sum of squares": ("int32[3]", "{ f = Cast<to = 1>(x) s = ReduceSumSquare(f) y = Cast<to = 7>(s) }", [1, 2, 3], [4097, 0, 0]),
    "gather": ("int64[2]", f"{TABLE} {{ y = Gather<axis = 1>(t, x) }}", [-3, 2], [3, 0]),
    "long gather": ("int32[1]", "{ y = Gather<axis = 1>(long, x) }", [-40], [40]),
    "elements": ("int64[2,1]", f"{TABLE} {{ y = GatherElements<axis = 1>(t, x) }}", [-1, 0], [4, 0]),
    "long elements": ("int64[2,1]", "{ y = GatherElements<axis = 1>(long, x) }", [39, -40], [0, -41]),
    "float index": ("float[2,1]", f"{TABLE} {{ {CAST} y = GatherElements<axis = 1>(t, w) }}", [2.5, -3], [3, 0]),
    "boolean index": ("bool[2]", f"{TABLE} {{ {CAST} y = Gather(t, w) }}", [0, 1], None),
    "coordinates": ("int64[1,2]", f"{TABLE} {{ y = GatherND(t, x) }}", [-1, -3], [0, 3]),
    "scatter all": ("int64[2,3]", f"{TABLE} {{ f = Cast<to = 1>(x) y = ScatterElements<axis = 1>(t, x, f) }}", [2, 0, -2, 0, 1, 2], [3, 0, 1, 0, 1, 2]),
    "scatter rows": ("int64[2,1]", f"{TABLE} {{ y = ScatterND(t, x, t) }}", [-1, 0], [2, 0]),
    "first true": ("bool[4]", f"{{ {CAST} y = ArgMax(w) }}", [0, 0, 1, 1], None),
    "sign": ("int32[3]", f"{{ {CAST} y = Sign(w) }}", [-5, 0, 2], None),
    "product": ("int64[2,2]", "{ y = MatMul(x, x) }", [1, 70000, -70000, 4], None),
    "einsum": ("int64[2,2]", '{ y = Einsum<equation = "ij,kj->ki">(x, x) }', [1, 70000, -7, 4], None),
    "padded": ("int32[2]", f"<int64[2] p = {{1, 0}}> {{ {CAST} y = Pad(w, p) }}", [4, -5], None),
    "scattered": ("int32[2]", f"<int64[3] t = {{7, 8, 9}}> {{ {CAST} y = ScatterElements(t, x, w) }}", [-1, 0], [3, 0]),
    "equal booleans": ("bool[2]", "<bool c = {1}> { y = Equal(x, c) }", [0, 1], None),
    "small product": ("int8[2,2]", f"{{ {CAST} y = MatMul(w, w) }}", [1, 127, -128, 4], None),
    "long concat": ("int64[1]", f"{THIRDS} h = Add(f, c) y = Concat<axis = 0>({'h, ' * 120}f) }}", [3], None),
}  # fmt: skip


def witness_of(path, values, precision):
    return prover.witnesses_at(path, [{"x": np.array(values)}], precision)[0].outputs[0]


@pytest.mark.parametrize("name", CASES)
def test_exact_or_no_witness(name, tmp_path):
    kind, body, inside, outside = CASES[name]
    original = model(f"({kind} x) => (y) {body}")
    if "long," in body:
        with_weights(original, long=np.arange(80, dtype=np.float32).reshape(2, 40))
    fixed = quick(original).model
    path = saved(fixed, tmp_path)
    (declared,) = static_interface(load(path)).generate(seed=1, padded=True).values()
    x = np.array(inside, declared.dtype).reshape(declared.shape)
    (expected,) = run(original, x=x)
    np.testing.assert_array_equal(run(fixed, x=x)[0], expected)
    np.testing.assert_array_equal(run_tract(path, [{"x": x}], ["y"])[0]["y"], expected)
    np.testing.assert_array_equal(witness_of(path, x, prover.precision(12, 3)), expected.ravel())
    assert not fired(quick(fixed))
    if outside:
        with pytest.raises(BaseException, match=r"(?i)witness|bounds|assertion"):  # a panic is no Exception
            witness_of(path, outside, prover.precision(12, 3))


@pytest.mark.parametrize("name", ["int32", "uint32", "to a byte", "large dividend", "floor"])
def test_checks_pass_at_ezkls_default_range(name, tmp_path):
    kind, body, inside, _ = CASES[name]
    path = saved(quick(model(f"({kind} x) => (y) {body}")).model, tmp_path)
    small = [3] * len(inside)
    assert (witness_of(path, small, {}) == witness_of(path, small, prover.precision(12, 3))).all()


@pytest.mark.parametrize("vocabulary", [5, 500])
@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_token_ids_stay_token_ids(kind, vocabulary, tmp_path):
    original = with_weights(model(f"({kind}[1,4] x) => (y) {{ y = Gather(t, x) }}"), t=normal(vocabulary, 2))
    fixed = quick(original).model
    assert all(node.input[1] != "x" for node in fixed.graph.node if node.op_type == "Gather")
    assert [x.limit for x in static_interface(load(saved(fixed, tmp_path))).inputs] == [vocabulary]
    assert "x_embeddings" in shapes(
        quick(fixed, output=tmp_path / "rows.onnx", embeddings_outside=True).report.inputs
    )


def test_a_product_of_bytes_wraps(tmp_path):
    x = np.int8([[1, 127], [-128, 4]])
    path = saved(quick(model("(int8[2,2] x) => (int8[2,2] y) { y = MatMul(x, x) }")).model, tmp_path)
    np.testing.assert_array_equal(witness_of(path, x, {}), (x @ x).ravel())
