"""Publishes to RabbitMQ in batches, and waits for their confirms."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from oslo_log import log

from moorage.messaging import wire
from moorage.messaging.amqp import own_queue
from moorage.messaging.amqp.topology import OWN_QUEUE, QueueTopology
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import Link, QueueOutOfReach

LOG = log.getLogger(__name__)

_RESTORE_SECONDS = 10.0  # an agent that has no queue is looked for no more often than this


class Refused(ConnectionError):
    """The broker is there, but no queue has taken a message that needs one."""


class Publisher:
    def __init__(self, broker: Broker, topology: QueueTopology = OWN_QUEUE) -> None:
        self._broker, self._topology = broker, topology
        self._link: Link | None = None
        self._missing_until: dict[str, float] = {}  # by the queues of agents

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        """Publishes, and raises if a queue refuses a message other than a cast to an agent."""
        if refused := self.publish_or_refused(messages):
            raise Refused(f"A queue has refused a message for {min(refused)}")

    def publish_or_refused(self, messages: Sequence[wire.Outgoing]) -> set[str]:
        """Publishes, and returns the routes on which a queue refused, as when its node is down."""
        with self.connected() as link:
            _send(link, messages)
            others = {each.route for each in messages if not each.is_cast}
            if gone := others & link.returned:
                raise Refused(f"The queue {min(gone)} or its binding is gone")
            refused, failed = others & link.refused, (link.returned | link.refused) - others
            if failed:
                self._cast_again(link, [each for each in messages if each.route in failed])
            if not messages:
                link.receive(0)
            return refused

    def consumers(self) -> int:
        with self.connected() as link:
            borrowed = [link.queue_state(queue).consumers for queue in self._topology.borrowed]
            return max([own_queue.consumers(link), *borrowed])

    def has_blocked_senders(self) -> bool:
        return bool((link := self._link) and link.is_blocked)

    def _cast_again(self, link: Link, casts: Sequence[wire.Outgoing]) -> None:
        """Retries failed casts only once, so that one agent's queue does not delay the others."""
        exchanges = {each.route: each.exchange for each in casts}
        restored = {queue for queue in exchanges if self._restore(link, exchanges[queue], queue)}
        given_up = link.refused - restored
        _send(link, [each for each in casts if each.route in restored])
        for queue in given_up | link.refused:
            LOG.warning("The queue %s refuses casts, which are dropped", queue)

    def _restore(self, link: Link, exchange: str, queue: str) -> bool:
        """Binds an agent's queue, recreated if its node is down. Returns whether it exists."""
        now = time.monotonic()
        if self._missing_until.get(queue, 0) > now:
            return False
        with contextlib.suppress(QueueOutOfReach):
            if queue in link.refused and link.delete_if_dead(queue):
                link.declare_queue(queue)
            if link.bind(queue, exchange):
                return True
        self._missing_until[queue] = now + _RESTORE_SECONDS
        return False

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
                for source, destination, pattern in self._topology.bridges:
                    link.declare(source)
                    link.declare(destination)
                    link.channel.exchange_bind(destination, source, pattern)
            yield self._link
        except BaseException:
            self.close()
            raise


def _send(link: Link, messages: Sequence[wire.Outgoing]) -> None:
    for exchange in {message.exchange for message in messages} - {""}:
        link.declare(exchange)
    link.forget_failures()
    with link.connection.one_write():
        for each in messages:
            body = wire.envelope(each.text) if each.is_enveloped else each.text
            expiration = str(int(1000 * each.expires_in)) if each.expires_in else None
            is_mandatory = each.needs_queue or each.is_cast
            link.publish(each.exchange, each.route, body, is_mandatory, expiration=expiration)
    link.await_settled()
