"""Decides which worker of a cluster should get which parts.

A worker must make a template's proving key before it proves a part of that template. That takes nearly as long
as a proof, and far more disk. So the parts of one template should go to as few workers as will keep all of them
busy.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def deal(templates: Sequence[str], seconds: Mapping[str, float], count: int) -> list[list[int]]:
    """Deal the parts out to `count` queues that take about equally long, and return the parts' indices in each.

    `templates` names the template of each part, and `seconds` is the time of one part by its template. The
    templates with the most work are dealt first. Each fills the emptiest queue up to a fair share, and spills
    into the next.

    Each queue is then reversed, so that it ends with its largest template. An idle worker takes parts from the
    end of another's queue, and the key that it has to make then serves for the most parts.
    """
    parts = defaultdict[str, list[int]](list)
    for at, template in enumerate(templates):
        parts[template].append(at)
    share = sum(seconds[template] for template in templates) / count
    loads = [0.0] * count
    dealt: list[list[int]] = [[] for _ in loads]
    for template in sorted(parts, key=lambda template: (-seconds[template] * len(parts[template]), template)):
        queue = loads.index(min(loads))
        for at in parts[template]:
            if loads[queue] + seconds[template] / 2 > share:
                queue = loads.index(min(loads))
            dealt[queue].append(at)
            loads[queue] += seconds[template]
    return [queue[::-1] for queue in dealt]
