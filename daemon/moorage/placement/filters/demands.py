"""Filters for the resource classes and traits that a request asks for.

As under Placement, they hold whichever filters are enabled.
"""

import functools

import numpy as np

from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter


class TraitFilter(Filter):
    """Passes hosts that have every required trait, and no forbidden one."""

    once_per_request = True

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.traits.test(_suits, request.demand.required, request.demand.forbidden)

    def explain(self, host: Hosts, request: Request) -> str:
        traits, demand = host.record(0).traits, request.demand
        absent = [f"lacks the trait {name}" for name in sorted(demand.required.difference(traits))]
        unwanted = sorted(demand.forbidden.intersection(traits))
        return " and ".join([*absent, *(f"has the forbidden trait {name}" for name in unwanted)])


def _suits(traits: tuple[str, ...], required: frozenset[str], forbidden: frozenset[str]) -> bool:
    return required.issubset(traits) and forbidden.isdisjoint(traits)


class ResourceClassFilter(Filter):
    """Passes hosts with enough of each class beyond vCPUs, RAM and disk."""

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        wanted = request.demand.size.resources
        return functools.reduce(np.logical_and, (hosts.resource(name) >= n for name, n in wanted))

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        """Returns the amounts that are short. A host without the class counts as farthest."""
        total = np.zeros(len(hosts))
        for name, amount in request.demand.size.resources:
            total += np.maximum(amount - hosts.resource(name), 0)
            if (columns := hosts.cluster.table.classes.get(name)) is not None:
                total += amount * (hosts.pick(columns[0]) == 0)
        return total

    def explain(self, host: Hosts, request: Request) -> str:
        totals = host.record(0).resources
        return " and ".join(
            f"lacks {amount - free:.0f} {name}" if totals.get(name) else f"has no {name}"
            for name, amount in request.demand.size.resources
            if (free := host.resource(name)[0]) < amount
        )
