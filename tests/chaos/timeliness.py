"""Times each failover as it is promised: from the end of the last outage, with doubt left out."""

import itertools
from typing import NamedTuple

from tests.chaos.cluster import DAEMONS
from tests.chaos.history import ABSENCE, DOUBT, OUTAGE

SICK_SECONDS = 15  # by then a sick daemon has stepped aside, however long its fault lasts
RECOVERY_SECONDS = 2  # after a fault, to connect again and be heard


class Failover(NamedTuple):
    host: str
    silent_from: float
    seconds: float  # until its last router had moved, or else for as long as it was silent
    counted: float  # those of them that no fault excuses


def failovers(history):
    unbound = [e for e in history.events("router.unbound") if e["reason"] == "failover"]
    for death in (each for each in history.silences if each.is_death):
        moves = [
            event["at"]
            for event in unbound
            if event["host"] == death.host and death.start <= event["at"] <= death.end
        ]
        end = max(moves) if moves and death.has_lost_all else death.end
        counted = longest_count(history.troubles, death.start, end)
        yield Failover(death.host, death.start, end - death.start, counted)


def longest_count(troubles, start, end):
    """Gives the most seconds free of doubt that any stretch between outages had."""
    edges = {moment for each in troubles for moment in (each.start, *_ends(each))}
    edges = sorted({start, end} | {moment for moment in edges if start < moment < end})
    longest = count = 0
    for since, to in itertools.pairwise(edges):
        active = [each for each in troubles if each.start <= since < _ends(each)[0]]
        absent = {each.node for each in active if each.effect == ABSENCE}
        if absent == set(DAEMONS) or any(each.effect == OUTAGE for each in active):
            count = 0
        elif not any(each.effect in (DOUBT, ABSENCE) and since < _ends(each)[1] for each in active):
            count += to - since
        longest = max(longest, count)
    return longest


def _ends(trouble):
    """Gives the end of the fault, and that of the doubt which it excuses."""
    end = trouble.end + RECOVERY_SECONDS
    return end, min(end, trouble.start + SICK_SECONDS)
