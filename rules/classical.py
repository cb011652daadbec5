"""The arithmetic operators of ai.onnx.ml, which scikit-learn's converter writes."""

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    operands,
    rank,
    rule,
)


@rule(
    "ai.onnx.ml.ArrayFeatureExtractor",
    "ai.onnx.ml.Binarizer",
    "ai.onnx.ml.LinearRegressor",
    "ai.onnx.ml.Scaler",
    targets=ALL_TARGETS,
    example="(float[3,2] x) => (y) { y = ai.onnx.ml.Scaler<offset = [0.5, -1.0], scale = [2.0, 0.75]>(x) }",
    near_misses=[
        {"Scaler<offset = [0.5, -1.0], scale": 'LinearRegressor<post_transform = "PROBIT", coefficients'}
    ],
)
def feature_arithmetic(node: Node, op: Builder) -> Replacement:
    """Selecting, thresholding, scaling and weighting features."""
    x = operands(node)[0]

    def floats(name: str, default: float) -> Value:
        return op.const(attribute(node, name, [default]), DataType.FLOAT)

    match node.op_type:
        case "ArrayFeatureExtractor":
            return op.Gather(op.with_rank(x, max(rank(x), 2)), op.reshape(operands(node)[1], [-1]), axis=-1)
        case "Binarizer":
            return op.cast(op.Greater(x, attribute(node, "threshold", 0.0)), x)
        case "Scaler":
            return op.Mul(op.Sub(op.cast(x, DataType.FLOAT), floats("offset", 0)), floats("scale", 1))
    if attribute(node, "post_transform", "NONE") != "NONE":
        return None
    weights = op.transpose(op.reshape(floats("coefficients", 0), [attribute(node, "targets", 1), -1]), [1, 0])
    return op.Add(op.MatMul(op.with_rank(op.cast(x, DataType.FLOAT), 2), weights), floats("intercepts", 0))
