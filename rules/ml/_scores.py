"""What the models of ai.onnx.ml share: rows of features, and what follows their scores.

Where the specification is silent, or onnxruntime departs from it, these follow onnxruntime.
"""

from collections.abc import Sequence

import numpy as np

from onnxsurgeon.rulekit import Array, Builder, DataType, Node, Value, attribute, operands, shape

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of TreeEnsemble's codes
ALMOST_ZERO = 1e-7
WINITZKI, PI = 0.147, 3.14159


def feature_rows(op: Builder, node: Node) -> Value:
    return op.with_rank(op.cast(operands(node)[0], DataType.FLOAT), 2)


def numbers(node: Node, name: str, default: Sequence[float] = ()) -> Array:
    """An attribute that is a list, or in later versions a tensor."""
    for found in (attribute(node, f"{name}_as_tensor"), attribute(node, name)):
        if found is not None:
            return np.ravel(found.numpy() if hasattr(found, "numpy") else found)
    return np.array(default)


def transform_of(node: Node) -> str:
    given = attribute(node, "post_transform", 0)
    return given if isinstance(given, str) else TRANSFORMS[given]


def weighted(op: Builder, x: Value, weights: Array, addends: Array) -> Value:
    """The weights have a row per result."""
    product = op.MatMul(x, op.const(weights.T, like=x))
    return op.Add(product, op.const(addends, like=x)) if addends.any() else product


def transformed(op: Builder, scores: Value, transform: str) -> Value:
    """A lone score is left as it is by all but PROBIT."""
    if transform == "PROBIT":
        return _probit(op, scores)
    if transform == "NONE" or shape(scores)[-1] == 1:
        return scores
    if transform == "LOGISTIC":
        return op.Sigmoid(scores)
    if transform == "SOFTMAX":
        return op.Softmax(scores, axis=-1)
    counted = op.cast(op.Greater(op.Abs(scores), ALMOST_ZERO), scores)
    weights = op.Mul(op.Exp(op.Sub(scores, op.ReduceMax(scores, [-1]))), counted)
    return op.Div(weights, op.ReduceSum(weights, [-1]))


def both_scores(op: Builder, second: Value, transform: str, as_share: bool) -> Value:
    """Two classes' scores from the second one's. The first has the rest of 1, or else the negative."""
    if transform == "LOGISTIC":
        second, as_share = op.Sigmoid(second), True
    return op.concat([op.Sub(op.const(1, like=second), second) if as_share else op.Neg(second), second], 1)


def class_labels(node: Node) -> Array:
    """Strings have become indices by now."""
    return np.concatenate([numbers(node, f"classlabels_{kind}") for kind in ("ints", "int64s")]).astype(
        np.int64
    )


def label_at(op: Builder, labels: Array, place: Value) -> Value:
    """The place is a number, or says whether it is the second."""
    place = op.reshape(op.cast(place, DataType.INT64), [-1])
    return place if np.array_equal(labels, np.arange(len(labels))) else op.Gather(labels, place)


def best_label(op: Builder, labels: Array, scores: Value) -> Value:
    return label_at(op, labels, op.ArgMax(scores, axis=1))


def _probit(op: Builder, p: Value) -> Value:
    """By Winitzki's approximation of the inverse error function."""
    x = op.Sub(op.Mul(p, 2), 1)
    log = op.Log(op.Mul(op.Sub(op.const(1, like=x), x), op.Add(x, 1)))
    half = op.Add(op.Mul(log, 0.5), 2 / (PI * WINITZKI))
    square = op.Sub(op.Sqrt(op.Relu(op.Sub(op.Mul(half, half), op.Mul(log, 1 / WINITZKI)))), half)
    return op.Mul(op.Mul(op.Sign(x), op.Sqrt(op.Relu(square))), 2**0.5)
