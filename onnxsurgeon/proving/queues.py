"""A key costs a worker nearly as much as a proof, and far more disk. So each shape stays with as few as it can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def lanes(shapes: Sequence[str], seconds: Mapping[str, float], count: int) -> list[list[int]]:
    """Deals out the parts, which have these shapes, in even shares of the time.

    A lane ends with its commonest shape, whose key is the most use to a worker that helps out.
    """
    parts = defaultdict[str, list[int]](list)
    for at, shape in enumerate(shapes):
        parts[shape].append(at)
    share, loads = sum(seconds[shape] for shape in shapes) / count, [0.0] * count
    dealt: list[list[int]] = [[] for _ in loads]
    for shape in sorted(parts, key=lambda shape: (-seconds[shape] * len(parts[shape]), shape)):
        lane = loads.index(min(loads))
        for at in parts[shape]:
            if loads[lane] + seconds[shape] / 2 > share:
                lane = loads.index(min(loads))
            dealt[lane].append(at)
            loads[lane] += seconds[shape]
    return [lane[::-1] for lane in dealt]
