"""A rule of your own.

onnxsurgeon fix MODEL --rules examples/my_rules.py
onnxsurgeon rules determinant-2x2 --rules examples/my_rules.py
"""

from onnxsurgeon.rulekit import Builder, Node, Replacement, operands, rule, shape


@rule("Det", example="(float[3,2,2] x) => (y) { y = Det(x) }", near_misses=[{"3,2,2": "3,3"}])
def determinant_2x2(node: Node, op: Builder) -> Replacement:
    """ezkl has no Det. That of a 2x2 matrix is ad - bc."""
    x = operands(node)[0]
    if shape(x)[-1] != 2:
        return None
    a, b, c, d = (op.pick(op.pick(x, -2, row), -1, column) for row in (0, 1) for column in (0, 1))
    return op.Sub(op.Mul(a, d), op.Mul(b, c))
