"""The daemons' queue, which is durable and has no delivery limit, and its standby.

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
from moorage_rpc.rabbit.settings import Settings, lasting_queue
from moorage_rpc.targets import EXCHANGE, TOPIC

LOG = log.getLogger(__name__)

STANDBY = f"{TOPIC}.standby"

_LOCK = f"{TOPIC}.lock"
_LOCK_SECONDS = 5.0
_LOOK_SECONDS = 1.0
_MOST_TO_MOVE = 10_000  # a longer queue is consumed as it is, so that the start stays short
_MOVED_AT_ONCE = 200


def consumers(link: Link) -> int:
    """How many consume the queue that takes the requests."""
    try:
        return link.queue_state(TOPIC).consumers
    except QueueOutOfReach:
        return link.queue_state(STANDBY).consumers


class OwnQueue:
    """The queue as one connection sees it. Making one declares the queue."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.bound = TOPIC  # the queue that takes the requests
        self._to_consume: tuple[str, ...] = ()
        self._look_at = 0.0
        self._objection: str | None = None  # how the queue differs from the one that is wanted
        if self._reaches(TOPIC):
            self._objection = self._declare()
        self._has_standby = not self._reaches(STANDBY) or link.find_queue(STANDBY) is not None
        self.tidy()
        self._look()
        if self._objection:
            LOG.warning(
                "The queue %s is of another kind than it should be, and is replaced when the last "
                "daemon next stops: %s",
                TOPIC,
                self._objection,
            )

    def queues(self) -> tuple[str, ...]:
        """Gives the queues to consume. Once a second it makes sure that requests reach one."""
        if time.monotonic() >= self._look_at:
            self._look()
        return self._to_consume

    def tidy(self) -> None:
        """Replaces a queue of the wrong kind and removes the standby, unless they are in use."""
        if not ((self._objection or self._has_standby) and self._reaches(TOPIC)):
            return
        with contextlib.suppress(QueueOutOfReach, amqp.ResourceLocked), self._lock():
            states = [self._link.queue_state(queue) for queue in (TOPIC, STANDBY)]
            if any(state.consumers or state.ready > _MOST_TO_MOVE for state in states):
                return
            self._objection = self._declare()
            self._declare_standby()
            if self._objection and self._hand_over(TOPIC, STANDBY):
                LOG.info("Replacing the queue %s: %s", TOPIC, self._objection)
                self._objection = self._declare()
            self._has_standby = not self._hand_over(STANDBY, TOPIC)

    def _look(self) -> None:
        bound = TOPIC if self._reaches(TOPIC) else STANDBY
        if (self.bound, bound) == (TOPIC, STANDBY):
            LOG.warning("%s; requests go to %s until it is back", QueueOutOfReach(TOPIC), STANDBY)
            self._declare_standby()
        elif (self.bound, bound) == (STANDBY, TOPIC):
            LOG.info("The queue %s is back", TOPIC)
        self._route_to(bound)
        has_both = bound == TOPIC and self._has_standby and self._reaches(STANDBY)
        self.bound, self._to_consume = bound, (TOPIC, STANDBY) if has_both else (bound,)
        self._look_at = time.monotonic() + _LOOK_SECONDS

    def _reaches(self, queue: str) -> bool:
        with contextlib.suppress(QueueOutOfReach):
            self._link.find_queue(queue)
            return True
        return False

    def _route_to(self, queue: str) -> None:
        """A request that reaches both queues in between acts once."""
        if not self._link.bind(queue, EXCHANGE, TOPIC):
            raise ConnectionError(f"The queue {queue} is gone")
        if self._has_standby:
            self._link.unbind(STANDBY if queue == TOPIC else TOPIC, EXCHANGE, TOPIC)
            self._link.bind(queue, EXCHANGE, TOPIC)  # another daemon may have just chosen otherwise

    def _declare(self) -> str | None:
        """A quorum queue with no limit serves as well as the classic one that the options give."""
        wanted = self._settings(self._link.settings.is_replicated)
        objection = self._link.objection_to(TOPIC, wanted)
        return objection and self._link.objection_to(TOPIC, self._settings(True)) and objection

    def _declare_standby(self) -> None:
        self._link.find_queue(STANDBY)  # it raises if that node is down too
        self._link.declare_queue(STANDBY, self._settings(is_replicated=False))
        self._has_standby = True

    def _settings(self, is_replicated: bool) -> Settings:
        return lasting_queue(is_replicated, self._link.connection.major_version)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        """Keeps other daemons from tidying, by a queue that only one connection can have."""
        link = self._link
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(amqp.ResourceLocked),
            wait=tenacity.wait_fixed(0.1),
            stop=tenacity.stop_after_delay(_LOCK_SECONDS),
            reraise=True,
        ):
            with attempt:
                link.find_queue(_LOCK)  # it raises for a lock that was left on a dead node
                link.objection_to(_LOCK, {"exclusive": True})
        with contextlib.suppress(QueueOutOfReach):  # it leaves the link sound, and the lock held
            yield
        link.channel.queue_delete(_LOCK)

    def _hand_over(self, old: str, new: str) -> bool:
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
