"""Chooses the steps of a plan that may begin now."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable

from moorage.plans.backend import Ends
from moorage.plans.records import Step

_LOOK_AHEAD = 1000  # steps, so that each turn costs the same in a plan of any length


def startable(
    waiting: Iterable[Step],
    under_way: Collection[Ends],
    busy_groups: Collection[str | None],
    max_per_host: int,
    max_total: int,
) -> list[Step]:
    """Keeps to the limits. A step overtakes only the moves that cannot be making way for it."""
    load = Counter(host for move in under_way for host in (move.source, move.target))
    emptying, instances = {move.source for move in under_way}, {m.instance for m in under_way}
    groups, chosen = set(busy_groups), list[Step]()
    for step in itertools.islice(waiting, _LOOK_AHEAD):
        if len(under_way) + len(chosen) >= max_total:
            break
        is_next = not (step.target in emptying or step.instance in instances)
        is_next = is_next and not (step.group and step.group in groups)
        if is_next and max(load[step.source], load[step.target]) < max_per_host:
            chosen.append(step)
            load.update([step.source, step.target])
        emptying.add(step.source)
        instances.add(step.instance)
        groups.add(step.group)
    return chosen
