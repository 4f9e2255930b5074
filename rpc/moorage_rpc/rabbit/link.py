"""One AMQP connection, and declarations that agree with a stock service's."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import amqp
import amqp.method_framing
import kombu
from oslo_log import log

LOG = log.getLogger(__name__)

ERRORS = (OSError, amqp.exceptions.AMQPError, amqp.exceptions.MessageNacked)

_READ_AHEAD_BYTES = 2**14


class _Frames(bytearray):
    write = bytearray.extend


class Link:
    """One connection with one channel, for one thread at a time."""

    def __init__(self, connection: kombu.Connection, options: dict[str, Any]) -> None:
        self._options = options
        is_durable = options["amqp_durable_queues"] or options["rabbit_quorum_queue"]
        self._kind = {"durable": is_durable, "auto_delete": options["amqp_auto_delete"]}
        self._declared: set[tuple[str, str | None]] = set()
        # kombu's own `connect` would retry, and hide why it failed.
        self.connection = connection.transport.establish_connection()
        self.is_blocked = False
        self.connection.on_blocked = self._on_blocked
        self.connection.on_unblocked = self._on_unblocked
        self.channel = self.connection.channel()
        # py-amqp makes a system call for each frame that it writes, and three for each that it
        # reads. Each lets another thread take the interpreter, so both are buffered here.
        self._frames = _Frames()
        self._write_buffered = amqp.method_framing.frame_writer(self.connection, self._frames)
        transport, read = self.connection.transport, self.connection.transport._quick_recv
        transport._quick_recv = lambda size: read(max(size, _READ_AHEAD_BYTES))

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

    def declare(self, exchange: str, queue: str | None = None) -> None:
        """A topic exchange, and perhaps a queue that is bound to it under its own name."""
        if (exchange, queue) in self._declared:
            return
        self._declare(lambda channel: channel.exchange_declare(exchange, "topic", **self._kind))
        if queue:
            self.declare_queue(queue)
            self.channel.queue_bind(queue, exchange, queue)
        self._declared.add((exchange, queue))

    def declare_queue(self, queue: str) -> None:
        settings = self._kind | {"arguments": self._queue_arguments()}
        self._declare(lambda channel: channel.queue_declare(queue, **settings))

    def bridge(self, source: str, destination: str, pattern: str) -> None:
        self.declare(source)
        self.declare(destination)
        self.channel.exchange_bind(destination, source, pattern)

    def consumers(self, queue: str) -> int:
        """A queue that does not exist has none."""
        try:
            with self.connection.channel() as channel:
                return int(channel.queue_declare(queue, passive=True).consumer_count)
        except amqp.exceptions.NotFound:
            return 0

    def publish(self, exchange: str, route: str, body: bytes, **properties: Any) -> None:
        message = amqp.Message(
            body,
            content_type="application/json",
            content_encoding="utf-8",
            delivery_mode=2,
            **properties,
        )
        # `basic_publish` would first poll the socket.
        arguments = (0, exchange, route, False, False)
        self.channel.send_method(amqp.spec.Basic.Publish, "Bssbb", arguments, message)

    def receive(self, timeout: float) -> bool:
        """Hands one frame to its callback, and says whether one came in time."""
        try:
            self.connection.drain_events(timeout=timeout)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        """Drops the socket without a farewell, which a dead or blocked broker would not answer."""
        with contextlib.suppress(*ERRORS):
            self.connection.collect()

    def _on_blocked(self, reason: str) -> None:  # py-amqp does not pass the broker's own reason
        self.is_blocked = True
        LOG.warning(
            "The broker at %s has raised a memory or disk alarm; work is held back until it ends",
            self.connection.host,
        )

    def _on_unblocked(self) -> None:
        self.is_blocked = False
        LOG.info("The alarm of the broker at %s is over", self.connection.host)

    def _declare(self, declare: Callable[[Any], Any]) -> None:
        # A refusal closes its channel, and would restart the count of confirms on the main one.
        try:
            with self.connection.channel() as channel:
                declare(channel)
        except amqp.exceptions.PreconditionFailed as error:
            LOG.warning("Using what the broker has, though the options differ: %s", error)

    def _queue_arguments(self) -> dict[str, Any]:
        options = self._options
        if not options["rabbit_quorum_queue"]:
            return {"x-ha-policy": "all"} if options["rabbit_ha_queues"] else {}
        limits = {
            "x-delivery-limit": options["rabbit_quorum_delivery_limit"],
            "x-max-in-memory-length": options["rabbit_quorum_max_memory_length"],
            "x-max-in-memory-bytes": options["rabbit_quorum_max_memory_bytes"],
        }
        return {"x-queue-type": "quorum"} | {name: limit for name, limit in limits.items() if limit}
