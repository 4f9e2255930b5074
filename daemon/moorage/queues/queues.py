"""The stored queues. Any daemon may change them, but only the leader runs their tasks."""

import dataclasses
import functools
import secrets
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Protocol

import msgspec
from oslo_config import cfg

from moorage.db import tables
from moorage.db.collection import Change
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.queues import backoff
from moorage.queues.order import TaskOrder, is_due
from moorage.queues.records import Job, Outcome, Queue, Task, identity
from moorage.records import Json
from moorage_rpc.exceptions import TaskNotFound

_EVENTS_PER_TASK = 100


@dataclasses.dataclass
class Run:
    """One attempt at a task. `tx` and `task` are fresh after each `yield`."""

    tx: Transaction
    task: Task
    cancelled: threading.Event


# A handler runs inside a transaction. To do something slow it yields a function: what it has
# written is committed, the function runs in a thread, and its result or error comes back in a new
# transaction. If the task is cancelled meanwhile, the handler is not resumed.
Work = Callable[[], Any]
Steps = Generator[Work, Any, Outcome]
Handler = Callable[[Run], Outcome | Steps]


@dataclasses.dataclass(frozen=True)
class TaskType:
    """How the tasks of one type are run, retried and skipped."""

    handler: Handler  # it must be safe to run twice; an exception counts as a failure
    backoff: backoff.Backoff
    on_skip: Callable[[Transaction, Task], None] | None = None


class Source(Protocol):
    """Creates tasks without a request, for as long as this daemon runs the queues."""

    def start(self, tx: Transaction) -> None: ...

    def on_commit(self, changes: Sequence[Change]) -> bool:
        """Sees each commit, and returns whether there are now tasks to add."""

    def add_due_tasks(self, tx: Transaction) -> float | None:
        """Adds the tasks that are due, and returns when the next will be."""


class Queues:
    """Adds, orders, cancels and lists tasks, and holds the handlers by task type."""

    def __init__(self, store: Store, conf: cfg.ConfigOpts) -> None:
        self._store = store
        self._backoff = functools.partial(backoff.for_tasks, conf)
        self.types: dict[str, TaskType] = {}
        self.sources: list[Source] = []
        self.always_listed: set[str] = set()
        self.records = store.records(tables.tasks, Task)
        self.order = TaskOrder()
        self.records.observe(self.order.update)
        self._by_identity = self.records.index(
            lambda task: None if task.job.events else identity(task.queue, task.job)
        )
        self._by_scope = self.records.index(lambda task: task.job.scope)
        self._declared = store.records(tables.queues, Queue)
        self._declared_by_scope = self._declared.index(lambda queue: queue.scope)

    def register(
        self,
        task_type: str,
        handler: Handler,
        wait: backoff.Backoff | None = None,
        on_skip: Callable[[Transaction, Task], None] | None = None,
    ) -> None:
        self.types[task_type] = TaskType(handler, wait or self._backoff, on_skip)

    def retry_delay(self, task_type: str, failures: int) -> float:
        """Returns the wait. An unknown type is retried, as a new leader may know it."""
        known = self.types.get(task_type)
        return (known.backoff if known else self._backoff)(failures)

    def declare(self, tx: Transaction, queue: str, scope: str | None = None) -> None:
        """Keeps a queue listed while it is empty, until its scope is cancelled."""
        if not self._declared.get(queue):
            tx.put(self._declared, Queue(queue, scope))

    def get(self, task_id: str) -> Task:
        if task := self.records.get(task_id):
            return task
        raise TaskNotFound(f"No task has the id {task_id}")

    def find(self, queue: str, job: Job) -> Task | None:
        return self._by_identity.one(identity(queue, job))

    def in_scope(self, scope: str) -> list[Task]:
        return list(self._by_scope[scope])

    def scopes(self) -> set[str]:
        return {*self._declared_by_scope.keys(), *self._by_scope.keys()}

    def add_last(self, tx: Transaction, queue: str, job: Job) -> Task:
        """Appends a job. A duplicate keeps its place, and runs once more if it has begun."""
        last = self.order.last(queue) if job.events else None
        if (
            last
            and 0 < len(last.job.events) < _EVENTS_PER_TASK
            and _same_but_for_events(last.job, job)
        ):
            events = last.job.events + job.events
            return tx.update(self.records, last, job=msgspec.structs.replace(job, events=events))
        if duplicate := None if job.events else self.find(queue, job):
            job = msgspec.structs.replace(job, parent=job.parent or duplicate.job.parent)
            return tx.update(self.records, duplicate, job=job, again=True)
        return self._add(tx, queue, job)

    def add_first(self, tx: Transaction, queue: str, job: Job) -> Task:
        """Puts a job first, without interrupting a task that is running."""
        task = self._add(tx, queue, job) if job.events else self.add_last(tx, queue, job)
        return tx.update(self.records, task, position=-tx.next_sequence())

    def _add(self, tx: Transaction, queue: str, job: Job) -> Task:
        position = tx.next_sequence()
        task = Task(_new_task_id(position), queue, job, position, tx.now, tx.request_id)
        return tx.put(self.records, task)

    def to_front(self, tx: Transaction, tasks: Sequence[Task]) -> None:
        """Puts tasks before all others of their queue, in the given order."""
        for task_id in reversed(dict.fromkeys(task.id for task in tasks)):
            tx.update(self.records, self.get(task_id), position=-tx.next_sequence())

    def set_parent(self, tx: Transaction, tasks: Iterable[Task], parent: str) -> None:
        """Makes each task wake `parent` when it fails or ends."""
        for task in tasks:
            if task.job.parent != parent:
                tx.update(self.records, task, job=msgspec.structs.replace(task.job, parent=parent))

    def wake(self, tx: Transaction, task_id: str | None) -> None:
        """Ends a `Wait`, but not a backoff."""
        if (task := self.records.get(task_id or "")) and task.waiting_for is not None:
            self.retry(tx, task)

    def retry(self, tx: Transaction, task: Task) -> Task:
        """Ends any wait. The count of failures stays."""
        return tx.update(self.records, task, not_before=0.0, waiting_for=None)

    def skip(self, tx: Transaction, task: Task) -> None:
        self.remove(tx, [task])
        if (known := self.types.get(task.type)) and known.on_skip:
            known.on_skip(tx, task)

    def cancel(self, tx: Transaction, scope: str) -> None:
        """Removes a scope's tasks and queues. A running task gets its `cancelled` event set."""
        self.remove(tx, self.in_scope(scope))
        for queue in list(self._declared_by_scope[scope]):
            tx.delete(self._declared, queue.id)

    def remove(self, tx: Transaction, tasks: Iterable[Task]) -> None:
        for task in tasks:
            tx.delete(self.records, task.id)
            self.wake(tx, task.job.parent)

    def listing(self, limit: int) -> list[Json]:
        """Lists the queues, `main` first and the others by name."""
        names = {*self.always_listed, *self._declared.by_id, *self.order.names()}
        listed = []
        for name in sorted(names, key=lambda name: (name != "main", name)):
            tasks = self.order.tasks(name)
            views = [self.view(task) for task in tasks[:limit]]
            listed.append({"name": name, "length": len(tasks), "tasks": views})
        return listed

    def view(self, task: Task) -> Json:
        now = self._store.now
        is_timed = task.not_before is not None and not is_due(task, now)
        return {
            "id": task.id,
            "queue": task.queue,
            "type": task.type,
            "target": task.target,
            "age": round(now - task.created_at, 1),
            "failures": task.failures,
            "last_error": task.last_error,
            "waiting_for": task.waiting_for,
            "retry_in": round((task.not_before or 0) - now, 1) if is_timed else None,
        }


def _new_task_id(sequence: int) -> str:
    """Makes ascending ids, so that a commit touches few pages of the table's index."""
    return str(uuid.UUID(int=sequence << 80 | secrets.randbits(80), version=4))


def _same_but_for_events(one: Job, other: Job) -> bool:
    return msgspec.structs.replace(one, events=()) == msgspec.structs.replace(other, events=())
