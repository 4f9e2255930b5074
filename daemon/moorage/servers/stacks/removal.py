"""The task that deletes what has left a stack's template, or the whole stack."""

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.queues.queues import Queues, Run
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.servers.backend import SKIPPED
from moorage.servers.stacks.members import Described, Members
from moorage.servers.stacks.records import Member, Stack
from moorage.servers.tasks import POLL_SECONDS
from moorage_rpc.exceptions import MoorageError

_TASK_TYPE = "StackRemove"


class Removal:
    def __init__(self, stacks: Records[Stack], members: Members, queues: Queues) -> None:
        self._stacks, self._members, self._queues = stacks, members, queues
        queues.register(_TASK_TYPE, self._remove, on_skip=self._skip)

    def queue(self, tx: Transaction, stack: Stack) -> None:
        job = Job(_TASK_TYPE, stack.id)
        self._queues.retry(tx, self._queues.add_last(tx, f"stack/{stack.id}", job))

    def _remove(self, run: Run) -> Outcome:
        """Deletes servers once those that stay are as wanted, and the rest once those are gone."""
        tx, stack = run.tx, self._stacks.get(run.task.target)
        if not (stack and stack.is_removing):
            return Done()  # it has been applied again
        leaving, servers = set(stack.leaving), self._members.servers(stack.id)
        going = [s for s in servers if Member("server", s.id) in leaving or s.status == "DELETING"]
        going_names = {server.id for server in going}
        for server in (each for each in servers if each.id not in going_names):
            if server.is_changing:
                return Wait(f"the server {server.id}, which stays in the stack", POLL_SECONDS)
            if server.fault:
                self._end(tx, stack, f"Nothing more was deleted: the server {server.id} has failed")
                return Done()
        members = {m: each for m, each in self._members.of(stack).items() if m in leaving}
        for member in (Member("server", s.id) for s in going if s.status != "DELETING"):
            self._members.remove(tx, member, members[member])
        if going:
            return Wait(f"the deletion of the server {going[0].id}", POLL_SECONDS)
        refusals = list(filter(None, [self._refusal(tx, *each) for each in members.items()]))
        self._end(tx, stack, f"Not all could be deleted: {refusals[0]}" if refusals else None)
        return Done()

    def _refusal(self, tx: Transaction, member: Member, described: Described) -> str | None:
        """Removes a member, or says why that is not possible."""
        try:
            with tx.savepoint():
                self._members.remove(tx, member, described)
        except MoorageError as error:  # something outside the stack uses it, perhaps for good
            return str(error)
        return None

    def _skip(self, tx: Transaction, task: Task) -> None:
        if stack := self._stacks.get(task.target):
            self._end(tx, stack, SKIPPED)

    def _end(self, tx: Transaction, stack: Stack, fault: str | None) -> None:
        if stack.is_deleting and not fault:
            tx.delete(self._stacks, stack.id)
            return
        kept = self._members.of(stack)
        groups = {k: v for k, v in stack.server_groups.items() if Member("server group", k) in kept}
        ended = {"leaving": (), "is_deleting": False}
        tx.update(self._stacks, stack, server_groups=groups, fault=fault, **ended)
