"""Verification catches a wrong rule and names it, on inputs that are valid for the task."""

import json

import numpy as np
import pytest
from example_models import OPTIONS, path_of
from helpers import model, quick, refusal

import onnxsurgeon
from onnxsurgeon import BadInput, CannotFix
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.data.datasets import read_one
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.checks.compare import compare
from onnxsurgeon.surgery.interface import static_interface

RULE = """
from onnxsurgeon.rulekit import *

@rule("{}", example="")
def mine(node, op):
    x = operands(node)[0]
    return {}
"""
IDS, MASK = [[5, 9, 2, 0], [7, 3, 2, 1]], [[1, 1, 1, 0], [1, 1, 1, 1]]


def rule_file(folder, operator, replacement):
    (folder / "mine.py").write_text(RULE.format(operator, replacement))
    return folder / "mine.py"


def test_a_wrong_rule_is_blamed_and_nothing_is_written(tmp_path):
    rules = rule_file(tmp_path, "Tanh", "op.Sigmoid(x)")
    text = refusal(CannotFix, onnxsurgeon.fix, path_of("bert"), tmp_path / "out.onnx", seq=4, rules=rules)
    assert "after the rule mine, at /bert/pooler/activation/Tanh" in text
    assert "--skip mine" in text
    assert not (tmp_path / "out.onnx").exists()
    assert onnxsurgeon.fix(path_of("bert"), seq=4, rules=rules, skip="mine").report.checks[0].error < 1e-5


def test_a_wrong_lowering_of_another_domain_is_blamed(tmp_path):
    proto = model(
        "(float[4] x) => (y) { a = com.microsoft.FastGelu(x)\n b = com.microsoft.Gelu(a)\n y = com.microsoft.QuickGelu(b) }"
    )
    rules = rule_file(tmp_path, "com.microsoft.Gelu", "op.Relu(x)")
    assert "after the rule mine, at b (Gelu)" in refusal(CannotFix, onnxsurgeon.fix, proto, rules=rules)


def test_a_rule_that_forgets_the_mask_is_caught_by_the_padded_inputs(tmp_path):
    rules = rule_file(
        tmp_path, "Softmax", 'op.Softmax(operands(made_by(x, "Add"))[0]) if made_by(x, "Add") else None'
    )
    assert "rule mine" in refusal(CannotFix, onnxsurgeon.fix, path_of("bert"), seq=4, rules=rules)


@pytest.mark.parametrize(
    ("replacement", "words"),
    [
        ("op.Concat(x, x, axis=0)", "replaced float 2 with float 4"),
        ("op.cast(x, DataType.INT64)", "replaced float 2 with int64 2"),
        ("1 / 0", "division by zero"),
        ("op.Neg(x)", "keeps firing"),
    ],
)
def test_a_faulty_rule_is_named(replacement, words, tmp_path):
    proto, rules = model("(float[2] x) => (y) { y = Neg(x) }"), rule_file(tmp_path, "Neg", replacement)
    text = refusal(CannotFix, quick, proto, rules=rules)
    assert words in text
    assert "--skip mine" in text


@pytest.mark.parametrize(
    ("got", "expected", "matches"),
    [
        ([100.0, 0.009], [100.0, 0.0], True),
        ([100.0, 0.011], [100.0, 0.0], False),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([1e-9], [0.0], False),
        ([[1.0]], [1.0], False),
        ([10**9 + 1], [10**9], False),
    ],
)
def test_what_matching_means(got, expected, matches):
    assert (compare([{"y": np.array(got)}], [{"y": np.array(expected)}], 1e-4).mismatch is None) == matches


def interface_of(name, folder, **options):
    return static_interface(load(quick(path_of(name), output=folder / "fixed.onnx", **options).path))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generated_inputs_fit_the_task(name, tmp_path):
    feeds = interface_of(name, tmp_path, seq=5, past=3).generate(seed=1, padded=True)
    assert feeds["position_ids"].tolist() == [[3, 4, 5, 6, 7]]
    assert 0 <= feeds["input_ids"].min() < feeds["input_ids"].max() < 64
    assert feeds["attention_mask"][0, [0, -1]].tolist() == [1, 0]


def test_roles_come_from_the_graph_and_not_from_names(tmp_path):
    proto = quick(path_of("bert"), **OPTIONS["bert"]).model
    names = {value.name: f"in{index}" for index, value in enumerate(proto.graph.input)}
    for value in proto.graph.input:
        value.name = names[value.name]
    for node in proto.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    inputs = static_interface(load(quick(proto, output=tmp_path / "fixed.onnx").path)).inputs
    assert [(x.role, x.limit) for x in inputs] == [(Role.TOKENS, 64), (Role.MASK, None), (Role.TOKENS, 2)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return interface_of("distilbert-qa", tmp_path_factory.mktemp("qa"), batch=2, seq=4).inputs


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ({"input_data": [IDS, MASK]}, "utf-8"),
        ({"input_data": [np.ravel(x).astype(float).tolist() for x in (IDS, MASK)]}, "utf-8-sig"),
        ({"attention_mask": MASK, "input_ids": IDS}, "utf-16"),
    ],
)
def test_data_as_people_save_it(content, encoding, inputs, tmp_path):
    (tmp_path / "input.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    given = read_one(tmp_path / "input.json", [inputs])
    assert {name: x.tolist() for name, x in given.items()} == {"input_ids": IDS, "attention_mask": MASK}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"input_data": [IDS, MASK[0]]}, "attention_mask has 4 values"),
        ({"input_data": [IDS]}, "holds 1 input, and the model takes 2"),
        ({"input_data": [np.transpose(IDS).tolist(), MASK]}, "input_ids has the shape 4x2"),
        ({"input_data": [[0.5] * 8, MASK]}, "input_ids holds 0.5"),
        ({"input_data": [[64] * 8, MASK]}, "its table has 64 entries"),
        ({"input_data": [[-1] * 8, MASK]}, "input_ids holds -1"),
        ({"input_data": [MASK, IDS]}, "A mask holds only 0 and 1"),
        ({"input_id": IDS, "attention_mask": MASK}, "Did you mean input_ids?"),
        ({"input_ids": IDS}, "no values for attention_mask"),
    ],
)
def test_wrong_data_names_the_input(content, words, inputs, tmp_path):
    (tmp_path / "input.json").write_text(json.dumps(content))
    assert words in refusal(BadInput, read_one, tmp_path / "input.json", [inputs])


def test_a_mask_that_is_true_for_padding_is_generated_so(tmp_path):
    proto = model("""(float[1,8] x, bool[1,8] padding) => (y) <float lowest = {-3.4e38}> {
        s = Where(padding, lowest, x)
        y = Softmax(s)
    }""")
    interface = static_interface(load(quick(proto, output=tmp_path / "fixed.onnx").path))
    assert not interface.generate(seed=0)["padding"].any()
    assert interface.generate(seed=0, padded=True)["padding"][0, [0, -1]].tolist() == [False, True]


def test_a_witness_that_never_matched_gets_a_warning():
    original = model("""(float[2] x) => (y) <float[1] faint = {1e-12}> {
        divisors = Concat<axis = 0>(x, faint)
        zeros = Sub(divisors, divisors)
        y = Mod<fmod = 1>(zeros, divisors)
    }""")
    assert "matched on no input" in " ".join(onnxsurgeon.fix(original).report.warnings)
