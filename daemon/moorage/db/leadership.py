"""Which daemons are alive, and which one leads."""

import contextlib
import secrets
import threading
from collections.abc import Iterator

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import Record

LEASE_SECONDS = 5.0
GROUP_BITS = 62

_UNFIT_SECONDS = 13.0  # longer than a frozen daemon can keep the others from renewing


class LeadershipLost(Exception):
    """The term is over, so its work belongs to another daemon now."""


class DaemonRecord(Record, frozen=True):
    id: str
    host: str
    seen_at: float
    group: int = 0  # random, and shared by the daemons that work on this database together
    epoch: int | None = None  # the revision at which it became the leader
    listening_since: float | None = None  # None while it is not consuming
    settled_at: float = 0.0  # it has committed every message that the broker gave it before this
    probes: tuple[int, ...] = ()  # the last few that it has applied


class Membership:
    """This daemon's row. Renewing it also renews the lease, if this daemon holds it."""

    def __init__(self, store: Store, daemon_id: str, host: str) -> None:
        self.store, self.id, self._host = store, daemon_id, host
        self.records = store.records(tables.daemons, DaemonRecord)
        self._session: object = None
        self._consumed_at = self._reported_at = float("-inf")
        self.peer_lost_at: float | None = None  # when a daemon that has since gone was last seen
        self.records.observe(self._note_loss)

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
        """Gives the reason if this daemon should hold no message. Any thread may call it."""
        is_late = self.store.clock() - self._reported_at > _UNFIT_SECONDS
        return self.store.unfit or (f"no commit in {_UNFIT_SECONDS:g} s" if is_late else None)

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
        return tx.update(self.records, me, seen_at=tx.now, probes=(), **fields)

    def renew(
        self, tx: Transaction, session: object, may_lead: bool = True, settled_at: float = 0.0
    ) -> int | None:
        """Like `report`, but also takes or keeps the lease if it can, and then gives the epoch."""
        me = self.report(tx, session, settled_at)
        epoch = me.epoch if self.leader() else tx.revision
        may_lead = may_lead and not self._is_cut_off(tx.now)
        return tx.update(self.records, me, epoch=epoch if may_lead else None).epoch

    def leader(self) -> DaemonRecord | None:
        return next((each for each in self.records.all() if each.epoch), None)

    def leads(self) -> bool:
        return bool((me := self.records.get(self.id)) and me.epoch)

    def note_probe(self, tx: Transaction, number: int) -> None:
        """The leader sees each commit, so a number need only stay until the next renewal."""
        me = self.records.get(self.id) or self._join(tx)
        tx.update(self.records, me, probes=(*me.probes, number), seen_at=tx.now)

    def leave(self, tx: Transaction) -> None:
        tx.delete(self.records, self.id)

    def _join(self, tx: Transaction) -> DaemonRecord:
        """Gives this daemon's record, and deletes those of the daemons that are gone."""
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
        """Without the broker a leader can neither send nor probe, so another should lead."""
        return now - self._consumed_at > LEASE_SECONDS and any(
            each.listening_since is not None and now - each.listening_since > LEASE_SECONDS
            for each in self.records.all()
            if each.id != self.id
        )


class Term:
    """One spell as the leader. Work done in its name cannot commit once another daemon leads."""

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
