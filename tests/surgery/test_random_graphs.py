"""Random compositions of operators are right in ezkl, or refused. `make fuzz` runs thousands."""

from graph_generator import generate
from random_graphs import FAULTS, Outcome, describe, outcomes


def test_a_seed_gives_the_same_graph():
    assert generate(5)[0] == generate(5)[0] != generate(6)[0]


def test_random_graphs_are_right_or_refused():
    found = outcomes(range(60))
    faults = [describe(seed, outcome, seen) for seed, (outcome, seen) in found.items() if outcome in FAULTS]
    assert not faults, "\n".join(faults)
    assert sum(outcome is Outcome.RIGHT for outcome, _ in found.values()) >= 45
