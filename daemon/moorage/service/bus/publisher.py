"""Publishes to RabbitMQ in batches, and waits for their confirms."""

import contextlib
from collections.abc import Iterator, Sequence

import amqp

from moorage.service import wire
from moorage.service.bus.layout import OWN_QUEUE, Layout
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import Link

_CONFIRM_SECONDS = 30
_TICK_SECONDS = 0.25


class Publisher:
    def __init__(self, broker: Broker, layout: Layout = OWN_QUEUE) -> None:
        self._broker, self._layout = broker, layout
        self._link: Link | None = None
        self._published = self._confirmed_through = 0
        self._confirmed: set[int] = set()

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        with self._connected() as link:
            for message in messages:
                link.declare(message.exchange, message.route if message.is_notification else None)
            with link.one_write():
                for message in messages:
                    _publish(link, message)
            self._published += len(messages)
            self._await_confirms(link)
            if not messages:
                link.receive(0)
                link.connection.heartbeat_tick()

    def consumers(self) -> int:
        with self._connected() as link:
            queues = (link.channel.queue_declare(q, passive=True) for q in self._layout.queues)
            return max(int(queue.consumer_count) for queue in queues)

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Link]:
        try:
            if self._link is None:
                self._link = self._broker.connect()
                self._published = self._confirmed_through = 0
                self._confirmed.clear()
                self._link.channel.confirm_select()
                self._link.channel.events["basic_ack"].add(self._on_confirm)
                self._link.channel.events["basic_nack"].add(_on_refusal)
                for bridge in self._layout.bridges:
                    self._link.bridge(*bridge)
            yield self._link
        except BaseException:
            self.close()
            raise

    def _await_confirms(self, link: Link) -> None:
        """Sits an alarm out: the broker would deliver each abandoned try when the alarm ends."""
        idle_seconds = 0.0
        while self._confirmed_through < self._published:
            is_explained = link.receive(_TICK_SECONDS) or link.is_blocked
            idle_seconds = 0 if is_explained else idle_seconds + _TICK_SECONDS
            link.connection.heartbeat_tick()
            if idle_seconds > _CONFIRM_SECONDS:
                raise TimeoutError(f"The broker has confirmed nothing for {_CONFIRM_SECONDS} s")

    def _on_confirm(self, tag: int, multiple: bool) -> None:
        # Messages for different queues are confirmed out of order.
        self._confirmed.update(range(self._confirmed_through + 1, tag + 1) if multiple else [tag])
        while self._confirmed_through + 1 in self._confirmed:
            self._confirmed_through += 1
            self._confirmed.remove(self._confirmed_through)


def _publish(link: Link, message: wire.Outgoing) -> None:
    body = wire.envelope(message.text) if message.is_enveloped else message.text
    expiry = {"expiration": str(int(1000 * message.expires_in))} if message.expires_in else {}
    link.publish(message.exchange, message.route, body, **expiry)


def _on_refusal(tag: int, multiple: bool) -> None:
    raise amqp.exceptions.MessageNacked("The broker refused a message")
