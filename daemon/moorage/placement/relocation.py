"""Chooses the target of a move or a resize. Nothing here changes the cluster or does I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.placement.cluster import Cluster
from moorage.placement.filters.named import Limit, Pick
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.records import Host
from moorage.placement.refusal import Refusal, explain_refusal
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.placement.size import Size
from moorage.records import Json


class Relocation(NamedTuple):
    """The node that an instance should go to with the size that it takes there, or a refusal."""

    target: Host | Refusal
    size: Size
    why: Json


def plan_move(
    scheduler: Scheduler,
    cluster: Cluster,
    instance: Instance,
    kept: KeptRequest,
    host: str | None,
    is_resize: bool,
    limits: Sequence[Filter] = (),
) -> Relocation:
    """Runs every filter for the request. A resize stays on its node if it fits there."""
    request = kept.request(instance.id, requested_host=host)

    def searches() -> Iterator[Search]:
        if is_resize and host in (None, instance.host):
            own = cluster.table.row_of[instance.host_id]
            freed = np.zeros(len(cluster.table.records))
            freed[own] = -1
            here = Pick("its own host", "is not its own host", lambda hosts: hosts.among([own]))
            yield scheduler.search(cluster, request, [here], vacated=(freed, instance.size))
        if host != instance.host:
            leaving = away_from(instance.host), *limits_for_partial(cluster, instance, kept)
            yield scheduler.search(cluster, request, [*leaving, *limits])

    def decide() -> Relocation:
        tried = []
        for search in searches():
            tried.append(search)
            why = {"filters": search.view_steps()}
            if len(search.scores):
                index, reasons = scheduler.choose(search)
                target = cluster.table.host(search.scores.rows[index])
                size = replace(request.demand.size, fit=search.fit(index))
                return Relocation(target, size, why | reasons)
        refusals = [explain_refusal(each, 1) for each in tried]
        misses = [m for each in refusals for m in each.nearest_misses]
        return Relocation(refusals[-1]._replace(nearest_misses=misses), request.demand.size, why)

    return scheduler.in_time(request, decide)


def away_from(host: str) -> Filter:
    return Pick("source", "is its present host", lambda h: ~h.among(h.cluster.by_host[host]))


class NotAgain(Filter):
    """Passes the hosts to which no move of the instance has failed."""

    once_per_request = True

    def __init__(self, failures: Mapping[str, str | None]) -> None:
        self.name, self._failures = "failed moves", failures

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.among(hosts.cluster.by_host.of(self._failures))

    def explain(self, host: Hosts, request: Request) -> str:
        return f"was the target of a move that failed ({self._failures[host.record(0).host]})"


def limits_for_partial(cluster: Cluster, instance: Instance, kept: KeptRequest) -> list[Filter]:
    """Keeps an instance whose request is unknown to hosts that are like its own."""
    if not (
        kept.is_partial and (aggregates := cluster.aggregates(cluster.nodes(instance.host)[0]))
    ):
        return []
    alike = set.intersection(*(set(each.hosts) for each in aggregates))
    reason = f"is not in every aggregate of {instance.host}, and the first request is unknown"
    return [Limit("source's aggregates", reason, lambda h: h.among(h.cluster.by_host.of(alike)))]
