"""What the end of an attempt does to its queue."""

from collections.abc import Sequence

import msgspec
from oslo_log import log

from moorage.db.transaction import Transaction
from moorage.queues.records import Done, Job, Keep, Outcome, Task, Wait
from moorage.queues.room import Queues
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_ERROR_LENGTH = 4000


def conclude(
    queues: Queues, tx: Transaction, task: Task, outcome: Outcome, events_seen: int
) -> None:
    """`events_seen` is how many of the task's events it had when the attempt began."""
    match outcome:
        case Wait(reason, seconds, state):
            until = None if seconds is None else tx.now + seconds
            state = task.state if state is None else state
            tx.update(queues.records, task, not_before=until, waiting_for=reason, state=state)
        case Keep(state, head, after):
            state = task.state if state is None else state
            task = tx.update(queues.records, task, state=state, waiting_for=None, not_before=0.0)
            _surround(queues, tx, task, head, after)
        case Done(head, after, tail):
            _surround(queues, tx, task, head, after)
            _finish(queues, tx, queues.get(task.id), events_seen)
            for job in tail:
                queues.add_last(tx, task.queue, job)


def fail(queues: Queues, tx: Transaction, task: Task, error: Exception, events_seen: int) -> None:
    is_foreseen = isinstance(error, MoorageError)
    text = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    if len(text) > _ERROR_LENGTH:  # the start names the culprit, and the end has its last words
        text = f"{text[: _ERROR_LENGTH // 4]} ... {text[-_ERROR_LENGTH * 3 // 4 :]}"
    text = text.encode(errors="replace").decode()
    LOG.warning(
        "%s %s failed: %s", task.type, task.target, text, exc_info=not is_foreseen and error
    )
    kind = queues.kinds.get(task.type)
    task = tx.update(
        queues.records,
        task,
        failures=task.failures + 1,
        last_error=text,
        waiting_for=None,
        not_before=tx.now + kind.backoff(task.failures + 1) if kind else None,
        position=tx.next_sequence() if task.job.steps_aside else task.position,
    )
    tx.notify("task.failed", queues.view(task))
    queues.wake(tx, task.job.parent)
    if task.job.allow_failure:
        _finish(queues, tx, task, events_seen)


def _surround(
    queues: Queues, tx: Transaction, task: Task, head: Sequence[Job], after: Sequence[Job]
) -> None:
    if head or after:
        # Whatever was put first while the task ran stays before it.
        *ahead, _ = queues.order.front(task.queue, tx.now, through=task.id)
        first = [queues.add_first(tx, task.queue, job) for job in head]
        behind = [queues.add_first(tx, task.queue, job) for job in after]
        queues.to_front(tx, [*first, *ahead, task, *behind])


def _finish(queues: Queues, tx: Transaction, task: Task, events_seen: int) -> None:
    events = task.job.events[events_seen:]
    if not (events or task.again):
        queues.remove(tx, [task])
        return
    job = msgspec.structs.replace(task.job, events=events)
    # Events keep their place, and so their order. A repeat lets the others go first.
    position = task.position if events else tx.next_sequence()
    tx.put(queues.records, Task(task.id, task.queue, job, position, tx.now, task.request_id))
