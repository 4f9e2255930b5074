"""Runs background work in threads that retry it after an error."""

import threading
import time
from collections.abc import Callable

import tenacity
from oslo_log import log

from moorage.db.leadership import LeadershipLost
from moorage.db.store import DatabaseUnavailable, WriteConflict
from moorage_rpc.exceptions import CloudUnreachable
from moorage_rpc.rabbit import link

LOG = log.getLogger(__name__)

_OUTAGES = (DatabaseUnavailable, CloudUnreachable, *link.ERRORS)
_RECOVERED_SECONDS = 13.0  # longer than any one try that fails by a timeout
_FAILING_SECONDS = 15.0


class Thread(threading.Thread):
    """Runs `work` until it returns or `stop` is set, and again after each error."""

    def __init__(self, name: str, work: Callable[[], None], stop: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self._work, self._stop_event = work, stop
        self._failing_since = self._failed_at = float("-inf")

    @property
    def keeps_failing(self) -> bool:
        is_recent = time.monotonic() - self._failed_at < _RECOVERED_SECONDS
        return is_recent and self._failed_at - self._failing_since > _FAILING_SECONDS

    def run(self) -> None:
        def sleep(seconds: float) -> None:
            self._stop_event.wait(seconds)

        tenacity.Retrying(
            wait=_pause,
            stop=tenacity.stop_when_event_set(self._stop_event),
            sleep=sleep,
            before_sleep=self._report,
            retry_error_callback=lambda _: None,
        )(self._work)

    def _report(self, attempt: tenacity.RetryCallState) -> None:
        error = attempt.outcome.exception() if attempt.outcome else None
        if isinstance(error, LeadershipLost | WriteConflict):
            return
        if (now := time.monotonic()) - self._failed_at > _RECOVERED_SECONDS:
            self._failing_since = now
        self._failed_at = now
        if isinstance(error, _OUTAGES):
            LOG.warning("The %s will try again: %s: %s", self.name, type(error).__name__, error)
        else:
            LOG.error("The %s failed, and will try again", self.name, exc_info=error)


def start(name: str, work: Callable[[], None], stop: threading.Event) -> Thread:
    thread = Thread(name, work, stop)
    thread.start()
    return thread


def _pause(attempt: tenacity.RetryCallState) -> float:
    """Returns the wait before a retry. It never grows, so the end of an outage is soon noticed."""
    is_conflict = attempt.outcome and isinstance(attempt.outcome.exception(), WriteConflict)
    return 0 if is_conflict else tenacity.wait_random(0.5, 1.5)(attempt)
