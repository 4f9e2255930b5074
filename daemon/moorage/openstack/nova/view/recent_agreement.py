"""Follows how often the shadows have agreed with Nova lately, for health and the metrics."""

import threading
from collections.abc import Sequence

from moorage.db import history
from moorage.db.store import Store
from moorage.openstack.mode import Gauge
from moorage.openstack.nova.agreement import KIND

_POLL_SECONDS = 15.0
_RECENT_SECONDS = 3600
_MOST_COMPARED = 100
_LEAST_COMPARED = 20  # with fewer, a single difference would weigh too much


class RecentAgreement:
    """The verdicts of the last hour's newest comparisons, by all daemons."""

    def __init__(self, store: Store, least_share: float) -> None:
        self._store, self._least_share = store, least_share
        self._verdicts: list[bool] = []

    def poll(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        with self._store.reading():
            cases = history.notes(self._store.database.connection, KIND, KIND, _MOST_COMPARED)
            since = self._store.now + self._store.skew - _RECENT_SECONDS
        self._verdicts = [not case["difference"] for case in cases if case["at"] > since]

    def problem(self) -> str | None:
        verdicts = self._verdicts
        agreed, compared = sum(verdicts), len(verdicts)
        if compared < _LEAST_COMPARED or agreed / compared >= self._least_share:
            return None
        return f"only {agreed} of the last {compared} decisions agree; see `moorage shadow report`"

    def gauges(self) -> list[Gauge]:
        return gauges(self._verdicts)


def gauges(verdicts: Sequence[bool]) -> list[Gauge]:
    compared = f"The last hour's comparisons with Nova, up to the newest {_MOST_COMPARED}."
    return [
        Gauge("shadow_compared", compared, [], {(): len(verdicts)}),
        Gauge("shadow_agreed", "Those in which moorage agreed.", [], {(): sum(verdicts)}),
    ]
