"""Reports how full the cloud is, and how many more instances would fit."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from moorage.placement.cluster import Cluster
from moorage.placement.facts import Metadata
from moorage.placement.filters.aggregates import zones
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import MAX_INSTANCES, Flavor, Request, RequestSpec
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.placement.size import Size
from moorage.placement.table import Rows
from moorage.records import Json

_MAX_PER_HOST = MAX_INSTANCES  # the count for a host that nothing limits, such as a forced one


def count_capacity(scheduler: Scheduler, cluster: Cluster, request: Request) -> int:
    search = scheduler.search(cluster, request)
    if (retry := request.properties.retry) and retry.num_attempts > scheduler.policy.max_attempts:
        return 0
    rows, counts = search.candidates, _count_per_host(search)
    group = search.request.group
    is_enforced = group and any(each.enforces == group.policy for each in search.repeated)
    if not (group and is_enforced and len(rows)):
        return int(counts.sum())

    # A hard policy counts by host, which may have several nodes, or by domain.
    hosts = Hosts(cluster, rows)
    names = hosts.fact("host").map(object, str) if group.domains is None else group.domains[rows]
    if group.policy == "affinity":
        if not group.is_placed:
            counts = counts[names == names[scheduler.policy.driver.choose(search.scores)]]
        return int(counts.sum())
    _, first, host_of = np.unique(names, return_index=True, return_inverse=True)
    allowed = group.max_per_host - group.members[rows[first]]
    return int(np.minimum(np.bincount(host_of, counts), allowed).sum())


def report_capacity(
    scheduler: Scheduler, cluster: Cluster, flavors: Sequence[Flavor], hosts_lost: int
) -> list[Json]:
    """Counts what fits by flavor and zone: now, and once the zone's largest hosts are lost."""
    if not len(cluster):
        return []
    hosts, default_zone = Hosts(cluster), scheduler.policy.default_zone
    present = hosts.pick(cluster.table.present)
    zone_of = hosts.metadata.map(object, _zone, default_zone)
    report = []
    for flavor in flavors:
        search = scheduler.search(cluster, Request.of(RequestSpec(["capacity"], flavor)))
        counts = np.zeros(len(hosts))
        counts[search.candidates] = _count_per_host(search)
        for zone in sorted(set(zone_of[present])):
            inside = present & (zone_of == zone)
            lost = _largest(hosts, inside & hosts.up, hosts_lost)
            left = int(counts[inside].sum() - counts[lost].sum())
            report.append(
                {
                    "flavor": flavor.name or f"{flavor.vcpus}x{flavor.memory_mb}x{flavor.root_gb}",
                    "zone": zone,
                    "hosts": int(inside.sum()),
                    "count": int(counts[inside].sum()),
                    "count_after_loss": left,
                    "count_after_evacuation": left
                    - _load(cluster, lost, search.request.demand.size),
                }
            )
    return report


def use_by_zone(cluster: Cluster, default_zone: str) -> list[Json]:
    """Sums, for each zone, the overcommitted capacity and the usage of the hosts that are up."""
    if not len(cluster):
        return []
    hosts = Hosts(cluster)
    present, is_up = hosts.pick(cluster.table.present), hosts.pick(cluster.table.up)
    names, zone_of = hosts.metadata.groups(_zone, default_zone)
    columns = {
        "vcpus": hosts.vcpus_total * hosts.cpu_allocation_ratio,
        "vcpus_used": hosts.vcpus_used,
        "memory_mb": hosts.total_usable_ram_mb * hosts.ram_allocation_ratio,
        "memory_mb_used": hosts.total_usable_ram_mb - hosts.free_ram_mb,
        "disk_gb": hosts.total_usable_disk_gb * hosts.disk_allocation_ratio,
        "disk_gb_used": hosts.disk_mb_used / 1024,
    }
    counted = present & is_up
    sums = {
        "hosts": np.bincount(zone_of[present], minlength=len(names)),
        "hosts_up": np.bincount(zone_of[counted], minlength=len(names)),
    } | {
        key: np.bincount(zone_of[counted], column[counted], len(names)).astype(float)
        for key, column in columns.items()
    }
    classes = {
        name: [np.bincount(zone_of[counted], hosts.pick(row)[counted], len(names)) for row in rows]
        for name, rows in sorted(cluster.table.classes.items())
    }

    def resources(zone: int) -> Json:
        return {
            name: {"total": int(total[zone]), "used": int(total[zone] - free[zone])}
            for name, (total, free) in classes.items()
            if total[zone]
        }

    return [
        {"zone": names[zone], "resources": resources(zone)}
        | {key: column[zone].item() for key, column in sums.items()}
        for zone in sums["hosts"].nonzero()[0].tolist()
    ]


def _zone(metadata: Metadata, default_zone: str) -> str:
    return ",".join(sorted(zones(metadata, default_zone)))


def _largest(hosts: Hosts, among: Mask, count: int) -> Rows:
    rows = among.nonzero()[0]
    ranks = hosts.cluster.table.rank()[rows]
    order = np.lexsort((ranks, -hosts.vcpus_total[rows], -hosts.total_usable_ram_mb[rows]))
    return rows[order[:count]]


def _load(cluster: Cluster, rows: Rows, size: Size) -> int:
    """Expresses the hosts' usage in instances of the size, by the class that gives most."""
    used = sum((Counter(cluster.used(row).amounts()) for row in rows.tolist()), Counter[str]())
    # Plain instances would go to other hosts first, so only the further classes count for these.
    amounts = size.resources or size.amounts().items()
    return max((math.ceil(used[name] / n) for name, n in amounts if n), default=0)


def _count_per_host(search: Search) -> Floats:
    """Counts the instances that each candidate would take, if it were the only one."""
    rows = search.candidates
    rules = [each for each in search.repeated if not each.enforces]

    def passes(filters: Sequence[Filter], which: Rows, placed: Floats) -> Mask:
        hosts = Hosts(search.cluster, rows[which], (placed, search.request.demand.size))
        mask = np.ones(len(which), bool)
        for each in filters:
            if (verdict := each(hosts, search.request)) is not None:
                mask &= verdict
        return mask

    # A binary search: each host takes at least `low` instances and at most `high`.
    monotonic = [each for each in rules if not each.may_pass_again(search.request)]
    low, high = np.ones(len(rows)), np.full(len(rows), float(_MAX_PER_HOST))
    while len(which := (low < high).nonzero()[0]):
        middle = (low[which] + high[which]) // 2
        takes_another = passes(monotonic, which, middle)
        low[which[takes_another]] = middle[takes_another] + 1
        high[which[~takes_another]] = middle[~takes_another]

    # The other filters may refuse at any count, so they are run for every count.
    others = [each for each in rules if each not in monotonic]
    placed = 1
    while others and len(which := (low > placed).nonzero()[0]):
        low[which[~passes(others, which, np.full(len(which), float(placed)))]] = placed
        placed += 1
    return low
