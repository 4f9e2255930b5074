"""The rules of a security group, checked as Neutron checks them."""

from typing import Annotated, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.networks.records import parse_cidr
from moorage.records import Label, Record

# The names that Neutron knows, with IANA's numbers.
_WITH_PORTS = {"tcp": 6, "udp": 17, "dccp": 33, "sctp": 132, "udplite": 136}
_ICMP = {"icmp": 1, "ipv6-icmp": 58, "icmpv6": 58}
_ONLY_IPV6 = {"ipv6-encap": 41, "ipv6-route": 43, "ipv6-frag": 44, "ipv6-icmp": 58}
_ONLY_IPV6 |= {"ipv6-nonxt": 59, "ipv6-opts": 60}
_PROTOCOLS = {"hopopt": 0, "ip": 0, "igmp": 2, "ipip": 4, "egp": 8, "rsvp": 46, "gre": 47}
_PROTOCOLS |= {"esp": 50, "ah": 51, "ospf": 89, "vrrp": 112, "pgm": 113}
_PROTOCOLS |= _WITH_PORTS | _ICMP | _ONLY_IPV6

_PortNumber = Annotated[int, msgspec.Meta(ge=0, le=65535)]


class SecurityRule(Record, frozen=True, forbid_unknown_fields=True):
    """Traffic that a group allows. A field that is None matches anything."""

    direction: Literal["ingress", "egress"] = "ingress"
    ethertype: str = "IPv4"
    protocol: str | int | None = None  # it becomes text: a name in lower case, or a number
    port_range_min: _PortNumber | None = None  # for ICMP, the type
    port_range_max: _PortNumber | None = None  # for ICMP, the code
    remote_ip_prefix: str | None = None
    remote_group_id: Label | None = None

    def __post_init__(self) -> None:
        if not (version := {"ipv4": 4, "ipv6": 6}.get(self.ethertype.lower())):
            raise ValueError(f"ethertype: {self.ethertype!r} is neither IPv4 nor IPv6")
        force_setattr(self, "ethertype", f"IPv{version}")
        name = "" if self.protocol is None else str(self.protocol).lower()
        force_setattr(self, "protocol", None if name in ("", "any") else name)
        number = _protocol_number(name) if self.protocol else None
        if version == 4 and number in _ONLY_IPV6.values():
            raise ValueError(f"protocol {name} needs the ethertype IPv6")
        self._check_ports(number)
        force_setattr(self, "remote_group_id", self.remote_group_id or None)
        text = self.remote_ip_prefix
        prefix = parse_cidr(text, "remote_ip_prefix") if text else None
        force_setattr(self, "remote_ip_prefix", prefix and str(prefix))
        if prefix and self.remote_group_id:
            raise ValueError("remote_ip_prefix cannot go with remote_group_id")
        if prefix and prefix.version != version:
            raise ValueError(f"remote_ip_prefix {prefix} needs the ethertype IPv{prefix.version}")

    def _check_ports(self, protocol: int | None) -> None:
        low, high = self.port_range_min, self.port_range_max
        if low is None and high is None:
            return
        if protocol in _WITH_PORTS.values():
            if not (low and high and low <= high):
                raise ValueError(
                    "port_range_min and port_range_max must both be given, from 1 up and in order"
                )
        elif protocol in _ICMP.values():
            if low is None:
                raise ValueError("an ICMP code (port_range_max) needs a type (port_range_min)")
            if max(low, high or 0) > 255:
                raise ValueError("port_range_min and port_range_max are at most 255 for ICMP")
        else:
            raise ValueError(f"a port range needs the protocol icmp, {', '.join(_WITH_PORTS)}")


def _protocol_number(name: str) -> int:
    if name in _PROTOCOLS:
        return _PROTOCOLS[name]
    if name.isdecimal() and int(name) <= 255:
        return int(name)
    raise ValueError(f"protocol: {name!r} is neither a known name nor a number from 0 to 255")
