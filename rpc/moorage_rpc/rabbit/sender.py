"""Sends calls, casts and replies, and makes sure that a queue has taken each."""

import contextlib
import dataclasses
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import amqp
import oslo_messaging
import tenacity

from moorage_rpc.messages import Payload
from moorage_rpc.rabbit import envelopes
from moorage_rpc.rabbit.broker import Broker, is_permanent
from moorage_rpc.rabbit.connection import TICK_SECONDS
from moorage_rpc.rabbit.link import ERRORS, Link

_IDLE_CONNECTIONS = 30
_IDLE_SECONDS = 300.0  # with no AMQP heartbeats, a firewall may have forgotten an older connection
_QUIET_SECONDS = 2.0  # after so long with no reply, the broker is asked whether it is there
_UNROUTABLE_SECONDS = 10.0  # long enough for a server or a caller to declare its queue again


class _Unroutable(Exception):
    """No queue took the message, or a queue whose node is down refused it."""


@dataclasses.dataclass
class Outgoing:
    exchange: str
    route: str
    text: Payload
    deadline: float  # by the monotonic clock
    monitor_seconds: float | None = None  # a call then fails if its server is silent this long
    is_fanout: bool = False
    declares_queue: bool = False
    is_taken: bool = False  # whether any try of a call may have reached its server

    @property
    def is_call(self) -> bool:
        return "method" in self.text and "_msg_id" in self.text

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Sender:
    """A pool of connections. A thread has one to itself until its message is confirmed or answered.

    A message is sent again, with the same ids, if its connection breaks before that.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._idle: list[_Connection] = []
        self._lock = threading.Lock()

    def send(self, message: Outgoing, retries: int | None = None) -> Payload | None:
        """Sends a message, and returns a call's reply. `retries` limits the reconnections."""

        def is_over(attempt: tenacity.RetryCallState) -> bool:
            if attempt.outcome and isinstance(attempt.outcome.exception(), _Unroutable):
                is_spent = (attempt.seconds_since_start or 0) > _UNROUTABLE_SECONDS
                is_spent &= not message.is_call
            else:
                is_spent = retries is not None and 0 <= retries < attempt.attempt_number
            return is_spent or message.seconds_left < attempt.upcoming_sleep

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retriable),
            wait=tenacity.wait_exponential(0.02, max=1),
            stop=is_over,
            reraise=True,
        )
        try:
            return retrying(self._try, message)
        except _Unroutable:
            problem = f"No queue takes messages for {message.route}"
            if message.is_call:
                raise oslo_messaging.MessagingTimeout(problem) from None
            raise oslo_messaging.MessageDeliveryFailure(problem) from None
        except ERRORS as error:
            if message.is_taken:  # so its server may have acted
                raise oslo_messaging.MessagingTimeout(f"No reply from {message.route}") from None
            raise oslo_messaging.MessageDeliveryFailure(f"Cannot use the broker: {error}") from None

    def close(self) -> None:
        for connection in self._take_idle():
            connection.link.close_gracefully()

    def _take_idle(self) -> list["_Connection"]:
        with self._lock:
            idle, self._idle = self._idle, []
        return idle

    def _try(self, message: Outgoing) -> Payload | None:
        within = max(message.seconds_left, 0.1)
        with (
            self._connection(within) as connection,
            connection.link.connection.answering_within(within),
        ):
            return connection.send(message)

    @contextlib.contextmanager
    def _connection(self, within: float) -> Iterator["_Connection"]:
        connection = self._reuse() or _Connection(self._broker.connect(within=within))
        is_healthy = False
        try:
            yield connection
            is_healthy = True
        except (_Unroutable, oslo_messaging.MessagingTimeout):
            is_healthy = True  # a stock server would retry its late reply to a queue that is gone
            raise
        except TimeoutError:  # the idle connections are likely to lead to the same silent node
            for each in self._take_idle():
                each.link.close()
            raise
        finally:
            with self._lock:
                if is_healthy and len(self._idle) < _IDLE_CONNECTIONS:
                    self._idle.append(connection)
                else:
                    connection.link.close()

    def _reuse(self) -> "_Connection | None":
        with self._lock:
            while self._idle:
                if (connection := self._idle.pop()).is_usable():
                    return connection
                connection.link.close()
        return None


def _is_retriable(error: BaseException) -> bool:
    return isinstance(error, (_Unroutable, *ERRORS)) and not is_permanent(error)


class _Connection:
    """A link with a reply queue of its own, which is exclusive and so goes when the link does."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._reply_queue: str | None = None
        self._replies: list[Any] = []
        self._declared: set[tuple[str, str]] = set()  # exchanges, with notification queues
        self._used_at = time.monotonic()

    def is_usable(self) -> bool:
        """Whether the connection is still open. Idle ones send no heartbeats, and get dropped."""
        if time.monotonic() - self._used_at > (self.link.connection.heartbeat or _IDLE_SECONDS):
            return False
        try:
            while self.link.receive(0):
                pass
        except ERRORS:
            return False
        return True

    def send(self, message: Outgoing) -> Payload | None:
        link, text, properties = self.link, message.text, {}
        self._prepare(message)
        if message.is_call:
            text = text | {"_reply_q": self._reply_queue, "_timeout": message.monitor_seconds}
            properties["expiration"] = str(max(1, int(1000 * message.seconds_left)))
        self._replies.clear()
        link.forget_failures()
        body = envelopes.encode(text)
        link.publish(message.exchange, message.route, body, not message.is_fanout, **properties)
        self._used_at = time.monotonic()
        was_taken, message.is_taken = message.is_taken, message.is_taken or message.is_call
        while not link.is_settled:
            self._receive(message)
            if message.seconds_left < 0 and not link.is_settled:
                raise TimeoutError("it has not confirmed the message")
        if link.returned or (link.refused and not message.is_fanout and not self._replies):
            message.is_taken = was_taken
            self._restore_route(message)
            raise _Unroutable
        return self._await_reply(message) if message.is_call else None

    def _prepare(self, message: Outgoing) -> None:
        link = self.link
        link.ask_for_confirms()
        if message.is_call and not self._reply_queue:
            self._reply_queue = f"reply_{uuid.uuid4().hex}"
            link.channel.queue_declare(self._reply_queue, exclusive=True)
            link.channel.basic_consume(
                self._reply_queue, no_ack=True, callback=self._replies.append
            )
        if message.is_fanout:
            link.declare_fanout(message.exchange)
        elif message.exchange:
            link.declare(message.exchange)
        if message.declares_queue and (message.exchange, message.route) not in self._declared:
            link.delete_if_dead(message.route, spares_durable=True)
            link.declare_queue(message.route)
            link.bind(message.route, message.exchange)
            self._declared.add((message.exchange, message.route))

    def _restore_route(self, message: Outgoing) -> None:
        self._declared.discard((message.exchange, message.route))
        if message.exchange and self.link.returned:
            # A queue outlasts the loss of its exchange, but its binding does not.
            with contextlib.suppress(amqp.AccessRefused):
                self.link.bind(message.route, message.exchange)

    def _await_reply(self, message: Outgoing) -> Payload:
        heard_at = time.monotonic()
        while True:
            while self._replies:
                reply = envelopes.decode(self._replies.pop(0))
                if reply.get("_msg_id") == message.text["_msg_id"]:
                    heard_at = time.monotonic()
                    if reply.get("ending", True):
                        return reply
            silence = time.monotonic() - heard_at
            if message.seconds_left <= 0 or silence > (message.monitor_seconds or float("inf")):
                raise oslo_messaging.MessagingTimeout(f"No reply from {message.route}")
            self._receive(message)

    def _receive(self, message: Outgoing) -> None:
        """Waits briefly for a frame, and detects a silent broker sooner than heartbeats would."""
        link = self.link
        if link.receive(min(TICK_SECONDS, max(message.seconds_left, 0.001))):
            self._used_at = time.monotonic()
        elif time.monotonic() - self._used_at > _QUIET_SECONDS and not link.is_blocked:
            with link.connection.answering_within(max(message.seconds_left, TICK_SECONDS)):
                link.check()
            self._used_at = time.monotonic()
