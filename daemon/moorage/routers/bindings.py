"""Changes the bindings of routers to agents. No other module of this package does."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from moorage.agents.records import L3
from moorage.agents.registry import Agents
from moorage.db import tables
from moorage.db.collection import Records
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.records import joined
from moorage.routers.ha_ports import HaPorts
from moorage.routers.records import Binding, Departure, Move, Router
from moorage_rpc.targets import L3_AGENT_TOPIC

FAILOVER, DRAIN = "failover", "drain"


class Bindings:
    """Applies moves to the stored bindings, and notifies the agents and listeners."""

    def __init__(
        self,
        store: Store,
        routers: Records[Router],
        agents: Agents,
        ports: Ports,
        ha_ports: HaPorts,
    ) -> None:
        self._routers, self._agents, self._ports, self.ha_ports = routers, agents, ports, ha_ports
        self.records = store.records(tables.router_bindings, Binding)
        self.of_router = self.records.index(lambda binding: binding.router_id)
        self.on_host = self.records.index(lambda binding: binding.host)
        self.departures = store.records(tables.router_departures, Departure)
        self.departed_from = self.departures.index(lambda departure: departure.host)
        self.departures_of = self.departures.index(lambda departure: departure.router_id)
        self.distributed = routers.index(lambda router: router.distributed or None)
        ports.on_presence(self._follow_servers)

    def in_order(self, router_id: str) -> list[Binding]:
        return sorted(self.of_router[router_id], key=lambda binding: binding.binding_index)

    def hosts(self, router_id: str) -> list[str]:
        return [binding.host for binding in self.in_order(router_id)]

    def free_index(self, router_id: str) -> int:
        taken = {binding.binding_index for binding in self.of_router[router_id]}
        return next(index for index in itertools.count(1) if index not in taken)

    def is_needed_on(self, router: Router, host: str) -> bool:
        """Says whether a distributed router must run on a host for the servers there."""
        agent = self._agents.find(L3, host) if router.distributed else None
        return (
            agent is not None
            and agent.configurations.agent_mode != "legacy"
            and any(self._ports.on_host[host, subnet_id] for subnet_id in router.subnet_ids)
        )

    def hosts_to_notify(self, router: Router) -> list[str]:
        agents = self._agents.of_type(L3) if router.distributed else ()
        needing = sorted(agent.host for agent in agents if self.is_needed_on(router, agent.host))
        return list(dict.fromkeys([*self.hosts(router.id), *needing]))

    def apply(self, tx: Transaction, moves: Iterable[Move], reason: str) -> None:
        added: dict[str, list[str]] = defaultdict(list)
        for router_id, source, target in moves:
            router = self._routers.by_id[router_id]
            if source:
                self._unbind(tx, router_id, source, reason)
                self.tell_unbound(tx, router, source)
                is_alive = self._agents.on_host(L3, source).alive
                if reason in (FAILOVER, DRAIN) or not is_alive:
                    tx.put(self.departures, Departure(source, router_id, target, is_told=is_alive))
            if target:
                self._bind(tx, router, target, reason)
                added[target].append(router_id)
            tx.note("router", router_id, {"from": source, "to": target, "reason": reason})
        for host, router_ids in added.items():
            self.tell(tx, host, "router_added_to_agent", payload=router_ids)

    def delete_router(self, tx: Transaction, router: Router) -> None:
        for host in self.hosts_to_notify(router):
            self.tell(tx, host, "router_deleted", router_id=router.id)
        for host in self.hosts(router.id):
            self._unbind(tx, router.id, host, "deleted")
        for departure in list(self.departures_of[router.id]):
            if not departure.is_told:  # a dead agent will find this in its queue
                self.tell(tx, departure.host, "router_deleted", router_id=router.id)
            tx.delete(self.departures, departure.id)
        self.ha_ports.drop_network_if_unused(tx, router)

    def renew_ha_ports(self, tx: Transaction, old: Router, new: Router) -> None:
        """Replaces a router's HA ports after its `ha` or its project has changed."""
        for binding in self.in_order(new.id):
            if binding.ha_port_id:
                self.ha_ports.remove(tx, binding.ha_port_id)
            port_id = self.ha_ports.add(tx, new, binding.host) if new.ha else None
            tx.update(self.records, binding, ha_port_id=port_id, ha_state=None)
        self.ha_ports.drop_network_if_unused(tx, old)

    def tell_missed_removals(self, tx: Transaction, host: str) -> None:
        for departure in [each for each in self.departed_from[host] if not each.is_told]:
            self.tell_unbound(tx, self._routers.by_id[departure.router_id], host)
            tx.update(self.departures, departure, is_told=True)

    def tell_unbound(self, tx: Transaction, router: Router, host: str) -> None:
        if self.is_needed_on(router, host):
            self.tell(tx, host, "routers_updated", routers=[router.id])
        else:
            self.tell(tx, host, "router_removed_from_agent", payload={"router_id": router.id})

    def tell(self, tx: Transaction, host: str, method: str, **arguments: object) -> None:
        tx.cast(L3_AGENT_TOPIC, host, method, **arguments)

    def _follow_servers(self, tx: Transaction, host: str, subnet_id: str) -> None:
        """Tells a host which distributed routers it now needs, or no longer needs."""
        agent = self._agents.find(L3, host)
        is_dvr = agent and agent.configurations.agent_mode != "legacy"
        for router in self.distributed[True] if is_dvr else ():
            if subnet_id in router.subnet_ids and not self.records.get(joined(router.id, host)):
                self.tell_unbound(tx, router, host)

    def _unbind(self, tx: Transaction, router_id: str, host: str, reason: str) -> None:
        binding = self.records.by_id[joined(router_id, host)]
        tx.delete(self.records, binding.id)
        if binding.ha_port_id:
            self.ha_ports.remove(tx, binding.ha_port_id)
        tx.notify("router.unbound", {"router_id": router_id, "host": host, "reason": reason})

    def _bind(self, tx: Transaction, router: Router, host: str, reason: str) -> None:
        index = self.free_index(router.id)
        port_id = self.ha_ports.add(tx, router, host) if router.ha else None
        tx.put(self.records, Binding(router.id, host, index, port_id))
        if departure := self.departures.get(joined(host, router.id)):
            tx.delete(self.departures, departure.id)
        tx.notify("router.bound", {"router_id": router.id, "host": host, "reason": reason})
