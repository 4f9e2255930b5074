"""The records of routers and their bindings."""

from typing import Annotated, NamedTuple

from msgspec import field

from moorage.records import Json, Label, Name, Record, joined
from moorage.schemas import read_as


class Route(Record, frozen=True, forbid_unknown_fields=True):
    """A static route of a router."""

    destination: Name
    nexthop: Name


class _GatewayTexts(Record, frozen=True):
    """The fields of `external_gateway_info` that are read as text."""

    network_id: str


class RouterSpec(Record, frozen=True, forbid_unknown_fields=True):
    """The fields of a router that a caller sets."""

    id: Name
    name: Label = ""
    project_id: Label = ""
    ha: bool | None = None  # None: as `l3_ha` says
    distributed: bool | None = None  # None: as `router_distributed` says
    status: Name = "ACTIVE"
    admin_state_up: bool = True
    external_gateway_info: Annotated[Json, read_as(_GatewayTexts)] | None = None
    subnet_ids: tuple[Name, ...] = ()
    availability_zone_hints: tuple[Name, ...] = ()
    routes: tuple[Route, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.external_network_id, str | None):
            raise ValueError("external_gateway_info.network_id must be text")

    @property
    def external_network_id(self) -> str | None:
        return (self.external_gateway_info or {}).get("network_id")


class FloatingIpMapping(Record, frozen=True):
    """A floating IP, and the port behind the router to which it is translated."""

    id: str
    floating_ip_address: str
    port_id: str
    fixed_ip_address: str


class AgentAllocations(Record, frozen=True, omit_defaults=True):
    """The VRRP id and floating IPs that Neutron's L3 agents were last given for a router."""

    ha_vr_id: int = 0  # unique on its project's HA network
    floating_ips: tuple[FloatingIpMapping, ...] = field(default=(), name="translations")


class Router(RouterSpec, frozen=True):
    """A stored router: the caller's fields, and those that moorage keeps for itself."""

    distributed: bool = False
    # Such a router is scheduled again only on request, or when an agent syncs.
    is_manually_unbound: bool = field(default=False, name="parked")
    allocations: AgentAllocations = field(default=AgentAllocations(), name="fittings")

    @property
    def ha_vr_id(self) -> int:
        return self.allocations.ha_vr_id


class Binding(Record, frozen=True):
    """The assignment of a router, or of one of its replicas, to the L3 agent on a host."""

    router_id: str
    host: str
    binding_index: int
    ha_port_id: str | None = None
    ha_state: str | None = None  # as the agent last reported: active or standby
    arrived_at: float = 0.0  # when a move through Neutron made this binding, if one did

    @property
    def id(self) -> str:
        return joined(self.router_id, self.host)


class Departure(Record, frozen=True):
    """A router that failover or a drain took from a host, and that may be brought back."""

    host: str
    router_id: str
    target: str | None
    is_told: bool  # False until a dead agent has returned and been told to remove the router

    @property
    def id(self) -> str:
        return joined(self.host, self.router_id)


class Move(NamedTuple):
    """A change of binding. Without a source it only binds; without a target it only unbinds."""

    router_id: str
    source: str | None
    target: str | None

    def view(self) -> Json:
        return {"router_id": self.router_id, "from": self.source, "to": self.target}
