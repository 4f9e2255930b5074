"""Consumes the daemons' queues whenever this daemon is fit to handle their messages."""

import contextlib
import threading
import time
from collections.abc import Iterator

import amqp
from oslo_log import log

from moorage.db.leadership import Membership
from moorage.db.store import DatabaseUnavailable, retried_on_conflict
from moorage.messaging.amqp import admission
from moorage.messaging.amqp.borrowed_queues import BorrowedQueues
from moorage.messaging.amqp.own_queue import OwnQueue
from moorage.messaging.amqp.session import Session
from moorage.messaging.dispatcher import Dispatcher
from moorage_rpc import targets
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import Link, QueueOutOfReach

LOG = log.getLogger(__name__)

# A frozen daemon holds its messages until the broker has missed two to three AMQP heartbeats.
_HEARTBEAT_SECONDS = 3
# A quorum queue goes on delivering to the consumers of a silent node until the cluster gives that
# node up. So the working daemons outrank such a consumer for this long.
_OUTRANK_SECONDS = 90.0
_DROPPED_SECONDS = 12.0  # by then a working node has dropped a lost daemon's connection


class Consumer:
    def __init__(
        self,
        broker: Broker,
        dispatcher: Dispatcher,
        membership: Membership,
        borrowed: BorrowedQueues,
    ) -> None:
        self._broker, self._dispatcher = broker, dispatcher
        self._membership, self._borrowed = membership, borrowed
        self._session: Session | None = None
        self.excluded_since: float | None = None  # by a daemon with another database
        self._has_tried = threading.Event()
        self._has_low_priority = False
        self._outranks_until = 0.0

    @property
    def session(self) -> object:
        session = self._session
        return None if session is None or session.has_ended else session

    @property
    def settled_at(self) -> float:
        return session.settled_at if (session := self._session) else 0.0

    def set_low_priority(self, is_low: bool) -> None:
        self._has_low_priority = is_low

    def may_lead(self, wait: float) -> bool:
        return self._has_tried.wait(wait) and self.excluded_since is None

    def serve(self, stop: threading.Event) -> None:
        group = self._register(None)  # a commit, so no message is taken while none is possible

        def priority() -> int:
            """Raises, and so gives the messages back, once the daemon is unfit to hold them."""
            if self._membership.group not in (group, None):
                raise DatabaseUnavailable("the daemons of this database have formed a new group")
            if reason := self._dispatcher.why_paused or self._membership.why_unfit():
                raise DatabaseUnavailable(reason)
            if self._broker.options["amqp_auto_delete"]:
                return 0  # a change means cancelling the consumers, which could delete a queue
            if self._session and self._has_lost_peers_consumer(link):
                self._outranks_until = time.monotonic() + _OUTRANK_SECONDS
            if time.monotonic() < self._outranks_until:
                return 1
            return -1 if self._has_low_priority else 0

        priority()
        with self._admitted(group) as link:
            own = OwnQueue(link)
            self._borrowed.declare(link, self._membership.store.database_id)
            self._session = session = Session(link, self._dispatcher, own, self._borrowed)
            try:
                self._register(session)
                LOG.info("Consuming the queue %s", targets.TOPIC)
                session.run(stop, priority)
            except (TimeoutError, amqp.ConnectionForced):
                self._outranks_until = time.monotonic() + _OUTRANK_SECONDS
                raise
            finally:
                self._session = None
            if not link.is_blocked:
                own.clean_up()
            link.close_gracefully()

    def _has_lost_peers_consumer(self, link: Link) -> bool:
        """Asks, once for each lost daemon, whether the broker still counts its consumer."""
        membership = self._membership
        lost_at = membership.peer_lost_at
        if lost_at is None or membership.store.clock() - lost_at < _DROPPED_SECONDS:
            return False
        membership.peer_lost_at = None
        daemons = sum(each.listening_since is not None for each in list(membership.records.all()))
        with contextlib.suppress(QueueOutOfReach):
            return link.queue_state(targets.TOPIC).consumers > daemons
        return False

    @retried_on_conflict
    def _register(self, session: Session | None) -> int:
        with self._membership.store.writing() as tx:
            return self._membership.report(tx, session).group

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
                link.close_gracefully()
                raise
            finally:
                self._has_tried.set()
            yield link
