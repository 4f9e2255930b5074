"""Each host's routers in the order of their moves, so that a batch reads only what it moves."""

import bisect
import heapq
from collections.abc import Callable, Iterator
from typing import Any

from moorage.db.collection import Index
from moorage.routers.planner import Planner
from moorage.routers.records import Binding, Departure, Move, Router
from moorage.routers.room import Routers

Kind = tuple[Any, ...]
Place = tuple[int, str]  # a rank, and the router's id


def kind_of(router: Router, hosts: list[str]) -> Kind:
    """Routers of one kind may go to the same agents."""
    needs = router.distributed, router.external_network_id or "", router.availability_zone_hints
    return router.ha, router.parked, *needs, *sorted(hosts)


class MoveOrder:
    """Routers by rank and then by id. They are kept by kind, so that a kind can be passed over."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Place, Kind]] = {}
        self._alike: dict[Kind, list[Place]] = {}
        self._firsts: list[tuple[Place, Kind]] = []  # of each kind

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, router_id: str, rank: int, kind: Kind) -> None:
        place, alike = (rank, router_id), self._alike.setdefault(kind, [])
        if not alike or place < alike[0]:
            if alike:
                _remove(self._firsts, (alike[0], kind))
            bisect.insort(self._firsts, (place, kind))
        bisect.insort(alike, place)
        self._entries[router_id] = place, kind

    def discard(self, router_id: str) -> None:
        if not (entry := self._entries.pop(router_id, None)):
            return
        place, kind = entry
        alike = self._alike[kind]
        if _remove(alike, place) == 0:
            _remove(self._firsts, entry)
            if alike:
                bisect.insort(self._firsts, (alike[0], kind))
            else:
                del self._alike[kind]

    def kinds(self) -> Iterator[tuple[Kind, Iterator[str]]]:
        for _, kind in self._firsts:
            yield kind, (router_id for _, router_id in self._alike[kind])

    def walk(self, passed_over: set[Kind]) -> Iterator[tuple[str, Kind]]:
        """Gives the routers in order. The caller may add to `passed_over` as it goes."""
        firsts = ((place, kind, 0) for place, kind in self._firsts)
        waiting = [first] if (first := next(firsts, None)) else []
        while waiting:
            (_, router_id), kind, index = heapq.heappop(waiting)
            yield router_id, kind
            if index == 0 and (first := next(firsts, None)):
                heapq.heappush(waiting, first)
            if kind not in passed_over and index + 1 < len(alike := self._alike[kind]):
                heapq.heappush(waiting, (alike[index + 1], kind, index + 1))


class MoveOrders:
    """A host's lineup is made when it is first asked for, and then follows the records."""

    def __init__(
        self,
        routers: Routers,
        rank: Callable[[Router, str], int] = lambda router, host: 0,
        of_departures: bool = False,
    ) -> None:
        """`rank` gets a router and the host. With `of_departures`, they are those that left it."""
        self._routers, self._rank, bindings = routers, rank, routers.bindings
        self._of_host: Index[Any] = bindings.departed_from if of_departures else bindings.on_host
        self._of_router: Index[Any] = (
            bindings.departures_of if of_departures else bindings.of_router
        )
        self._lineups: dict[str, MoveOrder] = {}
        self._changed: dict[str, set[str]] = {}  # by host: the routers that it must look at again
        routers.records.observe(self._notice)
        bindings.records.observe(self._notice)
        if of_departures:
            bindings.departures.observe(self._notice)

    def of(self, host: str) -> MoveOrder:
        """It is current until the records next change."""
        if host not in self._lineups:
            self._lineups[host] = MoveOrder()
            self._changed[host] = {each.router_id for each in self._of_host[host]}
        lineup, changed, self._changed[host] = self._lineups[host], self._changed[host], set()
        for router_id in sorted(changed):
            lineup.discard(router_id)
            if any(each.host == host for each in self._of_router[router_id]):
                router = self._routers.get(router_id)
                kind = kind_of(router, self._routers.bindings.hosts(router_id))
                lineup.add(router_id, self._rank(router, host), kind)
        return lineup

    def moves(
        self,
        host: str,
        planner: Planner,
        plan: Callable[[Router, str, list[str]], Move | None],
        is_free: Callable[[str], bool],
    ) -> Iterator[Move]:
        """What `plan` makes of each free router, given the host and the router's own hosts."""
        stuck: set[Kind] = set()
        for router_id, kind in self.of(host).walk(passed_over=stuck):
            if not is_free(router_id):
                continue
            router, held = self._routers.get(router_id), self._routers.bindings.hosts(router_id)
            if move := plan(router, host, held):
                yield move
            elif planner.refuses_whole_kind(router, held):
                stuck.add(kind)

    def _notice(
        self, old: Router | Binding | Departure | None, new: Router | Binding | Departure | None
    ) -> None:
        if not (self._lineups and (record := old or new)):
            return
        router_id = record.id if isinstance(record, Router) else record.router_id
        hosts = {each.host for each in self._of_router[router_id]}
        for host in hosts if isinstance(record, Router) else {record.host, *hosts}:
            if (changed := self._changed.get(host)) is not None:
                changed.add(router_id)
                if len(changed) > len(self._lineups[host]):  # making it anew costs no more
                    del self._lineups[host], self._changed[host]


def _remove(ordered: list[Any], item: Any) -> int:
    del ordered[index := bisect.bisect_left(ordered, item)]
    return index
