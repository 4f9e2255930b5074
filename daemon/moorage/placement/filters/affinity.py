"""Filters for which instances and addresses a host is near to."""

import ipaddress

import numpy as np

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import Host
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest


class ServerGroupAntiAffinityFilter(Filter):
    reason = "already has its share of the server group"
    enforces = "anti-affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        group = request.group
        if group is None or group.policy != self.enforces:
            return None
        return hosts.pick(group.members) < group.max_per_host


class ServerGroupAffinityFilter(Filter):
    reason = "is not where the server group runs"
    enforces = "affinity"

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        group = request.group
        if group is None or group.policy != self.enforces:
            return None
        return hosts.pick(group.members) > 0 if group.is_placed else np.ones(len(hosts), bool)


class DifferentHostFilter(Filter):
    reason = "runs an instance named in different_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("different_host")
        return ~hosts.running(instances) if instances else None


class SameHostFilter(Filter):
    reason = "runs no instance named in same_host"
    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        instances = request.hint_list("same_host")
        return hosts.running(instances) if instances else None


class SimpleCIDRAffinityFilter(Filter):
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


FILTERS: list[type[Filter]] = [
    DifferentHostFilter,
    SameHostFilter,
    ServerGroupAffinityFilter,
    ServerGroupAntiAffinityFilter,
    SimpleCIDRAffinityFilter,
]
