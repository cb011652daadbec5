"""Every rule's own example: it fires, the result matches, the real target computes it, and it is a fixed point."""

import numpy as np
import pytest
from helpers import ROOT, assert_close, ezkl_rows, fired, quick, run, saved, witness

import onnxsurgeon
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.engine.rule import Purpose
from onnxsurgeon.surgery.interface import static_interface

USER_RULES = [ROOT / "examples" / "my_rules.py"]


@pytest.mark.parametrize(
    "rule", [rule for rule in all_rules(USER_RULES) if rule.operators], ids=lambda rule: rule.name
)
def test_example(rule, tmp_path):
    options = {"rules": USER_RULES, "enable": [rule.name] if rule.opt_in else []}
    options["target"] = "tract" if rule.name == "linear-to-conv" else rule.targets[0]
    result = onnxsurgeon.fix(rule.example_model(), **options)
    assert rule.name in fired(result)
    assert rule.description

    again = quick(result.model, **options)
    assert not fired(again)
    assert again.model == result.model

    if options["target"] == "ezkl":
        feeds = static_interface(load(saved(result.model, tmp_path))).generate(seed=1, padded=True)
        feeds = {name: np.round(x * 256) / 256 if x.dtype.kind == "f" else x for name, x in feeds.items()}
        assert_close(witness(result.model, **feeds).outputs, run(result.model, **feeds), 0.02)
    if rule.purpose in (Purpose.COST, Purpose.FUSION):
        assert ezkl_rows(result.model) < ezkl_rows(quick(rule.example_model(), skip=rule.name).model)
