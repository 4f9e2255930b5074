"""What the daemon remembers for a while: replies, decisions and the journal."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from moorage.db import tables
from moorage.db.database import ByKey, Database
from moorage.db.transaction import Transaction
from moorage.records import Json

REPLY_SECONDS = 24 * 3600
DECISIONS_KEPT = 50_000
JOURNAL_KEPT = 20_000
_PRUNED_AT_ONCE = 20_000

_replies, _history = tables.replies.c, tables.history.c
_REPLIES_TO = ByKey(sa.select(_replies.unique_id, _replies.reply), _replies.unique_id)


def replies_to(database: Database, unique_ids: Sequence[str]) -> dict[str, str]:
    return {row[0]: row[1] for row in database.run_for(_REPLIES_TO, unique_ids)}


def remember_reply(tx: Transaction, unique_id: str, reply: str) -> None:
    tx.append(tables.replies, unique_id=unique_id, stored_at=tx.now, reply=reply)


def notes(connection: sa.Connection, kind: str, subject: str) -> list[Json]:
    """What `Transaction.note` has kept about a subject, oldest first."""
    query = (
        sa.select(_history.record)
        .where(_history.kind == kind, _history.subject == subject)
        .order_by(_history.sequence)
    )
    return [msgspec.json.decode(text) for text in connection.scalars(query)]


def prune(connection: sa.Connection, tx: Transaction) -> None:
    """Deletes what has outlived its use. One call does a bounded amount of work."""
    journal = tables.journal
    connection.execute(journal.delete().where(journal.c.revision < tx.revision - JOURNAL_KEPT))

    newest = sa.select(_history.sequence).order_by(_history.sequence.desc())
    if too_old := connection.scalar(newest.offset(DECISIONS_KEPT).limit(1)):
        connection.execute(tables.history.delete().where(_history.sequence <= too_old))

    oldest = (
        sa.select(_replies.sequence, _replies.stored_at)
        .order_by(_replies.sequence)
        .limit(_PRUNED_AT_ONCE)
        .subquery()
    )
    expired = oldest.c.stored_at < tx.now - REPLY_SECONDS
    if too_old := connection.scalar(sa.select(sa.func.max(oldest.c.sequence)).where(expired)):
        connection.execute(tables.replies.delete().where(_replies.sequence <= too_old))
