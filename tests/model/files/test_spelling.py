"""A misspelt operator is corrected or refused with the nearest name."""

from example_models import path_of
from helpers import (
    model,
    quick,
    refusal,
)

import onnxsurgeon
from onnxsurgeon import CannotFix


def test_letter_case_is_corrected_and_reported():
    report = onnxsurgeon.fix(path_of("misspelt")).report
    assert report.changes == ["corrected the misspelt operator Matmul to MatMul in 1 node, first at h"]
    assert "with its spelling repaired" in report.checks[0].detail


def test_any_other_unknown_operator_gets_the_nearest():
    text = refusal(CannotFix, quick, model("(float[2] x) => (y) { y = Sofmax(x) }"))
    assert text == "y (Sofmax) is an unknown operator.\nDid you mean Softmax?"
