"""Caches Nova's hosts in the form that the scheduler reads, and rereads only changed rows."""

import datetime
import functools
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from oslo_config import cfg
from oslo_log import log
from oslo_utils import timeutils

from moorage.openstack.nova import releases
from moorage.openstack.nova.databases import ApiDatabase, CellDatabase, CellMapping
from moorage.openstack.nova.nodes import ComputeNode, NovaAggregate, node_of
from moorage.openstack.nova.sources import Source, read_all
from moorage.placement.cluster import Cluster
from moorage_rpc.exceptions import CloudUnreachable

LOG = log.getLogger(__name__)

_FULL_READ_SECONDS = 60.0  # a read by timestamp can miss a row whose writer's clock is wrong
_AGGREGATES_SECONDS = 10.0  # a cast tells of a change sooner, but a shadow gets no casts
_RELEASE_SECONDS = 10.0
_OVERLAP = datetime.timedelta(seconds=3)
_STALE_SECONDS = 5.0


class Cell:
    """A cell's database, and what was last read from it."""

    def __init__(self, mapping: CellMapping, state: "HostState") -> None:
        self.mapping, self._api = mapping, state.api
        self.source = Source(f"The cell {mapping.name}", functools.partial(state.read_cell, self))
        self.read_at: datetime.datetime | None = None
        self.rows: dict[str, Any] = {}  # of its compute nodes, by uuid
        self.services: dict[str, Any] = {}  # by host
        self.doubted: set[str] = set()  # the nodes to reread, whatever their timestamps say
        self.skipped: dict[str, str] = {}  # why, for each row that gives no node

    @functools.cached_property
    def database(self) -> CellDatabase:
        """Raises `InvalidConfiguration` if its URL cannot be used, which harms no other cell."""
        return self._api.open_cell(self.mapping)

    @property
    def problem(self) -> str | None:
        return self.source.problem


class HostState:
    """The cache. Hold `lock` to read or change `cluster`, and do no I/O while holding it."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.api, self.lock, self.cluster = ApiDatabase(conf), threading.RLock(), Cluster(conf)
        self.api_source = Source("Nova's API database", self._read_api)
        self.cells: dict[str, Cell] = {}
        self.nodes: dict[str, ComputeNode] = {}  # by uuid
        self.aggregates: dict[str, NovaAggregate] = {}  # by uuid
        self.oldest_compute, self.release = 0, releases.NEWEST
        self._release_source = Source("Nova's release", self._read_release)
        self._release_at = self._aggregates_changed_at = float("-inf")
        self.on_freed: Callable[[str], None] = lambda uuid: None  # a node now has more free RAM
        self._down_time = datetime.timedelta(seconds=conf.service_down_time)
        self.dead_hosts = set[str]()  # by Nova's own rule
        self._full_at = self._aggregates_at = self._refreshed_at = float("-inf")

    @property
    def is_current(self) -> bool:
        is_recent = time.monotonic() - self._refreshed_at < _STALE_SECONDS
        return is_recent and self.api_source.problem is None and not self.lacks_aggregates

    def refresh(self, full: bool = False) -> None:
        """Rereads what has changed. A database that fails gets a `problem`, and stops no other."""
        began_at = time.monotonic()
        if full := full or began_at - self._full_at > _FULL_READ_SECONDS:
            self._full_at = began_at
        read_all([self.api_source], full)
        if not self.cells and (problem := self.api_source.problem):
            raise CloudUnreachable(problem)
        read_all([cell.source for cell in self.cells.values()], full)
        if began_at - self._release_at > _RELEASE_SECONDS:
            read_all([self._release_source], full)
        self._update_liveness()
        self._refreshed_at = time.monotonic()

    @property
    def lacks_aggregates(self) -> bool:
        """Whether the aggregates have never been read, or not since they were said to change."""
        return self._aggregates_at <= self._aggregates_changed_at

    def read_aggregates(self, have_changed: bool = True) -> None:
        if have_changed:
            self._aggregates_changed_at = time.monotonic()
        read_all([self.api_source], full=True)

    def doubt(self, node_uuids: Iterable[str]) -> None:
        """Has the next refresh reread these nodes."""
        with self.lock:
            for node in filter(None, map(self.nodes.get, node_uuids)):
                self.cells[node.cell_uuid].doubted.add(node.uuid)

    def services_are_as_cached(self, nodes: Iterable[ComputeNode]) -> bool:
        """Asks the nodes' cells whether each is still as enabled and as alive as cached."""
        by_cell: dict[str, dict[str, ComputeNode]] = {}
        for node in nodes:
            by_cell.setdefault(node.cell_uuid, {})[node.host] = node
        for uuid, by_host in by_cell.items():
            rows = self.cells[uuid].database.services(hosts=by_host) if uuid in self.cells else ()
            found = {
                r.host: (bool(r.disabled), bool(r.forced_down), self._is_dead(r)) for r in rows
            }
            for name, node in by_host.items():
                if found.get(name) != (node.disabled, node.forced_down, name in self.dead_hosts):
                    return False
        return True

    def read_cell(self, cell: Cell, full: bool) -> None:
        began_at, database = timeutils.utcnow(), cell.database
        since = None if full or cell.read_at is None else cell.read_at - _OVERLAP
        with self.lock:
            doubted, cell.doubted = cell.doubted, set()
        nodes, services = database.nodes(since, doubted), database.services(since)
        old_rows, old_services = cell.rows, cell.services
        rows = _merged(old_rows if since else {}, nodes, "uuid")
        if since and database.node_count() != len(rows):
            return self.read_cell(cell, full=True)
        by_host = _merged(old_services if since else {}, services, "host")
        names = {row.host for row in services} if since else old_services.keys() | by_host.keys()
        switched = {n for n in names if _switches(old_services.get(n)) != _switches(by_host.get(n))}
        read = rows.values() if switched or not since else [r for r in nodes if r.uuid in rows]
        with self.lock:
            if self.cells.get(cell.mapping.uuid) is cell:
                for uuid in old_rows.keys() - rows.keys():
                    self._drop(cell, uuid)
                for row in read:
                    is_known = row.uuid in self.nodes or row.uuid in cell.skipped
                    if not is_known or row.host in switched or row != old_rows.get(row.uuid):
                        self._put(cell, row, by_host.get(row.host))
            cell.rows, cell.services, cell.read_at = rows, by_host, began_at
            self._set_dead(names, by_host)
        return None

    def _read_api(self, full: bool) -> None:
        mappings = {each.uuid: each for each in self.api.cells()}
        with self.lock:
            kept = {u: c for u, c in self.cells.items() if u in mappings}
            kept = {u: c for u, c in kept.items() if c.mapping.url == mappings[u].url}
            for cell in (each for uuid, each in self.cells.items() if uuid not in kept):
                for uuid in cell.rows:
                    self._drop(cell, uuid)
            self.cells = {uuid: kept.get(uuid) or Cell(m, self) for uuid, m in mappings.items()}
            for uuid, cell in self.cells.items():
                cell.mapping = mappings[uuid]
        if full or time.monotonic() - self._aggregates_at > _AGGREGATES_SECONDS:
            began_at, found = time.monotonic(), self.api.aggregates()
            self._set_aggregates({u: NovaAggregate(**each, uuid=u) for u, each in found.items()})
            self._aggregates_at = began_at

    def _read_release(self, full: bool) -> None:
        if cells := [cell.database for cell in self.cells.values() if not cell.problem]:
            if (release := self.api.release(cells, self.release)) != self.release:
                LOG.info("Deciding as Nova %d does", release)
            self.release, self._release_at = release, time.monotonic()

    def _set_aggregates(self, found: dict[str, NovaAggregate]) -> None:
        with self.lock:
            # All the old ones go first, since two aggregates can swap their names between reads.
            for old in (a for uuid, a in self.aggregates.items() if found.get(uuid) != a):
                self.cluster.set_aggregate(old, None)
            for new in (a for uuid, a in found.items() if self.aggregates.get(uuid) != a):
                self.cluster.set_aggregate(None, new)
            self.aggregates = found

    def _put(self, cell: Cell, row: Any, service: Any) -> None:
        old = self.nodes.get(row.uuid)
        try:
            if service is None:
                raise ValueError(f"{row.host} has no nova-compute service")
            node = node_of(row, service, cell.mapping.uuid)
        except (ValueError, TypeError, AttributeError, LookupError) as error:
            if row.uuid not in cell.skipped:
                LOG.warning("Skipping the compute node %s: %s", row.hypervisor_hostname, error)
            self._drop(cell, row.uuid)
            cell.skipped[row.uuid] = str(error)
            return
        cell.skipped.pop(row.uuid, None)
        if old and old.id != node.id:
            self.cluster.set_host(old, None)
        row_in_table = self.cluster.table.row_of.get(node.id)
        replaced: Any = None if row_in_table is None else self.cluster.table.host(row_in_table)
        if replaced and self._reported_later(replaced, cell, service):
            return
        if replaced:  # itself, or a node of the same name that has another uuid
            del self.nodes[replaced.uuid]
        self.nodes[node.uuid] = node
        self.cluster.set_host(replaced, node)
        if old and node.memory_mb_used < old.memory_mb_used:
            self.on_freed(node.uuid)

    def _reported_later(self, node: ComputeNode, cell: Cell, service: Any) -> bool:
        """Says whether a host has left the cell, since another has heard from it more recently."""
        other = self.cells.get(node.cell_uuid, cell)
        rival = None if other is cell else other.services.get(node.host)
        return rival is not None and _seen_at(rival) > _seen_at(service)

    def _drop(self, cell: Cell, uuid: str) -> None:
        cell.skipped.pop(uuid, None)
        if (node := self.nodes.get(uuid)) and node.cell_uuid == cell.mapping.uuid:
            self.cluster.set_host(self.nodes.pop(uuid), None)

    def _update_liveness(self) -> None:
        with self.lock:
            rows = [row for cell in self.cells.values() for row in cell.services.values()]
            if len(services := {row.host: row for row in rows}) < len(rows):
                services = {row.host: row for row in sorted(rows, key=_seen_at)}
            self._set_dead(services, services)
            versions = (row.version for row in rows if not row.forced_down)
            self.oldest_compute = min(filter(None, versions), default=0)

    def _set_dead(self, names: Collection[str], services: dict[str, Any]) -> None:
        now, seconds = timeutils.utcnow(), self._down_time.total_seconds()
        reason = f"is dead: its nova-compute has not reported for {seconds:.0f} s"
        for name in names:
            is_dead = name in services and self._is_dead(services[name], now)
            if is_dead != (name in self.dead_hosts):
                (self.dead_hosts.add if is_dead else self.dead_hosts.remove)(name)
                self.cluster.set_closed(name, reason if is_dead else None)

    def _is_dead(self, service: Any, now: datetime.datetime | None = None) -> bool:
        return (
            service.seen_at is None
            or abs((now or timeutils.utcnow()) - service.seen_at) > self._down_time
        )


def _merged(old: dict[str, Any], rows: Collection[Any], key: str) -> dict[str, Any]:
    """Applies changed rows, oldest first. A deleted row never hides a live one of the same key."""
    gone = {getattr(row, key) for row in rows if row.deleted}
    kept = {name: row for name, row in old.items() if name not in gone} if gone else old
    return kept | {getattr(row, key): row for row in rows if not row.deleted}


def _switches(service: Any) -> Any:
    return service and (service.disabled, service.disabled_reason, service.forced_down)


def _seen_at(service: Any) -> datetime.datetime:
    return service.seen_at or datetime.datetime.min
