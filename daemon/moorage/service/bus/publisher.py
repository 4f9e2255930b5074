"""Publishes to RabbitMQ in batches, and waits for their confirms."""

import contextlib
from collections.abc import Iterator, Sequence

from moorage.service import wire
from moorage.service.bus.layout import OWN_QUEUE, Layout
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import Link


class Publisher:
    def __init__(self, broker: Broker, layout: Layout = OWN_QUEUE) -> None:
        self._broker, self._layout = broker, layout
        self._link: Link | None = None

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        with self.connected() as link:
            for exchange in {message.exchange for message in messages} - {""}:
                link.declare(exchange)
            link.returned.clear()
            with link.one_write():
                for message in messages:
                    _publish(link, message)
            link.await_confirms()
            if link.returned:
                raise ConnectionError(f"The queue {link.returned[0]} or its binding is gone")
            if not messages:
                link.receive(0)

    def consumers(self) -> int:
        with self.connected() as link:
            queues = (link.channel.queue_declare(q, passive=True) for q in self._layout.queues)
            return max(int(queue.consumer_count) for queue in queues)

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    @contextlib.contextmanager
    def connected(self) -> Iterator[Link]:
        try:
            if self._link is None:
                self._link = link = self._broker.connect()
                link.ask_for_confirms()
                for source, destination, pattern in self._layout.bridges:
                    link.declare(source)
                    link.declare(destination)
                    link.channel.exchange_bind(destination, source, pattern)
            yield self._link
        except BaseException:
            self.close()
            raise


def _publish(link: Link, message: wire.Outgoing) -> None:
    body = wire.envelope(message.text) if message.is_enveloped else message.text
    expiry = {"expiration": str(int(1000 * message.expires_in))} if message.expires_in else {}
    link.publish(message.exchange, message.route, body, message.needs_queue, **expiry)
