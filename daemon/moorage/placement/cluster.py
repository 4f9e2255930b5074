"""Keeps the inventory and the claims in the form that the scheduler reads."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from oslo_config import cfg

from moorage.conf.placement import RATIOS
from moorage.placement.facts import Metadata
from moorage.placement.records import Aggregate, Claim, Host, Inventory, ServerGroup
from moorage.placement.table import RowsByName, Table


class Numbers(NamedTuple):
    """The numeric fields of one node. `usable` is the total times its ratio, less the usage."""

    vcpus_total: float
    vcpus_used: float
    usable_vcpus: float
    total_usable_ram_mb: float
    free_ram_mb: float
    usable_ram_mb: float
    total_usable_disk_gb: float
    disk_mb_used: float
    free_disk_mb: float
    usable_disk_mb: float
    cpu_allocation_ratio: float
    ram_allocation_ratio: float
    disk_allocation_ratio: float
    num_instances: float
    num_io_ops: float
    failed_builds: float
    hypervisor_version: float
    # The most that one more instance may ask for: what is usable, but no more than the total.
    available_vcpus: float
    available_ram_mb: float
    available_disk_mb: float


# The fields that `Hosts` exposes, and that a JsonFilter query may name.
NUMBER_FIELDS = tuple(name for name in Numbers._fields if not name.startswith("available_"))


@dataclasses.dataclass(slots=True)
class Claimed:
    """The claims on one node, and the sums of those that its own report does not include yet."""

    claims: dict[str, Claim] = dataclasses.field(default_factory=dict)
    vcpus: int = 0
    memory_mb: int = 0
    disk_gb: int = 0
    instances: int = 0
    building: int = 0


_UNCLAIMED = Claimed()


class Cluster:
    """All hosts with their claims. `set_` methods take an old and a new record, in any order."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.table = Table(len(Numbers._fields))
        self.claims: dict[str, Claim] = {}
        self.groups: dict[str, ServerGroup] = {}
        self.by_host, self.by_node, self.listing = RowsByName(), RowsByName(), RowsByName()
        self.metadata_keys: Counter[str] = Counter()
        self.images: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._ratios: list[Any] = [conf[opt.dest] or opt.default for opt in RATIOS]
        self._claimed: dict[str, Claimed] = {}
        self._placed_members: dict[str, set[str]] = defaultdict(set)
        self._aggregates: dict[str, tuple[Aggregate, ...]] = {}
        self._closed: set[str] = set()

    @classmethod
    def of(cls, conf: cfg.ConfigOpts, inventory: Inventory) -> "Cluster":
        """Builds a cluster from an inventory, without a store."""
        cluster = cls(conf)
        for aggregate in {each.id: each for each in inventory.aggregates}.values():
            cluster.set_aggregate(None, aggregate)
        for group in inventory.server_groups:
            cluster.set_group(None, group)
        for host in {each.id: each for each in inventory.hosts}.values():
            cluster.set_host(None, host)
        return cluster

    def __len__(self) -> int:
        return len(self.table.row_of)

    def set_host(self, old: Host | None, new: Host | None) -> None:
        if old is not None:
            row = self.table.row_of[old.id]
            self.listing.remove(old.instances, row)
            if new is None:
                self.by_host.remove([old.host], row)
                self.by_node.remove([old.nodename], row)
                self.table.delete(old.id)
        if new is not None:
            row = self.table.put(new)
            self.listing.add(set(new.instances), row)
            if old is None:
                self.by_host.add([new.host], row)
                self.by_node.add([new.nodename], row)
            if claimed := self._claimed.get(new.id):
                recounted = self._claimed[new.id] = Claimed(claimed.claims)
                for claim in claimed.claims.values():
                    self._count(recounted, claim, row, 1)
            self._refresh(row)

    def set_claim(self, old: Claim | None, new: Claim | None) -> None:
        if old is not None:
            del self.claims[old.id], self._claimed[old.host_id].claims[old.id]
            self._apply(old, -1)
            if old.group:
                self._placed_members[old.group].remove(old.id)
        if new is not None:
            if (claimed := self._claimed.get(new.host_id)) is None:
                claimed = self._claimed[new.host_id] = Claimed()
            self.claims[new.id] = claimed.claims[new.id] = new
            self._apply(new, 1)
            if new.group:
                self._placed_members[new.group].add(new.id)

    def set_aggregate(self, old: Aggregate | None, new: Aggregate | None) -> None:
        touched: set[str] = set()
        if old is not None:
            self.metadata_keys -= Counter(old.metadata.keys())
            touched.update(old.hosts)
            for name in set(old.hosts):
                if others := tuple(a for a in self._aggregates.pop(name) if a.name != old.name):
                    self._aggregates[name] = others
        if new is not None:
            self.metadata_keys.update(new.metadata.keys())
            touched.update(new.hosts)
            for name in set(new.hosts):
                self._aggregates[name] = (*self._aggregates.get(name, ()), new)
        for row in self.by_host.of(touched):
            self.table.refresh_views(row)

    def set_group(self, old: ServerGroup | None, new: ServerGroup | None) -> None:
        if old is not None:
            del self.groups[old.id]
        if new is not None:
            self.groups[new.id] = new

    def set_closed(self, host: str, is_closed: bool) -> None:
        """Records whether the host's compute agent is dead or closed to new work."""
        (self._closed.add if is_closed else self._closed.discard)(host)
        for row in self.by_host[host]:
            self._refresh(row)

    def numbers(self, row: int) -> Numbers:
        return Numbers._make(self.table.numbers[:, row].tolist())

    def aggregates(self, host: Host) -> tuple[Aggregate, ...]:
        return self._aggregates.get(host.host, ())

    def metadata(self, host: Host) -> Metadata:
        aggregates = self.aggregates(host)
        return frozenset((k, str(v)) for each in aggregates for k, v in each.metadata.items())

    def claims_on(self, host_id: str) -> Collection[Claim]:
        return self._claimed.get(host_id, _UNCLAIMED).claims.values()

    def members(self, group: ServerGroup) -> set[str]:
        return {*group.members, *self._placed_members.get(group.id, ())}

    def rows_running(self, instances: Iterable[str]) -> list[int]:
        """Returns the rows of each instance's host. A row repeats for each instance there."""
        rows: list[int] = []
        for instance in instances:
            hosts = {self.table.host(row).host for row in self.listing[instance]}
            if claim := self.claims.get(instance):
                hosts.add(claim.host)
            rows += self.by_host.of(hosts)
        return rows

    def use(self, row: int) -> dict[str, Any]:
        """Returns the usage fields of a host's record, with its claims added."""
        host = self.table.host(row)
        claimed = self._claimed.get(self.table.ids[row], _UNCLAIMED)
        use: dict[str, Any] = {
            "vcpus_used": host.vcpus_used + claimed.vcpus,
            "memory_mb_used": host.memory_mb_used + claimed.memory_mb,
            "local_gb_used": host.local_gb_used + claimed.disk_gb,
            "instances": list(dict.fromkeys([*host.instances, *sorted(claimed.claims)])),
        }
        if claimed.building:
            io_workload = int(host.stats.get("io_workload", 0)) + claimed.building
            use["stats"] = host.stats | {"io_workload": str(io_workload)}
        return use

    def _apply(self, claim: Claim, sign: int) -> None:
        host_id = claim.host_id
        row = self.table.row_of.get(host_id)
        claimed = self._claimed[host_id]
        self._count(claimed, claim, row, sign)
        if not claimed.claims:
            del self._claimed[host_id]
        for pair in claim.image_properties:
            counts = self.images[pair]
            counts[host_id] += sign
            if not counts[host_id]:
                del counts[host_id]
            if not counts:
                del self.images[pair]
        if row is not None:
            self._refresh(row)

    def _count(self, claimed: Claimed, claim: Claim, row: int | None, sign: int) -> None:
        claimed.building += sign * claim.building
        if row not in self.listing[claim.id]:
            claimed.vcpus += sign * claim.vcpus
            claimed.memory_mb += sign * claim.memory_mb
            claimed.disk_gb += sign * claim.disk_gb
            claimed.instances += sign

    def _refresh(self, row: int) -> None:
        host = self.table.host(row)
        claimed = self._claimed.get(self.table.ids[row], _UNCLAIMED)
        cpu_ratio = host.cpu_allocation_ratio or self._ratios[0]
        ram_ratio = host.ram_allocation_ratio or self._ratios[1]
        disk_ratio = host.disk_allocation_ratio or self._ratios[2]
        vcpus_used = host.vcpus_used + claimed.vcpus
        ram_used = host.memory_mb_used + claimed.memory_mb
        disk_used = host.local_gb_used
        if host.disk_available_least is not None:
            disk_used = max(disk_used, host.local_gb - host.disk_available_least)
        disk_used += claimed.disk_gb
        usable_vcpus = host.vcpus * cpu_ratio - vcpus_used
        usable_ram_mb = host.memory_mb * ram_ratio - ram_used
        usable_disk_mb = (host.local_gb * disk_ratio - disk_used) * 1024
        stats = host.stats
        self.table.numbers[:, row] = Numbers(
            vcpus_total=host.vcpus,
            vcpus_used=vcpus_used,
            usable_vcpus=usable_vcpus,
            total_usable_ram_mb=host.memory_mb,
            free_ram_mb=host.memory_mb - ram_used,
            usable_ram_mb=usable_ram_mb,
            total_usable_disk_gb=host.local_gb,
            disk_mb_used=(host.local_gb_used + claimed.disk_gb) * 1024,
            free_disk_mb=(host.local_gb - disk_used) * 1024,
            usable_disk_mb=usable_disk_mb,
            cpu_allocation_ratio=cpu_ratio,
            ram_allocation_ratio=ram_ratio,
            disk_allocation_ratio=disk_ratio,
            num_instances=int(stats.get("num_instances", len(host.instances))) + claimed.instances,
            num_io_ops=int(stats.get("io_workload", 0)) + claimed.building,
            failed_builds=int(stats.get("failed_builds", 0)),
            hypervisor_version=host.hypervisor_version or 0,
            # As in Nova, 0 vCPUs means that the driver cannot count them, and the host passes.
            available_vcpus=min(host.vcpus, usable_vcpus) if host.vcpus else math.inf,
            available_ram_mb=min(host.memory_mb, usable_ram_mb),
            available_disk_mb=min(host.local_gb * 1024, usable_disk_mb),
        )
        self.table.up[row] = not (host.disabled or host.forced_down or host.host in self._closed)
