"""The hosts that a request names. These are not configured: they run whenever it names any."""

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class IgnoreHosts(Filter):
    reason = "is in ignore_hosts"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "ignore_hosts"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(_spelled(hosts, request.properties.ignore_hosts or []))


class ForceHosts(Filter):
    reason = "is not in force_hosts"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "force_hosts"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.named(_spelled(hosts, request.properties.force_hosts or []))


class ForceNodes(Filter):
    reason = "is not in force_nodes"
    once_per_request = True

    def __init__(self) -> None:
        self.name = "force_nodes"

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.among(hosts.cluster.by_node.of(request.properties.force_nodes or []))


def _spelled(hosts: Hosts, names: list[str]) -> list[str]:
    """Nova ignores case here. A name that no host has exactly is tried in lower case."""
    return [name if hosts.cluster.by_host[name] else name.lower() for name in names]
