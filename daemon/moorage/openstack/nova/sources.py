"""Reads a database in a thread, so that one which hangs delays a request only briefly."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Iterable

from oslo_log import log

from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_WAIT_SECONDS = 25.0  # past the database's own timeouts, for a connection and then for a query
_WAIT_IF_FAILED_SECONDS = 2.0

POOL = concurrent.futures.ThreadPoolExecutor(256, "Nova reader")


class Source:
    """One database. `read(full)` brings a cache up to date, or raises an error."""

    def __init__(self, name: str, read: Callable[[bool], None]) -> None:
        self.name, self._read = name, read
        self.problem: str | None = f"{name} has not been read yet"
        self._lock = threading.Lock()
        self._full_began_at = self._failed_at = float("-inf")

    def read(self, full: bool, asked_at: float) -> None:
        if not self._lock.acquire(timeout=_WAIT_IF_FAILED_SECONDS if self.has_failed else -1):
            return
        try:
            if max(self._full_began_at, self._failed_at) > asked_at:
                return  # another thread has found out since this one asked
            began_at, full = time.monotonic(), full or self.problem is not None
            self._read(full)
            if self.has_failed:
                LOG.info("%s can be read again", self.name)
            self.problem = None
            self._full_began_at = began_at if full else self._full_began_at
        except MoorageError as error:
            self.fail(str(error))
        except Exception as error:  # such as a value that its column's type cannot hold
            if not self.has_failed:
                LOG.exception("%s cannot be read", self.name)
            self.fail(f"{self.name} cannot be read: {type(error).__name__}")
        finally:
            self._lock.release()

    @property
    def has_failed(self) -> bool:
        return self.problem is not None and self._failed_at > float("-inf")

    def fail(self, problem: str) -> None:
        if not self.has_failed:
            LOG.warning("%s", problem)
        self.problem, self._failed_at = problem, time.monotonic()


def read_all(sources: Iterable[Source], full: bool) -> None:
    """Reads the sources at once. Afterwards each is up to date, or has a `problem`."""
    now = time.monotonic()
    started = [
        (each, now + (_WAIT_IF_FAILED_SECONDS if each.has_failed else _WAIT_SECONDS))
        for each in sources
    ]
    futures = [POOL.submit(each.read, full, now) for each, _ in started]
    for (source, deadline), future in zip(started, futures, strict=True):
        try:
            future.result(max(0.0, deadline - time.monotonic()))
        except TimeoutError:
            source.fail(source.problem or f"{source.name} does not answer")
