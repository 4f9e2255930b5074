"""The mode in which moorage serves Neutron's own L3 agents, in place of neutron-server."""

import threading
from collections.abc import Sequence

from oslo_config import cfg

from moorage.components import Components
from moorage.db.collection import Change
from moorage.db.leadership import Term
from moorage.db.transaction import Transaction
from moorage.messaging.methods import Api, methods_of
from moorage.openstack.l3_agents import doctor
from moorage.openstack.l3_agents.endpoints import L3Endpoint, ReportsEndpoint
from moorage.openstack.l3_agents.limits import check_request, is_served
from moorage.openstack.l3_agents.ports import RouterPorts
from moorage.openstack.l3_agents.records import AgentRecords
from moorage.openstack.l3_agents.topics import L3_TOPIC, REPORTS_TOPIC, topology_for
from moorage.openstack.mode import Additions, Mode
from moorage.routers.records import Router

_ROUTERS_PER_COMMIT = 200
_IDLE_SECONDS = 0.25


class L3AgentsMode(Mode):
    examine = staticmethod(doctor.examine)

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self._topology = conf, topology_for(conf)

    def attach(self, components: Components, additions: Additions) -> None:
        self._components, self._bindings = components, components.routers.bindings
        self._ports = ports = _router_ports(components, makes=True)
        components.scheduling.on_change(self._follow_request)
        records = AgentRecords(components.networks, ports, self._conf.l3.mtu)
        l3 = L3Endpoint(components, ports, records, self._conf.router_auto_schedule)
        additions.topology = self._topology
        additions.apis |= {
            REPORTS_TOPIC: Api("1.4", methods_of([ReportsEndpoint(components, ports)])),
            L3_TOPIC: Api("1.13", methods_of([l3])),
        }
        additions.duties["router keeper"] = self._keep_routers_current

    def _keep_routers_current(self, term: Term) -> None:
        """Refreshes every stored router once, and then each one whose floating IPs change.

        Each router records what its agents were told, so a new leader finds what was left undone.
        """
        floating_ips, has_changes = self._components.ports.floating_ips, threading.Event()
        changed: list[str] = []  # touched only while the store is held

        def note_changes(changes: Sequence[Change]) -> None:
            changed.extend(change.key for change in changes if change.records is floating_ips)
            if changed:
                has_changes.set()

        with term.store.listening(note_changes):
            with term.reading():
                due = set(self._components.routers.records.by_id)
            while not term.over.is_set():
                if due or has_changes.wait(_IDLE_SECONDS):
                    with term.writing() as tx:
                        has_changes.clear()
                        while changed:
                            due |= self._ports.concerned_by(changed.pop())
                        batch = [due.pop() for _ in range(min(len(due), _ROUTERS_PER_COMMIT))]
                        self._ports.refresh(tx, sorted(batch))

    def _follow_request(self, tx: Transaction, old: Router | None, new: Router | None) -> None:
        if new:
            check_request(old, new, is_bound=bool(self._bindings.hosts(new.id)))
            if old and is_served(old) and not new.admin_state_up:
                self._take_down(tx, new)
        self._ports.follow_request(tx, old, new)

    def _take_down(self, tx: Transaction, router: Router) -> None:
        """Tells the router's agents to remove it."""
        # After a mere update, an agent may find the router up again and keep the old namespace.
        for host in self._bindings.hosts(router.id):
            payload = {"router_id": router.id}
            self._bindings.tell(tx, host, "router_removed_from_agent", payload=payload)


class LeftoverPortsMode(Mode):
    """Runs while `L3AgentsMode` is off, and removes the ports that it left as routers change."""

    def attach(self, components: Components, additions: Additions) -> None:
        components.scheduling.on_change(_router_ports(components, makes=False).follow_request)


def _router_ports(components: Components, makes: bool) -> RouterPorts:
    return RouterPorts(components.routers, components.networks, components.ports, makes)
