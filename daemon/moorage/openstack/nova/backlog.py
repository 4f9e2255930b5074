"""Holds the work that follows an answer to Nova, so that the answer need not wait for it."""

import collections
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from oslo_log import log

from moorage.db.store import DatabaseUnavailable

LOG = log.getLogger(__name__)

T = TypeVar("T")

_BATCH = 200
_PAUSE_SECONDS = 0.05  # the reply gets the interpreter first, and close requests share a batch
_SHOWN_SECONDS = 3600  # for how long `status` tells of a loss


class Backlog(Generic[T]):
    """A bounded queue that a thread empties in batches. When it is full, the oldest item goes."""

    def __init__(self, name: str, limit: int, handle: Callable[[Sequence[T]], None]) -> None:
        """`name` is a plural. If `handle` raises `DatabaseUnavailable`, it gets the batch again."""
        self._name, self._handle = name, handle
        self._waiting = collections.deque[T](maxlen=limit)
        self._batch: list[T] = []
        self._lock, self._handling = threading.Lock(), threading.Lock()
        self._has_work = threading.Event()
        self.dropped, self._dropped_at = 0, float("-inf")

    def __len__(self) -> int:
        return len(self._waiting) + len(self._batch)

    def add(self, item: T) -> None:
        with self._lock:
            if len(self._waiting) == self._waiting.maxlen:
                self._note_loss(1)
            self._waiting.append(item)
        self._has_work.set()

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_PAUSE_SECONDS):
            self._has_work.clear()
            self.flush()
            self._has_work.wait(0.5)

    def flush(self) -> None:
        """Handles all that waits. Any thread may call it."""
        with self._handling:
            for _ in range(len(self) // _BATCH + 2):  # bounded, since more may keep coming
                with self._lock:
                    count = 0 if self._batch else min(_BATCH, len(self._waiting))
                    self._batch += [self._waiting.popleft() for _ in range(count)]
                if not self._batch:
                    return
                try:
                    self._handle(self._batch)
                except DatabaseUnavailable:
                    raise
                except Exception:  # it would fail again, and block all that is behind it
                    LOG.exception("%d %s are dropped", len(self._batch), self._name)
                    with self._lock:
                        self._note_loss(len(self._batch))
                self._batch = []

    def troubles(self) -> Iterator[tuple[str, str]]:
        if (age := time.monotonic() - self._dropped_at) < _SHOWN_SECONDS:
            last = f"{age // 60:.0f} min ago"
            yield self._name, f"{self.dropped} dropped since the daemon started, the last {last}"

    def _note_loss(self, count: int) -> None:
        if time.monotonic() - self._dropped_at > 60:
            LOG.warning("%d %s have been dropped so far", self.dropped + count, self._name)
        self.dropped, self._dropped_at = self.dropped + count, time.monotonic()
