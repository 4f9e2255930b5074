"""Reads a Nova cloud without serving it, for `moorage doctor` and `inventory export`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from oslo_config import cfg

from moorage.openstack.mode import Finding
from moorage.openstack.nova.databases import NovaDatabase
from moorage.openstack.nova.host_state import HostState
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.placement.records import Host
from moorage.placement.request import Flavor, Request, RequestSpec
from moorage.placement.unsupported import refuse_unsupported
from moorage.records import Json, plain
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest, MoorageError

_NEWEST_COMPUTE = 74  # the service version of Nova 34


def export_inventory(conf: cfg.ConfigOpts) -> Json:
    state = HostState(conf)
    state.refresh(full=True)
    running, services = defaultdict(list), dict[str, Any]()
    for uuid, cell in state.cells.items():
        if cell.problem:
            raise CloudUnreachable(f"The cell {uuid} cannot be read, so hosts would be missing")
        services |= {row.host: row for row in cell.database.services()}
        for row in cell.database.instances():
            running[row.host, row.node].append(row.uuid)
    hosts = []
    for row in state.cluster.table.by_name()[1]:
        host = state.cluster.table.host(row)
        is_disabled = host.host in services and bool(services[host.host].disabled)
        is_down = not (is_disabled or state.cluster.table.up[row])
        service = {"disabled": is_disabled, "forced_down": is_down}
        fields = {
            name: value for name, value in plain(host).items() if name in Host.__struct_fields__
        }
        fields |= {
            name: max(0, fields[name]) for name in ("vcpus_used", "memory_mb_used", "local_gb_used")
        }
        hosts.append(fields | service | {"instances": running[host.host, host.nodename]})
    return {
        "hosts": hosts,
        "aggregates": list(state.api.aggregates().values()),
        "server_groups": state.api.server_groups(),
    }


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    try:
        scheduler = NovaScheduler(conf)
    except MoorageError as error:
        yield "configuration", "unsupported", str(error)
        return
    yield "filters", "ok", ", ".join(each.name for each in scheduler.filters)
    for rule in scheduler.filters:
        if getattr(rule, "does_nothing", False):
            yield "filters", "note", f"{rule.name} does nothing; a request that needs it is refused"
    if conf.scheduler.discover_hosts_in_cells_interval > 0:
        advice = "Run `nova-manage cell_v2 discover_hosts` from cron instead"
        yield "discovery", "unsupported", advice
    for subject, check in (("Placement", _placement), ("databases", _databases)):
        try:
            yield from check(scheduler)
        except MoorageError as error:
            yield subject, "unreachable", str(error)


def _placement(scheduler: NovaScheduler) -> Iterator[Finding]:
    scheduler.api().candidates([("resources", "MEMORY_MB:1"), ("limit", "1")])
    yield "Placement", "ok", "It answers, and takes the credentials"


def _databases(scheduler: NovaScheduler) -> Iterator[Finding]:
    state = scheduler.state
    state.refresh(full=True)
    for uuid, cell in state.cells.items():
        try:
            versions = [row.version for row in cell.database.services()]
        except MoorageError as error:
            yield f"cell {uuid}", "unreachable", str(error)
            continue
        yield f"cell {uuid}", "ok", f"{len(cell.rows)} compute nodes"
        if max(versions, default=0) > _NEWEST_COMPUTE:
            warning = "Newer than Nova 34: its requests may be refused by version"
            yield f"cell {uuid}", "note", warning
    yield from _flavors(state.api)


def _flavors(api: NovaDatabase) -> Iterator[Finding]:
    specs: dict[str, Json] = defaultdict(dict)
    for name, key, value in api.rows(
        "SELECT f.name, e.key, e.value FROM flavors f "
        "JOIN flavor_extra_specs e ON e.flavor_id = f.id"
    ):
        specs[name][key] = value
    for name, extra_specs in sorted(specs.items()):
        try:
            flavor = Flavor(1, 1, 1, extra_specs=extra_specs)
            refuse_unsupported(Request.of(RequestSpec(["any"], flavor)))
        except InvalidRequest as error:
            yield f"flavor {name}", "unsupported", str(error)
