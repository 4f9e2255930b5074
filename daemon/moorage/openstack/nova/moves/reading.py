"""Reads all that a plan for Nova's servers rests on."""

import datetime
from collections.abc import Collection
from typing import NamedTuple

from oslo_utils import timeutils

from moorage.openstack.nova.host_state import Cell, HostState
from moorage.openstack.nova.nodes import NovaAggregate
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.view.hosts import NovaHost, NovaHosts
from moorage.openstack.nova.view.servers import NovaServer, NovaServers, batches
from moorage.plans.backend import Order
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable


class Reading(NamedTuple):
    """Nova's cloud at one moment. A drain reads the servers of its own cells only."""

    hosts: list[NovaHost]
    aggregates: list[NovaAggregate]
    groups: list[Json]
    servers: list[NovaServer]
    requests: dict[str, str]  # as stored, for the servers that might move
    resting: set[str]


def read(scheduler: NovaScheduler, order: Order, rest_time: float) -> Reading:
    state, reader, drained = scheduler.state, NovaServers(scheduler.state), set(order.goal.hosts)
    scheduler.refresh()
    if problem := state.api_source.problem:
        raise CloudUnreachable(problem)
    cells = _cells_of(state, drained)
    servers, requests = list(reader.find(cells=cells)), dict[str, str]()
    for page in batches(s.uuid for s in servers if s.host in drained or not order.is_evacuation):
        requests |= reader.stored_requests(page)
    since = timeutils.utcnow() - datetime.timedelta(seconds=rest_time)
    return Reading(
        list(NovaHosts(scheduler.caches, scheduler.policy.default_zone).after()),
        list(state.aggregates.values()),
        state.api.server_groups(),
        servers,
        requests,
        {uuid for cell in cells for uuid in reader.moved_since(cell, since)},
    )


def _cells_of(state: HostState, hosts: Collection[str]) -> list[Cell]:
    cells = list(state.cells.values())
    return [cell for cell in cells if any(host in cell.services for host in hosts)] or cells
