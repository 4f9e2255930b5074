"""Reads Nova's hosts from the caches, with the capacity and use that Placement has for them."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.candidates import Provider, Tree
from moorage.openstack.nova.host_state import Cell
from moorage.openstack.nova.nodes import ComputeNode
from moorage.placement.filters.aggregates import zones
from moorage.placement.records import Host
from moorage.placement.scheduler import RESOURCES
from moorage.placement.size import BASIC_CLASSES, DEDICATED_CLASS
from moorage.placement.topology.node import BARE
from moorage.placement.topology.use import Topology
from moorage.records import Json, joined, plain

_AT_ONCE = 250  # nodes are read in one hold of the lock, for which Nova's requests must wait
_BASIC = dict(zip(("MEMORY_MB", "VCPU", "DISK_GB"), RESOURCES, strict=True))


class Stock(NamedTuple):
    """What some providers have of one resource class."""

    total: int = 0  # less what is reserved
    capacity: int = 0  # the total times the allocation ratio
    used: int = 0


def stocks(providers: Iterable[Provider]) -> dict[str, Stock]:
    """Adds up the providers by resource class. A class that they lack gives zeros."""
    sums = defaultdict[str, Stock](Stock)
    for provider in providers:
        for name, inventory in provider.inventories.items():
            total, capacity, used = sums[name]
            sums[name] = Stock(
                total + round(inventory.capacity / (inventory.ratio or 1)),
                capacity + int(inventory.capacity),
                used + provider.used.get(name, 0),
            )
    return sums


class NovaHost(NamedTuple):
    """One compute node, with its providers. It does not change when the caches do."""

    node: ComputeNode
    tree: Tree | None
    cell: Cell
    zone: str
    aggregates: Sequence[str]
    closed: str | None  # why it takes no new server, in words that follow its name
    topology: Topology  # with what is promised to servers that have not reached it
    is_dead: bool

    @property
    def providers(self) -> list[Provider]:
        """Its own providers, and those that share their resources with it."""
        return [*self.tree.members, *self.tree.sharers] if self.tree else []

    def record(self, servers: Sequence[str]) -> Json:
        """Gives the fields of a `Host`. Without providers, they have nova-compute's own figures."""
        node = self.node.with_topology(self.topology)
        fields: Json = plain({name: getattr(node, name) for name in Host.__struct_fields__})
        fields["instances"] = list(servers)
        if self.tree is None:
            return fields
        found = stocks(self.providers)
        for name, (_, key, ratio, _) in _BASIC.items():
            total, capacity, used = found[name]
            fields |= {key: total, f"{key}_used": used, ratio: capacity / total if total else None}
        fields["vcpus_used"] += found[DEDICATED_CLASS].used
        further = sorted(found.keys() - {*BASIC_CLASSES, DEDICATED_CLASS})
        return fields | {
            "resources": {name: found[name].capacity for name in further},
            "resources_used": {name: found[name].used for name in further if found[name].used},
            "traits": sorted({name for each in self.providers for name in each.traits}),
        }

    def details(self, servers: Sequence[str]) -> Json:
        """Describes the node as `show_host` does."""
        found = stocks(self.providers)
        return self.record(servers) | {
            "aggregates": self.aggregates,
            "availability_zone": self.zone,
            "limits": {limit: found[name].capacity for name, (*_, limit) in _BASIC.items()},
            "closed": self.closed,
            "cell": self.cell.mapping.name,
        }


class NovaHosts:
    """The reader of Nova's hosts. It does no I/O."""

    def __init__(self, caches: Caches, default_zone: str) -> None:
        self._state, self._providers = caches.hosts, caches.providers
        self._default_zone = default_zone

    def after(self, marker: tuple[str, str] | None = None) -> Iterator[NovaHost]:
        """Yields the nodes in order of host and node name, starting after the marker."""
        table, last = self._state.cluster.table, joined(*marker) if marker else ""
        while True:
            with self._state.lock:
                ids, rows = table.by_name()
                start = bisect.bisect_right(ids, last)
                found = [self._read(table.host(row)) for row in rows[start : start + _AT_ONCE]]
            if not found:
                return
            yield from found
            last = found[-1].node.id

    def named(self, host: str) -> list[NovaHost]:
        """Returns the nodes of one host."""
        with self._state.lock:
            return list(map(self._read, self._state.cluster.nodes(host)))

    def _read(self, node: Host) -> NovaHost:
        assert isinstance(node, ComputeNode)
        cluster, cell = self._state.cluster, self._state.cells[node.cell_uuid]
        tree = self._providers.tree(node.uuid)
        zone = ",".join(sorted(zones(cluster.metadata(node), self._default_zone)))
        aggregates = sorted(each.name for each in cluster.aggregates(node))
        topology = cluster.topologies.nodes.get(cluster.table.row_of[node.id], BARE).topology
        closed = self._why_closed(node, cell, tree)
        is_dead = node.host in self._state.dead_hosts
        return NovaHost(node, tree, cell, zone, aggregates, closed, topology, is_dead)

    def _why_closed(self, node: ComputeNode, cell: Cell, tree: Tree | None) -> str | None:
        if cell.problem:  # first, since its services then seem to be dead
            return f"is in the cell {cell.mapping.name}, which is down"
        if reason := self._state.cluster.why_closed(node):
            return reason
        if cell.mapping.disabled:
            return f"is in the cell {cell.mapping.name}, which is disabled"
        if tree is None and self._providers.is_current:
            return "has no resource provider in Placement"
        return None if tree else "has not been read from Placement yet"
