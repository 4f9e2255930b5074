"""Explains why a request was refused, and which hosts came nearest to passing."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.placement.hosts import Mask
from moorage.placement.rules import Filter
from moorage.placement.search import Search
from moorage.placement.table import Rows

_NEAREST = 3


class Refusal(NamedTuple):
    """The reason why a request got no host."""

    filter: str | None  # the one that removed the last host
    summary: str
    nearest_misses: Sequence[str] = ()

    @property
    def reason(self) -> str:
        return f"No valid host was found. {self.details}"

    @property
    def details(self) -> str:
        nearest = f" Nearest: {'; '.join(self.nearest_misses)}." if self.nearest_misses else ""
        return self.summary + nearest


def explain_refusal(search: Search, wanted: int) -> Refusal:
    if search.last_filter is None:
        return Refusal(None, "The inventory has no hosts.")
    name = search.last_filter.name
    if search.placed:
        fitted = sum(search.placed.values())
        summary = f"Only {fitted} of {wanted} instances fit; {name} removed the last host."
    else:
        summary = f"{name} removed the last {search.steps[-1][1]} of {len(search.cluster)} hosts."
    return Refusal(name, summary, _nearest_misses(search))


def _nearest_misses(search: Search) -> list[str]:
    """Describes the hosts that fail the fewest filters, taking the closest for each filter."""
    untouched, filters = search.all_hosts, search.all_filters
    filled = search.hosts(np.arange(len(untouched))) if search.placed else untouched
    present = untouched.pick(search.cluster.table.present)
    failures = np.where(present, 0, len(filters) + 1)
    masks: dict[Filter, Mask] = {}
    for each in filters:
        hosts = untouched if each.once_per_request else filled
        if (mask := search.verdict(each, hosts, failures == 0)) is not None:
            masks[each] = mask
            if each.picks_hosts and (present & mask).any():
                present = present & mask
                failures[~mask] = len(filters) + 1
            else:
                failures += ~mask
    nearest = failures == max(1, failures.min())
    if search.last_filter in masks and (removed := present & ~masks[search.last_filter]).any():
        nearest |= removed & (failures == failures[removed].min())  # so that it is explained too
    order = sorted(masks, key=lambda each: each is not search.last_filter)
    closest = [_closest(search, each, (nearest & ~masks[each]).nonzero()[0]) for each in order]
    rows = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*closest)))
    return [_describe(search, row, masks) for row in [r for r in rows if r is not None][:_NEAREST]]


def _closest(search: Search, rule: Filter, rows: Rows) -> list[int]:
    if not len(rows):
        return []
    shortfall = rule.shortfall(search.hosts(rows), search.request)
    rank = search.cluster.table.rank()
    distance = rank[rows] if shortfall is None else np.ceil(shortfall) + rank[rows] / len(rank)
    few = distance.argpartition(min(_NEAREST, len(rows)) - 1)[:_NEAREST]
    return list(rows[few[distance[few].argsort()]].tolist())


def _describe(search: Search, row: int, masks: dict[Filter, Mask]) -> str:
    host = search.hosts(np.array([row]))
    reasons = [each.explain(host, search.request) for each, mask in masks.items() if not mask[row]]
    name = "/".join(dict.fromkeys([host.record(0).host, host.record(0).nodename]))
    return f"{name} {' and '.join(dict.fromkeys(reasons))}"
