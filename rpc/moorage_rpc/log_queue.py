"""Writes the log from a separate thread, so that a log that hangs blocks nothing else."""

import atexit
import collections
import contextlib
import contextvars
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

LOG = logging.getLogger(__name__)

_WAITING_BYTES = 16 * 2**20
_RECORD_BYTES = 1000  # what a record takes beside its message
_TRACEBACK_BYTES = 2**16  # a guess at what the frames of an exception keep alive
_WAIT_SECONDS = 2.0

_call_handlers = logging.Logger.callHandlers


class _Queue:
    """The log records that wait to be written. Past a size limit, new ones are dropped."""

    def __init__(self) -> None:
        self.changed = threading.Condition()  # its lock is reentrant, so a signal handler may log
        self.is_paused = self.is_writing = False
        self._records = collections.deque[
            tuple[contextvars.Context, logging.Logger, logging.LogRecord, int]
        ]()
        self._bytes = self._dropped = 0

    def put(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # the handler will report a format that does not fit
            record.msg, record.args = record.getMessage(), ()  # the arguments may change later
        size = _RECORD_BYTES + sys.getsizeof(record.msg) + _TRACEBACK_BYTES * bool(record.exc_info)
        with self.changed:
            if self._dropped or self._bytes > _WAITING_BYTES:
                self._dropped += 1
            else:
                # The context has the id of the request that this thread is working for.
                self._records.append((contextvars.copy_context(), logger, record, size))
                self._bytes += size
            self.changed.notify_all()

    def is_empty(self) -> bool:
        return not (self._records or self.is_writing)

    def write_forever(self) -> None:
        while True:
            with self.changed:
                if self._dropped and self._bytes < _WAITING_BYTES / 2:
                    dropped, self._dropped = self._dropped, 0
                    LOG.error("%d log lines were dropped while the log was too slow", dropped)
                self.is_writing = False
                self.changed.notify_all()
                self.changed.wait_for(lambda: self._records and not self.is_paused)
                context, logger, record, size = self._records.popleft()
                self._bytes, self.is_writing = self._bytes - size, True
            # A handler that cannot open its file again raises, and there is nobody to tell.
            with contextlib.suppress(Exception):
                context.run(_call_handlers, logger, record)
            del context, record


_queue = _Queue()


def start() -> None:
    """Makes every logger queue its records, whatever handlers it is given later."""
    # With a QueueHandler, oslo.log would attach handlers that block at each reload.
    logging.Logger.callHandlers = lambda self, record: _queue.put(self, record)  # type: ignore[method-assign]
    atexit.register(flush)
    os.register_at_fork(after_in_child=_write_directly)
    threading.Thread(target=_queue.write_forever, name="log", daemon=True).start()


def flush() -> bool:
    """Waits briefly for the queued records, and returns whether all have been written."""
    with _queue.changed:
        return _queue.changed.wait_for(_queue.is_empty, _WAIT_SECONDS)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Holds the records back while the handlers are being replaced."""
    with _queue.changed:
        _queue.is_paused = True
        _queue.changed.wait_for(lambda: not _queue.is_writing, _WAIT_SECONDS)
    try:
        yield
    finally:
        with _queue.changed:
            _queue.is_paused = False
            _queue.changed.notify_all()


def exit_process(status: int, message: str | None = None) -> NoReturn:
    """Ends the process. A normal exit would wait for a blocked log and for other threads."""
    try:
        flush()
        if message:
            streams = {"file": sys.stderr, "flush": True}
            printing = threading.Thread(target=print, args=[message], kwargs=streams)
            printing.start()
            printing.join(_WAIT_SECONDS)
    finally:
        os._exit(status)


def _write_directly() -> None:
    """Turns queueing off in a forked child, which has no writer thread."""
    logging.Logger.callHandlers = _call_handlers  # type: ignore[method-assign]
