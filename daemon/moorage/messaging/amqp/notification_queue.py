"""Delivers notifications to one queue on RabbitMQ, which other services may publish to as well.

moorage never takes a message from the queue. When the queue is full, new notifications skip it.
When the broker loses the queue, whatever may have been unread is sent again.
"""

import time
from collections.abc import Callable, Sequence

import msgspec
from oslo_log import log

from moorage.db.kept_notifications import KeptNotifications, with_progress
from moorage.db.leadership import Term
from moorage.db.outbox import Notification
from moorage.messaging import wire
from moorage.messaging.amqp.publisher import Publisher
from moorage_rpc.rabbit.link import Link, QueueState

LOG = log.getLogger(__name__)

_CHECK_SECONDS = 2.0

Render = Callable[[str, str, Sequence[Notification]], list[wire.Outgoing]]


class QueueDelivery:
    """Delivers to one notification queue, for one leader's term and on one connection."""

    def __init__(
        self,
        term: Term,
        publisher: Publisher,
        kept: KeptNotifications,
        render: Render,
        exchange: str,
        queue: str,
        limit: int,
        may_unbind: bool,
    ) -> None:
        """Uses `render` to make the messages for an exchange, a route and notifications."""
        self._term, self._publisher, self._kept, self._render = term, publisher, kept, render
        self._exchange, self._queue = exchange, queue
        self._limit, self._may_unbind = limit or float("inf"), may_unbind
        self._seen = QueueState(0, 0)  # at the last check, plus what was published since
        self._is_bound = False
        self._check_at = 0.0
        self._to_resend: range | None = None  # numbers of kept notifications

    def maintain(self) -> bool:
        """Checks the queue if that is due, and returns whether more must be sent again."""
        if self._to_resend is None and time.monotonic() >= self._check_at:
            self._check()
        if self._to_resend is not None:
            self._resend_some(self._to_resend)
        return self._to_resend is not None

    def send(self, notifications: Sequence[Notification]) -> Sequence[Notification]:
        """Publishes notifications, and returns those that the queue had space for."""
        with self._publisher.connected() as link:
            if self._seen.ready + len(notifications) > self._limit:
                self._seen = link.queue_state(self._queue)
            free = len(notifications) if self._seen.consumers else self._limit - self._seen.ready
            count = int(max(0, min(free, len(notifications))))
            taken, skipping = notifications[:count], notifications[count:]
            if taken:
                self._is_bound = self._is_bound or link.bind(self._queue, self._exchange)
                messages = self._render(self._exchange, self._queue, taken)
                if self._publisher.publish_or_refused(_mandatory(messages)):
                    # The refusal may be that of another queue, such as a listener pool's.
                    self._publish_directly(taken)
                self._seen = self._seen._replace(ready=self._seen.ready + len(messages))
            if skipping and self._may_unbind:  # so that the exchange's other queues still get them
                link.unbind(self._queue, self._exchange)
                self._is_bound = False
                messages = self._render(self._exchange, self._queue, skipping)
                self._publisher.publish_or_refused(messages)
        return taken

    def _check(self) -> None:
        self._check_at = time.monotonic() + _CHECK_SECONDS
        with self._publisher.connected() as link:
            # A durable queue keeps other services' messages until its node is back.
            link.delete_if_dead(self._queue, spares_durable=True)
            # In this order, so that the depth is known to be that of the marked queue.
            self._seen = link.queue_state(self._queue)
            is_same_queue = link.has_exchange(self._marker)
            if not is_same_queue:
                link.declare_queue(self._queue)
            if self._is_bound:  # nothing else tells of an exchange that was deleted and made anew
                link.bind(self._queue, self._exchange)
        with self._term.reading():
            old = self._kept.of(self._queue)
        if is_same_queue:
            new = with_progress(old, self._seen.ready, self._term.store.now)
        else:
            new = msgspec.structs.replace(old, delivered=old.read)
            self._to_resend = range(old.read, old.published)
            if count := len(self._to_resend):
                LOG.warning("The broker lost %s; sending %d events again", self._queue, count)
        backlog = self._seen.ready if self._seen.ready >= self._limit else 0
        has_listener = bool(backlog and self._seen.consumers)
        new = msgspec.structs.replace(new, backlog=backlog, has_listener=has_listener)
        if backlog and (not old.backlog or old.has_listener != has_listener):
            LOG.warning("The queue %s: %s", self._queue, describe_backlog(backlog, has_listener))
        if new != old or new.deleted < new.read:
            with self._term.writing() as tx:
                self._kept.save(tx, new)

    def _resend_some(self, numbers: range) -> None:
        if numbers:
            with self._term.reading():
                notifications, last = self._kept.after(self._queue, numbers.start)
            self._publish_directly(notifications)
            numbers = range(last, numbers.stop)
        self._to_resend = numbers or None
        if not numbers:
            with self._publisher.connected() as link:
                self._mark(link)

    def _publish_directly(self, notifications: Sequence[Notification]) -> None:
        """Publishes through the default exchange, so that no other queue gets the repeats."""
        self._publisher.publish(_mandatory(self._render("", self._queue, notifications)))

    @property
    def _marker(self) -> str:
        return f"moorage.marker.{self._term.store.database_id}.{self._queue}"[:255]

    def _mark(self, link: Link) -> None:
        """Binds an auto-delete exchange to the queue alone, so that it goes when the queue does.

        A listener may declare a lost queue again first, so the queue's presence proves nothing.
        """
        is_durable = link.settings.stock_queue()["durable"]
        link.declare_exchange(self._marker, "fanout", durable=is_durable, auto_delete=True)
        try:
            link.channel.queue_bind(self._queue, self._marker)
        except BaseException:
            link.channel.exchange_delete(self._marker)
            raise


def _mandatory(messages: Sequence[wire.Outgoing]) -> list[wire.Outgoing]:
    return [each._replace(needs_queue=True) for each in messages]


def describe_backlog(depth: int, has_listener: bool) -> str:
    cause = "its listeners are behind" if has_listener else "with no listener, new events skip it"
    return f"{depth} notifications are unread, and {cause}"
