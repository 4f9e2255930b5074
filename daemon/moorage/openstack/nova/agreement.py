"""Reports how often shadow mode has agreed with Nova."""

import collections
import time
from collections.abc import Iterator

import sqlalchemy as sa

from moorage.db import history
from moorage.openstack.mode import Gauge
from moorage.records import Json

KIND = "shadow"

_RECENT_SECONDS = 3600
_MOST_RECENT = 100
_LEAST_JUDGED = 20  # with fewer comparisons, a single difference would weigh too much


class Recent:
    """This daemon's newest comparisons of the last hour, for health and the metrics."""

    def __init__(self, least_share: float) -> None:
        self._least_share = least_share
        self._verdicts: list[tuple[float, bool]] = []

    def add(self, agrees: bool) -> None:
        # A new list, since other threads read the old one.
        self._verdicts = [*self._verdicts, (time.monotonic(), agrees)][-_MOST_RECENT:]

    def counts(self) -> tuple[int, int]:
        """Returns how many comparisons agreed, and how many there were."""
        since = time.monotonic() - _RECENT_SECONDS
        verdicts = [agrees for at, agrees in self._verdicts if at > since]
        return sum(verdicts), len(verdicts)

    def problem(self) -> str | None:
        agreed, compared = self.counts()
        if compared < _LEAST_JUDGED or agreed / compared >= self._least_share:
            return None
        return f"only {agreed} of the last {compared} decisions agree; see `moorage shadow report`"

    def troubles(self) -> Iterator[tuple[str, str]]:
        if problem := self.problem():
            yield "the shadow", problem

    def gauges(self) -> list[Gauge]:
        agreed, compared = self.counts()
        recent = f"This daemon's comparisons with Nova in the last hour, at most {_MOST_RECENT}."
        return [
            Gauge("shadow_compared", recent, [], {(): compared}),
            Gauge("shadow_agreed", "The recent comparisons that agreed.", [], {(): agreed}),
        ]


def report(connection: sa.Connection, since: float = 0) -> Json:
    """Sums up the stored comparisons of the requests that came since a time."""
    cases = [case for case in history.notes(connection, KIND, KIND) if case["at"] >= since]
    differences = [case for case in cases if case["difference"]]
    weighers = collections.Counter(filter(None, (case.get("weigher") for case in differences)))
    return {
        "compared": len(cases),
        "agreement": 1 - len(differences) / len(cases) if cases else None,
        "differences": differences,
        "weighers": dict(weighers.most_common()),
    }
