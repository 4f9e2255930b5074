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

_journal = tables.journal.c
_JOURNAL_BETWEEN = (
    sa.select(_journal.revision, _journal.changes)
    .where(_journal.revision > sa.bindparam("after"), _journal.revision <= sa.bindparam("through"))
    .order_by(_journal.revision, _journal.part)
)


class Head(NamedTuple):
    revision: int
    sequence: int
    now: float


class Database:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._connection: sa.Connection | None = None
        # One daemon has an SQLite file to itself, so nobody would read a journal there.
        self.is_shared = engine.dialect.name != "sqlite"
        clock = sa.literal_column(_CLOCKS[engine.dialect.name], sa.Double)
        self._head = sa.select(tables.revision.c.revision, tables.revision.c.sequence, clock)
        self._locked_head = self._head.with_for_update()
        self._advance = tables.revision.update()
        self._inserts = {table: table.insert() for table in tables.metadata.tables.values()}
        self._deletes = {
            table: table.delete().where(table.c.id.in_(sa.bindparam("keys", expanding=True)))
            for table in self._inserts
            if "id" in table.c
        }

    @property
    def connection(self) -> sa.Connection:
        if self._connection is None:
            self._connection = self._engine.connect()
        return self._connection

    def head(self, lock: bool) -> Head:
        """Where the database stands. With `lock`, no other writer can move it on."""
        if lock and not self.is_shared and not self.connection.in_transaction():
            self.connection.exec_driver_sql("BEGIN IMMEDIATE")
        row = self.connection.execute(self._locked_head if lock else self._head).one()
        return Head(row[0], row[1], float(row[2]))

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
        for revision, part in self.connection.execute(_JOURNAL_BETWEEN, between):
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
        execute = self.connection.execute
        for table, keys in stale.items():
            for start in range(0, len(keys), _KEYS_PER_STATEMENT):
                execute(self._deletes[table], {"keys": keys[start : start + _KEYS_PER_STATEMENT]})
        for table, rows in fresh.items():
            _refuse_oversize(table, rows)
            execute(self._inserts[table], rows)
        execute(self._advance, {"revision": tx.revision, "sequence": tx.sequence})

    def commit(self) -> None:
        self.connection.commit()

    def rollback(self) -> None:
        if self._connection is not None:
            self._connection.rollback()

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
