"""The records of the inventory."""

import functools
import ipaddress
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.placement.size import BASIC_CLASSES, DEDICATED_CLASS, Size, check_name
from moorage.placement.topology.records import Cell, Pool, check_topology, stated_cell_use
from moorage.placement.topology.use import Topology
from moorage.records import (
    AS_TEXTS,
    Count,
    Json,
    Label,
    Name,
    Number,
    Positive,
    Record,
    joined,
    names_in,
)

Ratio = Annotated[float, msgspec.Meta(ge=0, le=1e6)]  # as in Nova, 0 means the default
Scalar = str | int | float | bool
Texts = Annotated[dict[str, Scalar], AS_TEXTS]
GroupPolicy = Literal["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]

ZONE = "availability_zone"  # the key of metadata that puts hosts into a zone
COUNTED_STATS = ("io_workload", "num_instances", "failed_builds")
# The fields that make a host's record a report, and not only a description of its hardware.
USE_FIELDS = (
    *("vcpus_used", "memory_mb_used", "local_gb_used", "resources_used"),
    *("disk_available_least", "instances"),
)


class _NotSent(tuple[str, ...]):
    """The empty list of a record that has no `instances`."""


_NOT_SENT = _NotSent()
_OFTEN_ALIKE = ("cpu_info", "supported_instances", "stats", "hypervisor_type", "resources")
_OFTEN_EMPTY = ("stats", "metrics", "resources", "resources_used")
_EMPTY: Json = {}


def stated_use(fields: Mapping[str, Any]) -> str | None:
    """Names a field by which a host's record, as its author wrote it, states use or instances."""
    own = (name for name in USE_FIELDS if fields.get(name) is not None)
    return next(own, None) or stated_cell_use(fields.get("numa"))


@functools.lru_cache(maxsize=4096)
def _shared(text: bytes) -> Any:
    return msgspec.json.decode(text)


@functools.lru_cache(maxsize=4096)
def _checked_traits(traits: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({check_name(name, "traits") for name in traits}))


def use_fields(used: Size) -> Json:
    """Gives an amount in use under the names that a host's record has for it."""
    basic = {"vcpus_used": used.all_vcpus, "memory_mb_used": used.memory_mb}
    return basic | {"local_gb_used": used.disk_gb, "resources_used": dict(used.resources)}


def as_text(values: dict[str, Any]) -> dict[str, str]:
    """Converts values to text, as Nova stores them, since people also write `"ssd": true`."""
    return {
        key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in values.items()
    }


class Host(Record, frozen=True, forbid_unknown_fields=True):
    """One compute node, as it last reported itself. A host may have several nodes."""

    host: Name
    vcpus: Count  # its shared CPUs
    memory_mb: Count
    local_gb: Count | None  # None: its disk is not counted
    hypervisor_hostname: Name | None = None
    vcpus_used: Count = 0  # the dedicated ones too
    memory_mb_used: Count = 0
    local_gb_used: Count = 0
    resources: dict[str, Count] = {}  # the total of each further class
    resources_used: dict[str, Count] = {}
    traits: tuple[str, ...] = ()
    disk_available_least: Annotated[int, msgspec.Meta(gt=-(2**40), lt=2**40)] | None = None
    cpu_allocation_ratio: Ratio | None = None
    ram_allocation_ratio: Ratio | None = None
    disk_allocation_ratio: Ratio | None = None
    host_ip: str | None = None
    hypervisor_type: Label | None = None
    hypervisor_version: Count | None = None
    cpu_info: Json | str | None = None
    supported_instances: list[tuple[str, str, str]] = []
    stats: dict[str, Scalar] = {}
    metrics: dict[str, Number] = {}
    disabled: bool = False
    disabled_reason: Label | None = None
    forced_down: bool = False
    instances: tuple[Name, ...] = _NOT_SENT
    numa: tuple[Cell, ...] = ()
    pci: tuple[Pool, ...] = ()

    def __post_init__(self) -> None:
        if self.hypervisor_hostname in (None, self.host):
            force_setattr(self, "hypervisor_hostname", self.host)
        if self.host_ip:
            try:
                ipaddress.ip_address(self.host_ip)
            except ValueError as error:
                raise ValueError(f"host_ip: {error}") from None
        for name in COUNTED_STATS:
            text = str(self.stats.get(name, 0))
            if not (text.isdecimal() and len(text) < 13):
                raise ValueError(f"stats.{name} is {text!r}, not a count")
        if self.resources or self.resources_used or self.traits:
            self._check_classes_and_traits()
        if self.numa or self.pci:
            check_topology(self.numa, self.pci)
        self.share_common_values()

    def share_common_values(self) -> None:
        """Shares the values in which most hosts are alike, which halves a large cloud's memory."""
        for name in _OFTEN_ALIKE:
            value = getattr(self, name)
            force_setattr(self, name, _shared(msgspec.json.encode(value)) if value else value)
        for name in _OFTEN_EMPTY:
            if not getattr(self, name):
                force_setattr(self, name, _EMPTY)

    def _check_classes_and_traits(self) -> None:
        for name in self.resources:
            if check_name(name, "resources") in BASIC_CLASSES:
                raise ValueError(f"resources: give {name} as vcpus, memory_mb or local_gb")
            if name == DEDICATED_CLASS:
                raise ValueError(f"resources: give {name} as the dedicated_cpus of numa")
        if unknown := [
            n for n, used in self.resources_used.items() if used and n not in self.resources
        ]:
            raise ValueError(f"resources_used has {unknown[0][:300]}, which resources lacks")
        force_setattr(self, "traits", _checked_traits(self.traits))

    @property
    def sends_instances(self) -> bool:
        """Whether a record that has just arrived had `instances`. It is not stored."""
        return self.instances is not _NOT_SENT

    @property
    def topology(self) -> Topology:
        return Topology(self.numa, self.pci)

    @property
    def dedicated_cpus(self) -> int:
        return sum(len(cell.dedicated) for cell in self.numa)

    @property
    def pinned_vcpus(self) -> int:
        """How many of `vcpus_used` are dedicated."""
        return max(0, min(self.vcpus_used, sum(len(cell.pinned) for cell in self.numa)))

    @property
    def used(self) -> Size:
        classes = tuple(sorted(each for each in self.resources_used.items() if each[1]))
        pinned = self.pinned_vcpus if self.numa else 0
        shared = self.vcpus_used - pinned
        return Size(shared, self.memory_mb_used, self.local_gb_used, classes, pinned)

    def with_topology(self, topology: Topology) -> "Host":
        return msgspec.structs.replace(self, numa=topology.cells, pci=topology.pools)

    def emptied(self) -> "Host":
        """Returns the report that the node would send with nothing on it."""
        topology = self.topology
        host = self.with_topology(topology.minus(topology.taken)) if any(topology) else self
        stats = {name: value for name, value in self.stats.items() if name not in COUNTED_STATS[:2]}
        unused = use_fields(Size()) | {"disk_available_least": None, "instances": ()}
        return msgspec.structs.replace(host, **unused, stats=stats)

    def without(self, uuid: str, size: Size) -> "Host":
        """Returns the report that the node would send once an instance that it lists has left."""
        left = self.used.growth_from(size)
        if size.pcpus:  # the report may not tell the two kinds of vCPU apart
            left = msgspec.structs.replace(
                left, vcpus=max(0, self.vcpus_used - size.all_vcpus), pcpus=0
            )
        stats, least = dict(self.stats), self.disk_available_least
        if count := int(stats.get("num_instances", 0)):
            stats["num_instances"] = str(count - 1)
        # An assumed fit may name CPUs that are really another instance's.
        parts = size.fit.parts if size.fit and not size.fit.is_assumed else {}
        return msgspec.structs.replace(
            self.with_topology(self.topology.minus(parts)) if parts else self,
            **use_fields(left),
            disk_available_least=None
            if least is None
            else least + self.local_gb_used - left.disk_gb,
            stats=stats,
            instances=tuple(each for each in self.instances if each != uuid),
        )

    @property
    def nodename(self) -> str:
        return self.hypervisor_hostname or self.host

    @property
    def service(self) -> Json:
        return {"host": self.host, "disabled": self.disabled, "forced_down": self.forced_down}

    @property
    def id(self) -> str:
        return joined(self.host, self.nodename)


class HostSwitch(Record, frozen=True, omit_defaults=True):
    """What closes a host whatever it reports. The id is its name."""

    id: str
    is_disabled: bool = False  # by the operator, a drain or a fence
    reason: str | None = None
    has_lost_agent: bool = False  # its compute agent was deleted while it was dead
    is_fenced: bool = False  # it was switched off, and no operator has enabled it since
    unforgotten: tuple[str, ...] = ()  # instances rebuilt elsewhere, which it may still have

    @property
    def closes(self) -> bool:
        return self.is_disabled or self.has_lost_agent or bool(self.unforgotten)


class Aggregate(Record, frozen=True, forbid_unknown_fields=True):
    """A named set of hosts, with metadata that filters and weighers read."""

    name: Name
    hosts: tuple[Name, ...] = ()
    metadata: Texts = {}

    def __post_init__(self) -> None:
        force_setattr(self, "metadata", as_text(self.metadata))

    @property
    def id(self) -> str:
        return self.name

    @property
    def zones(self) -> set[str]:
        """The zones that it gives. Like any value of metadata, this one may be a list."""
        value = self.metadata.get(ZONE)
        return set() if value is None else {each.strip() for each in str(value).split(",")}


def zone_conflicts(
    aggregates: Iterable[Aggregate], among: Container[str] | None = None
) -> Iterator[str]:
    """Describes each host that the aggregates put into two zones, of all or of those given."""
    sources = defaultdict[str, dict[str, str]](dict)
    for aggregate in aggregates:
        for zone in aggregate.zones:
            for host in aggregate.hosts:
                sources[host].setdefault(zone, aggregate.name)
    for host, found in sources.items():
        if len(found) > 1 and (among is None or host in among):
            named = (f"{zone!r} by the aggregate {name}" for zone, name in sorted(found.items()))
            yield f"a host has one zone, but {host} is in {' and in '.join(named)}"


class GroupRules(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The parameters of a server group's policy."""

    max_server_per_host: Positive = 1
    scope: Name | None = (
        None  # a key of aggregates' metadata; hosts that share a value count as one
    )


class ServerGroup(Record, frozen=True, forbid_unknown_fields=True):
    """A server group. `members` are the declared ones; others name it in their records."""

    uuid: Name
    policy: GroupPolicy
    name: Label = ""
    rules: GroupRules = GroupRules()
    members: tuple[Name, ...] = ()

    @property
    def id(self) -> str:
        return self.uuid

    def may_be_stricter(self, old: "ServerGroup | None") -> bool:
        """Says whether members that obeyed the old group's policy could break this one's."""
        if old is None or (old.policy, old.rules) != (self.policy, self.rules):
            return True
        return not set(self.members) <= set(old.members)


class DescribedInstance(Record, frozen=True, forbid_unknown_fields=True):
    """A running instance that moorage did not place."""

    uuid: Name
    host: Name
    vcpus: Count
    memory_mb: Count
    root_gb: Count
    nodename: Name | None = None
    availability_zone: Label | None = None
    project_id: Label | None = None
    extra_specs: Texts = {}
    movable: bool = True

    @property
    def id(self) -> str:
        return self.uuid


class Inventory(Record, frozen=True, forbid_unknown_fields=True):
    """The contents of an inventory file, or of one `update_inventory` call."""

    hosts: list[Host] = []
    aggregates: list[Aggregate] = []
    server_groups: list[ServerGroup] = []
    instances: list[DescribedInstance] = []

    def __post_init__(self) -> None:
        for kind in self.__struct_fields__:
            seen: dict[str, Record] = {}
            for record in getattr(self, kind):
                if seen.setdefault(record.id, record) != record:
                    name = "/".join(dict.fromkeys(names_in(record.id)))
                    raise ValueError(f"{kind} has two different records for {name}")
