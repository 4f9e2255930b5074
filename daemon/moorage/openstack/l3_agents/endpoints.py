"""The RPC methods that Neutron's own L3 agents call, served on Neutron's topics only."""

from typing import Literal

from oslo_log import log

from moorage.agents.records import L3, AgentState
from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import heartbeat, relayed
from moorage.openstack.l3_agents.limits import is_served
from moorage.openstack.l3_agents.ports import RouterPorts
from moorage.openstack.l3_agents.records import AgentRecords
from moorage.openstack.l3_agents.reports import Drift, Report, ResourceCounts
from moorage.records import Json, joined, parse
from moorage.routers.origins import HELD
from moorage.routers.records import Router
from moorage_rpc.exceptions import Conflict, WrongDatabase

LOG = log.getLogger(__name__)


class ReportsEndpoint:
    """Takes the agents' heartbeats in neutron-server's place."""

    def __init__(self, components: Components, router_ports: RouterPorts) -> None:
        self._agents, self._routers = components.agents, components.routers
        self._router_ports, self._origins, self._drift = router_ports, components.origins, Drift()

    @heartbeat
    def report_state(self, tx: Transaction, agent_state: Report, time: str | None = None) -> str:
        """Records the heartbeat of an L3 agent only. Returns `revived` to make it sync."""
        fields = agent_state.agent_state
        if fields.get("agent_type") != L3:
            return "alive"
        state = parse(fields, AgentState, "agent_state")
        counts = fields.get("configurations") or {}
        running = count if isinstance(count := counts.get("routers"), int) else 0
        status = self._origins.record_neutron_agent(tx, state, running)
        if self._agents.on_host(L3, state.host).holds_foreign_routers:
            return status
        expected = self._expected_counts(state.host)
        if not self._drift.needs_sync(state.host, counts, expected):
            return status
        LOG.warning("The agent on %s is asked to sync: it should run %s", state.host, expected)
        return "revived"

    @heartbeat
    @relayed
    def probe(self, tx: Transaction, number: int) -> None:
        """Relays the leader's probe to the daemons' own queue, so that it tests both queues."""

    def _expected_counts(self, host: str) -> ResourceCounts:
        routers = list(filter(is_served, self._routers.on_host(host)))
        return ResourceCounts(
            len(routers),
            sum(bool(self._router_ports.gateway(router.id)) for router in routers),
            sum(len(self._router_ports.interfaces(router.id)) for router in routers),
            sum(len(router.allocations.floating_ips) for router in routers),
        )


class L3Endpoint:
    """Serves routers. An unknown host gets an error: an empty answer would strip its agent."""

    def __init__(
        self,
        components: Components,
        router_ports: RouterPorts,
        records: AgentRecords,
        auto_schedule: bool,
    ) -> None:
        self._agents, self._routers = components.agents, components.routers
        self._scheduling, self._bindings = components.scheduling, components.routers.bindings
        self._router_ports, self._records = router_ports, records
        self._auto_schedule = auto_schedule

    def get_host_ha_router_count(self, host: str) -> int:
        """Returns the host's number of HA replicas. An agent asks before its first report."""
        return sum(bool(binding.ha_port_id) for binding in self._bindings.on_host[host])

    def update_all_ha_network_port_statuses(self, tx: Transaction, host: str) -> None:
        """Marks the host's replicas as standby, since its agent has started with no namespace."""
        states = {binding.router_id: "standby" for binding in self._bindings.on_host[host]}
        self._scheduling.note_ha_states(tx, host, states)

    def get_router_ids(self, tx: Transaction, host: str) -> list[str]:
        """Starts a full sync, and returns the ids of the host's routers.

        Routers that were unbound by hand stay unbound, since moorage may have asked for this sync.
        """
        agent = self._agents.on_host(L3, host)
        waiting = [r.id for r in self._routers.lacking_agents() if not r.is_manually_unbound]
        if waiting and self._auto_schedule:
            try:
                with tx.savepoint():
                    self._scheduling.adopt(tx, agent, waiting)
            except Conflict as error:
                LOG.error("Some routers stay unbound: %s", error)
        return [router.id for router in self._served(tx, host, None)]

    @heartbeat
    def sync_routers(
        self, tx: Transaction, host: str, router_ids: list[str] | None = None
    ) -> list[Json]:
        return [
            self._records.router(router, self._bindings.records.by_id[joined(router.id, host)])
            for router in self._served(tx, host, router_ids)
        ]

    def update_ha_routers_states(
        self, tx: Transaction, host: str, states: dict[str, Literal["active", "standby", "unknown"]]
    ) -> None:
        self._scheduling.note_ha_states(tx, host, states)

    def update_floatingip_statuses(self, router_id: str, fip_statuses: dict[str, str]) -> None:
        """Logs the floating IPs that failed. moorage stores no status for them."""
        for floating_id, status in fip_statuses.items():
            if status == "ERROR":
                LOG.warning("Router %r could not set the floating IP %r up", router_id, floating_id)

    def _served(self, tx: Transaction, host: str, router_ids: list[str] | None) -> list[Router]:
        if self._agents.on_host(L3, host).holds_foreign_routers:
            raise WrongDatabase(f"The agent on {host} {HELD}")
        # The leader may not have made their ports yet, and the agent removes unlisted ports.
        self._router_ports.refresh(tx, [r.id for r in self._routers.on_host(host, router_ids)])
        return list(filter(is_served, self._routers.on_host(host, router_ids)))
