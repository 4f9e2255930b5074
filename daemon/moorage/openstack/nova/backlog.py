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

_PAUSE_SECONDS = 0.05  # the reply gets the interpreter first, and close requests share a batch
_SHOWN_SECONDS = 3600  # for how long `status` tells of a loss


class Backlog(Generic[T]):
    """A bounded queue that a thread empties in batches. When it is full, the oldest item goes."""

    def __init__(
        self, name: str, limit: int, handle: Callable[[Sequence[T]], None], batch_size: int
    ) -> None:
        """`name` is a plural. `handle` must handle all of a batch or none.

        After `DatabaseUnavailable` it gets the batch again. After any other error it gets each item
        alone, and one that fails is dropped.
        """
        self._name, self._handle, self._batch_size = name, handle, batch_size
        self._waiting = collections.deque[T](maxlen=limit)
        self._batches: list[list[T]] = []  # taken from `_waiting`, and not yet handled
        self._lock, self._handling = threading.RLock(), threading.Lock()
        self._has_work = threading.Event()
        self.dropped, self._dropped_at = 0, float("-inf")

    def __len__(self) -> int:
        return len(self._waiting) + sum(map(len, self._batches))

    def add(self, item: T) -> None:
        with self._lock:
            if len(self._waiting) == self._waiting.maxlen:
                self.note_loss()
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
            self._handle_batches()
            for _ in range(len(self) // self._batch_size + 1):  # more may keep coming
                with self._lock:
                    count = min(self._batch_size, len(self._waiting))
                    if not count:
                        return
                    self._batches = [[self._waiting.popleft() for _ in range(count)]]
                self._handle_batches()

    def troubles(self) -> Iterator[tuple[str, str]]:
        if (age := time.monotonic() - self._dropped_at) < _SHOWN_SECONDS:
            last = f"{age // 60:.0f} min ago"
            yield self._name, f"{self.dropped} dropped since the daemon started, the last {last}"

    def note_loss(self) -> None:
        """Counts one item as dropped."""
        with self._lock:
            if time.monotonic() - self._dropped_at > 60:
                LOG.warning("%d %s have been dropped so far", self.dropped + 1, self._name)
            self.dropped, self._dropped_at = self.dropped + 1, time.monotonic()

    def _handle_batches(self) -> None:
        while self._batches:
            batch, *rest = self._batches
            try:
                self._handle(batch)
            except DatabaseUnavailable:
                raise
            except Exception:
                if len(batch) > 1:
                    rest = [*([item] for item in batch), *rest]
                else:  # it would fail again, and block all that is behind it
                    LOG.exception("One of the %s is dropped", self._name)
                    self.note_loss()
            self._batches = rest
