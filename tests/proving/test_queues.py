import random
from collections import Counter

import pytest

from onnxsurgeon.proving.queues import lanes


def model(seed):
    """A few shapes with many parts, and many with few."""
    rng = random.Random(seed)
    seconds = {f"shape {at}": rng.uniform(5, 60) for at in range(70)}
    shapes = [name for at, name in enumerate(seconds) for _ in range(max(100 // (at + 1) ** 2, 1))]
    rng.shuffle(shapes)
    return shapes, seconds


@pytest.mark.parametrize("count", [1, 2, 3, 8, 500])
@pytest.mark.parametrize("seed", range(3))
def test_lanes_are_even_and_few_keys_are_made_twice(seed, count):
    shapes, seconds = model(seed)
    dealt = lanes(shapes, seconds, count)
    assert sorted(at for lane in dealt for at in lane) == list(range(len(shapes)))
    loads = [sum(seconds[shapes[at]] for at in lane) for lane in dealt]
    assert len(loads) == count and max(loads) <= sum(loads) / count + max(seconds.values())
    assert sum(len({shapes[at] for at in lane}) for lane in dealt) < len(seconds) + count


def test_the_order_of_the_parts_does_not_move_a_shape():
    shapes, _ = model(0)

    def homes(listed):
        return [Counter(listed[at] for at in lane) for lane in lanes(listed, dict.fromkeys(shapes, 1.0), 3)]

    assert homes(shapes) == homes(shapes[::-1])


def test_a_resumed_proof_may_have_no_part_left():
    assert lanes([], {}, 2) == [[], []]
