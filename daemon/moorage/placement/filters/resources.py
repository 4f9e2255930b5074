"""Filters for what a host has left."""

from typing import ClassVar

import numpy as np
from oslo_config import cfg

from moorage.placement.cluster import Numbers
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Flavor, Request
from moorage.placement.rules import Filter


class ResourceFilter(Filter):
    """The instance must fit in what is left after overcommit, and in the bare host too."""

    unit: ClassVar[str]
    ratio_name: ClassVar[str]
    room_column: ClassVar[int]
    reads_aggregates: ClassVar[bool] = False

    def wanted(self, flavor: Flavor) -> float:
        raise NotImplementedError

    def total(self, hosts: Hosts) -> Floats:
        raise NotImplementedError

    def usable(self, hosts: Hosts) -> Floats:
        """What is left under the host's own ratio."""
        raise NotImplementedError

    def room(self, hosts: Hosts) -> Floats:
        is_overridden = self.reads_aggregates and self.ratio_name in hosts.cluster.metadata_keys
        if hosts.placed is None and not is_overridden:
            return hosts.pick(hosts.cluster.table.columns[self.room_column])
        total, usable = self.total(hosts), self.usable(hosts)
        if is_overridden:
            own = getattr(hosts, self.ratio_name)
            used = np.rint(total * own - usable)
            usable = total * hosts.overridden(self.ratio_name, own) - used
        return self.capped(usable, total)

    def capped(self, usable: Floats, total: Floats) -> Floats:
        return np.minimum(total, usable)

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return self.room(hosts) >= self.wanted(request.flavor)

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        return self.wanted(request.flavor) - self.room(hosts)

    def explain(self, host: Hosts, request: Request) -> str:
        return f"lacks {np.ceil(self.shortfall(host, request)[0]):.0f} {self.unit}"


class RamFilter(ResourceFilter):
    unit = "MB of RAM"
    ratio_name = "ram_allocation_ratio"
    room_column = Numbers._fields.index("room_ram_mb")

    def wanted(self, flavor: Flavor) -> float:
        return flavor.memory_mb

    def total(self, hosts: Hosts) -> Floats:
        return hosts.total_usable_ram_mb

    def usable(self, hosts: Hosts) -> Floats:
        return hosts.usable_ram_mb


class CoreFilter(ResourceFilter):
    unit = "vCPUs"
    ratio_name = "cpu_allocation_ratio"
    room_column = Numbers._fields.index("room_vcpus")

    def wanted(self, flavor: Flavor) -> float:
        return flavor.vcpus

    def total(self, hosts: Hosts) -> Floats:
        return hosts.vcpus_total

    def usable(self, hosts: Hosts) -> Floats:
        return hosts.usable_vcpus

    def capped(self, usable: Floats, total: Floats) -> Floats:
        return np.where(total, np.minimum(total, usable), np.inf)  # see `Numbers.room_vcpus`


class DiskFilter(ResourceFilter):
    unit = "MB of disk"
    ratio_name = "disk_allocation_ratio"
    room_column = Numbers._fields.index("room_disk_mb")

    def wanted(self, flavor: Flavor) -> float:
        return 1024 * flavor.disk_gb + flavor.swap

    def total(self, hosts: Hosts) -> Floats:
        return hosts.total_usable_disk_gb * 1024

    def usable(self, hosts: Hosts) -> Floats:
        return hosts.usable_disk_mb


class AggregateRamFilter(RamFilter):
    reads_aggregates = True


class AggregateCoreFilter(CoreFilter):
    reads_aggregates = True


class AggregateDiskFilter(DiskFilter):
    reads_aggregates = True


class _CountFilter(Filter):
    """Something that each instance adds one to must stay below a limit."""

    column: ClassVar[str]
    limit_name: ClassVar[str]
    noun: ClassVar[str]
    reads_aggregates: ClassVar[bool] = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._limit: int = conf.filter_scheduler[self.limit_name]

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return self.shortfall(hosts, request) <= 0

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        limit: float | Floats = self._limit
        if self.reads_aggregates:
            limit = hosts.overridden(self.limit_name, limit, int)
        count: Floats = getattr(hosts, self.column)
        return count - (limit - 1)

    def explain(self, host: Hosts, request: Request) -> str:
        count = getattr(host, self.column)[0]
        limit = count + 1 - self.shortfall(host, request)[0]
        return f"has {count:.0f} {self.noun}, and the limit is {limit:.0f}"


class IoOpsFilter(_CountFilter):
    column, limit_name, noun = "num_io_ops", "max_io_ops_per_host", "I/O operations"


class NumInstancesFilter(_CountFilter):
    column, limit_name, noun = "num_instances", "max_instances_per_host", "instances"


class AggregateIoOpsFilter(IoOpsFilter):
    reads_aggregates = True


class AggregateNumInstancesFilter(NumInstancesFilter):
    reads_aggregates = True


FILTERS: list[type[Filter]] = [
    RamFilter,
    CoreFilter,
    DiskFilter,
    IoOpsFilter,
    NumInstancesFilter,
    AggregateRamFilter,
    AggregateCoreFilter,
    AggregateDiskFilter,
    AggregateIoOpsFilter,
    AggregateNumInstancesFilter,
]
