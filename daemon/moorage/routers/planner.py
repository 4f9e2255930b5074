"""Plans router moves from a snapshot of the agents. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from moorage.agents.records import Agent
from moorage.routers.drivers import BUILT_IN, Candidate, Driver, LeastRoutersScheduler
from moorage.routers.eligibility import objection
from moorage.routers.records import Move, Router


class Rules(NamedTuple):
    """The configured driver, the bounds on an HA router's replicas, and the default zones."""

    driver: Driver
    min_replicas: int
    max_replicas: int  # 0: no limit
    default_zones: tuple[str, ...] = ()

    def with_hints(self, router: Router) -> Router:
        """Returns the router as drivers see it: the default zones stand in for missing hints."""
        if router.availability_zone_hints or not self.default_zones:
            return router
        return replace(router, availability_zone_hints=self.default_zones)

    def lacks_agents(self, router: Router, bindings: int) -> bool:
        limit = self.max_replicas if router.ha else 1
        return not limit or bindings < limit


class Planner:
    """Makes one plan, and counts its own moves, so that a batch spreads over the agents.

    In every method, `bound` lists the router's hosts, and `among` limits where it may go.
    `suspects` are the hosts whose agents look dead, whether or not they are declared dead.
    """

    def __init__(
        self, rules: Rules, agents: Iterable[Agent], loads: Mapping[str, int], suspects: Set[str]
    ) -> None:
        self._rules, self._suspects = rules, suspects
        self._agents = {agent.host: agent for agent in agents}
        self._all = {
            host: Candidate(host, agent.availability_zone, loads[host])
            for host, agent in sorted(self._agents.items())
        }
        self._eligible: dict[tuple[bool, str | None], list[Candidate]] = {}

    def schedule(
        self, router: Router, bound: Sequence[str], among: Collection[str] | None = None
    ) -> list[Move]:
        """Plans the missing bindings. An HA router gets none if it would have too few."""
        candidates, hosts = self._candidates(router, bound, among), list(bound)
        while self._rules.lacks_agents(router, len(hosts)):
            # For a binding that does not exist yet, an agent that may be dead is better than none.
            target = self._ask_driver(router, self._trusted(candidates), hosts)
            target = target or self._ask_driver(router, candidates, hosts)
            if target is None:
                break
            candidates.remove(target)
            hosts.append(target.host)
        if router.ha and not bound and len(hosts) < self._rules.min_replicas:
            return []
        return [self.count(Move(router.id, None, host)) for host in hosts[len(bound) :]]

    def adopt(self, router: Router, bound: Sequence[str], host: str) -> list[Move]:
        """Plans the binding, if any, that one agent takes when it syncs."""
        candidates = self._candidates(router, bound, None)
        own = [each for each in candidates if each.host == host]
        if not (
            self._rules.lacks_agents(router, len(bound)) and self._ask_driver(router, own, bound)
        ):
            return []
        if router.ha and not bound:
            accepted = [each for each in candidates if self._ask_driver(router, [each], bound)]
            if len(accepted) < self._rules.min_replicas:
                return []
        return [self.count(Move(router.id, None, host))]

    def move(
        self,
        router: Router,
        source: str,
        bound: Sequence[str],
        among: Collection[str] | None = None,
    ) -> Move | None:
        """Plans the move of one binding, never to an agent that looks dead."""
        candidates = self._trusted(self._candidates(router, bound, among))
        target = self._ask_driver(router, candidates, [host for host in bound if host != source])
        return self.count(Move(router.id, source, target.host)) if target else None

    def choose(
        self, router: Router, bound: Sequence[str], excluded: Collection[str | None]
    ) -> str | None:
        """Picks another target for a move that was refused, without counting it."""
        candidates = [
            each for each in self._candidates(router, bound, None) if each.host not in excluded
        ]
        target = self._ask_driver(router, self._trusted(candidates), bound)
        return target.host if target else None

    def vacate(self, router: Router, source: str, bound: Sequence[str]) -> Move | None:
        """Plans a move, or drops a replica that has nowhere to go if enough others work."""
        if move := self.move(router, source, bound):
            return move
        working = [host for host in bound if host != source and self._is_working(host)]
        is_spare = router.ha and len(working) >= self._rules.min_replicas
        return self.count(Move(router.id, source, None)) if is_spare else None

    def refuses_whole_kind(self, router: Router, bound: Sequence[str]) -> bool:
        """Says whether this router's refusal also holds for all routers of its kind.

        It may not with a plug-in driver, which can judge a router by anything, such as its project.
        """
        is_built_in = type(self._rules.driver) in BUILT_IN
        return is_built_in or not self._candidates(router, bound, None)

    def working(self) -> list[Candidate]:
        """Returns the open agents that look alive. Their loads change as the plan grows."""
        return [each for host, each in self._all.items() if self._is_working(host)]

    def less_loaded_target(
        self, router: Router, source: Candidate, bound: Sequence[str]
    ) -> Candidate | None:
        """Picks an agent to which a move would even the load, without counting the move."""
        others = self._trusted(self._candidates(router, bound, None))
        lighter = [each for each in others if each.load < source.load - 1]
        driver = self._rules.driver
        driver = driver if getattr(driver, "evens_load", False) else LeastRoutersScheduler()
        zones = [self._all[host].zone for host in bound if host != source.host]
        # The source is a candidate too, so the driver can keep the router for its zone's sake.
        target = driver(self._rules.with_hints(router), [*lighter, source], zones)
        return None if target is source else target

    def count(self, move: Move) -> Move:
        for host, change in ((move.source, -1), (move.target, 1)):
            if host:
                self._all[host].load += change
        return move

    def explain(self, router: Router, host: str, bound: Sequence[str]) -> tuple[bool, str]:
        """Returns whether the router could be moved to the host now, and the reason."""
        agent = self._agents[host]
        if host in bound:
            return False, "has the router" + ("" if agent.alive else ", but is dead")
        if found := objection(router, agent):
            return False, found[1]
        if host in self._suspects or not agent.alive:
            return False, "has been silent for half the down time" if agent.alive else "is dead"
        if not self._ask_driver(router, [self._all[host]], bound):
            return False, f"is in the zone {agent.availability_zone}, and the driver refuses it"
        return True, "may take it"

    def _is_working(self, host: str) -> bool:
        agent = self._agents[host]
        is_open = agent.admin_state_up and not agent.holds_foreign_routers
        return agent.alive and is_open and host not in self._suspects

    def _candidates(
        self, router: Router, bound: Sequence[str], among: Collection[str] | None
    ) -> list[Candidate]:
        kind = router.distributed, router.external_network_id
        if kind not in self._eligible:
            agents = [a for a in self._agents.values() if a.alive and not objection(router, a)]
            self._eligible[kind] = [self._all[agent.host] for agent in agents]
        free = [each for each in self._eligible[kind] if each.host not in bound]
        return free if among is None else [each for each in free if each.host in among]

    def _trusted(self, candidates: list[Candidate]) -> list[Candidate]:
        return [each for each in candidates if each.host not in self._suspects]

    def _ask_driver(
        self, router: Router, candidates: list[Candidate], staying: Iterable[str]
    ) -> Candidate | None:
        zones = [self._all[host].zone for host in staying]
        router = self._rules.with_hints(router)
        return self._rules.driver(router, candidates, zones) if candidates else None
