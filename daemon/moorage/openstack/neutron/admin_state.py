"""Enables and disables agents in Neutron. A disabled agent stops all its routers."""

import functools
from collections.abc import Callable, Iterable

from moorage.agents.records import Agent
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.refresh import BindingRefresh
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job

_TASK = "SetAdminState"


class AdminStates:
    """Changes an agent's record at once, and queues a task that sends its state to Neutron."""

    def __init__(
        self,
        api: NeutronApi,
        mirror: Mirror,
        queues: Queues,
        refresh: BindingRefresh,
        on_end: Callable[[Transaction], None],
    ) -> None:
        self._api, self._mirror, self._queues, self._on_end = api, mirror, queues, on_end
        self._refresh = refresh
        self._tasks = queues.records.index(lambda task: task.target if task.type == _TASK else None)
        queues.register(_TASK, self._send)
        mirror.agents.on_change(self._enable_if_opened)

    def unsent_hosts(self) -> Iterable[str]:
        """Gives the hosts whose state Neutron may not have received yet."""
        return self._tasks.keys()

    def set(self, tx: Transaction, agent: Agent, is_enabled: bool) -> None:
        self._mirror.agents.change(tx, agent, enabled_in_neutron=is_enabled)
        self._queues.add_last(tx, f"neutron/agent/{agent.host}", Job(_TASK, agent.host))

    def _send(self, run: Run) -> Steps:
        host = run.task.target
        if (agent := self._mirror.agent(host)) and not agent.enabled_in_neutron:
            yield from self._refresh.of_host(run, host)  # it may have gained a router
            if (agent := self._mirror.agent(host)) and self._mirror.routers.bindings.on_host[host]:
                agent = self._mirror.agents.change(run.tx, agent, enabled_in_neutron=True)
        if agent:
            yield functools.partial(
                self._api.set_admin_state, agent.id, bool(agent.enabled_in_neutron)
            )
        self._on_end(run.tx)
        return Done()

    def _enable_if_opened(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.admin_state_up and new.enabled_in_neutron is False:
            self.set(tx, new, True)
