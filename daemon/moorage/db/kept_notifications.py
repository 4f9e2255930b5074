"""Copies of the notifications that may still be unread, in case the broker loses their queue."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from moorage.db import outbox, tables
from moorage.db.outbox import Notification
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Record

# RabbitMQ does not say how many messages a listener holds unacknowledged. So a notification that
# has left its queue is kept for another 15 to 30 minutes, if it is among the last so many.
_HELD_SECONDS = 900
_MOST_HELD = 20_000
_AT_ONCE = 2000

_kept = tables.kept_notifications.c
_decode = msgspec.json.Decoder(list[Notification]).decode


class NotificationQueue(Record, frozen=True):
    """The counts of what was sent to one queue. Its notifications are numbered from 1."""

    id: str
    published: int = 0
    read: int = 0  # those up to this number are taken to be read
    deleted: int = 0  # the copies of those up to this number are gone
    delivered: int = 0  # those up to this number had left the queue at `delivered_at`
    delivered_at: float = 0.0
    dropped: int = 0  # how many have skipped the queue because it was full
    backlog: int = 0  # its depth while that is at or past the limit, and otherwise 0
    has_listener: bool = False  # noted only with a backlog


class KeptNotifications:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.queues = store.records(tables.notification_queues, NotificationQueue)

    def of(self, queue: str) -> NotificationQueue:
        return self.queues.get(queue) or NotificationQueue(queue)

    def keep(self, tx: Transaction, queue: str, sent: Sequence[Notification], dropped: int) -> None:
        state = self.of(queue)
        numbers = {each.sequence: n for n, each in enumerate(sent, state.published + 1)}
        for row in outbox.rows(sent):
            number, messages = numbers[row["sequence"]], row["messages"]
            tx.append(tables.kept_notifications, queue=queue, number=number, messages=messages)
        published = state.published + len(sent)
        tx.update(self.queues, state, published=published, dropped=state.dropped + dropped)

    def after(self, queue: str, number: int) -> tuple[list[Notification], int]:
        """Returns some of the notifications that follow a number, and the last one's number."""
        later = (_kept.queue == queue) & (_kept.number > number)
        first = sa.select(sa.func.min(_kept.number)).where(later).scalar_subquery()
        query = sa.select(_kept.number, _kept.messages).where(
            later, _kept.number < first + _AT_ONCE
        )
        rows = self._store.database.connection.execute(query.order_by(_kept.number)).all()
        last = rows[-1].number if rows else self.of(queue).published
        return [each for row in rows for each in _decode(row.messages)], last

    def save(self, tx: Transaction, state: NotificationQueue) -> None:
        """Stores the state, and deletes some of the copies that it no longer needs."""
        through = min(state.read, state.deleted + 5 * _AT_ONCE)
        if through > state.deleted:
            stale = (_kept.queue == state.id) & (_kept.number <= through)
            self._store.database.connection.execute(tables.kept_notifications.delete().where(stale))
        tx.update(self.queues, state, deleted=through)


def with_progress(state: NotificationQueue, ready: int, now: float) -> NotificationQueue:
    """Returns the state, updated for a queue that now holds `ready` undelivered messages.

    Other services' messages in the queue only make moorage keep its own for longer.
    """
    delivered = max(state.read, state.published - ready)
    if delivered - state.read > _MOST_HELD + _AT_ONCE:
        state = msgspec.structs.replace(state, read=delivered - _MOST_HELD)
    if delivered > state.read and now - state.delivered_at > _HELD_SECONDS:
        read = max(state.read, min(state.delivered, delivered))
        state = msgspec.structs.replace(state, read=read, delivered=delivered, delivered_at=now)
    return state
