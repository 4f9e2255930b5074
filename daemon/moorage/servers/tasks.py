"""The task that makes a server what was requested, on any back end.

The server's record says which step is next, and each step commits with it. So after a crash the
task goes on where it was.
"""

import threading
from collections.abc import Callable

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Task, Wait
from moorage.records import Json
from moorage.servers.backend import Backend, ServerRun
from moorage.servers.records import DesiredServer, Server
from moorage_rpc.exceptions import WrongBackend

_TASK_TYPES = {False: "ServerApply", True: "ServerApplyInOpenStack"}  # by `Server.is_external`
POLL_SECONDS = 0.5


class ServerTasks:
    def __init__(
        self,
        records: Records[Server],
        view: Callable[[Server], Json],
        queues: Queues,
        backend: Backend,
    ) -> None:
        self._records, self._view, self._queues = records, view, queues
        self.backends = {backend.is_external: backend}
        for task_type in _TASK_TYPES.values():
            queues.register(task_type, self._apply, on_skip=self._skip)

    def queue(self, tx: Transaction, server: Server) -> None:
        job = Job(_TASK_TYPES[server.is_external], server.id)
        self._queues.retry(tx, self._queues.add_last(tx, f"server/{server.id}", job))

    def _apply(self, attempt: Run) -> Steps:
        run, wait = ServerRun(attempt, self._records, self._view), None
        while not wait and (server := self._records.get(attempt.task.target)):
            if not (backend := self.backends.get(server.is_external)):
                raise WrongBackend(f"The server is in {server.home}; set [servers] backend back")
            if server.leftover:
                wait = yield from backend.remove_leftover(run, server.leftover)
            elif server.pending_event:
                run.announce()
            elif server.build and server.build.error is None:
                wait = yield from backend.build(run, server.build)
            elif server.build:
                wait = yield from backend.recover(run, server.build)
            elif server.is_deleting:
                wait = yield from backend.delete(run)
            elif server.desired and server.desired.after:
                wait = self._await_dependencies(run, server.desired)
            elif server.desired:
                wait = yield from backend.begin(run, server.desired)
            else:
                break
        return wait or Done()

    def _await_dependencies(self, run: ServerRun, desired: DesiredServer) -> Wait | None:
        """Waits until the servers that this one depends on are done. Fails if one of them has."""
        for name in desired.after:
            other = self._records.get(name)
            if other and other.is_changing:
                return Wait(f"the server {name}, which it depends on", POLL_SECONDS)
            if not other or other.status != "ACTIVE" or other.fault:
                fault = f"It depends on the server {name}, which has failed or was deleted"
                run.fail(fault, desired=None)
                return None
        run.change(desired=DesiredServer(desired.spec, desired.nic_requests))
        return None

    def _skip(self, tx: Transaction, task: Task) -> None:
        server = self._records.get(task.target)
        if server and (backend := self.backends.get(server.is_external)):
            run = ServerRun(Run(tx, task, threading.Event()), self._records, self._view)
            if backend.skip(run):
                self.queue(tx, server)
