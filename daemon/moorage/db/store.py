"""The cache of all records, and the only way to read or change them."""

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from moorage import request_ids
from moorage.db.collection import Change, R, Records
from moorage.db.database import Database, Head
from moorage.db.transaction import Transaction


class DatabaseUnavailable(Exception):
    """A passing fault. The transaction may or may not have been committed."""


def is_passing_fault(error: Exception) -> bool:
    """Whether the database is to blame, and not the data, which would be refused again."""
    is_about_data = isinstance(error, sa.exc.DataError | sa.exc.IntegrityError)
    return isinstance(error, sa.exc.DBAPIError) and not is_about_data


class Store:
    """One thread holds the store at a time, and finds the cache as new as the database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._turns = _Turns()
        self._collections: dict[str, Records[Any]] = {}
        self._listeners: list[Callable[[Sequence[Change]], None]] = []
        self._commit_observers: list[Callable[[Transaction], None]] = []
        self._revision: int | None = None
        self.database_id = ""
        self.sequence = 0
        self.last_cast = 0  # the number of the newest cast that this daemon has committed
        self.now = 0.0  # the database's time when the store was last taken

    def records(self, table: sa.Table, kind: type[R]) -> Records[R]:
        """Declares a cached table. All are declared before the first read."""
        self._collections[table.name] = records = Records(table, kind)
        return records

    @property
    def revision(self) -> int:
        return self._revision or 0

    @property
    def collections(self) -> Iterable[Records[Any]]:
        return self._collections.values()

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Sequence[Change]], None]) -> Iterator[None]:
        """Tells the listener of each commit, by any daemon, while the store is still held."""
        with self._turns:
            self._listeners.append(listener)
        try:
            yield
        finally:
            with self._turns:
                self._listeners.remove(listener)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self._session():
            self._catch_up(lock=False)
            yield
            self.database.rollback()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Transaction]:
        """Commits at the end, or changes nothing. No other daemon writes meanwhile."""
        with self._session(), request_ids.working_for(None):
            head = self._catch_up(lock=True)
            tx = Transaction(head.now, head.revision + 1, head.sequence)
            try:
                yield tx
                changes = tx.changes()
                if is_change := bool(changes) or tx.sequence != head.sequence:
                    self.database.write(tx, changes)
                self.database.commit()
            except BaseException:
                # If the commit did land, the next reader finds the revision ahead and catches up.
                tx.undo()
                raise
            if is_change:
                self.last_cast = tx.last_cast or self.last_cast
                self._advance(tx.revision, tx.sequence, changes)
                for observer in self._commit_observers:
                    observer(tx)

    def on_commit(self, observer: Callable[[Transaction], None]) -> None:
        """It gets each of this daemon's own commits, while the store is still held."""
        self._commit_observers.append(observer)

    def stir(self) -> None:
        """Wakes the listeners, as an empty commit would."""
        with self._turns:
            for listener in self._listeners:
                listener(())

    def close(self) -> None:
        with self._turns:
            self.database.disconnect()

    @contextlib.contextmanager
    def _session(self) -> Iterator[None]:
        with self._turns:
            try:
                try:
                    yield
                except BaseException:
                    self.database.abandon()
                    raise
            except sa.exc.DBAPIError as error:
                if not is_passing_fault(error):
                    raise
                self.database.disconnect()
                raise DatabaseUnavailable(str(error.orig).strip()) from error

    def _catch_up(self, lock: bool) -> Head:
        head = self.database.head(lock)
        if head.database_id != self.database_id:  # the first read, or the database was replaced
            self.database_id, self._revision = head.database_id, None
        while self._revision != head.revision:
            changes = self._replay(head.revision)
            if changes is not None:
                self._advance(head.revision, head.sequence, changes)
            else:
                self._revision = None  # until the load is whole
                self._advance(head.revision, head.sequence, self._reload())
                # The tables were read one by one. Replaying what others wrote meanwhile mends that.
                head = self.database.head(lock)
        self.now = head.now
        return head

    def _replay(self, through: int) -> list[Change] | None:
        entries = None if self._revision is None else self.database.journal(self._revision, through)
        if entries is None:
            return None
        changes = []
        for table, key, text in entries:
            if (records := self._collections.get(table)) is None:
                continue  # a command caches fewer tables than the daemons that write meanwhile
            new = None if text is None else records.decode(text)
            changes.append(Change(records, key, records.set(key, new), new))
        return changes

    def _reload(self) -> list[Change]:
        changes = []
        for records in self._collections.values():
            gone = set(records.by_id)
            for key, text in self.database.records(records.table):
                gone.discard(key)
                if (new := records.decode(text)) != records.get(key):
                    changes.append(Change(records, key, records.set(new.id, new), new))
            changes += [Change(records, key, records.set(key, None), None) for key in gone]
        return changes

    def _advance(self, revision: int, sequence: int, changes: Sequence[Change]) -> None:
        self._revision, self.sequence = revision, sequence
        for listener in self._listeners:
            listener(changes)


class _Turns:
    """A lock that serves in order of arrival, so that a busy task cannot starve requests."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._waiting: collections.deque[threading.Lock] = collections.deque()
        self._held = False

    def __enter__(self) -> None:
        with self._guard:
            if not self._held:
                self._held = True
                return
            turn = threading.Lock()
            turn.acquire()
            self._waiting.append(turn)
        turn.acquire()

    def __exit__(self, *_: object) -> None:
        with self._guard:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._held = False
