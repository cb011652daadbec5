"""The support vector machines of ai.onnx.ml."""

import itertools

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    rule,
    shape,
)

from ._scores import (
    best_label,
    both_scores,
    class_labels,
    feature_rows,
    label_at,
    numbers,
    transform_of,
    transformed,
    weighted,
)

LARGEST_SQUARE = 256  # of a scaled vector. Beyond it, a distance from products would lose its digits
CLASSIFIER = """(float[3,2] x) => (label, scores) {
    label, scores = ai.onnx.ml.SVMClassifier<classlabels_ints = [3, 5, 8], kernel_type = "RBF",
        kernel_params = [0.5, 0.0, 3.0], vectors_per_class = [1, 1, 1], rho = [0.125, -0.25, 0.375],
        support_vectors = [1.0, 0.5, -1.0, 0.25, 0.0, -1.0], coefficients = [1.0, -1.0, -0.5, 0.5, 1.0, -1.0]>(x)
}"""
PLATT = {"rho =": "prob_a = [-2.0, -1.5, -3.0], prob_b = [0.125, 0.0, -0.25], rho ="}


@rule(
    "ai.onnx.ml.SVMRegressor",
    targets=ALL_TARGETS,
    example="""(float[3,2] x) => (y) {
        y = ai.onnx.ml.SVMRegressor<kernel_type = "POLY", kernel_params = [0.5, 1.0, 3.0], n_supports = 2,
            support_vectors = [1.0, 0.5, -1.0, 0.25], coefficients = [1.0, -0.5], rho = [0.125]>(x)
    }""",
)
def support_vector_regressor(node: Node, op: Builder) -> Replacement:
    """A weighted sum of kernels. onnxruntime applies no transform to it."""
    x = _kernels(op, node) if attribute(node, "n_supports", 0) else feature_rows(op, node)
    score = weighted(op, x, numbers(node, "coefficients")[None], numbers(node, "rho")[:1])
    if attribute(node, "one_class", 0):
        return op.Sub(op.Mul(op.cast(op.Greater(score, 0), score), 2), 1)
    return score


@rule(
    "ai.onnx.ml.SVMClassifier",
    targets=ALL_TARGETS,
    example=CLASSIFIER,
    near_misses=[
        PLATT,
        {"[3, 5, 8]": "[3]"},
        """(float[3,1] x) => (label, scores) {
            label, scores = ai.onnx.ml.SVMClassifier<classlabels_ints = [0, 1], kernel_params = [0.5, 0.0, 3.0],
                vectors_per_class = [1, 1], rho = [0.125], support_vectors = [1.0, -1.0], coefficients = [1.0, -1.0],
                post_transform = "PROBIT">(x)
        }""",
    ],
)
def support_vector_classifier(node: Node, op: Builder) -> Replacement:
    """Each pair of classes has a score, whose sign is a vote."""
    labels, transform = class_labels(node), transform_of(node)
    if _has_probabilities(node) or len(labels) < 2:
        return None
    if not numbers(node, "vectors_per_class").any():
        return _without_vectors(op, node)
    if len(labels) == 2 and transform == "PROBIT":
        return None
    label, scores = _voted(op, node)
    if len(labels) > 2:
        return [label, transformed(op, scores, transform)]
    return [label, both_scores(op, scores, transform, as_share=transform != "NONE")]


@rule(
    "ai.onnx.ml.SVMClassifier",
    targets=ALL_TARGETS,
    bound=0.02,
    assumes="probabilities are coupled exactly, where libsvm stops its iteration a little short",
    example=CLASSIFIER.replace(*next(iter(PLATT.items()))),
    near_misses=[CLASSIFIER, {"[3, 5, 8]": "[3]"}],
)
def support_vector_probabilities(node: Node, op: Builder) -> Replacement:
    """Turn the score of each pair of classes into a probability, and couple those into one per class."""
    classes = len(class_labels(node))
    if not _has_probabilities(node) or classes < 2:
        return None
    label, scores = _voted(op, node)
    slope, offset = (op.const(-numbers(node, name), like=scores) for name in ("prob_a", "prob_b"))
    wins = op.Sigmoid(op.Add(op.Mul(scores, slope), offset))
    both = op.concat([wins, op.Sub(op.const(1, like=wins), wins)], 1)
    return [label, transformed(op, both if classes == 2 else _coupled(op, both, classes), transform_of(node))]


def _has_probabilities(node: Node) -> bool:
    return bool(numbers(node, "prob_a").size and numbers(node, "vectors_per_class").any())


def _kernels(op: Builder, node: Node) -> Value:
    x, kind = feature_rows(op, node), attribute(node, "kernel_type", "LINEAR")
    vectors = numbers(node, "support_vectors").reshape(-1, shape(x)[1])
    gamma, offset, degree = numbers(node, "kernel_params", [0, 0, 0])
    if kind == "LINEAR":
        return weighted(op, x, vectors, np.zeros(1))
    if kind != "RBF":
        inner = weighted(op, x, gamma * vectors, np.array([offset]))
        return op.Tanh(inner) if kind == "SIGMOID" else op.Pow(inner, float(degree))
    centre = vectors.mean(0).astype(np.float32)
    near = op.Mul(op.Sub(x, centre), float(gamma**0.5))
    vectors = (vectors - centre) * gamma**0.5
    squares = np.square(vectors).sum(1)
    if squares.max() > LARGEST_SQUARE:
        gaps = op.Sub(op.reshape(near, [shape(x)[0], 1, -1]), op.const(vectors, like=x))
        return op.Exp(op.Neg(op.ReduceSum(op.Mul(gaps, gaps), [2], keepdims=0)))
    return op.Exp(op.Sub(weighted(op, near, 2 * vectors, -squares), op.ReduceSum(op.Mul(near, near), [1])))


def _voted(op: Builder, node: Node) -> tuple[Value, Value]:
    """The label, and the score of each pair."""
    labels, counts = class_labels(node), numbers(node, "vectors_per_class")
    owners, pairs = np.repeat(np.arange(len(labels)), counts), _pairs(len(labels))
    coefficients = numbers(node, "coefficients").reshape(len(labels) - 1, -1)
    weights = np.array([np.select([owners == i, owners == j], coefficients[[j - 1, i]]) for i, j in pairs])
    if attribute(node, "kernel_type", "LINEAR") == "LINEAR":
        x, weights = (
            feature_rows(op, node),
            weights @ numbers(node, "support_vectors").reshape(len(owners), -1),
        )
    else:
        x = _kernels(op, node)
    scores = weighted(op, x, weights, numbers(node, "rho"))
    first_wins = op.Greater(scores, 0)
    if len(labels) == 2:
        return label_at(op, labels, op.Not(first_wins)), scores
    firsts, seconds = np.eye(len(labels))[np.transpose(pairs)]
    votes = weighted(op, op.cast(first_wins, DataType.FLOAT), (firsts - seconds).T, seconds.sum(0))
    return best_label(op, labels, votes), scores


def _without_vectors(op: Builder, node: Node) -> list[Value]:
    labels, rho = class_labels(node), numbers(node, "rho")
    weights = numbers(node, "coefficients").reshape(len(labels), -1)
    scores = weighted(op, feature_rows(op, node), weights, rho[:1])
    label, top = best_label(op, labels, scores), op.ReduceMax(scores, [1], keepdims=0)
    if len(rho) == 1 and len(labels) == 2:
        is_sure = op.GreaterOrEqual(top, 0.5) if (weights >= 0).all() else op.Greater(top, 0)
        label = op.Where(is_sure, int(labels[1]), label)
    return [label, transformed(op, scores, transform_of(node))]


def _pairs(classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(classes), 2))


def _coupled(op: Builder, both: Value, classes: int) -> Value:
    """The p of Wu, Lin and Weng's second method. It minimizes p'Qp with a sum of 1, so (Q + 1)p is a multiple of 1.

    That matrix is positive definite, and so elimination needs no pivoting.
    """
    rows, (first, second) = shape(both)[0], np.transpose(_pairs(classes))
    places = np.full((classes, classes), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    wins = op.Gather(op.concat([both, op.const(np.zeros((rows, 1)), like=both)], 1), places, axis=1)
    losses = op.transpose(wins, [0, 2, 1])
    diagonal = op.Mul(op.ReduceSum(op.Mul(losses, losses), [2]), op.const(np.eye(classes), like=both))
    system = op.Add(op.Sub(diagonal, op.Mul(wins, losses)), 1)
    system = op.concat([system, op.const(np.ones((rows, classes, 1)), like=both)], 2)
    for _ in range(classes):  # the pivot's row goes to the end, and its column goes
        head, rest = op.take(system, 1, [0]), op.take(system, 1, range(1, classes))
        later = range(1, shape(system)[2])
        unit = op.Div(op.take(head, 2, later), op.take(head, 2, [0]))
        system = op.concat([op.Sub(op.take(rest, 2, later), op.Mul(op.take(rest, 2, [0]), unit)), unit], 1)
    solution = op.reshape(system, [rows, classes])
    return op.Div(solution, op.ReduceSum(solution, [1]))
