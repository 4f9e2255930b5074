"""Keeps this daemon's row fresh, and runs the duties for as long as it leads."""

import functools
import threading
import time
from collections.abc import Callable, Mapping

from oslo_log import log

from moorage.db import history
from moorage.db.leadership import Membership, Term
from moorage.service import threads
from moorage.service.bus import Inlet

LOG = log.getLogger(__name__)

Duty = Callable[[Term], None]

_RENEW_SECONDS = 1.0
_WATCH_SECONDS = 0.05
_PRUNE_SECONDS = 5.0
_HANDOVER_SECONDS = 10.0
_RUSH_NUMBERS = 150  # between two renewals; a changing request takes about three


class Leader:
    def __init__(
        self,
        membership: Membership,
        inlet: Inlet,
        duties: Mapping[str, Duty],
        on_renewal: Callable[[], None],
        after_renewal: Callable[[], None] = lambda: None,
    ) -> None:
        """Both run with the store held: one inside each renewal, and one once it is committed."""
        self._membership, self._store, self._inlet = membership, membership.store, inlet
        self._duties: dict[str, Duty] = {**duties, "pruner": _prune}
        self._on_renewal, self._after_renewal = on_renewal, after_renewal
        self._term: Term | None = None
        self._threads: list[threading.Thread] = []

    def run(self, stop: threading.Event) -> None:
        earlier: int | None = None
        while not stop.is_set():
            may_lead = self._inlet.may_lead(wait=_RENEW_SECONDS)
            with self._store.writing() as tx:
                epoch = self._membership.renew(tx, self._inlet.session, may_lead)
                self._on_renewal()
            # Writers take turns, so sharing a rush of writes would only split its commits.
            is_rush = earlier is not None and tx.sequence - earlier > _RUSH_NUMBERS
            self._inlet.give_way(is_rush and epoch is None)
            earlier = tx.sequence
            if epoch != (self._term.epoch if self._term else None):
                self._change_term(epoch)
            renew_at = time.monotonic() + _RENEW_SECONDS
            with self._store.reading():
                self._after_renewal()
            # The revision is the one thing that is polled: it tells of the other daemons' work.
            is_watching = self._term and self._store.database.is_shared
            while not stop.wait(_WATCH_SECONDS if is_watching else _RENEW_SECONDS):
                with self._store.reading():  # so the renewal has little to replay under the lock
                    pass
                if time.monotonic() >= renew_at:
                    break

    def resign(self) -> None:
        """Lets the duties finish, and frees the lease at once."""
        running = self._threads
        self._change_term(None)
        deadline = time.monotonic() + _HANDOVER_SECONDS
        for thread in running:
            thread.join(max(0.0, deadline - time.monotonic()))
        with self._store.writing() as tx:
            self._membership.leave(tx)

    def _change_term(self, epoch: int | None) -> None:
        if self._term:
            LOG.info("No longer the leader")
            self._term.over.set()
            self._store.stir()
        self._term, self._threads = None, []
        if epoch is not None:
            LOG.info("Now the leader, in epoch %d", epoch)
            self._term = term = Term(self._membership, epoch)
            self._threads = [
                threads.start(name, functools.partial(duty, term), term.over)
                for name, duty in self._duties.items()
            ]


def _prune(term: Term) -> None:
    while not term.over.wait(_PRUNE_SECONDS):
        with term.writing() as tx:
            history.prune(term.store.database.connection, tx)
