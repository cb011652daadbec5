"""Answers all sets of one feature's categories by one lookup, in a table with a row for each category."""

import itertools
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

    The members cut the numbers into points and the gaps between them. Those that are in the same sets share a row.
    """
    alike = [branch._replace(yes=0, no=0) for branch in branches]
    places = {branch: at for at, branch in enumerate(dict.fromkeys(alike))}
    with np.errstate(over="ignore"):
        sets = [np.array(list(branch.members)).astype(kind.numpy()) for branch in places]
        ends = [[own[own <= 0] - 1, own[own >= 0] + 1] for own, x in zip(sets, places) if x.truncates]
        points = np.unique(np.concatenate([*sets, *itertools.chain(*ends)]))
        # One number for each count that `_rank` can give, in order.
        samples = np.full(2 * len(points) + 2, np.nan, points.dtype)
        samples[1:-1:2], samples[2::2] = points, np.nextafter(points, points.dtype.type(np.inf))
    answers = np.transpose(
        [np.isin(np.trunc(samples) if x.truncates else samples, own) for own, x in zip(sets, places)]
    )
    answers[-1] = [branch.missing for branch in places]
    table, rows = np.unique(answers, axis=0, return_inverse=True)
    rank = _rank(op, feature, branches[0].feature, points)
    return op.Gather(table, op.Gather(rows.ravel(), rank)), [places[branch] for branch in alike]


def _rank(op: Builder, feature: Feature, column: int, points: Array) -> Value:
    """Count the points that the feature reaches, and those that it exceeds. The count is odd only on a point.

    A missing value passes them all and infinity too, so its count is the last odd one. These are the comparisons of any
    other branch, so they are as exact, and every input has a count.
    """
    probes = [Branch(column, sign, edge, sign < 0, 0, 0) for edge in points.tolist() for sign in (-1, 1)]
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
