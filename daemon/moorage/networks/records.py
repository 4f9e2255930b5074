"""Networks, ports and floating IPs, as callers describe them and as they are stored."""

import ipaddress
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec.structs import asdict, force_setattr, replace

from moorage.records import Json, Label, Name, Record

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Cidr = ipaddress.IPv4Network | ipaddress.IPv6Network
Ipv6Mode = Literal["dhcpv6-stateful", "dhcpv6-stateless", "slaac"]

_MOST_LISTED = 10_000  # each new port may have to look at every pool
# Other keys of a request, or moorage itself, set these fields of a port.
_DERIVED_PORT_PROPERTIES = (
    *("network", "network_id", "fixed_ips", "fixed_ip", "ip_address", "subnet", "subnet_id"),
    *("security_groups", "id", "name", "device_id", "device_owner", "binding:host_id"),
)


def parse_address(text: str, field: str) -> Address:
    try:
        if "%" not in text:  # a scope would make two spellings of one address differ
            return ipaddress.ip_address(text)
    except ValueError:
        pass
    raise ValueError(f"{field}: {text!r} is not an IP address")


def parse_cidr(text: str, field: str) -> Cidr:
    """Parses a range of addresses. As in Neutron, host bits are cleared."""
    if "%" in text:
        raise ValueError(f"{field}: {text} has a scope")
    try:
        return ipaddress.ip_network(text, strict=False)
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


def is_ipv4(address: str) -> bool:
    """Tells the version of an address or a cidr that is in its canonical form."""
    return ":" not in address


def parse_mac(text: object) -> str:
    mac = str(text).lower().replace("-", ":")
    if not re.fullmatch(r"[0-9a-f][02468ace](:[0-9a-f]{2}){5}", mac):
        raise ValueError(f"mac_address: {text!r} is not a unicast MAC address")
    return mac


def parse_port_properties(extra: Json, field: str) -> Json:
    """Checks a port's further properties, and merges Heat's `value_specs` into them."""
    specs: Any = extra.get("value_specs") or {}
    if not isinstance(specs, dict):
        raise ValueError(f"{field}.value_specs must be a map")
    flat = {key: value for key, value in (extra | specs).items() if key != "value_specs"}
    for key in _DERIVED_PORT_PROPERTIES:
        if key in flat:
            raise ValueError(f"{field} cannot set {key}")
    if mac_address := flat.pop("mac_address", None):
        flat["mac_address"] = parse_mac(mac_address)
    return flat


class Origin(Record, frozen=True):
    """The stack that a record belongs to."""

    stack: str
    resource: str
    is_retained: bool = False  # whether it only leaves the stack, where it would be deleted


class Pool(Record, frozen=True, forbid_unknown_fields=True):
    start: str
    end: str


class HostRoute(Record, frozen=True, forbid_unknown_fields=True):
    destination: str
    nexthop: str


class SubnetSpec(Record, frozen=True, forbid_unknown_fields=True, kw_only=True):
    cidr: str
    id: Name | None = None
    name: Label = ""
    gateway_ip: str | None = ""  # empty: the first address; None: no gateway
    allocation_pools: tuple[Pool, ...] | None = ()  # empty: every address
    dns_nameservers: tuple[str, ...] | None = ()
    host_routes: tuple[HostRoute, ...] | None = ()
    enable_dhcp: bool = True
    ip_version: int | None = None
    ipv6_ra_mode: Ipv6Mode | None = None
    ipv6_address_mode: Ipv6Mode | None = None


class NetworkSpec(Record, frozen=True, forbid_unknown_fields=True):
    id: Name | None = None
    name: Label = ""
    external: bool = False
    project_id: Label = ""
    subnets: Annotated[tuple[SubnetSpec, ...], msgspec.Meta(max_length=1000)] = ()

    def __post_init__(self) -> None:
        for field in ("allocation_pools", "dns_nameservers", "host_routes"):
            if sum(len(getattr(subnet, field) or ()) for subnet in self.subnets) > _MOST_LISTED:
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
    host_routes: tuple[HostRoute, ...] = ()
    ipv6_ra_mode: Ipv6Mode | None = None
    ipv6_address_mode: Ipv6Mode | None = None

    @property
    def uses_slaac(self) -> bool:
        """Whether a guest derives its address from its MAC address."""
        return (self.ipv6_address_mode or self.ipv6_ra_mode) in ("slaac", "dhcpv6-stateless")


class Network(Record, frozen=True):
    id: str
    name: str
    external: bool
    project_id: str
    subnets: tuple[Subnet, ...]  # oldest first
    is_ha: bool = False  # made by moorage, for a project's HA routers
    origin: Origin | None = None


class FixedIpSpec(Record, frozen=True, forbid_unknown_fields=True):
    """One address that is asked for a port."""

    subnet: Label | None = None
    ip_address: str | None = None

    def __post_init__(self) -> None:
        address = str(parse_address(self.ip_address, "ip_address")) if self.ip_address else None
        force_setattr(self, "ip_address", address)


class PortSpec(Record, frozen=True, forbid_unknown_fields=True):
    network: Name | None = None
    subnet: Name | None = None
    id: Name | None = None
    name: Label = ""
    fixed_ip: str | None = None
    mac_address: str | None = None
    security_groups: tuple[Name, ...] = ()
    fixed_ips: Annotated[tuple[FixedIpSpec, ...], msgspec.Meta(max_length=256)] = ()
    extra: Json = {}

    def __post_init__(self) -> None:
        address = str(parse_address(self.fixed_ip, "fixed_ip")) if self.fixed_ip else None
        force_setattr(self, "fixed_ip", address)
        self._check_fixed_ips()
        if not (self.network or any(each.subnet for each in self.addresses)):
            raise ValueError("a port needs a network or a subnet")
        extra = parse_port_properties(self.extra, "extra")
        macs = set(map(parse_mac, filter(None, [self.mac_address, extra.pop("mac_address", None)])))
        if len(macs) > 1:
            raise ValueError("mac_address differs from that in extra")
        force_setattr(self, "mac_address", next(iter(macs), None))
        force_setattr(self, "extra", extra)

    @property
    def addresses(self) -> tuple[FixedIpSpec, ...]:
        """The addresses that it asks for, by whichever keys."""
        return self.fixed_ips or (FixedIpSpec(self.subnet, self.fixed_ip),)

    def _check_fixed_ips(self) -> None:
        if self.fixed_ips and (self.subnet or self.fixed_ip):
            raise ValueError("fixed_ips cannot go with subnet or fixed_ip")
        for index, each in enumerate(self.fixed_ips):
            if not (each.subnet or each.ip_address):
                raise ValueError(f"fixed_ips[{index}] needs a subnet or an ip_address")
            if each.ip_address and each.ip_address in (
                e.ip_address for e in self.fixed_ips[:index]
            ):
                raise ValueError(f"fixed_ips: {each.ip_address} is given twice")


class FixedIp(Record, frozen=True):
    subnet_id: str
    ip_address: str


class Location(Record, frozen=True):
    """The place that is requested for a port's address. A field that is None matches anything."""

    network_id: str
    subnet_id: str | None = None
    ip_address: str | None = None

    def matches(self, port: "Port") -> bool:
        return port.network_id == self.network_id and any(map(self.admits, port.fixed_ips))

    def admits(self, address: FixedIp) -> bool:
        is_in_subnet = self.subnet_id in (None, address.subnet_id)
        return is_in_subnet and self.ip_address in (None, address.ip_address)


class Port(Record, frozen=True):
    id: str
    serial: int  # orders ports by age
    network_id: str
    subnet_id: str  # with `ip_address`, its first address
    ip_address: str
    mac_address: str
    name: str = ""
    security_groups: tuple[str, ...] = ()
    device_id: str = ""
    device_owner: str = ""
    host: str = ""
    extra: Json = {}
    origin: Origin | None = None
    further_ips: tuple[FixedIp, ...] = ()

    @property
    def fixed_ips(self) -> tuple[FixedIp, ...]:
        return FixedIp(self.subnet_id, self.ip_address), *self.further_ips

    @property
    def subnet_ids(self) -> set[str]:
        return {self.subnet_id, *(each.subnet_id for each in self.further_ips)}

    @property
    def ipv4(self) -> FixedIp | None:
        """Its first IPv4 address, to which an IPv4 floating IP leads."""
        return next((e for e in self.fixed_ips if e.ip_address and is_ipv4(e.ip_address)), None)

    def with_ips(self, addresses: Sequence[FixedIp]) -> "Port":
        first, further = addresses[0], tuple(addresses[1:])
        return replace(
            self, subnet_id=first.subnet_id, ip_address=first.ip_address, further_ips=further
        )

    def fixed_ips_view(self) -> list[Json]:
        return [asdict(each) for each in self.fixed_ips if each.ip_address]

    def view(self) -> Json:
        return self.extra | {
            "id": self.id,
            "name": self.name,
            "network_id": self.network_id,
            "mac_address": self.mac_address,
            "fixed_ips": self.fixed_ips_view(),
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

    kind: str  # network, subnet, port, floating IP, MAC, address or volume
    key: str
    address: str = ""

    @classmethod
    def of_mac(cls, network_id: str, mac_address: str) -> "Reservation":
        return cls("MAC", f"{network_id} {mac_address}")
