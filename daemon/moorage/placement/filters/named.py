"""The hosts that a request names. These are not configured: they run whenever it names any."""

import numpy as np

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class IgnoreHosts(Filter):
    reason = "is in ignore_hosts"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "ignore_hosts"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return ~_called(hosts, request.properties.ignore_hosts or [])


class ForceHosts(Filter):
    reason = "is not in force_hosts"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "force_hosts"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return _called(hosts, request.properties.force_hosts or [])


class ForceNodes(Filter):
    reason = "is not in force_nodes"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "force_nodes"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.among(hosts.cluster.by_node.of(request.properties.force_nodes or []))


def _called(hosts: Hosts, names: list[str]) -> Mask:
    """As in Nova, case is ignored, but only for a name that no host has exactly."""
    by_host = hosts.cluster.by_host
    mask = hosts.among(by_host.of(names))
    if inexact := [_digest(name) for name in names if not by_host[name]]:
        digests = hosts.derived("caseless name", lambda host: _digest(host.host), np.int64)
        mask |= np.isin(digests, inexact)
    return mask


def _digest(name: str) -> int:
    return hash(name.lower())
