"""Applies the outcome of an attempt to its queue."""

from collections.abc import Sequence

import msgspec
from oslo_log import log

from moorage.db.transaction import Transaction
from moorage.queues.queues import Queues
from moorage.queues.records import PROGRESS, Done, Job, Keep, Outcome, Task, Wait
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_ERROR_LENGTH = 4000


def conclude(queues: Queues, tx: Transaction, task: Task, outcome: Outcome, began: Task) -> None:
    """Applies a handler's outcome. `began` is the task as it was when the attempt began."""
    match outcome:
        case Wait(reason, seconds, state, signal):
            until = None if seconds is None else tx.now + seconds
            task = _with_state(task, state, began)
            if signal == PROGRESS:  # or one error would mark hours of sound work as failing
                task = msgspec.structs.replace(task, failures=0, last_error=None)
            tx.update(queues.records, task, not_before=until, waiting_for=reason, signal=signal)
        case Keep(state, head):
            _insert_around(queues, tx, queues.retry(tx, _with_state(task, state, began)), head)
        case Done(head, after):
            _insert_around(queues, tx, task, head, after)
            _finish(queues, tx, queues.get(task.id), began, task.position < began.position)


def fail(queues: Queues, tx: Transaction, task: Task, error: Exception, began: Task) -> None:
    is_expected = isinstance(error, MoorageError)
    text = str(error) if is_expected else f"{type(error).__name__}: {error}"
    if len(text) > _ERROR_LENGTH:  # the start names what failed, and the end usually says why
        text = f"{text[: _ERROR_LENGTH // 4]} ... {text[-_ERROR_LENGTH * 3 // 4 :]}"
    text = text.encode(errors="replace").decode()
    traceback = None if is_expected else error
    LOG.warning("%s %s failed: %s", task.type, task.target, text, exc_info=traceback)
    task = tx.update(
        queues.records,
        task,
        failures=task.failures + 1,
        last_error=text,
        waiting_for=None,
        not_before=tx.now + queues.retry_delay(task.type, task.failures + 1),
        position=tx.next_sequence() if task.job.steps_aside else task.position,
    )
    tx.notify("task.failed", queues.view(task))
    queues.wake(tx, task.job.parent)
    if task.job.allow_failure:
        _finish(queues, tx, task, began, task.position < began.position)


def _events_seen(began: Task) -> int:
    """Counts the events that the first phase saw. Later ones need all the phases again."""
    return began.events_seen if began.state else len(began.job.events)


def _with_state(task: Task, state: Json | None, began: Task) -> Task:
    state = task.state if state is None else state
    return msgspec.structs.replace(task, state=state, events_seen=_events_seen(began))


def _insert_around(
    queues: Queues, tx: Transaction, task: Task, head: Sequence[Job], after: Sequence[Job] = ()
) -> None:
    if head or after:
        # Whatever was put first while the task ran stays before it.
        ahead = queues.order.ahead_of(task, tx.now)
        first = [queues.add_first(tx, task.queue, job) for job in head]
        behind = [queues.add_first(tx, task.queue, job) for job in after]
        queues.to_front(tx, [*first, *ahead, task, *behind])


def _finish(queues: Queues, tx: Transaction, task: Task, began: Task, was_put_first: bool) -> None:
    events = task.job.events[_events_seen(began) :]
    if not (events or task.again):
        queues.remove(tx, [task])
        return
    job = msgspec.structs.replace(task.job, events=events)
    # A task with unhandled events keeps its position, so that events stay in order.
    # One that was only queued again goes to the back.
    position = task.position if events or was_put_first else tx.next_sequence()
    tx.put(queues.records, Task(task.id, task.queue, job, position, tx.now, task.request_id))
