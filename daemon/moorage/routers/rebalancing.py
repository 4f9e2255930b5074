"""Plans the moves that even the agents' load."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from moorage.routers.drivers import Candidate
from moorage.routers.move_order import Kind, MoveOrders, kind_of
from moorage.routers.queries import Routers
from moorage.routers.records import Move, Router


class Rebalancing:
    """Moves routers one at a time from the fullest agent to the emptiest that can take one.

    Routers of one kind can go to the same agents, so only one of each kind is tried. Routers are
    loaded only when needed, so the first moves cost the same in a cloud of any size.
    """

    def __init__(
        self, routers: Routers, orders: MoveOrders, is_free: Callable[[str], bool]
    ) -> None:
        self._routers, self._orders, self._is_free = routers, orders, is_free
        self._planner = routers.planner()
        self._agents = self._planner.working()
        # The routers loaded so far, with the planned moves applied.
        self._hosts: dict[str, list[str]] = {}
        self._loaded: dict[str, dict[Kind, dict[str, Router]]] = defaultdict(dict)
        # What is not loaded yet: each host's further kinds, and each kind's further routers.
        self._unread_kinds: dict[str, Iterator[tuple[Kind, Iterator[str]]]] = {}
        self._unread_ids: dict[tuple[str, Kind], Iterator[str]] = {}

    def moves(self) -> Iterator[Move]:
        while found := self._next():
            router, source, target = found
            hosts = self._hosts[router.id]
            self._remove(router, hosts)
            self._add(router, [target if host == source else host for host in hosts])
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
            target = self._planner.less_loaded_target(router, source, self._hosts[router.id])
            if target and (best is None or target.load < best[1].load):
                best = router, target
                if target.load == lightest:
                    break
        return best

    def _one_of_each_kind(self, host: str) -> Iterator[Router]:
        for alike in self._loaded[host].values():
            yield next(reversed(alike.values()))
        if host not in self._unread_kinds:
            self._unread_kinds[host] = self._orders.of(host).kinds()
        for kind, router_ids in self._unread_kinds[host]:
            self._unread_ids[host, kind] = router_ids
            if router := self._load_next(host, kind):
                yield router

    def _load_next(self, host: str, kind: Kind) -> Router | None:
        """Loads the host's next router of this kind, unless one is loaded already."""
        if kind in self._loaded[host]:
            return None
        for router_id in self._unread_ids.get((host, kind), ()):
            if router_id not in self._hosts and self._is_free(router_id):
                router = self._routers.get(router_id)
                self._add(router, self._routers.bindings.hosts(router_id))
                return router
        return None

    def _add(self, router: Router, hosts: list[str]) -> None:
        self._hosts[router.id], kind = hosts, kind_of(router, hosts)
        for host in hosts:
            self._loaded[host].setdefault(kind, {})[router.id] = router

    def _remove(self, router: Router, hosts: list[str]) -> None:
        kind = kind_of(router, hosts)
        for host in hosts:
            del self._loaded[host][kind][router.id]
            if not self._loaded[host][kind]:
                del self._loaded[host][kind]
        for host in hosts:
            self._load_next(host, kind)
