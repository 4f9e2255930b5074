"""Consumes the queues of an RPC server or a notification listener."""

import contextlib
import functools
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from moorage_rpc.messages import Inbox, Incoming, Payload
from moorage_rpc.rabbit import envelopes
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS, Link

LOG = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_ACK_POLL_SECONDS = 0.002  # with a small prefetch, each late acknowledgement holds a message up
_RECONNECT_SECONDS = 1.0
_REBIND_SECONDS = 10.0
_HEARTBEAT_SECONDS = 10  # at most, so that a connection to a dead node is soon given up
_LINGERING = {"x-queue-type": "classic", "x-expires": 3_600_000, "x-message-ttl": 60_000}


class Binding(NamedTuple):
    queue: str
    exchange: str
    route: str


class Listener(Inbox):
    """Consumes in a thread that reconnects after any fault, and restores queues and bindings."""

    def __init__(
        self,
        broker: Broker,
        bindings: Sequence[Binding],
        fanout: str | None,
        send_reply: Callable[[str, Payload], None],
        on_gap: Callable[[], None],
        is_consuming: threading.Event | None = None,
        keeps_fanout: bool = False,
    ) -> None:
        """Starts listening, and waits until it does, however long the broker is away.

        `on_gap` is called when it listens again after a fault, in which it may have missed casts.
        `is_consuming` is set while it listens. With `keeps_fanout` its fanout queue outlasts it.
        """
        super().__init__()
        self._broker, self._bindings, self._fanout = broker, bindings, fanout
        self._send_reply, self._on_gap, self._keeps_fanout = send_reply, on_gap, keeps_fanout
        self._is_consuming = is_consuming or threading.Event()
        self._unsettled = 0
        self._has_listened, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="listener", daemon=True)
        self._thread.start()
        self._has_listened.wait()

    def cleanup(self) -> None:
        self._closed.set()
        self._thread.join(2 * _RECONNECT_SECONDS)

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                with contextlib.closing(self._broker.connect(_HEARTBEAT_SECONDS)) as link:
                    try:
                        self._listen(link)
                    finally:
                        self._is_consuming.clear()
            except ERRORS as error:
                LOG.warning("Cannot listen on the broker, and will try again: %s", error)
                self._closed.wait(_RECONNECT_SECONDS)

    def _listen(self, link: Link) -> None:
        # Only this thread may use the link, so the server's threads queue their acks here.
        acks = queue.SimpleQueue[tuple[int, bool]]()
        take = functools.partial(self._take, acks)
        self._unsettled = 0
        queues = list(dict.fromkeys(binding.queue for binding in self._bindings))
        for name in queues:
            link.delete_if_dead(name)
            link.declare_queue(name)
        if self._fanout:
            queues.append(self._declare_fanout_queue(link))
        self._bind(link, queues[-1])
        link.channel.basic_qos(0, self._broker.options["rabbit_qos_prefetch_count"], False)
        tags = [link.channel.basic_consume(each, callback=take) for each in queues]
        if self._has_listened.is_set():
            self._on_gap()
        self._is_consuming.set()
        self._has_listened.set()
        rebind_at, is_last_round = time.monotonic() + _REBIND_SECONDS, False
        while not is_last_round:
            is_last_round = self._closed.is_set()
            link.receive(_ACK_POLL_SECONDS if self._unsettled or is_last_round else _TICK_SECONDS)
            link.connection.heartbeat_tick()
            while not acks.empty():
                tag, is_done = acks.get()
                self._unsettled -= 1
                if is_done:
                    link.channel.basic_ack(tag)
                else:
                    link.channel.basic_reject(tag, requeue=True)
            while tags and self.is_stopped:
                link.channel.basic_cancel(tags.pop())
            if tags and time.monotonic() > rebind_at:  # nothing tells of a deleted exchange
                rebind_at = time.monotonic() + _REBIND_SECONDS
                self._bind(link, queues[-1])
        link.close_gracefully()

    def _declare_fanout_queue(self, link: Link) -> str:
        if not self._keeps_fanout:
            return str(link.channel.queue_declare(exclusive=True).queue)
        name = f"{self._fanout}_{uuid.uuid4().hex}"
        link.channel.queue_declare(name, durable=True, auto_delete=False, arguments=_LINGERING)
        return name

    def _bind(self, link: Link, fanout_queue: str) -> None:
        for binding in self._bindings:
            link.bind(*binding)
        if self._fanout:
            link.declare_fanout(self._fanout)
            link.channel.queue_bind(fanout_queue, self._fanout)

    def _take(self, acks: "queue.SimpleQueue[tuple[int, bool]]", message: Any) -> None:
        def settle(is_done: bool) -> None:
            acks.put((message.delivery_tag, is_done))

        self._unsettled += 1
        try:
            text = envelopes.decode(message)
        except Exception as error:  # each codec has errors of its own
            LOG.warning("Dropping a message that cannot be read: %s", type(error).__name__)
            settle(True)
        else:
            send_reply = functools.partial(self._send_reply, text.get("_reply_q", ""))
            self.messages.put(Incoming(text, send_reply, settle))
