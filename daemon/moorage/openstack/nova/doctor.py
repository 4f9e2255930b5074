"""Reads a Nova cloud without serving it, for `moorage doctor` and `inventory export`."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.mode import Finding
from moorage.openstack.nova import releases, settings, workloads
from moorage.openstack.nova.host_state import Cell, HostState
from moorage.openstack.nova.moves import doctor as moves_doctor
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.scheduler import TOPIC, NovaScheduler
from moorage.openstack.nova.segments import Segments
from moorage.openstack.nova.upkeep import why_undiscovered
from moorage_rpc.exceptions import CloudUnreachable, InvalidConfiguration, MoorageError
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS

_DROPPED_FILTERS = {
    *("RetryFilter", "AvailabilityZoneFilter", "RamFilter", "CoreFilter", "DiskFilter"),
    *("AggregateRamFilter", "AggregateCoreFilter", "AggregateDiskFilter"),
}


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    yield from (("configuration", "note", each) for each in settings.ignored(conf))
    try:
        scheduler = NovaScheduler(conf)
    except MoorageError as error:
        yield "configuration", "unsupported", str(error)
        return
    yield from _filters(scheduler)
    if reason := why_undiscovered(conf):
        yield "discovery", "unsupported", reason
    yield from _queue(conf)
    if conf.nova_moves.enabled:
        yield from _guarded("Nova's API", moves_doctor.examine(conf))
    api, placement = scheduler.state.api, scheduler.api()
    about_placement = list(_guarded("Placement", _placement(placement)))
    yield from about_placement
    if scheduler.segments:
        yield from _guarded("Neutron", _neutron(scheduler.segments))
    yield from _guarded("databases", _cells(scheduler.state))
    if not scheduler.state.api_source.problem:
        is_answering = about_placement[0][1] == "ok"
        names = [each.name for each in scheduler.filters]
        about_flavors = workloads.flavors(api, placement if is_answering else None, names)
        yield from _guarded("flavors", about_flavors)
        yield from _guarded("servers", workloads.servers(api))


def _guarded(subject: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    """Makes a check's error its last finding."""
    try:
        yield from findings
    except InvalidConfiguration as error:
        yield subject, "unsupported", str(error)
    except MoorageError as error:
        yield subject, "unreachable", str(error)


def _filters(scheduler: NovaScheduler) -> Iterator[Finding]:
    yield "filters", "ok", ", ".join(each.name for each in scheduler.filters)
    for rule in scheduler.filters:
        if rule.name in _DROPPED_FILTERS:
            warning = f"Nova 28 and later lack {rule.name}, so their scheduler would not start"
            yield "filters", "note", warning


def _queue(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    """Looks for Nova's schedulers, since a cell's nova.conf can name a vhost that has none."""
    with (
        contextlib.suppress(InvalidConfiguration, *ERRORS),  # the broker's own row tells of these
        contextlib.closing(Broker(conf, conf.transport_url).connect()) as link,
    ):
        queue = link.find_queue(TOPIC)
        link.close_gracefully()
        if queue and queue.consumers:
            yield "schedulers", "ok", f"Consumers of the queue {TOPIC}: {queue.consumers}"
        else:
            advice = "Check that transport_url is nova-scheduler's, and not a cell's"
            yield "schedulers", "note", f"None consumes the queue {TOPIC}. {advice}"


def _placement(placement: PlacementApi) -> Iterator[Finding]:
    placement.candidates([("resources", "MEMORY_MB:1"), ("limit", "1")])
    yield "Placement", "ok", "It answers, and takes the credentials"


def _neutron(segments: Segments) -> Iterator[Finding]:
    segments.check()
    yield "Neutron", "ok", "It answers, and takes the credentials"


def _cells(state: HostState) -> Iterator[Finding]:
    state.refresh(full=True)
    for cell in sorted(state.cells.values(), key=lambda each: each.mapping.name):
        subject = f"cell {cell.mapping.name}"
        yield from _guarded(subject, _cell(subject, cell))


def _cell(subject: str, cell: Cell) -> Iterator[Finding]:
    if cell.problem:
        cell.database.node_count()  # raises `InvalidConfiguration` if the URL is to blame
        raise CloudUnreachable(cell.problem)
    yield subject, "ok", f"Compute nodes: {len(cell.rows) - len(cell.skipped)}"
    if with_cells := sum(bool(row.numa_topology) for row in cell.rows.values()):
        yield subject, "ok", f"Compute nodes with NUMA cells: {with_cells}"
    if cell.mapping.disabled:
        yield subject, "note", "It is disabled, so it takes no new servers"
    for uuid, cause in cell.skipped.items():
        name = cell.rows[uuid].hypervisor_hostname
        yield subject, "note", f"The compute node {name} is skipped: {cause}"
    if any((row.version or 0) > releases.NEWEST_SERVICE_VERSION for row in cell.services.values()):
        warning = f"It is newer than Nova {releases.NEWEST}, so its requests may be refused"
        yield subject, "note", warning
