"""A key costs a worker nearly as much as a proof, and far more disk. So each template stays with as few as it can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def lanes(templates: Sequence[str], seconds: Mapping[str, float], count: int) -> list[list[int]]:
    """Deals out the parts, which have these templates, in even shares of the time.

    A lane ends with its commonest template, whose key is the most use to a worker that helps out.
    """
    parts = defaultdict[str, list[int]](list)
    for at, template in enumerate(templates):
        parts[template].append(at)
    share, loads = sum(seconds[template] for template in templates) / count, [0.0] * count
    dealt: list[list[int]] = [[] for _ in loads]
    for template in sorted(parts, key=lambda template: (-seconds[template] * len(parts[template]), template)):
        lane = loads.index(min(loads))
        for at in parts[template]:
            if loads[lane] + seconds[template] / 2 > share:
                lane = loads.index(min(loads))
            dealt[lane].append(at)
            loads[lane] += seconds[template]
    return [lane[::-1] for lane in dealt]
