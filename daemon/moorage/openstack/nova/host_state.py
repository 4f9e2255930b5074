"""Caches Nova's hosts in the form that the scheduler reads, and rereads only changed rows."""

import contextlib
import dataclasses
import datetime
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from oslo_config import cfg
from oslo_log import log

from moorage.openstack.nova.databases import ApiDatabase, CellDatabase, CellMapping, host_of
from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance
from moorage.placement.records import Aggregate
from moorage.records import Json, parse
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest

LOG = log.getLogger(__name__)

_FULL_READ_SECONDS = 60.0  # a read by timestamp can miss a row whose writer's clock is wrong
_OVERLAP = datetime.timedelta(seconds=3)
_CLAIM_SECONDS = 120.0
_IN_FLIGHT_SECONDS = 2.0
_CELL_RETRY_SECONDS = 10.0


class Node(NamedTuple):
    """A compute node's identity in Nova, and a hash of its row as last read."""

    uuid: str  # also that of its root provider
    cell: str
    host_id: str
    digest: int


@dataclasses.dataclass
class Cell:
    """A cell's database, and what was last read from it."""

    mapping: CellMapping
    database: CellDatabase
    read_at: datetime.datetime | None = None
    failed_at: float | None = None
    rows: set[str] = dataclasses.field(default_factory=set)
    services: dict[str, Any] = dataclasses.field(default_factory=dict)


class HostState:
    """The cache. Hold `lock` to read or change `cluster`, and do no I/O while holding it."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.api = ApiDatabase(conf)
        self.lock, self._refreshing = threading.RLock(), threading.Lock()
        self._reading_aggregates = threading.Lock()
        self.cluster = Cluster(conf)
        self.cells: dict[str, Cell] = {}
        self.nodes: dict[str, Node] = {}  # by uuid
        self.node_at: dict[str, Node] = {}  # by host id
        self.aggregates: dict[str, Json] = {}
        self.oldest_compute = 0
        self._down_time = datetime.timedelta(seconds=conf.service_down_time)
        self._up: set[str] = set()
        self._claimed_at: dict[str, float] = {}
        self._full_at = float("-inf")

    def refresh(self, full: bool = False) -> None:
        asked_at = time.monotonic()
        with self._refreshing:
            if full and self._full_at > asked_at:
                return  # another thread has just done it
            if full := full or asked_at - self._full_at > _FULL_READ_SECONDS:
                began = time.monotonic()
                self._read_cells()
                self.read_aggregates()
                self._full_at = began
            for cell in list(self.cells.values()):
                if cell.failed_at is None or asked_at - cell.failed_at > _CELL_RETRY_SECONDS:
                    self._read_cell(cell, full)
            self._update_liveness()
            with self.lock:
                for uuid, at in list(self._claimed_at.items()):
                    if asked_at - at > _CLAIM_SECONDS:
                        self.release(uuid)

    def read_aggregates(self) -> None:
        with self._reading_aggregates:  # or an older reading could replace a newer one
            found = self.api.aggregates()
            with self.lock:
                for uuid in self.aggregates.keys() | found.keys():
                    if (old := self.aggregates.get(uuid)) != (new := found.get(uuid)):
                        self.cluster.set_aggregate(_aggregate(uuid, old), _aggregate(uuid, new))
                self.aggregates = found

    def is_up_now(self, node: Node, host: str) -> bool:
        """Says whether the host's service is up, by asking its cell and not the cache."""
        try:
            return bool(self._up_among(self.cells[node.cell].database.services(host=host)))
        except (CloudUnreachable, KeyError):
            return False

    def locate(self, uuids: Collection[str]) -> dict[str, str]:
        """Returns the host of each instance that has one. A cell that is down is skipped."""
        found: dict[str, str] = {}
        for cell in list(self.cells.values()) if uuids else ():
            if cell.failed_at is None:
                with contextlib.suppress(CloudUnreachable):
                    found |= {row.uuid: row.host for row in cell.database.instances(uuids)}
        return found

    @contextlib.contextmanager
    def with_locations(self, locations: Mapping[str, str]) -> Iterator[Cluster]:
        """Holds the lock, and lets the filters see where some instances run."""
        with self.lock:
            # An instance with a claim is known already, and listing it would change the usage.
            listed = [
                (uuid, row)
                for uuid, host in locations.items()
                if self.reserved_host(uuid) != host
                for row in self.cluster.by_host[host][:1]
            ]
            for uuid, row in listed:
                self.cluster.listing.add([uuid], row)
            try:
                yield self.cluster
            finally:
                for uuid, row in listed:
                    self.cluster.listing.remove([uuid], row)

    def reserve(self, claim: Instance) -> None:
        """Counts an instance that is being built, until its host's own record includes it."""
        with self.lock:
            self.cluster.set_instance(self.cluster.instances.get(claim.id), claim)
            self._claimed_at[claim.id] = time.monotonic()

    def reserved_host(self, uuid: str) -> str | None:
        claim = self.cluster.instances.get(uuid)
        return claim.host if claim else None

    def is_in_flight(self, uuid: str) -> bool:
        """Says whether a reservation is so new that its claim may not be in Placement yet."""
        return time.monotonic() - self._claimed_at.get(uuid, 0.0) < _IN_FLIGHT_SECONDS

    def release(self, uuid: str) -> None:
        with self.lock:
            if self._claimed_at.pop(uuid, None) is not None:
                self.cluster.set_instance(self.cluster.instances[uuid], None)

    def _read_cells(self) -> None:
        cells = {}
        for mapping in self.api.cells():
            cell = self.cells.get(uuid := mapping.uuid)
            if cell is None or cell.mapping.url != mapping.url:
                database = CellDatabase(f"the cell {uuid}", mapping.url)
                cell = Cell(mapping, database, rows=cell.rows if cell else set())
            cell.mapping, cells[uuid] = mapping, cell
        with self.lock:
            for node in [node for node in self.nodes.values() if node.cell not in cells]:
                self._drop(node.uuid)
            self.cells = cells

    def _read_cell(self, cell: Cell, full: bool) -> None:
        began = _now()
        since = None if full or cell.read_at is None else cell.read_at - _OVERLAP
        try:
            nodes, services = cell.database.nodes(since), cell.database.services(since)
            self._store(cell, nodes, services, is_all=since is None)
            if since and cell.database.node_count() != len(cell.rows):
                self._read_cell(cell, full=True)
                return
            cell.read_at, cell.failed_at = began, None
        except CloudUnreachable as error:
            LOG.warning("Skipping a cell: %s", error)
            cell.read_at, cell.failed_at = None, time.monotonic()

    def _store(
        self, cell: Cell, nodes: Collection[Any], services: Collection[Any], is_all: bool
    ) -> None:
        deleted = {row.uuid for row in nodes if row.deleted}
        gone = cell.rows - {row.uuid for row in nodes} if is_all else deleted
        with self.lock:
            for uuid in gone:
                self._drop(uuid)
            cell.rows -= gone
        for row in (row for row in nodes if not row.deleted):
            cell.rows.add(row.uuid)
            known, digest = self.nodes.get(row.uuid), hash(tuple(row))
            if not (known and known.digest == digest):
                self._put(cell, row, digest)
        newest = ({} if is_all else cell.services) | {row.host: row for row in services}
        cell.services = {host: row for host, row in newest.items() if not row.deleted}

    def _put(self, cell: Cell, row: Any, digest: int) -> None:
        try:
            host = host_of(row)
        except (InvalidRequest, ValueError, TypeError) as error:
            LOG.warning("Skipping the compute node %s: %s", row.uuid, error)
            return
        with self.lock:
            if (old := self.nodes.get(row.uuid)) and old.host_id != host.id:
                self._drop(row.uuid)
            if (rival := self.node_at.get(host.id)) and rival.uuid != row.uuid:
                self._drop(rival.uuid)
            node = Node(row.uuid, cell.mapping.uuid, host.id, digest)
            self.nodes[row.uuid] = self.node_at[host.id] = node
            table = self.cluster.table
            place = table.row_of.get(host.id)
            if host.host not in self._up:
                self.cluster.set_closed(host.host, True)
            self.cluster.set_host(None if place is None else table.host(place), host)

    def _drop(self, uuid: str) -> None:
        if node := self.nodes.pop(uuid, None):
            table = self.cluster.table
            self.cluster.set_host(table.host(table.row_of[node.host_id]), None)
            del self.node_at[node.host_id]

    def _update_liveness(self) -> None:
        services = [row for cell in self.cells.values() for row in cell.services.values()]
        up = self._up_among(services)
        with self.lock:
            for host in up ^ self._up:
                self.cluster.set_closed(host, host not in up)
            self._up = up
            versions = (row.version or 0 for row in services if not row.forced_down)
            self.oldest_compute = min(versions, default=0)

    def _up_among(self, services: Collection[Any]) -> set[str]:
        earliest, latest = _now() - self._down_time, _now() + self._down_time
        return {
            row.host
            for row in services
            if earliest <= row.seen_at <= latest and not (row.disabled or row.forced_down)
        }


def _aggregate(uuid: str, fields: Json | None) -> Aggregate | None:
    # Named by uuid, since two aggregates can swap their names between two reads.
    return parse(fields | {"name": uuid}, Aggregate) if fields else None


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
