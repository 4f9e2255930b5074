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

from moorage_rpc.messages import Text
from moorage_rpc.rabbit import envelopes
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS, Link

_IDLE_CONNECTIONS = 30
_IDLE_SECONDS = 300.0  # with no AMQP heartbeats, a firewall may have forgotten an older connection
_TICK_SECONDS = 0.25
_UNROUTABLE_SECONDS = 10.0  # long enough for a daemon to declare its queue after a broker's start


class _Unroutable(Exception):
    """No queue took the message."""


@dataclasses.dataclass
class Outgoing:
    exchange: str
    route: str
    text: Text
    deadline: float  # by the monotonic clock
    monitor_seconds: float | None = None  # a call then fails if its server is silent this long
    is_fanout: bool = False
    declares_queue: bool = False
    is_taken: bool = False  # whether the broker has confirmed any try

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
        self._guard = threading.Lock()

    def send(self, message: Outgoing, retries: int | None = None) -> Text | None:
        """Gives a call's reply. `retries` limits the new tries after a broken connection."""

        def is_over(attempt: tenacity.RetryCallState) -> bool:
            if attempt.outcome and isinstance(attempt.outcome.exception(), _Unroutable):
                is_spent = (attempt.seconds_since_start or 0) > _UNROUTABLE_SECONDS
                is_spent &= not message.is_call
            else:
                is_spent = retries is not None and 0 <= retries < attempt.attempt_number
            return is_spent or message.seconds_left < attempt.upcoming_sleep

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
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
        with self._guard:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.link.close_in_order()

    def _try(self, message: Outgoing) -> Text | None:
        with self._connection(message.seconds_left) as connection:
            return connection.send(message)

    @contextlib.contextmanager
    def _connection(self, within: float) -> Iterator["_Connection"]:
        connection = self._reuse() or _Connection(self._broker.connect(within=max(within, 0.1)))
        is_sound = False
        try:
            yield connection
            is_sound = True
        except _Unroutable:
            is_sound = True
            raise
        finally:
            with self._guard:
                if is_sound and len(self._idle) < _IDLE_CONNECTIONS:
                    self._idle.append(connection)
                else:
                    connection.link.close()

    def _reuse(self) -> "_Connection | None":
        with self._guard:
            while self._idle:
                if (connection := self._idle.pop()).is_usable():
                    return connection
                connection.link.close()
        return None


def _may_pass(error: BaseException) -> bool:
    """Whether another try may succeed. A wrong password or certificate stays wrong."""
    is_refusal = isinstance(error, amqp.AccessRefused | amqp.NotAllowed | ValueError)
    return isinstance(error, (_Unroutable, *ERRORS)) and not is_refusal


class _Connection:
    """A link with a reply queue of its own, which is exclusive and so goes when the link does."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._has_confirms = False
        self._reply_queue: str | None = None
        self._replies: list[Any] = []
        self._bound: set[tuple[str, str]] = set()
        self._used_at = time.monotonic()

    def is_usable(self) -> bool:
        """An idle connection sends no heartbeats, so the broker drops it after a while."""
        if time.monotonic() - self._used_at > (self.link.connection.heartbeat or _IDLE_SECONDS):
            return False
        try:
            while self.link.receive(0):
                pass
        except ERRORS:
            return False
        return True

    def send(self, message: Outgoing) -> Text | None:
        link, text, properties = self.link, message.text, {}
        link.connection.answer_seconds = min(max(message.seconds_left, 0.1), _UNROUTABLE_SECONDS)
        self._prepare(message)
        if message.is_call:
            text = text | {"_reply_q": self._reply_queue, "_timeout": message.monitor_seconds}
            properties["expiration"] = str(max(1, int(1000 * message.seconds_left)))
        self._replies.clear()
        link.returned.clear()
        needs_queue = bool(message.exchange) and not message.is_fanout
        body = envelopes.encode(text)
        link.publish(message.exchange, message.route, body, needs_queue, **properties)
        self._used_at = time.monotonic()
        while not (link.is_confirmed or self._replies):
            if not link.receive(_TICK_SECONDS) and message.seconds_left < 0:
                message.is_taken = message.is_call  # it may have arrived
                raise TimeoutError("it has not confirmed the message")
        if link.returned:
            self._bound.discard((message.exchange, message.route))
            raise _Unroutable
        message.is_taken = True
        return self._await_reply(message) if message.is_call else None

    def _prepare(self, message: Outgoing) -> None:
        link = self.link
        if not self._has_confirms:
            link.ask_for_confirms()
            self._has_confirms = True
        if message.is_call and not self._reply_queue:
            self._reply_queue = f"reply_{uuid.uuid4().hex}"
            link.channel.queue_declare(self._reply_queue, exclusive=True)
            link.channel.basic_consume(
                self._reply_queue, no_ack=True, callback=self._replies.append
            )
        if message.is_fanout:
            link.declare_fanout(message.exchange)
        elif message.declares_queue:
            link.declare(message.exchange, message.route)
        elif message.exchange and (message.exchange, message.route) not in self._bound:
            # A durable queue outlasts a broker's restart, but its binding does not.
            with contextlib.suppress(amqp.AccessRefused):
                link.bind(message.route, message.exchange)
            self._bound.add((message.exchange, message.route))

    def _await_reply(self, message: Outgoing) -> Text:
        heard_at = time.monotonic()
        while True:
            while self._replies:
                reply = envelopes.decode(self._replies.pop(0))
                if reply.get("_msg_id") == message.text["_msg_id"]:
                    self._used_at = heard_at = time.monotonic()
                    if reply.get("ending", True):
                        return reply
            silence = time.monotonic() - heard_at
            if message.seconds_left <= 0 or silence > (message.monitor_seconds or float("inf")):
                raise oslo_messaging.MessagingTimeout(f"No reply from {message.route}")
            self.link.receive(min(_TICK_SECONDS, max(message.seconds_left, 0.001)))
