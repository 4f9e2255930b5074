"""Filters that place an instance near other instances or addresses, or away from them."""

import ipaddress

import numpy as np

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import Host
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest


class ServerGroupAntiAffinityFilter(Filter):
    """Passes hosts that have fewer members of the server group than its limit."""

    reason = "already has its share of the server group"
    enforces = "anti-affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        group = request.group
        if group is None or group.policy != self.enforces:
            return None
        return hosts.pick(group.members) < group.max_per_host


class ServerGroupAffinityFilter(Filter):
    """Passes the host of the server group's members, or any host for its first member."""

    reason = "is not where the server group runs"
    enforces = "affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        group = request.group
        if group is None or group.policy != self.enforces:
            return None
        return hosts.pick(group.members) > 0 if group.is_placed else np.ones(len(hosts), bool)


class DifferentHostFilter(Filter):
    """Passes hosts that run none of the instances in the hint `different_host`."""

    reason = "runs an instance named in different_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("different_host")
        return ~hosts.running(instances) if instances else None


class SameHostFilter(Filter):
    """Passes hosts that run one of the instances in the hint `same_host`."""

    reason = "runs no instance named in same_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("same_host")
        return hosts.running(instances) if instances else None


class SimpleCIDRAffinityFilter(Filter):
    """Passes hosts in the network given by the hints `build_near_host_ip` and `cidr`."""

    reason = "is outside the network of build_near_host_ip"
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
