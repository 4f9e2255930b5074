"""Reads a Nova cloud without serving it, for `moorage doctor` and `inventory export`."""

from collections import defaultdict
from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.mode import Finding
from moorage.openstack.nova.databases import NovaDatabase
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.placement.request import Flavor, Request, RequestSpec
from moorage.placement.unsupported import refuse_unsupported
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

_NEWEST_COMPUTE = 74  # the service version of Nova 34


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
