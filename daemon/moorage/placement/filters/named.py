"""Filters for the hosts that a request or an operator names. They cannot be configured."""

from collections.abc import Callable

import numpy as np

from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class Limit(Filter):
    """A filter that comes with the request, and not with the configuration."""

    once_per_request = True

    def __init__(self, name: str, reason: str, mask: Callable[[Hosts], Mask]) -> None:
        self.name, self.reason, self._mask = name, reason, mask

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return self._mask(hosts)


class Pick(Limit):
    """A limit to the hosts that the caller means."""

    picks_hosts = True


def _not_switched_off(hosts: Hosts) -> Mask:
    return ~hosts.among(hosts.cluster.by_host.of(hosts.cluster.switches))


# It runs where ComputeFilter does not, since the operator's switch holds whatever is configured.
SWITCHES = Limit("disabled hosts", "is disabled", _not_switched_off)


def limits_of(request: Request) -> list[Filter]:
    """Gives a filter for each way in which the request names hosts."""
    limits: list[Filter] = []
    other = "is not the one requested"
    if host := request.requested_host:
        limits += [Pick("requested host", other, lambda h: h.among(h.cluster.by_host[host]))]
    if node := request.requested_node:
        limits += [Pick("requested node", other, lambda h: h.among(h.cluster.by_node[node]))]
    if ignored := request.properties.ignore_hosts:
        limits += [Limit("ignore_hosts", "is in ignore_hosts", lambda h: ~_named(h, ignored))]
    if forced := request.properties.force_hosts:
        limits += [Pick("force_hosts", "is not in force_hosts", lambda h: _named(h, forced))]
    if nodes := request.properties.force_nodes:
        reason = "is not in force_nodes"
        limits += [Pick("force_nodes", reason, lambda h: h.among(h.cluster.by_node.of(nodes)))]
    return limits


def _named(hosts: Hosts, names: list[str]) -> Mask:
    """Marks the named hosts. As in Nova, case is ignored unless a host has the exact name."""
    by_host = hosts.cluster.by_host
    mask = hosts.among(by_host.of(names))
    if inexact := [_digest(name) for name in names if not by_host[name]]:
        digests = hosts.derived("caseless name", lambda host: _digest(host.host), np.int64)
        mask |= np.isin(digests, inexact)
    return mask


def _digest(name: str) -> int:
    return hash(name.lower())
