"""Describes a cluster's hosts and instances as the RPC methods give them."""

import bisect

from moorage.placement.cluster import Cluster
from moorage.placement.filters.aggregates import zones
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.scheduler import Scheduler
from moorage.records import Json, joined, plain
from moorage_rpc.exceptions import HostNotFound


def list_hosts(cluster: Cluster, limit: int | None, marker: tuple[str, str] | None) -> list[Json]:
    ids, rows = cluster.table.by_name()
    start = bisect.bisect_right(ids, joined(*marker)) if marker else 0
    return [_host(cluster, row) for row in rows[start:][:limit].tolist()]


def show_host(scheduler: Scheduler, cluster: Cluster, name: str) -> list[Json]:
    if not (nodes := cluster.nodes(name)):
        raise HostNotFound(f"No host is called {name}")
    zone = ",".join(sorted(zones(cluster.metadata(nodes[0]), scheduler.policy.default_zone)))
    aggregates = sorted(each.name for each in cluster.aggregates(nodes[0]))
    return [
        _host(cluster, cluster.table.row_of[node.id])
        | {"aggregates": aggregates, "availability_zone": zone}
        | {"limits": scheduler.limits(cluster, node.id), "closed": cluster.why_closed(node)}
        for node in nodes
    ]


def _host(cluster: Cluster, row: int) -> Json:
    host = cluster.table.host(row)
    view: Json = plain(host) | cluster.use(row)
    if (switch := cluster.switches.get(host.host)) and switch.is_disabled:
        view |= {"disabled": True, "disabled_reason": switch.reason}
    return view


def instance(cluster: Cluster, record: Instance, kept: KeptRequest, skew: float) -> Json:
    """Describes an instance. During a resize, it has its new size."""
    move, groups = record.move, cluster.groups_of(record.id)
    size, flavor = move.size if move else record.size, (move and move.flavor) or kept.flavor
    return {
        "uuid": record.id,
        "host": record.host,
        "nodename": record.nodename,
        "state": record.state,
        "since": record.since + skew,
        "vcpus": size.all_vcpus,
        "memory_mb": size.memory_mb,
        "root_gb": max(0, size.disk_gb - flavor.ephemeral_gb),
        "resources": size.further,
        "availability_zone": kept.owner.availability_zone,
        "project_id": kept.owner.project_id,
        "group": groups[0].id if groups else None,
        "target": move and move.host,
        "move_id": move and move.id,
        **size.topology_view,
    }


def request(kept: KeptRequest, group: str | None) -> Json | None:
    if kept.is_partial:
        return None
    owner = kept.owner
    return {
        "flavor": plain(kept.flavor),
        "image": plain(kept.image) if kept.image.id or kept.image.properties else None,
        "project_id": owner.project_id,
        "user_id": owner.user_id,
        "availability_zone": owner.availability_zone,
        "scheduler_hints": kept.hints | ({"group": group} if group else {}),
        "filter_class_names": kept.filter_class_names,
        "movable": owner.movable,
        "pci_requests": plain(kept.pci_requests),
        "network_metadata": plain(kept.network_metadata),
    }
