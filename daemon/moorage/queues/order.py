"""The order of each queue's tasks."""

import heapq
from collections.abc import Iterable

from moorage.queues.records import Task


def is_due(task: Task, now: float) -> bool:
    return task.not_before is not None and task.not_before <= now


class _QueueOrder:
    """One queue's tasks in a heap by position. Stale entries are dropped at the top.

    A task that steps aside leaves the heap until it changes or its timer fires, so that it is not
    passed again for each task behind it.
    """

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self._heap: list[tuple[int, str]] = []
        self._aside: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._last: tuple[int, str] | None = None

    def put(self, task: Task) -> None:
        old, self.tasks[task.id] = self.tasks.get(task.id), task
        if old is None or old.position != task.position or task.id in self._aside:
            self._push(task)
        if len(self._heap) + len(self._timers) > 2 * len(self.tasks) + 16:
            self._heap = sorted((each.position, each.id) for each in self.tasks.values())
            self._aside, self._timers = set(), []

    def remove(self, task: Task) -> None:
        del self.tasks[task.id]
        self._aside.discard(task.id)

    def last(self) -> Task | None:
        return self._at(self._last) if self._last else None

    def first(self, now: float) -> Task | None:
        while (timer := self.next_timer()) is not None and timer <= now:
            self._push(self.tasks[heapq.heappop(self._timers)[1]])
        while self._heap:
            task = self._at(self._heap[0])
            if task and (is_due(task, now) or not task.job.steps_aside):
                return task
            heapq.heappop(self._heap)
            if task:
                self._aside.add(task.id)
                if task.not_before is not None:
                    heapq.heappush(self._timers, (task.not_before, task.id))
        return None

    def before(self, position: int, now: float) -> list[Task]:
        found: dict[str, Task] = {}
        while (task := self.first(now)) and task.position < position:
            heapq.heappop(self._heap)
            found[task.id] = task
        for task in found.values():
            self._push(task)
        return list(found.values())

    def next_timer(self) -> float | None:
        while self._timers:
            at, task_id = self._timers[0]
            if task_id in self._aside and self.tasks[task_id].not_before == at:
                return at
            heapq.heappop(self._timers)
        return None

    def _push(self, task: Task) -> None:
        self._aside.discard(task.id)
        heapq.heappush(self._heap, entry := (task.position, task.id))
        self._last = max(entry, self._last or entry)

    def _at(self, entry: tuple[int, str]) -> Task | None:
        task = self.tasks.get(entry[1])
        return task if task and task.position == entry[0] else None


class TaskOrder:
    """The order of all queues. Adding a task, or finding the next one, takes O(log n)."""

    def __init__(self) -> None:
        self._orders: dict[str, _QueueOrder] = {}

    def update(self, old: Task | None, new: Task | None) -> None:
        if new is not None:
            if new.queue not in self._orders:
                self._orders[new.queue] = _QueueOrder()
            self._orders[new.queue].put(new)
        elif old is not None:
            self._orders[old.queue].remove(old)
            if not self._orders[old.queue].tasks:
                del self._orders[old.queue]

    def names(self) -> Iterable[str]:
        return self._orders.keys()

    def tasks(self, queue: str) -> list[Task]:
        order = self._orders.get(queue)
        return sorted(order.tasks.values(), key=lambda task: task.position) if order else []

    def last(self, queue: str) -> Task | None:
        """Returns the task that was last put at the tail, if it is still there."""
        return order.last() if (order := self._orders.get(queue)) else None

    def due(self, queue: str, now: float) -> Task | None:
        """Returns the task whose turn it is, unless that task is waiting."""
        first = order.first(now) if (order := self._orders.get(queue)) else None
        return first if first and is_due(first, now) else None

    def due_at(self, queue: str, now: float) -> float | None:
        """Returns when to check an idle queue again, or None for "when it changes"."""
        if not (order := self._orders.get(queue)):
            return None
        first = order.first(now)
        times = [first.not_before if first else None, order.next_timer()]
        return min((each for each in times if each is not None), default=None)

    def ahead_of(self, task: Task, now: float) -> list[Task]:
        """Returns the tasks before this one, in order, except those that stepped aside."""
        return self._orders[task.queue].before(task.position, now)
