"""The three tree operators' attributes, read into one form whose branches ask about a threshold or about a set."""

import graphlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from onnxsurgeon.rulekit import Array, DataType, Node, attribute, dtype, operands

from ._scores import numbers

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # in the order of TreeEnsemble's codes
OPPOSITES = {"GT": "LEQ", "LT": "GTE", "NEQ": "EQ"}
PARSED = "parsed forest"  # a key of a node's `meta`
# A feature's sets share a table of categories by sets. With more entries than this for each member, they are searched.
MOST_ENTRIES_PER_MEMBER = 128
# onnxruntime keeps a set of TreeEnsemble as integers if it has more members than this, or one above this or below 0.
SMALL_SET = 30
CYCLE = "a tree leads back into itself"


class Branch(NamedTuple):
    """Asks whether sign * feature <= sign * threshold. A child from 0 on is a branch, and ~child is a leaf otherwise."""

    feature: int
    sign: int
    threshold: float
    missing: bool  # the answer for NaN
    yes: int
    no: int


class Membership(NamedTuple):
    """Asks whether the feature equals one of these numbers. The other fields are those of a `Branch`."""

    feature: int
    members: frozenset[float]
    truncates: bool  # whether the feature is first rounded toward 0
    missing: bool
    yes: int
    no: int


class Link(NamedTuple):
    """One equality of a chain, as onnxruntime sees it. It takes a set for such a chain too."""

    fits_mask: bool  # It packs a run of equalities with small whole numbers into one mask of bits.
    missing: bool


Kind = TypeVar("Kind", Branch, Membership)


@dataclass
class Forest:
    roots: list[int] = field(default_factory=list)
    branches: dict[int, Branch | Membership] = field(default_factory=dict)
    leaves: list[dict[int, float]] = field(default_factory=list)  # the weight for each target that has one
    _spare: int = 0  # the first number that no branch of the file has
    _kind: DataType = DataType.FLOAT  # in which the trees compare
    _chains: dict[int, list[Link]] = field(default_factory=dict)  # for each set

    @classmethod
    def of(cls, node: Node) -> "Forest":
        """Read a node's trees. The result is kept on the node, since several rules may ask for it."""
        forest: Forest | None = node.meta.get(PARSED)
        if forest is None:
            kind = DataType.DOUBLE if dtype(operands(node)[0]) == DataType.DOUBLE else DataType.FLOAT
            forest = cls(_spare=len(numbers(node, "nodes_featureids")), _kind=kind)
            (forest._read_lists if node.op_type == "TreeEnsemble" else forest._read_nodes)(node)
            if forest.by_feature(Membership):
                forest._join_chains()
                forest._search_sparse_sets()
            node.meta[PARSED] = forest
        return forest

    def by_feature(self, kind: type[Kind]) -> dict[int, dict[int, Kind]]:
        """The branches of one kind by their numbers, for each feature in order."""
        found: dict[int, dict[int, Kind]] = defaultdict(dict)
        for at, branch in self.branches.items():
            if isinstance(branch, kind):
                found[branch.feature][at] = branch
        return dict(sorted(found.items()))

    def levels(self, root: int) -> Iterator[list[int]]:
        """The branches that a walk may be at, step by step."""
        level = [root]
        for _ in range(len(self.branches) + 1):
            if not (level := [at for at in dict.fromkeys(level) if at >= 0]):
                return
            yield level
            level = [child for at in level for child in self.branches[at][-2:]]
        raise ValueError(CYCLE)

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
        truncates = mode == "MEMBER" and _is_kept_as_integers(values)
        in_masks = () if mode == "NEQ" or truncates else range(1, self._kind.bitwidth + 1)
        if mode in OPPOSITES:  # NaN is unequal to everything
            mode, missing, yes, no = OPPOSITES[mode], not missing and mode != "NEQ", no, yes
        if mode in ("LEQ", "GTE"):
            self.branches[at] = Branch(feature, 1 if mode == "LEQ" else -1, values[0], missing, yes, no)
        else:
            members = frozenset(value for value in values if not math.isnan(value))
            self.branches[at] = Membership(feature, members, truncates, missing, yes, no)
            self._chains[at] = [Link(value in in_masks, missing) for value in values]

    def _join_chains(self) -> None:
        """Make one set of each chain of equalities that lead to the same subtree, or to copies of it as XGBoost's do."""
        children = {at: branch[-2:] for at, branch in self.branches.items()}
        try:
            upwards = list(graphlib.TopologicalSorter(children).static_order())
        except graphlib.CycleError:
            raise ValueError(CYCLE) from None
        before, forms = self._reachable(), dict[Hashable, int]()
        form_of: dict[int, int] = {}  # Subtrees of one form give the same weights for every input.
        for at in upwards:
            if at < 0:
                form_of[at] = forms.setdefault(frozenset(self.leaves[~at].items()), len(forms))
                continue
            first = self.branches[at]
            if (
                isinstance(first, Membership)
                and isinstance(rest := self.branches.get(first.no), Membership)
                and (first.feature, first.truncates) == (rest.feature, rest.truncates)
                and form_of[first.yes] == form_of[rest.yes]
            ):
                self._chains[at] += self._chains[first.no]
                members, missing = first.members | rest.members, _takes_missing(self._chains[at])
                self.branches[at] = first = first._replace(members=members, missing=missing, no=rest.no)
            form_of[at] = forms.setdefault((first[:-2], form_of[first.yes], form_of[first.no]), len(forms))
        self._drop(before - self._reachable())

    def _reachable(self) -> set[int]:
        found, level = set[int](), set(self.roots)
        while level:
            found |= level
            level = {child for at in level if at >= 0 for child in self.branches[at][-2:]} - found
        return found

    def _drop(self, unused: set[int]) -> None:
        """Remove these leaves and all branches that no walk reaches, and number the other leaves without gaps."""
        kept, reachable = [at for at in range(len(self.leaves)) if ~at not in unused], self._reachable()
        moved = {~old: ~new for new, old in enumerate(kept)}
        self.leaves = [self.leaves[at] for at in kept]
        self.roots = [moved.get(root, root) for root in self.roots]
        self.branches = {
            at: branch._replace(yes=moved.get(branch.yes, branch.yes), no=moved.get(branch.no, branch.no))
            for at, branch in self.branches.items()
            if at in reachable
        }

    def _search_sparse_sets(self) -> None:
        """Turn a feature's sets into comparisons if they have so little in common that their table would be huge."""
        for branches in self.by_feature(Membership).values():
            sets = {branch.members for branch in branches.values()}
            entries = len(sets) * len(frozenset[float]().union(*sets))
            if entries > MOST_ENTRIES_PER_MEMBER * sum(map(len, sets)):
                for at, branch in branches.items():
                    self.branches[at] = self._search(branch, sorted(branch.members) or [math.nan])

    def _search(self, branch: Membership, members: Sequence[float]) -> Branch:
        """The first branch of a search by halves for these of a set's members."""
        if len(members) == 1:
            at_least = self._extra(self._bound(branch, members[0], -1, branch.yes, branch.no))
            return self._bound(branch, members[0], 1, at_least, branch.no)
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        lower, upper = (self._extra(self._search(branch, half)) for half in halves)
        return self._bound(branch, halves[0][-1], 1, lower, upper)

    def _bound(self, branch: Membership, member: float, sign: int, within: int, beyond: int) -> Branch:
        """A branch at the upper end of the numbers that count as this member, or for a sign of -1 at the lower."""
        if branch.truncates and 0 <= sign * member < 2 ** (np.finfo(self._kind.numpy()).nmant + 1):
            return Branch(branch.feature, -sign, member + sign, not branch.missing, beyond, within)
        return Branch(branch.feature, sign, member, branch.missing, within, beyond)

    def _extra(self, branch: Branch) -> int:
        at, self._spare = self._spare, self._spare + 1
        self.branches[at] = branch
        return at

    def weights(self, targets: int) -> Array:
        """A row per leaf, with NaN for a target that it says nothing of."""
        table = np.full((len(self.leaves), targets), np.nan)
        for row, leaf in zip(table, self.leaves):
            row[list(leaf)] = list(leaf.values())
        return table


def _is_kept_as_integers(members: Sequence[float]) -> bool:
    """Whether onnxruntime looks for the feature's whole part in this set, and not for the feature itself."""
    is_small = len(members) <= SMALL_SET and all(0 <= x <= SMALL_SET for x in members)
    return not is_small and all(x % 1 == 0 for x in members)


def _takes_missing(chain: Sequence[Link]) -> bool:
    """Whether a chain says yes to NaN. Of the equalities in one mask, onnxruntime asks only the first."""
    return any(
        link.missing and not (link.fits_mask and previous.fits_mask)
        for previous, link in zip([Link(False, False), *chain], chain)
    )


def _rows(node: Node, *names: str) -> Iterator[tuple]:  # type: ignore[type-arg]
    columns = [numbers(node, f"nodes_{name}").tolist() for name in names]
    missing = numbers(node, "nodes_missing_value_tracks_true")
    return zip((missing != 0).tolist() or [False] * len(columns[0]), *columns, strict=True)
