"""Threads that outlast their errors."""

import threading
from collections.abc import Callable

import tenacity
from oslo_log import log

from moorage.db.leadership import LeadershipLost
from moorage.db.store import DatabaseUnavailable
from moorage.service.bus.admission import OtherDatabase
from moorage_rpc.exceptions import CloudUnreachable
from moorage_rpc.rabbit import link

LOG = log.getLogger(__name__)

_OUTAGES = (DatabaseUnavailable, OtherDatabase, CloudUnreachable, *link.ERRORS)


def start(name: str, work: Callable[[], None], stop: threading.Event) -> threading.Thread:
    """Runs `work` until it returns or `stop` is set, and again after each error."""

    def report(attempt: tenacity.RetryCallState) -> None:
        error = attempt.outcome.exception() if attempt.outcome else None
        if isinstance(error, _OUTAGES):
            LOG.warning("The %s will try again: %s: %s", name, type(error).__name__, error)
        elif not isinstance(error, LeadershipLost):
            LOG.error("The %s failed, and will try again", name, exc_info=error)

    def sleep(seconds: float) -> None:
        stop.wait(seconds)

    # The wait is short and does not grow: an outage is over no sooner than it is noticed.
    retrying = tenacity.Retrying(
        wait=tenacity.wait_random(0.5, 1.5),
        stop=tenacity.stop_when_event_set(stop),
        sleep=sleep,
        before_sleep=report,
        retry_error_callback=lambda _: None,
    )
    thread = threading.Thread(target=retrying, args=[work], name=name, daemon=True)
    thread.start()
    return thread
