"""The parts of Nova's RequestSpec that scheduling reads."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import force_setattr, replace

from moorage.openstack.nova import objects, releases
from moorage.openstack.nova.topology.requested import InstanceTopology, PciRequest, PciRequests
from moorage.placement import request as own
from moorage.placement.demand import Demand
from moorage.placement.records import GroupPolicy
from moorage.placement.topology.wants import Networks, Wants
from moorage.records import Json, Record, parse
from moorage_rpc.exceptions import InvalidRequest


class ImageMeta(Record, frozen=True):
    """The image of Nova's request."""

    id: str | None = None
    disk_format: str | None = None
    properties: Json = {}


class InstanceGroup(Record, frozen=True):
    """The server group of Nova's request."""

    policy: GroupPolicy | None = None
    policies: list[GroupPolicy] | None = None  # all that a group has before version 1.11
    uuid: str = ""
    members: list[str] | None = None
    hosts: list[str] | None = None
    rules: dict[str, int] | None = msgspec.field(default=None, name="_rules")

    def __post_init__(self) -> None:
        if self.policies and not self.policy:
            force_setattr(self, "policy", self.policies[0])

    @property
    def max_per_host(self) -> int:
        return (self.rules or {}).get("max_server_per_host", 1)


class Cell(Record, frozen=True):
    """A cell that a request names."""

    uuid: str


class Destination(Record, frozen=True):
    """The host, cell or aggregates to which a request is limited."""

    host: str | None = None
    node: str | None = None
    cell: Cell | None = None
    allow_cross_cell_move: bool = False
    aggregates: list[str] | None = None  # all must match; each is a comma-separated choice
    forbidden_aggregates: list[str] | None = None


class RequestGroup(Record, frozen=True):
    """Further resources that a request needs from one provider, such as a port's bandwidth."""

    requester_id: str
    resources: dict[str, int] = {}
    required_traits: list[str] = []
    forbidden_traits: list[str] = []
    aggregates: list[list[str]] = []
    forbidden_aggregates: list[str] = []
    in_tree: str | None = None


class LevelParams(Record, frozen=True):
    """The requirements that apply to the whole request, and not to one group."""

    root_required: list[str] = []
    root_forbidden: list[str] = []
    same_subtree: list[list[str]] = []


class NetworkRequest(Record, frozen=True):
    """A network or a port that a server is to have."""

    network_id: str | None = None
    port_id: str | None = None


class NetworkRequests(Record, frozen=True):
    """Nova's `NetworkRequestList`."""

    objects: list[NetworkRequest] = []


class NovaSpec(Record, frozen=True):
    """Nova's `RequestSpec`."""

    flavor: own.Flavor
    instance_uuid: str
    project_id: str | None = None
    user_id: str | None = None
    image: ImageMeta | None = None
    is_bfv: bool = False
    availability_zone: str | None = None
    instance_group: InstanceGroup | None = None
    scheduler_hints: dict[str, list[str]] | None = None
    ignore_hosts: list[str] | None = None
    force_hosts: list[str] | None = None
    force_nodes: list[str] | None = None
    requested_destination: Destination | None = None
    requested_resources: list[RequestGroup] | None = None
    request_level_params: LevelParams | None = None
    numa_topology: InstanceTopology | None = None
    pci_requests: PciRequests | None = None
    network_metadata: Networks | None = None
    requested_networks: NetworkRequests | None = None
    wants: Any = None  # the `Wants` that the fields above amount to, if any
    as_sent: Json = {}  # all its fields, for plug-ins

    @property
    def destination(self) -> Destination:
        return self.requested_destination or Destination()

    @property
    def image_properties(self) -> Json:
        return self.image.properties if self.image else {}

    @property
    def device_requests(self) -> list[PciRequest]:
        return self.pci_requests.requests if self.pci_requests else []

    @property
    def networks(self) -> list[NetworkRequest]:
        return self.requested_networks.objects if self.requested_networks else []

    @property
    def device_groups(self) -> list[list[str]]:
        """For each request for devices, the suffixes of the groups that ask Placement for them."""
        suffixes = [group.requester_id for group in self.requested_resources or ()]
        return [list(filter(each.owns, suffixes)) for each in self.device_requests]

    def hint(self, name: str) -> list[str]:
        return (self.scheduler_hints or {}).get(name, [])

    @property
    def names_hosts(self) -> bool:
        """Whether it names hosts, or instances whose hosts matter."""
        hints = (self.hint(name) for name in ("group", "same_host", "different_host"))
        return any([self.force_hosts, self.force_nodes, self.destination.host, *hints])

    @property
    def is_rebuild(self) -> bool:
        return self.hint("_nova_check_type") == ["rebuild"]

    @property
    def operation(self) -> str:
        """Names what Nova is doing, as far as the request shows it."""
        if self.is_rebuild:
            return "rebuild"
        return "move" if self.destination.cell or self.ignore_hosts else "boot"

    def request(
        self,
        uuids: Sequence[str],
        group: own.GroupSpec | None = None,
        destination: Destination | None = None,
        release: int = releases.NEWEST,
        wants: Wants | None = None,
    ) -> own.Request:
        """Gives the request that filters and weighers read."""
        # As Nova's filters would print them: True, not true.
        properties = {k: str(v) for k, v in self.image_properties.items() if v is not None}
        flavor = self.flavor
        if release < releases.ADDRESS_WIDTH:
            known = {k: v for k, v in flavor.extra_specs.items() if k != "hw:maxphysaddr_bits"}
            flavor = replace(flavor, extra_specs=known)
        spec = own.RequestSpec(
            list(uuids),
            flavor,
            own.InstanceProperties(self.project_id, self.user_id, self.availability_zone),
            own.Image(self.image.id if self.image else None, properties),
        )
        named = self.ignore_hosts, self.force_hosts, self.force_nodes
        destination = destination or self.destination
        may_leave = destination.cell if destination.allow_cross_cell_move else None
        # The hint is only the API's way to name the group, which may have been deleted since.
        hints = {k: v for k, v in (self.scheduler_hints or {}).items() if group or k != "group"}
        return own.Request.of(
            spec,
            own.FilterProperties(hints, *named),
            Demand(self.flavor.size, topology=wants),  # Placement judges classes and traits
            requested_host=destination.host,
            requested_node=destination.node,
            home_cell=may_leave.uuid if may_leave else None,
            is_rebuild=self.is_rebuild,
            checks_forced_hosts=bool(self.hint("_nova_check_type")),
            group_spec=group,
            false_properties=frozenset(k for k, v in self.image_properties.items() if not v),
            has_one_tenant_key=release < releases.SEVERAL_TENANT_KEYS,
            nova_spec=self.as_sent,
        )


def parse_spec(primitive: Any) -> NovaSpec:
    fields = objects.unwrapped(primitive)
    spec = parse(fields, NovaSpec, "spec_obj")
    return replace(spec, as_sent=fields, wants=_wants(spec))


def read_stored(text: str | None) -> NovaSpec | None:
    """Reads a request as Nova's API database keeps it, if it can be read."""
    try:
        return parse_spec(json.loads(text or ""))
    except (InvalidRequest, ValueError, TypeError, LookupError):
        return None


def _wants(spec: NovaSpec) -> Wants | None:
    guest = spec.numa_topology.guest if spec.numa_topology else None
    devices = tuple(each.devices for each in spec.device_requests)
    if spec.is_rebuild or not (guest or devices):  # a rebuild keeps the ones that it has
        return None
    return Wants(guest, devices, (spec.network_metadata or Networks()).names)
