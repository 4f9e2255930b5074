"""One router's way through Neutron's API.

A move is two calls, either of which may fail, or act and not say so. So no answer is believed but
the binding as it is read back, and every step may be repeated after a crash.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import msgspec

from moorage.agents.records import L3
from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.queues.records import Wait
from moorage.queues.room import Work
from moorage.records import Record
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import CloudUnreachable, RouterNotFound

Leg = Generator[Work, Any, Hosting]


class Progress(Record, frozen=True, omit_defaults=True):
    """What a move's task remembers. Each fact is committed before the call that follows it."""

    before: tuple[str, ...] | None = None  # the router's hosts when it began
    was_cut: bool = False  # Neutron has said that it took the plain router from its source
    has_settled: bool = False
    is_resting: bool = False


class Trip:
    """Its legs give the router's hosts. They raise if those cannot be read."""

    def __init__(
        self,
        api: NeutronApi,
        mirror: Mirror,
        move: Move,
        reason: str,
        progress: Progress,
        save: Callable[[Progress], None],
    ) -> None:
        self._api, self._mirror, self._save = api, mirror, save
        self.move, self.reason, self.progress = move, reason, progress
        self.refusals: list[str] = []

    def is_wanted(self) -> bool:
        source = self._mirror.agent(self.move.source)
        return not (self.reason == FAILOVER and source and source.alive)

    def of_plain_router(self) -> Leg:
        """It cannot be added first, so for a moment it has no agent.

        It is removed at most once: if it is on its source later, somebody has put it back.
        """
        _, source, target = self.move
        if self.progress.before is None:
            self._remember(before=(source,) if source else ())
            if self.is_wanted() and self._is_usable(target):
                if (yield from self._try(self._api.remove, source)):
                    self._remember(was_cut=True)
                return (yield from self._land())
        return (yield from self._read()) or (yield from self._land())

    def of_replica(self) -> Generator[Work, Any, Hosting | Wait]:
        """The new one is added first, and the old one goes only while another is live."""
        (_, source, target), hosting = self.move, (yield from self._read())
        if self.progress.before is None:
            self._remember(before=tuple(hosting))
        before = set(self.progress.before or ())
        if self.progress.is_resting:
            return hosting
        # Neutron lists replicas by their ports, so a source that it omits may still be bound.
        needs_successor = target and target not in before and (source in before or not source)
        if needs_successor and hosting.keys() <= before and self.is_wanted():
            hosting = yield from self._add_replica(hosting)
        live = {host for host in hosting if self._mirror.runs_routers(host)}
        lacks_successor = needs_successor and hosting.keys() <= before
        if not source or lacks_successor or live <= {source} or not self.is_wanted():
            return hosting
        # Neutron does not say when a replica runs, so its agent gets time, and must stay heard.
        seconds = self._mirror.agents.down_time[L3] / 2
        settled = self._mirror.hosts_since(self.move.router_id, seconds) & before & live
        if source in live and settled <= {source} and not self.progress.has_settled:
            self._remember(has_settled=True)
            return Wait("a new replica to start, since the old one is the last that runs", seconds)
        return (yield from self._remove_replica())

    def _remember(self, **facts: Any) -> None:
        self.progress = msgspec.structs.replace(self.progress, **facts)
        self._save(self.progress)

    def _read(self) -> Leg:
        hosting: Hosting | None = yield functools.partial(self._api.hosting, self.move.router_id)
        if hosting is None:
            raise RouterNotFound(f"Neutron no longer has the router {self.move.router_id}")
        return hosting

    def _add_replica(self, hosting: Hosting) -> Leg:
        for host in self._places(held=list(hosting)):
            yield from self._try(self._api.add, host)
            if (now := (yield from self._read())).keys() - hosting.keys():
                return now
        return hosting

    def _remove_replica(self) -> Leg:
        """It insists, since a new move would add yet another replica first."""
        yield from self._try(self._api.remove, self.move.source)
        if self.move.source in (hosting := (yield from self._read())):
            why = "; ".join(self.refusals) or "Neutron has put it back"
            raise CloudUnreachable(f"The replica on {self.move.source} is still there: {why}")
        return hosting

    def _land(self) -> Leg:
        for host in self._places(held=[]):
            yield from self._try(self._api.add, host)
            if hosting := (yield from self._read()):
                return hosting
        if self.move.source is None:  # it had none before
            return {}
        why = "; ".join(self.refusals) or "no agent that could take it is heard from"
        raise CloudUnreachable(f"The router {self.move.router_id} may be on no agent: {why}")

    def _places(self, held: list[str]) -> Iterator[str]:
        """Each is judged when its turn comes, since a call to a dead agent hangs for minutes."""
        router_id, source, target = self.move
        tried, must_leave = {source, target, *held}, self.reason in (DRAIN, FAILOVER)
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
        staying = [host for host in held if host != self.move.source and self._mirror.agent(host)]
        while host := routers.planner().choose(routers.get(router_id), staying, tried):
            tried.add(host)
            yield host

    def _is_usable(self, host: str | None) -> bool:
        agent = self._mirror.agent(host)
        return bool(agent and agent.admin_state_up) and self._mirror.runs_routers(host)

    def _try(
        self, call: Callable[[str, str], None], host: str | None
    ) -> Generator[Work, Any, bool]:
        """Whether Neutron said that it has done it."""
        if not (agent := self._mirror.agent(host)):
            return False
        try:
            yield functools.partial(call, agent.id, self.move.router_id)
        except CloudUnreachable as error:
            self.refusals.append(f"{host}: {error}")
            return False
        return True
