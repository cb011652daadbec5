"""Every guard of every rule turns down one of the rule's near misses, whose result stays right."""

from dataclasses import replace

import pytest
from guards import Guards
from helpers import assert_close, fired, quick, run, saved
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.interface import static_interface


@pytest.mark.parametrize("rule", all_rules([]), ids=lambda rule: rule.name)
def test_near_misses(rule, tmp_path, monkeypatch):
    guards = Guards(rule.function)
    monkeypatch.setitem(rule.function.__globals__, "report_guard", guards.report)
    monkeypatch.setattr(rule.function, "__code__", guards.code)
    options = {"enable": [rule.name] if rule.opt_in else []}
    options["target"] = rule.targets[0]
    if rule.name == "linear-to-conv":  # it rightly takes a vector that has become a matrix
        options |= {"target": "tract", "skip": ["vectors-as-matrices"]}

    for near_miss in rule.near_misses:
        check(rule, near_miss, options, tmp_path)
    if guards.all - guards.met:  # another rule may take the node first, unless the user skips it
        options["skip"] = [other.name for other in all_rules([]) if other.name != rule.name]
        for near_miss in rule.near_misses:
            check(rule, near_miss, options, tmp_path)
    assert not guards.all - guards.met, "no near miss meets these guards"


def text_of(near_miss, example):
    if isinstance(near_miss, str):
        return near_miss
    for old, new in near_miss.items():
        example = example.replace(old, new)
    return example


def check(rule, near_miss, options, folder):
    original = replace(rule, example=text_of(near_miss, rule.example)).example_model()
    assert original != rule.example_model(), near_miss
    try:
        result = quick(original, **options)
    except CannotFix as refusal:
        assert f"the rule {rule.name} " not in str(refusal), near_miss  # it crashed, or never stops
        return  # no other rule takes it, which is as right as a rewrite
    assert rule.name not in fired(result), near_miss
    feeds = static_interface(load(saved(result.model, folder))).generate(seed=1, padded=False)
    try:
        expected = run(original, **feeds)
    except NoKernel:
        return  # such as Gemm on integers, which leaves nothing to compare with
    share = 1e-4 + sum(fired_rule.bound for fired_rule in result.report.rules)
    assert_close(run(result.model, **feeds), expected, share)
