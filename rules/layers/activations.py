"""Activations, and other operators that are formulas over simpler ones."""

import math

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    WORKING_SCALE,
    Builder,
    Node,
    Purpose,
    Replacement,
    Value,
    attribute,
    expand_definition,
    made_by,
    operands,
    optional,
    rule,
    scalar,
    shape,
)

from .._shared.patterns import both_orders, source, with_constant


@rule(
    "Celu",
    "CenterCropPad",
    "HardSigmoid",
    "LogSoftmax",
    "MeanVarianceNormalization",
    "Mish",
    "NegativeLogLikelihoodLoss",
    "PRelu",
    "Shrink",
    "SoftmaxCrossEntropyLoss",
    "Softsign",
    "ThresholdedRelu",
    example="(float[2,4] x) => (y) { y = LogSoftmax(x) }",
)
def expand_by_definition(node: Node, op: Builder) -> Replacement:
    """Put in the function body by which ONNX defines the operator.

    Operators newer than opset 18 get the same treatment as the model is read.
    """
    return expand_definition(node, op)


@rule("Elu", "Selu", example="(float[6] x) => (y) { y = Selu(x) }")
def exponential_unit(node: Node, op: Builder) -> Replacement:
    """Take Exp of the negative part only, so that a large input cannot overflow it."""
    x = operands(node)[0]
    is_selu = node.op_type == "Selu"
    alpha = attribute(node, "alpha", 1.67326319217681884765625 if is_selu else 1.0)
    positive = op.Relu(x)
    y = op.Add(positive, op.times(op.Sub(op.Exp(op.Sub(x, positive)), 1), alpha))
    return op.times(y, attribute(node, "gamma", 1.05070102214813232421875 if is_selu else 1.0))


@rule(
    "LeakyRelu",
    example="(float[6] x) => (y) { y = LeakyRelu<alpha = 0.0001>(x) }",
    near_misses=[{"0.0001": "0.01"}],
)
def keep_tiny_slope(node: Node, op: Builder) -> Replacement:
    """ezkl rounds the slope to its scale. As a factor of its own, other rules keep it precise."""
    x, slope = operands(node)[0], attribute(node, "alpha", 0.01)
    if not 0 < abs(slope) < 2.0**-WORKING_SCALE:
        return None
    positive = op.Relu(x)
    return op.Add(positive, op.Mul(op.Sub(x, positive), slope))


@rule("Softplus", example="(float[6] x) => (y) { y = Softplus(x) }")
def stable_softplus(node: Node, op: Builder) -> Replacement:
    """log(1 + exp(x)) would look up the logarithm of a huge number. Here it stays below 2."""
    x = operands(node)[0]
    positive = op.Relu(x)
    minus_size = op.Sub(op.Sub(x, positive), positive)
    return op.Add(positive, op.Log(op.Add(op.Exp(minus_size), 1)))


@rule(
    "Reciprocal",
    purpose=Purpose.TIDY,
    example="""(float[4] x) => (y) <float one = {1}> {
        grown = Exp(x)
        divisor = Add(grown, one)
        y = Reciprocal(divisor)
    }""",
    near_misses=[{"{1}": "{2}"}, {"Exp": "Cosh"}, {"Add(grown, one)": "Add(grown, grown)"}],
)
def sigmoid_from_exp(node: Node, op: Builder) -> Replacement:
    """1 / (1 + exp(x)), as scikit-learn's converter writes it, overflows where a Sigmoid is flat."""
    pair = with_constant(made_by(operands(node)[0], "Add"))
    if pair is None or scalar(pair[1]) != 1 or (x := source(pair[0], "Exp")) is None:
        return None
    return op.reshape(op.Sigmoid(op.Neg(x)), shape(operands(node)[0]))


@rule(
    "com.microsoft.Gelu",
    "com.microsoft.BiasGelu",
    "com.microsoft.FastGelu",
    "com.microsoft.QuickGelu",
    targets=ALL_TARGETS,
    example="(float[2,3] x) => (y) <float[3] b = {0.5, -1, 0}> { y = com.microsoft.FastGelu(x, b) }",
)
def fused_gelu(node: Node, op: Builder) -> Replacement:
    """onnxruntime's four forms of GELU."""
    x = op.plus(operands(node)[0], optional(node, 1))
    if node.op_type == "QuickGelu":
        return op.Mul(x, op.Sigmoid(op.times(x, attribute(node, "alpha", 1.702))))
    if node.op_type == "FastGelu":
        curve = op.Tanh(op.Mul(op.Add(x, op.Mul(op.Pow(x, 3), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Mul(x, math.sqrt(0.5)))
    return op.Mul(op.Mul(x, op.Add(curve, 1)), 0.5)


@rule("Expm1", "Log1p", targets=ALL_TARGETS, opset=29, example="(float[4] x) => (y) { y = Expm1(x) }")
def offset_by_one(node: Node, op: Builder) -> Replacement:
    """These keep digits near 0 that fixed point does not have."""
    x = operands(node)[0]
    return op.Sub(op.Exp(x), 1) if node.op_type == "Expm1" else op.Log(op.Add(x, 1))


@rule(
    "Mul",
    example="(float[4] x) => (y) { y = Softsign(x) }",
    near_misses=["(float[4] x, float[4] z) => (y) { y = Mul(x, z) }"],
)
def stable_softsign(node: Node, op: Builder) -> Replacement:
    """x / (1 + |x|) gives 0 for a large x, whose reciprocal r rounds to 0. From 1 on, its size is 1 - r."""
    if (pair := _softsign_factors(node)) is None:
        return None
    x, inverse = pair
    return op.Mul(op.Max(op.Min(x, 1), -1), op.Max(inverse, op.Sub(1, inverse)))


def _softsign_factors(product: Node) -> tuple[Value, Value] | None:
    for x, inverse in both_orders(product):
        divisor = source(inverse, "Reciprocal")
        pair = divisor and with_constant(made_by(divisor, "Add"))
        if pair and scalar(pair[1]) == 1 and source(pair[0], "Abs") is x:
            return x, inverse
    return None
