"""Describes Nova's hosts and servers as the RPC methods give them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from moorage.openstack.nova.host_state import Cell
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.spec import NovaSpec
from moorage.openstack.nova.view.hosts import NovaHost
from moorage.openstack.nova.view.servers import NovaServer, NovaServers, batches
from moorage.placement.demand import read_demand
from moorage.placement.size import Size
from moorage.records import Json, plain
from moorage_rpc.exceptions import InvalidRequest


def with_servers(
    hosts: Iterable[NovaHost], servers: NovaServers
) -> Iterator[tuple[NovaHost, list[str]]]:
    """Pairs each node with its servers' uuids. One whose cell is known to be down has none."""
    for page in batches(hosts):
        by_cell = defaultdict[Cell, list[ComputeNode]](list)
        for host in page:
            if not host.cell.problem:
                by_cell[host.cell].append(host.node)
        found = {cell: servers.on_nodes(cell, nodes) for cell, nodes in by_cell.items()}
        for host in page:
            yield host, found.get(host.cell, {}).get((host.node.host, host.node.nodename), [])


def instance(server: NovaServer) -> Json:
    flavor, move = server.flavor, server.migration
    size = Size(flavor.vcpus, flavor.memory_mb, flavor.root_gb)
    with contextlib.suppress(InvalidRequest):  # Nova ignores an extra spec that it cannot read
        size = read_demand(size, flavor.extra_specs, {}).size
    return {
        "uuid": server.uuid,
        "host": server.host,
        "nodename": server.nodename,
        "state": server.state,
        "since": move.began_at if move else server.since,
        "vcpus": size.all_vcpus,
        "memory_mb": size.memory_mb,
        "root_gb": size.disk_gb,
        "resources": size.further,
        "availability_zone": server.availability_zone,
        "project_id": server.project_id,
        "group": server.group,
        "target": move and move.target,
        "move_id": move and move.uuid,
        "server": None,
        "name": server.name,
        "vm_state": server.vm_state,
        "cell": server.cell,
    }


def request(spec: NovaSpec) -> Json:
    return {
        "flavor": plain(spec.flavor),
        "image": spec.image and {"id": spec.image.id, "properties": spec.image.properties},
        "project_id": spec.project_id,
        "user_id": spec.user_id,
        "availability_zone": spec.availability_zone,
        "scheduler_hints": spec.scheduler_hints or {},
        "filter_class_names": None,
        "movable": True,
        "pci_requests": [plain(each) for each in spec.device_requests if not each.alias_name],
        "network_metadata": plain(spec.network_metadata),
    }
