"""Writes a Nova cloud as an inventory, for `moorage inventory export`."""

import contextlib
from collections.abc import Iterator, Sequence

from oslo_config import cfg

from moorage.openstack.nova import placement_api, settings
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.spec import NovaSpec
from moorage.openstack.nova.view import catalog, records
from moorage.openstack.nova.view.hosts import NovaHost, NovaHosts
from moorage.openstack.nova.view.servers import NovaServer, NovaServers, batches
from moorage.placement.demand import read_demand
from moorage.placement.unsupported import refuse_unsupported
from moorage.records import Json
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
    if fields["memory_mb"] and not fields["vcpus"]:
        fields |= {"vcpus": 1, "vcpus_used": 1, "cpu_allocation_ratio": 1}  # 0 would mean no limit
    is_down = host.node.forced_down or bool(host.closed and not host.node.disabled)
    # moorage's DiskFilter would obey `disk_available_least`, which Placement does not know.
    return fields | {"forced_down": is_down, "disk_available_least": None}


def _instances(servers: NovaServers) -> Iterator[Json]:
    """Describes the servers whose requests moorage can honour. Their hosts count the others too."""
    for page in batches(servers.find()):
        requests = servers.requests([server.uuid for server in page])
        for server in page:
            if spec := requests.get(server.uuid):
                with contextlib.suppress(InvalidRequest):
                    yield _instance(server, spec)


def _instance(server: NovaServer, spec: NovaSpec) -> Json:
    flavor = server.flavor
    refuse_unsupported(spec.request([server.uuid]))
    read_demand(flavor.size, flavor.extra_specs, {})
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
