"""What a caller says about a server, and the rules that need no look-up."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.networks.records import parse_address, parse_mac
from moorage.placement.request import Flavor
from moorage.records import Json, Label, Name, Record

# What the server's own keys decide, or what moorage keeps itself.
_DERIVED_PORT_PROPERTIES = (
    *("network", "network_id", "fixed_ips", "fixed_ip", "ip_address", "subnet", "subnet_id"),
    *("security_groups", "id", "name", "device_id", "device_owner", "binding:host_id"),
)
_REPLACING = ("flavor", "image", "availability_zone", "user_data")


class Item(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One entry of `networks`. As in Heat, a key that is empty counts as absent."""

    network: Label | None = None
    uuid: Label | None = None  # the old name of `network`
    subnet: Label | None = None
    port: Label | None = None
    allocate_network: Literal["auto", "none"] | None = None
    fixed_ip: str | None = None
    floating_ip: Label | None = None
    port_extra_properties: Json | None = None
    tag: Label | None = None

    def __post_init__(self) -> None:
        for key in self.__struct_fields__:
            force_setattr(self, key, getattr(self, key) or None)
        if self.network and self.uuid:
            raise ValueError("network and uuid are two names for one key; give one")
        force_setattr(self, "network", self.network or self.uuid)
        force_setattr(self, "uuid", None)
        if not (self.network or self.subnet or self.port or self.allocate_network):
            raise ValueError("an item needs network, subnet, port or allocate_network")
        if self.port:
            self._refuse_beside("port", "fixed_ip", "port_extra_properties")
        if self.allocate_network:
            self._refuse_beside("allocate_network", "network", "subnet", "port", "fixed_ip")
        if self.allocate_network == "none":
            self._refuse_beside("allocate_network", "floating_ip", "port_extra_properties", "tag")
        if self.fixed_ip:
            force_setattr(self, "fixed_ip", str(parse_address(self.fixed_ip, "fixed_ip")))
        force_setattr(self, "port_extra_properties", _flattened(self.port_extra_properties))

    def _refuse_beside(self, key: str, *others: str) -> None:
        for other in others:
            if getattr(self, other):
                raise ValueError(f"{key} cannot go with {other}")


def _flattened(extra: Json | None) -> Json | None:
    """Heat's `value_specs` are more properties of the port."""
    if not extra:
        return None
    specs: Any = extra.get("value_specs") or {}
    if not isinstance(specs, dict):
        raise ValueError("port_extra_properties.value_specs must be a map")
    flat = {key: value for key, value in (extra | specs).items() if key != "value_specs"}
    for key in _DERIVED_PORT_PROPERTIES:
        if key in flat:
            raise ValueError(f"port_extra_properties cannot set {key}")
    if mac_address := flat.pop("mac_address", None):
        flat["mac_address"] = parse_mac(mac_address)
    return flat


class ServerSpec(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: Name
    flavor: Flavor | Name  # a name or id is Nova's
    image: str | Json | None = None
    networks: Annotated[tuple[Item, ...], msgspec.Meta(max_length=256)] | None = ()
    security_groups: tuple[Name, ...] | None = ()
    availability_zone: Label | None = None
    user_data: str | None = None
    project_id: Label | None = None
    scheduler_hints: Json | None = None
    key_name: str | None = None
    metadata: Json | None = None
    tags: tuple[str, ...] | None = None
    description: str | None = None
    config_drive: bool | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "networks", self.networks or ())
        force_setattr(self, "security_groups", self.security_groups or ())
        for index, item in enumerate(self.items):
            if item.port and self.security_groups:
                raise ValueError(
                    f"networks[{index}]: port cannot go with the server's security_groups"
                )
            if item.allocate_network and len(self.items) > 1:
                raise ValueError(f"networks[{index}]: allocate_network must be the only item")

    @property
    def items(self) -> tuple[Item, ...]:
        return self.networks or ()

    def replaces(self, old: "ServerSpec") -> list[str]:
        """The changed fields that a running server cannot take on."""
        return [
            key for key in _REPLACING if (getattr(self, key) or None) != (getattr(old, key) or None)
        ]
