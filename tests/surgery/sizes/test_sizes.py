"""Binding and solving the inputs' sizes."""

import pytest
from example_models import path_of
from helpers import model, normal, quick, refusal, shapes, with_weights

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.surgery.sizes.expressions import parse


def inputs_of(text, **options):
    return shapes(quick(model(text), **options).report.inputs)


@pytest.mark.parametrize(
    ("text", "sizes", "expected"),
    [
        ("floor(W/2 - 1/2) + 1", {"W": 8}, 4),
        ("Min(1, past)", {"past": 0}, 0),
        ("past + seq", {"past": 3, "seq": 4}, 7),
        ("past + seq", {"past": 3}, None),
        ("(s0//2)*2", {"s0": 7}, 6),
        ("n / 2", {"n": 7}, None),
        ("n / 0", {"n": 7}, None),
        ("DynamicDimension.0", {"DynamicDimension.0": 5}, 5),
        ("batch size", {"batch size": 2}, 2),
        ("__import__('os').getpid()", {}, None),
    ],
)
def test_expressions(text, sizes, expected):
    assert parse(text).evaluate(sizes) == expected


@pytest.mark.parametrize("text", ["9**9**9", "2**63 * 2**63", "1e999", "+".join("n" * 400)])
def test_expressions_past_the_limits_are_refused(text):
    with pytest.raises(BadInput, match="limit"):
        parse(text).evaluate({"n": 1})


@pytest.mark.parametrize(
    "name", ["batch", "batch_size", '"batch size"', "N", "unk__7", "?", "-1", '"DynamicDimension.0"', "s77"]
)
def test_batch_binds_the_usual_names(name):
    assert inputs_of(f"(float[{name},4] x) => (y) {{ y = Relu(x) }}", batch=3) == {"x": (3, 4)}


def test_past_plus_one_means_past_plus_seq():
    report = quick(path_of("llama-2024"), seq=3, past=5).report
    assert shapes(report.inputs)["attention_mask"] == (1, 8)
    assert any("exporter's way" in size.source for size in report.sizes)


def test_a_size_follows_from_a_shape():
    report = quick(path_of("gpt2"), seq=3, shape={"attention_mask": (1, 8)}).report
    assert shapes(report.inputs)["past_key_values.0.key"] == (1, 2, 5, 8)


def test_a_size_follows_from_the_graph():
    proto = with_weights(model("(float[batch,features] x) => (y) { y = MatMul(x, w) }"), w=normal(6, 2))
    report = onnxsurgeon.fix(proto).report
    assert shapes(report.inputs) == {"x": (1, 6)}
    assert "the graph, at y (MatMul)" in [size.source for size in report.sizes]


def test_a_size_that_could_broadcast_is_not_guessed():
    with pytest.raises(CannotFix, match=r"(?s)nothing determines width.*--dim width=N"):
        inputs_of("(float[2,4] a, float[2,width] b) => (y) { y = Add(a, b) }")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("gpt2", {"seq": 4}, "(?s)past_sequence_length.*--past N"),
        ("vit", {}, "(?s)height, width.*--dim height=N --dim width=N"),
        (
            "gpt2",
            {"seq": 4, "past": 4, "shape": {"past_key_values.0.key": (1, 2, 4, 64)}},
            "past_key_values.0.key cannot be 1x2x4x64.*1x2x4x8.*Concat",
        ),
        (
            "gpt2",
            {"seq": 4, "past": 4, "shape": {"input_ids": (1, 5)}},
            "input_ids cannot be 1x5.*--seq makes 4",
        ),
        ("gpt2", {"seq": 4, "past": 4, "shape": {"input_ids": (4,)}}, "it has 2 axes"),
        ("bert", {"seq": 161}, "160 positions"),
        ("gpt2", {"seq": 200, "past": 57}, "256 positions"),
        ("opt", {"seq": 161, "past": 0}, "(?s)162 positions.*to 160"),
        ("roberta", {"seq": 160}, "(?s)160 positions.*to 159"),
        ("t5-decoder-merged", {"seq": 1, "past": 4, "encoder_seq": 6}, "--pin use_cache_branch=VALUE"),
    ],
)
def test_refusals_name_the_cause(name, options, words):
    with pytest.raises(CannotFix, match=words):
        quick(path_of(name), **options)


def test_the_longest_length_is_accepted():
    assert shapes(quick(path_of("gpt2"), seq=2, past=254).report.inputs)["attention_mask"] == (1, 256)


def test_dim_wins_over_the_flags():
    assert inputs_of("(float[batch,seq] x) => (y) { y = Neg(x) }", seq=2, dim={"seq": 9}) == {"x": (1, 9)}


def test_an_unread_branch_needs_no_sizes():
    report = onnxsurgeon.fix(
        path_of("t5-decoder-merged"), seq=3, encoder_seq=6, pin={"use_cache_branch": 0}
    ).report
    assert list(shapes(report.inputs)) == ["encoder_attention_mask", "input_ids", "encoder_hidden_states"]


def test_stale_annotations_are_overruled():
    report = onnxsurgeon.fix(
        model("(float[batch,2] x) => (float[8,3] y) <float[8,3] r> { r = Relu(x)\n y = Neg(r) }")
    ).report
    assert shapes(report.outputs) == {"y": (1, 2)}


def test_outputs_keeps_the_given_order_and_drops_unread_inputs():
    proto = model("(float[2] a, float[2] b) => (x, y, z) { x = Neg(a)\n y = Relu(b)\n z = Abs(a) }")
    report = onnxsurgeon.fix(proto, outputs=["z", "x"]).report
    assert (list(shapes(report.inputs)), list(shapes(report.outputs))) == (["a"], ["z", "x"])
    assert report.changes == ["dropped inputs that no kept output reads: b"]
    assert not report.warnings


def test_a_flag_that_binds_nothing_is_warned_of():
    assert quick(path_of("bert"), seq=4, past=4).report.warnings == [
        "--past 4 binds nothing: no input has such a size"
    ]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"dim": {"sequence_lenght": 4}}, "sequence_length"),
        ({"shape": {"input_id": (1, 4)}}, "input_ids"),
        ({"pin": {"attention": 1}}, "attention_mask"),
        ({"outputs": ["logit"]}, "logits"),
        ({"skip": ["masked_softmax"]}, "masked-softmax"),
        ({"target": "ezk"}, "ezkl"),
        ({"sequ": 4}, "seq"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(options, advice):
    with pytest.raises(BadInput, match=rf"Did you mean {advice}\?"):
        quick(path_of("bert"), seq=4, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"seq": -1},
        {"seq": 0},
        {"seq": 10**9},
        {"seq": 2**20, "batch": 2**20},
        {"seq": 4, "pin": {"attention_mask": 0.5}},
    ],
)
def test_absurd_values_are_refused(options):
    with pytest.raises(BadInput):
        quick(path_of("bert"), **options)


def test_a_pinned_id_beyond_its_table_is_not_blamed_on_the_length():
    text = refusal(CannotFix, quick, path_of("bert"), seq=4, pin={"input_ids": 99})
    assert "--pin sets input_ids to 99" in text
