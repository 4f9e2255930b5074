"""The cache of all records, and the only way to read or change them."""

import collections
import contextlib
import functools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import sqlalchemy as sa

from moorage import request_ids
from moorage.db import snapshots
from moorage.db.collection import Change, R, Records
from moorage.db.database import Database, Head
from moorage.db.dialects import IDLE_SECONDS, is_conflict
from moorage.db.transaction import Transaction

P = ParamSpec("P")
T = TypeVar("T")

WORK_SECONDS = IDLE_SECONDS - 1  # for one request or task step, while it holds the store
READ_SECONDS = 50  # for a long read, whose caller waits 60 s by default

_CONFLICT_SECONDS = 5.0
_SILENT_SECONDS = 4.0  # a failure that took this long was a timeout


class DatabaseUnavailable(Exception):
    """The database has failed for now. The transaction may or may not have been committed."""


class WriteConflict(DatabaseUnavailable):
    """A daemon on another node of a Galera cluster has committed first. Nothing was committed."""


def is_passing_fault(error: Exception) -> bool:
    """Whether the database is to blame, and not the data, which would be refused again."""
    is_about_data = isinstance(error, sa.exc.DataError | sa.exc.IntegrityError)
    return isinstance(error, sa.exc.DBAPIError) and not is_about_data


@contextlib.contextmanager
def as_unavailable() -> Iterator[None]:
    """Turns the driver's errors into `DatabaseUnavailable`, unless they are about the data."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        if not is_passing_fault(error):
            raise
        kind = WriteConflict if is_conflict(error) else DatabaseUnavailable
        raise kind(str(error.orig).strip()) from error


def retried_on_conflict(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function that is one transaction run again at once after a `WriteConflict`."""

    @functools.wraps(function)
    def retrying(*arguments: P.args, **named: P.kwargs) -> T:
        # A loop, because tenacity's bookkeeping would add to every request.
        deadline = time.monotonic() + _CONFLICT_SECONDS
        while True:
            try:
                return function(*arguments, **named)
            except WriteConflict:
                if time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, 0.005))

    return retrying


class Store:
    """Lends the cache to one thread at a time, after bringing it up to date with the database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock = _FairLock()
        self._collections: dict[str, Records[Any]] = {}
        self._listeners: list[Callable[[Sequence[Change]], None]] = []
        self._commit_observers: list[Callable[[Transaction], None]] = []
        self._revision: int | None = None
        self.database_id = ""
        self.sequence = 0
        self.last_cast = 0  # the number of the newest cast that this daemon has committed
        self.now = 0.0  # the steady time when the store was last taken
        self.skew = 0.0  # add it to a steady time to get the time of day
        self.unfit: str | None = None  # a reason for which this daemon must not write
        self._clock_offset = 0.0
        self._taken_at: float | None = None
        self._silence_ended_at = float("-inf")

    def records(self, table: sa.Table, kind: type[R]) -> Records[R]:
        """Declares a cached table. All are declared before the first read."""
        self._collections[table.name] = records = Records(table, kind)
        return records

    @property
    def revision(self) -> int:
        return self._revision or 0

    def clock(self) -> float:
        """Returns the steady time, without asking the database. Any thread may call it."""
        return time.monotonic() + self._clock_offset

    def stalled_for(self) -> float:
        """Returns for how long the thread that holds the store has waited for the database."""
        taken_at = self._taken_at
        answered_at = self.database.session.answered_at
        return 0.0 if taken_at is None else time.monotonic() - max(taken_at, answered_at)

    @property
    def collections(self) -> Iterable[Records[Any]]:
        return self._collections.values()

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Sequence[Change]], None]) -> Iterator[None]:
        """Tells the listener of each commit, by any daemon, while the store is still held."""
        with self._lock:
            self._listeners.append(listener)
        try:
            yield
        finally:
            with self._lock:
                self._listeners.remove(listener)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self._session():
            self._catch_up(lock=False)
            yield

    def on_snapshot(self, compute: Callable[[], T]) -> T:
        """Runs a long read on the state of this moment. The store must not be held."""
        with self.reading():
            result = snapshots.start(compute, READ_SECONDS)
        return result()

    @contextlib.contextmanager
    def writing(self, must_win: bool = False) -> Iterator[Transaction]:
        """Opens a transaction that commits whole or not at all. No other daemon writes meanwhile.

        `must_win` prevents a `WriteConflict`, at the cost of a second commit on Galera.
        """
        with self._session(), request_ids.working_for(None):
            self._refuse_if_unfit()
            self.database.must_win = must_win
            head = self._catch_up(lock=True)
            tx = Transaction(head.now, head.revision + 1, head.sequence, head.skew)
            try:
                yield tx
                changes = tx.changes()
                if is_change := bool(changes or tx.statements) or tx.sequence != head.sequence:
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
            for action in tx.on_committed:
                action()

    def on_commit(self, observer: Callable[[Transaction], None]) -> None:
        """Calls the observer after each of this daemon's commits, while the store is still held."""
        self._commit_observers.append(observer)

    def wake_listeners(self) -> None:
        """Wakes the listeners, as an empty commit would."""
        with self._lock:
            for listener in self._listeners:
                listener(())

    def close(self) -> None:
        with self._lock:
            self.database.disconnect()

    @contextlib.contextmanager
    def _session(self) -> Iterator[None]:
        asked_at = time.monotonic()
        with self._lock, as_unavailable():
            if asked_at < self._silence_ended_at:  # or each waiting thread would wait as long again
                raise DatabaseUnavailable("the server has just been silent")
            self._taken_at = time.monotonic()
            try:
                yield
            except BaseException as error:
                if _needs_new_connection(error):
                    if self.stalled_for() > _SILENT_SECONDS and not self.database.idled_too_long:
                        self._silence_ended_at = time.monotonic()
                    self.database.disconnect()
                else:
                    self.database.abandon(error)
                raise
            finally:
                self._taken_at = None

    def _refuse_if_unfit(self) -> None:
        if reason := self.unfit:
            raise DatabaseUnavailable(reason)

    def _catch_up(self, lock: bool) -> Head:
        head = self.database.head(lock)
        if lock:
            self._refuse_if_unfit()  # on a slow link, taking the lock has taken long
        if head.database_id != self.database_id:  # the first read, or the database was replaced
            self.database_id, self._revision = head.database_id, None
        while self._revision != head.revision:
            changes = self._replay(head.revision)
            if changes is not None:
                self._advance(head.revision, head.sequence, changes)
            else:
                self.database.rollback()  # a load is too long to hold the lock for
                self._revision = None  # until the load is whole
                self._advance(head.revision, head.sequence, self._reload())
                # The tables were read one by one. Replaying what others wrote meanwhile mends that.
                head = self.database.head(lock)
        self.now, self.skew = head.now, head.skew
        self._clock_offset = head.now - self.database.head_read_at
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
                    changes.append(Change(records, new.id, records.set(new.id, new), new))
            changes += [Change(records, key, records.set(key, None), None) for key in gone]
        return changes

    def _advance(self, revision: int, sequence: int, changes: Sequence[Change]) -> None:
        self._revision, self.sequence = revision, sequence
        for listener in self._listeners:
            listener(changes)


def _needs_new_connection(error: BaseException) -> bool:
    if not isinstance(error, sa.exc.DBAPIError):
        return False
    return is_passing_fault(error) and not is_conflict(error)


class _FairLock:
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
