"""Stores an operator's pause of all failovers, and skips of single hosts."""

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.failover.holds import Cause, Hold
from moorage.records import Record, joined, names_in

PAUSED = Hold(Cause.PAUSE, "the end of the pause")
SKIPPED = Hold(Cause.SKIPPED, "a resume, since it was skipped")

_PAUSE_ID = "pause"


class FailoverHold(Record, frozen=True):
    id: str
    until: float | None = None
    since: float = 0.0


class Pause:
    def __init__(self, store: Store) -> None:
        self._store, self._holds = store, store.records(tables.failover_stays, FailoverHold)

    def begin(self, tx: Transaction, seconds: float | None) -> None:
        until = None if seconds is None else tx.now + seconds
        tx.put(self._holds, FailoverHold(_PAUSE_ID, until, tx.now))

    def end(self, tx: Transaction) -> None:
        """Ends the pause and every skip."""
        for hold_id in list(self._holds.by_id):
            tx.delete(self._holds, hold_id)

    def current(self) -> FailoverHold | None:
        pause = self._holds.get(_PAUSE_ID)
        return pause if pause and (pause.until is None or pause.until > self._store.now) else None

    def skip(self, tx: Transaction, host: str) -> None:
        tx.put(self._holds, FailoverHold(joined("skipped", host)))

    def end_skip(self, tx: Transaction, host: str) -> None:
        tx.delete(self._holds, joined("skipped", host))

    def skipped(self) -> set[str]:
        return {names_in(key)[1] for key in self._holds.by_id if key != _PAUSE_ID}

    def is_skipped(self, host: str) -> bool:
        return self._holds.get(joined("skipped", host)) is not None
