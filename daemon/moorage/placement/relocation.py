"""Chooses the target of a move or a resize. Nothing here changes the cluster or does I/O."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.placement.cluster import Cluster
from moorage.placement.filters.named import Limit, Pick
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.records import Host
from moorage.placement.refusal import Refusal, explain_refusal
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
            yield scheduler.search(cluster, request, limits_for_leaving(cluster, instance, kept))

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


def limits_for_leaving(cluster: Cluster, instance: Instance, kept: KeptRequest) -> list[Filter]:
    """Rules out the instance's own host and, if its request is unknown, any host unlike that."""
    own = cluster.by_host[instance.host]
    limits: list[Filter] = [Pick("source", "is its present host", lambda h: ~h.among(own))]
    aggregates = cluster.aggregates(cluster.table.host(own[0])) if kept.is_partial else ()
    if aggregates:
        alike = cluster.by_host.of(set.intersection(*(set(each.hosts) for each in aggregates)))
        reason = f"is not in every aggregate of {instance.host}, and the first request is unknown"
        limits.append(Limit("source's aggregates", reason, lambda hosts: hosts.among(alike)))
    return limits
