"""Keeps Neutron's agents, routers and bindings in moorage's own records.

The planners and the commands that only read then need to know nothing of Neutron.
"""

from moorage.agents.records import L3, Agent
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import Hosting
from moorage.records import joined
from moorage.routers.queries import Routers
from moorage.routers.records import Binding, Departure, Router


class Mirror:
    def __init__(self, agents: Agents, routers: Routers, disabled_agents_run: bool) -> None:
        self.agents, self.routers, self._bindings = agents, routers, routers.bindings
        self._disabled_agents_run = disabled_agents_run

    def agent(self, host: str | None) -> Agent | None:
        return self.agents.find(L3, host or "")

    def runs_routers(self, host: str | None) -> bool:
        """Says whether the agent is alive and Neutron lets it run, even if moorage closed it."""
        agent = self.agent(host)
        may_run = agent and (agent.enabled_in_neutron or self._disabled_agents_run)
        return bool(may_run and host not in self.routers.suspect_hosts())

    def hosting(self, router_id: str) -> Hosting:
        return {each.host: each.ha_state for each in self._bindings.in_order(router_id)}

    def hosts_since(self, router_id: str, seconds: float) -> set[str]:
        """Gives the router's hosts, except those that moorage moved it to within that time."""
        latest = self.routers.store.now - seconds
        return {b.host for b in self._bindings.of_router[router_id] if b.arrived_at <= latest}

    def keep_router(self, tx: Transaction, router: Router) -> None:
        if router != self.routers.records.get(router.id):
            tx.put(self.routers.records, router)

    def bind(self, tx: Transaction, router_id: str, hosting: Hosting) -> None:
        """Makes these the router's hosts. One whose agent is not known yet is left out."""
        bindings = self._bindings
        for binding in bindings.in_order(router_id):
            if binding.host not in hosting:
                tx.delete(bindings.records, binding.id)
        for host, ha_state in hosting.items():
            if old := bindings.records.get(joined(router_id, host)):
                if old.ha_state != ha_state:
                    tx.update(bindings.records, old, ha_state=ha_state)
            elif self.agent(host):
                index = bindings.free_index(router_id)
                tx.put(bindings.records, Binding(router_id, host, index, ha_state=ha_state))

    def confirm(self, tx: Transaction, router_id: str, hosting: Hosting) -> None:
        """Stores hosts that Neutron has reported, and forgets the router's departures from them."""
        self.bind(tx, router_id, hosting)
        for departure in list(self._bindings.departures_of[router_id]):
            if departure.host in hosting:
                tx.delete(self._bindings.departures, departure.id)

    def note_arrival(self, tx: Transaction, router_id: str, host: str) -> None:
        if binding := self._bindings.records.get(joined(router_id, host)):
            tx.update(self._bindings.records, binding, arrived_at=tx.now)

    def note_departure(
        self, tx: Transaction, router_id: str, source: str, target: str | None
    ) -> None:
        if self.agent(source):  # Neutron tells the agent
            tx.put(self._bindings.departures, Departure(source, router_id, target, is_told=True))

    def drop_router(self, tx: Transaction, router_id: str) -> None:
        self.bind(tx, router_id, {})
        for departure in list(self._bindings.departures_of[router_id]):
            tx.delete(self._bindings.departures, departure.id)
        tx.delete(self.routers.records, router_id)

    def drop_agent(self, tx: Transaction, agent: Agent) -> None:
        for binding in list(self._bindings.on_host[agent.host]):
            tx.delete(self._bindings.records, binding.id)
        for departure in list(self._bindings.departed_from[agent.host]):
            tx.delete(self._bindings.departures, departure.id)
        self.agents.delete(tx, agent)
