"""Answers long reads from snapshots, in threads of their own."""

import queue
import threading
from collections.abc import Callable

from moorage_rpc.exceptions import Busy

_AT_ONCE = 4
_MOST_WAITING = 60  # well under a consumer's prefetch, so that other messages still get through


class LongReads:
    def __init__(self) -> None:
        self._waiting = queue.Queue[Callable[[], None]](_MOST_WAITING)
        self._threads: list[threading.Thread] = []

    def submit(self, read: Callable[[], None]) -> None:
        """Queues a function, which must not raise, or raises `Busy` if too many wait."""
        try:
            self._waiting.put_nowait(read)
        except queue.Full:
            raise Busy(f"{_MOST_WAITING} long reads are waiting already; ask again later") from None
        # Not an executor's threads, which Python would wait for at exit.
        if len(self._threads) < _AT_ONCE:
            self._threads.append(threading.Thread(target=self._work, name="reader", daemon=True))
            self._threads[-1].start()

    def _work(self) -> None:
        while True:
            self._waiting.get()()
