"""Replays arrivals and departures through the scheduler, with no store and no clock."""

import dataclasses
import heapq
import itertools
import operator
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from oslo_config import cfg

from moorage.placement.described import cluster_of
from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.hosts import Floats, Hosts
from moorage.placement.instance import Instance
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Flavor, Request, RequestSpec
from moorage.placement.scheduler import Scheduler
from moorage.records import Json

SECONDS_PER_HOUR = 3600


class Vm(NamedTuple):
    """One virtual machine of a trace."""

    created_s: float
    deleted_s: float
    vcpus: int
    memory_mb: int
    root_gb: int = 0
    extra_specs: tuple[tuple[str, str], ...] = ()  # its resource classes and traits


class Sample(NamedTuple):
    """The hosts and resources in use from `time_s` until the next sample."""

    time_s: float
    hosts: int
    lower_bound: int
    vcpus: int
    memory_mb: int
    host_vcpus: int
    host_memory_mb: int


@dataclasses.dataclass
class Outcome:
    """The result of a replay."""

    placed: int = 0
    refused_by: Counter[str] = dataclasses.field(default_factory=Counter)
    samples: list[Sample] = dataclasses.field(default_factory=list)

    def summary(self) -> Json:
        host_hours, least = self._hours("hosts"), self._hours("lower_bound")
        return {
            "placed": self.placed,
            "refused": self.refused_by.total(),
            "refused_by": dict(self.refused_by.most_common()),
            "peak_hosts": max((sample.hosts for sample in self.samples), default=0),
            "host_hours": host_hours,
            "lower_bound_host_hours": least,
            "times_lower_bound": _ratio(host_hours, least),
            "vcpu_utilisation": _ratio(self._hours("vcpus"), self._hours("host_vcpus")),
            "memory_utilisation": _ratio(self._hours("memory_mb"), self._hours("host_memory_mb")),
        }

    def _hours(self, field: str) -> float:
        spans = itertools.pairwise(self.samples)
        seconds: float = sum(getattr(a, field) * (b.time_s - a.time_s) for a, b in spans)
        return seconds / SECONDS_PER_HOUR


class Simulation:
    """One replay. It ends at the last arrival, after which a trace only shows VMs leaving."""

    def __init__(self, conf: cfg.ConfigOpts, inventory: Inventory) -> None:
        self._scheduler = Scheduler(Policy(conf))
        self._cluster = cluster_of(conf, inventory)
        self._bound = LowerBound(Hosts(self._cluster), self._scheduler.policy)
        self._departures: list[tuple[float, str]] = []  # a heap
        self._ids = (f"trace-vm-{number}" for number in itertools.count(1))
        self._vms_on: Counter[str] = Counter()
        self._vcpus = self._memory_mb = self._host_vcpus = self._host_memory_mb = 0
        self._outcome = Outcome()

    def replay(self, vms: Iterable[Vm]) -> Outcome:
        """Replays VMs, given in order of arrival. At any instant, departures come first."""
        for now, arrivals in itertools.groupby(vms, operator.attrgetter("created_s")):
            while self._departures and (then := self._departures[0][0]) < now:
                self._release_until(then)
                self._sample(then)
            self._release_until(now)
            for claim in [claim for vm in arrivals if (claim := self._place(vm))]:
                # The host's next report would end the build.
                self._cluster.set_instance(claim, msgspec.structs.replace(claim, building=False))
            self._release_until(now)
            self._sample(now)
        return self._outcome

    def _place(self, vm: Vm) -> Instance | None:
        flavor = Flavor(vm.vcpus, vm.memory_mb, vm.root_gb, extra_specs=dict(vm.extra_specs))
        spec = RequestSpec(instance_uuids=[next(self._ids)], instance_type=flavor)
        plan = self._scheduler.plan(self._cluster, Request.of(spec))
        if not plan.claims:
            # `plan.refusal` names the same filter, but also looks for the nearest misses.
            last = plan.search.last_filter if plan.search else None
            self._outcome.refused_by[last.name if last else "no hosts"] += 1
            return None
        [claim] = plan.claims
        self._cluster.set_instance(None, claim)
        self._count(claim, 1)
        heapq.heappush(self._departures, (vm.deleted_s, claim.id))
        self._outcome.placed += 1
        return claim

    def _release_until(self, time_s: float) -> None:
        while self._departures and self._departures[0][0] <= time_s:
            claim = self._cluster.instances[heapq.heappop(self._departures)[1]]
            self._cluster.set_instance(claim, None)
            self._count(claim, -1)

    def _count(self, claim: Instance, sign: int) -> None:
        host_id, table = claim.host_id, self._cluster.table
        self._vcpus += sign * claim.size.vcpus
        self._memory_mb += sign * claim.size.memory_mb
        before = self._vms_on.pop(host_id, 0)
        if after := before + sign:
            self._vms_on[host_id] = after
        if not (before and after):
            host = table.host(table.row_of[host_id])
            self._host_vcpus += sign * host.vcpus
            self._host_memory_mb += sign * host.memory_mb

    def _sample(self, time_s: float) -> None:
        hosts, used = len(self._vms_on), (self._vcpus, self._memory_mb)
        least = self._bound.hosts_for(*used) if hosts else 0
        totals = self._host_vcpus, self._host_memory_mb
        self._outcome.samples.append(Sample(time_s, hosts, least, *used, *totals))


class LowerBound:
    """Computes the fewest hosts that could hold a load, if VMs could be split and moved."""

    def __init__(self, hosts: Hosts, policy: Policy) -> None:
        filters = [each for each in policy.filters if isinstance(each, ResourceFilter)]

        def largest_first(total: Floats, usable: Floats, ratio_name: str) -> Floats:
            limits = [each for each in filters if each.ratio_name == ratio_name]
            if not limits:
                return np.array([np.inf])
            if any(each.reads_aggregates for each in limits):
                ratio = getattr(hosts, ratio_name)
                usable = usable + total * (hosts.overridden(ratio_name, ratio) - ratio)
            return np.sort(usable.clip(min=0))[::-1].cumsum()

        self._vcpus = largest_first(
            hosts.vcpus_total, hosts.usable_shared_vcpus, "cpu_allocation_ratio"
        )
        ram_mb = hosts.total_usable_ram_mb, hosts.usable_ram_mb
        self._ram = largest_first(*ram_mb, "ram_allocation_ratio")

    def hosts_for(self, vcpus: int, memory_mb: int) -> int:
        return 1 + int(max(self._vcpus.searchsorted(vcpus), self._ram.searchsorted(memory_mb)))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
