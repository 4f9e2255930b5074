"""Networks, ports and floating IPs, as callers describe them and as they are stored."""

import ipaddress
import re
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import force_setattr

from moorage.records import Json, Label, Name, Record

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_MOST_LISTED = 10_000  # each new port may have to look at every pool


def parse_address(text: str, field: str) -> Address:
    try:
        if "%" not in text:  # a scope would make two spellings of one address differ
            return ipaddress.ip_address(text)
    except ValueError:
        pass
    raise ValueError(f"{field}: {text!r} is not an IP address")


def parse_mac(text: object) -> str:
    mac = str(text).lower().replace("-", ":")
    if not re.fullmatch(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}", mac):
        raise ValueError(f"mac_address: {text!r} is not a unicast MAC address")
    return mac


class Origin(Record, frozen=True):
    """The stack that a record belongs to."""

    stack: str
    resource: str
    template: str  # the absolute path of the file that the stack was last applied from
    immutable: dict[str, str] = {}  # the digest of each immutable parameter's value


class Pool(Record, frozen=True, forbid_unknown_fields=True):
    start: str
    end: str


class SubnetSpec(Record, frozen=True, forbid_unknown_fields=True, kw_only=True):
    cidr: str
    id: Name | None = None
    name: Label = ""
    gateway_ip: str | None = ""  # empty: the first address; None: no gateway
    allocation_pools: tuple[Pool, ...] = ()  # empty: every address
    dns_nameservers: tuple[str, ...] = ()
    enable_dhcp: bool = True
    ip_version: int | None = None


class NetworkSpec(Record, frozen=True, forbid_unknown_fields=True):
    id: Name | None = None
    name: Label = ""
    external: bool = False
    project_id: Label = ""
    subnets: Annotated[tuple[SubnetSpec, ...], msgspec.Meta(max_length=1000)] = ()

    def __post_init__(self) -> None:
        for field in ("allocation_pools", "dns_nameservers"):
            if sum(len(getattr(subnet, field)) for subnet in self.subnets) > _MOST_LISTED:
                raise ValueError(f"its subnets are past the limit of {_MOST_LISTED:,} {field}")


class Subnet(Record, frozen=True):
    id: str
    network_id: str
    name: str
    cidr: str
    ip_version: int
    gateway_ip: str | None
    allocation_pools: tuple[Pool, ...]
    dns_nameservers: tuple[str, ...]
    enable_dhcp: bool


class Network(Record, frozen=True):
    id: str
    name: str
    external: bool
    project_id: str
    subnets: tuple[Subnet, ...]  # oldest first
    is_ha: bool = False  # made by moorage, for a project's HA routers
    origin: Origin | None = None


class PortSpec(Record, frozen=True, forbid_unknown_fields=True):
    network: Name | None = None
    subnet: Name | None = None
    id: Name | None = None
    name: Label = ""
    fixed_ip: str | None = None
    mac_address: str | None = None
    security_groups: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        if not (self.network or self.subnet):
            raise ValueError("a port needs a network or a subnet")
        address = str(parse_address(self.fixed_ip, "fixed_ip")) if self.fixed_ip else None
        force_setattr(self, "fixed_ip", address)
        force_setattr(
            self, "mac_address", parse_mac(self.mac_address) if self.mac_address else None
        )


class Location(Record, frozen=True):
    """The place that is requested for a port. A field that is None matches anything."""

    network_id: str
    subnet_id: str | None = None
    ip_address: str | None = None

    def matches(self, port: "Port") -> bool:
        return (
            port.network_id == self.network_id
            and self.subnet_id in (None, port.subnet_id)
            and self.ip_address in (None, port.ip_address)
        )


class Port(Record, frozen=True):
    id: str
    serial: int  # orders ports by age
    network_id: str
    subnet_id: str
    ip_address: str
    mac_address: str
    name: str = ""
    security_groups: tuple[str, ...] = ()
    device_id: str = ""
    device_owner: str = ""
    host: str = ""
    extra: Json = {}
    origin: Origin | None = None

    def view(self) -> Json:
        return self.extra | {
            "id": self.id,
            "name": self.name,
            "network_id": self.network_id,
            "mac_address": self.mac_address,
            "fixed_ips": [{"subnet_id": self.subnet_id, "ip_address": self.ip_address}],
            "security_groups": self.security_groups,
            "device_id": self.device_id,
            "device_owner": self.device_owner,
            "binding:host_id": self.host,
        }


class FloatingIp(Record, frozen=True):
    id: str
    network_id: str
    subnet_id: str
    floating_ip_address: str
    port_id: str | None = None
    origin: Origin | None = None

    def view(self) -> Json:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name != "origin"}


class Reservation(NamedTuple):
    """Something that is kept for a server, whether or not its ports use it yet."""

    kind: str  # network, subnet, port, floating IP, MAC or address
    key: str
    address: str = ""

    @classmethod
    def of_mac(cls, network_id: str, mac_address: str) -> "Reservation":
        return cls("MAC", f"{network_id} {mac_address}")
