"""Renews this daemon's record and cache, and runs the leader's duties while it leads."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Mapping

from oslo_log import log

from moorage import threads
from moorage.db.database import Database
from moorage.db.leadership import Membership, Term
from moorage.db.store import as_unavailable, retried_on_conflict
from moorage.messaging.transports import RequestSource

LOG = log.getLogger(__name__)

Duty = Callable[[Term], None]

_RENEW_SECONDS = 1.0
_LEADER_POLL_SECONDS = 0.05
_FOLLOWER_POLL_SECONDS = 0.5
_HANDOVER_SECONDS = 5.0
_BURST_NUMBERS = 150  # between two renewals; a changing request takes about three


class Leader:
    def __init__(
        self,
        membership: Membership,
        source: RequestSource,
        duties: Mapping[str, Duty],
        on_renewal: Callable[[], None],
        after_renewal: Callable[[], None],
    ) -> None:
        """`on_renewal` runs in each renewal, `after_renewal` after it. Both hold the store."""
        self._membership, self._store, self._source = membership, membership.store, source
        self._duties = duties
        self._on_renewal, self._after_renewal = on_renewal, after_renewal
        self._term: Term | None = None
        self._threads: list[threads.Thread] = []
        self._is_behind = threading.Event()

    def run(self, stop: threading.Event) -> None:
        earlier: int | None = None
        while not stop.is_set():
            epoch, sequence = self._renew(self._source.may_lead(wait=_RENEW_SECONDS))
            # Writers take turns, so sharing a burst of writes would only split its commits.
            is_burst = earlier is not None and sequence - earlier > _BURST_NUMBERS
            self._source.set_low_priority(is_burst and epoch is None)
            earlier = sequence
            if epoch != (self._term.epoch if self._term else None):
                self._change_term(epoch)
            stop.wait(_RENEW_SECONDS)

    def poll(self, stop: threading.Event) -> None:
        """Polls the revision, which tells of the other daemons' work, and times each poll.

        It has a connection of its own and never waits for the store, so a slow link shows at once.
        """
        with contextlib.ExitStack() as cleanups, as_unavailable():
            poller = Database(self._store.database.engine)
            cleanups.callback(poller.disconnect)
            poller.head(lock=False)  # it connects, which should not be timed
            while not stop.wait(_LEADER_POLL_SECONDS if self._term else _FOLLOWER_POLL_SECONDS):
                asked_at = time.monotonic()
                revision = poller.head(lock=False).revision
                self._membership.note_round_trip(asked_at, time.monotonic())
                if revision > self._store.revision or self._store.unfit:
                    self._is_behind.set()

    def read_journal(self, stop: threading.Event) -> None:
        """Applies the other daemons' commits, so that little is left to replay under the lock."""
        while not stop.is_set():
            if self._is_behind.wait(_RENEW_SECONDS):
                self._is_behind.clear()
                with self._store.reading():
                    pass

    def failing_duties(self) -> list[str]:
        return [each.name for each in self._threads if each.keeps_failing]

    def resign(self) -> None:
        """Lets the duties finish, and frees the lease at once."""
        running = self._threads
        self._change_term(None)
        deadline = time.monotonic() + _HANDOVER_SECONDS
        for thread in running:
            thread.join(max(0.0, deadline - time.monotonic()))
        with self._store.writing() as tx:
            self._membership.leave(tx)

    @retried_on_conflict
    def _renew(self, may_lead: bool) -> tuple[int | None, int]:
        with self._store.writing() as tx:
            source = self._source
            epoch = self._membership.renew(tx, source.session, may_lead, source.settled_at)
            self._on_renewal()
            tx.after_commit(self._after_renewal)
        return epoch, tx.sequence

    def _change_term(self, epoch: int | None) -> None:
        if self._term:
            LOG.info("No longer the leader")
            self._term.over.set()
            self._store.wake_listeners()
        self._term, self._threads = None, []
        if epoch is not None:
            LOG.info("Now the leader, in epoch %d", epoch)
            self._term = term = Term(self._membership, epoch)
            self._threads = [
                threads.start(name, functools.partial(duty, term), term.over)
                for name, duty in self._duties.items()
            ]
