"""From a snapshot of the agents to moves. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from moorage.agents.records import Agent
from moorage.routers.drivers import BUILT_IN, Candidate, Driver, LeastRoutersScheduler
from moorage.routers.eligibility import objection
from moorage.routers.records import Move, Router


class Rules(NamedTuple):
    driver: Driver
    fewest_replicas: int
    most_replicas: int  # 0: no limit

    def lacks_agents(self, router: Router, bindings: int) -> bool:
        return (
            not self.most_replicas or bindings < self.most_replicas if router.ha else not bindings
        )


class Planner:
    """Makes one plan. It counts its own moves, so a batch spreads as single requests would.

    `held` is always the hosts that have the router, and `among` narrows where it may go.
    """

    def __init__(
        self,
        rules: Rules,
        agents: Iterable[Agent],
        loads: Mapping[str, int],
        quiet: Collection[str],
    ) -> None:
        """`quiet` names the hosts that look dead, whether or not a verdict has been passed."""
        self._rules, self._quiet = rules, quiet
        self._agents = {agent.host: agent for agent in agents}
        self._all = {
            host: Candidate(host, agent.availability_zone, loads[host])
            for host, agent in sorted(self._agents.items())
        }
        self._eligible: dict[tuple[bool, str | None], list[Candidate]] = {}

    def schedule(
        self, router: Router, held: Sequence[str], among: Collection[str] | None = None
    ) -> list[Move]:
        """The bindings that the router lacks. An HA router gets none if it would have too few."""
        candidates, hosts = self._candidates(router, held, among), list(held)
        while self._rules.lacks_agents(router, len(hosts)):
            # For a binding that does not exist yet, an agent that may be dead is better than none.
            target = self._ask(router, self._heard(candidates), hosts) or self._ask(
                router, candidates, hosts
            )
            if target is None:
                break
            candidates.remove(target)
            hosts.append(target.host)
        if router.ha and not held and len(hosts) < self._rules.fewest_replicas:
            return []
        return [self.count(Move(router.id, None, host)) for host in hosts[len(held) :]]

    def adopt(self, router: Router, held: Sequence[str], host: str) -> list[Move]:
        """The binding that one agent takes when it syncs, if any."""
        candidates = self._candidates(router, held, None)
        own = [each for each in candidates if each.host == host]
        if not (self._rules.lacks_agents(router, len(held)) and self._ask(router, own, held)):
            return []
        if router.ha and not held:
            accepted = [each for each in candidates if self._ask(router, [each], held)]
            if len(accepted) < self._rules.fewest_replicas:
                return []
        return [self.count(Move(router.id, None, host))]

    def move(
        self, router: Router, source: str, held: Sequence[str], among: Collection[str] | None = None
    ) -> Move | None:
        """Takes one binding elsewhere, but never to an agent that looks dead."""
        candidates = self._heard(self._candidates(router, held, among))
        target = self._ask(router, candidates, [host for host in held if host != source])
        return self.count(Move(router.id, source, target.host)) if target else None

    def choose(
        self, router: Router, held: Sequence[str], but: Collection[str | None]
    ) -> str | None:
        """Where else a move that was refused could go. Nothing is counted."""
        candidates = [each for each in self._candidates(router, held, None) if each.host not in but]
        target = self._ask(router, self._heard(candidates), held)
        return target.host if target else None

    def vacate(self, router: Router, source: str, held: Sequence[str]) -> Move | None:
        """Like `move`, but a replica with nowhere to go is dropped if enough others work."""
        if move := self.move(router, source, held):
            return move
        working = [host for host in held if host != source and self._works(host)]
        is_spare = router.ha and len(working) >= self._rules.fewest_replicas
        return self.count(Move(router.id, source, None)) if is_spare else None

    def refuses_whole_kind(self, router: Router, held: Sequence[str]) -> bool:
        """Whether a refusal of this router holds for all that have the same needs and hosts.

        A plug-in may judge a router by anything, such as its project or the agents' load.
        """
        is_built_in = type(self._rules.driver) in BUILT_IN
        return is_built_in or not self._candidates(router, held, None)

    def working(self) -> list[Candidate]:
        """The open agents that are heard from. Their loads follow the plan."""
        return [each for host, each in self._all.items() if self._works(host)]

    def lighter(self, router: Router, source: Candidate, held: Sequence[str]) -> Candidate | None:
        """Where the router could go to even the load. Nothing is counted yet."""
        others = self._heard(self._candidates(router, held, None))
        lighter = [each for each in others if each.load < source.load - 1]
        driver = self._rules.driver
        driver = driver if getattr(driver, "evens_load", False) else LeastRoutersScheduler()
        zones = [self._all[host].zone for host in held if host != source.host]
        # With the source among the candidates, the driver can say that zones matter more.
        target = driver(router, [*lighter, source], zones)
        return None if target is source else target

    def count(self, move: Move) -> Move:
        for host, change in ((move.source, -1), (move.target, 1)):
            if host:
                self._all[host].load += change
        return move

    def verdict(self, router: Router, host: str, held: Sequence[str]) -> tuple[bool, str]:
        """Whether the router could be moved to the host now, and why."""
        agent = self._agents[host]
        if host in held:
            return False, "has the router" + ("" if agent.alive else ", but is dead")
        if found := objection(router, agent):
            return False, found[1]
        if host in self._quiet or not agent.alive:
            return False, "has been silent for half the down time" if agent.alive else "is dead"
        if not self._ask(router, [self._all[host]], held):
            return False, f"is in the zone {agent.availability_zone}, and the driver refuses it"
        return True, "may take it"

    def _works(self, host: str) -> bool:
        agent = self._agents[host]
        is_open = agent.admin_state_up and not agent.holds_foreign_routers
        return agent.alive and is_open and host not in self._quiet

    def _candidates(
        self, router: Router, held: Sequence[str], among: Collection[str] | None
    ) -> list[Candidate]:
        kind = router.distributed, router.external_network_id
        if kind not in self._eligible:
            agents = [
                each for each in self._agents.values() if each.alive and not objection(router, each)
            ]
            self._eligible[kind] = [self._all[agent.host] for agent in agents]
        return [
            c
            for c in self._eligible[kind]
            if c.host not in held and (among is None or c.host in among)
        ]

    def _heard(self, candidates: list[Candidate]) -> list[Candidate]:
        return [each for each in candidates if each.host not in self._quiet]

    def _ask(
        self, router: Router, candidates: list[Candidate], staying: Iterable[str]
    ) -> Candidate | None:
        zones = [self._all[host].zone for host in staying]
        return self._rules.driver(router, candidates, zones) if candidates else None
