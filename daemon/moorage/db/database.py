"""Runs the SQL with which the store reads, locks and commits.

A commit takes two round trips, and one more each for the journal and for remembered replies.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from moorage.db import clock, outbox, tables
from moorage.db.collection import Change
from moorage.db.dialects import IDLE_SECONDS, LOCK_WAIT_SECONDS, is_conflict, is_lock_timeout
from moorage.db.galera import Reservation
from moorage.db.session import Session
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

# (table, key, the record's JSON or None for a deletion)
JournalEntry = tuple[str, str, str | None]

_JOURNAL_PART_BYTES = 2**20
_LOCK_SECONDS = IDLE_SECONDS + LOCK_WAIT_SECONDS  # by then a frozen holder has lost the lock

_ADVANCE = tables.revision.update().values(
    {name: sa.bindparam(name) for name in ("revision", "sequence", "committed_at", "clock_skew")}
)
_journal = tables.journal.c
_JOURNAL_BETWEEN = (
    sa.select(_journal.revision, _journal.changes)
    .where(_journal.revision > sa.bindparam("after"), _journal.revision <= sa.bindparam("through"))
    .order_by(_journal.revision, _journal.part)
)
_INSERTS = {table: table.insert() for table in tables.metadata.tables.values()}
_DELETES = {t: t.delete().where(t.c.id == sa.bindparam("key")) for t in _INSERTS if "id" in t.c}


class Head(NamedTuple):
    revision: int
    sequence: int
    database_id: str
    now: float  # by the steady clock
    skew: float = 0.0


class Database:
    def __init__(self, engine: sa.Engine) -> None:
        self.engine, self.session = engine, Session(engine)
        # One daemon has an SQLite file to itself, so nobody would read a journal there.
        self.is_shared = self.session.is_remote
        self._reading: clock.Reading | None = None
        self._is_locked = False
        self._reservation = Reservation(self.session)
        self.must_win = False  # whether the next writer cannot simply try again after a conflict
        self.head_read_at = 0.0  # by the monotonic clock

    @property
    def connection(self) -> sa.Connection:
        return self.session.connection

    def head(self, lock: bool) -> Head:
        """Returns the database's revision and time. `lock` keeps other writers out."""
        asked_at = time.monotonic()
        [row] = self._lock() if lock else self.session.run_together(*self.session.dialect.read_head)
        revision, sequence, database_id, committed_at, skew, server_time, *_ = row
        self.head_read_at, last_commit = time.monotonic(), (committed_at or 0.0, skew or 0.0)
        self._reading = reading = clock.read(
            float(server_time), last_commit, self._reading, asked_at, self.head_read_at
        )
        return Head(revision, sequence, database_id, reading.now, reading.skew)

    def _lock(self) -> Sequence[Any]:
        session, deadline = self.session, time.monotonic() + _LOCK_SECONDS
        self._reservation.begin_wait()
        while time.monotonic() < deadline:
            try:
                if (rows := self._try_lock()) is not None:
                    session.longest_pause = 0.0
                    return rows
            except sa.exc.DBAPIError as error:
                if not (is_lock_timeout(error) or is_conflict(error)):
                    raise
                self.abandon(error)
                if session.dialect.end_stalled_holder:
                    session.run_together(session.dialect.end_stalled_holder)
        reason = TimeoutError(f"other writers have held the lock for {_LOCK_SECONDS} s")
        raise sa.exc.OperationalError(None, None, reason)

    def _try_lock(self) -> Sequence[Any] | None:
        dialect, self._is_locked = self.session.dialect, True
        if dialect.is_galera:
            return self._reservation.try_lock(self.must_win)
        return self.session.run_together(*dialect.lock_head)

    @property
    def idled_too_long(self) -> bool:
        """Whether this daemon left its last transaction idle for as long as the server allows."""
        return self.is_shared and self.session.longest_pause >= IDLE_SECONDS

    def records(self, table: sa.Table) -> Iterator[Sequence[Any]]:
        for page in record_pages(self.connection, table):
            self.session.answered_at = time.monotonic()
            yield from page

    def journal(self, after: int, through: int) -> list[JournalEntry] | None:
        """Returns the changes between two revisions, or None if some have been pruned."""
        parts: dict[int, list[bytes]] = defaultdict(list)
        between = {"after": after, "through": through}
        for revision, part in self.session.run(_JOURNAL_BETWEEN, between):
            parts[revision].append(part)
        if len(parts) != through - after:
            return None
        texts = (b"".join(commit) for commit in parts.values())
        return [entry for text in texts for entry in msgspec.msgpack.decode(text)]

    def write(self, tx: Transaction, changes: Sequence[Change]) -> None:
        deletions: dict[sa.Table, list[str]] = defaultdict(list)
        insertions: dict[sa.Table, list[Json]] = defaultdict(list)
        entries: list[JournalEntry] = []
        for records, key, old, new in changes:
            row = None if new is None else records.row(new)
            if old is not None:
                deletions[records.table].append(key)
            if row:
                insertions[records.table].append(row)
            entries.append((records.name, key, row["record"] if row else None))
        for table, row in tx.rows:
            insertions[table].append(row)
        if tx.messages:
            insertions[tables.outbox] += outbox.rows(tx.messages)
        if self.is_shared:
            insertions[tables.journal] += _journal_rows(tx.revision, entries)

        for statement, parameters in tx.statements:
            self.session.add(statement, parameters)
        # Delete and insert, not update: both go in bulk on every driver, and records may swap
        # unique values within one commit.
        for table, keys in deletions.items():
            self._delete(table, keys)
        for table, rows in insertions.items():
            _refuse_oversize(table, rows, self.session.dialect.row_mib)
            self._insert(table, rows)
        position = {"revision": tx.revision, "sequence": tx.sequence}
        self.session.add(_ADVANCE, position | {"committed_at": tx.now, "clock_skew": tx.skew})

    def _delete(self, table: sa.Table, keys: list[str]) -> None:
        if self.session.is_remote:
            head = f"DELETE FROM {table.name} WHERE id IN ("
            self.session.add_for_each(head, "%s", [(key,) for key in keys], ")")
        else:
            self.session.run_for_each(_DELETES[table], [{"key": key} for key in keys])

    def _insert(self, table: sa.Table, rows: list[Json]) -> None:
        if self.session.is_remote:
            names = ",".join(map(self.engine.dialect.identifier_preparer.quote, rows[0]))
            values = ",".join(f"%({name})s" for name in rows[0])
            head = f"INSERT INTO {table.name} ({names}) VALUES "
            self.session.add_for_each(head, f"({values})", rows)
        else:
            self.session.run_for_each(_INSERTS[table], rows)

    def commit(self) -> None:
        self.session.flush(";".join((*self._reservation.releasing_statements(), "COMMIT")))
        self._is_locked = False

    def rollback(self) -> None:
        self.session.discard()
        if self._is_locked:
            self._is_locked = False
            self.session.flush(";".join(("ROLLBACK", *self._reservation.releasing_statements())))

    def abandon(self, error: BaseException) -> None:
        """Rolls back after an error, or disconnects if that fails, so the first error is kept."""
        if isinstance(error, sa.exc.DBAPIError) and is_conflict(error):
            self._reservation.is_contended = True
        try:
            self.rollback()
        except sa.exc.DBAPIError:
            self.disconnect()

    def disconnect(self) -> None:
        self._is_locked = False
        self.session.close()


def record_pages(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[Any]]:
    return pages(connection, sa.select(table.c.id, table.c.record).limit(5000), table.c.id)


def pages(connection: sa.Connection, query: Any, key: sa.Column[Any]) -> Iterator[Sequence[Any]]:
    """Yields all rows in pages of the query's limit, to bound memory and idle time."""
    page = first = query.order_by(key)
    while rows := connection.execute(page).all():
        yield rows
        page = first.where(key > getattr(rows[-1], key.name))


def _refuse_oversize(table: sa.Table, rows: list[Json], mib: int) -> None:
    limit = mib * 2**20
    for row in rows:
        text = row.get("record") or row.get("reply") or row.get("messages") or ""
        if len(text) > limit / 4 and len(msgspec.json.encode(text)) > limit:
            raise InvalidRequest(f"One row of {table.name} would be past the limit of {mib} MiB")


def _journal_rows(revision: int, entries: list[JournalEntry]) -> Iterator[Json]:
    text = msgspec.msgpack.encode(entries)
    for part, start in enumerate(range(0, len(text), _JOURNAL_PART_BYTES)):
        changes = text[start : start + _JOURNAL_PART_BYTES]
        yield {"revision": revision, "part": part, "changes": changes}
