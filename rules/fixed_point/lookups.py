"""Narrows what lookup tables must cover. The widest range sets logrows, however few rows there are."""

from onnxsurgeon.rulekit import (
    REFERENCE_SCALE,
    Builder,
    Node,
    Purpose,
    Replacement,
    Value,
    axis_of,
    less_its_maximum,
    made_by,
    magnitude,
    operands,
    rule,
    size,
    total_rows,
)

from .._shared.patterns import source, with_constant

# Past these arguments the function is within float32 rounding of its limit.
FLAT_BEYOND = {"Erf": 4.0, "Tanh": 9.0, "Sigmoid": 17.0, "Exp": 20.0, "Softmax": 20.0}
SPREAD = 8  # the range of a tensor, in units of its root mean square
SMALLEST_CIRCUIT = 2**17
CLAMP_ROWS = 31  # per element, for a Max and a Min
ROWS = "rows before lookups were narrowed"


@rule(
    *FLAT_BEYOND,
    purpose=Purpose.ACCURACY,
    example="""(float[2,4] x) => (y) <float steep = {300}> {
        wide = Mul(x, steep)
        y = Tanh(wide)
    }""",
    near_misses=[
        {"300": "1"},
        {"300": "5", "Tanh": "Erf"},
        {"[2,4]": "[64,256]", "300": "12"},  # the circuit is longer than the table
    ],
)
def clamp_wide_lookup(node: Node, op: Builder) -> Replacement:
    """Clamp an argument where its function is flat, if its table looks longer than the circuit with the clamp."""
    x, graph = operands(node)[0], node.graph
    table = SPREAD * magnitude(x) * 2**REFERENCE_SCALE  # a guess will do: the clamp is exact either way
    if magnitude(x) < FLAT_BEYOND[node.op_type] or table < 2 * SMALLEST_CIRCUIT:
        return None
    assert graph is not None
    if ROWS not in graph.meta:
        graph.meta[ROWS] = total_rows(graph)
    return _clamped(op, node) if table > 2 * (graph.meta[ROWS] + CLAMP_ROWS * size(x)) else None


@rule(
    *FLAT_BEYOND,
    purpose=Purpose.ACCURACY,
    opt_in=True,
    example="(float[2,4] x) => (y) { y = Softmax(x) }",
    near_misses=[{"Softmax": "Exp"}],
)
def clamp_every_lookup(node: Node, op: Builder) -> Replacement:
    """Clamp them all, for a model whose large values come from its data and so cannot be foreseen."""
    return _clamped(op, node)


def _clamped(op: Builder, node: Node) -> Value | None:
    x, flat = operands(node)[0], FLAT_BEYOND[node.op_type]
    if with_constant(made_by(source(x, "Min") or x, "Max")):
        return None
    if node.op_type == "Softmax":
        return op.like(node, op.Max(op.Sub(x, op.ReduceMax(x, [axis_of(node, -1)])), -flat))
    if node.op_type != "Exp":
        return op.like(node, op.Min(op.Max(x, -flat), flat))
    # exp(-20) is negligible only beside a 1, which a row has once its maximum is subtracted.
    return op.Exp(op.Max(x, -flat)) if less_its_maximum(x) else None
