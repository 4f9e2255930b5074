"""The SQL behind the store, on one long-lived connection."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from moorage.db import outbox, tables
from moorage.db.collection import Change
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

# (table, key, the record's JSON or None for a deletion)
JournalEntry = tuple[str, str, str | None]

_CLOCKS = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400",
    "mysql": "UNIX_TIMESTAMP(SYSDATE(6))",
    "postgresql": "EXTRACT(EPOCH FROM clock_timestamp())",
}
# MariaDB hangs up on a statement over 16 MiB, which would look like an outage that never ends.
_MAX_ROW_BYTES = 15 * 2**20
_JOURNAL_PART_BYTES = 2**20
_KEYS_PER_STATEMENT = 1000

_BEGIN_IMMEDIATE = sa.text("BEGIN IMMEDIATE")
_ADVANCE = tables.revision.update().values(
    revision=sa.bindparam("revision"), sequence=sa.bindparam("sequence")
)
_journal = tables.journal.c
_JOURNAL_BETWEEN = (
    sa.select(_journal.revision, _journal.changes)
    .where(_journal.revision > sa.bindparam("after"), _journal.revision <= sa.bindparam("through"))
    .order_by(_journal.revision, _journal.part)
)


class ByKey:
    """A statement about the rows that have some keys."""

    def __init__(self, statement: Any, column: sa.ColumnElement[Any]) -> None:
        self.one = statement.where(column == sa.bindparam("key"))
        self.many = statement.where(column.in_(sa.bindparam("keys", expanding=True)))


class Head(NamedTuple):
    revision: int
    sequence: int
    database_id: str
    now: float


class Database:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._connection: sa.Connection | None = None
        self._cursor: Any = None
        # One daemon has an SQLite file to itself, so nobody would read a journal there.
        self.is_shared = engine.dialect.name != "sqlite"
        clock = sa.literal_column(_CLOCKS[engine.dialect.name], sa.Double)
        head = tables.revision.c
        self._head = sa.select(head.revision, head.sequence, head.database_id, clock)
        self._locked_head = self._head.with_for_update()
        self._inserts = {table: table.insert() for table in tables.metadata.tables.values()}
        self._deletes = {t: ByKey(t.delete(), t.c.id) for t in self._inserts if "id" in t.c}
        self._compiled: dict[sa.ClauseElement, str] = {}

    @property
    def connection(self) -> sa.Connection:
        if self._connection is None:
            self._connection = self._engine.connect()
            self._cursor = self._connection.connection.cursor()
        return self._connection

    def run(self, statement: sa.ClauseElement, parameters: Json) -> Sequence[Any]:
        """Runs a constant statement with plain parameters on the driver's own cursor.

        A request needs eight small statements, and `Connection.execute` triples their cost.
        """
        if (sql := self._compiled.get(statement)) is None:
            sql = self._compiled[statement] = str(statement.compile(self._engine))
        if not self.connection.in_transaction():
            self.connection.begin()
        driver_error = self._engine.dialect.loaded_dbapi.Error
        try:
            self._cursor.execute(sql, parameters)
            return list(self._cursor.fetchall()) if self._cursor.description else ()
        except driver_error as error:
            raise sa.exc.DBAPIError.instance(sql, None, error, driver_error) from error

    def run_for(self, statement: ByKey, keys: Sequence[str]) -> Sequence[Any]:
        if len(keys) == 1:
            return self.run(statement.one, {"key": keys[0]})
        rows: list[Any] = []
        for start in range(0, len(keys), _KEYS_PER_STATEMENT):
            part = keys[start : start + _KEYS_PER_STATEMENT]
            result = self.connection.execute(statement.many, {"keys": part})
            rows += result.all() if result.returns_rows else ()
        return rows

    def head(self, lock: bool) -> Head:
        """Where the database stands. With `lock`, no other writer can move it on."""
        if lock and not self.is_shared and not self.connection.in_transaction():
            self.run(_BEGIN_IMMEDIATE, {})
        [(revision, sequence, database_id, now)] = self.run(
            self._locked_head if lock else self._head, {}
        )
        return Head(revision, sequence, database_id, float(now))

    def records(self, table: sa.Table) -> Iterator[Sequence[Any]]:
        """Each id and record, in pages that bound both memory and the time spent idle."""
        page = sa.select(table.c.id, table.c.record).order_by(table.c.id).limit(5000)
        rows = self.connection.execute(page).all()
        while rows:
            yield from rows
            rows = self.connection.execute(page.where(table.c.id > rows[-1][0])).all()

    def journal(self, after: int, through: int) -> list[JournalEntry] | None:
        """What changed between two revisions, or None if the journal no longer says."""
        parts: dict[int, list[bytes]] = defaultdict(list)
        between = {"after": after, "through": through}
        for revision, part in self.run(_JOURNAL_BETWEEN, between):
            parts[revision].append(part)
        if len(parts) != through - after:
            return None
        texts = (b"".join(commit) for commit in parts.values())
        return [entry for text in texts for entry in msgspec.msgpack.decode(text)]

    def write(self, tx: Transaction, changes: Sequence[Change]) -> None:
        stale: dict[sa.Table, list[str]] = defaultdict(list)
        fresh: dict[sa.Table, list[Json]] = defaultdict(list)
        entries: list[JournalEntry] = []
        for records, key, old, new in changes:
            row = None if new is None else records.row(new)
            if old is not None:
                stale[records.table].append(key)
            if row:
                fresh[records.table].append(row)
            entries.append((records.name, key, row["record"] if row else None))
        for table, row in tx.rows:
            fresh[table].append(row)
        if tx.messages:
            fresh[tables.outbox] += outbox.rows(tx.messages)
        if self.is_shared:
            fresh[tables.journal] += _journal_rows(tx.revision, entries)

        # Delete and insert, not update: both go in bulk on every driver, and records may swap
        # unique values within one commit.
        for table, keys in stale.items():
            self.run_for(self._deletes[table], keys)
        for table, rows in fresh.items():
            _refuse_oversize(table, rows)
            if len(rows) == 1:
                self.run(self._inserts[table], rows[0])
            else:
                self.connection.execute(self._inserts[table], rows)
        self.run(_ADVANCE, {"revision": tx.revision, "sequence": tx.sequence})

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        if self._connection is not None:
            self._connection.rollback()

    def abandon(self) -> None:
        """Ends the transaction after an error, which a second error must not hide."""
        try:
            self.rollback()
        except sa.exc.DBAPIError:
            self.disconnect()

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with contextlib.suppress(sa.exc.SQLAlchemyError):
                connection.close()


def _refuse_oversize(table: sa.Table, rows: list[Json]) -> None:
    for row in rows:
        text = row.get("record") or row.get("reply") or row.get("messages") or ""
        if len(text) > _MAX_ROW_BYTES / 4 and len(msgspec.json.encode(text)) > _MAX_ROW_BYTES:
            raise InvalidRequest(f"One row of {table.name} would be past the limit of 15 MiB")


def _journal_rows(revision: int, entries: list[JournalEntry]) -> Iterator[Json]:
    text = msgspec.msgpack.encode(entries)
    for part, start in enumerate(range(0, len(text), _JOURNAL_PART_BYTES)):
        changes = text[start : start + _JOURNAL_PART_BYTES]
        yield {"revision": revision, "part": part, "changes": changes}
