import random
from collections import Counter

import pytest

from onnxsurgeon.proving.queues import deal


def model(seed):
    """A few templates with many parts, and many with few."""
    rng = random.Random(seed)
    seconds = {f"template {at}": rng.uniform(5, 60) for at in range(70)}
    templates = [name for at, name in enumerate(seconds) for _ in range(max(100 // (at + 1) ** 2, 1))]
    rng.shuffle(templates)
    return templates, seconds


@pytest.mark.parametrize("count", [1, 2, 3, 8, 500])
@pytest.mark.parametrize("seed", range(3))
def test_queues_are_even_and_few_keys_are_made_twice(seed, count):
    templates, seconds = model(seed)
    dealt = deal(templates, seconds, count)
    assert sorted(at for queue in dealt for at in queue) == list(range(len(templates)))
    loads = [sum(seconds[templates[at]] for at in queue) for queue in dealt]
    assert len(loads) == count and max(loads) <= sum(loads) / count + max(seconds.values())
    assert sum(len({templates[at] for at in queue}) for queue in dealt) < len(seconds) + count


def test_the_order_of_the_parts_does_not_move_a_template():
    templates, _ = model(0)

    def homes(listed):
        return [
            Counter(listed[at] for at in queue) for queue in deal(listed, dict.fromkeys(templates, 1.0), 3)
        ]

    assert homes(templates) == homes(templates[::-1])


def test_a_resumed_proof_may_have_no_part_left():
    assert deal([], {}, 2) == [[], []]
