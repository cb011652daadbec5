"""The tree ensembles of ai.onnx.ml, as scikit-learn, XGBoost and LightGBM export them."""

import functools
import math

import numpy as np

from onnxsurgeon.rulekit import (
    ALL_TARGETS,
    TRACT,
    Array,
    Builder,
    DataType,
    Node,
    Replacement,
    Value,
    attribute,
    dtype,
    operands,
    rule,
    shape,
)

from ._forest import Forest
from ._scores import best_label, both_scores, class_labels, label_at, numbers, transform_of, transformed
from ._walk import reached_leaves

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of TreeEnsemble's codes
WHOLE_SHARE = (
    0.25  # of the leaves' votes; in a forest with fewer whole ones, a tie is no likelier than any other sum
)
MOST_UNITS = 2**37.5
TREE = """nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [0, 0, 1, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LT", "LEAF", "LEAF"], nodes_values = [0.25, 0.0, -0.5, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0]"""


@rule(
    "ai.onnx.ml.TreeEnsemble",
    "ai.onnx.ml.TreeEnsembleRegressor",
    targets=ALL_TARGETS,
    example=f"""(float[3,2] x) => (y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, {TREE},
        target_treeids = [0, 0, 0], target_nodeids = [1, 3, 4], target_ids = [0, 0, 0],
        target_weights = [0.5, -1.0, 2.0]>(x)
    }}""",
)
def tree_regressor(node: Node, op: Builder) -> Replacement:
    """Walk each tree through tables, and combine the weights of the leaves."""
    forest, aggregate = Forest.of(node), attribute(node, "aggregate_function", "SUM")
    aggregate = aggregate if isinstance(aggregate, str) else AGGREGATES[aggregate]
    leaves, weights = _Leaves(op, node, forest), forest.weights(attribute(node, "n_targets"))
    if aggregate in ("MIN", "MAX"):
        scores = leaves.extreme(weights, 1 if aggregate == "MAX" else -1)
    else:
        scores = leaves.total(weights / (len(forest.roots) if aggregate == "AVERAGE" else 1))
    scores = _plus(op, scores, bases := numbers(node, "base_values"))
    if len(bases) > 1 or aggregate in (
        "MIN",
        "MAX",
    ):  # a target of which no leaf speaks is 0, whatever its base
        scores = op.Mul(scores, op.cast(leaves.have_spoken(weights), scores))
    scores = transformed(op, scores, transform_of(node))
    return op.cast(scores, operands(node)[0]) if node.op_type == "TreeEnsemble" else scores


@rule(
    "ai.onnx.ml.TreeEnsembleClassifier",
    targets=(TRACT,),
    example=f"""(float[3,2] x) => (label, scores) {{
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [3, 7], {TREE},
        class_treeids = [0, 0, 0], class_nodeids = [1, 3, 4], class_ids = [0, 0, 0], class_weights = [1.0, 0.3, 1.0]>(x)
    }}""",
    near_misses=[
        {"0.3": "0.0"},
        {"0.3": "-0.3"},
        {"0.3": "1e-9"},
        {"class_ids = [0, 0, 0]": "class_ids = [1, 1, 1]"},
        {"[3, 7]": "[3]"},
    ],
)
def add_votes_in_turn(node: Node, op: Builder) -> Replacement:
    """Where some leaves of a forest split their vote, float32's rounding decides a tie. Add them in the original's order.

    `compile` uses this too, and rounds as float32 does. For that, the votes are scaled to whole numbers.
    """
    forest, labels = Forest.of(node), class_labels(node)
    weights = forest.weights(len(labels))
    weights = weights[:, :1] if len(labels) == 2 and np.isnan(weights[:, 1]).all() else weights
    if weights.shape[1] == 2 or len(labels) < 2 or not _has_split_votes(node, weights):
        return None
    unit = float(np.spacing(np.float32(weights[weights > 0].min())))
    if weights.max() * len(forest.roots) / unit > MOST_UNITS:
        return None
    votes = _Leaves(op, node, forest).in_turn(weights / unit)
    if len(labels) > 2:
        return [best_label(op, labels, votes), op.Mul(votes, unit)]
    return [
        label_at(op, labels, op.Greater(votes, 0.5 / unit)),
        both_scores(op, op.Mul(votes, unit), "NONE", True),
    ]


def _has_split_votes(node: Node, weights: Array) -> bool:
    is_forest = (
        (weights >= 0).all() and transform_of(node) == "NONE" and not numbers(node, "base_values").any()
    )
    return bool(is_forest and WHOLE_SHARE < _whole_share(weights) < 1)


def _whole_share(weights: Array) -> float:
    """How many of the positive weights are the greatest, as a share."""
    given = weights[weights > 0]
    return float(np.mean(given == given.max())) if given.size else 0.0


@rule(
    "ai.onnx.ml.TreeEnsembleClassifier",
    targets=ALL_TARGETS,
    example=f"""(float[3,2] x) => (label, scores) {{
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [3, 7], {TREE},
        class_treeids = [0, 0, 0], class_nodeids = [1, 3, 4], class_ids = [0, 0, 0],
        class_weights = [0.5, -1.0, 2.0], post_transform = "LOGISTIC">(x)
    }}""",
    near_misses=[
        {"[3, 7]": "[3]"},
        {"LOGISTIC": "PROBIT"},
        {"class_ids = [0, 0, 0]": "class_ids = [0, 1, 0]"},
    ],
)
def tree_classifier(node: Node, op: Builder) -> Replacement:
    """Walk each tree through tables, and take the class with the highest score. A forest's votes are counted in whole numbers, so ties stay ties."""
    forest, labels, transform = Forest.of(node), class_labels(node), transform_of(node)
    if len(labels) < 2:
        return None
    leaves, weights, bases = (
        _Leaves(op, node, forest),
        forest.weights(len(labels)),
        numbers(node, "base_values"),
    )
    if len(labels) > 2:
        return _of_many_classes(op, leaves, weights, bases, labels, transform)
    if np.isnan(weights[:, 1]).all() and len(bases) < 2:
        return (
            None
            if transform == "PROBIT"
            else _of_one_score(op, leaves, weights[:, :1], bases, labels, transform)
        )
    if not leaves.is_regular(weights):  # onnxruntime would switch between conventions, row by row
        return None
    return _of_two_scores(op, leaves, weights, bases, labels, transform)


class _Leaves:
    """The leaves that each row reaches. Weights have a row per leaf, with NaN where it has none."""

    def __init__(self, op: Builder, node: Node, forest: Forest) -> None:
        x = operands(node)[0]
        x = op.with_rank(x if dtype(x) == DataType.DOUBLE else op.cast(x, DataType.FLOAT), 2)
        self._op, self._reached = op, reached_leaves(op, x, forest)
        self._of_trees = list(map(forest.leaves_under, forest.roots))

    def total(self, weights: Array) -> Value:
        op, targets = self._op, np.array([~np.isnan(weights[own]).all(0) for own in self._of_trees])
        if weights.shape[1] == 1 or (targets.sum(1) > 1).any():
            return op.ReduceSum(self._looked_up(np.nan_to_num(weights)), [1], keepdims=0)
        found, sums = (
            self._looked_up(np.nansum(weights, 1)),
            [],
        )  # as in boosting, each tree serves one target
        for trees in map(np.flatnonzero, targets.T):
            own = op.take(found, 1, trees) if len(trees) else op.const(np.zeros((shape(found)[0], 1)), found)
            sums.append(op.ReduceSum(own, [1]))
        return op.concat(sums, 1)

    def in_turn(self, weights: Array) -> Value:
        op, found = self._op, self._looked_up(weights)
        return functools.reduce(op.Add, (op.pick(found, 1, tree) for tree in range(shape(found)[1])))

    def extreme(self, weights: Array, side: int) -> Value:
        """The greatest for a side of 1 and the least for -1."""
        op, signed = self._op, side * weights
        found = op.ReduceMax(self._looked_up(np.nan_to_num(signed, nan=np.nanmin(signed))), [1], keepdims=0)
        return op.times(found, side)

    def have_spoken(self, weights: Array) -> Value:
        if self._always_speak(weights).all():
            return self._op.const(True)
        return self._op.Greater(self.total(weights * 0 + 1), 0.5)

    def is_regular(self, weights: Array) -> bool:
        """Whether each target gets a weight in every row, or in none."""
        return bool((self._always_speak(weights) | np.isnan(weights).all(0)).all())

    def _always_speak(self, weights: Array) -> Array:
        return np.asarray(np.any([~np.isnan(weights[own]).any(0) for own in self._of_trees], 0))

    def _looked_up(self, table: Array) -> Value:
        return self._op.Gather(table.astype(np.float32), self._reached)


def _of_many_classes(
    op: Builder, leaves: _Leaves, weights: Array, bases: Array, labels: Array, transform: str
) -> list[Value]:
    unit = 1.0 if bases.any() else _one_vote(weights)
    ranked = votes = _plus(op, leaves.total(weights / unit), bases)
    if (
        not len(bases) and (weights <= 0).any()
    ):  # a class of which no leaf has spoken cannot win, not even with 0
        lowest = -math.ceil(np.nansum(np.maximum(-weights / unit, 0))) - 1
        ranked = op.Where(leaves.have_spoken(weights), votes, lowest)
    return [best_label(op, labels, ranked), transformed(op, op.times(votes, unit), transform)]


def _of_one_score(
    op: Builder, leaves: _Leaves, weights: Array, bases: Array, labels: Array, transform: str
) -> list[Value]:
    """It is the second class's. Without a negative weight it counts as a share, which must pass a half."""
    unit, is_share = 1.0 if bases.any() else _one_vote(weights), not (weights < 0).any()
    votes = _plus(op, leaves.total(weights / unit), bases)
    half = round(0.5 / unit)
    if is_share and math.isclose(half * unit, 0.5, rel_tol=1e-6):  # at a tie, float32's rounding decides
        tie_passes = np.cumsum(np.full(half, unit, np.float32))[-1] > 0.5
        is_second = op.GreaterOrEqual(votes, half) if tie_passes else op.Greater(votes, half)
    else:
        is_second = op.Greater(votes, 0.5 / unit if is_share else 0)
    return [label_at(op, labels, is_second), both_scores(op, op.times(votes, unit), transform, is_share)]


def _of_two_scores(
    op: Builder, leaves: _Leaves, weights: Array, bases: Array, labels: Array, transform: str
) -> list[Value]:
    """No common exporter writes these forms, which onnxruntime treats in ways of its own."""
    has_first, has_second = (not np.isnan(column).all() for column in weights.T)
    scores = leaves.total(weights)
    first, second = op.take(scores, 1, [0]), op.take(scores, 1, [1])
    if len(bases) == 2 and has_second:
        second = _plus(op, first, bases[1:])
        first = op.Neg(second) if has_first else first
    elif has_first:
        first = _plus(op, first, bases[:1])
    is_single = has_first != has_second
    edge = 0.5 if is_single and not (weights < 0).any() else 0
    label = label_at(
        op, labels if is_single else np.arange(2), op.Greater(second if has_second else first, edge)
    )
    return [label, transformed(op, op.concat([first, second], 1), transform)]


def _one_vote(weights: Array) -> float:
    """What a pure leaf of a forest weighs: the greatest weight, if it is a common one. Else 1."""
    if _whole_share(weights) > WHOLE_SHARE and (greatest := float(np.nanmax(weights))) > 2**-20:
        return greatest
    return 1.0


def _plus(op: Builder, scores: Value, bases: Array) -> Value:
    return op.Add(scores, op.const(bases, like=scores)) if bases.any() else scores
