"""The built-in weighers. Every class here is one, and `all_weighers` selects them all."""

import operator

import numpy as np
from oslo_config import cfg

from moorage.placement.hosts import Floats, Hosts
from moorage.placement.request import Request
from moorage.placement.rules import Weigher, weighted_names
from moorage_rpc.exceptions import NoValidHost

_MOST_PCI_DEVICES = 99  # as in Nova, more make no difference


class RAMWeigher(Weigher):
    """Prefers hosts with more free RAM."""

    multiplier_name = "ram_weight_multiplier"
    minval = 0
    column = "free_ram_mb"


class CPUWeigher(Weigher):
    """Prefers hosts with more free vCPUs."""

    multiplier_name = "cpu_weight_multiplier"
    minval = 0
    column = "usable_vcpus"


class DiskWeigher(Weigher):
    """Prefers hosts with more free disk."""

    multiplier_name = "disk_weight_multiplier"
    minval = 0
    column = "free_disk_mb"


class IoOpsWeigher(Weigher):
    """Weighs hosts by their I/O operations. The default multiplier prefers fewer."""

    multiplier_name = "io_ops_weight_multiplier"
    minval = 0
    column = "num_io_ops"


class NumInstancesWeigher(Weigher):
    """Weighs hosts by their number of instances."""

    multiplier_name = "num_instances_weight_multiplier"
    column = "num_instances"


class HypervisorVersionWeigher(Weigher):
    """Prefers hosts with a newer hypervisor."""

    multiplier_name = "hypervisor_version_weight_multiplier"
    column = "hypervisor_version"


class BuildFailureWeigher(Weigher):
    """Avoids hosts on which builds have failed."""

    multiplier_name = "build_failure_weight_multiplier"
    column = "failed_builds"

    def multiplier(self, hosts: Hosts) -> float | Floats:
        # A column of zeros adds nothing, and takes as long to weigh as any other.
        return -super().multiplier(hosts) if hosts.cluster.has_had_failed_builds else 0.0


class ServerGroupSoftAffinityWeigher(Weigher):
    """Prefers hosts with more members of the server group."""

    multiplier_name = "soft_affinity_weight_multiplier"
    enforces = "soft-affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        group = request.group
        return hosts.pick(group.members) if group and group.policy == self.enforces else None


class ServerGroupSoftAntiAffinityWeigher(Weigher):
    """Prefers hosts with fewer members of the server group."""

    multiplier_name = "soft_anti_affinity_weight_multiplier"
    enforces = "soft-anti-affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        group = request.group
        return -hosts.pick(group.members) if group and group.policy == self.enforces else None


class MetricsWeigher(Weigher):
    """Weighs hosts by the metrics in `[metrics] weight_setting`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.default_multiplier = conf.metrics.weight_multiplier
        self._ratios = weighted_names(conf.metrics.weight_setting, "[metrics] weight_setting")
        self.is_idle = not self._ratios
        self._is_required: bool = conf.metrics.required
        self._unavailable: float = conf.metrics.weight_of_unavailable

    def multiplier(self, hosts: Hosts) -> float | Floats:
        return hosts.overridden("metrics_weight_multiplier", self.default_multiplier)

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        total, is_unavailable = np.zeros(len(hosts)), np.zeros(len(hosts), bool)
        for name, ratio in self._ratios:
            values = hosts.metric(name)
            absent = np.isnan(values)
            if self._is_required and absent.any():
                host = hosts.record(int(absent.argmax())).host
                raise NoValidHost(
                    f"MetricsWeigher requires the metric {name}, which {host} does not report. "
                    "Enable MetricsFilter, or set [metrics] required = false."
                )
            is_unavailable |= absent & (ratio * self.multiplier(hosts) != 0)
            total += np.where(absent, 0, values * ratio)
        return np.where(is_unavailable, self._unavailable, total)


class ImagePropertiesWeigher(Weigher):
    """Counts the image properties shared with the instances that moorage placed on the host."""

    multiplier_name = "image_props_weight_multiplier"

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.is_idle = not self.default_multiplier  # as in Nova, whatever aggregates say
        setting = conf.filter_scheduler.image_props_weight_setting
        option = "[filter_scheduler] image_props_weight_setting"
        self._weights = dict(weighted_names(setting, option))

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        if not request.image.properties:
            return None
        table = hosts.cluster.table
        total = np.zeros(len(table.records))
        for pair in request.image.properties.items():
            if counts := hosts.cluster.images.get(pair):
                weight = self._weights.get(pair[0], 0.0) if self._weights else 1.0
                rows = list(map(table.row_of.__getitem__, counts))
                total[rows] += weight * np.fromiter(counts.values(), float)
        return hosts.pick(total)


class PCIWeigher(Weigher):
    """Avoids hosts that have free PCI devices, which other instances may need."""

    multiplier_name = "pci_weight_multiplier"

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        columns = hosts.cluster.topologies.columns
        if not columns.has_had_pools:
            return None
        free = hosts.pick(columns.free_devices)
        if hosts.placed is not None and request.fitting:
            taken = sum(each.count_wanted for each in request.fitting.wants.devices)
            free = (free - hosts.placed[0] * taken).clip(0)
        return np.asarray(-np.minimum(free, _MOST_PCI_DEVICES))


class CrossCellWeigher(Weigher):
    """Prefers the cell that an instance is in, for one of Nova's moves that may leave it."""

    multiplier_name = "cross_cell_move_weight_multiplier"

    def __call__(self, hosts: Hosts, request: Request) -> Floats | None:
        if request.home_cell is None:
            return None
        return np.where(hosts.cells.test(operator.eq, request.home_cell), 1.0, -1.0)
