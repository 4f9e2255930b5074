"""Checks a network's subnets, and fills in their defaults. No I/O."""

import ipaddress
import itertools
import uuid
from collections.abc import Sequence

from moorage.networks.records import Address, Pool, Subnet, SubnetSpec, parse_address
from moorage_rpc.exceptions import InvalidRequest

Cidr = ipaddress.IPv4Network | ipaddress.IPv6Network


def build_subnets(network_id: str, specs: Sequence[SubnetSpec]) -> tuple[Subnet, ...]:
    subnets = []
    for index, spec in enumerate(specs):
        try:
            subnets.append(_build(network_id, spec))
        except ValueError as error:
            raise InvalidRequest(f"subnets[{index}]: {error}") from None
    cidrs = sorted((ipaddress.ip_network(s.cidr) for s in subnets), key=lambda c: (c.version, c))
    for one, other in itertools.pairwise(cidrs):
        if one.version == other.version and one.overlaps(other):
            raise InvalidRequest(f"subnets: the cidr {one} overlaps {other}")
    if len({subnet.id for subnet in subnets}) != len(subnets):
        raise InvalidRequest("subnets: two have the same id")
    return tuple(subnets)


def usable_range(cidr: Cidr) -> tuple[Address, Address]:
    """Gives the first and the last host address. In a subnet of one or two, all count."""
    if cidr.num_addresses <= 2:
        return cidr[0], cidr[-1]
    return cidr[1], cidr[-2 if cidr.version == 4 else -1]


def _build(network_id: str, spec: SubnetSpec) -> Subnet:
    try:
        cidr = ipaddress.ip_network(spec.cidr)
    except ValueError as error:
        raise ValueError(f"cidr: {error}") from None
    if "%" in spec.cidr:
        raise ValueError(f"cidr: {spec.cidr} has a scope")
    if spec.ip_version not in (None, cidr.version):
        raise ValueError(f"ip_version is {spec.ip_version}, but the cidr is {cidr}")
    first, last = usable_range(cidr)

    def inside(text: str, field: str) -> Address:
        address = parse_address(text, field)
        if address.version != cidr.version or not int(first) <= int(address) <= int(last):
            raise ValueError(f"{field}: {address} is no host's address in {cidr}")
        return address

    gateway = inside(spec.gateway_ip, "gateway_ip") if spec.gateway_ip else None
    if spec.gateway_ip == "" and cidr.num_addresses > 2:
        gateway = first
    pools = sorted(
        (int(inside(each.start, "allocation_pools")), int(inside(each.end, "allocation_pools")))
        for each in spec.allocation_pools
    )
    if any(start > end for start, end in pools) or any(
        a[1] >= b[0] for a, b in itertools.pairwise(pools)
    ):
        raise ValueError("allocation_pools must each run upwards, and must not overlap")
    ranges = pools or [(int(first), int(last))]
    if gateway:  # it is never handed out
        cut = int(gateway)
        halves = [half for a, b in ranges for half in ((a, min(b, cut - 1)), (max(a, cut + 1), b))]
        ranges = [(start, end) for start, end in halves if start <= end]
    kind = type(first)
    return Subnet(
        # The same subnet gets the same id, so that creating its network again changes nothing.
        spec.id or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{network_id}/{cidr}")),
        network_id,
        spec.name,
        str(cidr),
        cidr.version,
        str(gateway) if gateway else None,
        tuple(Pool(str(kind(start)), str(kind(end))) for start, end in ranges),
        tuple(str(parse_address(each, "dns_nameservers")) for each in spec.dns_nameservers),
        spec.enable_dhcp,
    )
