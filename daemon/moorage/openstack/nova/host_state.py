"""A cache of Nova's hosts in the form that decisions read, refreshed by what has changed."""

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
from moorage.placement.records import Aggregate, Claim
from moorage.records import Json, parse
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest

LOG = log.getLogger(__name__)

_FULL_SECONDS = 60.0  # rows carry their writers' clocks, so a change can be missed until then
_OVERLAP = datetime.timedelta(seconds=3)
_CLAIM_SECONDS = 120.0
_IN_FLIGHT_SECONDS = 2.0
_CELL_RETRY_SECONDS = 10.0


class Node(NamedTuple):
    uuid: str  # also that of its root provider
    cell: str
    host_id: str
    digest: int


@dataclasses.dataclass
class Cell:
    mapping: CellMapping
    database: CellDatabase
    read_at: datetime.datetime | None = None
    failed_at: float | None = None
    rows: set[str] = dataclasses.field(default_factory=set)
    services: dict[str, Any] = dataclasses.field(default_factory=dict)


class HostState:
    """Hold `lock` to read or change `cluster`. No I/O is done under it."""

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
            if full := full or asked_at - self._full_at > _FULL_SECONDS:
                began = time.monotonic()
                self._read_cells()
                self.read_aggregates()
                self._full_at = began
            for cell in list(self.cells.values()):
                if cell.failed_at is None or asked_at - cell.failed_at > _CELL_RETRY_SECONDS:
                    self._read_cell(cell, full)
            self._judge_services()
            with self.lock:
                for uuid, at in list(self._claimed_at.items()):
                    if asked_at - at > _CLAIM_SECONDS:
                        self.release(uuid)

    def read_aggregates(self) -> None:
        with self._reading_aggregates:  # or an older reading could replace a newer one
            self._store_aggregates(self.api.aggregates())

    def _store_aggregates(self, found: dict[str, Json]) -> None:
        with self.lock:
            for uuid in self.aggregates.keys() | found.keys():
                if (old := self.aggregates.get(uuid)) != (new := found.get(uuid)):
                    # By uuid, since two can swap their names between two reads.
                    records = (
                        parse(each | {"name": uuid}, Aggregate) if each else None
                        for each in (old, new)
                    )
                    self.cluster.set_aggregate(*records)
            self.aggregates = found

    def is_up_now(self, node: Node, host: str) -> bool:
        """Asks the cell, not the cache."""
        try:
            return bool(self._up_among(self.cells[node.cell].database.services(host=host)))
        except (CloudUnreachable, KeyError):
            return False

    def locate(self, uuids: Collection[str]) -> dict[str, str]:
        """The hosts of those instances that have one. A cell that is down is skipped."""
        found: dict[str, str] = {}
        for cell in list(self.cells.values()) if uuids else ():
            if cell.failed_at is None:
                with contextlib.suppress(CloudUnreachable):
                    found |= {row.uuid: row.host for row in cell.database.instances(uuids)}
        return found

    @contextlib.contextmanager
    def knowing(self, locations: Mapping[str, str]) -> Iterator[Cluster]:
        """Holds the lock, and lets the filters see where some instances run."""
        with self.lock:
            # Where one has a claim it is known by that, and listing it would change the counts.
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

    def reserve(self, claim: Claim) -> None:
        """Counts an instance that is on its way, until its host's own record does."""
        with self.lock:
            self.cluster.set_claim(self.cluster.claims.get(claim.id), claim)
            self._claimed_at[claim.id] = time.monotonic()

    def reserved_host(self, uuid: str) -> str | None:
        claim = self.cluster.claims.get(uuid)
        return claim.host if claim else None

    def is_fresh(self, uuid: str) -> bool:
        """Whether it was reserved so lately that its claim may not have reached Placement."""
        return time.monotonic() - self._claimed_at.get(uuid, 0.0) < _IN_FLIGHT_SECONDS

    def release(self, uuid: str) -> None:
        with self.lock:
            if self._claimed_at.pop(uuid, None) is not None:
                self.cluster.set_claim(self.cluster.claims[uuid], None)

    def _read_cells(self) -> None:
        mappings = {mapping.uuid: mapping for mapping in self.api.cells()}
        cells = {}
        for uuid, mapping in mappings.items():
            cell = self.cells.get(uuid)
            if cell is None or cell.mapping.url != mapping.url:
                cell = Cell(
                    mapping,
                    CellDatabase(f"the cell {uuid}", mapping.url),
                    rows=cell.rows if cell else set(),
                )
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
        gone = (
            cell.rows - {row.uuid for row in nodes}
            if is_all
            else {r.uuid for r in nodes if r.deleted}
        )
        with self.lock:
            for uuid in gone:
                self._drop(uuid)
            cell.rows -= gone
        for row in (row for row in nodes if not row.deleted):
            cell.rows.add(row.uuid)
            known, digest = self.nodes.get(row.uuid), hash(tuple(row))
            if not (known and known.digest == digest):
                self._put(cell, row, digest)
        kept = {} if is_all else cell.services
        cell.services = {
            h: row for h, row in (kept | {r.host: r for r in services}).items() if not row.deleted
        }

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
            self.nodes[row.uuid] = self.node_at[host.id] = Node(
                row.uuid, cell.mapping.uuid, host.id, digest
            )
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

    def _judge_services(self) -> None:
        services = [row for cell in self.cells.values() for row in cell.services.values()]
        up = self._up_among(services)
        with self.lock:
            for host in up ^ self._up:
                self.cluster.set_closed(host, host not in up)
            self._up = up
            self.oldest_compute = min(
                (row.version or 0 for row in services if not row.forced_down), default=0
            )

    def _up_among(self, services: Collection[Any]) -> set[str]:
        earliest, latest = _now() - self._down_time, _now() + self._down_time
        return {
            row.host
            for row in services
            if earliest <= row.seen_at <= latest and not (row.disabled or row.forced_down)
        }


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC).replace(tzinfo=None)
