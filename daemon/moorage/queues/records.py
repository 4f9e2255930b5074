"""Tasks, and what running one can come to."""

import dataclasses
from collections.abc import Sequence

import msgspec

from moorage.records import Json, Record


class Job(Record, frozen=True, omit_defaults=True):
    """What is to be done. Two with the same type, target and payload in one queue are one."""

    type: str
    target: str = ""
    payload: Json = {}
    events: tuple[Json, ...] = ()  # a job with events is never a repeat: its events join others
    scope: str | None = None  # what `Queues.cancel` names
    parent: str | None = None  # the task to wake when this one fails or ends
    allow_failure: bool = False
    steps_aside: bool = False  # while it waits, it lets the tasks behind it run


class Task(Record, frozen=True, omit_defaults=True):
    id: str
    queue: str
    job: Job
    position: int
    created_at: float
    request_id: str | None = None
    state: Json = {}  # where a task of several phases has got to
    not_before: float | None = 0.0  # None: until it is woken
    waiting_for: str | None = None
    failures: int = 0
    last_error: str | None = None
    again: bool = False  # asked for once more since it began
    events_seen: int = 0  # how many of its events the phase that set `state` began with

    @property
    def type(self) -> str:
        return self.job.type

    @property
    def target(self) -> str:
        return self.job.target


def identity(queue: str, job: Job) -> tuple[str, str, str, bytes]:
    return queue, job.type, job.target, msgspec.json.encode(job.payload, order="sorted")


class Queue(Record, frozen=True):
    """A queue that is listed even while it is empty."""

    id: str
    scope: str | None = None


@dataclasses.dataclass(frozen=True)
class Done:
    """With the queue `[this, X]`, leaves `[*head, *after, X, *tail]`."""

    head: Sequence[Job] = ()
    after: Sequence[Job] = ()
    tail: Sequence[Job] = ()


@dataclasses.dataclass(frozen=True)
class Keep:
    """Leaves `[*head, this, *after, X]`. The task then runs again, with the new state."""

    state: Json | None = None
    head: Sequence[Job] = ()
    after: Sequence[Job] = ()


@dataclasses.dataclass(frozen=True)
class Wait:
    """Runs again when it is woken, or after so many seconds. No failure is counted.

    Only a task that waits can be woken: check the condition after the handler's last `yield`.
    """

    reason: str
    seconds: float | None = None
    state: Json | None = None


Outcome = Done | Keep | Wait
