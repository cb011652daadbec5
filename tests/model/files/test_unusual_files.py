"""Files that are odd and still mean one thing."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, model, normal, quick, refusal, run, saved, shapes, with_weights

import onnxsurgeon
from onnxsurgeon.model.files import wire
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.sizes.expressions import parse

MANY = wire.MAX_FIELDS + 1


@pytest.mark.parametrize(
    ("text", "symbols"),
    [
        ("batch-size", ("batch-size",)),
        ("input-0-len", ("input-0-len",)),
        ("past-len + seq-len", ("past-len", "seq-len")),
        ("past - 1", ("past",)),
        ("past-1", ("past",)),
        ("total - past", ("total", "past")),
        ("2*a-b", ("a", "b")),
        ("n-floor(n / 2)", ("n",)),
    ],
)
def test_hyphens(text, symbols):
    assert parse(text).symbols == symbols


def test_flags_bind_hyphenated_names_and_differences_stay():
    original = model("""(float["batch-size","seq-len"] x, float[a,c] u, float["a-c"] v) => (x, u, v) {}""")
    inputs = quick(original, batch=2, seq=5, dim={"a": 7, "c": 3}).report.inputs
    assert shapes(inputs) == {"x": (2, 5), "u": (7, 3), "v": (4,)}


@pytest.mark.parametrize(("listing", "opset"), [("float[2]", 13), ("int64[4,1]", 18)])
def test_a_weight_outranks_its_listing_as_an_input(listing, opset):
    original = with_weights(
        model(f"(float[4] x, {listing} b) => (y) {{ y = Add(x, b) }}", opset), b=normal(4)
    )
    assert_close(run(onnxsurgeon.fix(original).model, x=normal(4)), [2 * normal(4)])


def test_a_million_values_in_one_node(tmp_path):
    original = model("(float[4] x) => (y) { y = local.Trees(x) }")
    lists = {"ids": (7, "ints", 300), "values": (6, "floats", 0.5), "modes": (8, "strings", b"LEAF")}
    for name, (kind, field, value) in lists.items():
        original.graph.node[0].attribute.add(name=name, type=kind, **{field: [value] * MANY})
    assert load(saved(original, tmp_path)).model == original


def test_a_million_unpacked_floats(tmp_path):
    numbers = normal(MANY)
    fields = np.rec.fromarrays([np.full(MANY, 4 << 3 | wire.FIXED32, np.uint8), numbers]).tobytes()
    tensor = onnx.TensorProto(name="w", dims=[MANY], data_type=1).SerializeToString() + fields
    graph = wire.header(wire.GRAPH_INITIALIZER, len(tensor)) + tensor
    whole = model("(int64[2] i) => (y) { y = Gather(w, i) }").SerializeToString()
    whole += wire.header(wire.MODEL_GRAPH, len(graph)) + graph
    (path := tmp_path / "model.onnx").write_bytes(whole)
    assert_close(run(quick(path, target="tract").model, i=[0, MANY - 1]), [numbers[[0, -1]]])
    path.write_bytes(whole[:-3])
    assert "truncated" in refusal(onnxsurgeon.BadInput, load, path)


def test_selection_by_a_constant_has_a_fixed_shape():
    original = model("""(float[2,3] x) => (y, z) <bool[2,3] m = {0, 1, 0, 1, 0, 1}, bool[3] kept = {1, 0, 1}> {
        found = NonZero(m)
        places = Transpose(found)
        y = GatherND(x, places)
        z = Compress<axis = -1>(x, kept)
    }""")
    x = normal(2, 3)
    assert_close(run(quick(original).model, x=x), [x[[0, 1, 1], [1, 0, 2]], x[:, [0, 2]]])


def test_a_type_that_only_a_later_opset_allows_is_verified():
    original = model("(float[4] x) => (y) <float zero = {0}> { y = Equal(x, zero) }", 10)
    assert all(check.ran for check in onnxsurgeon.fix(original, target="tract").report.checks)


def test_a_product_of_bytes_wraps_as_bytes_do():
    original = model("(int8[2,2] x) => (y) <int8[2,1] w = {1, 100}> { y = MatMul(x, w) }")
    fixed = quick(original, target="tract").model
    assert_close(run(fixed, x=np.array([[3, 1], [0, 2]], np.int8)), [[[103], [-56]]])
