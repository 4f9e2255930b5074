"""Invariants of hosts, claims and server groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.records import Claim
from moorage.service.cloud import Cloud

# A claim's field, the host's total and its ratio.
_RESOURCES = (
    ("vcpus", "vcpus", "cpu_allocation_ratio"),
    ("memory_mb", "memory_mb", "ram_allocation_ratio"),
    ("disk_gb", "local_gb", "disk_allocation_ratio"),
)


def _claims_by_host(cloud: Cloud) -> dict[str, list[Claim]]:
    claims = defaultdict(list)
    for claim in cloud.placement.claims.all():
        claims[claim.host_id].append(claim)
    return claims


def use(cloud: Cloud) -> Iterator[str]:
    """What decisions read equals each report plus the claims that it does not list."""
    room, claims = cloud.placement, _claims_by_host(cloud)
    for host_id in claims.keys() - room.hosts.by_id.keys():
        yield f"{claims[host_id][0].id} is claimed on {claims[host_id][0].host}, which is no host"
    for host in room.hosts.all():
        extra = [claim for claim in claims.get(host.id, ()) if claim.id not in host.instances]
        numbers = room.cluster.numbers(room.cluster.table.row_of[host.id])
        seen = numbers.vcpus_used, host.memory_mb - numbers.free_ram_mb, numbers.disk_mb_used / 1024
        for (field, total, _), value in zip(_RESOURCES, seen, strict=True):
            due = getattr(host, f"{total}_used") + sum(getattr(claim, field) for claim in extra)
            if value != due:
                yield f"{host.host} counts {value:g} {field}, but its report and claims make {due}"


def capacity(cloud: Cloud) -> Iterator[str]:
    """The claims that were not forced fit, by themselves, under each limit that is enforced."""
    room = cloud.placement
    enforced = {
        f.ratio_name for f in room.scheduler.policy.filters if isinstance(f, ResourceFilter)
    }
    for host_id, claims in _claims_by_host(cloud).items():
        if host := room.hosts.get(host_id):
            limits = room.scheduler.limits(room.cluster, host_id)
            for (field, total, ratio), limit in zip(
                _RESOURCES, ("vcpu", "memory_mb", "disk_gb"), strict=True
            ):
                claimed = sum(getattr(claim, field) for claim in claims if not claim.forced)
                if ratio in enforced and getattr(host, total) and claimed > limits[limit]:
                    yield f"{host.host} has {claimed} {field} claimed of {limits[limit]:g}"


def groups(cloud: Cloud) -> Iterator[str]:
    """The members that moorage has placed, without being forced, keep their group's policy."""
    placed: dict[str, Counter[str]] = defaultdict(Counter)
    for claim in cloud.placement.claims.all():
        if claim.group and not claim.forced:
            placed[claim.group][claim.host] += 1
    for group in cloud.placement.groups.all():
        if breach := group.breach(placed[group.id]):
            yield breach
