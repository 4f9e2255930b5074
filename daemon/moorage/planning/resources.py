"""Chooses the resources that a model counts, and measures them for hosts and for requests."""

import functools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from moorage.placement.cluster import Cluster
from moorage.placement.filters import resources as filters
from moorage.placement.hosts import Floats, Hosts
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.placement.topology.devices import Match, match
from moorage.placement.topology.node import BARE, Node
from moorage.placement.topology.wants import DeviceRequest, Spec
from moorage.planning.model import UNLIMITED, Ints


class _Resource(NamedTuple):
    room: Callable[[Hosts], Floats]
    amount: Callable[[Request], int]


class Resources:
    """Memory, and whatever else the filters count and one of the requests takes."""

    def __init__(self, scheduler: Scheduler, cluster: Cluster, requests: Collection[Request]):
        self._cluster = cluster
        memory, *others = _basic(scheduler)
        others += [*_classes(requests), *_of_cells(requests), *self._devices(requests)]
        self._resources = [memory, *(r for r in others if any(map(r.amount, requests)))]

    def room(self, hosts: Hosts) -> Ints:
        """Returns what is free, by host and resource."""
        columns = np.column_stack([each.room(hosts) for each in self._resources])
        return np.floor(np.minimum(columns, UNLIMITED)).astype(np.int64)

    def size(self, request: Request) -> tuple[int, ...]:
        return tuple(each.amount(request) for each in self._resources)

    def _asked(self, request: Request) -> tuple[DeviceRequest, ...]:
        wants = request.demand.topology
        return self._cluster.topologies.aliases.resolve(wants).devices if wants else ()

    def _devices(self, requests: Collection[Request]) -> Iterator[_Resource]:
        """Yields a resource for each set of requests that compete for the same devices."""
        asked = {each.specs for request in requests for each in self._asked(request)}
        nodes = self._cluster.topologies.nodes.values() if asked else ()
        rivals = [frozenset([specs]) for specs in sorted(asked, key=str)]
        for facts in {pool.facts for node in nodes for pool in node.topology.pools}:
            joined = [each for each in rivals if _serves(facts, each)]
            rivals = [each for each in rivals if each not in joined]
            rivals += [frozenset().union(*joined)] if joined else []

        def amount(among: Collection[tuple[Spec, ...]], request: Request) -> int:
            return sum(each.count_wanted for each in self._asked(request) if each.specs in among)

        def free(among: Collection[tuple[Spec, ...]], node: Node) -> int:
            return sum(pool.count for pool in node.topology.pools if _serves(pool.facts, among))

        for each in sorted(rivals, key=lambda specs: sorted(map(str, specs))):
            yield _Resource(
                _by_node(functools.partial(free, each)), functools.partial(amount, each)
            )


def _serves(facts: Spec, requests: Collection[tuple[Spec, ...]]) -> bool:
    return any(match(facts, specs) is Match.YES for specs in requests)


def _by_node(measure: Callable[[Node], int]) -> Callable[[Hosts], Floats]:
    def room(hosts: Hosts) -> Floats:
        nodes = (hosts.cluster.topologies.nodes.get(hosts.row(n), BARE) for n in range(len(hosts)))
        return np.array([measure(node) for node in nodes], float)

    return room


def _basic(scheduler: Scheduler) -> Iterator[_Resource]:
    def least(kind: type, read: Callable[..., Floats]) -> Callable[[Hosts], Floats]:
        in_use = [each for each in scheduler.filters if isinstance(each, kind)]
        return lambda hosts: functools.reduce(
            np.minimum, (read(each, hosts) for each in in_use), np.full(len(hosts), np.inf)
        )

    usable = filters.ResourceFilter.usable
    yield _Resource(least(filters.RamFilter, usable), lambda r: r.demand.size.memory_mb)
    yield _Resource(least(filters.CoreFilter, usable), lambda r: r.demand.size.vcpus)
    yield _Resource(least(filters.DiskFilter, usable), lambda r: 1024 * r.demand.size.disk_gb)
    if any(isinstance(each, filters.NumInstancesFilter) for each in scheduler.filters):
        places = least(filters.NumInstancesFilter, filters.NumInstancesFilter.places)
        yield _Resource(places, lambda request: 1)


def _classes(requests: Collection[Request]) -> Iterator[_Resource]:
    def amount(name: str, request: Request) -> int:
        return dict(request.demand.size.resources).get(name, 0)

    for name in sorted({name for each in requests for name, _ in each.demand.size.resources}):
        yield _Resource(
            functools.partial(Hosts.resource, name=name), functools.partial(amount, name)
        )


def _of_cells(requests: Collection[Request]) -> Iterator[_Resource]:
    """Yields dedicated CPUs and huge pages, each summed over a host's cells."""

    def free_cpus(hosts: Hosts) -> Floats:
        return hosts.pick(hosts.cluster.topologies.columns.dedicated_cpus[1])

    def free_huge_mb(node: Node) -> int:
        by_size = (sorted(c.pages, key=lambda pages: pages.size_kb) for c in node.topology.cells)
        return sum(each.free * each.size_kb for pages in by_size for each in pages[1:]) // 1024

    def huge_mb(request: Request) -> int:
        return sum(mb for size, mb in _pages(request) if size == "large" or size in (2048, 2**20))

    yield _Resource(free_cpus, lambda request: request.demand.size.pcpus)
    # An instance that takes any size may free huge pages, which the model would overlook.
    if all(size != "any" for request in requests for size, _ in _pages(request)):
        yield _Resource(_by_node(free_huge_mb), huge_mb)


def _pages(request: Request) -> list[tuple[object, int]]:
    """Returns the page size and the memory of each of a request's cells."""
    guest = request.demand.topology and request.demand.topology.guest
    return [(c.page_size or guest.page_size, c.memory_mb) for c in guest.cells] if guest else []
