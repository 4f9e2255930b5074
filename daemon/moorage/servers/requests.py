"""Requests about servers: validated at once, and then queued."""

import uuid
from collections import Counter
from collections.abc import Callable

import msgspec
from oslo_config import cfg

from moorage.agents.room import Agents
from moorage.db import tables
from moorage.db.collection import Records
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Origin
from moorage.placement.records import ServerGroup
from moorage.placement.room import Placement
from moorage.placement.unsupported import refuse_unsupported
from moorage.queues.records import Outcome
from moorage.queues.room import Queues, Run
from moorage.records import Json
from moorage.servers.backends import BACKENDS, OPENSTACK, OPENSTACK_TASK, Builtin, Compute, Remote
from moorage.servers.builtin import Lifecycle, placement_request
from moorage.servers.diff import Step, plan_ports, recorded_ports
from moorage.servers.ports import Wiring
from moorage.servers.records import Server, Wish
from moorage.servers.spec import ServerSpec
from moorage.servers.validation import AUTO_NETWORK, Validator
from moorage_rpc.exceptions import Conflict, ServerNotFound, WrongBackend

MakeRemote = Callable[[Records[Server], Callable[[Server], Json]], Remote]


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
        make_remote: MakeRemote | None = None,
    ) -> None:
        self._networks, self._wiring = networks, Wiring(ports)
        self._backend: str = conf.servers.backend
        self._validator = Validator(networks, ports, BACKENDS.get(self._backend, Builtin()))
        self.records = store.records(tables.servers, Server)
        self.records.observe(self._keep_holds)
        self.on_delete: list[Callable[[Transaction, str], None]] = []  # each is given the name
        self._cluster = placement.cluster
        placement.on_stricter_groups(self._refuse_broken_groups)
        self._lifecycle = Lifecycle(
            self.records, self.view, queues, agents, placement, self._wiring, compute
        )
        self._remote = make_remote(self.records, self.view) if make_remote else None
        if not self._remote:
            queues.register(OPENSTACK_TASK, self._wait_for_backend)

    def get(self, name: str) -> Server:
        if server := self.records.get(name):
            return server
        raise ServerNotFound(f"No server is called {name}")

    def view(self, server: Server) -> Json:
        if server.current and not server.in_openstack:
            return summary(server) | {"nics": self._wiring.nics(server.current)}
        nics = server.current.nics if server.current else ()
        return summary(server) | {
            "nics": [nic.view(nic.port, nic.floating_address) for nic in nics if nic.port]
        }

    def apply(
        self,
        tx: Transaction,
        spec: ServerSpec,
        origin: Origin | None = None,
        after: tuple[str, ...] = (),
    ) -> Server:
        """A later request takes the place of one that has not begun.

        A caller that gives an `origin` has checked that its stack may have the server.
        """
        server = self.records.get(spec.name) or Server(spec.name, str(uuid.uuid4()))
        if not origin:
            _refuse_if_in_stack(server)
        wish = msgspec.structs.replace(self._wish(spec), after=after)
        is_auto = any(want.location.network_id == AUTO_NETWORK.id for want in wish.wants)
        if is_auto and not self._remote and not self._networks.records.get(AUTO_NETWORK.name):
            self._networks.create(tx, AUTO_NETWORK)
        return self._ask(tx, server, wish=wish, origin=origin, is_standalone=not origin)

    def delete(self, tx: Transaction, name: str) -> None:
        self._refuse_other_backend(server := self.get(name))
        self._ask(tx, server, is_doomed=True, wish=None)
        for listener in self.on_delete:
            listener(tx, name)

    def plan(self, spec: ServerSpec) -> Json:
        server = self.records.get(spec.name)
        old = server.current if server and not server.is_doomed else None
        wish = self._wish(spec)
        if self._remote:
            nics = old.nics if old else ()
            steps = plan_ports(nics, recorded_ports(nics, wish), wish)
        else:
            steps = self._wiring.plan(old, wish)
        changed = spec.replaces(old.spec) if old else []
        if old is None or changed:
            action = "replace" if old else "create"
        else:
            is_same = spec.describes_the_same_as(old.spec)
            is_same = is_same and all(step.action == "keep" for step in steps)
            action = "none" if is_same else "update"
        return {
            "name": spec.name,
            "action": action,
            "replaced_for": changed,
            "ports": [_described(step) for step in steps],
        } | ({"backend": OPENSTACK} if self._remote else {})

    def _ask(self, tx: Transaction, server: Server, **fields: object) -> Server:
        (self._remote or self._lifecycle).queue(tx, server.id)
        return tx.update(self.records, server, in_openstack=bool(self._remote), **fields)

    def _wish(self, spec: ServerSpec) -> Wish:
        if server := self.records.get(spec.name):
            self._refuse_other_backend(server)
            # The one that is being built may become the server, or be rolled back.
            for instance in () if server.is_doomed else server.incarnations:
                spec.refuse_impossible_change(instance.spec)
        if self._remote:
            return self._remote.wish(spec, server)
        refuse_unsupported(placement_request("validation", spec))
        return self._validator.wish(spec, server)

    def _refuse_other_backend(self, server: Server) -> None:
        if server.in_openstack != bool(self._remote) and not server.is_vacant:
            place = "OpenStack" if server.in_openstack else "moorage's own networks"
            raise WrongBackend(
                f"The server {server.id} is in {place}, but [servers] backend is "
                f"{self._backend}; set it back to change or delete the server"
            )

    def _refuse_broken_groups(self, groups: list[ServerGroup]) -> None:
        """moorage moves no server, so a group must fit its servers where they run."""
        hosts = {each.id: each.host for server in self.records.all() for each in server.instances}
        for group in groups:
            counts = Counter(hosts[each] for each in self._cluster.members(group) if each in hosts)
            if breach := group.breach(counts):
                raise Conflict(f"Running servers are not moved, and with this change {breach}")

    def _wait_for_backend(self, run: Run) -> Outcome:
        raise WrongBackend(f"It needs [servers] backend = {OPENSTACK}, not {self._backend}")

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
        "host": (server.current.host or None) if server.current else None,
        "fault": server.fault,
        "stack": server.origin.stack if server.origin else None,
    }


def _refuse_if_in_stack(server: Server) -> None:
    if server.origin and server.status != "DELETING":
        raise Conflict(
            f"The server {server.id} belongs to the stack {server.origin.stack}; change it "
            "through that stack's template, or delete it first"
        )


def _described(step: Step) -> Json:
    port, want = step.port, step.want
    place = port or (want.location if want else None)
    return {
        "action": step.action,
        "port_id": port.id if port else None,
        "network_id": (place.network_id or None) if place else None,
        "ip_address": (place.ip_address or None) if place else None,
        "floating_ip": want.floating_ip if want else None,
    }
