"""Reports how full the cloud is, and how many more instances would fit."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from moorage.placement.cluster import Cluster
from moorage.placement.drivers import Driver
from moorage.placement.facts import Metadata
from moorage.placement.filters.aggregates import zones
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import MAX_INSTANCES, Flavor, Request, RequestSpec
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.placement.size import BASIC_CLASSES, DEDICATED_CLASS, Size
from moorage.placement.table import Rows
from moorage.records import Json

Flavors = Annotated[list[Flavor], msgspec.Meta(max_length=100)]

# The name that each basic class has in a zone's sums.
ZONE_FIELDS = dict(zip(BASIC_CLASSES, ("vcpus", "memory_mb", "disk_gb"), strict=True))

_MAX_PER_HOST = MAX_INSTANCES  # the count for a host that nothing limits, such as a forced one


class Room:
    """The room that a search's candidates have for more of its instances."""

    def __init__(self, search: Search) -> None:
        self.search, self.size = search, search.request.demand.size
        self._hosts = Hosts(search.cluster)
        self._most = np.zeros(len(self._hosts))  # by row, as far as the filters go
        self._most[search.candidates] = _count_per_host(search)

    def fit(self, most: Floats) -> Floats:
        """Lowers each row's count to what fits. Here the filters have judged that already."""
        return most

    def used(self, rows: Rows) -> Counter[str]:
        """Adds up what is taken of some hosts, by resource class."""
        sizes = map(self.search.cluster.used, rows.tolist())
        return sum((Counter(size.amounts()) for size in sizes), Counter[str]())

    def count(self, driver: Driver) -> int:
        """Counts the instances that would be placed one after another."""
        search, most, group = self.search, self._most, self.search.request.group
        is_enforced = group and any(each.enforces == group.policy for each in search.repeated)
        if not (group and is_enforced and len(rows := search.candidates)):
            return int(self.fit(most).sum())

        # A hard policy counts by host, which may have several nodes, or by domain.
        hosts = Hosts(search.cluster, rows)
        names = (
            hosts.fact("host").map(object, str) if group.domains is None else group.domains[rows]
        )
        most = most.copy()
        if group.policy == "affinity":
            if not group.is_placed:
                most[rows[names != names[driver.choose(search.scores)]]] = 0
            return int(self.fit(most).sum())
        _, first, host_of = np.unique(names, return_index=True, return_inverse=True)
        allowed = group.max_per_host - group.members[rows[first]]
        most[rows] = np.minimum(most[rows], allowed[host_of])
        return int(np.minimum(np.bincount(host_of, self.fit(most)[rows]), allowed).sum())

    def by_zone(self, default_zone: str, hosts_lost: int) -> list[Json]:
        """Counts what fits in each zone: now, and once its largest hosts are lost."""
        hosts, flavor, report = self._hosts, self.search.request.flavor, []
        present = hosts.pick(hosts.cluster.table.present)
        zone_of = hosts.metadata.map(object, _zone, default_zone)
        for zone in sorted(set(zone_of[present])):
            inside = present & (zone_of == zone)
            most, lost = self._most * inside, _largest(hosts, inside & hosts.up, hosts_lost)
            count = int(self.fit(most).sum())
            most[lost] = 0
            left = int(self.fit(most).sum()) if len(lost) else count
            report.append(
                {
                    "flavor": flavor.name or f"{flavor.vcpus}x{flavor.memory_mb}x{flavor.root_gb}",
                    "zone": zone,
                    "hosts": int(inside.sum()),
                    "count": count,
                    "count_after_loss": left,
                    "count_after_evacuation": left - _load(self.used(lost), self.size),
                }
            )
        return report


def count_capacity(scheduler: Scheduler, cluster: Cluster, request: Request) -> int:
    search = scheduler.search(cluster, request)
    if (retry := request.properties.retry) and retry.num_attempts > scheduler.policy.max_attempts:
        return 0
    return Room(search).count(scheduler.policy.driver)


def report_capacity(
    scheduler: Scheduler, cluster: Cluster, flavors: Sequence[Flavor], hosts_lost: int
) -> list[Json]:
    """Counts what fits by flavor and zone."""
    if not len(cluster):
        return []
    requests = (Request.of(RequestSpec(["capacity"], flavor)) for flavor in flavors)
    rooms = (Room(scheduler.search(cluster, request)) for request in requests)
    return [
        row for room in rooms for row in room.by_zone(scheduler.policy.default_zone, hosts_lost)
    ]


def use_by_zone(cluster: Cluster, default_zone: str) -> list[Json]:
    """Sums, for each zone, the overcommitted capacity and the usage of the hosts that are up."""
    if not len(cluster):
        return []
    hosts = Hosts(cluster)
    present, is_up = hosts.pick(cluster.table.present), hosts.pick(cluster.table.up)
    names, zone_of = hosts.metadata.groups(_zone, default_zone)
    columns = {
        "vcpus": hosts.vcpus_total * hosts.cpu_allocation_ratio,
        "vcpus_used": hosts.vcpus_used - hosts.vcpus_pinned,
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
    by_class: dict[str, Any] = dict(cluster.table.classes)
    if cluster.topologies.nodes:
        by_class[DEDICATED_CLASS] = cluster.topologies.columns.dedicated_cpus
    classes = {
        name: [np.bincount(zone_of[counted], hosts.pick(row)[counted], len(names)) for row in rows]
        for name, rows in sorted(by_class.items())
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


def _load(used: Counter[str], size: Size) -> int:
    """Expresses a usage in instances of the size, by the class that gives most."""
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
