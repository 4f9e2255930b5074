"""The records of the inventory, and of the claims on it."""

import functools
import ipaddress
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.records import Count, Json, Label, Name, Number, Positive, Record, joined

Ratio = Annotated[float, msgspec.Meta(ge=0, le=1e6)]  # as in Nova, 0 means the default
Scalar = str | int | float | bool
GroupPolicy = Literal["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]

COUNTED_STATS = ("io_workload", "num_instances", "failed_builds")


@functools.lru_cache(maxsize=4096)
def _shared(text: bytes) -> Any:
    return msgspec.json.decode(text)


def as_text(values: dict[str, Any]) -> dict[str, str]:
    """Converts values to text, as Nova stores them, since people also write `"ssd": true`."""
    return {
        key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in values.items()
    }


class Host(Record, frozen=True, forbid_unknown_fields=True):
    """One compute node, as it last reported itself. A host may have several nodes."""

    host: Name
    vcpus: Count
    memory_mb: Count
    local_gb: Count
    hypervisor_hostname: Name | None = None
    vcpus_used: Count = 0
    memory_mb_used: Count = 0
    local_gb_used: Count = 0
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
    forced_down: bool = False
    instances: tuple[Name, ...] = ()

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
        # Most hosts are alike in these. Sharing them halves the memory of a large cloud.
        for name in ("cpu_info", "supported_instances", "stats", "hypervisor_type"):
            force_setattr(self, name, _shared(msgspec.json.encode(getattr(self, name))))

    @property
    def nodename(self) -> str:
        return self.hypervisor_hostname or self.host

    @property
    def service(self) -> Json:
        return {"host": self.host, "disabled": self.disabled, "forced_down": self.forced_down}

    @property
    def id(self) -> str:
        return joined(self.host, self.nodename)


class Aggregate(Record, frozen=True, forbid_unknown_fields=True):
    """A named set of hosts, with metadata that filters and weighers read."""

    name: Name
    hosts: tuple[Name, ...] = ()
    metadata: dict[str, Scalar] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "metadata", as_text(self.metadata))

    @property
    def id(self) -> str:
        return self.name


class GroupRules(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The parameters of a server group's policy."""

    max_server_per_host: Positive = 1


class ServerGroup(Record, frozen=True, forbid_unknown_fields=True):
    """A server group. `members` are the declared ones; placed ones are known by their claims."""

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

    def breach(self, hosts: Mapping[str, int]) -> str | None:
        """Describes how the members break the policy, given their number on each host."""
        if self.policy == "affinity" and len(hosts) > 1:
            return f"the affinity group {self.id} is on {', '.join(sorted(hosts))}"
        for host, count in hosts.items() if self.policy == "anti-affinity" else ():
            if count > self.rules.max_server_per_host:
                return f"the anti-affinity group {self.id} has {count} members on {host}"
        return None


class Inventory(Record, frozen=True, forbid_unknown_fields=True):
    """The contents of an inventory file, or of one `update_inventory` call."""

    hosts: list[Host] = []
    aggregates: list[Aggregate] = []
    server_groups: list[ServerGroup] = []

    def __post_init__(self) -> None:
        for kind in self.__struct_fields__:
            seen: dict[str, Record] = {}
            for record in getattr(self, kind):
                if seen.setdefault(record.id, record) != record:
                    name = "/".join(dict.fromkeys(record.id.split("\t")))
                    raise ValueError(f"{kind} has two different records for {name}")


class Claim(Record, frozen=True, omit_defaults=True):
    """The resources reserved on a node for one instance, whose uuid is the id."""

    id: str
    host: str
    nodename: str
    vcpus: int
    memory_mb: int
    disk_gb: int
    group: str | None = None
    building: bool = True  # counts as an I/O operation until the host next reports
    alternates: tuple[str, ...] = ()
    image_properties: tuple[tuple[str, str], ...] = ()
    forced: bool = False  # it skipped the filters, so it may break limits and policies

    @property
    def host_id(self) -> str:
        return joined(self.host, self.nodename)
