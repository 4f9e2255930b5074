"""Consumes on one connection, and acknowledges a message only after its commit."""

import contextlib
import functools
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import kombu.compression
from oslo_log import log

from moorage.db.store import DatabaseUnavailable
from moorage.messaging import wire
from moorage.messaging.amqp.borrowed_queues import BorrowedQueues
from moorage.messaging.amqp.messages import request_in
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
# Heartbeats are many and in no hurry, so they wait a little for company in their commit.
_HEARTBEAT_GAP_SECONDS = 0.005
_HEARTBEAT_WAIT_SECONDS = 0.05


class _Reply(NamedTuple):
    queue: str
    body: bytes
    headers: dict[str, str]


class Session:
    """One connection's life. What it has not acknowledged when it ends goes back to the queue."""

    def __init__(
        self, link: Link, dispatcher: Dispatcher, own: OwnQueue, borrowed: BorrowedQueues
    ) -> None:
        self._link, self._dispatcher, self._own, self._borrowed = link, dispatcher, own, borrowed
        self._consuming: dict[tuple[str, int], Any] = {}  # tags, by queue and priority
        self._jobs: list[PendingRequest] = []
        self._deliveries: list[Any] = []  # each job's delivery tag and expiration
        self._reading: dict[
            int, PendingRequest
        ] = {}  # the long reads that are under way, by delivery tag
        self._read = queue.SimpleQueue[tuple[int, _Reply | None]]()
        self._using_link = threading.Lock()
        self._ended = threading.Event()
        self._tick_at = 0.0
        self.settled_at = dispatcher.store.clock()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def run(self, stop: threading.Event, priority: Callable[[], int]) -> None:
        """`priority` raises `DatabaseUnavailable` while the daemon should hold no message."""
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
                if not self._link.is_blocked:  # or it would answer no farewell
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
        """These queues and no others."""
        wanted = [(name, priority) for name in queues]
        # In this order: one consumer too many would cast doubt on heartbeats.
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
            self._tell_callers(list(self._reading.values()))

    def _take(self, topic: str, message: Any) -> None:
        request = request_in(message)
        request.topic = targets.TOPIC if topic == STANDBY else topic
        self._jobs.append(self._dispatcher.prepare(request))
        self._deliveries.append((message.delivery_tag, message.properties.get("expiration")))

    def _gather(self) -> None:
        idle = _READS_POLL_SECONDS if self._reading else _IDLE_SECONDS
        if self._link.receive(0 if self._jobs else idle):
            deadline = time.monotonic() + _HEARTBEAT_WAIT_SECONDS
            is_urgent = False
            while self._jobs and len(self._jobs) < _PREFETCH and time.monotonic() < deadline:
                is_urgent = is_urgent or not self._jobs[-1].is_heartbeat
                if not self._link.receive(0 if is_urgent else _HEARTBEAT_GAP_SECONDS):
                    break
        self._link.connection.heartbeat_tick()

    def _settle(self) -> None:
        while self._jobs:
            with self._link_lent():
                count = self._apply()
            done = list(zip(self._jobs[:count], self._deliveries[:count], strict=True))
            del self._jobs[:count], self._deliveries[:count]
            answered = []
            with self._link.one_write():
                for job, (tag, expiration) in done:
                    if job.is_long_read:
                        self._reading[tag] = job
                        self._dispatcher.read_later(job, functools.partial(self._note_read, tag))
                    else:
                        self._send(_reply(job.request, job.outcome))
                        self._relay(job, expiration)
                        answered.append((job, tag))
                self._acknowledge([tag for _, tag in answered])
            self._dispatcher.log([job for job, _ in answered])
        while not self._read.empty():
            self._answer_read(*self._read.get())

    def _apply(self) -> int:
        """Tries once more on a new connection, since a proxy may only have closed an old one."""
        began = time.monotonic()
        try:
            return self._dispatcher.apply(self._jobs)
        except DatabaseUnavailable:
            if self.has_ended or time.monotonic() - began > _BLIP_SECONDS:
                raise
            return self._dispatcher.apply(self._jobs)

    def _acknowledge(self, tags: Sequence[int]) -> None:
        for tag in tags if self._reading else tags[-1:]:
            self._link.channel.basic_ack(tag, multiple=not self._reading)

    def _note_read(self, tag: int) -> None:
        """Runs in the reader's thread, so that encoding a large reply holds nobody up."""
        job = self._reading[tag]
        self._read.put((tag, _reply(job.request, job.outcome) if job.outcome else None))

    def _answer_read(self, tag: int, reply: _Reply | None) -> None:
        if not (job := self._reading.pop(tag)).outcome:
            raise DatabaseUnavailable("a long read could not reach the database")
        self._send(reply)
        self._link.channel.basic_ack(tag)
        self._dispatcher.log([job])

    def _send(self, reply: _Reply | None) -> None:
        if reply:
            self._link.publish("", reply.queue, reply.body, application_headers=reply.headers)

    def _relay(self, job: PendingRequest, expiration: str | None) -> None:
        if (method := job.method) and method.is_relayed and not job.error:
            text = wire.request_text(method.name, method.named(job.arguments))
            expiry: dict[str, Any] = {"expiration": expiration} if expiration else {}
            self._link.publish("", self._own.bound, wire.envelope(text), **expiry)

    def _tell_callers(self, jobs: Sequence[PendingRequest]) -> None:
        """Assures the callers that monitor their calls that the daemon is at work."""
        for job in jobs:
            if job.request.is_monitored:
                self._send(_reply(job.request, wire.SUCCESS_WITHOUT_RESULT, ending=False))

    @contextlib.contextmanager
    def _link_lent(self) -> Iterator[None]:
        self._using_link.release()
        try:
            yield
        finally:
            self._using_link.acquire()

    def _keep_alive(self, priority: Callable[[], int]) -> None:
        """Keeps the connection open during a long commit, but only while the store progresses."""
        while not self._ended.wait(_TICK_SECONDS):
            if self._using_link.acquire(blocking=False):
                try:
                    with contextlib.suppress(*ERRORS):  # the consuming thread will meet it too
                        self._send_signs_of_life(priority)
                finally:
                    self._using_link.release()

    def _send_signs_of_life(self, priority: Callable[[], int]) -> None:
        if self.has_ended:
            return
        try:
            priority()  # on a slow link the store is never stalled, yet a turn at it takes long
            if self._dispatcher.store.stalled_for() > _STALLED_SECONDS:
                raise DatabaseUnavailable("the store is stalled")
        except DatabaseUnavailable as error:
            self._ended.set()
            self._link.connection.sock.shutdown(socket.SHUT_RDWR)
            LOG.error("Gave %d messages back: %s", len(self._jobs), error)
        else:
            self._link.connection.send_heartbeat()
            self._tell_callers([*self._jobs, *self._reading.values()])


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
