"""One router's way through Neutron's API.

A move is two calls, either of which may fail, or act and not say so. So no answer is believed but
the binding as it is read back, and every step may be repeated after a crash.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.queues.room import Work
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import CloudUnreachable, RouterNotFound

Leg = Generator[Work, Any, Hosting]


class Trip:
    """Its methods give the router's hosts. They raise if those cannot be read."""

    def __init__(self, api: NeutronApi, mirror: Mirror, move: Move, reason: str) -> None:
        self._api, self._mirror, self._move, self._reason = api, mirror, move, reason
        self.refusals: list[str] = []
        self.was_put_back = False

    def read(self) -> Leg:
        hosting: Hosting | None = yield functools.partial(self._api.hosting, self._move.router_id)
        if hosting is None:
            raise RouterNotFound(f"Neutron no longer has the router {self._move.router_id}")
        return hosting

    def shift(self) -> Leg:
        """A plain router cannot be added first, so for a moment it has no agent."""
        if not (self.is_wanted() and self._is_usable(self._move.target)):
            return (yield from self.rescue())
        yield from self._try(self._api.remove, self._move.source)
        return (yield from self._land())

    def rescue(self) -> Leg:
        """Finds a plain router an agent, if it has none."""
        return (yield from self.read()) or (yield from self._land())

    def add_replica(self, hosting: Hosting) -> Leg:
        for host in self._places(held=list(hosting)):
            yield from self._try(self._api.add, host)
            if (now := (yield from self.read())).keys() - hosting.keys():
                return now
        return hosting

    def remove_replica(self) -> Leg:
        """It insists, since a new move would add yet another replica first."""
        yield from self._try(self._api.remove, self._move.source)
        if self._move.source in (hosting := (yield from self.read())):
            why = "; ".join(self.refusals) or "Neutron has put it back"
            raise CloudUnreachable(f"The replica on {self._move.source} is still there: {why}")
        return hosting

    def is_wanted(self) -> bool:
        source = self._mirror.agent(self._move.source)
        return not (self._reason == FAILOVER and source and source.alive)

    def _land(self) -> Leg:
        for host in self._places(held=[]):
            yield from self._try(self._api.add, host)
            if hosting := (yield from self.read()):
                self.was_put_back = host == self._move.source
                return hosting
        if self._move.source is None:  # it had none before
            return {}
        why = "; ".join(self.refusals) or "no agent that could take it is heard from"
        raise CloudUnreachable(f"The router {self._move.router_id} may be on no agent: {why}")

    def _places(self, held: list[str]) -> Iterator[str]:
        """Each is judged when its turn comes, since a call to a dead agent hangs for minutes."""
        router_id, source, target = self._move
        tried, must_leave = {source, target, *held}, self._reason in (DRAIN, FAILOVER)
        if target and target not in held and self._is_usable(target):
            yield target
        if must_leave:
            yield from self._others(router_id, held, tried)
        if source and not held:
            if self._mirror.runs_routers(source):
                yield source
            yield from self._others(router_id, held, tried)

    def _others(self, router_id: str, held: list[str], tried: set[str | None]) -> Iterator[str]:
        routers = self._mirror.routers
        staying = [host for host in held if host != self._move.source and self._mirror.agent(host)]
        while host := routers.planner().choose(routers.get(router_id), staying, but=tried):
            tried.add(host)
            yield host

    def _is_usable(self, host: str | None) -> bool:
        agent = self._mirror.agent(host)
        return bool(agent and agent.admin_state_up) and self._mirror.runs_routers(host)

    def _try(
        self, call: Callable[[str, str], None], host: str | None
    ) -> Generator[Work, Any, None]:
        try:
            if agent := self._mirror.agent(host):
                yield functools.partial(call, agent.id, self._move.router_id)
        except CloudUnreachable as error:
            self.refusals.append(f"{host}: {error}")
