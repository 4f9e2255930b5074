"""The interface between the server task and the back ends that make servers."""

import dataclasses
import uuid
from collections.abc import Callable, Generator
from typing import Any, Protocol

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.queues.queues import Run, Work
from moorage.queues.records import Wait
from moorage.records import Json
from moorage.servers.diff import PortStep
from moorage.servers.records import Build, DesiredServer, Leftover, Server, ServerInstance
from moorage.servers.spec import ServerSpec

SKIPPED = "The task was skipped"

# A step yields its slow calls, as a task's handler does. It returns a `Wait` to pause the task.
Step = Generator[Work, Any, Wait | None]


@dataclasses.dataclass(frozen=True)
class ServerRun:
    """Reads and changes the record of the server that a running task works on."""

    run: Run
    records: Records[Server]
    view: Callable[[Server], Json]

    @property
    def tx(self) -> Transaction:
        return self.run.tx

    @property
    def server(self) -> Server:
        """The record as it is now. A request may change it during any `yield`."""
        return self.records.by_id[self.run.task.target]

    def change(self, **fields: Any) -> Server:
        return self.tx.update(self.records, self.server, **fields)

    def start_build(self, build: Build) -> None:
        self.change(desired=None, build=build, next_instance_id=str(uuid.uuid4()))

    def succeed(self, instance: ServerInstance, leftover: Leftover | None = None) -> None:
        """Makes the instance the server's current one."""
        event = "server.update.end" if self.server.current else "server.create.end"
        cleared = dict.fromkeys(("build", "sent", "fault"))
        self.change(current=instance, leftover=leftover, pending_event=event, **cleared)

    def fail(self, fault: str | None, **fields: Any) -> None:
        self.change(fault=fault, pending_event="server.error", **fields)

    def announce(self) -> None:
        if event := self.server.pending_event:
            self.tx.notify(event, self.view(self.change(pending_event=None)))

    def forget(self) -> None:
        """Deletes the record, or resets it if the server was requested again meanwhile."""
        server = self.server
        self.tx.notify("server.delete.end", self.view(server) | {"status": "DELETED"})
        if server.desired:
            self.tx.put(self.records, server.restarted())
        else:
            self.tx.delete(self.records, server.id)


class Backend(Protocol):
    """Makes servers and their ports in one kind of cloud.

    The first four methods answer a request, and make no slow call. The others are steps of the
    server's task. Each must record its progress, since the task repeats it until the record
    says that something else is next.
    """

    name: str  # as in [servers] backend
    is_external: bool  # whether another service keeps the instances and ports

    def validate(self, spec: ServerSpec, server: Server | None) -> DesiredServer:
        """Checks a request, as far as that needs no slow call."""

    def accept(self, tx: Transaction, desired: DesiredServer) -> None:
        """Creates what a valid request needs before it is stored."""

    def resizes(self, old: ServerInstance, spec: ServerSpec) -> bool:
        """Says whether the request would resize the instance, and not replace it."""

    def plan_ports(self, old: ServerInstance | None, desired: DesiredServer) -> list[PortStep]:
        """Says what the request would do to the ports."""

    def begin(self, run: ServerRun, desired: DesiredServer) -> Step:
        """Takes up a request: applies it at once, starts a build, or fails it."""

    def build(self, run: ServerRun, build: Build) -> Step:
        """Works on a build until it succeeds or has an `error`."""

    def recover(self, run: ServerRun, build: Build) -> Step:
        """Retries or rolls back a build that has an `error`."""

    def remove_leftover(self, run: ServerRun, leftover: Leftover) -> Step:
        """Removes an instance or ports that the server no longer uses."""

    def delete(self, run: ServerRun) -> Step:
        """Removes all that the server owns, and then its record."""

    def skip(self, run: ServerRun) -> bool:
        """Gives up the current step, at an operator's order. Says whether work remains."""
