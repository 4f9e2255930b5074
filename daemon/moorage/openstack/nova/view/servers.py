"""Reads Nova's servers and their requests from its databases, a page at a time."""

import datetime
import functools
import heapq
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from moorage.openstack.nova import objects
from moorage.openstack.nova.host_state import Cell, HostState
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.spec import NovaSpec, read_stored
from moorage.placement.instance import State
from moorage.placement.request import Flavor
from moorage.records import parse
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest

T = TypeVar("T")

PAGE_SIZE = 1000

_ENDED = ("confirmed", "reverted", "error", "failed", "completed", "cancelled", "done")


def _columns(table: str, names: str) -> Any:
    kinds: Any = dict.fromkeys(["created_at", "updated_at", "launched_at"], sa.DateTime)
    kinds |= {"hidden": sa.Boolean}
    return sa.table(table, *(sa.column(name, kinds.get(name)) for name in names.split())).c


_servers = _columns(
    "instances",
    "uuid display_name host node project_id availability_zone vm_state task_state "
    "vcpus memory_mb root_gb created_at launched_at hidden locked deleted",
)
_extra = _columns("instance_extra", "instance_uuid flavor")
_moves = _columns(
    "migrations", "id uuid instance_uuid status dest_compute created_at updated_at deleted"
)
_requests = _columns("request_specs", "instance_uuid spec")
_members = _columns("instance_group_member", "instance_uuid group_id")
_groups = _columns("instance_groups", "id uuid")

# A resize into another cell has a hidden copy of the server in one of the two.
_HAS_HOST = sa.and_(
    _servers.deleted == 0, _servers.host.is_not(None), _servers.hidden.is_not(sa.true())
)
# Nova leaves some migrations open for ever, so the server must be busy too.
_IS_ITS_MOVE = sa.and_(
    sa.or_(_servers.task_state.is_not(None), _servers.vm_state == "resized"),
    _moves.instance_uuid == _servers.uuid,
    _moves.deleted == 0,
    _moves.status.not_in(_ENDED),
)
_STATE = sa.case(
    (sa.exists().where(_IS_ITS_MOVE).correlate(_servers.uuid.table), "moving"),
    (_servers.vm_state == "building", "claimed"),
    else_="running",
)


class Migration(NamedTuple):
    """A move or a resize that Nova has begun, and not ended."""

    uuid: str | None
    target: str | None  # None until it has been scheduled
    began_at: float


class NovaServer(NamedTuple):
    """A server that has a host."""

    uuid: str
    name: str | None
    cell: str
    host: str
    nodename: str
    state: State
    vm_state: str | None
    since: float  # when it was launched or, until then, created
    flavor: Flavor
    project_id: str | None
    availability_zone: str | None
    group: str | None
    migration: Migration | None
    task_state: str | None
    is_locked: bool


class Totals(NamedTuple):
    """The servers of one cell."""

    by_state: Counter[State]
    oldest_move_at: float | None  # apart from resizes that wait for their owner to confirm them


class NovaServers:
    """The reader of Nova's servers. It raises `CloudUnreachable` rather than leave any out."""

    def __init__(self, state: HostState) -> None:
        self._state = state

    def find(
        self,
        *,
        host: str | None = None,
        project_id: str | None = None,
        group: str | None = None,
        state: State | None = None,
        marker: str | None = None,
        limit: int | None = None,
        cells: Sequence[Cell] = (),
    ) -> Iterator[NovaServer]:
        """Yields the servers that match, by uuid, starting after `marker`."""
        given = (_servers.host, host), (_servers.project_id, project_id), (_STATE, state)
        tests = [_HAS_HOST, *(column == value for column, value in given if value is not None)]
        if group is not None:
            tests.append(_servers.uuid.in_(self._members_of(group)))
        size = min(limit or PAGE_SIZE, PAGE_SIZE)
        of_cells = (_rows(cell, tests, marker, size) for cell in cells or self._cells(host))
        merged = heapq.merge(*of_cells, key=lambda each: each[1].uuid)
        for page in batches(itertools.islice(merged, limit)):
            yield from self._completed(page)

    def get(self, uuid: str) -> NovaServer | None:
        """Finds one server. A cell that is down matters only if no other has it."""
        cells, tests = self._cells(), [_HAS_HOST, _servers.uuid == uuid]
        for cell in sorted(cells, key=lambda cell: cell.problem is not None):
            if page := list(_rows(cell, tests, None, PAGE_SIZE)):
                return next(self._completed(page))
        return None

    def requests(self, uuids: Collection[str]) -> dict[str, NovaSpec]:
        """Returns the requests that Nova keeps for a page of servers, if they can be read."""
        found = {uuid: read_stored(text) for uuid, text in self.stored_requests(uuids).items()}
        return {uuid: spec for uuid, spec in found.items() if spec}

    def stored_requests(self, uuids: Collection[str]) -> dict[str, str]:
        query = sa.select(*_requests).where(_requests.instance_uuid.in_(list(uuids)))
        return dict(self._state.api.rows(query))

    def has_any(self, host: str) -> bool:
        query = sa.select(_servers.uuid).where(_HAS_HOST, _servers.host == host).limit(1)
        return any(_ask(cell, query) for cell in self._cells(host))

    def moved_since(self, cell: Cell, since: datetime.datetime) -> list[str]:
        """Lists the servers that have had a migration since then, whatever its outcome."""
        is_recent = sa.or_(_moves.created_at >= since, _moves.updated_at >= since)
        return [uuid for (uuid,) in _ask(cell, sa.select(_moves.instance_uuid).where(is_recent))]

    def on_nodes(
        self, cell: Cell, nodes: Sequence[ComputeNode]
    ) -> dict[tuple[str, str], list[str]]:
        """Returns the uuids of the servers on a page of a cell's nodes, by host and node name."""
        query = sa.select(_servers.host, _servers.node, _servers.uuid).where(
            _HAS_HOST,
            _servers.host.in_({each.host for each in nodes}),
            _servers.node.in_({each.nodename for each in nodes}),
        )
        found = defaultdict[tuple[str, str], list[str]](list)
        for host, node, uuid in sorted(map(tuple, _ask(cell, query))):
            found[host, node].append(uuid)
        return found

    def hosts_of(self, uuids: Iterable[str]) -> dict[str, str]:
        """Returns the host of each of these servers that has one."""
        query = sa.select(_servers.uuid, _servers.host).where(_HAS_HOST)
        return {
            uuid: host
            for page in batches(uuids)
            for cell in self._cells()
            for uuid, host in _ask(cell, query.where(_servers.uuid.in_(page)))
        }

    def totals(self, cell: Cell) -> Totals:
        states = sa.select(_STATE.label("state")).where(_HAS_HOST).subquery()
        counts = _ask(cell, sa.select(states.c.state, sa.func.count()).group_by(states.c.state))
        by_state, began = Counter[State](dict(counts)), None
        if by_state["moving"]:
            newest = sa.select(sa.func.max(_moves.created_at)).group_by(_moves.instance_uuid)
            is_busy = _servers.task_state.is_not(None)
            rows = _ask(cell, newest.where(_HAS_HOST, _IS_ITS_MOVE, is_busy))
            began = min((_seconds(at) for (at,) in rows), default=None)
        return Totals(by_state, began)

    def _cells(self, host: str | None = None) -> list[Cell]:
        """Returns the cells that may have a host's servers."""
        if not (cells := list(self._state.cells.values())) and self._state.api_source.problem:
            raise CloudUnreachable(self._state.api_source.problem)
        return [cell for cell in cells if host in cell.services] or cells

    def _members_of(self, group: str) -> list[str]:
        is_member = _members.group_id == _groups.id, _groups.uuid == group
        rows = self._state.api.rows(sa.select(_members.instance_uuid).where(*is_member))
        return [uuid for (uuid,) in rows]

    def _completed(self, page: Sequence[tuple[Cell, Any]]) -> Iterator[NovaServer]:
        """Adds the groups and the migrations to a page of rows."""
        query = sa.select(_members.instance_uuid, _groups.uuid).where(
            _members.group_id == _groups.id,
            _members.instance_uuid.in_([row.uuid for _, row in page]),
        )
        groups = dict(self._state.api.rows(query))
        moving, migrations = defaultdict[Cell, list[str]](list), dict[str, Migration]()
        for cell, row in page:
            if row.state == "moving":
                moving[cell].append(row.uuid)
        for cell, uuids in moving.items():
            migrations |= _migrations(cell, uuids)
        for cell, row in page:
            size = row.vcpus or 0, row.memory_mb or 0, row.root_gb or 0
            yield NovaServer(
                *(row.uuid, row.display_name, cell.mapping.name, row.host, row.node or row.host),
                state=row.state,
                vm_state=row.vm_state,
                since=_seconds(row.launched_at or row.created_at),
                flavor=_flavor(row.flavor) or Flavor(*size),
                project_id=row.project_id,
                availability_zone=row.availability_zone,
                group=groups.get(row.uuid),
                migration=migrations.get(row.uuid),
                task_state=row.task_state,
                is_locked=bool(row.locked),
            )


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """Splits items into lists that are short enough for one query."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, PAGE_SIZE)):
        yield batch


def _ask(cell: Cell, query: Any) -> Sequence[Any]:
    if problem := cell.problem:  # asking would take as long as the database's timeout
        raise CloudUnreachable(problem)
    return cell.database.rows(query)


def _rows(
    cell: Cell, tests: Sequence[Any], marker: str | None, size: int
) -> Iterator[tuple[Cell, Any]]:
    """Yields a cell's matching rows by uuid, and fetches `size` at a time."""
    flavor = sa.select(_extra.flavor).where(_extra.instance_uuid == _servers.uuid).limit(1)
    query = sa.select(*_servers, _STATE.label("state"), flavor.scalar_subquery().label("flavor"))
    query = query.where(*tests).order_by(_servers.uuid).limit(size)
    while True:
        rows = _ask(cell, query.where(_servers.uuid > marker) if marker else query)
        yield from ((cell, row) for row in rows)
        if len(rows) < size:
            return
        marker = rows[-1].uuid


def _migrations(cell: Cell, uuids: Sequence[str]) -> dict[str, Migration]:
    """Returns each server's newest open migration."""
    query = sa.select(*_moves).where(_IS_ITS_MOVE, _servers.uuid.in_(uuids)).order_by(_moves.id)
    return {
        row.instance_uuid: Migration(row.uuid, row.dest_compute, _seconds(row.created_at))
        for row in _ask(cell, query)
    }


@functools.lru_cache(maxsize=1024)
def _flavor(text: str | None) -> Flavor | None:
    """Reads a server's copy of its flavor, which stays when the flavor is changed or deleted."""
    try:
        return parse(objects.unwrapped(json.loads(text or "")["cur"]), Flavor)
    except (InvalidRequest, ValueError, TypeError, LookupError):
        return None


def _seconds(moment: datetime.datetime | None) -> float:
    return moment.replace(tzinfo=datetime.UTC).timestamp() if moment else 0.0
