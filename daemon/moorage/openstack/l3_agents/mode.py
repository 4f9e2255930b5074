"""Stands in for neutron-server towards stock L3 agents."""

import threading
from collections.abc import Sequence

from oslo_config import cfg

from moorage.components import Components
from moorage.db.collection import Change
from moorage.db.leadership import Term
from moorage.db.transaction import Transaction
from moorage.messaging.amqp.topology import OWN_QUEUE, Bridge, QueueTopology
from moorage.messaging.methods import Api, methods_of
from moorage.openstack.l3_agents.endpoints import L3Endpoint, ReportsEndpoint
from moorage.openstack.l3_agents.limits import check_request, is_served
from moorage.openstack.l3_agents.ports import RouterPorts
from moorage.openstack.l3_agents.records import AgentRecords
from moorage.routers.records import Router
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.targets import L3_AGENT_TOPIC

EXCHANGE = "neutron"
REPORTS_TOPIC, L3_TOPIC, CORE_TOPIC = "q-reports-plugin", "q-l3-plugin", "q-plugin"

_OPTION = "[l3] serve_neutron_agents"
_ROUTERS_PER_COMMIT = 200
_IDLE_SECONDS = 0.25


def topology_for(conf: cfg.ConfigOpts) -> QueueTopology:
    """Raises for a configuration with which stock agents cannot be served."""
    if not conf.l3.serve_neutron_agents:
        return OWN_QUEUE
    if not conf.transport_url:
        raise InvalidConfiguration(f"{_OPTION} needs the agents' broker in transport_url")
    if conf.neutron_scheduler.enabled:
        raise InvalidConfiguration(
            f"{_OPTION} replaces neutron-server, and [neutron_scheduler] enabled works beside "
            "one; turn one of them off"
        )
    # An agent may be on Neutron's default exchange or on moorage's, and casts go to the latter.
    others = [conf.control_exchange] if conf.control_exchange != EXCHANGE else []
    return QueueTopology(
        borrowed=(REPORTS_TOPIC, L3_TOPIC),
        exchanges=(EXCHANGE, *others),
        owner_queue=CORE_TOPIC,
        bridges=tuple(Bridge(each, EXCHANGE, f"{L3_AGENT_TOPIC}.#") for each in others),
        probe_route=(EXCHANGE, REPORTS_TOPIC),
    )


class NeutronAgents:
    """With the mode off it serves nothing, and only clears up the ports of an earlier time."""

    def __init__(self, conf: cfg.ConfigOpts, components: Components) -> None:
        self.is_enabled: bool = conf.l3.serve_neutron_agents
        self._components, self._bindings = components, components.routers.bindings
        self._ports = ports = RouterPorts(
            components.routers, components.networks, components.ports, makes=self.is_enabled
        )
        if not conf.neutron_scheduler.enabled:  # or no request changes a router
            components.scheduling.on_change(self._follow_request)
        self.apis: dict[str, Api] = {}
        if self.is_enabled:
            records = AgentRecords(components.networks, ports, conf.l3.mtu)
            l3 = L3Endpoint(components, ports, records, conf.router_auto_schedule)
            self.apis = {
                REPORTS_TOPIC: Api("1.4", methods_of([ReportsEndpoint(components, ports)])),
                L3_TOPIC: Api("1.13", methods_of([l3])),
            }

    def keep_routers_current(self, term: Term) -> None:
        """The leader's duty: first every stored router, then those whose floating IPs change.

        Each router records what its agents were told, so a new leader finds what was left undone.
        """
        floating_ips, news = self._components.ports.floating_ips, threading.Event()
        changed: list[str] = []  # touched only while the store is held

        def notice(changes: Sequence[Change]) -> None:
            changed.extend(change.key for change in changes if change.records is floating_ips)
            if changed:
                news.set()

        with term.store.listening(notice):
            with term.reading():
                due = set(self._components.routers.records.by_id)
            while not term.over.is_set():
                if due or news.wait(_IDLE_SECONDS):
                    with term.writing() as tx:
                        news.clear()
                        while changed:
                            due |= self._ports.concerned_by(changed.pop())
                        batch = [due.pop() for _ in range(min(len(due), _ROUTERS_PER_COMMIT))]
                        self._ports.refresh(tx, sorted(batch))

    def _follow_request(self, tx: Transaction, old: Router | None, new: Router | None) -> None:
        if new and self.is_enabled:
            check_request(old, new, is_bound=bool(self._bindings.hosts(new.id)))
            if old and is_served(old) and not new.admin_state_up:
                self._take_down(tx, new)
        self._ports.follow_request(tx, old, new)

    def _take_down(self, tx: Transaction, router: Router) -> None:
        """An agent that is only told to look may find it up again, and keep the old namespace."""
        for host in self._bindings.hosts(router.id):
            payload = {"router_id": router.id}
            self._bindings.tell(tx, host, "router_removed_from_agent", payload=payload)
