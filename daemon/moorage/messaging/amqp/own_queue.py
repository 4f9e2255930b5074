"""Maintains the daemons' queue, which is durable and has no delivery limit, and its standby.

The standby takes the requests while the node of a classic queue is down, and holds them while a
queue of the wrong kind is replaced. It is a classic queue on another node, because a new quorum
queue does not start while a node is silent.
"""

import contextlib
import time
from collections.abc import Iterator

import amqp
import tenacity
from oslo_log import log

from moorage_rpc.rabbit.link import Link, QueueOutOfReach, QueueState
from moorage_rpc.rabbit.settings import Settings, durable_queue
from moorage_rpc.targets import EXCHANGE, TOPIC

LOG = log.getLogger(__name__)

STANDBY = f"{TOPIC}.standby"

_LOCK = f"{TOPIC}.lock"
_LOCK_SECONDS = 5.0
_CHECK_SECONDS = 1.0
_MOST_TO_MOVE = 10_000  # a longer queue is consumed as it is, so that the start stays short
_MOVED_AT_ONCE = 200


def consumers(link: Link) -> int:
    """Counts the consumers of the queue that takes the requests."""
    try:
        return link.queue_state(TOPIC).consumers
    except QueueOutOfReach:
        return link.queue_state(STANDBY).consumers


class OwnQueue:
    """The daemons' queue as one connection sees it. The constructor declares the queue."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.bound = TOPIC  # the queue that takes the requests
        self._to_consume: tuple[str, ...] = ()
        self._check_at = 0.0
        self._mismatch: str | None = None  # how the queue differs from the one that is wanted
        if self._is_reachable(TOPIC):
            self._mismatch = self._declare()
        self._has_standby = not self._is_reachable(STANDBY) or link.find_queue(STANDBY) is not None
        self.clean_up()
        self._check()
        if self._mismatch:
            LOG.warning(
                "The queue %s is of another kind than it should be, and is replaced when the last "
                "daemon next stops: %s",
                TOPIC,
                self._mismatch,
            )

    def queues(self) -> tuple[str, ...]:
        """Returns the queues to consume. Once a second it checks that requests reach one."""
        if time.monotonic() >= self._check_at:
            self._check()
        return self._to_consume

    def clean_up(self) -> None:
        """Replaces a queue of the wrong kind and removes the standby, unless they are in use."""
        if not ((self._mismatch or self._has_standby) and self._is_reachable(TOPIC)):
            return
        with contextlib.suppress(QueueOutOfReach, amqp.ResourceLocked), self._lock():
            states = [self._link.queue_state(queue) for queue in (TOPIC, STANDBY)]
            if any(state.consumers or state.ready > _MOST_TO_MOVE for state in states):
                return
            self._mismatch = self._declare()
            self._declare_standby()
            if self._mismatch and self._migrate(TOPIC, STANDBY):
                LOG.info("Replacing the queue %s: %s", TOPIC, self._mismatch)
                self._mismatch = self._declare()
            self._has_standby = not self._migrate(STANDBY, TOPIC)

    def _check(self) -> None:
        bound = TOPIC if self._is_reachable(TOPIC) else STANDBY
        if (self.bound, bound) == (TOPIC, STANDBY):
            LOG.warning("%s; requests go to %s until it is back", QueueOutOfReach(TOPIC), STANDBY)
            self._declare_standby()
        elif (self.bound, bound) == (STANDBY, TOPIC):
            LOG.info("The queue %s is back", TOPIC)
        self._route_to(bound)
        has_both = bound == TOPIC and self._has_standby and self._is_reachable(STANDBY)
        self.bound, self._to_consume = bound, (TOPIC, STANDBY) if has_both else (bound,)
        self._check_at = time.monotonic() + _CHECK_SECONDS

    def _is_reachable(self, queue: str) -> bool:
        with contextlib.suppress(QueueOutOfReach):
            self._link.find_queue(queue)
            return True
        return False

    def _route_to(self, queue: str) -> None:
        """Sends new requests to this queue. One that reaches both meanwhile still acts once."""
        if not self._link.bind(queue, EXCHANGE, TOPIC):
            raise ConnectionError(f"The queue {queue} is gone")
        if self._has_standby:
            self._link.unbind(STANDBY if queue == TOPIC else TOPIC, EXCHANGE, TOPIC)
            self._link.bind(queue, EXCHANGE, TOPIC)  # another daemon may have just chosen otherwise

    def _declare(self) -> str | None:
        """Declares the queue, and returns any mismatch. An unlimited quorum queue always fits."""
        wanted = self._settings(self._link.settings.is_replicated)
        mismatch = self._link.try_declare(TOPIC, wanted)
        return mismatch and self._link.try_declare(TOPIC, self._settings(True)) and mismatch

    def _declare_standby(self) -> None:
        self._link.find_queue(STANDBY)  # it raises if that node is down too
        self._link.declare_queue(STANDBY, self._settings(is_replicated=False))
        self._has_standby = True

    def _settings(self, is_replicated: bool) -> Settings:
        return durable_queue(is_replicated, self._link.connection.major_version)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Keeps other daemons from cleaning up, by holding an exclusive queue."""
        link = self._link
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(amqp.ResourceLocked),
            wait=tenacity.wait_fixed(0.1),
            stop=tenacity.stop_after_delay(_LOCK_SECONDS),
            reraise=True,
        ):
            with attempt:
                link.find_queue(_LOCK)  # it raises for a lock that was left on a dead node
                link.try_declare(_LOCK, {"exclusive": True})
        with contextlib.suppress(QueueOutOfReach):  # the link still works, and holds the lock
            yield
        link.channel.queue_delete(_LOCK)

    def _migrate(self, old: str, new: str) -> bool:
        """Moves the messages and the binding, and deletes the old queue unless it is in use."""
        self._move_messages(old, new)  # first, so that they stay ahead of later ones
        self._route_to(new)
        self._move_messages(old, new)
        if self._link.queue_state(old) != QueueState(0, 0):
            return False
        self._link.channel.queue_delete(old)
        return True

    def _move_messages(self, old: str, new: str) -> None:
        with self._link.side_channel() as channel:
            channel.auto_decode = False
            channel.tx_select()
            while True:
                tags: list[int] = []
                while len(tags) < _MOVED_AT_ONCE and (message := channel.basic_get(old)):
                    channel.basic_publish(message, "", new)
                    tags.append(message.delivery_tag)
                if not tags:
                    return
                channel.tx_commit()  # the copies are safe before the originals go
                channel.basic_ack(tags[-1], multiple=True)
                channel.tx_commit()
