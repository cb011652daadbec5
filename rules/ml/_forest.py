"""The three tree operators' attributes, read into one form with one kind of branch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onnxsurgeon.rulekit import Array, Node, attribute

from ._scores import numbers

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # in the order of TreeEnsemble's codes
OPPOSITES = {"GT": "LEQ", "LT": "GTE", "NEQ": "EQ"}
PARSED = "parsed forest"  # a key of a node's `meta`


class Branch(NamedTuple):
    """Asks whether sign * feature <= sign * threshold. A child from 0 on is a branch, and ~child is a leaf otherwise."""

    feature: int
    sign: int
    threshold: float
    missing: bool  # the answer for NaN
    yes: int
    no: int


@dataclass
class Forest:
    roots: list[int] = field(default_factory=list)
    branches: dict[int, Branch] = field(default_factory=dict)
    leaves: list[dict[int, float]] = field(default_factory=list)  # the weight for each target that has one
    _spare: int = 0  # the first number that no branch of the file has

    @classmethod
    def of(cls, node: Node) -> "Forest":
        """Read a node's trees. The result is kept on the node, since several rules may ask for it."""
        forest: Forest | None = node.meta.get(PARSED)
        if forest is None:
            forest = cls(_spare=len(numbers(node, "nodes_featureids")))
            (forest._read_lists if node.op_type == "TreeEnsemble" else forest._read_nodes)(node)
            node.meta[PARSED] = forest
        return forest

    def levels(self, root: int) -> Iterator[list[int]]:
        """The branches that a walk may be at, step by step."""
        level = [root]
        for _ in range(len(self.branches) + 1):
            if not (level := [at for at in dict.fromkeys(level) if at >= 0]):
                return
            yield level
            level = [child for at in level for child in self.branches[at][-2:]]
        raise ValueError("a tree leads back into itself")

    def leaves_under(self, root: int) -> list[int]:
        children = (child for level in self.levels(root) for at in level for child in self.branches[at][-2:])
        return [~child for child in dict.fromkeys([root, *children]) if child < 0]

    def _read_nodes(self, node: Node) -> None:
        kind = "class" if node.op_type == "TreeEnsembleClassifier" else "target"
        weights: dict[tuple[int, int], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        columns = (
            numbers(node, f"{kind}_{name}").tolist() for name in ("treeids", "nodeids", "ids", "weights")
        )
        for tree, leaf, target, weight in zip(*columns, strict=True):
            weights[tree, leaf][target] += weight
        trees, ids, modes = (attribute(node, f"nodes_{name}") for name in ("treeids", "nodeids", "modes"))
        places, roots = {}, dict[int, int]()
        for at, (key, mode) in enumerate(zip(zip(trees, ids), modes, strict=True)):
            places[key] = ~len(self.leaves) if mode == "LEAF" else at
            roots.setdefault(key[0], places[key])
            self.leaves += [dict(weights[key])] if mode == "LEAF" else []
        self.roots = list(roots.values())
        rows = _rows(node, "featureids", "values", "truenodeids", "falsenodeids")
        for at, (missing, feature, value, yes, no) in enumerate(rows):
            if modes[at] != "LEAF":
                children = places[trees[at], yes], places[trees[at], no]
                self._add(at, modes[at].removeprefix("BRANCH_"), feature, [value], missing, *children)

    def _read_lists(self, node: Node) -> None:
        targets, weights = (numbers(node, f"leaf_{name}").tolist() for name in ("targetids", "weights"))
        self.leaves = [{target: weight} for target, weight in zip(targets, weights, strict=True)]
        self.roots, listed = numbers(node, "tree_roots").tolist(), numbers(node, "membership_values")
        sets = (own[~np.isnan(own)].tolist() for own in np.split(listed, np.flatnonzero(np.isnan(listed))))
        rows = _rows(
            node, "modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
        )
        for at, (missing, code, feature, split, yes, yes_ends, no, no_ends) in enumerate(rows):
            values = next(sets) if MODES[code] == "MEMBER" else [split]
            self._add(
                at, MODES[code], feature, values, missing, ~yes if yes_ends else yes, ~no if no_ends else no
            )

    def _add(
        self, at: int, mode: str, feature: int, values: Sequence[float], missing: bool, yes: int, no: int
    ) -> None:
        if mode in OPPOSITES:  # NaN is unequal to everything
            mode, missing, yes, no = OPPOSITES[mode], not missing and mode != "NEQ", no, yes
        if mode in ("LEQ", "GTE"):
            self.branches[at] = Branch(feature, 1 if mode == "LEQ" else -1, values[0], missing, yes, no)
        elif len(values := sorted(values)) == 1:
            self._add(
                at, "LEQ", feature, values, missing, self._extra("GTE", feature, values, missing, yes, no), no
            )
        else:  # a set is searched by halves
            halves = values[: len(values) // 2], values[len(values) // 2 :]
            lower, upper = (self._extra(mode, feature, half, missing, yes, no) for half in halves)
            self._add(at, "LEQ", feature, halves[0][-1:], missing, lower, upper)

    def _extra(
        self, mode: str, feature: int, values: Sequence[float], missing: bool, yes: int, no: int
    ) -> int:
        at, self._spare = self._spare, self._spare + 1
        self._add(at, mode, feature, values, missing, yes, no)
        return at

    def weights(self, targets: int) -> Array:
        """A row per leaf, with NaN for a target that it says nothing of."""
        table = np.full((len(self.leaves), targets), np.nan)
        for row, leaf in zip(table, self.leaves):
            row[list(leaf)] = list(leaf.values())
        return table


def _rows(node: Node, *names: str) -> Iterator[tuple]:  # type: ignore[type-arg]
    columns = [numbers(node, f"nodes_{name}").tolist() for name in names]
    missing = numbers(node, "nodes_missing_value_tracks_true")
    return zip((missing != 0).tolist() or [False] * len(columns[0]), *columns, strict=True)
