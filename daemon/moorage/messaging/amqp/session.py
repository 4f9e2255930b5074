"""Consumes on one connection, and acknowledges a message only after its commit."""

import contextlib
import functools
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kombu.compression
from oslo_log import log

from moorage.db.store import DatabaseUnavailable
from moorage.messaging import wire
from moorage.messaging.amqp.borrowed_queues import BorrowedQueues
from moorage.messaging.amqp.own_queue import STANDBY, OwnQueue
from moorage.messaging.dispatcher import Dispatcher, PendingRequest
from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.rabbit.link import ERRORS, Link

LOG = log.getLogger(__name__)

_PREFETCH = 200
_IDLE_SECONDS = 0.25
_READS_POLL_SECONDS = 0.005
_TICK_SECONDS = 0.5
_STALLED_SECONDS = 11.0  # longer than a request may run, or a frozen daemon hold the lock
_BLIP_SECONDS = 2.0
_LAST_READS_SECONDS = 3.0
_COMPRESS_FROM_BYTES = 2**20
# Heartbeats are many and in no hurry, so each waits a little to share its commit with others.
_HEARTBEAT_GAP_SECONDS = 0.005
_HEARTBEAT_WAIT_SECONDS = 0.05


class _Reply(NamedTuple):
    queue: str
    body: bytes
    headers: dict[str, str]


class Session:
    """Consumes for the life of one connection. Unacknowledged messages then return to the queue."""

    def __init__(
        self, link: Link, dispatcher: Dispatcher, own: OwnQueue, borrowed: BorrowedQueues
    ) -> None:
        self._link, self._dispatcher, self._own, self._borrowed = link, dispatcher, own, borrowed
        self._consuming: dict[tuple[str, int], Any] = {}  # tags, by queue and priority
        self._batch: list[PendingRequest] = []
        self._deliveries: list[Any] = []  # each request's delivery tag and expiration
        self._reading: dict[int, PendingRequest] = {}  # running long reads, by delivery tag
        self._read = queue.SimpleQueue[tuple[int, _Reply | None]]()
        self._using_link = threading.Lock()
        self._ended = threading.Event()
        self._tick_at = 0.0
        self.settled_at = dispatcher.store.clock()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def run(self, stop: threading.Event, priority: Callable[[], int]) -> None:
        """Consumes until `stop`, or until `priority` raises because the daemon is unfit."""
        self._link.channel.basic_qos(0, _PREFETCH, False)
        keep_alive = functools.partial(self._keep_alive, priority)
        threading.Thread(target=keep_alive, name="keep-alive", daemon=True).start()
        with self._using_link:
            try:
                while not stop.is_set():
                    if not self._link.is_blocked:
                        queues = (*self._own.queues(), *self._borrowed.queues(self._link))
                        self._consume(queues, priority())
                        self._tick()
                    self._gather()
                    self._settle()
                if not self._link.is_blocked:  # a blocked broker would not confirm the cancels
                    self._finish()
            finally:
                self._ended.set()

    def _finish(self) -> None:
        self._consume((), 0)
        self._settle()
        deadline = time.monotonic() + _LAST_READS_SECONDS
        while self._reading and time.monotonic() < deadline:
            self._gather()
            self._settle()

    def _consume(self, queues: Sequence[str], priority: int) -> None:
        """Consumes these queues at this priority, and cancels every other consumer."""
        wanted = [(name, priority) for name in queues]
        # Cancel first: the liveness check distrusts a round in which it counts an extra consumer.
        for unwanted in self._consuming.keys() - wanted:
            self._link.channel.basic_cancel(self._consuming.pop(unwanted))
        for name in queues:
            if (name, priority) not in self._consuming:
                self._consuming[name, priority] = self._link.channel.basic_consume(
                    name,
                    callback=functools.partial(self._take, name),
                    arguments={"x-priority": priority},
                )

    def _tick(self) -> None:
        if (now := time.monotonic()) >= self._tick_at:
            self._tick_at, asked_at = now + _TICK_SECONDS, self._dispatcher.store.clock()
            # The answer comes after whatever the broker has delivered so far.
            self._link.channel.basic_qos(0, _PREFETCH, False)
            self._settle()
            self.settled_at = asked_at
            self._send_call_heartbeats(list(self._reading.values()))

    def _take(self, topic: str, message: Any) -> None:
        request = wire.request_in(message)
        request.topic = targets.TOPIC if topic == STANDBY else topic
        self._batch.append(self._dispatcher.prepare(request))
        self._deliveries.append((message.delivery_tag, message.properties.get("expiration")))

    def _gather(self) -> None:
        idle = _READS_POLL_SECONDS if self._reading else _IDLE_SECONDS
        if self._link.receive(0 if self._batch else idle):
            deadline = time.monotonic() + _HEARTBEAT_WAIT_SECONDS
            is_urgent = False
            while self._batch and len(self._batch) < _PREFETCH and time.monotonic() < deadline:
                is_urgent = is_urgent or not self._batch[-1].is_heartbeat
                if not self._link.receive(0 if is_urgent else _HEARTBEAT_GAP_SECONDS):
                    break
        self._link.connection.heartbeat_tick()

    def _settle(self) -> None:
        while self._batch:
            batch = list(self._batch)  # a copy: the keep-alive thread may receive more meanwhile
            self._using_link.release()  # so that the keep-alive thread can send heartbeats
            try:
                count = self._apply(batch)
            finally:
                self._using_link.acquire()
            done = list(zip(self._batch[:count], self._deliveries[:count], strict=True))
            del self._batch[:count], self._deliveries[:count]
            answered = []
            with self._link.connection.one_write():
                for pending, (tag, expiration) in done:
                    if pending.is_long_read:
                        self._reading[tag] = pending
                        when_done = functools.partial(self._note_read, tag)
                        self._dispatcher.read_later(pending, when_done)
                    else:
                        self._send(_reply(pending.request, pending.outcome))
                        self._relay(pending, expiration)
                        answered.append((pending, tag))
                self._acknowledge([tag for _, tag in answered])
            self._dispatcher.log([pending for pending, _ in answered])
        while not self._read.empty():
            self._answer_read(*self._read.get())

    def _apply(self, batch: Sequence[PendingRequest]) -> int:
        """Applies the batch, and retries once: a proxy may only have closed an old connection."""
        began = time.monotonic()
        try:
            return self._dispatcher.apply(batch)
        except DatabaseUnavailable:
            if self.has_ended or time.monotonic() - began > _BLIP_SECONDS:
                raise
            return self._dispatcher.apply(batch)

    def _acknowledge(self, tags: Sequence[int]) -> None:
        for tag in tags if self._reading else tags[-1:]:
            self._link.channel.basic_ack(tag, multiple=not self._reading)

    def _note_read(self, tag: int) -> None:
        """Encodes a long read's reply in the reader's thread, so that it delays nobody else."""
        pending = self._reading[tag]
        self._read.put((tag, _reply(pending.request, pending.outcome) if pending.outcome else None))

    def _answer_read(self, tag: int, reply: _Reply | None) -> None:
        if not (pending := self._reading.pop(tag)).outcome:
            raise DatabaseUnavailable("a long read could not reach the database")
        self._send(reply)
        self._link.channel.basic_ack(tag)
        self._dispatcher.log([pending])

    def _send(self, reply: _Reply | None) -> None:
        if reply:
            self._link.publish("", reply.queue, reply.body, application_headers=reply.headers)

    def _relay(self, pending: PendingRequest, expiration: str | None) -> None:
        if (method := pending.method) and method.is_relayed and not pending.error:
            text = wire.request_text(method.name, method.named(pending.arguments))
            self._link.publish("", self._own.bound, wire.envelope(text), expiration=expiration)

    def _send_call_heartbeats(self, batch: Sequence[PendingRequest]) -> None:
        """Tells the callers that monitor their calls that the daemon is still working."""
        for pending in batch:
            if pending.request.is_monitored:
                self._send(_reply(pending.request, wire.SUCCESS_WITHOUT_RESULT, ending=False))

    def _keep_alive(self, priority: Callable[[], int]) -> None:
        """Keeps the connection open during a long commit, but only while the store progresses."""
        while not self._ended.wait(_TICK_SECONDS):
            if self._using_link.acquire(blocking=False):
                try:
                    with contextlib.suppress(*ERRORS):  # the consuming thread will get it too
                        self._send_heartbeats(priority)
                finally:
                    self._using_link.release()

    def _send_heartbeats(self, priority: Callable[[], int]) -> None:
        if self.has_ended:
            return
        try:
            priority()  # on a slow link the store is never stalled, yet a turn at it takes long
            if self._dispatcher.store.stalled_for() > _STALLED_SECONDS:
                raise DatabaseUnavailable("the store is stalled")
        except DatabaseUnavailable as error:
            self._ended.set()
            self._link.connection.sock.shutdown(socket.SHUT_RDWR)
            LOG.error("Gave %d messages back: %s", len(self._batch), error)
        else:
            self._link.connection.send_heartbeat()
            self._send_call_heartbeats([*self._batch, *self._reading.values()])


def _reply(request: wire.Incoming, outcome: str, ending: bool = True) -> _Reply | None:
    if not (request.msg_id and request.reply_queue):
        return None
    body, headers = wire.envelope(wire.reply(request, outcome, ending)), {}
    if len(body) > _COMPRESS_FROM_BYTES:
        body, headers["compression"] = kombu.compression.compress(body, "zlib")
    if len(body) > targets.MAX_MESSAGE_BYTES:  # RabbitMQ 4 would close the channel
        error = InvalidRequest("The reply is past the limit of 16 MiB; ask for less at once")
        return _reply(request, wire.failure(error))
    return _Reply(request.reply_queue, body, headers)
