"""Writes a Nova cloud as an inventory, for `moorage inventory export`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from oslo_config import cfg

from moorage.openstack.nova import placement_api, settings
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.spec import NovaSpec
from moorage.openstack.nova.view import catalog, records
from moorage.openstack.nova.view.hosts import NovaHost, NovaHosts
from moorage.openstack.nova.view.servers import NovaServer, NovaServers, batches
from moorage.placement.demand import read_demand
from moorage.placement.request import Flavor
from moorage.placement.topology.cpus import cpu_text
from moorage.placement.topology.records import Cell, Pages
from moorage.records import Json, plain
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest


def export_inventory(conf: cfg.ConfigOpts) -> Json:
    conf = settings.as_nova_reads(conf)
    caches = Caches(conf, placement_api.PlacementApi(placement_api.connect(conf)))
    state, servers = caches.hosts, NovaServers(caches.hosts)
    state.refresh(full=True)
    caches.providers.refresh(full=True)
    found = NovaHosts(caches, conf.default_availability_zone).after()
    for cell in state.cells.values():
        if cell.problem:
            raise CloudUnreachable(f"{cell.problem}. Its hosts would be missing")
    hosts = [_host(*each) for each in records.with_servers(found, servers)]
    nodes = {(host["host"], host["hypervisor_hostname"]) for host in hosts}
    return {
        "hosts": hosts,
        "aggregates": list(state.api.aggregates().values()),
        "server_groups": catalog.server_groups(state.api, servers),
        "instances": [e for e in _instances(servers) if (e["host"], e["nodename"]) in nodes],
    }


def _host(host: NovaHost, servers: Sequence[str]) -> Json:
    fields = host.record(servers)
    fields |= {n: max(0, fields[n]) for n in ("vcpus_used", "memory_mb_used", "local_gb_used")}
    fields["numa"] = plain(cells := list(map(_cell, host.topology.cells)))
    if fields["memory_mb"] and not (fields["vcpus"] or any(cell.dedicated for cell in cells)):
        fields |= {"vcpus": 1, "vcpus_used": 1, "cpu_allocation_ratio": 1}  # 0 would mean no limit
    is_down = host.node.forced_down or bool(host.closed and not host.node.disabled)
    # moorage's DiskFilter would obey `disk_available_least`, which Placement does not know.
    return fields | {"forced_down": is_down, "disk_available_least": None}


def _cell(cell: Cell) -> Cell:
    """Fits the cell of an older host to an inventory, where each CPU is shared or dedicated."""
    if cell.shared & cell.dedicated:
        cell = replace(
            cell, cpus=cpu_text(cell.shared - cell.pinned), dedicated_cpus=cell.pinned_cpus
        )
    if cell.pages:
        return cell
    return replace(cell, pages=(Pages(4, cell.memory_mb * 256, cell.memory_usage * 256),))


def _instances(servers: NovaServers) -> Iterator[Json]:
    """Describes the servers whose flavors say what they need. Their hosts count the others too."""
    for page in batches(servers.find()):
        requests = servers.requests([server.uuid for server in page])
        for server in page:
            if (spec := requests.get(server.uuid)) and _flavor_says_all(server.flavor, spec):
                yield _instance(server, spec)


def _flavor_says_all(flavor: Flavor, spec: NovaSpec) -> bool:
    """Says whether the flavor is valid, and neither the image nor a port adds to its topology."""
    try:
        alone = read_demand(flavor.size, flavor.extra_specs, {})
        image = spec.request([spec.instance_uuid]).image.properties
        with_image = read_demand(flavor.size, flavor.extra_specs, image)
    except InvalidRequest:
        return False
    has_ports = any(each.alias_name is None for each in spec.device_requests)
    return alone.topology == with_image.topology and not has_ports


def _instance(server: NovaServer, spec: NovaSpec) -> Json:
    flavor = server.flavor
    return {
        "uuid": server.uuid,
        "host": server.host,
        "nodename": server.nodename,
        "vcpus": flavor.vcpus,
        "memory_mb": flavor.memory_mb,
        "root_gb": flavor.ephemeral_gb if spec.is_bfv else flavor.disk_gb,
        "availability_zone": spec.availability_zone,
        "project_id": server.project_id,
        "extra_specs": flavor.extra_specs,
    }
