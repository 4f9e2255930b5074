"""Decides when the daemons may consume the queues of a service that they stand in for."""

import contextlib
import time
from collections.abc import Callable

from oslo_log import log

from moorage.messaging.amqp.topology import QueueTopology
from moorage_rpc.rabbit.link import Link, QueueOutOfReach

LOG = log.getLogger(__name__)

_CHECK_SECONDS = 1.0
SERVED_MARK = "moorage.served"


class BorrowedQueues:
    """The borrowed queues. Once their owner is seen, this daemon leaves them until it restarts.

    The owner's callers expect the owner's answers, even while it restarts.
    """

    def __init__(self, topology: QueueTopology, note_predecessor: Callable[[bool], None]) -> None:
        """Calls `note_predecessor` with whether another database has served these queues."""
        self._topology, self._note_predecessor = topology, note_predecessor
        self._has_seen_owner = False
        self._check_at = 0.0

    def declare(self, link: Link, database_id: str) -> None:
        self._check_at = 0.0
        if self._topology.borrowed:
            self._note_predecessor(not _is_first_database(link, database_id))
        # The owner's queue too, since the broker would log each query of a missing queue.
        for queue in filter(None, (*self._topology.borrowed, self._topology.owner_queue)):
            link.delete_if_dead(queue)
            link.declare_queue(queue)

    def queues(self, link: Link) -> tuple[str, ...]:
        """Returns the queues to consume. Once a second it binds them and looks for the owner."""
        if not self._has_seen_owner and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _CHECK_SECONDS
            for exchange in self._topology.exchanges:
                for queue in self._topology.borrowed:
                    link.bind(queue, exchange)
            if self._topology.owner_queue:
                self._look_for_owner(link, self._topology.owner_queue)
        return () if self._has_seen_owner else self._topology.borrowed

    def _look_for_owner(self, link: Link, owner_queue: str) -> None:
        with contextlib.suppress(QueueOutOfReach):  # then nobody consumes it
            self._has_seen_owner = link.queue_state(owner_queue).consumers > 0
        if self._has_seen_owner:
            LOG.error(
                "Leaving %s to the server that consumes %s, until this daemon is restarted",
                " and ".join(self._topology.borrowed),
                owner_queue,
            )


def _is_first_database(link: Link, database_id: str) -> bool:
    """Whether this database was the first to serve the vhost, which stock agents cannot tell.

    The answer is kept in the names of durable exchanges, which every node of a cluster stores.
    """
    own_mark = f"{SERVED_MARK}.{database_id}"
    if link.has_exchange(SERVED_MARK):
        return link.has_exchange(own_mark)
    for mark in (own_mark, SERVED_MARK):
        link.declare_exchange(mark, "fanout", durable=True, auto_delete=False)
    return True
