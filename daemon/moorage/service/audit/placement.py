"""Invariants of hosts, claims and server groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from moorage.components import Components
from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.records import Claim
from moorage.placement.scheduler import RESOURCES


def _claims_by_host(components: Components) -> dict[str, list[Claim]]:
    claims = defaultdict(list)
    for claim in components.placement.claims.all():
        claims[claim.host_id].append(claim)
    return claims


def use(components: Components) -> Iterator[str]:
    """Checks that each host's usage equals its report plus the claims that it does not list."""
    placement, claims = components.placement, _claims_by_host(components)
    for host_id in claims.keys() - placement.hosts.by_id.keys():
        yield f"{claims[host_id][0].id} is claimed on {claims[host_id][0].host}, which is no host"
    for host in placement.hosts.all():
        extra = [claim for claim in claims.get(host.id, ()) if claim.id not in host.instances]
        numbers = placement.cluster.numbers(placement.cluster.table.row_of[host.id])
        seen = host.memory_mb - numbers.free_ram_mb, numbers.vcpus_used, numbers.disk_mb_used / 1024
        for (field, total, *_), value in zip(RESOURCES, seen, strict=True):
            due = getattr(host, f"{total}_used") + sum(getattr(claim, field) for claim in extra)
            if value != due:
                yield f"{host.host} counts {value:g} {field}, but its report and claims make {due}"


def capacity(components: Components) -> Iterator[str]:
    """Checks that a host's unforced claims alone fit under each limit that a filter enforces."""
    placement, scheduler = components.placement, components.placement.scheduler
    enforced = {f.ratio_name for f in scheduler.filters if isinstance(f, ResourceFilter)}
    for host_id, claims in _claims_by_host(components).items():
        if host := placement.hosts.get(host_id):
            limits = scheduler.limits(placement.cluster, host_id)
            for field, total, ratio, limit in RESOURCES:
                claimed = sum(getattr(claim, field) for claim in claims if not claim.forced)
                if ratio in enforced and getattr(host, total) and claimed > limits[limit]:
                    yield f"{host.host} has {claimed} {field} claimed of {limits[limit]:g}"


def groups(components: Components) -> Iterator[str]:
    """Checks that the unforced claims of each group's members obey the group's policy."""
    placed: dict[str, Counter[str]] = defaultdict(Counter)
    for claim in components.placement.claims.all():
        if claim.group and not claim.forced:
            placed[claim.group][claim.host] += 1
    for group in components.placement.groups.all():
        if breach := group.breach(placed[group.id]):
            yield breach
