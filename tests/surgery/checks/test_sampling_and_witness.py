"""Verification finds what random inputs miss, trusts no rule, and follows a small model to ezkl's witness."""

import pytest
from helpers import model, refusal

import onnxsurgeon
from onnxsurgeon import CannotFix


def rule_file(folder, operator, replacement, arguments=""):
    (folder / "mine.py").write_text(f"""
from onnxsurgeon.rulekit import *

@rule("{operator}", example="", {arguments})
def mine(node, op):
    x, c = operands(node)[0], operands(node)[-1]
    return {replacement}
""")
    return folder / "mine.py"


THRESHOLD = (
    "(float[2] x) => (y) <float k = {4}, float c = {300}> { a = Mul(x, k)\n y = GreaterOrEqual(a, c) }"
)
LOOKUP = "(int64[2] i) => (y) <float[3] t = {1, 2, 3}> { y = GatherElements(t, i) }"


@pytest.mark.parametrize(
    ("text", "operator", "replacement"),
    [
        (THRESHOLD, "GreaterOrEqual", "op.Greater(x, c)"),
        (LOOKUP, "GatherElements", "op.Gather(x, op.Abs(c))"),
    ],
    ids=["threshold", "negative index"],
)
def test_a_rule_that_is_wrong_only_at_an_edge_is_blamed(text, operator, replacement, tmp_path):
    rules = rule_file(tmp_path, operator, replacement)
    assert "after the rule mine" in refusal(CannotFix, onnxsurgeon.fix, model(text), rules=rules)


def test_a_check_may_rule_out_samples_but_not_all(tmp_path):
    proto, checks = model("(float[4] x) => (y) { y = Abs(x) }"), 'checks="x is high enough"'
    rules = rule_file(tmp_path, "Abs", "op.required(x, op.Greater(x, 0))", checks)
    assert "on 2 input sets" in onnxsurgeon.fix(proto, rules=rules).report.checks[0].detail
    rules = rule_file(tmp_path, "Abs", "op.required(x, op.Greater(x, 1000))", checks)
    assert "checks that x is high enough" in refusal(CannotFix, onnxsurgeon.fix, proto, rules=rules)


def test_a_witness_that_no_scale_mends_is_refused_at_its_node(tmp_path):
    underflowing = "op.Mul(op.Add(op.Exp(op.Sub(x, 20)), op.Exp(op.Sub(op.Neg(x), 20))), 2.718281828**20 / 2)"
    proto, rules = model("(float[4] x) => (y) { y = Cosh(x) }"), rule_file(tmp_path, "Cosh", underflowing)
    assert "not right at any scale, first at" in refusal(CannotFix, onnxsurgeon.fix, proto, rules=rules)


def test_a_witness_that_needs_a_finer_scale_is_a_warning():
    proto = model("(float[4] x) => (y) <float c = {12}> { a = Sub(x, c)\n y = Exp(a) }")
    assert "onnxsurgeon tune" in " ".join(onnxsurgeon.fix(proto).report.warnings)


def test_rounding_at_a_step_is_no_fault():
    proto = model(
        "(int32[8] i) => (y) { x = Cast<to = 1>(i)\n a = Abs(x)\n r = Sqrt(a)\n s = Mul(r, r)\n y = Floor(s) }"
    )
    assert "witness" in onnxsurgeon.fix(proto).report.checks[1].detail
