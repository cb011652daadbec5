"""A model is right without its cost rules, so one that fails is skipped with a warning."""

import pytest
from helpers import assert_close, model, normal, quick, run

RULE = '''
from onnxsurgeon.rulekit import *

@rule("Neg", example="", purpose=Purpose.{purpose})
def faulty(node, op):
    """Fails."""
    x = operands(node)[0]
    op.Abs(x)
    return {replacement}
'''


@pytest.mark.parametrize(
    ("purpose", "replacement", "words"),
    [
        ("COST", "1 / 0", "division by zero"),
        ("FUSION", "op.Concat(x, x, axis=0)", "replaced float 2 with float 4"),
        ("COST", "op.Reshape(x, [3])", "cannot take"),
        ("PREPARE", "{x: result(node), result(node): x}", "with each other"),
        ("PREPARE", "op.Neg(x)", "without end"),
    ],
)
def test_it_is_skipped(purpose, replacement, words, tmp_path):
    (tmp_path / "faulty.py").write_text(RULE.format(purpose=purpose, replacement=replacement))
    result = quick(model("(float[2] x) => (y) { y = Neg(x) }"), rules=[tmp_path / "faulty.py"])
    [warning] = result.report.warnings
    assert "the rule faulty was skipped" in warning and words in warning
    assert_close(run(result.model, x=normal(2)), [-normal(2)])
