"""Sends the agent's heartbeats."""

import logging
import time
from collections.abc import Callable

from moorage_rpc.agent.errors import summary
from moorage_rpc.client import Client, Fields

LOG = logging.getLogger(__name__)


def report_timeout(interval: float) -> float:
    """Returns a timeout that barely delays the next report, yet allows for a busy daemon."""
    return max(interval, 2.0)


class Reporter:
    """Reports one role's state, and asks for a resync after contact has been lost."""

    def __init__(
        self,
        daemon: Client,
        state: Fields,
        interval: float,
        resync: Callable[[bool], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`resync` is told whether the agent has just started or been revived."""
        self._daemon, self._state, self._interval = daemon, state, interval
        self._resync, self._clock = resync, clock
        self._answered_at: float | None = None
        self._is_failing = False

    def run_forever(self) -> None:
        while True:
            began = self._clock()
            self.report()
            time.sleep(max(0, began + self._interval - self._clock()))

    def report(self) -> None:
        is_start = self._answered_at is None
        try:
            status = self._daemon.report_state({**self._state, "start_flag": is_start})
        except Exception as error:  # no error may end the reports
            if not self._is_failing:
                LOG.warning("Reports fail, and will be repeated: %s", summary(error))
            self._is_failing = True
            return
        if is_start or status != "alive" or self._was_out_of_touch():
            LOG.info("The daemon knows this %s as %s", self._state["agent_type"], status)
            if self._resync:
                self._resync(is_start or status == "revived")
        self._answered_at, self._is_failing = self._clock(), False

    def _was_out_of_touch(self) -> bool:
        # While a broker is away a call does not fail: it blocks, and then succeeds.
        silence = self._clock() - (self._answered_at or 0)
        return self._is_failing or silence > self._interval + report_timeout(self._interval)
