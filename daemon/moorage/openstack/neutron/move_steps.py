"""Moves one router through Neutron's API.

A move is two calls. Either may fail, or take effect without an answer. So the bindings are read
back after each call, and every step is safe to repeat after a crash.
"""

import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import msgspec

from moorage.agents.records import L3
from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.queues.queues import Work
from moorage.queues.records import Wait
from moorage.records import Record
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import CloudUnreachable, RouterNotFound

Step = Generator[Work, Any, Hosting]


class Progress(Record, frozen=True, omit_defaults=True):
    """The stored state of a move's task. Each change is committed before the next call."""

    before: tuple[str, ...] | None = None  # the router's hosts when it began
    was_cut: bool = False  # Neutron has confirmed that it took the plain router from its source
    has_settled: bool = False  # the new replica has been given its time to start
    is_resting: bool = False  # the move has failed, and the router is left alone for a while


class MoveSteps:
    """Moves one router. Each step returns the router's hosts, or raises if it cannot read them."""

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

    def move_plain_router(self) -> Step:
        """Removes the router and then adds it, since Neutron allows it only one agent.

        It is removed at most once: if it is on its source later, somebody has put it back.
        """
        _, source, target = self.move
        if self.progress.before is None:
            self._remember(before=(source,) if source else ())
            if self.is_wanted() and self._is_usable(target):
                if (yield from self._try(self._api.remove, source)):
                    self._remember(was_cut=True)
                return (yield from self._bind_anywhere())
        return (yield from self._read()) or (yield from self._bind_anywhere())

    def move_replica(self) -> Generator[Work, Any, Hosting | Wait]:
        """Adds the new replica first, and removes the old one only while another is live."""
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
        # Neutron does not say when a replica runs, so wait, and see that its agent stays alive.
        seconds = self._mirror.agents.down_time[L3] / 2
        settled = self._mirror.hosts_since(self.move.router_id, seconds) & before & live
        if source in live and settled <= {source} and not self.progress.has_settled:
            self._remember(has_settled=True)
            return Wait("a new replica to start, since the old one is the last that runs", seconds)
        return (yield from self._remove_replica())

    def _remember(self, **facts: Any) -> None:
        self.progress = msgspec.structs.replace(self.progress, **facts)
        self._save(self.progress)

    def _read(self) -> Step:
        hosting: Hosting | None = yield functools.partial(self._api.hosting, self.move.router_id)
        if hosting is None:
            raise RouterNotFound(f"Neutron no longer has the router {self.move.router_id}")
        return hosting

    def _add_replica(self, hosting: Hosting) -> Step:
        for host in self._hosts_to_try(held=list(hosting)):
            yield from self._try(self._api.add, host)
            if (now := (yield from self._read())).keys() - hosting.keys():
                return now
        return hosting

    def _remove_replica(self) -> Step:
        """Raises if the replica stays, so that this task retries. A new move would add another."""
        yield from self._try(self._api.remove, self.move.source)
        if self.move.source in (hosting := (yield from self._read())):
            why = "; ".join(self.refusals) or "Neutron has put it back"
            raise CloudUnreachable(f"The replica on {self.move.source} is still there: {why}")
        return hosting

    def _bind_anywhere(self) -> Step:
        for host in self._hosts_to_try(held=[]):
            yield from self._try(self._api.add, host)
            if hosting := (yield from self._read()):
                return hosting
        if self.move.source is None:  # it had none before
            return {}
        why = "; ".join(self.refusals) or "no agent that could take it is alive"
        raise CloudUnreachable(f"The router {self.move.router_id} may be on no agent: {why}")

    def _hosts_to_try(self, held: list[str]) -> Iterator[str]:
        """Gives the hosts to try. Each is checked at its turn: a call to a dead agent hangs."""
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
        """Makes a call about the host's agent, and says whether Neutron confirmed it."""
        if not (agent := self._mirror.agent(host)):
            return False
        try:
            yield functools.partial(call, agent.id, self.move.router_id)
        except CloudUnreachable as error:
            self.refusals.append(f"{host}: {error}")
            return False
        return True
