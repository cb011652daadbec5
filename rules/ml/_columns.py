"""Lays the features out as columns, each of which answers some questions by being at most a number."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np

from onnxsurgeon.rulekit import Builder, Value, dtype, interval, is_float, shape, size

from .._shared.patterns import source
from ._features import Feature, Question

Tests = dict[Question, tuple[int, float]]  # the column that answers each, by being at most this number


def by_kind(features: Mapping[int, Feature], asked: Iterable[Question]) -> list[list[Question]]:
    """Group the distinct questions by the kind of number that they ask about, with the commonest kind first."""
    kinds: dict[Hashable, list[Question]] = defaultdict(list)
    for question in dict.fromkeys(asked):
        base = features[question.feature].base
        kinds[dtype(base), base.is_graph_input(), interval(base).whole, question.sign == 0].append(question)
    return sorted(kinds.values(), key=len, reverse=True)


def columns_for(
    op: Builder, features: Mapping[int, Feature], kind: Collection[Question]
) -> tuple[Value, Tests]:
    """A column for each feature, sign and answer for NaN. In NaN's place it holds a number that gives that answer."""
    edges: dict[tuple[int, int, bool], list[float]] = defaultdict(list)
    for question in sorted(kind, key=lambda question: (-question.sign, question.feature)):
        edges[question.sign, question.feature, question.missing].append(question.edge)
    signs, chosen, _ = map(np.array, zip(*edges))
    plain = _gathered(op, [features[column] for column in chosen])
    may_be_missing = not all(_was_whole(features[column].base) for column in chosen)
    if not signs.any():
        fills = [0 if missing else 1 for _, _, missing in edges]
        columns = op.const(np.zeros(shape(plain)), plain)
        if may_be_missing:
            columns = op.Where(op.IsNaN(plain), op.const(fills, plain), op.const(0, plain))
    else:
        rising, falling = (op.take(plain, 1, np.flatnonzero(signs == sign)) for sign in (1, -1))
        signed, most = op.concat([rising, op.Neg(falling)], 1), float(np.finfo(dtype(plain).numpy()).max)
        beyond = [
            _below(own) if missing else -_below(np.negative(own)) for (_, _, missing), own in edges.items()
        ]
        columns = signed
        if may_be_missing:
            columns = op.Where(op.IsNaN(signed), op.const(np.clip(beyond, -most, most), plain), signed)
    places = {key: at for at, key in enumerate(edges)}
    return columns, {q: (places[q.sign, q.feature, q.missing], q.edge) for q in kind}


def answers_to(op: Builder, features: Mapping[int, Feature], kind: Collection[Question]) -> Value:
    """Return a column of booleans for each of these questions, which are of one kind."""
    columns, tests = columns_for(op, features, kind)
    places, edges = zip(*(tests[question] for question in kind))
    return op.LessOrEqual(op.take(columns, 1, places), op.const(edges, columns))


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
