"""Checks a network's subnets, and fills in their defaults. No I/O."""

import ipaddress
import itertools
import uuid
from collections.abc import Sequence

from moorage.networks.records import (
    Address,
    Cidr,
    HostRoute,
    Pool,
    Subnet,
    SubnetSpec,
    parse_address,
    parse_cidr,
)
from moorage_rpc.exceptions import InvalidRequest


def build_subnets(network_id: str, specs: Sequence[SubnetSpec]) -> tuple[Subnet, ...]:
    subnets = []
    for index, spec in enumerate(specs):
        try:
            subnets.append(_build(network_id, spec))
        except ValueError as error:
            raise InvalidRequest(f"subnets[{index}]: {error}") from None
    check_apart(subnets)
    return tuple(subnets)


def check_apart(subnets: Sequence[Subnet]) -> None:
    """Refuses subnets of one network that overlap or share an id."""
    cidrs = sorted((ipaddress.ip_network(s.cidr) for s in subnets), key=lambda c: (c.version, c))
    for one, other in itertools.pairwise(cidrs):
        if one.version == other.version and one.overlaps(other):
            raise InvalidRequest(f"subnets: the cidr {one} overlaps {other}")
    if len({subnet.id for subnet in subnets}) != len(subnets):
        raise InvalidRequest("subnets: two have the same id")


def is_assignable(address: Address, cidr: Cidr) -> bool:
    """Says whether a port may ask for the address. Only IPv4 keeps a subnet's ends for itself."""
    first, last = _pool_range(cidr)
    return address in cidr and (cidr.version == 6 or first <= int(address) <= last)


def slaac_address(subnet: Subnet, mac_address: str) -> str:
    """Gives the address that a guest derives from its MAC address (modified EUI-64)."""
    mac = bytes.fromhex(mac_address.replace(":", ""))
    interface_id = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    return str(ipaddress.ip_network(subnet.cidr)[int.from_bytes(interface_id, "big")])


def _pool_range(cidr: Cidr) -> tuple[int, int]:
    """Gives the first and the last address for pools. In a subnet of one or two, all count."""
    if cidr.num_addresses <= 2:
        return int(cidr[0]), int(cidr[-1])
    return int(cidr[1]), int(cidr[-2 if cidr.version == 4 else -1])


def _build(network_id: str, spec: SubnetSpec) -> Subnet:
    cidr = parse_cidr(spec.cidr, "cidr")
    if spec.ip_version not in (None, cidr.version):
        raise ValueError(f"ip_version is {spec.ip_version}, but the cidr is {cidr}")
    gateway = _gateway(spec, cidr)
    subnet = Subnet(
        # The same subnet gets the same id, so that creating its network again changes nothing.
        spec.id or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{network_id}/{cidr}")),
        network_id,
        spec.name,
        str(cidr),
        cidr.version,
        str(gateway) if gateway else None,
        _pools(spec, cidr, gateway),
        tuple(str(parse_address(each, "dns_nameservers")) for each in spec.dns_nameservers or ()),
        spec.enable_dhcp,
        tuple(_host_route(each, cidr) for each in spec.host_routes or ()),
        spec.ipv6_ra_mode,
        spec.ipv6_address_mode,
    )
    _check_ipv6_modes(subnet, cidr)
    return subnet


def _address_like(cidr: Cidr, text: str, field: str) -> Address:
    if (address := parse_address(text, field)).version != cidr.version:
        raise ValueError(f"{field}: {address} is not IPv{cidr.version}, as {cidr} is")
    return address


def _gateway(spec: SubnetSpec, cidr: Cidr) -> Address | None:
    """Gives the gateway. It may lie outside the cidr, as a link-local one does."""
    if not spec.gateway_ip:
        return cidr[1] if spec.gateway_ip == "" and cidr.num_addresses > 2 else None
    gateway = _address_like(cidr, spec.gateway_ip, "gateway_ip")
    if gateway in cidr and not is_assignable(gateway, cidr):
        raise ValueError(f"gateway_ip: {gateway} is no host's address in {cidr}")
    return gateway


def _pools(spec: SubnetSpec, cidr: Cidr, gateway: Address | None) -> tuple[Pool, ...]:
    first, last = _pool_range(cidr)

    def inside(text: str) -> int:
        address = _address_like(cidr, text, "allocation_pools")
        if not first <= int(address) <= last:
            raise ValueError(f"allocation_pools: {address} is no host's address in {cidr}")
        return int(address)

    pools = sorted((inside(each.start), inside(each.end)) for each in spec.allocation_pools or ())
    if any(start > end for start, end in pools) or any(
        a[1] >= b[0] for a, b in itertools.pairwise(pools)
    ):
        raise ValueError("allocation_pools must each run upwards, and must not overlap")
    ranges = pools or [(first, last)]
    if gateway:  # it goes only to a port that asks for it
        cut = int(gateway)
        halves = [half for a, b in ranges for half in ((a, min(b, cut - 1)), (max(a, cut + 1), b))]
        ranges = [(start, end) for start, end in halves if start <= end]
    kind = type(cidr.network_address)
    return tuple(Pool(str(kind(start)), str(kind(end))) for start, end in ranges)


def _host_route(route: HostRoute, cidr: Cidr) -> HostRoute:
    destination = parse_cidr(route.destination, "host_routes")
    # With host bits, it is unclear whether the one host or its network is meant.
    if _address_like(cidr, route.destination.partition("/")[0], "host_routes") != destination[0]:
        raise ValueError(f"host_routes: the destination {route.destination} has host bits set")
    return HostRoute(str(destination), str(_address_like(cidr, route.nexthop, "host_routes")))


def _check_ipv6_modes(subnet: Subnet, cidr: Cidr) -> None:
    modes = {subnet.ipv6_ra_mode, subnet.ipv6_address_mode} - {None}
    if modes and not (cidr.version == 6 and subnet.enable_dhcp):
        raise ValueError("ipv6_ra_mode and ipv6_address_mode need an IPv6 cidr, and enable_dhcp")
    if len(modes) > 1:
        raise ValueError("ipv6_ra_mode and ipv6_address_mode must be equal if both are given")
    if subnet.uses_slaac and cidr.prefixlen != 64:
        raise ValueError(f"cidr: the mode {modes.pop()} needs a /64, and {cidr} is none")
