"""The allocations that Placement offers for a query: by its own answer, or by the cache."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from moorage.openstack.nova.candidates import Accepts, Amounts, amounts_of, first_allocation
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.providers import Providers
from moorage.openstack.nova.query import Query
from moorage.openstack.nova.shortfalls import Shortfall, shortfalls
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage.placement.size import DEDICATED_CLASS
from moorage.records import Json

PLACEMENT = "Placement"  # the name of the step that keeps only Placement's candidates

_QUERIES_KEPT = 256


class Offers(Protocol):
    """The candidates for one request. The caller holds the caches' lock."""

    def mask(self, hosts: Hosts) -> Mask:
        """Marks the nodes that could take the request's first instance."""

    def allocation(self, node_uuid: str, taken: Amounts, accepts: Accepts | None) -> Json | None:
        """Returns an allocation on the node that fits beside what the request has taken."""


class Answer:
    """Placement's own list of candidates."""

    def __init__(self, found: Json, nodes: Mapping[str, ComputeNode]) -> None:
        self._nodes, self._summaries = nodes, found["provider_summaries"]
        self._requests = defaultdict[str, list[Json]](list)
        self._add(found["allocation_requests"])

    def __bool__(self) -> bool:
        return bool(self._requests)

    def add_fallback(self, found: Json) -> None:
        """Adds the candidates for a query's fallback, on the hosts that have no PCPU."""
        summaries = found["provider_summaries"]
        self._summaries |= summaries
        barred = {
            each["root_provider_uuid"]
            for each in summaries.values()
            if DEDICATED_CLASS in each["resources"]
        }
        self._add(r for r in found["allocation_requests"] if barred.isdisjoint(r["allocations"]))

    def _add(self, requests: Iterable[Json]) -> None:
        for request in requests:
            for uuid in request["allocations"]:
                self._requests[uuid].append(request)

    def mask(self, hosts: Hosts) -> Mask:
        return hosts.with_ids(
            node.id for node in filter(None, map(self._nodes.get, self._requests))
        )

    def allocation(self, node_uuid: str, taken: Amounts, accepts: Accepts | None) -> Json | None:
        fitting = (each for each in self._requests[node_uuid] if self._fits(each, taken))
        return next(filter(accepts, fitting), None)

    def _fits(self, request: Json, taken: Amounts) -> bool:
        return all(
            (room := self._summaries[uuid]["resources"][name])["used"] + amount + taken[uuid, name]
            <= room["capacity"]
            for (uuid, name), amount in amounts_of(request).items()
        )


@dataclasses.dataclass
class _Verdicts:
    """For one query, whether each tree is a candidate, as of a position in the log of changes."""

    is_candidate: Mask  # by slot
    log: list[str]
    position: int
    sharing: Hashable  # what the sharing providers could give


class CandidateCache:
    """Remembers each query's candidates, and judges again only the trees that have changed."""

    def __init__(self, providers: Providers) -> None:
        self.providers = providers
        self._slots: dict[str, int] = {}  # a number for each root provider
        self._verdicts: dict[Hashable, _Verdicts] = {}

    def mask(self, query: Query, hosts: Hosts) -> Mask:
        def slot_of(node: Any) -> int:
            return self._slot(node.uuid)

        slots = hosts.derived("provider tree", slot_of, np.intp)
        if root := query.only_tree:
            is_candidate = self.allocation(query, root, Amounts()) is not None
            return np.asarray((slots == self._slot(root)) & is_candidate)
        return np.asarray(self._up_to_date(query).take(slots, mode="clip"))

    def allocation(
        self, query: Query, root_uuid: str, taken: Amounts, accepts: Accepts | None = None
    ) -> Json | None:
        tree, in_flight = self.providers.tree(root_uuid), self.providers.taken
        taken = taken + in_flight if in_flight else taken
        return tree and first_allocation(query, tree, taken, accepts)

    def _slot(self, root_uuid: str) -> int:
        return self._slots.setdefault(root_uuid, len(self._slots))

    def _up_to_date(self, query: Query) -> Mask:
        log, sharing = self.providers.changed_roots, self._sharing(query)
        known = self._verdicts.pop(key := query.key, None)
        if known and known.log is log and known.sharing == sharing:
            roots, verdicts = set(log[known.position :]), known.is_candidate
        else:
            roots, verdicts = set(self.providers.roots), np.zeros(0, bool)
        slots, nothing = list(map(self._slot, roots)), Amounts()
        if missing := max(1, len(self._slots)) - len(verdicts):
            verdicts = np.pad(verdicts, (0, missing))
        verdicts[slots] = [self.allocation(query, root, nothing) is not None for root in roots]
        self._verdicts[key] = _Verdicts(verdicts, log, len(log), sharing)
        if len(self._verdicts) > _QUERIES_KEPT:
            del self._verdicts[next(iter(self._verdicts))]
        return verdicts

    def _sharing(self, query: Query) -> Hashable:
        """Sums up the sharing providers, so that few claims on one make all verdicts stale."""
        totals, taken = query.totals, self.providers.taken
        return frozenset(
            (uuid, p.traits, p.aggregates, name, inventory, min(p.free(name, taken), totals[name]))
            for uuid, p in self.providers.sharing.items()
            for name, inventory in p.inventories.items()
            if name in totals
        )


class Cached:
    """The candidates that Placement would give, by the cache."""

    def __init__(self, cache: CandidateCache, query: Query) -> None:
        self._cache, self._query = cache, query

    def mask(self, hosts: Hosts) -> Mask:
        return self._cache.mask(self._query, hosts)

    def allocation(self, node_uuid: str, taken: Amounts, accepts: Accepts | None) -> Json | None:
        return self._cache.allocation(self._query, node_uuid, taken, accepts)


class PlacementFilter(Filter):
    """Passes Placement's candidates, and explains the other hosts from the cache."""

    once_per_request = True

    def __init__(
        self,
        offers: Offers,
        query: Query,
        providers: Providers,
        aggregate_names: Callable[[], Mapping[str, str]],
    ) -> None:
        self.name, self._offers, self._query = PLACEMENT, offers, query
        self._providers, self._aggregate_names = providers, aggregate_names
        self.taken = Amounts()  # by the request's earlier instances

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return self._offers.mask(hosts)

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        lacks = (self._lacks(hosts.record(index), {}) for index in range(len(hosts)))
        return np.array([10_000 * sum(each.distance for each in found) for found in lacks])

    def explain(self, host: Hosts, request: Request) -> str:
        node = host.record(0)
        if not self._providers.is_current:
            return "is not among Placement's candidates"
        closed = host.cluster.why_closed(node) if node.disabled else None
        texts = (each.text for each in self._lacks(node, self._aggregate_names()))
        return " and ".join((closed or text) if text == "is disabled" else text for text in texts)

    def _lacks(self, node: Any, names: Mapping[str, str]) -> list[Shortfall]:
        return shortfalls(self._query, self._providers.tree(node.uuid), self.taken, names)
