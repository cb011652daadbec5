"""Constants, control flow and the size budget."""

import numpy as np
import pytest
from helpers import assert_close, model, normal, operators, quick, run, with_weights, witness

import onnxsurgeon
from onnxsurgeon import CannotFix


def test_a_deep_chain_of_shape_arithmetic_falls():
    steps = "".join(f"s{i} = Shape(v{i})\n v{i + 1} = Reshape(v{i}, s{i})\n" for i in range(1500))
    fixed = quick(model(f"(float[batch,3] v0) => (y) {{ {steps} y = Neg(v1500) }}")).model
    assert operators(fixed) == {"Neg": 1}


@pytest.mark.parametrize(("seq", "taken"), [(1, "Neg"), (2, "Relu")])
def test_an_if_on_a_shape_takes_its_branch(seq, taken):
    proto = model("""(float[seq] x) => (y) <int64[1] one = {1}> {
        s = Shape(x)
        single = Equal(s, one)
        y = If(single) <then_branch = a () => (float[?] p) { p = Neg(x) }, else_branch = b () => (float[?] q) { q = Relu(x) }>
    }""")
    assert operators(onnxsurgeon.fix(proto, seq=seq).model) == {taken: 1}


LOOP = """(float[3,4] x) => (y, steps) <int64 n = {%d}, bool go = {1}, int64 last = {%d}, float[4] h0 = {0, 1, 0, 0}> {
    y, steps = Loop(%s, go, h0) <body = step (int64 i, bool c, float[4] h) => (bool more, float[4] h2, float[4] out) {
        h2 = Tanh(h)
        row = ReduceSum<keepdims = 0>(x)
        out = Add(h2, row)
        more = %s
    }>
}"""


@pytest.mark.parametrize(
    ("count", "condition", "steps"),
    [("n", "Identity(c)", 3), ('""', "Less(i, last)", 2), ("n", "Less(i, last)", 2)],
)
def test_a_loop_with_a_static_course_is_unrolled(count, condition, steps):
    report = onnxsurgeon.fix(model(LOOP % (3, 1, count, condition))).report
    assert report.outputs[1].shape == [steps, 4]


@pytest.mark.parametrize(
    ("count", "condition"), [("n", "Identity(c)"), ('""', "Identity(c)"), ('""', "Less(i, last)")]
)
def test_an_endless_loop_meets_the_limit(count, condition):
    with pytest.raises(CannotFix, match="limit of 4,096"):
        quick(model(LOOP % (2**62, 2**62, count, condition)))


def test_sequences_and_scan():
    proto = model("""(float[4,3] x) => (y, z) <int64 two = {2}, int64 first = {0}, float[3] zero = {0, 0, 0}> {
        halves = SplitToSequence(x, two)
        head = SequenceAt(halves, first)
        rest = SequenceErase(halves, first)
        turned = SequenceInsert(rest, head)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(turned)
        total, z = Scan<num_scan_inputs = 1, scan_input_directions = [1], body = b (float[3] s, float[3] row) => (float[3] t, float[3] o) {
            t = Add(s, row)
            o = Relu(t)
        }>(zero, x)
    }""")
    x = normal(4, 3)
    assert_close(
        run(quick(proto).model, x=x), [np.stack([x[2:], x[:2]]), np.maximum(np.cumsum(x[::-1], 0), 0)]
    )


def test_local_functions_and_old_opsets():
    function = '<domain: "local", opset_import: ["" : 11]> Soft (v) => (o) { o = Softmax<axis = 1>(v) }'
    result = onnxsurgeon.fix(
        model("(float[batch,2,3] x) => (float[batch,2,3] y) { y = local.Soft(x) }", 11, function)
    )
    assert result.model.opset_import[0].version == 18
    assert run(result.model, x=normal(1, 2, 3))[0].sum() == pytest.approx(1)  # over both axes, as at opset 11


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('["find"] y = NonZero(x)', r"find \(NonZero\) depends on the data"),
        ('["cut"] y = Slice(x, keep, end)', r"(?s)cut \(Slice\).*--pin keep=VALUE"),
    ],
)
def test_a_data_dependent_shape_names_its_node(body, words):
    with pytest.raises(CannotFix, match=words):
        quick(model(f"(float[4] x, int64[1] keep) => (y) <int64[1] end = {{4}}> {{ {body} }}"))


@pytest.mark.parametrize("target", ["ezkl", "tract"])
def test_a_tied_weight_stays_tied(target):
    proto = model("""(int64[1,3] ids) => (logits) {
        rows = Gather(table, ids)
        normed = LayerNormalization(rows, gain)
        head = Transpose(table)
        logits = MatMul(normed, head)
    }""")
    with_weights(proto, table=normal(2000, 32), gain=1 + normal(32))
    fixed = onnxsurgeon.fix(proto, target=target).model
    positions = [
        x for x in fixed.graph.initializer if x.data_type == x.INT64
    ]  # of the Gathers around a product
    assert fixed.ByteSize() - sum(x.ByteSize() for x in positions) < 1.02 * proto.ByteSize()


def test_a_large_weight_with_one_reader_is_transposed_in_the_file():
    proto = with_weights(
        model("(float[2,200] x) => (y) { t = Transpose(w)\n y = MatMul(x, t) }"), w=normal(300, 200)
    )
    assert operators(onnxsurgeon.fix(proto, skip="bind-products").model) == {"MatMul": 1}
    assert "Transpose" not in operators(onnxsurgeon.fix(proto).model)


def test_a_huge_expand_stays_an_operator():
    proto = model(
        "(float[1] x) => (y) <float c = {0.5}, int64[2] to = {2048, 2048}> { wide = Expand(c, to)\n y = Add(x, wide) }"
    )
    fixed = quick(proto, target="tract").model
    assert "Expand" in operators(fixed)
    assert fixed.ByteSize() < 1000
    assert (run(fixed, x=np.float32([1]))[0] == 1.5).all()


def test_outputs_that_are_inputs_constants_or_twins_keep_their_names():
    proto = model("(float[2] x) => (a, b, c, d) { a = Identity(x)\n b = Neg(x)\n c = Neg(x)\n d = Shape(x) }")
    fixed = onnxsurgeon.fix(proto).model
    assert [value.name for value in fixed.graph.output] == ["a", "b", "c", "d"]
    assert quick(fixed).model == fixed
    assert_close(witness(fixed, x=np.float32([1, 2])).outputs, [[1, 2], [-1, -2], [-1, -2], [2]])


def test_a_factor_near_one_is_not_a_no_op():
    fixed = quick(model("(float[1] x) => (y) <float c = {1.000005}> { y = Mul(x, c) }")).model
    assert run(fixed, x=np.float32([1]))[0] == np.float32(1.000005)
