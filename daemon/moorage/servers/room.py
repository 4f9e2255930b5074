"""Requests about servers: validated at once, and then queued."""

import uuid

from oslo_config import cfg

from moorage.agents.room import Agents
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.networks.ports import Ports
from moorage.networks.room import Networks
from moorage.placement.room import Placement
from moorage.placement.unsupported import refuse_unsupported
from moorage.queues.room import Queues
from moorage.records import Json
from moorage.servers.backends import BACKENDS, Compute
from moorage.servers.diff import Step
from moorage.servers.lifecycle import Lifecycle, placement_request
from moorage.servers.records import Server, Wish
from moorage.servers.spec import ServerSpec
from moorage.servers.validation import AUTO_NETWORK, Validator
from moorage.servers.wiring import Wiring
from moorage_rpc.exceptions import ServerNotFound


class Servers:
    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        agents: Agents,
        placement: Placement,
        networks: Networks,
        ports: Ports,
        queues: Queues,
        compute: Compute,
    ) -> None:
        self._networks, self._wiring = networks, Wiring(ports)
        self._validator = Validator(networks, ports, BACKENDS[conf.servers.backend])
        self.records = store.records(tables.servers, Server)
        self.records.observe(self._keep_holds)
        self._lifecycle = Lifecycle(
            self.records, self.view, queues, agents, placement, self._wiring, compute
        )

    def get(self, name: str) -> Server:
        if server := self.records.get(name):
            return server
        raise ServerNotFound(f"No server is called {name}")

    def view(self, server: Server) -> Json:
        return summary(server) | {
            "nics": self._wiring.nics(server.current) if server.current else []
        }

    def apply(self, tx: Transaction, spec: ServerSpec) -> Server:
        """A later request takes the place of one that has not begun."""
        server = self.records.get(spec.name) or Server(spec.name, str(uuid.uuid4()))
        wish = self._wish(spec)
        is_auto = any(want.location.network_id == AUTO_NETWORK.id for want in wish.wants)
        if is_auto and not self._networks.records.get(AUTO_NETWORK.name):
            self._networks.create(tx, AUTO_NETWORK)
        self._lifecycle.queue(tx, spec.name)
        return tx.update(self.records, server, wish=wish)

    def delete(self, tx: Transaction, name: str) -> None:
        tx.update(self.records, self.get(name), is_doomed=True, wish=None)
        self._lifecycle.queue(tx, name)

    def plan(self, spec: ServerSpec) -> Json:
        server = self.records.get(spec.name)
        old = server.current if server and not server.is_doomed else None
        steps = self._wiring.plan(old, self._wish(spec))
        changed = spec.replaces(old.spec) if old else []
        if old is None or changed:
            action = "replace" if old else "create"
        else:
            is_same = old.spec == spec and all(step.action == "keep" for step in steps)
            action = "none" if is_same else "update"
        return {
            "name": spec.name,
            "action": action,
            "replaced_for": changed,
            "ports": [_described(step) for step in steps],
        }

    def _wish(self, spec: ServerSpec) -> Wish:
        refuse_unsupported(placement_request("validation", spec))
        return self._validator.wish(spec, self.records.get(spec.name))

    def _keep_holds(self, old: Server | None, new: Server | None) -> None:
        if server := new or old:
            self._networks.move_holds(
                server.id, *(each.holds() if each else set() for each in (old, new))
            )


def summary(server: Server) -> Json:
    """What can be said of a server without its ports."""
    return {
        "id": server.instance_id,
        "name": server.id,
        "status": server.status,
        "host": server.current.host if server.current else None,
        "fault": server.fault,
    }


def _described(step: Step) -> Json:
    port, want = step.port, step.want
    place = port or (want.location if want else None)
    return {
        "action": step.action,
        "port_id": port.id if port else None,
        "network_id": place.network_id if place else None,
        "ip_address": place.ip_address if place else None,
        "floating_ip": want.floating_ip if want else None,
    }
