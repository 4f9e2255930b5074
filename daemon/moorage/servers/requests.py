"""Validates requests about servers, and queues their work."""

import uuid
from collections.abc import Callable

from msgspec.structs import replace

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.networks.records import Origin
from moorage.queues.queues import Queues
from moorage.records import Json, plain
from moorage.servers.backend import Backend
from moorage.servers.diff import PortStep
from moorage.servers.ports import InstancePorts
from moorage.servers.records import DesiredServer, Server
from moorage.servers.spec import ServerSpec
from moorage.servers.tasks import ServerTasks
from moorage_rpc.exceptions import Conflict, ServerNotFound, WrongBackend


class Servers:
    def __init__(
        self,
        records: Records[Server],
        networks: Networks,
        ports: Ports,
        queues: Queues,
        backend: Backend,
    ) -> None:
        self.records, self.backend = records, backend
        self._networks, self._ports = networks, InstancePorts(ports)
        self._tasks = ServerTasks(records, self.view, queues, backend)
        self.on_delete: list[Callable[[Transaction, str], None]] = []  # each is given the name
        records.observe(self._update_reservations)

    def use(self, backend: Backend) -> None:
        """Gives new requests to this back end. The former one only finishes its queued work."""
        self.backend = self._tasks.backends[backend.is_external] = backend

    def get(self, name: str) -> Server:
        if server := self.records.get(name):
            return server
        raise ServerNotFound(f"No server is called {name}")

    def view(self, server: Server) -> Json:
        nics = [self._ports.view(nic) for nic in server.current.nics] if server.current else []
        flavor = plain(server.current.spec.flavor) if server.current else None
        return summary(server) | {"flavor": flavor, "nics": nics}

    def apply(
        self,
        tx: Transaction,
        spec: ServerSpec,
        origin: Origin | None = None,
        after: tuple[str, ...] = (),
    ) -> Server:
        """Queues a creation or a change. It replaces an earlier request that has not begun.

        A caller that gives an `origin` has checked that its stack may have the server.
        """
        server = self.records.get(spec.name) or Server(spec.name, str(uuid.uuid4()))
        if not origin:
            _refuse_if_in_stack(server)
        desired = replace(self._validate(spec), after=after)
        self.backend.accept(tx, desired)
        return self._queue(tx, server, desired=desired, origin=origin, is_standalone=not origin)

    def delete(self, tx: Transaction, name: str) -> None:
        self._refuse_other_backend(server := self.get(name))
        self._queue(tx, server, is_deleting=True, desired=None)
        for listener in self.on_delete:
            listener(tx, name)

    def plan(self, spec: ServerSpec) -> Json:
        """Says what `apply` would do."""
        return self._plan(self.records.get(spec.name), self._validate(spec))

    def plan_of(self, server: Server) -> Json:
        """Says what the request that `apply` has just stored will do."""
        assert server.desired is not None
        return self._plan(server, server.desired)

    def _plan(self, server: Server | None, desired: DesiredServer) -> Json:
        old = server.current if server and not server.is_deleting else None
        spec, steps = desired.spec, self.backend.plan_ports(old, desired)
        changed = spec.replaces(old.spec) if old and not self.backend.resizes(old, spec) else []
        if old is None or changed:
            action = "replace" if old else "create"
        else:
            is_same = spec.describes_the_same_as(old.spec)
            is_same = is_same and all(step.action == "keep" for step in steps)
            action = "none" if is_same else "update"
        ports = [_described(step) for step in steps]
        return {"name": spec.name, "action": action, "replaced_for": changed, "ports": ports}

    def _queue(self, tx: Transaction, server: Server, **fields: object) -> Server:
        server = tx.update(self.records, server, is_external=self.backend.is_external, **fields)
        self._tasks.queue(tx, server)
        return server

    def _validate(self, spec: ServerSpec) -> DesiredServer:
        spec.check_disk_sizes()
        if server := self.records.get(spec.name):
            self._refuse_other_backend(server)
            # The change must suit both instances: a build may yet succeed or be rolled back.
            for instance in () if server.is_deleting else server.instances:
                if not self.backend.resizes(instance, spec):
                    spec.refuse_impossible_change(instance.spec)
        return self.backend.validate(spec, server)

    def _refuse_other_backend(self, server: Server) -> None:
        # A server in ERROR has nothing in any back end, so another one may take it.
        if server.is_external != self.backend.is_external and server.status != "ERROR":
            raise WrongBackend(
                f"The server {server.id} is in {server.home}, but [servers] backend is "
                f"{self.backend.name}; set it back to change or delete the server"
            )

    def _update_reservations(self, old: Server | None, new: Server | None) -> None:
        if server := new or old:
            before, after = (each.reservations() if each else set() for each in (old, new))
            self._networks.update_reservations(server.id, before, after)


def summary(server: Server) -> Json:
    """Describes a server without its ports."""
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


def _described(step: PortStep) -> Json:
    port, request = step.port, step.request
    place = port or (request.location if request else None)
    # As in `nics`, the address is the one that a floating IP leads to.
    address = (port.ipv4 if port and request and request.floating_ip else None) or place
    return {
        "action": step.action,
        "port_id": port.id if port else None,
        "network_id": (place.network_id or None) if place else None,
        "ip_address": (address.ip_address or None) if address else None,
        "floating_ip": request.floating_ip if request else None,
    }
