"""Consumes the queues of an RPC server or a notification listener."""

import contextlib
import functools
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from moorage_rpc.messages import Inbox, Incoming, Text
from moorage_rpc.rabbit import envelopes
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS, Link

LOG = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_RECONNECT_SECONDS = 1.0
_REBIND_SECONDS = 10.0
_HEARTBEAT_SECONDS = 10  # at most, so that a connection to a dead node is soon given up


class Binding(NamedTuple):
    queue: str
    exchange: str
    route: str


class Listener(Inbox):
    """Its thread connects again after any fault, and restores lost queues and bindings."""

    def __init__(
        self,
        broker: Broker,
        bindings: Sequence[Binding],
        fanout: str | None,
        send_reply: Callable[[str, Text], None],
    ) -> None:
        """Returns once it listens, so it waits for a broker that is away."""
        super().__init__()
        self._broker, self._bindings, self._fanout = broker, bindings, fanout
        self._send_reply = send_reply
        self._is_listening, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="listener", daemon=True)
        self._thread.start()
        self._is_listening.wait()

    def cleanup(self) -> None:
        self._closed.set()
        self._thread.join(2 * _RECONNECT_SECONDS)

    def _run(self) -> None:
        threshold = self._broker.options["heartbeat_timeout_threshold"]
        while not self._closed.is_set():
            try:
                link = self._broker.connect(heartbeat=min(threshold, _HEARTBEAT_SECONDS))
                with contextlib.closing(link):
                    self._listen(link)
            except ERRORS as error:
                LOG.warning("Cannot listen on the broker, and will try again: %s", error)
                self._closed.wait(_RECONNECT_SECONDS)

    def _listen(self, link: Link) -> None:
        # Only this thread may use the link, so the server's threads leave their verdicts here.
        verdicts = queue.SimpleQueue[tuple[int, bool]]()
        take = functools.partial(self._take, verdicts)
        link.channel.basic_qos(0, self._broker.options["rabbit_qos_prefetch_count"], False)
        tags = [link.channel.basic_consume(each, callback=take) for each in self._declare(link)]
        self._is_listening.set()
        rebind_at, is_last_round = time.monotonic() + _REBIND_SECONDS, False
        while not is_last_round:
            is_last_round = self._closed.is_set()
            link.receive(0 if is_last_round else _TICK_SECONDS)
            link.connection.heartbeat_tick()
            while not verdicts.empty():
                tag, is_done = verdicts.get()
                if is_done:
                    link.channel.basic_ack(tag)
                else:
                    link.channel.basic_reject(tag, requeue=True)
            while tags and self.is_stopped:
                link.channel.basic_cancel(tags.pop())
            if tags and time.monotonic() > rebind_at:  # nothing tells of a deleted exchange
                rebind_at = time.monotonic() + _REBIND_SECONDS
                for binding in self._bindings:
                    link.bind(*binding)
        link.close_in_order()

    def _declare(self, link: Link) -> list[str]:
        queues = list(dict.fromkeys(binding.queue for binding in self._bindings))
        for name in queues:
            link.declare_queue(name)
        for binding in self._bindings:
            link.bind(*binding)
        if self._fanout:
            link.declare_fanout(self._fanout)
            queues.append(link.channel.queue_declare(exclusive=True).queue)
            link.channel.queue_bind(queues[-1], self._fanout)
        return queues

    def _take(self, verdicts: "queue.SimpleQueue[tuple[int, bool]]", message: Any) -> None:
        def settle(is_done: bool) -> None:
            verdicts.put((message.delivery_tag, is_done))

        try:
            text = envelopes.decode(message)
        except Exception as error:  # each codec has errors of its own
            LOG.warning("Dropping a message that cannot be read: %s", type(error).__name__)
            settle(True)
        else:
            send_reply = functools.partial(self._send_reply, text.get("_reply_q", ""))
            self.messages.put(Incoming(text, send_reply, settle))
