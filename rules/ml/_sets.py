"""Answers all sets of one feature's categories by one lookup, in a table with a row for each category."""

from collections.abc import Sequence

import numpy as np

from onnxsurgeon.rulekit import Array, Builder, DataType, Value

from ._columns import answers_to, by_kind
from ._features import Feature, questions
from ._forest import Branch, Membership


def memberships(
    op: Builder, feature: Feature, branches: Sequence[Membership], kind: DataType
) -> tuple[Value, list[int]]:
    """Return a column of booleans for each distinct set, and each branch's column. The trees compare in this type.

    The table's first row is for every number that no set names, and its last for a missing value.
    """
    keys = [(branch.members, branch.missing) for branch in branches]
    places = {key: at for at, key in enumerate(dict.fromkeys(keys))}
    with np.errstate(over="ignore"):
        sets = [np.array(list(members)).astype(kind.numpy()) for members, _ in places]
    categories = np.unique(np.concatenate(sets))
    table = np.zeros((len(categories) + 2, len(sets)), bool)
    for column, members in zip(table.T, sets):
        column[1 + np.searchsorted(categories, members)] = True
    table[-1] = [missing for _, missing in places]
    rows = np.zeros(2 * len(categories) + 2, np.int64)
    rows[1::2] = np.arange(1, len(table))
    rank = _rank(op, feature, branches[0].feature, categories)
    return op.Gather(table, op.Gather(rows, rank)), [places[key] for key in keys]


def _rank(op: Builder, feature: Feature, column: int, categories: Array) -> Value:
    """Count the categories that the feature reaches, and those that it exceeds. The count is odd only on a category.

    A missing value passes them all and infinity too, so its count is the last odd one. These are the comparisons of any
    other branch, so they are as exact, and every input has a count.
    """
    probes = [Branch(column, sign, edge, sign < 0, 0, 0) for edge in categories.tolist() for sign in (-1, 1)]
    probes.append(Branch(column, 1, np.inf, False, 0, 0))
    asked, features = questions(feature, probes), {column: feature}
    kinds = by_kind(features, (question for question, _ in asked))
    places = {question: at for at, question in enumerate(question for kind in kinds for question in kind)}
    are_met = op.concat([answers_to(op, features, kind) for kind in kinds], 1)
    picks = [
        places[question] + len(places) * (is_opposite == (probe.sign < 0))
        for probe, (question, is_opposite) in zip(probes, asked)
    ]
    are_passed = op.take(op.concat([are_met, op.Not(are_met)], 1), 1, picks)
    return op.ReduceSum(op.cast(are_passed, DataType.INT64), [1], keepdims=0)
