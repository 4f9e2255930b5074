"""One AMQP connection, and declarations that agree with a stock service's."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import amqp
import amqp.method_framing

LOG = logging.getLogger(__name__)

ERRORS = (OSError, amqp.exceptions.AMQPError, amqp.exceptions.MessageNacked)

_READ_AHEAD_BYTES = 2**14
_TICK_SECONDS = 0.25
_ANSWER_SECONDS = 10.0


class QueueState(NamedTuple):
    ready: int  # messages that no consumer has been given yet
    consumers: int


class QueueSettings:
    """How queues and exchanges are declared on one broker."""

    def __init__(self, options: dict[str, Any], is_cluster: bool) -> None:
        self._options, self._is_cluster = options, is_cluster
        self.refuses_transient = False  # as RabbitMQ 4.3 does; learnt from its first refusal
        is_durable = options["amqp_durable_queues"] or options["rabbit_quorum_queue"]
        self.exchange = {"durable": is_durable, "auto_delete": options["amqp_auto_delete"]}
        self.fanout = {"durable": options["rabbit_transient_quorum_queue"], "auto_delete": True}

    def stock_queue(self) -> dict[str, Any]:
        """The settings with which a stock server or listener would declare the same queue."""
        options = self._options
        if options["rabbit_quorum_queue"]:
            limits = {
                "x-delivery-limit": options["rabbit_quorum_delivery_limit"],
                "x-max-in-memory-length": options["rabbit_quorum_max_memory_length"],
                "x-max-in-memory-bytes": options["rabbit_quorum_max_memory_bytes"],
            }
            arguments = {"x-queue-type": "quorum"} | {k: v for k, v in limits.items() if v}
        else:
            arguments = {"x-ha-policy": "all"} if options["rabbit_ha_queues"] else {}
        is_durable = self.exchange["durable"] or self.refuses_transient
        return self.exchange | {"durable": is_durable, "arguments": arguments}

    def lasting_queue(self) -> dict[str, Any]:
        """The settings of a queue that only moorage declares, and that outlasts a restart.

        A durable classic queue is out of reach while its node is down, so a cluster gets a
        replicated one.
        """
        if self._is_cluster or self._options["rabbit_quorum_queue"]:
            arguments = self.stock_queue()["arguments"] | {"x-queue-type": "quorum"}
            arguments.pop("x-ha-policy", None)
            return {"durable": True, "auto_delete": False, "arguments": arguments}
        return self.stock_queue() | {"durable": True, "auto_delete": False}


class Connection(amqp.Connection):  # type: ignore[misc]
    """A connection that gives up on an unanswered request, and sends heartbeats meanwhile."""

    is_blocked = False
    answer_seconds = _ANSWER_SECONDS

    def drain_events(self, timeout: float | None = None) -> None:
        if timeout is not None:
            super().drain_events(timeout)
            return
        deadline = time.monotonic() + self.answer_seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                super().drain_events(_TICK_SECONDS)
                return
            self.heartbeat_tick()
        raise TimeoutError(f"The broker at {self.host} does not answer")


class _Frames(bytearray):
    write = bytearray.extend


class Link:
    """One connection with one channel, for one thread at a time. After an error, close it."""

    def __init__(self, connection: Connection, settings: QueueSettings) -> None:
        self.connection, self.settings = connection, settings
        self._declared: set[tuple[str, str | None]] = set()
        self._published = self._confirmed_through = 0
        self._confirmed: set[int] = set()
        self.returned: list[str] = []  # the routes of mandatory messages that no queue took
        connection.on_blocked, connection.on_unblocked = self._on_blocked, self._on_unblocked
        try:
            connection.connect()
            self.channel = connection.channel()
        except BaseException:
            self.close()
            raise
        self.channel.auto_decode = False
        # py-amqp makes a system call for each frame that it writes, and three for each that it
        # reads. Each lets another thread take the interpreter, so both are buffered here.
        self._frames = _Frames()
        self._write_buffered = amqp.method_framing.frame_writer(connection, self._frames)
        transport, read = connection.transport, connection.transport._quick_recv
        transport._quick_recv = lambda size: read(max(size, _READ_AHEAD_BYTES))

    @property
    def is_blocked(self) -> bool:
        """Whether the broker has stopped reading from this connection because of an alarm."""
        return self.connection.is_blocked

    def close(self) -> None:
        """Drops the socket without a farewell, which a dead or blocked broker would not answer."""
        with contextlib.suppress(*ERRORS):
            self.connection.collect()

    def close_in_order(self) -> None:
        """Closes so that the last acknowledgements count, and the broker logs no warning."""
        if not self.is_blocked:
            self.connection.answer_seconds = 1.0
            with contextlib.suppress(*ERRORS):
                self.connection.close()
        self.close()

    def receive(self, timeout: float) -> bool:
        """Hands one frame to its callback, and says whether one came in time."""
        try:
            self.connection.drain_events(timeout=timeout)
        except TimeoutError:
            self.connection.heartbeat_tick()
            return False
        return True

    # Declarations

    def declare(self, exchange: str, queue: str | None = None) -> None:
        """Declares a topic exchange, and perhaps a queue bound under its own name, once."""
        if (exchange, queue) not in self._declared:
            if queue:
                self.declare_queue(queue)
                self.bind(queue, exchange)
            else:
                self.declare_exchange(exchange)
            self._declared.add((exchange, queue))

    def declare_exchange(self, exchange: str, kind: str = "topic", **settings: bool) -> None:
        settings = self.settings.exchange | settings
        self._declare(lambda channel: channel.exchange_declare(exchange, kind, **settings))

    def declare_fanout(self, exchange: str) -> None:
        self.declare_exchange(exchange, "fanout", **self.settings.fanout)

    def declare_queue(self, queue: str, settings: dict[str, Any] | None = None) -> str | None:
        """Gives the broker's objection if the queue exists with other settings.

        By default the settings are a stock service's.
        """
        chosen = settings or self.settings.stock_queue()
        try:
            return self._declare(lambda channel: channel.queue_declare(queue, **chosen))
        except amqp.exceptions.InternalError as error:
            self.settings.refuses_transient |= "transient_nonexcl_queues" in str(error)
            raise

    def bind(self, queue: str, exchange: str, route: str | None = None) -> bool:
        """Binds the queue if it exists, and declares the topic exchange again if that is gone."""

        def bind(channel: Any) -> None:
            channel.queue_bind(queue, exchange, route or queue)

        if self._finds(bind):
            return True
        self.declare_exchange(exchange)
        return self._finds(bind)

    def has_exchange(self, exchange: str) -> bool:
        return self._finds(lambda channel: channel.exchange_declare(exchange, "", passive=True))

    def queue_state(self, queue: str) -> QueueState:
        """A queue that does not exist has no message and no consumer."""
        with contextlib.suppress(amqp.exceptions.NotFound), self.connection.channel() as channel:
            return QueueState(*channel.queue_declare(queue, passive=True)[1:])
        return QueueState(0, 0)

    def _finds(self, ask: Callable[[Any], Any]) -> bool:
        # A refusal closes its channel, and would restart the count of confirms on the main one.
        with contextlib.suppress(amqp.exceptions.NotFound), self.connection.channel() as channel:
            ask(channel)
            return True
        return False

    def _declare(self, declare: Callable[[Any], Any]) -> str | None:
        try:
            with self.connection.channel() as channel:
                declare(channel)
        except amqp.exceptions.PreconditionFailed as error:
            LOG.warning("Using what the broker has, though the options differ: %s", error)
            return str(error)
        return None

    # Publishing

    def publish(
        self, exchange: str, route: str, body: bytes, mandatory: bool = False, **properties: Any
    ) -> None:
        message = amqp.Message(
            body,
            content_type="application/json",
            content_encoding="utf-8",
            delivery_mode=2,
            **properties,
        )
        # `basic_publish` would first poll the socket.
        arguments = (0, exchange, route, mandatory, False)
        self.channel.send_method(amqp.spec.Basic.Publish, "Bssbb", arguments, message)
        self._published += 1

    @contextlib.contextmanager
    def one_write(self) -> Iterator[None]:
        """What is published or acknowledged inside leaves together. Nothing may await a reply."""
        write_at_once, self.connection.frame_writer = (
            self.connection.frame_writer,
            self._write_buffered,
        )
        try:
            yield
            self.connection.transport.write(bytes(self._frames))
        finally:
            self.connection.frame_writer = write_at_once
            self._frames.clear()

    def ask_for_confirms(self) -> None:
        """Has the broker confirm each message that is published from now on."""
        self.channel.confirm_select()
        self._published = 0
        self.channel.events["basic_ack"].add(self._on_confirm)
        self.channel.events["basic_nack"].add(_on_refusal)
        self.channel.events["basic_return"].add(
            lambda error, exchange, route, message: self.returned.append(route)
        )

    @property
    def is_confirmed(self) -> bool:
        """Whether all messages are confirmed. A message is returned before it is confirmed."""
        return self._confirmed_through == self._published

    def await_confirms(self) -> None:
        """Waits through an alarm: the broker would deliver each abandoned try when that ends."""
        idle_seconds = 0.0
        while not self.is_confirmed:
            is_explained = self.receive(_TICK_SECONDS) or self.is_blocked
            idle_seconds = 0 if is_explained else idle_seconds + _TICK_SECONDS
            if idle_seconds > _ANSWER_SECONDS:
                raise TimeoutError(f"The broker has confirmed nothing for {_ANSWER_SECONDS:g} s")

    def _on_confirm(self, tag: int, multiple: bool) -> None:
        # Messages for different queues are confirmed out of order.
        self._confirmed.update(range(self._confirmed_through + 1, tag + 1) if multiple else [tag])
        while self._confirmed_through + 1 in self._confirmed:
            self._confirmed_through += 1
            self._confirmed.remove(self._confirmed_through)

    def _on_blocked(self, reason: str) -> None:  # py-amqp does not pass the broker's own reason
        self.connection.is_blocked = True
        LOG.warning(
            "The broker at %s has raised a memory or disk alarm; work is held back until it ends",
            self.connection.host,
        )

    def _on_unblocked(self) -> None:
        self.connection.is_blocked = False
        LOG.info("The alarm of the broker at %s is over", self.connection.host)


def _on_refusal(tag: int, multiple: bool) -> None:
    raise amqp.exceptions.MessageNacked("The broker refused a message")
