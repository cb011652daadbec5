"""Random compositions of operators are right in ezkl, or refused. `make fuzz` runs thousands."""

import pytest
from graph_generator import generate
from helpers import slow
from random_graphs import FAULTS, Outcome, describe, outcomes


def test_a_seed_gives_the_same_graph():
    assert generate(5)[0] == generate(5)[0] != generate(6)[0]


@pytest.mark.parametrize("first", [0, *slow(20, 40)])
def test_random_graphs_are_right_or_refused(first):
    found = outcomes(range(first, first + 20))
    faults = [describe(seed, outcome, seen) for seed, (outcome, seen) in found.items() if outcome in FAULTS]
    assert not faults, "\n".join(faults)
    assert sum(outcome is Outcome.RIGHT for outcome, _ in found.values()) >= 15
