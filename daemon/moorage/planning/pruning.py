"""Takes the moves that gain nothing out of a plan."""

from collections import Counter

import numpy as np

from moorage.planning.model import MEMORY, TOLERANCE, UNLIMITED, Model
from moorage.planning.survey import Survey
from moorage.planning.trial import Step


def needless(survey: Survey, end: Model, steps: list[Step], is_balance: bool) -> set[Step]:
    """Finds moves without which the score is no worse, and each later move still has its room.

    `end` models the cluster after the steps. They are undone from the last to the first.
    """
    room, population, used = end.room.copy(), end.population.copy(), end.memory_used.copy()
    most_used = end.memory_use().max(initial=0) * end.memory_limit + TOLERANCE
    room_then = room.copy()  # just after the step
    least_later = np.full_like(room, UNLIMITED)  # the least that any later arrival leaves
    times, found = Counter(step.uuid for step in steps), set()
    for step in reversed(steps):
        size = survey.size_of(survey.movers[step.uuid].needs)
        source, target = ends = survey.place_of[[step.source, step.target]]
        can_stay = times[step.uuid] == 1 and not end.drained[source]
        if can_stay and (least_later[source] >= size).all():
            undone = room[ends] + np.array([-size, size]), population[ends] + np.array([1, -1])
            if is_balance:
                is_needless = used[source] + size[MEMORY] <= most_used[source]
            else:
                worth = end.worth(room[ends], population[ends], ends).sum()
                is_needless = end.worth(*undone, ends).sum() >= worth
            if is_needless:
                found.add(step)
                room[ends], population[ends] = undone
                used[ends] += [size[MEMORY], -size[MEMORY]]
                least_later[ends] += [-size, size]
        if step not in found:
            left = np.where(size > 0, room_then[target], UNLIMITED)
            least_later[target] = np.minimum(least_later[target], left)
        room_then[ends] += [-size, size]
    return found
