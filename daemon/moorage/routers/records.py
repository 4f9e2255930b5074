"""Routers, their bindings, and changes of binding."""

from typing import NamedTuple

from msgspec import UNSET, UnsetType

from moorage.records import Json, Label, Name, Record, joined


class Route(Record, frozen=True, forbid_unknown_fields=True):
    destination: Name
    nexthop: Name


class RouterSpec(Record, frozen=True, forbid_unknown_fields=True):
    """What a caller says about a router."""

    id: Name
    name: Label = ""
    project_id: Label = ""
    ha: bool | None = None  # None: as `l3_ha` says
    distributed: bool = False
    status: Name = "ACTIVE"
    admin_state_up: bool = True
    external_gateway_info: Json | None = None
    subnet_ids: tuple[Name, ...] = ()
    availability_zone_hints: tuple[Name, ...] = ()
    routes: tuple[Route, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.external_network_id, str | None):
            raise ValueError("external_gateway_info.network_id must be text")

    @property
    def external_network_id(self) -> str | None:
        return (self.external_gateway_info or {}).get("network_id")


class Translation(Record, frozen=True):
    """A floating IP, and the port behind a router that it leads to."""

    id: str
    floating_ip_address: str
    port_id: str
    fixed_ip_address: str


class Fittings(Record, frozen=True):
    """What a router is given while stock agents are served."""

    ha_vr_id: int = 0  # unique on its project's HA network
    translations: tuple[Translation, ...] = ()  # as its agents were last told


class Router(RouterSpec, frozen=True):
    parked: bool = False  # unbound by hand, so not to be bound again unasked
    # Not stored until it is set: an older daemon on this schema refuses a field it does not know.
    fittings: Fittings | UnsetType = UNSET

    @property
    def ha_vr_id(self) -> int:
        return 0 if self.fittings is UNSET else self.fittings.ha_vr_id

    @property
    def translations(self) -> tuple[Translation, ...]:
        return () if self.fittings is UNSET else self.fittings.translations


class Binding(Record, frozen=True):
    router_id: str
    host: str
    binding_index: int
    ha_port_id: str | None = None
    ha_state: str | None = None  # the agent's last word: active or standby
    arrived_at: float = 0.0  # when a move through Neutron brought it, if one did

    @property
    def id(self) -> str:
        return joined(self.router_id, self.host)


class Departure(Record, frozen=True):
    """A router that failover or a drain took from a host, and that may be brought back."""

    host: str
    router_id: str
    target: str | None
    is_told: bool  # False until a dead agent has returned and heard of it

    @property
    def id(self) -> str:
        return joined(self.host, self.router_id)


class Stay(Record, frozen=True):
    """An operator's order that failover shall not act: for one host's outage, or a while."""

    id: str
    until: float | None = None
    since: float = 0.0


class Move(NamedTuple):
    """Without a source it only binds, and without a target it only unbinds."""

    router_id: str
    source: str | None
    target: str | None

    def view(self) -> Json:
        return {"router_id": self.router_id, "from": self.source, "to": self.target}
