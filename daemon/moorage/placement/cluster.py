"""Keeps the inventory and the instances in the form that the scheduler reads."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from oslo_config import cfg

from moorage.conf.placement import RATIOS
from moorage.placement.facts import Metadata
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.records import Aggregate, Host, HostSwitch, ServerGroup, use_fields
from moorage.placement.size import Size
from moorage.placement.table import RowsByName, Table
from moorage.placement.topology.records import Parts
from moorage.placement.topology.topologies import Topologies
from moorage.placement.usage import Usage
from moorage.records import plain


class Numbers(NamedTuple):
    """The numeric fields of one node. `usable` is the total times its ratio, less the usage."""

    vcpus_total: float
    vcpus_used: float
    vcpus_pinned: float  # of those that are used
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


_UNUSED = Usage()


class Cluster:
    """All hosts and instances. `set_` methods take an old and a new record, in any order."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self.table = conf, Table(len(Numbers._fields))
        self.topologies = Topologies(conf)
        self.instances: dict[str, Instance] = {}
        self.requests: dict[str, KeptRequest] = {}
        self.groups: dict[str, ServerGroup] = {}
        self.switches: dict[str, HostSwitch] = {}
        self.by_host, self.by_node, self.listing = RowsByName(), RowsByName(), RowsByName()
        self.metadata_keys: Counter[str] = Counter()
        self.images: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self.has_had_failed_builds = False
        self.located: Mapping[str, Collection[str]] = {}  # by host, see `knowing`
        self._located_on: Mapping[str, Collection[str]] = {}
        self._ratios: list[Any] = [conf[opt.dest] or opt.default for opt in RATIOS]
        self._held: dict[str, dict[str, Instance]] = {}  # by host id, then by uuid
        self._usage: dict[int, Usage] = {}  # by row
        self._placed_members: dict[str, set[str]] = {}
        self._declared_in: dict[str, tuple[str, ...]] = {}  # the groups that list each instance
        self._aggregates: dict[str, tuple[Aggregate, ...]] = {}
        self._closed: dict[str, str] = {}
        self._promised: dict[str, Parts] = {}  # by host id

    def __len__(self) -> int:
        return len(self.table.row_of)

    def set_host(self, old: Host | None, new: Host | None) -> None:
        # Most reports list the same instances as the last, and then the sums stay.
        lists_the_same = old is not None and new is not None and old.instances == new.instances
        if old is not None and not lists_the_same:
            row = self.table.row_of[old.id]
            self.listing.remove(old.instances, row)
            self._usage.pop(row, None)
            if new is None:
                self.by_host.remove([old.host], row)
                self.by_node.remove([old.nodename], row)
                self.table.delete(old.id)
                self.topologies.delete(row)
        if new is not None:
            row = self.table.put(new)
            if old is None:
                self.topologies.columns.grow(len(self.table.present))
                self.by_host.add([new.host], row)
                self.by_node.add([new.nodename], row)
            if not lists_the_same:
                self.listing.add(listed := set(new.instances), row)
                self._recount(row, listed)
            self._refresh(row)

    def set_instance(self, old: Instance | None, new: Instance | None) -> None:
        rows: set[int] = set()
        if old is not None:
            del self.instances[old.id]
            self._index(old, -1, rows)
        if new is not None:
            self.instances[new.id] = new
            self._index(new, 1, rows)
        for row in rows:
            self._refresh(row)

    def set_request(self, old: KeptRequest | None, new: KeptRequest | None) -> None:
        _replace(self.requests, old, new)

    def set_switch(self, old: HostSwitch | None, new: HostSwitch | None) -> None:
        _replace(self.switches, old, new)
        for row in self.by_host.of({each.id for each in (old, new) if each}):
            self._refresh(row)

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
        _replace(self.groups, old, new)
        if old is not None:
            for member in set(old.members):
                if others := tuple(g for g in self._declared_in.pop(member) if g != old.id):
                    self._declared_in[member] = others
        if new is not None:
            for member in set(new.members):
                self._declared_in[member] = (*self._declared_in.get(member, ()), new.id)

    def set_closed(self, host: str, reason: str | None) -> None:
        """Records why the host's compute service takes no work, in words that follow its name."""
        if reason is None:
            self._closed.pop(host, None)
        else:
            self._closed[host] = reason
        for row in self.by_host[host]:
            self._refresh(row)

    def set_promised(self, host_id: str, parts: Parts) -> None:
        """Counts parts of a node's topology as taken, for instances that have no record here."""
        if parts:
            self._promised[host_id] = parts
        else:
            self._promised.pop(host_id, None)
        if (row := self.table.row_of.get(host_id)) is not None:
            self._refresh(row)

    @contextlib.contextmanager
    def knowing(self, hosts: Mapping[str, Collection[str]]) -> Iterator[None]:
        """Lets filters see the hosts of some instances that have no record here, given by uuid."""
        located = defaultdict[str, list[str]](list)
        for uuid, names in hosts.items():
            for name in names:
                located[name].append(uuid)
        self.located, self._located_on = located, hosts
        try:
            yield
        finally:
            self.located = self._located_on = {}

    def emptied(self) -> "Cluster":
        """Returns a cluster of the same hosts, with nothing on them and no server groups."""
        empty = Cluster(self._conf)
        empty.switches, empty._closed = self.switches, self._closed
        empty.metadata_keys, empty._aggregates = self.metadata_keys, self._aggregates
        for row in sorted(self.table.row_of.values()):
            empty.set_host(None, self.table.host(row).emptied())
        return empty

    def numbers(self, row: int) -> Numbers:
        return Numbers._make(self.table.numbers[:, row].tolist())

    def ratios(self, host: Host) -> tuple[float, float, float]:
        """Returns a node's allocation ratios for CPUs, RAM and disk, or else the defaults."""
        return (
            host.cpu_allocation_ratio or self._ratios[0],
            host.ram_allocation_ratio or self._ratios[1],
            host.disk_allocation_ratio or self._ratios[2],
        )

    def aggregates(self, host: Host) -> tuple[Aggregate, ...]:
        return self._aggregates.get(host.host, ())

    def filled_aggregates(self) -> list[Aggregate]:
        """Returns the aggregates that name a host, sorted by name."""
        found = {each.name: each for own in self._aggregates.values() for each in own}
        return [found[name] for name in sorted(found)]

    def metadata(self, host: Host) -> Metadata:
        aggregates = self.aggregates(host)
        return frozenset((k, str(v)) for each in aggregates for k, v in each.metadata.items())

    def nodes(self, host: str) -> list[Host]:
        return sorted(map(self.table.host, self.by_host[host]), key=lambda node: node.nodename)

    def why_closed(self, host: Host) -> str | None:
        """Completes "cmp-07 ..." for a node that takes no instance."""
        switch = self.switches.get(host.host)
        if switch and switch.has_lost_agent and not switch.is_disabled:
            return "has had no compute agent since its dead one was deleted"
        if switch and not switch.is_disabled:
            return f"has yet to forget {len(switch.unforgotten)} evacuated instances"
        if switch or host.disabled:
            reason = switch.reason if switch else host.disabled_reason
            return f"is disabled ({reason})" if reason else "is disabled"
        if host.forced_down:
            return "is forced down"
        return self._closed.get(host.host)

    def instances_on(self, host_id: str) -> Mapping[str, Instance]:
        """Returns, by uuid, the instances that hold room on a node."""
        return self._held.get(host_id, {})

    def request_of(self, instance: Instance) -> KeptRequest:
        return self.requests.get(instance.request_id or "") or KeptRequest.partial(instance.size)

    def members(self, group: ServerGroup) -> set[str]:
        return {*group.members, *self._placed_members.get(group.id, ())}

    def groups_of(self, uuid: str) -> list[ServerGroup]:
        """Returns the group that an instance was placed in, then those that declare it."""
        instance, declared = self.instances.get(uuid), self._declared_in.get(uuid, ())
        if not (instance or declared):  # as for most new instances
            return []
        ids = dict.fromkeys([instance and instance.group, *sorted(declared)])
        return [self.groups[each] for each in ids if each in self.groups]

    def hosts_of(self, uuid: str) -> set[str]:
        """Returns the hosts that list an instance, or on which it holds room."""
        hosts = set(self._located_on.get(uuid, ()))
        for row in self.listing[uuid]:
            hosts.add(self.table.host(row).host)
        if (instance := self.instances.get(uuid)) and instance.state != "missing":
            hosts.add(instance.host)
            if instance.move:
                hosts.add(instance.move.host)
        return hosts

    def rows_running(self, instances: Iterable[str]) -> list[int]:
        """Returns the rows of each instance's hosts. A row repeats for each instance there."""
        return [row for uuid in instances for row in self.by_host.of(self.hosts_of(uuid))]

    def used(self, row: int) -> Size:
        """Returns what is taken of a node, by its report and by the instances known on it."""
        host, usage = self.table.host(row), self._usage.get(row)
        return usage.total(host) if usage else host.used

    def use(self, row: int) -> dict[str, Any]:
        """Returns the usage fields of a host's record, with its instances added."""
        host = self.table.host(row)
        held = sorted(self.instances_on(self.table.ids[row]))
        use = use_fields(self.used(row))
        use["instances"] = list(dict.fromkeys([*host.instances, *held]))
        if node := self.topologies.nodes.get(row):
            use["numa"], use["pci"] = plain(node.topology.cells), plain(node.topology.pools)
        if building := self._usage.get(row, _UNUSED).building:
            io_workload = int(host.stats.get("io_workload", 0)) + building
            use["stats"] = host.stats | {"io_workload": str(io_workload)}
        return use

    def _index(self, instance: Instance, sign: int, touched: set[int]) -> None:
        """Adds an instance to the indexes and sums, or takes it out. Collects the rows changed."""
        if group := instance.group:
            members = self._placed_members.setdefault(group, set())
            (members.add if sign > 0 else members.remove)(instance.id)
            if not members:
                del self._placed_members[group]
        if not (host_ids := instance.held_nodes):
            return
        listing = self.listing[instance.id]
        rows = set(listing)
        for host_id in host_ids:
            if (held := self._held.get(host_id)) is None:
                held = self._held[host_id] = {}
            if sign > 0:
                held[instance.id] = instance
            elif held.pop(instance.id) and not held:
                del self._held[host_id]
            if (row := self.table.row_of.get(host_id)) is not None:
                rows.add(row)
        for row in rows:
            usage = self._usage.get(row) or self._usage.setdefault(row, Usage())
            usage.count(instance, self.table.ids[row], row in listing, sign)
        touched |= rows
        for pair in instance.image_properties:
            counts = self.images[pair]
            counts[host_ids[0]] += sign
            if not counts[host_ids[0]]:
                del counts[host_ids[0]]
            if not counts:
                del self.images[pair]

    def _recount(self, row: int, listed: set[str]) -> None:
        host_id = self.table.ids[row]
        held = self.instances_on(host_id)
        elsewhere = filter(None, map(self.instances.get, listed.difference(held)))
        known: Collection[Instance] = [*held.values(), *(i for i in elsewhere if i.held_nodes)]
        if known:
            usage = self._usage[row] = Usage()
            for instance in known:
                usage.count(instance, host_id, instance.id in listed, 1)

    def _refresh(self, row: int) -> None:
        host, usage = self.table.host(row), self._usage.get(row, _UNUSED)
        used, local_gb = self.used(row), host.local_gb or 0
        cpu_ratio, ram_ratio, disk_ratio = self.ratios(host)
        disk_used = used.disk_gb
        if (least := host.disk_available_least) is not None:
            disk_used = max(disk_used, local_gb - least + usage.unlisted.disk_gb)
        usable_shared = host.vcpus * cpu_ratio - used.vcpus
        # As in Nova, 0 vCPUs means that the driver cannot count them, and the host passes.
        counts_vcpus = host.vcpus or host.dedicated_cpus
        usable_ram_mb = host.memory_mb * ram_ratio - used.memory_mb
        usable_disk_mb = (local_gb * disk_ratio - disk_used) * 1024
        available_disk_mb = min(local_gb * 1024, usable_disk_mb)
        stats = host.stats
        reported_count = int(stats.get("num_instances", len(host.instances)))
        if failed_builds := int(stats.get("failed_builds", 0)):
            self.has_had_failed_builds = True
        self.table.numbers[:, row] = Numbers(
            vcpus_total=host.vcpus,
            vcpus_used=used.vcpus + used.pcpus,
            vcpus_pinned=used.pcpus,
            usable_vcpus=usable_shared - used.pcpus,
            total_usable_ram_mb=host.memory_mb,
            free_ram_mb=host.memory_mb - used.memory_mb,
            usable_ram_mb=usable_ram_mb,
            total_usable_disk_gb=local_gb,
            disk_mb_used=used.disk_gb * 1024,
            free_disk_mb=(local_gb - disk_used) * 1024,
            usable_disk_mb=usable_disk_mb,
            cpu_allocation_ratio=cpu_ratio,
            ram_allocation_ratio=ram_ratio,
            disk_allocation_ratio=disk_ratio,
            num_instances=reported_count + usage.unlisted_count,
            num_io_ops=int(stats.get("io_workload", 0)) + usage.building,
            failed_builds=failed_builds,
            hypervisor_version=host.hypervisor_version or 0,
            available_vcpus=min(host.vcpus, usable_shared) if counts_vcpus else math.inf,
            available_ram_mb=min(host.memory_mb, usable_ram_mb),
            available_disk_mb=math.inf if host.local_gb is None else available_disk_mb,
        )
        if host.resources:
            taken = dict(used.resources)
            for name, total in host.resources.items():
                self.table.classes[name][1, row] = total - taken.get(name, 0)
        if host.numa or host.pci or row in self.topologies.nodes:
            listed, unlisted = usage.listed.parts, usage.unlisted.parts
            if promised := self._promised.get(self.table.ids[row]):
                unlisted = Parts(unlisted) + promised
            self.topologies.put(row, host.topology, (cpu_ratio, ram_ratio), listed, unlisted)
        self.table.up[row] = self.why_closed(host) is None


def _replace(records: dict[str, Any], old: Any, new: Any) -> None:
    if old is not None:
        del records[old.id]
    if new is not None:
        records[new.id] = new
