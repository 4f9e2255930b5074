"""Reads routers and bindings from Neutron.

A listing is already old when it arrives. So it is ignored for a router that was moving at any time
since it was requested; that router's move reads the bindings back by itself.
"""

import functools
from collections.abc import Callable, Collection, Generator
from typing import Any

from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.queues.queues import Queues, Run, Steps, Work
from moorage.queues.records import Done, Job
from moorage.records import joined
from moorage.routers.records import Router

Slow = Generator[Work, Any, None]
# Whether an agent is alive, and how many routers it reports. A change hints at new bindings.
AgentHint = tuple[bool, int | None]

_QUEUE, _TASK = "neutron/survey", "Survey"


class BindingRefresh:
    def __init__(
        self, api: NeutronApi, mirror: Mirror, queues: Queues, moving: Callable[[], Collection[str]]
    ) -> None:
        self._api, self._mirror, self._queues, self._moving = api, mirror, queues, moving
        self._bindings = mirror.routers.bindings
        self._bound_at_hint: dict[str, int] = {}  # by host
        queues.register(_TASK, self._run)

    def queue(self, tx: Transaction, host: str = "") -> None:
        """Queues a refresh of one host's bindings or, without a host, of the list of routers."""
        self._queues.add_last(tx, _QUEUE, Job(_TASK, host, steps_aside=True))

    def follow(self, tx: Transaction, host: str, old: AgentHint | None, new: AgentHint) -> None:
        """Queues a refresh of the host, unless moorage's own moves explain its new count.

        A listing at each report would make a paced move cost more, the more routers there are.
        """
        bound = len(self._bindings.on_host[host])
        is_moving = self._bound_at_hint.get(host, bound) != bound
        self._bound_at_hint[host] = bound
        if is_moving and old and old[0] == new[0]:
            before, now = old[1] or 0, new[1] or 0
            if min(before, bound) <= now <= max(before, bound):
                return
        self.queue(tx, host)

    def of_host(self, run: Run, host: str) -> Slow:
        if not (agent := self._mirror.agent(host)):
            return
        unsure = set(self._moving())
        before = {each.router_id: each for each in self._bindings.on_host[host]}
        listed: list[Router] = yield functools.partial(self._api.routers_on, agent.id)
        unsure.update(self._moving())
        present = {router.id: router for router in listed}
        for router_id in sorted((present.keys() | before.keys()) - unsure):
            if self._bindings.records.get(joined(router_id, host)) is not before.get(router_id):
                continue
            hosting = self._mirror.hosting(router_id)
            ha_state = hosting.pop(host, None)
            if router := present.get(router_id):
                self._mirror.keep_router(run.tx, router)
                hosting = (hosting if router.ha else {}) | {host: ha_state}
            self._mirror.confirm(run.tx, router_id, hosting)

    def of_replicas(self, run: Run, host: str) -> Slow:
        """Reads which replicas of the host's HA routers are active. It takes a call for each."""
        records = self._mirror.routers.records
        for router_id in [each.router_id for each in self._bindings.on_host[host]]:
            if (router := records.get(router_id)) and router.ha:
                before = self._bindings.hosts(router_id)
                hosting = yield functools.partial(self._api.hosting, router_id)
                is_still = before == self._bindings.hosts(router_id) and records.get(router_id)
                if hosting and is_still and router_id not in self._moving():
                    self._mirror.confirm(run.tx, router_id, hosting)

    def _run(self, run: Run) -> Steps:
        yield from (self.of_host(run, run.task.target) if run.task.target else self._of_all(run))
        return Done()

    def _of_all(self, run: Run) -> Slow:
        known = set(self._mirror.routers.records.by_id)
        listed: list[Router] = yield self._api.routers
        for router in listed:
            self._mirror.keep_router(run.tx, router)
            if not router.ha and len(self._bindings.of_router[router.id]) > 1:
                self._mirror.bind(run.tx, router.id, {})  # no longer HA; its agents are read next
        for router_id in known.difference((router.id for router in listed), self._moving()):
            self._mirror.drop_router(run.tx, router_id)
