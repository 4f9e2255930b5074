"""The leader's duty of emptying the outbox."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

import oslo_messaging
from oslo_config import cfg

from moorage.db import outbox
from moorage.db.leadership import LEASE_SECONDS, Term
from moorage.db.outbox import Cast, Notification
from moorage.service import wire
from moorage.service.bus import Outlet, broker
from moorage.service.bus.publisher import Publisher
from moorage_rpc.transport import get_notification_transport

_BATCH = 2000
_IDLE_SECONDS = 1.0
_PAUSE_SECONDS = 0.05  # between two small batches, so that requests do not pay for one each


class Sender:
    def __init__(self, conf: cfg.ConfigOpts, new_outlet: Callable[[], Outlet]) -> None:
        options = conf.oslo_messaging_notifications
        self._exchange: str = conf.control_exchange
        self._publisher_id = f"moorage.{conf.host}"
        self._topics: list[str] = options.topics
        self._new_outlet = new_outlet
        self._own_broker: broker.Broker | None = None

        drivers = set(options.driver or ["messagingv2"]) - {"noop", ""}
        self._formats: list[str] = []
        if not options.transport_url or broker.is_rabbit(options.transport_url):
            self._formats = sorted(drivers & {"messaging", "messagingv2"})
            if options.transport_url:
                self._own_broker = broker.Broker(conf, options.transport_url)
        # The stock notifier hides a failed send, so it serves only where no confirm can be had.
        self._notifier = None
        if others := sorted(drivers.difference(self._formats)):
            transport = get_notification_transport(conf)
            self._notifier = oslo_messaging.Notifier(transport, self._publisher_id, driver=others)

    def run(self, term: Term) -> None:
        committed = threading.Event()
        with (
            term.store.listening(lambda _: committed.set()),
            contextlib.closing(self._new_outlet()) as casts,
            contextlib.closing(
                Publisher(self._own_broker) if self._own_broker else casts
            ) as events,
        ):
            is_last_round = False
            while not is_last_round:
                is_last_round = term.over.is_set()
                committed.clear()
                if self._send_some(term, casts, events) < _BATCH and not is_last_round:
                    committed.wait(_IDLE_SECONDS)

    def _send_some(self, term: Term, casts: Outlet, events: Outlet) -> int:
        began = time.monotonic()
        with term.reading():
            messages = outbox.oldest(term.store.database.connection, _BATCH)
        if time.monotonic() - began > LEASE_SECONDS:
            return _BATCH  # another daemon may have sent these and newer ones; look again
        # Casts go first: agents wait for them, and nobody waits for a notification.
        casts.publish([wire.cast(self._exchange, m) for m in messages if isinstance(m, Cast)])
        self._notify(events, [each for each in messages if isinstance(each, Notification)])
        if messages:
            with term.writing():
                outbox.forget(term.store.database.connection, messages[-1].sequence)
            if len(messages) < _BATCH:
                term.over.wait(_PAUSE_SECONDS)
        return len(messages)

    def _notify(self, events: Outlet, notifications: Sequence[Notification]) -> None:
        outgoing = []
        for each in notifications:
            text, priority = wire.notification_text(self._publisher_id, each), wire.priority(each)
            outgoing += [
                wire.Outgoing(
                    self._exchange, f"{topic}.{priority}", text, True, form != "messaging"
                )
                for topic in self._topics
                for form in self._formats
            ]
        events.publish(outgoing)
        for each in notifications if self._notifier else ():
            getattr(self._notifier, wire.priority(each))({}, each.event_type, each.payload)
