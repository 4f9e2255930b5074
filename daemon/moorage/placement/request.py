"""A request for hosts: what the caller sends, and what filters and weighers read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from msgspec.structs import force_setattr, replace
from numpy.typing import NDArray

from moorage.placement.demand import Demand, read_demand
from moorage.placement.records import GroupPolicy, Texts, as_text
from moorage.placement.size import Size
from moorage.placement.topology.fitting import Fitting
from moorage.placement.topology.wants import MAX_DEVICE_REQUESTS, Networks, PortDevices, Wants
from moorage.records import AS_TEXTS, Count, Json, Label, Name, Record
from moorage.schemas import read_as
from moorage_rpc.exceptions import InvalidRequest

MAX_INSTANCES = 10_000
MAX_INSTANCES_TIMES_HOSTS = 10**8

_OLD_IMAGE_PROPERTIES = {
    "architecture": "hw_architecture",
    "hypervisor_type": "img_hv_type",
    "hypervisor_version_requires": "img_hv_requested_version",
    "owner_id": "img_owner_id",
    "vm_mode": "hw_vm_mode",
    "vmware_ostype": "os_distro",
}


class _TextHints(Record, frozen=True):
    """The hints that built-in filters read as text."""

    group: str | list[str]
    same_host: str | list[str]
    different_host: str | list[str]
    cidr: str | list[str]


Hints = Annotated[Json, read_as(_TextHints)]


class Flavor(Record, frozen=True):
    """The size of an instance, and its extra specs."""

    vcpus: Count
    memory_mb: Count
    root_gb: Count
    ephemeral_gb: Count = 0
    swap: Count = 0
    name: Label | None = None
    extra_specs: Texts = {}
    ephemeral: Count | msgspec.UnsetType = msgspec.UNSET  # Nova's API and Heat call it this

    def __post_init__(self) -> None:
        if self.ephemeral is not msgspec.UNSET:
            if self.ephemeral_gb not in (0, self.ephemeral):
                raise ValueError("ephemeral and ephemeral_gb are two names for one key; give one")
            force_setattr(self, "ephemeral_gb", self.ephemeral)
            force_setattr(self, "ephemeral", msgspec.UNSET)
        if self.extra_specs:
            force_setattr(self, "extra_specs", as_text(self.extra_specs))

    @property
    def disk_gb(self) -> int:
        """The disk that a claim takes. As in Nova, swap must fit but is not claimed."""
        return self.root_gb + self.ephemeral_gb

    def shrinks(self, old: "Flavor", boots_from_volume: bool = False) -> str | None:
        """Names a disk that is smaller than in the old flavor."""
        disks = ("ephemeral_gb",) if boots_from_volume else ("root_gb", "ephemeral_gb")
        return next((name for name in disks if getattr(self, name) < getattr(old, name)), None)

    @property
    def size(self) -> Size:
        """The flavor's own figures, before its extra specs are read."""
        return Size(self.vcpus, self.memory_mb, self.root_gb + self.ephemeral_gb)


class Image(Record, frozen=True):
    """An instance's image. Old property names are translated to Nova's current ones."""

    id: str | None = None
    properties: Annotated[Json, AS_TEXTS] = {}

    def __post_init__(self) -> None:
        if self.properties:
            given = as_text({k: v for k, v in self.properties.items() if v is not None})
            names = _OLD_IMAGE_PROPERTIES.items()
            renamed = {new: given.pop(old) for old, new in names if old in given}
            force_setattr(self, "properties", renamed | given)


class InstanceProperties(Record, frozen=True):
    """The owner and the zone of the instances."""

    project_id: str | None = None
    user_id: str | None = None
    availability_zone: str | None = None
    numa_topology: Any = None
    pci_requests: Any = None
    movable: bool = True  # whether plans and evacuations may move them


class PciRequests(Record, frozen=True):
    """A list of requests for devices, wrapped as Nova wraps it."""

    requests: list[PortDevices] = []


class RequestSpec(Record, frozen=True):
    """The instances to place, which all have the same flavor and image."""

    instance_uuids: Annotated[list[Name], msgspec.Meta(min_length=1)]
    instance_type: Flavor
    instance_properties: InstanceProperties | None = None
    image: Image | None = None
    pci_requests: list[PortDevices] | PciRequests | None = None  # beside the flavor's aliases
    network_metadata: Networks | None = None
    numa_topology: Any = None
    # Nova has these two here, and not in `instance_properties` and `filter_properties`.
    availability_zone: str | None = None
    scheduler_hints: Hints | None = None
    # Nova has these three here too. They are declared only so that they can be refused.
    force_hosts: Any = None
    force_nodes: Any = None
    ignore_hosts: Any = None
    boots_from_volume: bool = False  # so the flavor's root disk takes no room on the host

    def __post_init__(self) -> None:
        count = len(self.instance_uuids)
        if count > MAX_INSTANCES:
            raise ValueError(f"instance_uuids has {count} instances; the limit is {MAX_INSTANCES}")
        if len(set(self.instance_uuids)) != count:
            raise ValueError("instance_uuids names an instance twice")
        if self.pci_requests and len(self.port_devices) > MAX_DEVICE_REQUESTS:
            raise ValueError(f"pci_requests may have at most {MAX_DEVICE_REQUESTS} items")

    @property
    def port_devices(self) -> list[PortDevices]:
        asked = self.pci_requests
        return asked.requests if isinstance(asked, PciRequests) else asked or []


class Retry(Record, frozen=True):
    """The earlier attempts to build the instances, and the nodes on which they failed."""

    num_attempts: Count = 1
    hosts: list[tuple[str, str]] = []


class FilterProperties(Record, frozen=True):
    """A request's hints, and the hosts that it forces or rules out."""

    scheduler_hints: Hints | None = None
    ignore_hosts: list[str] | None = None
    force_hosts: list[str] | None = None
    force_nodes: list[str] | None = None
    retry: Retry | None = None
    filter_class_names: list[str] | None = None  # in place of `enabled_filters`
    pci_requests: Any = None

    def excludes(self, host: str, node: str) -> bool:
        tried = self.retry.hosts if self.retry else ()
        return host.lower() in map(str.lower, self.ignore_hosts or ()) or (host, node) in tried


class Query(Record, frozen=True, forbid_unknown_fields=True):
    """The arguments of `select_destinations`, as one line of a requests file has them."""

    request_spec: RequestSpec
    filter_properties: FilterProperties | None = None


_NO_PROPERTIES, _NO_IMAGE, _NO_OWNER = FilterProperties(), Image(), InstanceProperties()


class GroupSpec(Record, frozen=True):
    """The server group that a request's instances join."""

    uuid: str
    policy: GroupPolicy
    max_per_host: int = 1
    member_ids: Collection[str] = ()
    hosts: Sequence[str] | None = None  # a host for each member, if the caller has located them
    scope: str | None = None


class Group(msgspec.Struct, frozen=True):
    """A server group with its members' hosts, as filters and weighers read it."""

    uuid: str
    policy: GroupPolicy
    max_per_host: int
    member_ids: Collection[str]
    # For each row, how many are on its host or, with a scope, in its domain. See `Hosts.pick`.
    members: NDArray[np.float64]
    is_placed: bool  # whether any member has a host
    scope: str | None = None
    domains: NDArray[np.intp] | None = None  # for each row, a code for its value of the scope
    no_domain: int = -1  # the code of the hosts that have no value, or several
    has_member_in_transit: bool = False  # one is moving between two hosts or domains


class Request(msgspec.Struct, frozen=True):
    """What a filter or weigher knows about the instance that is being placed."""

    spec: RequestSpec
    properties: FilterProperties
    flavor: Flavor
    image: Image
    owner: InstanceProperties
    hints: Json
    instance_uuid: str
    demand: Demand
    requested_host: str | None = None  # unlike a forced host, it must pass the filters
    requested_node: str | None = None
    home_cell: str | None = None  # the cell of an instance that may move to another
    is_rebuild: bool = False  # the instance stays on its host, and only its image changes
    checks_forced_hosts: bool = False
    false_properties: Collection[str] = ()  # those of the image that Nova has as false or 0
    has_one_tenant_key: bool = False  # keys such as filter_tenant_id2 mean nothing to its Nova
    nova_spec: Json | None = None  # the whole RequestSpec, if the request is Nova's
    group_spec: GroupSpec | None = None  # None: the hint `group` may name a stored group
    siblings: Mapping[str, str] = {}  # the hosts of the instances placed so far
    # These two are set only in the copy that a `Search` makes.
    group: Group | None = None
    fitting: Fitting | None = None

    @classmethod
    def of(
        cls,
        spec: RequestSpec,
        properties: FilterProperties | None = None,
        demand: Demand | None = None,
        **fields: Any,
    ) -> Self:
        properties, flavor = properties or _NO_PROPERTIES, spec.instance_type
        image, owner = spec.image or _NO_IMAGE, spec.instance_properties or _NO_OWNER
        hints, first = properties.scheduler_hints or {}, spec.instance_uuids[0]
        if zone := spec.availability_zone:
            if (owner.availability_zone or zone) != zone:
                raise InvalidRequest("availability_zone differs from that in instance_properties")
            owner = replace(owner, availability_zone=zone)
        if more := spec.scheduler_hints:
            if twice := [name for name, hint in more.items() if hints.get(name, hint) != hint]:
                raise InvalidRequest(
                    f"scheduler_hints.{twice[0]} differs from that in filter_properties"
                )
            hints = hints | more
        if demand is None:
            _refuse_misplaced(spec, owner, properties)
            size = (replace(flavor, root_gb=0) if spec.boots_from_volume else flavor).size
            demand = read_demand(size, flavor.extra_specs, image.properties)
            if spec.pci_requests or spec.network_metadata:
                demand = _with_ports(demand, spec)
        return cls(spec, properties, flavor, image, owner, hints, first, demand, **fields)

    @property
    def is_forced(self) -> bool:
        """Whether the request forces its hosts, and so skips the filters."""
        names_hosts = bool(self.properties.force_hosts or self.properties.force_nodes)
        return names_hosts and not self.checks_forced_hosts

    def hint_list(self, name: str) -> list[str]:
        hint = self.hints.get(name) or []
        values = [hint] if isinstance(hint, str) else hint
        if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
            raise InvalidRequest(f"scheduler_hints.{name} must be text or a list of text")
        return values

    def hint(self, name: str) -> str | None:
        """Returns a hint that has one value, which Nova's API may have wrapped in a list."""
        if name not in self.hints:
            return None
        values = self.hint_list(name)
        if len(values) > 1:
            raise InvalidRequest(f"scheduler_hints.{name} takes one value")
        return values[0] if values else None


def _refuse_misplaced(
    spec: RequestSpec, owner: InstanceProperties, properties: FilterProperties
) -> None:
    """Refuses what Nova's callers once sent in these fields, instead of ignoring it."""
    if spec.numa_topology or owner.numa_topology:
        raise InvalidRequest("numa_topology: ask for cells by extra specs, such as hw:numa_nodes")
    if spec.force_hosts or spec.force_nodes or spec.ignore_hosts:
        raise InvalidRequest(
            "force_hosts, force_nodes and ignore_hosts belong in filter_properties"
        )
    for asked in (owner.pci_requests, properties.pci_requests):
        if asked and (not isinstance(asked, dict) or asked.get("requests")):
            raise InvalidRequest("pci_requests belongs directly under request_spec")


def _with_ports(demand: Demand, spec: RequestSpec) -> Demand:
    wants = (demand.topology or Wants())._replace(
        devices=tuple(each.request for each in spec.port_devices),
        networks=spec.network_metadata.names if spec.network_metadata else frozenset(),
    )
    return demand._replace(
        topology=wants if wants.guest or wants.devices or wants.aliases else None
    )
