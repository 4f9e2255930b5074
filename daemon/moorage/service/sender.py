"""The leader's duty of emptying the outbox."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

import oslo_messaging
import stevedore
from oslo_config import cfg

from moorage.db import outbox
from moorage.db.leadership import LEASE_SECONDS, Term
from moorage.db.outbox import Cast, Message, Notification
from moorage.service import wire
from moorage.service.bus import Outlet, broker
from moorage.service.bus.publisher import Publisher
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.transport import get_notification_transport

_BATCH = 2000
_IDLE_SECONDS = 1.0
_PAUSE_SECONDS = 0.05  # between two small batches, so that requests do not pay for one each


def notification_drivers(conf: cfg.ConfigOpts) -> list[str]:
    names = [name for name in conf.oslo_messaging_notifications.driver if name]
    known = stevedore.ExtensionManager("oslo.messaging.notify.drivers").names()
    if unknown := set(names).difference(known):
        raise InvalidConfiguration(
            f"[oslo_messaging_notifications] driver: {min(unknown)} is unknown"
        )
    return list(dict.fromkeys(names)) or ["messagingv2"]


class Sender:
    def __init__(self, conf: cfg.ConfigOpts, new_outlet: Callable[[], Outlet]) -> None:
        options = conf.oslo_messaging_notifications
        self._exchange: str = conf.control_exchange
        self._publisher_id = f"moorage.{conf.host}"
        self._topics: list[str] = options.topics
        self._new_outlet = new_outlet
        self._own_broker: broker.Broker | None = None
        self._casts_through = 0
        self._hurry = threading.Event()  # an agent is waiting

        drivers = notification_drivers(conf)
        self._formats: list[str] = []
        if not options.transport_url or broker.is_rabbit(options.transport_url):
            self._formats = [name for name in drivers if name in ("messaging", "messagingv2")]
            if options.transport_url:
                self._own_broker = broker.Broker(conf, options.transport_url)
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
                self._hurry.set()

        with (
            term.store.listening(notice),
            contextlib.closing(self._new_outlet()) as casts,
            contextlib.closing(
                Publisher(self._own_broker) if self._own_broker else casts
            ) as events,
        ):
            is_last_round = False
            while not is_last_round:
                is_last_round = term.over.is_set()
                committed.clear()
                self._hurry.clear()
                if not self._send_some(term, casts, events) and not is_last_round:
                    committed.wait(_IDLE_SECONDS)

    def _send_some(self, term: Term, casts: Outlet, events: Outlet) -> bool:
        """Casts go first and keep their own place, so no notification ever holds an agent up."""
        messages = unsent = self._fetch(term, after=0)
        if messages and messages[0].sequence <= self._casts_through:
            unsent = self._fetch(term, after=self._casts_through)
        while True:
            casts.publish([wire.cast(self._exchange, m) for m in unsent if isinstance(m, Cast)])
            self._casts_through = unsent[-1].sequence if unsent else self._casts_through
            if len(unsent) < _BATCH:
                break
            unsent = self._fetch(term, after=self._casts_through)
        self._notify(events, [each for each in messages if isinstance(each, Notification)])
        if messages:
            with term.writing():
                outbox.forget(term.store.database.connection, messages[-1].sequence)
            if len(messages) < _BATCH:
                self._hurry.wait(_PAUSE_SECONDS)
        return bool(messages)

    def _fetch(self, term: Term, after: int) -> list[Message]:
        while True:
            began = time.monotonic()
            with term.reading():
                messages = outbox.oldest(term.store.database.connection, _BATCH, after)
            # After a freeze, another daemon may have sent these, and newer ones.
            if time.monotonic() - began < LEASE_SECONDS:
                return messages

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
        for notifier in self._notifiers:
            for each in notifications:
                getattr(notifier, wire.priority(each))({}, each.event_type, each.payload)
