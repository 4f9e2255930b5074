"""Says why a request was refused, and which hosts came nearest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.placement.hosts import Hosts
from moorage.placement.rules import Filter
from moorage.placement.search import Search

_NEAREST = 3


class Refusal(NamedTuple):
    filter: str | None  # the one that removed the last host
    summary: str
    nearest_misses: Sequence[str] = ()

    @property
    def reason(self) -> str:
        nearest = f" Nearest: {'; '.join(self.nearest_misses)}." if self.nearest_misses else ""
        return f"No valid host was found. {self.summary}{nearest}"


def explain_refusal(search: Search, filters: Sequence[Filter], wanted: int) -> Refusal:
    if search.last_filter is None:
        return Refusal(None, "The inventory has no hosts.")
    name = search.last_filter.name
    if search.placed:
        fitted = sum(search.placed.values())
        summary = f"Only {fitted} of {wanted} instances fit; {name} removed the last host."
    else:
        summary = f"{name} removed the last {search.steps[-1][1]} of {len(search.cluster)} hosts."
    return Refusal(name, summary, _nearest_misses(search, filters, search.last_filter))


def _nearest_misses(search: Search, filters: Sequence[Filter], last: Filter) -> list[str]:
    """Of the hosts that the last filter refuses, those that fail fewest others, and by least."""
    table, request = search.cluster.table, search.request
    hosts = search.hosts(np.arange(len(table.records)))
    present = hosts.pick(table.present)
    failures = np.zeros(len(hosts))
    masks = {}
    for each in filters:
        is_settled = search.placed and each.once_per_request
        judged = Hosts(search.cluster) if is_settled else hosts
        if (mask := search.verdict(each, judged, present & (failures == 0))) is not None:
            masks[each] = mask
            failures += ~mask
    rows = (present & ~masks[last]).nonzero()[0] if last in masks else np.empty(0, np.intp)
    if not len(rows):
        return []
    rows = rows[failures[rows] == failures[rows].min()]
    shortfall = last.shortfall(search.hosts(rows), request)
    if shortfall is not None and len(rows) > _NEAREST:
        close = shortfall <= np.partition(shortfall, _NEAREST - 1)[_NEAREST - 1]
        rows, shortfall = rows[close], shortfall[close]
    ranks = table.rank()[rows]
    order = ranks.argsort() if shortfall is None else np.lexsort((ranks, shortfall))
    misses = []
    for row in rows[order[:_NEAREST]]:
        host = search.hosts(np.array([row]))
        reasons = [each.explain(host, request) for each, mask in masks.items() if not mask[row]]
        name = "/".join(dict.fromkeys([host.record(0).host, host.record(0).nodename]))
        misses.append(f"{name} {' and '.join(reasons)}")
    return misses
