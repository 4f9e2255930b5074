"""The order of each queue's tasks."""

import heapq
from collections.abc import Iterable

from moorage.queues.records import Task


class _Line:
    """A heap by position. An entry whose task has gone or moved is dropped when it surfaces."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.heap: list[tuple[int, str]] = []
        self.last: tuple[int, str] | None = None

    def is_current(self, entry: tuple[int, str]) -> bool:
        task = self.tasks.get(entry[1])
        return task is not None and task.position == entry[0]


class Order:
    """Adding a task, and finding the next, cost the logarithm of the queue's length."""

    def __init__(self) -> None:
        self._lines: dict[str, _Line] = {}

    def update(self, old: Task | None, new: Task | None) -> None:
        if new is None:
            assert old is not None
            del self._lines[old.queue].tasks[old.id]
            if not self._lines[old.queue].tasks:
                del self._lines[old.queue]
            return
        line = self._lines.get(new.queue) or self._lines.setdefault(new.queue, _Line())
        line.tasks[new.id] = new
        if old is None or old.position != new.position:
            heapq.heappush(line.heap, entry := (new.position, new.id))
            line.last = max(entry, line.last or entry)
            if len(line.heap) > 2 * len(line.tasks) + 16:
                line.heap = sorted((task.position, task.id) for task in line.tasks.values())

    def names(self) -> Iterable[str]:
        return self._lines.keys()

    def tasks(self, queue: str) -> list[Task]:
        line = self._lines.get(queue)
        return sorted(line.tasks.values(), key=lambda task: task.position) if line else []

    def last(self, queue: str) -> Task | None:
        """The task that was put at the tail last, if it is still there."""
        line = self._lines.get(queue)
        return (
            line.tasks[line.last[1]] if line and line.last and line.is_current(line.last) else None
        )

    def front(self, queue: str, now: float, through: str | None = None) -> list[Task]:
        """The first tasks: up to one that is due or that holds the others up, or to `through`."""
        front: list[Task] = []
        line = self._lines.get(queue) or _Line()
        while line.heap:
            entry = heapq.heappop(line.heap)
            if line.is_current(entry) and not (front and front[-1].id == entry[1]):
                front.append(task := line.tasks[entry[1]])
                if task.id == through if through else is_due(task, now) or not task.job.steps_aside:
                    break
        for task in front:
            heapq.heappush(line.heap, (task.position, task.id))
        return front


def is_due(task: Task, now: float) -> bool:
    return task.not_before is not None and task.not_before <= now
