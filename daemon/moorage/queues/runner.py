"""Runs tasks step by step. The threads and the clock come from `worker`."""

import collections
import dataclasses
import heapq
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

from moorage import deadlines, request_ids
from moorage.db.collection import Change
from moorage.db.store import WORK_SECONDS, is_passing_fault
from moorage.db.transaction import Transaction
from moorage.queues import outcomes
from moorage.queues.queues import Queues, Run, Steps, Work
from moorage.queues.records import Outcome, Task
from moorage_rpc.exceptions import InternalError


@dataclasses.dataclass
class Attempt:
    """A running handler, with the slow work that it has yielded and that work's result."""

    run: Run
    began: Task
    steps: Steps | None = None
    work: Work | None = None
    result: Any = None
    error: Exception | None = None

    def do_work(self) -> None:
        """Runs what the handler has yielded, outside any transaction."""
        assert self.work is not None
        try:
            with request_ids.working_for(self.run.task.request_id):
                result = None if self.run.cancelled.is_set() else self.work()
            self.result, self.error = result, None
        except Exception as error:
            self.result, self.error = None, error


class Runner:
    """Runs one task at a time in each queue, and spends no time on idle queues.

    After a commit whose result is unknown, cancel the attempts and create a new runner.
    """

    def __init__(self, queues: Queues, refused: dict[str, Exception] | None = None) -> None:
        """`refused` maps each task whose last commit failed to the error."""
        self._queues, self._refused = queues, {} if refused is None else refused
        self._has_started = False
        # An ordered set of queue names. Popping a plain dict's first key gets ever slower.
        self._to_check: collections.OrderedDict[str, None] = collections.OrderedDict()
        self._timers: list[tuple[float, str]] = []
        self._timer_of: dict[str, float] = {}
        self._sources_due_at: float | None = 0.0
        self.attempts: dict[str, Attempt] = {}  # by queue
        self.resumable: collections.deque[Attempt] = collections.deque()  # any thread may append
        self.touched: list[str] = []  # the tasks of the last turn

    def on_commit(self, changes: Sequence[Change]) -> bool:
        """Notes a commit's changes, and returns whether a turn is needed."""
        for records, _, old, new in changes:
            if records is self._queues.records and (task := new or old):
                self._to_check[task.queue] = None
                attempt = self.attempts.get(task.queue)
                if attempt and new is None and attempt.run.task.id == task.id:
                    attempt.run.cancelled.set()
        if self._has_started and sum(each.on_commit(changes) for each in self._queues.sources):
            self._sources_due_at = 0.0
        return bool(self._to_check) or self._sources_due_at == 0

    def next_turn_at(self) -> float | None:
        """Returns the next turn's time on the database's clock, or None if nothing is planned."""
        if self._to_check or self.resumable:
            return 0.0
        times = [self._sources_due_at, self._timers[0][0] if self._timers else None]
        return min((each for each in times if each is not None), default=None)

    def turn(self, tx: Transaction, has_time: Callable[[], bool]) -> list[Attempt]:
        """Runs the due steps, at least one. Returns the attempts whose work starts on commit."""
        self.touched = []
        if not self._has_started:
            self._has_started = True
            for source in self._queues.sources:
                source.start(tx)
            self._to_check |= dict.fromkeys(self._queues.order.names())
        self._fire_timers(tx.now)
        to_work = []
        while (self.resumable or self._to_check) and (not self.touched or has_time()):
            attempt = self.resumable.popleft() if self.resumable else self._begin(tx)
            if attempt and self._step(tx, attempt):
                to_work.append(attempt)
        tx.request_id = None
        times = [source.add_due_tasks(tx) for source in self._queues.sources]
        self._sources_due_at = min((each for each in times if each is not None), default=None)
        for attempt in to_work:
            # `on_commit` never sees a task that was added and removed within this turn.
            if not self._queues.records.get(attempt.began.id):
                attempt.run.cancelled.set()
        return to_work

    def _fire_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            at, queue = heapq.heappop(self._timers)
            if self._timer_of.get(queue) == at:
                del self._timer_of[queue]
                self._to_check[queue] = None

    def _begin(self, tx: Transaction) -> Attempt | None:
        queue, _ = self._to_check.popitem(last=False)
        if queue in self.attempts:
            return None
        if task := self._queues.order.due(queue, tx.now):
            if task.again and not task.state:  # this attempt serves the repeat too
                task = tx.update(self._queues.records, task, again=False)
            attempt = Attempt(Run(tx, task, threading.Event()), task)
            self.attempts[queue] = attempt
            return attempt
        at = self._queues.order.due_at(queue, tx.now)
        if at is not None and self._timer_of.get(queue) != at:
            self._timer_of[queue] = at
            heapq.heappush(self._timers, (at, queue))
        return None

    def _step(self, tx: Transaction, attempt: Attempt) -> bool:
        """Runs a handler to its next `yield` or its end, and returns whether it yielded."""
        queues, run = self._queues, attempt.run
        self.touched.append(run.task.id)
        if task := queues.records.get(run.task.id):
            run.tx, run.task, tx.request_id = tx, task, task.request_id
            try:
                with tx.savepoint():
                    with deadlines.limited_to(WORK_SECONDS):
                        outcome = self._advance(attempt)
                    if outcome is None:
                        return True
                    if task := queues.records.get(task.id):  # unless it has cancelled itself
                        outcomes.conclude(queues, tx, task, outcome, attempt.began)
            except Exception as error:
                if is_passing_fault(error):
                    raise
                outcomes.fail(queues, tx, run.task, error, attempt.began)
        del self.attempts[run.task.queue]
        self._to_check[run.task.queue] = None
        return False

    def _advance(self, attempt: Attempt) -> Outcome | None:
        if attempt.steps is None:
            started = self._handle(attempt.run, attempt.run.task)
            if not isinstance(started, Generator):
                return _checked(started)
            attempt.steps = started
        try:
            steps, error = attempt.steps, attempt.error
            attempt.work = steps.throw(error) if error else steps.send(attempt.result)
        except StopIteration as end:
            return _checked(end.value)
        return None

    def _handle(self, run: Run, task: Task) -> Outcome | Steps:
        if error := self._refused.pop(task.id, None):
            raise error
        if task.type not in self._queues.types:
            raise InternalError(f"This daemon knows no task of type {task.type}")
        return self._queues.types[task.type].handler(run)


def _checked(outcome: object) -> Outcome:
    if isinstance(outcome, Outcome):
        return outcome
    raise InternalError(f"The task's handler gave {outcome!r}, not Done, Keep or Wait")
