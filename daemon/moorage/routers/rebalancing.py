"""The moves that even the agents' load."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from moorage.routers.drivers import Candidate
from moorage.routers.planner import Planner
from moorage.routers.records import Move, Router


class Rebalancing:
    """Each move goes from the fullest agent that can give to the emptiest that can take."""

    def __init__(self, planner: Planner, routers: Iterable[tuple[Router, list[str]]]) -> None:
        """`routers` has each router with its hosts."""
        self._planner, self._agents = planner, planner.working()
        self._held: dict[str, list[str]] = {}
        # By host and then by kind: routers of a kind can go to the same places, so one is tried.
        self._kinds: dict[str, dict[Hashable, dict[str, Router]]] = defaultdict(dict)
        for router, hosts in routers:
            self._enter(router, hosts)

    def moves(self) -> Iterator[Move]:
        while found := self._next():
            router, source, target = found
            hosts = self._withdraw(router)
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
        for alike in self._kinds[source.host].values():
            router = next(reversed(alike.values()))
            target = self._planner.lighter(router, source, self._held[router.id])
            if target and (best is None or target.load < best[1].load):
                best = router, target
                if target.load == lightest:
                    break
        return best

    def _enter(self, router: Router, hosts: list[str]) -> None:
        self._held[router.id], kind = hosts, _kind(router, hosts)
        for host in hosts:
            self._kinds[host].setdefault(kind, {})[router.id] = router

    def _withdraw(self, router: Router) -> list[str]:
        hosts = self._held.pop(router.id)
        kind = _kind(router, hosts)
        for host in hosts:
            del self._kinds[host][kind][router.id]
            if not self._kinds[host][kind]:
                del self._kinds[host][kind]
        return hosts


def _kind(router: Router, hosts: list[str]) -> Hashable:
    needs = router.distributed, router.external_network_id, router.availability_zone_hints
    return needs, frozenset(hosts)
