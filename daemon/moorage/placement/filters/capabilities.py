"""The filter that compares a flavor's extra specs with the host's own fields."""

import functools
from collections.abc import Iterator

import numpy as np

from moorage.placement import facts
from moorage.placement.cluster import NUMBER_FIELDS, Cluster
from moorage.placement.filters.operators import matches, numbers_match
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import Host
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class ComputeCapabilitiesFilter(Filter):
    """Passes hosts whose fields and stats meet the flavor's extra specs."""

    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not request.flavor.extra_specs:
            return None
        masks = [mask for _, mask in _verdicts(hosts, request)]
        return functools.reduce(np.logical_and, masks) if masks else None

    def constraints(self, cluster: Cluster, request: Request) -> list[str]:
        return [key for key in request.flavor.extra_specs if key.startswith("capabilities:")]

    def explain(self, host: Hosts, request: Request) -> str:
        specs = request.flavor.extra_specs
        unmet = [f"{key} {specs[key]}" for key, mask in _verdicts(host, request) if not mask[0]]
        return f"does not meet {', '.join(unmet)}"


def _verdicts(hosts: Hosts, request: Request) -> Iterator[tuple[str, Mask]]:
    for key, value in request.flavor.extra_specs.items():
        requirement = str(value)
        scope, *path = key.split(":")
        if key == "hw:maxphysaddr_bits":
            yield key, _meets(hosts, ["cpu_info", "maxphysaddr", "bits"], f">= {requirement}")
        elif path and scope == "capabilities":
            yield key, _meets(hosts, path, requirement)
        elif key in NUMBER_FIELDS or key in facts.FIELDS:
            yield key, _meets(hosts, [key], requirement)
        elif not path:  # meant for another filter, unless the host has a stat of that name
            has_it = hosts.derived(("has stat", key), functools.partial(_has_stat, key), bool)
            yield key, ~has_it | hosts.fact(key).test(matches, requirement)


def _meets(hosts: Hosts, path: list[str], requirement: str) -> Mask:
    name = path[0]
    if len(path) == 1 and name in NUMBER_FIELDS and name not in facts.FIELDS:
        kind = float if name.endswith("_ratio") else int
        return numbers_match(getattr(hosts, name), requirement, kind)
    return hosts.fact(*path).test(matches, requirement)


def _has_stat(name: str, host: Host) -> bool:
    return name in host.stats
