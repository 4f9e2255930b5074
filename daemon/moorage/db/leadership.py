"""Records which daemons are alive, and elects the leader."""

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Record

LEASE_SECONDS = 5.0
GROUP_BITS = 62

_UNFIT_SECONDS = 13.0  # longer than a frozen daemon can keep the others from renewing
_SLOW_TRIP_SECONDS = 0.15  # a commit holds the lock for up to three round trips
_SLOW_PERIOD_SECONDS = 2.5
_QUICKER_TIMES = 4
_PEER_SECONDS = LEASE_SECONDS + 3  # a slow daemon delays its peers' renewals too


class LeadershipLost(Exception):
    """This daemon no longer leads, so it must leave the work to the new leader."""


class DaemonRecord(Record, frozen=True):
    id: str
    host: str
    seen_at: float
    group: int = 0  # random, and shared by the daemons that work on this database together
    epoch: int | None = None  # the revision at which it became the leader
    listening_since: float | None = None  # None while it is not consuming
    settled_at: float = 0.0  # it has committed every message that the broker gave it before this
    probes: tuple[int, ...] = ()  # the last few that it has applied
    round_trip: float = 0.0  # to the database, in seconds
    troubles: tuple[tuple[str, str], ...] = ()  # what only this daemon knows of, and why


class Membership:
    """Keeps this daemon's record. Renewing it also renews the lease, if this daemon holds it."""

    def __init__(self, store: Store, daemon_id: str, host: str) -> None:
        self.store, self.id, self._host = store, daemon_id, host
        self.records = store.records(tables.daemons, DaemonRecord)
        self._session: object = None
        self._consumed_at = self._reported_at = float("-inf")
        self.peer_lost_at: float | None = None  # when a daemon that has since gone was last seen
        self.records.observe(self._note_loss)
        self._round_trip, self._slow_since = 0.0, float("inf")
        self.trouble_sources: list[Callable[[], Iterator[tuple[str, str]]]] = []

    @property
    def group(self) -> int | None:
        me = self.records.get(self.id)
        return me.group if me else None

    def has_peers(self) -> bool:
        """Whether another daemon has been seen lately. Any thread may call it."""
        seen_after = self.store.clock() - LEASE_SECONDS
        return any(d.id != self.id and d.seen_at > seen_after for d in list(self.records.all()))

    def is_consuming_since(self, time: float) -> bool:
        me = self.records.get(self.id)
        return bool(me and me.listening_since is not None and me.listening_since <= time)

    def why_unfit(self) -> str | None:
        """Returns the reason if this daemon should hold no message. Any thread may call it."""
        is_late = self.store.clock() - self._reported_at > _UNFIT_SECONDS
        return self.store.unfit or (f"no commit in {_UNFIT_SECONDS:g} s" if is_late else None)

    def note_round_trip(self, asked_at: float, answered_at: float) -> None:
        """Stops this daemon's writes while its link is slow and a peer's is not.

        Otherwise it would hold the lock nearly always. The store need not be held.
        """
        self._round_trip = seconds = answered_at - asked_at
        # One slow answer may be due to a freeze of this daemon.
        is_lasting = answered_at - self._slow_since > _SLOW_PERIOD_SECONDS
        is_slow = seconds > _SLOW_TRIP_SECONDS
        self._slow_since = min(self._slow_since, asked_at) if is_slow else float("inf")
        quick = float("inf") if self.store.unfit else seconds / _QUICKER_TIMES
        steps_aside = is_slow and is_lasting and self._has_peer_within(quick)
        self.store.unfit = f"it takes {seconds:.1f} s to answer" if steps_aside else None

    def _has_peer_within(self, round_trip: float) -> bool:
        seen_after = self.store.now - _PEER_SECONDS  # the cache is as old as `now`
        return any(
            each.listening_since is not None and each.round_trip < round_trip
            for each in list(self.records.all())
            if each.id != self.id and each.seen_at > seen_after
        )

    def report(self, tx: Transaction, session: object, settled_at: float = 0.0) -> DaemonRecord:
        """Renews this daemon's record. `session` is its consumer's connection, if any."""
        me = self._join(tx)
        since = me.listening_since if session is self._session else None
        if session is not None:
            self._consumed_at, since = tx.now, since or tx.now

        def remember() -> None:
            self._session, self._reported_at = session, tx.now

        tx.after_commit(remember)
        fields = {"listening_since": since, "settled_at": max(settled_at, since or 0)}
        fields["round_trip"] = self._round_trip
        troubles = tuple(each for source in self.trouble_sources for each in source())
        return tx.update(self.records, me, seen_at=tx.now, probes=(), troubles=troubles, **fields)

    def renew(
        self, tx: Transaction, session: object, may_lead: bool = True, settled_at: float = 0.0
    ) -> int | None:
        """Renews the record, and tries for the lease. Returns the epoch if this daemon leads."""
        me = self.report(tx, session, settled_at)
        epoch = me.epoch if self.leader() else tx.revision
        may_lead = may_lead and not self._is_cut_off(tx.now)
        return tx.update(self.records, me, epoch=epoch if may_lead else None).epoch

    def leader(self) -> DaemonRecord | None:
        return next((each for each in self.records.all() if each.epoch), None)

    def leads(self) -> bool:
        return bool((me := self.records.get(self.id)) and me.epoch)

    def note_probe(self, tx: Transaction, number: int) -> None:
        """Records a probe's arrival until the next renewal; the leader sees every commit."""
        me = self.records.get(self.id) or self._join(tx)
        tx.update(self.records, me, probes=(*me.probes, number), seen_at=tx.now)

    def leave(self, tx: Transaction) -> None:
        tx.delete(self.records, self.id)

    def _join(self, tx: Transaction) -> DaemonRecord:
        """Returns this daemon's record, and deletes those of the daemons that are gone."""
        me, gone_before = self.records.get(self.id), tx.now - LEASE_SECONDS
        if me:  # a long transaction keeps all from renewing, so each first gets a turn
            gone_before = min(gone_before, self._reported_at - 1)
        for other in list(self.records.all()):
            is_gone = other.seen_at < gone_before or not self.store.database.is_shared
            if is_gone and other.id != self.id:
                tx.delete(self.records, other.id)
        if me:
            return me
        # A copy of a database has the original's identity, but does not stay in its group.
        group = next((each.group for each in self.records.all()), secrets.randbits(GROUP_BITS))
        return tx.put(self.records, DaemonRecord(self.id, self._host, tx.now, group))

    def _note_loss(self, old: DaemonRecord | None, new: DaemonRecord | None) -> None:
        if old and not new and old.listening_since is not None:
            self.peer_lost_at = old.seen_at

    def _is_cut_off(self, now: float) -> bool:
        """Whether only other daemons have the broker, which a leader needs to send and probe."""
        return now - self._consumed_at > LEASE_SECONDS and any(
            each.listening_since is not None and now - each.listening_since > LEASE_SECONDS
            for each in self.records.all()
            if each.id != self.id
        )


class Term:
    """One period as the leader. Its transactions cannot commit once another daemon leads."""

    def __init__(self, membership: Membership, epoch: int) -> None:
        self.store, self.epoch, self._membership = membership.store, epoch, membership
        self.over = threading.Event()

    @contextlib.contextmanager
    def writing(self, must_win: bool = False) -> Iterator[Transaction]:
        with self.store.writing(must_win) as tx:
            self._check()
            yield tx

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self.store.reading():
            self._check()
            yield

    def _check(self) -> None:
        me = self._membership.records.get(self._membership.id)
        if me is None or me.epoch != self.epoch:
            self.over.set()
            raise LeadershipLost
