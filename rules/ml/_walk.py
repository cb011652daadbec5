"""Walks all trees at once, a level at a time, through tables. A tree takes as many steps as it is deep."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from onnxsurgeon.rulekit import Builder, DataType, Value, dtype, interval, is_float, shape, size

from .._shared.patterns import source
from ._features import Feature, Question, Tracer, questions
from ._forest import Forest

Tests = dict[Question, tuple[int, float]]  # the column that answers each, by being at most this number


def reached_leaves(op: Builder, x: Value, forest: Forest) -> Value:
    """For each row and tree, the number of its leaf."""
    rows, levels = shape(x)[0], [list(forest.levels(root)) for root in forest.roots]
    trees = sorted(
        range(len(levels)), key=lambda tree: -len(levels[tree])
    )  # so that the finished ones are last
    reached = op.const(np.tile([max(~forest.roots[tree], 0) for tree in trees], (rows, 1)))
    if not any(levels):
        return op.take(reached, 1, np.argsort(trees))
    asked, table, tests = _asked(op, x, forest)
    finished, state = [], None
    for depth in range(len(levels[trees[0]])):
        walking = [tree for tree in trees if len(levels[tree]) > depth]
        here, ahead = (_numbered(levels, walking, at) for at in (depth, depth + 1))
        columns, edges, following, leaves = [0], [0.0], [0, 0], [0, 0]  # a walk that has ended stays at 0
        for at in here:
            (question, is_opposite), branch = asked[at], forest.branches[at]
            children = (branch.yes, branch.no) if is_opposite else (branch.no, branch.yes)
            columns.append(tests[question][0])
            edges.append(tests[question][1])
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


def _asked(op: Builder, x: Value, forest: Forest) -> tuple[dict[int, tuple[Question, bool]], Value, Tests]:
    """Each branch's question, and a table with a row per row of x that answers them all.

    One table holds one kind of number. Questions about the other kinds are answered beforehand.
    """
    tracer, by_feature = Tracer(op, x), defaultdict(list)
    for at, branch in forest.branches.items():
        by_feature[branch.feature].append(at)
    features = {column: tracer.feature(column) for column in sorted(by_feature)}
    asked: dict[int, tuple[Question, bool]] = {}
    for column, feature in features.items():
        asked |= zip(
            by_feature[column], questions(feature, [forest.branches[at] for at in by_feature[column]])
        )
    kinds: dict[Hashable, dict[Question, None]] = defaultdict(dict)
    for question, _ in asked.values():
        base = features[question.feature].base
        kinds[dtype(base), base.is_graph_input(), interval(base).whole, question.sign == 0][question] = None
    commonest, *others = sorted(kinds.values(), key=len, reverse=True)
    table, tests = _columns(op, features, commonest)
    for kind in others:
        columns, own = _columns(op, features, kind)
        places, edges = zip(*own.values())
        is_met = op.LessOrEqual(op.take(columns, 1, places), op.const(edges, columns))
        tests |= {question: (shape(table)[1] + at, 0) for at, question in enumerate(own)}
        table = op.concat([table, op.Where(is_met, op.const(0, table), op.const(1, table))], 1)
    return asked, table, tests


def _columns(op: Builder, features: Mapping[int, Feature], kind: Collection[Question]) -> tuple[Value, Tests]:
    """A column for each feature, sign and answer for NaN. In NaN's place it holds a number that gives that answer."""
    edges: dict[tuple[int, int, bool], list[float]] = defaultdict(list)
    for question in sorted(kind, key=lambda question: (-question.sign, question.feature)):
        edges[question.sign, question.feature, question.missing].append(question.edge)
    signs, chosen, _ = map(np.array, zip(*edges))
    plain = _gathered(op, [features[column] for column in chosen])
    if not signs.any():
        fills = [0 if missing else 1 for _, _, missing in edges]
        columns = op.Where(op.IsNaN(plain), op.const(fills, plain), op.const(0, plain))
    else:
        rising, falling = (op.take(plain, 1, np.flatnonzero(signs == sign)) for sign in (1, -1))
        signed, most = op.concat([rising, op.Neg(falling)], 1), float(np.finfo(dtype(plain).numpy()).max)
        beyond = [
            _below(own) if missing else -_below(np.negative(own)) for (_, _, missing), own in edges.items()
        ]
        columns = signed
        if not all(_was_whole(features[column].base) for column in chosen):
            columns = op.Where(op.IsNaN(signed), op.const(np.clip(beyond, -most, most), plain), signed)
    places = {key: at for at, key in enumerate(edges)}
    return columns, {q: (places[q.sign, q.feature, q.missing], q.edge) for q in kind}


def _was_whole(x: Value) -> bool:
    return (given := source(x, "Cast")) is not None and not is_float(given)


def _below(edges: Collection[float]) -> float:
    """By a margin of their own size, which fixed point resolves if it resolves them."""
    return min(edges) - (max(map(abs, edges)) if max(map(abs, edges)) > 2.0**-12 else 1)


def _gathered(op: Builder, features: list[Feature]) -> Value:
    bases = list(dict.fromkeys(feature.base for feature in features))
    starts = dict(zip(bases, np.cumsum([0, *map(size, bases)])))
    places = np.transpose([starts[feature.base] + feature.places for feature in features])
    flat = op.concat([op.reshape(base, [-1]) for base in bases], 0)
    return op.reshape(op.take(flat, 0, places), places.shape)
