"""Declares, binds and publishes on one AMQP connection."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import amqp

from moorage_rpc.rabbit.connection import ANSWER_SECONDS, TICK_SECONDS, Connection
from moorage_rpc.rabbit.settings import QueueSettings, Settings

LOG = logging.getLogger(__name__)

ERRORS = (OSError, amqp.exceptions.AMQPError, amqp.exceptions.MessageNacked)

_REFUSALS = (amqp.NotFound, amqp.PreconditionFailed, amqp.AccessRefused, amqp.ResourceLocked)
_QUEUE_SECONDS = 1.0  # a queue whose node is up says how deep it is well within this
_NOT_PERSISTENT, _PERSISTENT = 1, 2


class QueueState(NamedTuple):
    ready: int  # messages that no consumer has been given yet
    consumers: int


class QueueOutOfReach(ConnectionError):
    """The broker answers, but one of its queues does not. The link can still be used."""

    def __init__(self, queue: str) -> None:
        super().__init__(f"The broker's node that holds the queue {queue} does not answer")


def is_transient_refusal(error: BaseException) -> bool:
    return isinstance(error, amqp.InternalError) and "transient_nonexcl_queues" in str(error)


class Link:
    """One connection with one channel, for one thread at a time. After an error, close it."""

    def __init__(self, connection: Connection, settings: QueueSettings) -> None:
        self.connection, self.settings = connection, settings
        self._exchanges: set[str] = set()  # those that are known to exist
        self._unanswered: dict[str, Any] = {}  # the channels that wait for a queue, by its name
        self._tags: Iterator[int] | None = None  # set once confirms have been asked for
        self._unsettled: dict[int, str] = {}  # routes, by tag
        self.returned: set[str] = set()  # the routes of mandatory messages that no queue took
        self.refused: set[str] = set()  # the routes of messages that some queue could not take
        try:
            connection.open()
            self.channel = connection.channel()
        except BaseException:
            self.close()
            raise
        self.channel.auto_decode = False

    @property
    def is_blocked(self) -> bool:
        """Whether the broker has stopped reading from this connection because of an alarm."""
        return self.connection.is_blocked

    def close(self) -> None:
        """Drops the socket without the AMQP close, which a dead or blocked broker would ignore."""
        with contextlib.suppress(*ERRORS):
            self.connection.collect()

    def close_gracefully(self) -> None:
        """Closes by handshake, so that the last acknowledgements count and no warning is logged."""
        if not self.is_blocked:
            with contextlib.suppress(*ERRORS), self.connection.answering_within(1.0):
                self.connection.close()
        self.close()

    def receive(self, timeout: float) -> bool:
        """Passes one frame to its callback, and returns whether one came in time."""
        try:
            self.connection.drain_events(timeout=timeout)
        except TimeoutError:
            self.connection.heartbeat_tick()
            return False
        return True

    def check(self) -> None:
        """Raises unless the broker answers."""
        self.connection.channel().close()

    @contextlib.contextmanager
    def side_channel(self) -> Iterator[Any]:
        """Opens a spare channel for requests that may be refused: a refusal closes its channel."""
        channel = self.connection.channel()
        try:
            yield channel
        except _REFUSALS:
            channel.close()
            raise
        channel.close()

    # Exchanges and bindings

    def declare(self, exchange: str) -> None:
        """Declares a topic exchange, once, unless it exists."""
        if exchange not in self._exchanges and not self.has_exchange(exchange):
            self.declare_exchange(exchange, "topic", **self.settings.exchange())
        self._exchanges.add(exchange)

    def declare_fanout(self, exchange: str) -> None:
        if not self.has_exchange(exchange):
            self.declare_exchange(exchange, "fanout", **self.settings.fanout())

    def declare_exchange(self, exchange: str, kind: str, **settings: bool) -> None:
        """Declares an exchange. One that exists with other settings is used as it is."""
        with contextlib.suppress(amqp.PreconditionFailed), self.side_channel() as channel:
            channel.exchange_declare(exchange, kind, **settings)

    def has_exchange(self, exchange: str) -> bool:
        with contextlib.suppress(amqp.NotFound), self.side_channel() as channel:
            channel.exchange_declare(exchange, "", passive=True)
            return True
        return False

    def bind(self, queue: str, exchange: str, route: str | None = None) -> bool:
        """Binds the queue if it exists, and declares the topic exchange again if that is gone."""
        for _ in range(2):
            with contextlib.suppress(amqp.NotFound), self.side_channel() as channel:
                channel.queue_bind(queue, exchange, route or queue)
                return True
            self._exchanges.discard(exchange)
            self.declare(exchange)
        return False

    def unbind(self, queue: str, exchange: str, route: str | None = None) -> None:
        with contextlib.suppress(amqp.NotFound), self.side_channel() as channel:
            channel.queue_unbind(queue, exchange, route or queue)

    # Queues

    def declare_queue(self, queue: str, settings: Settings | None = None) -> None:
        """Declares a queue, by default as a stock service would. An existing one is kept."""
        if mismatch := self.try_declare(queue, settings or self.settings.stock_queue()):
            LOG.warning("Using what the broker has, though the options differ: %s", mismatch)

    def try_declare(self, queue: str, settings: Settings) -> str | None:
        """Declares the queue, and returns the broker's error if it exists with other settings."""
        try:
            with self.side_channel() as channel:
                channel.queue_declare(queue, **settings)
        except amqp.PreconditionFailed as error:
            return str(error)
        except amqp.InternalError as error:
            if is_transient_refusal(error):  # the broker has been upgraded since it was asked
                self.settings.note_transient_refused()
            raise
        return None

    def queue_state(self, queue: str) -> QueueState:
        """Returns the counts of messages and consumers, which are 0 for a missing queue."""
        return self.find_queue(queue) or QueueState(0, 0)

    def find_queue(self, queue: str) -> QueueState | None:
        """Returns a queue's state or None, and raises `QueueOutOfReach` if its node is down.

        RabbitMQ 4 holds a query about such a queue for a minute, or until the node is back.
        The query is left open, so that later calls know the answer without waiting.
        """
        if self._is_unanswered(queue):
            raise QueueOutOfReach(queue)
        with contextlib.suppress(TimeoutError):
            return self._ask_about(queue, _QUEUE_SECONDS)
        self.check()
        if self._is_unanswered(queue):
            raise QueueOutOfReach(queue)
        return self._ask_about(queue, ANSWER_SECONDS)  # it is the link that is slow

    def delete_if_dead(self, queue: str, spares_durable: bool = False) -> bool:
        """Deletes a classic queue whose node is down, so that it can be declared on another.

        It returns whether it did. It raises `QueueOutOfReach` for a queue that it must leave.
        """
        with contextlib.suppress(QueueOutOfReach):
            self.find_queue(queue)
            return False
        if not self._is_dead(queue) or (spares_durable and not self._is_transient(queue)):
            self.find_queue(queue)
            return False
        LOG.warning("The node that held the queue %s is down; making the queue anew", queue)
        with self.side_channel() as channel:
            channel.queue_delete(queue)
        del self._unanswered[queue]
        return True

    def _ask_about(self, queue: str, seconds: float) -> QueueState | None:
        channel = self.connection.channel()
        try:
            with self.connection.answering_within(seconds):
                state = QueueState(*channel.queue_declare(queue, passive=True)[1:])
        except TimeoutError:
            # The broker closes the channel once it has answered. Until then, py-amqp ignores it.
            channel.is_closing, self._unanswered[queue] = True, channel
            channel.send_method(amqp.spec.Channel.Close, "BsBB", (0, "", 0, 0))
            raise
        except amqp.NotFound as error:
            channel.close()
            if "no queue" in str(error):
                return None
            raise QueueOutOfReach(queue) from None  # RabbitMQ 3 says so at once
        except _REFUSALS:
            channel.close()
            raise
        channel.close()
        return state

    def _is_unanswered(self, queue: str) -> bool:
        return queue in self._unanswered and bool(self._unanswered[queue].is_open)

    def _is_dead(self, queue: str) -> bool:
        """Tells a dead queue from a busy one, which would answer its queries in order.

        The broker itself refuses a conditional delete of a dead queue, since it may not be empty.
        """
        try:
            with self.connection.answering_within(_QUEUE_SECONDS), self.side_channel() as channel:
                channel.queue_delete(queue, if_unused=True, if_empty=True)
        except amqp.PreconditionFailed as error:
            return "not empty" in str(error) and self._is_unanswered(queue)
        return False

    def _is_transient(self, queue: str) -> bool:
        """Whether the queue is transient. The broker names durability first in a mismatch."""
        arguments = {"x-queue-type": "quorum"}  # which is never auto-delete
        impossible = {"durable": True, "auto_delete": True, "arguments": arguments}
        return "'durable'" in (self.try_declare(queue, impossible) or "")

    # Publishing

    def publish(
        self, exchange: str, route: str, body: bytes, mandatory: bool = False, **properties: Any
    ) -> None:
        """Publishes a message. One that expires is not persisted: its sender will ask again."""
        message = amqp.Message(
            body,
            content_type="application/json",
            content_encoding="utf-8",
            delivery_mode=_NOT_PERSISTENT if properties.get("expiration") else _PERSISTENT,
            **properties,
        )
        # `basic_publish` would first poll the socket.
        arguments = (0, exchange, route, mandatory, False)
        self.channel.send_method(amqp.spec.Basic.Publish, "Bssbb", arguments, message)
        if self._tags:
            self._unsettled[next(self._tags)] = route

    def ask_for_confirms(self) -> None:
        """Makes the broker confirm, return or refuse each message published from now on."""
        if self._tags is None:
            self.channel.confirm_select()
            self._tags, events = itertools.count(1), self.channel.events
            events["basic_ack"].add(self._settle)
            events["basic_nack"].add(lambda *tags: self.refused.update(self._settle(*tags)))
            events["basic_return"].add(lambda _, __, route, message: self.returned.add(route))

    def forget_failures(self) -> None:
        self.returned.clear()
        self.refused.clear()

    @property
    def is_settled(self) -> bool:
        """Whether the broker has answered for each message. See `returned` and `refused` too."""
        return not self._unsettled

    def await_settled(self) -> None:
        """Waits for all confirms, even through an alarm, after which retries would all arrive."""
        idle_seconds = 0.0
        while not self.is_settled:
            is_explained = self.receive(TICK_SECONDS) or self.is_blocked
            idle_seconds = 0 if is_explained else idle_seconds + TICK_SECONDS
            if idle_seconds > ANSWER_SECONDS:
                raise TimeoutError(f"The broker has confirmed nothing for {ANSWER_SECONDS:g} s")

    def _settle(self, tag: int, multiple: bool) -> list[str]:
        """Notes confirms, and returns their routes. Different queues confirm out of order."""
        tags = list(itertools.takewhile(tag.__ge__, self._unsettled)) if multiple else [tag]
        return [self._unsettled.pop(each) for each in tags if each in self._unsettled]
