"""Reads Nova's API and cell databases. Only `upkeep.py` writes to them."""

import contextlib
import datetime
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import sqlalchemy as sa
from oslo_config import cfg

from moorage.openstack.nova import releases
from moorage.openstack.nova.engines import create_engine
from moorage.placement.request import Flavor
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable, InvalidConfiguration

_CELL_ZERO = "00000000-0000-0000-0000-000000000000"
_BRACE_IN_PASSWORD = re.compile(r"[^{@]+://[^{:@]*:(?!\{password\}@)[^@]*@[^{]*")
_PAGE = 1000  # rows
NODE_FIELDS = (
    *("host", "hypervisor_hostname", "vcpus", "vcpus_used", "memory_mb", "local_gb", "host_ip"),
    *("disk_available_least", "hypervisor_type", "hypervisor_version", "cpu_info"),
    *("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio"),
)


def table(name: str, *columns: str) -> Any:
    times = ("created_at", "updated_at", "deleted_at", "last_seen_up")
    return sa.table(name, *(sa.column(c, sa.DateTime if c in times else None) for c in columns))


_COMMON = ("id", "deleted", "created_at", "updated_at", "deleted_at")
_NODES = table(
    "compute_nodes",
    *(*_COMMON, *NODE_FIELDS, "uuid", "free_ram_mb", "free_disk_gb"),
    *("supported_instances", "stats", "metrics", "pci_stats", "numa_topology"),
)
_SERVICES = table(
    "services",
    *_COMMON,
    "host",
    "binary",
    "disabled",
    "forced_down",
    "last_seen_up",
    "version",
    "disabled_reason",
)
_AGGREGATE_METADATA = table("aggregate_metadata", "aggregate_id", "key", "value")
_INSTANCES = table("instances", "uuid", "host", "node", "deleted")
_PROGRESS = table(
    "instances", "uuid", "node", "deleted", "hidden", "vm_state", "task_state", "updated_at"
)
_MIGRATIONS = table("migrations", "instance_uuid", "status")
_SYSTEM_METADATA = table("instance_system_metadata", "instance_uuid", "key", "value", "deleted")


class NovaDatabase:
    """A connection to one of Nova's databases."""

    def __init__(self, name: str, url: str, options: Any) -> None:
        self.name, self._engine = name, create_engine(name, url, options)

    @property
    def ignores_case(self) -> bool:
        """Whether it compares names without regard to case, as Nova's MariaDB tables do."""
        return self._engine.dialect.name in ("mysql", "mariadb")

    def rows(self, query: Any) -> Sequence[Any]:
        try:
            with self._engine.connect() as connection:
                return connection.execute(sa.text(query) if isinstance(query, str) else query).all()
        except sa.exc.DBAPIError as error:
            cause = str(error.orig)
        except sa.exc.TimeoutError:
            cause = "all connections to it are busy"
        raise CloudUnreachable(f"The database of {self.name} cannot be read: {cause}")

    def has_column(self, table: str, name: str) -> bool:
        return any(each["name"] == name for each in sa.inspect(self._engine).get_columns(table))

    def write(self, statement: Any) -> int:
        """Returns how many rows changed: none, if another writer has made the same row first."""
        try:
            with self._engine.connect() as connection:
                return int(connection.execute(statement).rowcount)
        except sa.exc.IntegrityError:
            return 0
        except sa.exc.DBAPIError as error:
            message = f"The database of {self.name} cannot be written: {error.orig}"
            raise CloudUnreachable(message) from None


class CellMapping(NamedTuple):
    """A cell, as Nova's API database lists it."""

    uuid: str
    name: str
    url: str
    disabled: bool


class ApiDatabase(NovaDatabase):
    """Reads cells, aggregates and server groups from Nova's API database."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if not conf.api_database.connection:
            raise InvalidConfiguration(
                "[api_database] connection is not set; pass Nova's nova.conf"
            )
        super().__init__("Nova's API", conf.api_database.connection, conf.api_database)
        self._for_cells = conf.database

    def cells(self, with_cell_zero: bool = False) -> list[CellMapping]:
        rows = self.rows("SELECT uuid, name, database_connection, disabled FROM cell_mappings")
        return [
            CellMapping(uuid, name or uuid, url, bool(disabled))
            for uuid, name, url, disabled in rows
            if with_cell_zero or uuid != _CELL_ZERO
        ]

    def open_cell(self, cell: CellMapping) -> "CellDatabase":
        """Prepares a cell's database. Its URL may be a template over [database] connection."""
        url = _fill_template(cell.url, self._for_cells.connection) if "{" in cell.url else cell.url
        return CellDatabase(f"the cell {cell.name}", url, self._for_cells)

    def aggregates(self) -> dict[str, Json]:
        """Returns each aggregate's `{name, hosts, metadata}`, by uuid."""
        hosts, metadata = defaultdict(list), defaultdict[int, dict[str, str]](dict)
        members = self.rows("SELECT aggregate_id, host FROM aggregate_hosts ORDER BY host")
        for number, host in members:
            hosts[number].append(host)
        for number, key, value in self.rows(sa.select(_AGGREGATE_METADATA)):
            metadata[number][key] = value or ""
        return {
            uuid: {"name": name, "hosts": hosts[number], "metadata": metadata[number]}
            for number, uuid, name in self.rows("SELECT id, uuid, name FROM aggregates")
        }

    def release(self, cells: Sequence["CellDatabase"], so_far: int) -> int:
        """Returns the release of the conductors, which are upgraded with the scheduler."""
        if not (version := max((cell.newest_service_version() for cell in cells), default=0)):
            return releases.NEWEST
        release = releases.of_service_version(version)
        if release == 27 and any(cell.has_column("instances", "compute_id") for cell in cells):
            return 28
        if release != 29:
            return release
        try:
            return 30 if self._image_properties_version() >= releases.IMAGE_PROPERTIES_OF_30 else 29
        except CloudUnreachable:
            return 30 if so_far == 30 else 29

    def _image_properties_version(self) -> tuple[int, ...]:
        """Returns the version of `ImageMetaProps` with which Nova's API stored its last boots."""
        versions: list[tuple[int, ...]] = [()]
        for (text,) in self.rows("SELECT spec FROM request_specs ORDER BY id DESC LIMIT 5"):
            with contextlib.suppress(ValueError, LookupError, TypeError):  # it has no image
                image = json.loads(text)["nova_object.data"]["image"]["nova_object.data"]
                version = image["properties"]["nova_object.version"]
                versions.append(tuple(map(int, version.split("."))))
        return max(versions)

    def flavors_with_extra_specs(self) -> list[Flavor]:
        """Returns them by name, without their disks."""
        found = defaultdict[tuple[str, int, int], Json](dict)
        for name, vcpus, memory_mb, key, value in self.rows(
            "SELECT f.name, f.vcpus, f.memory_mb, e.key, e.value FROM flavors f "
            "JOIN flavor_extra_specs e ON e.flavor_id = f.id"
        ):
            found[name, vcpus, memory_mb][key] = value or ""
        return [
            Flavor(vcpus, memory_mb, 0, name=name, extra_specs=specs)
            for (name, vcpus, memory_mb), specs in sorted(found.items())
        ]

    def request_specs(self) -> Iterator[tuple[str, str]]:
        """Yields the uuid and stored RequestSpec of each server that a cell has taken."""
        query = sa.text(
            "SELECT s.id, s.instance_uuid, s.spec FROM request_specs s "
            "JOIN instance_mappings m ON m.instance_uuid = s.instance_uuid "
            "JOIN cell_mappings c ON c.id = m.cell_id "
            "WHERE s.id > :after AND c.uuid != :zero AND m.queued_for_delete IS NOT TRUE "
            "ORDER BY s.id LIMIT :page"
        ).bindparams(zero=_CELL_ZERO, page=_PAGE)
        after = 0
        while rows := self.rows(query.bindparams(after=after)):
            yield from ((row.instance_uuid, row.spec) for row in rows)
            after = rows[-1].id

    def server_groups(self) -> list[Json]:
        members = defaultdict(list)
        for number, uuid in self.rows("SELECT group_id, instance_uuid FROM instance_group_member"):
            members[number].append(uuid)
        rows = self.rows(
            "SELECT g.id, g.uuid, g.name, p.policy, p.rules FROM instance_groups g "
            "JOIN instance_group_policy p ON p.group_id = g.id"
        )
        return [
            {"uuid": uuid, "name": name, "policy": policy, "rules": json.loads(rules or "{}")}
            | {"members": members[number]}
            for number, uuid, name, policy, rules in rows
        ]


class CellDatabase(NovaDatabase):
    """Reads compute nodes, services and instances from one cell's database."""

    def nodes(self, since: datetime.datetime | None, also: Collection[str] = ()) -> Sequence[Any]:
        """Returns the nodes that have changed since a time, and those with the uuids `also`."""
        wanted = _changed(_NODES, since)
        wanted = wanted | _NODES.c.uuid.in_(list(also)) if since and also else wanted
        return self.rows(sa.select(_NODES).where(wanted).order_by(_NODES.c.id))

    def node_count(self) -> int:
        return int(self.rows(sa.select(sa.func.count()).where(_NODES.c.deleted == 0))[0][0])

    def services(
        self, since: datetime.datetime | None = None, hosts: Collection[str] = ()
    ) -> Sequence[Any]:
        columns = _SERVICES.c
        query = sa.select(
            *columns["host", "deleted", "disabled", "disabled_reason", "forced_down", "version"],
            sa.func.coalesce(columns.last_seen_up, columns.created_at).label("seen_at"),
        ).where(columns.binary == "nova-compute", _changed(_SERVICES, since))
        query = query.where(_SERVICES.c.host.in_(hosts)) if hosts else query
        return self.rows(query.order_by(_SERVICES.c.id))

    def newest_service_version(self) -> int:
        columns = _SERVICES.c
        query = sa.select(sa.func.max(columns.version)).where(
            columns.deleted == 0, columns.binary.in_(["nova-conductor", "nova-compute"])
        )
        return int(self.rows(query)[0][0] or 0)

    def instances(self, uuids: Collection[str] | None = None) -> Sequence[Any]:
        """Returns the uuid, host and node of the instances that have a host."""
        columns = _INSTANCES.c
        query = sa.select(_INSTANCES).where(columns.deleted == 0, columns.host.is_not(None))
        return self.rows(query if uuids is None else query.where(columns.uuid.in_(list(uuids))))

    def progress(self, uuids: Collection[str]) -> Sequence[Any]:
        """Returns the states of some instances, deleted ones included."""
        server, move = _PROGRESS.c, _MIGRATIONS.c
        accepted = sa.exists().where(move.instance_uuid == server.uuid, move.status == "accepted")
        query = sa.select(_PROGRESS, accepted.label("has_accepted_migration"))
        # During a move between cells, the target cell has a hidden copy.
        return self.rows(query.where(server.uuid.in_(list(uuids)), server.hidden.is_not(sa.true())))

    def image_counts(self, names: Collection[str]) -> Sequence[Any]:
        """Counts the instances by host, by the name of an image property, and by its value."""
        instances, metadata = _INSTANCES.c, _SYSTEM_METADATA.c
        columns = instances.host, metadata.key, metadata.value
        query = sa.select(*columns, sa.func.count()).where(
            metadata.instance_uuid == instances.uuid,
            metadata.key.in_([f"image_{name}" for name in names]),
            metadata.deleted == 0,
            instances.deleted == 0,
        )
        rows = self.rows(query.group_by(*columns))
        return [(host, key.removeprefix("image_"), value, n) for host, key, value, n in rows]


def _changed(rows: Any, since: datetime.datetime | None) -> Any:
    """Selects the rows changed or deleted since a time or, without one, all that exist."""
    if since is None:
        return rows.c.deleted == 0
    return sa.or_(*(column >= since for column in rows.c if isinstance(column.type, sa.DateTime)))


def _fill_template(template: str, base_url: str | None) -> str:
    """Fills in a cell's URL. As in Nova, a password may have a brace that is no placeholder."""
    try:
        if not base_url:
            raise LookupError
        base = urlsplit(base_url)
        names = ("scheme", "username", "password", "hostname", "port", "query", "fragment")
        return template.format(path=base.path.lstrip("/"), **{n: getattr(base, n) for n in names})
    except (ValueError, LookupError, AttributeError):  # whose text may quote the password
        if _BRACE_IN_PASSWORD.fullmatch(template):
            return template
        raise InvalidConfiguration(
            "A cell's URL cannot be filled in from [database] connection. Set that, and "
            "percent-encode any / # ? or [ in its password"
        ) from None
