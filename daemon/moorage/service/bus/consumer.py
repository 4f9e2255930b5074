"""Consumes the daemons' queues, and acknowledges a message only after its commit."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import kombu.compression
from oslo_log import log

from moorage.db.leadership import Membership
from moorage.db.store import DatabaseUnavailable
from moorage.service import wire
from moorage.service.bus import admission
from moorage.service.bus.loan import Loan
from moorage.service.bus.messages import request_in
from moorage.service.bus.own_queue import STANDBY, OwnQueue
from moorage.service.dispatcher import Dispatcher, Job
from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS, Link

LOG = log.getLogger(__name__)

_PREFETCH = 200
# A frozen daemon holds its messages until the broker has missed two to three AMQP heartbeats.
_HEARTBEAT_SECONDS = 3
_IDLE_SECONDS = 0.25
_COMPRESS_FROM_BYTES = 2**20
# Heartbeats are many and in no hurry, so they wait a little for company in their commit.
_HEARTBEAT_GAP_SECONDS = 0.005
_HEARTBEAT_WAIT_SECONDS = 0.05


class Consumer:
    def __init__(
        self, broker: Broker, dispatcher: Dispatcher, membership: Membership, loan: Loan
    ) -> None:
        self._broker, self._dispatcher = broker, dispatcher
        self._membership, self._loan = membership, loan
        self.session: object = None
        self.excluded_since: float | None = None  # by a daemon with another database
        self._has_tried = threading.Event()
        self._gives_way = False

    def give_way(self, gives_way: bool) -> None:
        # Changing the priority means cancelling, which could be the end of an auto-delete queue.
        self._gives_way = gives_way and not self._broker.options["amqp_auto_delete"]

    def may_lead(self, wait: float) -> bool:
        return self._has_tried.wait(wait) and self.excluded_since is None

    def serve(self, stop: threading.Event) -> None:
        # No message is taken while the database is away: RabbitMQ 4 drops one that is handed
        # back 20 times.
        store = self._membership.store
        with store.writing() as tx:
            group = self._membership.join(tx).group

        def priority() -> int:
            if self._membership.group not in (group, None):
                raise DatabaseUnavailable("the daemons of this database have formed a new group")
            return -1 if self._gives_way else 0

        with self._admitted(group) as link:
            own = OwnQueue(link)
            self._loan.declare(link, store.database_id)
            self.session = session = _Session(link, self._dispatcher, own, self._loan)
            try:
                LOG.info("Consuming the queue %s", targets.TOPIC)
                session.run(stop, priority)
            finally:
                self.session = None
            if not link.is_blocked:
                own.tidy()
            link.close_in_order()

    @contextlib.contextmanager
    def _admitted(self, group: int) -> Iterator[Link]:
        with contextlib.ExitStack() as cleanups:
            try:
                link = self._broker.connect(heartbeat=_HEARTBEAT_SECONDS)
                cleanups.callback(link.close)
                admission.enter(link, group)
                self.excluded_since = None
            except admission.OtherDatabase:
                self.excluded_since = self.excluded_since or time.monotonic()
                link.close_in_order()
                raise
            finally:
                self._has_tried.set()
            yield link


class _Session:
    """One connection's life. What it has not acknowledged when it ends goes back to the queue."""

    def __init__(self, link: Link, dispatcher: Dispatcher, own: OwnQueue, loan: Loan) -> None:
        self._link, self._dispatcher, self._own, self._loan = link, dispatcher, own, loan
        self._consuming: dict[tuple[str, int], Any] = {}  # tags, by queue and priority
        self._jobs: list[Job] = []
        self._tags: list[int] = []
        self._using_link = threading.Lock()
        self._ended = threading.Event()

    def run(self, stop: threading.Event, priority: Callable[[], int]) -> None:
        channel = self._link.channel
        channel.basic_qos(0, _PREFETCH, False)
        threading.Thread(target=self._keep_alive, name="keep-alive", daemon=True).start()
        with self._using_link:
            try:
                while not stop.is_set():
                    if not self._link.is_blocked:
                        queues = (*self._own.queues(), *self._loan.queues(self._link))
                        self._consume(queues, priority())
                        self._settle(stop)
                    self._gather()
                    self._settle(stop)
                if self._link.is_blocked:  # it would answer no farewell
                    return
                self._consume((), 0)
                self._settle(stop)
            finally:
                self._ended.set()

    def _consume(self, queues: Sequence[str], priority: int) -> None:
        """These queues and no others."""
        wanted = [(queue, priority) for queue in queues]
        # In this order: one consumer too many would cast doubt on heartbeats.
        for unwanted in self._consuming.keys() - wanted:
            self._link.channel.basic_cancel(self._consuming.pop(unwanted))
        for queue in queues:
            if (queue, priority) not in self._consuming:
                self._consuming[queue, priority] = self._link.channel.basic_consume(
                    queue,
                    callback=functools.partial(self._take, queue),
                    arguments={"x-priority": priority},
                )

    def _take(self, queue: str, message: Any) -> None:
        request = request_in(message)
        request.topic = targets.TOPIC if queue == STANDBY else queue
        self._jobs.append(self._dispatcher.prepare(request))
        self._tags.append(message.delivery_tag)

    def _gather(self) -> None:
        if self._link.receive(_IDLE_SECONDS):
            deadline = time.monotonic() + _HEARTBEAT_WAIT_SECONDS
            is_urgent = False
            while self._jobs and len(self._jobs) < _PREFETCH and time.monotonic() < deadline:
                is_urgent = is_urgent or not self._jobs[-1].is_heartbeat
                if not self._link.receive(0 if is_urgent else _HEARTBEAT_GAP_SECONDS):
                    break
        self._link.connection.heartbeat_tick()

    def _settle(self, stop: threading.Event) -> None:
        while self._jobs:
            with self._link_lent():
                count = self._apply(stop)
            done, last_tag = self._jobs[:count], self._tags[count - 1]
            del self._jobs[:count], self._tags[:count]
            with self._link.one_write():
                for job in done:
                    self._reply(job.request, job.outcome)
                    self._relay(job)
                self._link.channel.basic_ack(last_tag, multiple=True)
            self._dispatcher.log(done)

    def _apply(self, stop: threading.Event) -> int:
        while True:
            try:
                return self._dispatcher.apply(self._jobs)
            except DatabaseUnavailable as error:
                # If it cannot even be read, this raises, and another daemon may fare better.
                with self._dispatcher.store.reading():
                    LOG.error("Holding %d messages back: %s", len(self._jobs), error)
                if stop.wait(1):
                    raise

    def _reply(self, request: wire.Incoming, outcome: str, ending: bool = True) -> None:
        if not (request.msg_id and request.reply_queue):
            return
        body, headers = wire.envelope(wire.reply(request, outcome, ending)), {}
        if len(body) > _COMPRESS_FROM_BYTES:
            body, headers["compression"] = kombu.compression.compress(body, "zlib")
        if len(body) > targets.MAX_MESSAGE_BYTES:  # RabbitMQ 4 would close the channel
            error = InvalidRequest("The reply is past the limit of 16 MiB; ask for less at once")
            self._reply(request, wire.failure(error))
        else:
            self._link.publish("", request.reply_queue, body, application_headers=headers)

    def _relay(self, job: Job) -> None:
        if (method := job.method) and method.is_relayed and not job.error:
            text = wire.request_text(method.name, method.named(job.arguments))
            self._link.publish("", self._own.bound, wire.envelope(text))

    @contextlib.contextmanager
    def _link_lent(self) -> Iterator[None]:
        self._using_link.release()
        try:
            yield
        finally:
            self._using_link.acquire()

    def _keep_alive(self) -> None:
        """During a long commit, assures the broker and the callers that the daemon is at work."""
        while not self._ended.wait(0.5):
            if self._using_link.acquire(blocking=False):
                try:
                    with contextlib.suppress(*ERRORS):  # the consuming thread will meet it too
                        self._send_signs_of_life(self._jobs)
                finally:
                    self._using_link.release()

    def _send_signs_of_life(self, jobs: Sequence[Job]) -> None:
        if not self._ended.is_set():
            self._link.connection.send_heartbeat()
            for job in jobs:
                if job.request.is_monitored:
                    self._reply(job.request, wire.SUCCESS_WITHOUT_RESULT, ending=False)
