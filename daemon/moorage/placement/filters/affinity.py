"""Filters that place an instance near other instances or addresses, or away from them."""

import ipaddress

from moorage.placement import groups
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import Host
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest


class _GroupFilter(Filter):
    """Passes hosts on which one more member obeys the server group's hard policy."""

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        group = request.group
        return groups.admits(group, hosts) if group and group.policy == self.enforces else None

    def explain(self, host: Hosts, request: Request) -> str:
        assert request.group is not None
        return groups.why_not_admitted(request.group, host)


class ServerGroupAntiAffinityFilter(_GroupFilter):
    """Passes hosts that have fewer members of the server group than its limit."""

    enforces = "anti-affinity"


class ServerGroupAffinityFilter(_GroupFilter):
    """Passes the host of the server group's members, or any host for its first member."""

    enforces = "affinity"


class DifferentHostFilter(Filter):
    """Passes hosts that run none of the instances in the hint `different_host`."""

    reason = "runs an instance named in different_host"
    hint_name = "different_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("different_host")
        return ~hosts.running(instances) if instances else None


class SameHostFilter(Filter):
    """Passes hosts that run one of the instances in the hint `same_host`."""

    reason = "runs no instance named in same_host"
    hint_name = "same_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("same_host")
        return hosts.running(instances) if instances else None


class SimpleCIDRAffinityFilter(Filter):
    """Passes hosts in the network given by the hints `build_near_host_ip` and `cidr`."""

    reason = "is outside the network of build_near_host_ip"
    hint_name = "build_near_host_ip"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not (near := request.hint("build_near_host_ip")):
            return None
        prefix = (request.hint("cidr") or "24").removeprefix("/")
        try:
            network = ipaddress.ip_network(f"{near}/{prefix}", strict=False)
        except ValueError as error:
            raise InvalidRequest(f"scheduler_hints.build_near_host_ip: {error}") from None
        addresses = hosts.derived("address", _host_address, "S17")
        first, last = _sortable(network.network_address), _sortable(network.broadcast_address)
        inside: Mask = (addresses >= first) & (addresses <= last)
        return inside


def _sortable(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bytes:
    return bytes([address.version]) + address.packed


def _host_address(host: Host) -> bytes:
    return _sortable(ipaddress.ip_address(host.host_ip)) if host.host_ip else b""
