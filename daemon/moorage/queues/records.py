"""Tasks, and the outcomes that a handler can return."""

import dataclasses
from collections.abc import Sequence

import msgspec

from moorage.records import Json, Record

PROGRESS = "progress"  # the signal of a wait that is part of the work, and so is not stuck


class Job(Record, frozen=True, omit_defaults=True):
    """The work to do. In one queue, jobs with the same type, target and payload are merged."""

    type: str
    target: str = ""
    payload: Json = {}
    events: tuple[Json, ...] = ()  # a job with events is never a duplicate; events are batched
    scope: str | None = None  # the key by which `Queues.cancel` finds it
    parent: str | None = None  # the task to wake when this one fails or ends
    allow_failure: bool = False
    steps_aside: bool = False  # while it waits, it lets the tasks behind it run


class Task(Record, frozen=True, omit_defaults=True):
    """A job in a queue, with its position and progress."""

    id: str
    queue: str
    job: Job
    position: int
    created_at: float
    request_id: str | None = None
    state: Json = {}  # the progress of a task that has several phases
    not_before: float | None = 0.0  # None: until it is woken
    waiting_for: str | None = None
    signal: str | None = None  # from its last `Wait`; other code finds and wakes the task by it
    failures: int = 0
    last_error: str | None = None
    again: bool = False  # whether the job was queued again after this task began
    events_seen: int = 0  # how many events it had when its first phase began

    @property
    def type(self) -> str:
        return self.job.type

    @property
    def target(self) -> str:
        return self.job.target

    @property
    def awaited_retry(self) -> str | None:
        """Returns the words that follow "waiting for", if the last attempt has failed."""
        # The error stays after a later attempt that went well, but a wake-up clears `not_before`.
        is_failing = self.last_error and self.not_before and not self.waiting_for
        return f"a retry, after this error: {self.last_error}" if is_failing else None


def identity(queue: str, job: Job) -> tuple[str, str, str, bytes]:
    return queue, job.type, job.target, msgspec.json.encode(job.payload, order="sorted")


class Queue(Record, frozen=True):
    """A queue that is listed even while it is empty."""

    id: str
    scope: str | None = None


@dataclasses.dataclass(frozen=True)
class Done:
    """Ends the task. The queue `[this, X]` becomes `[*head, *after, X]`."""

    head: Sequence[Job] = ()
    after: Sequence[Job] = ()


@dataclasses.dataclass(frozen=True)
class Keep:
    """Runs the task again with a new state. `[this, X]` becomes `[*head, this, X]`."""

    state: Json | None = None
    head: Sequence[Job] = ()


@dataclasses.dataclass(frozen=True)
class Wait:
    """Runs the task again when it is woken, or after `seconds`, and counts no failure.

    Only a waiting task can be woken, so check the condition after the handler's last `yield`.
    """

    reason: str
    seconds: float | None = None
    state: Json | None = None
    signal: str | None = None  # a name by which whoever ends the wait can find the task


Outcome = Done | Keep | Wait
