"""Keeps each host's routers in the order in which they move, so a batch reads only its own."""

import bisect
import heapq
from collections.abc import Callable, Iterator
from typing import Any

from moorage.db.collection import Index
from moorage.routers.planner import Planner
from moorage.routers.queries import Routers
from moorage.routers.records import Binding, Departure, Move, Router

Kind = tuple[Any, ...]
SortKey = tuple[int, str]  # a rank, and the router's id
_Source = Router | Binding | Departure


def kind_of(router: Router, hosts: list[str]) -> Kind:
    """Returns a key that is equal for routers that may go to the same agents."""
    needs = router.distributed, router.external_network_id or "", router.availability_zone_hints
    return router.ha, router.is_manually_unbound, *needs, *sorted(hosts)


class MoveOrder:
    """One host's routers, sorted by rank and id, and grouped by kind so a kind can be skipped."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[SortKey, Kind]] = {}
        self._by_kind: dict[Kind, list[SortKey]] = {}
        self._firsts: list[tuple[SortKey, Kind]] = []  # the first router of each kind

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, router_id: str, rank: int, kind: Kind) -> None:
        key, alike = (rank, router_id), self._by_kind.setdefault(kind, [])
        if not alike or key < alike[0]:
            if alike:
                _remove(self._firsts, (alike[0], kind))
            bisect.insort(self._firsts, (key, kind))
        bisect.insort(alike, key)
        self._entries[router_id] = key, kind

    def discard(self, router_id: str) -> None:
        if not (entry := self._entries.pop(router_id, None)):
            return
        key, kind = entry
        alike = self._by_kind[kind]
        if _remove(alike, key) == 0:
            _remove(self._firsts, entry)
            if alike:
                bisect.insort(self._firsts, (alike[0], kind))
            else:
                del self._by_kind[kind]

    def kinds(self) -> Iterator[tuple[Kind, Iterator[str]]]:
        for _, kind in self._firsts:
            yield kind, (router_id for _, router_id in self._by_kind[kind])

    def walk(self, skipped: set[Kind]) -> Iterator[tuple[str, Kind]]:
        """Yields the routers in order. The caller may add kinds to `skipped` meanwhile."""
        firsts = ((key, kind, 0) for key, kind in self._firsts)
        heap = [first] if (first := next(firsts, None)) else []
        while heap:
            (_, router_id), kind, index = heapq.heappop(heap)
            yield router_id, kind
            if index == 0 and (first := next(firsts, None)):
                heapq.heappush(heap, first)
            if kind not in skipped and index + 1 < len(alike := self._by_kind[kind]):
                heapq.heappush(heap, (alike[index + 1], kind, index + 1))


class MoveOrders:
    """Builds a host's `MoveOrder` on first use, and then keeps it up to date."""

    def __init__(
        self,
        routers: Routers,
        rank: Callable[[Router, str], int] = lambda router, host: 0,
        of_departures: bool = False,
    ) -> None:
        """Orders each host's routers by `rank`; with `of_departures`, those that left it."""
        self._routers, self._rank, bindings = routers, rank, routers.bindings
        self._of_host: Index[Any] = bindings.on_host
        self._of_router: Index[Any] = bindings.of_router
        self._orders: dict[str, MoveOrder] = {}
        self._changed: dict[str, set[str]] = {}  # by host: the routers to sort in again
        routers.records.observe(self._mark_changed)
        bindings.records.observe(self._mark_changed)
        if of_departures:
            self._of_host, self._of_router = bindings.departed_from, bindings.departures_of
            bindings.departures.observe(self._mark_changed)

    def of(self, host: str) -> MoveOrder:
        """Returns the host's order, which is valid until the records next change."""
        if host not in self._orders:
            self._orders[host] = MoveOrder()
            self._changed[host] = {each.router_id for each in self._of_host[host]}
        order, changed, self._changed[host] = self._orders[host], self._changed[host], set()
        for router_id in sorted(changed):
            order.discard(router_id)
            if any(each.host == host for each in self._of_router[router_id]):
                router = self._routers.get(router_id)
                kind = kind_of(router, self._routers.bindings.hosts(router_id))
                order.add(router_id, self._rank(router, host), kind)
        return order

    def moves(
        self,
        host: str,
        planner: Planner,
        plan: Callable[[Router, str, list[str]], Move | None],
        is_free: Callable[[str], bool],
    ) -> Iterator[Move]:
        """Yields `plan(router, host, the router's hosts)` for each router that can move."""
        stuck: set[Kind] = set()
        for router_id, kind in self.of(host).walk(skipped=stuck):
            if not is_free(router_id):
                continue
            router, bound = self._routers.get(router_id), self._routers.bindings.hosts(router_id)
            if move := plan(router, host, bound):
                yield move
            elif planner.refuses_whole_kind(router, bound):
                stuck.add(kind)

    def _mark_changed(self, old: _Source | None, new: _Source | None) -> None:
        if not (self._orders and (record := old or new)):
            return
        router_id = record.id if isinstance(record, Router) else record.router_id
        hosts = {each.host for each in self._of_router[router_id]}
        for host in hosts if isinstance(record, Router) else {record.host, *hosts}:
            if (changed := self._changed.get(host)) is not None:
                changed.add(router_id)
                if len(changed) > len(self._orders[host]):  # rebuilding is cheaper now
                    del self._orders[host], self._changed[host]


def _remove(ordered: list[Any], item: Any) -> int:
    del ordered[index := bisect.bisect_left(ordered, item)]
    return index
