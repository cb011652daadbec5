"""Walks all trees at once, a level at a time, through tables. A tree takes as many steps as it is deep."""

from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import Builder, DataType, Value, dtype, shape

from ._columns import answers_to, by_kind, columns_for
from ._features import Question, Tracer, questions
from ._forest import Branch, Forest, Membership
from ._sets import memberships


class Test(NamedTuple):
    """A branch's answer is whether this column is at most the edge, or the opposite of that."""

    column: int
    edge: float
    is_opposite: bool


def reached_leaves(op: Builder, x: Value, forest: Forest) -> Value:
    """For each row and tree, the number of its leaf."""
    rows, levels = shape(x)[0], [list(forest.levels(root)) for root in forest.roots]
    trees = sorted(
        range(len(levels)), key=lambda tree: -len(levels[tree])
    )  # so that the finished ones are last
    reached = op.const(np.tile([max(~forest.roots[tree], 0) for tree in trees], (rows, 1)))
    if not any(levels):
        return op.take(reached, 1, np.argsort(trees))
    table, tests = _asked(op, x, forest)
    finished, state = [], None
    for depth in range(len(levels[trees[0]])):
        walking = [tree for tree in trees if len(levels[tree]) > depth]
        here, ahead = (_numbered(levels, walking, at) for at in (depth, depth + 1))
        columns, edges, following, leaves = [0], [0.0], [0, 0], [0, 0]  # a walk that has ended stays at 0
        for at in here:
            test, branch = tests[at], forest.branches[at]
            children = (branch.yes, branch.no) if test.is_opposite else (branch.no, branch.yes)
            columns.append(test.column)
            edges.append(test.edge)
            following += [ahead.get(child, 0) for child in children]
            leaves += [max(~child, 0) for child in children]
        if state is None:
            state = op.const(np.tile([here[forest.roots[tree]] for tree in walking], (rows, 1)))
        finished.append(op.take(reached, 1, range(len(walking), shape(reached)[1])))
        state, reached = (op.take(value, 1, range(len(walking))) for value in (state, reached))
        place = op.Add(op.Gather(np.array(columns), state), np.arange(rows)[:, None] * shape(table)[1])
        is_met = op.LessOrEqual(
            op.Gather(op.reshape(table, [-1]), place), op.Gather(op.const(edges, table), state)
        )
        turn = op.Add(op.Add(state, state), op.cast(is_met, DataType.INT64))
        state = op.Gather(np.array(following), turn)
        reached = op.Add(reached, op.Gather(np.array(leaves), turn)) if any(leaves) else reached
    return op.take(op.concat([reached, *finished[::-1]], 1), 1, np.argsort(trees))


def _numbered(levels: list[list[list[int]]], trees: list[int], depth: int) -> dict[int, int]:
    branches = dict.fromkeys(
        at for tree in trees for level in levels[tree][depth : depth + 1] for at in level
    )
    return {at: number for number, at in enumerate(branches, start=1)}


def _asked(op: Builder, x: Value, forest: Forest) -> tuple[Value, dict[int, Test]]:
    """A table with a row per row of x that answers every branch, and each branch's test of it.

    One table holds one kind of number. Questions about the other kinds, and about sets, are answered beforehand.
    """
    tracer, used = Tracer(op, x), sorted({branch.feature for branch in forest.branches.values()})
    features = {column: tracer.feature(column) for column in used}
    asked: dict[int, tuple[Question, bool]] = {}
    for column, branches in forest.by_feature(Branch).items():
        asked |= zip(branches, questions(features[column], list(branches.values())))
    kinds = by_kind(features, (question for question, _ in asked.values()))
    table, found = columns_for(op, features, kinds[0]) if kinds else (op.take(x, 1, []), {})
    for kind in kinds[1:]:
        found |= {question: (shape(table)[1] + at, 0) for at, question in enumerate(kind)}
        table = _extended(op, table, answers_to(op, features, kind))
    tests = {at: Test(*found[question], is_opposite) for at, (question, is_opposite) in asked.items()}
    for column, sets in forest.by_feature(Membership).items():
        are_members, places = memberships(op, features[column], list(sets.values()), dtype(x))
        tests |= {at: Test(shape(table)[1] + place, 0, False) for at, place in zip(sets, places)}
        table = _extended(op, table, are_members)
    return table, tests


def _extended(op: Builder, table: Value, answers: Value) -> Value:
    """The table with further columns, which are at most 0 where these answers are yes."""
    more = op.Where(answers, op.const(0, table), op.const(1, table))
    return op.concat([table, more], 1) if shape(table)[1] else more
