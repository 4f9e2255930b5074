"""Sends the outbox's casts and notifications. Only the leader runs this."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence

import oslo_messaging
import stevedore
from oslo_config import cfg

from moorage import threads
from moorage.db import outbox
from moorage.db.kept_notifications import KeptNotifications
from moorage.db.leadership import LEASE_SECONDS, Term
from moorage.db.outbox import Cast, Message, Notification
from moorage.db.store import retried_on_conflict
from moorage.messaging import wire
from moorage.messaging.amqp.notification_queue import QueueDelivery
from moorage.messaging.amqp.publisher import Publisher
from moorage.messaging.amqp.topology import QueueTopology
from moorage.messaging.transports import MessageSink
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit import broker
from moorage_rpc.targets import EXCHANGE
from moorage_rpc.transport import get_notification_transport

_PRIORITIES = ("info", "error")
_BATCH = 2000
_BURST = 200
_IDLE_SECONDS = 1.0
_YIELD_SECONDS = 5.0  # for how long casts may delay notifications
_PAUSE_SECONDS = 0.05  # between two small batches, so that requests do not pay for one each

Deliveries = dict[str, QueueDelivery]  # by queue


def notification_drivers(conf: cfg.ConfigOpts) -> list[str]:
    names = [name for name in conf.oslo_messaging_notifications.driver if name]
    known = stevedore.ExtensionManager("oslo.messaging.notify.drivers").names()
    if unknown := set(names).difference(known):
        raise InvalidConfiguration(
            f"[oslo_messaging_notifications] driver: {min(unknown)} is unknown"
        )
    return list(dict.fromkeys(names)) or ["messagingv2"]


def _repeat(send_some: Callable[[], bool], wakeup: threading.Event, term: Term) -> None:
    """Calls `send_some` until the term is over, and once more. When idle it awaits `wakeup`."""
    is_last_round = False
    while not is_last_round:
        is_last_round = term.over.is_set()
        wakeup.clear()
        if not send_some() and not is_last_round:
            wakeup.wait(_IDLE_SECONDS)


class Sender:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        new_sink: Callable[[], MessageSink],
        kept: KeptNotifications,
        topology: QueueTopology,
    ) -> None:
        options = conf.oslo_messaging_notifications
        self._exchange: str = conf.control_exchange
        self._publisher_id = f"moorage.{conf.host}"
        self._kept, self._limit = kept, conf.limits.unread_notifications
        # Stock agents may be given moorage's exchange, and publish on it.
        self._owns_exchange = self._exchange == EXCHANGE and not topology.borrowed
        self._new_sink = new_sink
        self._own_broker: broker.Broker | None = None
        self._casts_through = 0
        # The store's position when a search for casts (True) or any message last found none.
        self._found_nothing: dict[bool, tuple[str, int]] = {}
        self._cast_waiting = threading.Event()  # set while a cast to an agent is unsent
        self._casts_sent = threading.Event()
        self._threads: dict[Term, threading.Thread] = {}

        drivers = notification_drivers(conf)
        self._formats: list[str] = []
        if not options.transport_url or broker.is_rabbit(options.transport_url):
            self._formats = [name for name in drivers if name in ("messaging", "messagingv2")]
            if options.transport_url:
                self._own_broker = broker.Broker(conf, options.transport_url)
        topics = dict.fromkeys(options.topics if self._formats else ())
        self._queues = {f"{topic}.{level}": level for topic in topics for level in _PRIORITIES}
        # The stock notifier hides a failed send, so it serves only where no confirm can be had.
        self._notifiers = [
            oslo_messaging.Notifier(get_notification_transport(conf), self._publisher_id, name)
            for name in drivers
            if name not in (*self._formats, "noop")
        ]

    def run(self, term: Term) -> None:
        committed = threading.Event()

        def notice(changes: object) -> None:
            committed.set()
            if term.store.last_cast > self._casts_through:
                self._cast_waiting.set()

        notifier = self._notifier_thread(term, self._own_broker) if self._own_broker else None
        with term.store.listening(notice), contextlib.closing(self._new_sink()) as sink:
            if notifier:
                send_some = functools.partial(self._send_casts, term, sink)
            else:
                deliveries = self._deliveries(term, sink)
                send_some = functools.partial(self._send_both, term, sink, deliveries)
            _repeat(send_some, committed, term)
        if notifier:
            self._casts_sent.set()
            notifier.join()

    def _notifier_thread(self, term: Term, own_broker: broker.Broker) -> threading.Thread:
        """Returns the term's thread for a separate notification broker, so no cast is delayed."""

        def run() -> None:
            with contextlib.closing(Publisher(own_broker)) as sink:
                deliveries = self._deliveries(term, sink)
                send_some = functools.partial(self._send_notifications, term, sink, deliveries)
                _repeat(send_some, self._casts_sent, term)

        if term not in self._threads:
            self._threads = {term: threads.start("notifier", run, term.over)}
        return self._threads[term]

    def _deliveries(self, term: Term, sink: MessageSink) -> Deliveries:
        """Creates a delivery for each notification queue, or none without a broker."""
        if not isinstance(sink, Publisher):
            return {}
        shared = term, sink, self._kept, self._render, self._exchange
        return {
            queue: QueueDelivery(*shared, queue, self._limit, self._owns_exchange)
            for queue in self._queues
        }

    def _send_both(self, term: Term, sink: MessageSink, deliveries: Deliveries) -> bool:
        """Sends casts, then notifications. Casts have their own cursor, and so pass a backlog."""
        self._cast_waiting.clear()
        messages = self._fetch(term, after=0)
        latest, deadline = messages, time.monotonic() + _YIELD_SECONDS
        while self._cast_and_expect_more(sink, latest) and time.monotonic() < deadline:
            self._cast_waiting.clear()
            latest = self._fetch(term, after=self._casts_through)
        return self._finish(term, sink, deliveries, messages) or self._pause_after(messages)

    def _send_casts(self, term: Term, sink: MessageSink) -> bool:
        self._cast_waiting.clear()
        messages = self._fetch(term, after=self._casts_through)
        self._cast(sink, messages)
        self._casts_sent.set()
        return self._pause_after(messages)

    def _send_notifications(self, term: Term, sink: MessageSink, deliveries: Deliveries) -> bool:
        messages = [m for m in self._fetch(term, after=0) if m.sequence <= self._casts_through]
        return self._finish(term, sink, deliveries, messages) or bool(messages)

    def _cast_and_expect_more(self, sink: MessageSink, messages: Sequence[Message]) -> bool:
        """Sends casts, and returns whether more are coming, as in a failover or a drain."""
        is_burst = self._cast(sink, messages) >= _BURST
        return len(messages) >= _BATCH or (is_burst and self._cast_waiting.wait(_PAUSE_SECONDS))

    def _cast(self, sink: MessageSink, messages: Sequence[Message]) -> int:
        unsent = [each for each in messages if each.sequence > self._casts_through]
        casts = [wire.cast(self._exchange, each) for each in unsent if isinstance(each, Cast)]
        sink.publish(casts)
        if unsent:
            self._casts_through = unsent[-1].sequence
        return len(casts)

    def _finish(
        self, term: Term, sink: MessageSink, deliveries: Deliveries, messages: Sequence[Message]
    ) -> bool:
        """Sends the notifications among messages whose casts are sent, and then deletes them all.

        Returns whether more notifications must be sent again to a queue that was lost.
        """
        sink.publish([])
        is_resending = sum(delivery.maintain() for delivery in deliveries.values())
        notifications = [each for each in messages if isinstance(each, Notification)]
        to_keep = []
        for queue, priority in self._queues.items():
            if due := [each for each in notifications if wire.priority(each) == priority]:
                if delivery := deliveries.get(queue):
                    sent = delivery.send(due)
                    to_keep.append((queue, sent, len(due) - len(sent)))
                else:
                    sink.publish(self._render(self._exchange, queue, due))
        for notifier in self._notifiers:
            for each in notifications:
                getattr(notifier, wire.priority(each))({}, each.event_type, each.payload)
        if messages:
            self._forget(term, messages[-1].sequence, to_keep)
        return bool(is_resending)

    @retried_on_conflict
    def _forget(
        self, term: Term, through: int, to_keep: Sequence[tuple[str, Sequence[Notification], int]]
    ) -> None:
        with term.writing() as tx:
            tx.execute(outbox.FORGET, through=through)
            for queue, sent, dropped in to_keep:
                self._kept.keep(tx, queue, sent, dropped)

    def _pause_after(self, messages: Sequence[Message]) -> bool:
        if 0 < len(messages) < _BATCH:
            self._cast_waiting.wait(_PAUSE_SECONDS)
        return bool(messages)

    def _fetch(self, term: Term, after: int) -> list[Message]:
        store = term.store
        if self._found_nothing.get(after > 0) == (store.database_id, store.sequence):
            return []  # most commits, such as heartbeats, send nothing
        while True:
            began = time.monotonic()
            with term.reading():
                messages = outbox.oldest(store.database.connection, _BATCH, after)
                if not messages:
                    self._found_nothing[after > 0] = store.database_id, store.sequence
            # After a freeze, another daemon may have sent these, and newer ones.
            if time.monotonic() - began < LEASE_SECONDS:
                return messages

    def _render(
        self, exchange: str, route: str, notifications: Sequence[Notification]
    ) -> list[wire.Outgoing]:
        texts = (wire.notification_text(self._publisher_id, each) for each in notifications)
        return [
            wire.Outgoing(exchange, route, text, is_enveloped=form != "messaging")
            for text in texts
            for form in self._formats
        ]
