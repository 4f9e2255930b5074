"""Filters for a host's free capacity."""

import abc
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from moorage.placement.cluster import Numbers
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class ResourceFilter(Filter, abc.ABC):
    """Passes hosts where the instance fits both what overcommit leaves and the physical total."""

    unit: ClassVar[str]
    ratio_name: ClassVar[str]
    available_column: ClassVar[int]
    reads_aggregates: ClassVar[bool] = False

    @abc.abstractmethod
    def wanted(self, request: Request) -> float: ...

    @abc.abstractmethod
    def total_and_usable(self, hosts: Hosts) -> tuple[Floats, Floats]: ...

    def available(self, hosts: Hosts) -> Floats:
        stored: Floats = hosts.pick(hosts.cluster.table.columns[self.available_column])
        if hosts.placed is None and not self._is_overridden(hosts):
            return stored
        total, usable = self.total_and_usable(hosts)[0], self.usable(hosts)
        return np.where(stored == np.inf, stored, np.minimum(total, usable))

    def usable(self, hosts: Hosts) -> Floats:
        """Returns what overcommit leaves. It is infinite where the resource is not counted."""
        total, usable = self.total_and_usable(hosts)
        if self._is_overridden(hosts):
            own = getattr(hosts, self.ratio_name)
            used = np.rint(total * own - usable)
            usable = total * hosts.overridden(self.ratio_name, own) - used
        stored = hosts.pick(hosts.cluster.table.columns[self.available_column])
        return np.where(stored == np.inf, stored, usable)

    def _is_overridden(self, hosts: Hosts) -> bool:
        return self.reads_aggregates and self.ratio_name in hosts.cluster.metadata_keys

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        return self.available(hosts) >= self.wanted(request)

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        return self.wanted(request) - self.available(hosts)

    def explain(self, host: Hosts, request: Request) -> str:
        return f"lacks {np.ceil(self.shortfall(host, request)[0]):.0f} {self.unit}"


class RamFilter(ResourceFilter):
    """Passes hosts with enough RAM."""

    unit, ratio_name = "MB of RAM", "ram_allocation_ratio"
    available_column = Numbers._fields.index("available_ram_mb")

    def wanted(self, request: Request) -> float:
        return request.demand.size.memory_mb

    def total_and_usable(self, hosts: Hosts) -> tuple[Floats, Floats]:
        return hosts.total_usable_ram_mb, hosts.usable_ram_mb


class CoreFilter(ResourceFilter):
    """Passes hosts with enough shared vCPUs."""

    unit, ratio_name = "vCPUs", "cpu_allocation_ratio"
    available_column = Numbers._fields.index("available_vcpus")

    def wanted(self, request: Request) -> float:
        return request.demand.size.vcpus

    def total_and_usable(self, hosts: Hosts) -> tuple[Floats, Floats]:
        return hosts.vcpus_total, hosts.usable_shared_vcpus

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        size = request.demand.size
        return super().__call__(hosts, request) if size.vcpus or not size.pcpus else None


class DiskFilter(ResourceFilter):
    """Passes hosts with enough disk, swap included."""

    unit, ratio_name = "MB of disk", "disk_allocation_ratio"
    available_column = Numbers._fields.index("available_disk_mb")

    def wanted(self, request: Request) -> float:
        return 1024 * request.demand.size.disk_gb + request.flavor.swap

    def total_and_usable(self, hosts: Hosts) -> tuple[Floats, Floats]:
        return hosts.total_usable_disk_gb * 1024, hosts.usable_disk_mb


class AggregateRamFilter(RamFilter):
    """A `RamFilter` that lets aggregates set the ratio."""

    reads_aggregates = True


class AggregateCoreFilter(CoreFilter):
    """A `CoreFilter` that lets aggregates set the ratio."""

    reads_aggregates = True


class AggregateDiskFilter(DiskFilter):
    """A `DiskFilter` that lets aggregates set the ratio."""

    reads_aggregates = True


class _CountFilter(Filter):
    """Passes hosts where a count, to which each instance adds one, is below a limit."""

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
        return 1 - self.places(hosts)

    def places(self, hosts: Hosts) -> Floats:
        """Returns how many more instances each host may take."""
        limit: float | Floats = self._limit
        if self.reads_aggregates:
            limit = hosts.overridden(self.limit_name, limit, int)
        count: Floats = getattr(hosts, self.column)
        return limit - count

    def explain(self, host: Hosts, request: Request) -> str:
        count = getattr(host, self.column)[0]
        limit = count + 1 - self.shortfall(host, request)[0]
        return f"has {count:.0f} {self.noun}, and the limit is {limit:.0f}"


class IoOpsFilter(_CountFilter):
    """Limits the I/O operations, such as builds, on a host."""

    column, limit_name, noun = "num_io_ops", "max_io_ops_per_host", "I/O operations"


class NumInstancesFilter(_CountFilter):
    """Limits the number of instances on a host."""

    column, limit_name, noun = "num_instances", "max_instances_per_host", "instances"


class AggregateIoOpsFilter(IoOpsFilter):
    """An `IoOpsFilter` that lets aggregates set the limit."""

    reads_aggregates = True


class AggregateNumInstancesFilter(NumInstancesFilter):
    """A `NumInstancesFilter` that lets aggregates set the limit."""

    reads_aggregates = True
