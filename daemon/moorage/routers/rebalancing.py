"""The moves that even the agents' load."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from moorage.routers.drivers import Candidate
from moorage.routers.move_order import Kind, MoveOrders, kind_of
from moorage.routers.records import Move, Router
from moorage.routers.room import Routers


class Rebalancing:
    """Each move goes from the fullest agent that can give to the emptiest that can take.

    Routers of a kind can go to the same places, so one is tried. It is taken from its host's
    lineup only when it is needed, so the first moves cost the same in a cloud of any size.
    """

    def __init__(
        self, routers: Routers, lineups: MoveOrders, is_free: Callable[[str], bool]
    ) -> None:
        self._routers, self._lineups, self._is_free = routers, lineups, is_free
        self._planner = routers.planner()
        self._agents = self._planner.working()
        # The routers that have been taken, as the plan leaves them.
        self._held: dict[str, list[str]] = {}
        self._taken: dict[str, dict[Kind, dict[str, Router]]] = defaultdict(dict)
        # What the lineups still have: whole kinds by host, and the rest of those that were begun.
        self._further_kinds: dict[str, Iterator[tuple[Kind, Iterator[str]]]] = {}
        self._further_alike: dict[tuple[str, Kind], Iterator[str]] = {}

    def moves(self) -> Iterator[Move]:
        while found := self._next():
            router, source, target = found
            hosts = self._held[router.id]
            self._withdraw(router, hosts)
            self._enter(router, [target if host == source else host for host in hosts])
            yield self._planner.count(Move(router.id, source, target))

    def _next(self) -> tuple[Router, str, str] | None:
        lightest = min((agent.load for agent in self._agents), default=0)
        for source in sorted(self._agents, key=lambda agent: -agent.load):
            if source.load > lightest + 1 and (found := self._best_of(source, lightest)):
                return found[0], source.host, found[1].host
        return None

    def _best_of(self, source: Candidate, lightest: int) -> tuple[Router, Candidate] | None:
        best: tuple[Router, Candidate] | None = None
        for router in self._one_of_each_kind(source.host):
            target = self._planner.lighter(router, source, self._held[router.id])
            if target and (best is None or target.load < best[1].load):
                best = router, target
                if target.load == lightest:
                    break
        return best

    def _one_of_each_kind(self, host: str) -> Iterator[Router]:
        for alike in self._taken[host].values():
            yield next(reversed(alike.values()))
        if host not in self._further_kinds:
            self._further_kinds[host] = self._lineups.of(host).kinds()
        for kind, router_ids in self._further_kinds[host]:
            self._further_alike[host, kind] = router_ids
            if router := self._take(host, kind):
                yield router

    def _take(self, host: str, kind: Kind) -> Router | None:
        """Another router of the kind, if the host has none of it among those taken."""
        if kind in self._taken[host]:
            return None
        for router_id in self._further_alike.get((host, kind), ()):
            if router_id not in self._held and self._is_free(router_id):
                router = self._routers.get(router_id)
                self._enter(router, self._routers.bindings.hosts(router_id))
                return router
        return None

    def _enter(self, router: Router, hosts: list[str]) -> None:
        self._held[router.id], kind = hosts, kind_of(router, hosts)
        for host in hosts:
            self._taken[host].setdefault(kind, {})[router.id] = router

    def _withdraw(self, router: Router, hosts: list[str]) -> None:
        kind = kind_of(router, hosts)
        for host in hosts:
            del self._taken[host][kind][router.id]
            if not self._taken[host][kind]:
                del self._taken[host][kind]
        for host in hosts:
            self._take(host, kind)
