"""Reads and prunes the rows that are kept only for a while: replies, decisions and the journal."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from moorage.db import tables
from moorage.db.database import Database
from moorage.db.transaction import Transaction
from moorage.records import Json

REPLY_SECONDS = 24 * 3600
DECISIONS_KEPT = 50_000
JOURNAL_KEPT = 20_000
_PRUNED_AT_ONCE = 20_000
_PAGE = 1000

_replies, _history = tables.replies.c, tables.history.c
_DELETE_THROUGH = [
    column.table.delete().where(column <= sa.bindparam("last"))
    for column in (tables.journal.c.revision, _history.sequence, _replies.sequence)
]


def replies_to(database: Database, unique_ids: Sequence[str]) -> dict[str, str]:
    if not unique_ids:
        return {}
    parameters = {f"id{number}": each for number, each in enumerate(unique_ids)}
    return {row[0]: row[1] for row in database.session.run(_lookup(len(parameters)), parameters)}


@functools.cache
def _lookup(count: int) -> sa.ClauseElement:
    ids: list[Any] = [sa.bindparam(f"id{number}") for number in range(count)]
    return sa.select(_replies.unique_id, _replies.reply).where(_replies.unique_id.in_(ids))


def remember_reply(tx: Transaction, unique_id: str, reply: str) -> None:
    tx.append(tables.replies, unique_id=unique_id, stored_at=tx.now, reply=reply)


def notes(connection: sa.Connection, kind: str, subject: str) -> list[Json]:
    """Returns what `Transaction.note` has kept about a subject, oldest first."""
    query = (
        sa.select(_history.record)
        .where(_history.kind == kind, _history.subject == subject)
        .order_by(_history.sequence)
    )
    return [msgspec.json.decode(text) for text in connection.scalars(query)]


def newest_notes(
    connection: sa.Connection, kind: str, subjects: Collection[str] | None, texts: Iterable[str]
) -> Iterator[tuple[str, Json]]:
    """Yields subjects with their notes, newest first. A note's JSON must have all the texts."""
    query = sa.select(_history.sequence, _history.subject, _history.record).where(
        _history.kind == kind, *(_history.record.contains(t, autoescape=True) for t in texts)
    )
    query = query if subjects is None else query.where(_history.subject.in_(subjects))
    page = query = query.order_by(_history.sequence.desc()).limit(_PAGE)
    while rows := connection.execute(page).all():
        yield from ((row.subject, msgspec.json.decode(row.record)) for row in rows)
        page = query.where(_history.sequence < rows[-1].sequence)


def has_row(connection: sa.Connection, row: Json) -> bool:
    """Says whether a row that `Transaction.note` made has been committed."""
    query = sa.select(_history.subject, _history.record).where(_history.sequence == row["sequence"])
    return connection.execute(query).first() == (row["subject"], row["record"])


def prune(connection: sa.Connection, tx: Transaction) -> None:
    """Deletes old replies, decisions and journal rows. One call does a bounded amount of work."""
    newest = sa.select(_history.sequence).order_by(_history.sequence.desc())
    oldest = (
        sa.select(_replies.sequence, _replies.stored_at)
        .order_by(_replies.sequence)
        .limit(_PRUNED_AT_ONCE)
        .subquery()
    )
    expired = oldest.c.stored_at < tx.now - REPLY_SECONDS
    decision, reply = connection.execute(
        sa.select(
            newest.offset(DECISIONS_KEPT).limit(1).scalar_subquery(),
            sa.select(sa.func.max(oldest.c.sequence)).where(expired).scalar_subquery(),
        )
    ).one()
    lasts = tx.revision - JOURNAL_KEPT, decision, reply
    for statement, last in zip(_DELETE_THROUGH, lasts, strict=True):
        tx.execute(statement, last=last or 0)
