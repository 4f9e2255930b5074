"""Runs the queues on the leader."""

import collections
import threading
import time
from collections.abc import Sequence

from moorage.db.collection import Change
from moorage.db.leadership import LeadershipLost, Term
from moorage.db.store import DatabaseUnavailable
from moorage.queues.queues import Queues
from moorage.queues.runner import Attempt, Runner

_TURN_SECONDS = 0.02  # the longest that requests wait for the store, give or take one step
_THREADS_PER_TYPE = 100  # by type, so that calls to a dead agent cannot starve the fences
_STOP_SECONDS = 5.0


class Worker:
    """Drives a `Runner` for one term of leadership, with one transaction for each turn."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._suspects: list[str] = []
        self._refused: dict[str, Exception] = {}

    def run(self, term: Term) -> None:
        runner, wakeup = Runner(self._queues, self._refused), threading.Event()
        threads = _Threads(runner, wakeup)

        def on_commit(changes: Sequence[Change]) -> None:
            if runner.on_commit(changes) or term.over.is_set():
                wakeup.set()

        try:
            with term.store.listening(on_commit):
                while not term.over.is_set():
                    for attempt in self._turn(term, runner):
                        threads.start(attempt)
                    at = runner.next_turn_at()
                    wakeup.wait(None if at is None else max(0.0, at - term.store.clock()))
                    wakeup.clear()  # before `over` is checked, or its signal could be lost
        finally:
            for attempt in runner.attempts.values():
                attempt.run.cancelled.set()
            threads.join()

    def _turn(self, term: Term, runner: Runner) -> list[Attempt]:
        runner.touched = []
        try:
            # A turn cannot be repeated: its handlers and sources have moved on in memory.
            with term.writing(must_win=True) as tx:
                # After a failed commit, each step commits alone until the faulty one is found.
                deadline = time.monotonic() + (0 if self._suspects else _TURN_SECONDS)
                attempts = runner.turn(tx, lambda: time.monotonic() < deadline)
        except (DatabaseUnavailable, LeadershipLost):
            raise
        except Exception as error:
            self._suspects = runner.touched
            if len(runner.touched) == 1:
                self._refused[runner.touched[0]] = error
            raise
        if self._suspects:
            # Any step of a task may be the faulty one, so only the attempt's end clears it.
            cleared = set(runner.touched) - {attempt.began.id for attempt in attempts}
            stored = self._queues.records.by_id
            self._suspects = [t for t in self._suspects if t not in cleared and t in stored]
        return attempts


class _Threads:
    """Runs the attempts' slow work in threads, which exist only while there is work."""

    def __init__(self, runner: Runner, wakeup: threading.Event) -> None:
        self._runner, self._wakeup = runner, wakeup
        self._changed = threading.Condition()
        self._busy: collections.Counter[str] = collections.Counter()
        self._waiting = collections.defaultdict[str, collections.deque[Attempt]](collections.deque)

    def start(self, attempt: Attempt) -> None:
        task_type = attempt.run.task.type
        with self._changed:
            self._waiting[task_type].append(attempt)
            if self._busy[task_type] < _THREADS_PER_TYPE:
                self._busy[task_type] += 1
                threading.Thread(
                    target=self._work, args=[task_type], name=task_type, daemon=True
                ).start()

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._busy.total(), _STOP_SECONDS)

    def _work(self, task_type: str) -> None:
        while True:
            with self._changed:
                if not self._waiting[task_type]:
                    self._busy[task_type] -= 1
                    self._changed.notify_all()
                    return
                attempt = self._waiting[task_type].popleft()
            attempt.do_work()
            self._runner.resumable.append(attempt)
            self._wakeup.set()
