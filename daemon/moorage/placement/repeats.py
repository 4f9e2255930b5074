"""Judges a request that names instances which hold a host already."""

from moorage.placement.cluster import Cluster
from moorage.placement.filters.aggregates import zones
from moorage.placement.instance import Instance
from moorage.placement.request import Request
from moorage_rpc.exceptions import ClaimConflict, MoveConflict


def holding(cluster: Cluster, request: Request, default_zone: str) -> dict[str, Instance]:
    """Returns the request's instances that keep their hosts. The others need one."""
    staying = {}
    for uuid in request.spec.instance_uuids:
        instance = cluster.instances.get(uuid)
        if instance is None or instance.state == "missing":
            continue
        if request.properties.excludes(instance.host, instance.nodename):
            if instance.move:
                raise MoveConflict(f"{uuid} is moving to {instance.move.host}; end that move first")
        elif difference := _difference(cluster, instance, request, default_zone):
            raise ClaimConflict(
                f"{uuid} holds {instance.host} with {difference}; resize, move or release it"
            )
        else:
            staying[uuid] = instance
    return staying


def _difference(cluster: Cluster, old: Instance, request: Request, default_zone: str) -> str | None:
    if old.size.amounts() != (size := request.demand.size).amounts():
        return f"{old.size.describe()}, not {size.describe()}"
    if old.size.fit or request.demand.topology:
        wanted = cluster.request_of(old).request(old.id).demand.topology
        if wanted != request.demand.topology:
            return "other NUMA cells or PCI devices"
    if zone := request.owner.availability_zone:
        kept = cluster.request_of(old)
        had = {kept.owner.availability_zone or "none"}
        if kept.is_partial:
            had = zones(cluster.metadata(cluster.nodes(old.host)[0]), default_zone)
        if zone not in had:
            return f"the zone {', '.join(sorted(had))}, not {zone}"
    if group := request.hint("group"):
        ids = [each.id for each in cluster.groups_of(old.id)]
        if group not in ids:
            return f"the server group {', '.join(ids) or 'none'}, not {group}"
    return None
