"""From a snapshot of the agents to moves. Nothing here does I/O."""

from collections.abc import Collection, Iterable, Mapping

from moorage.agents.records import Agent
from moorage.routers.drivers import Candidate, Driver
from moorage.routers.eligibility import objection
from moorage.routers.records import Move, Router


class Planner:
    """Makes one plan. It counts its own moves, so a batch spreads as single requests would."""

    def __init__(
        self,
        driver: Driver,
        agents: Iterable[Agent],
        loads: Mapping[str, int],
        quiet: Collection[str],
    ) -> None:
        """`quiet` names the hosts that look dead, though no verdict has been passed on them."""
        self._driver, self._quiet = driver, quiet
        self._agents = {agent.host: agent for agent in agents}
        self._all = {
            host: Candidate(host, agent.availability_zone, loads[host])
            for host, agent in sorted(self._agents.items())
        }
        self._eligible: dict[tuple[bool, str | None], list[Candidate]] = {}

    def eligible(self, router: Router) -> list[Candidate]:
        kind = router.distributed, router.external_network_id
        if kind not in self._eligible:
            self._eligible[kind] = [
                candidate
                for host, candidate in self._all.items()
                if self._agents[host].alive and not objection(router, self._agents[host])
            ]
        return self._eligible[kind]

    def schedule(
        self, router: Router, held: Collection[str], among: Collection[str] | None = None
    ) -> list[Move]:
        """The bindings that the router lacks."""
        if held:
            return []
        candidates = self._candidates(router, held, among)
        # For a router that has no agent, one that may be dead is better than none.
        heard = [each for each in candidates if each.host not in self._quiet]
        target = self._choose(router, heard or candidates, held)
        return [Move(router.id, None, target)] if target else []

    def move(
        self,
        router: Router,
        source: str,
        held: Collection[str],
        among: Collection[str] | None = None,
    ) -> Move | None:
        """Takes one binding elsewhere, but never to an agent that looks dead."""
        heard = [c for c in self._candidates(router, held, among) if c.host not in self._quiet]
        if not (target := self._choose(router, heard, [host for host in held if host != source])):
            return None
        self._all[source].load -= 1
        return Move(router.id, source, target)

    def _candidates(
        self, router: Router, held: Collection[str], among: Collection[str] | None
    ) -> list[Candidate]:
        return [
            each
            for each in self.eligible(router)
            if each.host not in held and (among is None or each.host in among)
        ]

    def _choose(
        self, router: Router, candidates: list[Candidate], staying: Iterable[str]
    ) -> str | None:
        zones = [self._all[host].zone for host in staying]
        if not (candidates and (chosen := self._driver(router, candidates, zones))):
            return None
        chosen.load += 1
        return chosen.host
