"""Limits how often one message is tried, so that it cannot hold up or end daemons for ever."""

import collections
from collections.abc import Collection

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Record

MOST_UNFINISHED = 4
MOST_OVERRUNS = 2  # the first may be due to a freeze of the whole daemon

_REMEMBERED = 10_000
_KEPT_SECONDS = 3600


class Unfinished(Record, frozen=True):
    """The count of times that a daemon began a redelivered message and died before its end."""

    id: str
    count: int
    at: float


class Tries:
    """Counts the tries of messages by their key, which is the same in each delivery."""

    def __init__(self, store: Store) -> None:
        self._records = store.records(tables.unfinished_messages, Unfinished)
        self._overruns = collections.Counter[str]()
        self._excused: dict[str, None] = {}

    def unfinished(self, key: str) -> int:
        return record.count if (record := self._records.get(key)) else 0

    def begin(self, tx: Transaction, key: str) -> None:
        """Counts a try in advance, since a crash would leave no chance to count it."""
        if key not in self._excused:
            tx.put(self._records, Unfinished(key, self.unfinished(key) + 1, tx.now))

    def finish(self, tx: Transaction, key: str) -> None:
        if self._records.get(key):
            tx.delete(self._records, key)

    def excuse(self, keys: Collection[str]) -> None:
        """Leaves the next try uncounted, since the last failed only for want of the database."""
        self._excused |= dict.fromkeys(keys)
        _drop_oldest(self._excused)

    def note_overrun(self, key: str, is_certain: bool) -> None:
        """Counts a try that took too long. `is_certain` if the message itself used that time."""
        self._overruns[key] += MOST_OVERRUNS if is_certain else 1
        _drop_oldest(self._overruns)

    def has_overrun(self, key: str) -> bool:
        return self._overruns.get(key, 0) >= MOST_OVERRUNS

    def prune(self, tx: Transaction) -> None:
        """Deletes the counts of reads, and of calls that have expired."""
        for each in [each for each in self._records.all() if tx.now - each.at > _KEPT_SECONDS]:
            tx.delete(self._records, each.id)


def _drop_oldest(remembered: dict[str, None] | collections.Counter[str]) -> None:
    while len(remembered) > _REMEMBERED:
        del remembered[next(iter(remembered))]
