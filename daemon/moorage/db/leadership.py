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


class LeadershipLost(Exception):
    """The term is over, so its work belongs to another daemon now."""


class Check(Record, frozen=True):
    """The leader's last periodic look at some heartbeats."""

    at: float
    interval: float
    doubt: str | None  # why silence does not count


class Daemon(Record, frozen=True):
    id: str
    host: str
    seen_at: float
    group: int = 0  # random, and shared by the daemons that work on this database together
    epoch: int | None = None  # the revision at which it became the leader
    listening_since: float | None = None  # None while it is not consuming
    last_probe: float = 0.0
    checks: dict[str, Check] = {}


class Membership:
    """This daemon's row. Renewing it also renews the lease, if this daemon holds it."""

    def __init__(self, store: Store, daemon_id: str, host: str) -> None:
        self.store, self.id, self._host = store, daemon_id, host
        self.records = store.records(tables.daemons, Daemon)
        self._session: object = None
        self._consumed_at = float("-inf")

    @property
    def group(self) -> int | None:
        me = self.records.get(self.id)
        return me.group if me else None

    def join(self, tx: Transaction) -> Daemon:
        """Gives this daemon's record, and deletes those of the daemons that are gone."""
        for other in list(self.records.all()):
            is_gone = tx.now - other.seen_at > LEASE_SECONDS or not self.store.database.is_shared
            if is_gone and other.id != self.id:
                tx.delete(self.records, other.id)
        if me := self.records.get(self.id):
            return me
        # A copy of a database has the original's identity, but does not stay in its group.
        group = next((each.group for each in self.records.all()), secrets.randbits(GROUP_BITS))
        return tx.put(self.records, Daemon(self.id, self._host, tx.now, group))

    def renew(self, tx: Transaction, session: object, may_lead: bool = True) -> int | None:
        """Gives the epoch if this daemon leads. `session` is its consumer's connection, if any."""
        me = self.join(tx)
        since = me.listening_since if session is self._session else None
        self._session = session
        if session is not None:
            self._consumed_at = tx.now
        epoch = me.epoch if self.leader() else tx.revision
        me = tx.update(
            self.records,
            me,
            seen_at=tx.now,
            epoch=epoch if may_lead and not self._is_cut_off(tx.now) else None,
            listening_since=None if session is None else since or tx.now,
        )
        return me.epoch

    def leader(self) -> Daemon | None:
        return next((each for each in self.records.all() if each.epoch), None)

    def heard_probe(self, tx: Transaction, sent_at: float) -> None:
        if (me := self.records.get(self.id)) and me.last_probe < sent_at <= tx.now:
            tx.update(self.records, me, last_probe=sent_at, seen_at=tx.now)

    def leave(self, tx: Transaction) -> None:
        tx.delete(self.records, self.id)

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
    def writing(self) -> Iterator[Transaction]:
        with self.store.writing() as tx:
            self._check()
            yield tx

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self.store.reading():
            self._check()
            yield

    def note_check(self, tx: Transaction, name: str, interval: float, doubt: str | None) -> None:
        """So that every daemon can say whether the checks go on."""
        records = self._membership.records
        me = records.by_id[self._membership.id]
        tx.update(records, me, checks=me.checks | {name: Check(tx.now, interval, doubt)})

    def _check(self) -> None:
        me = self._membership.records.get(self._membership.id)
        if me is None or me.epoch != self.epoch:
            self.over.set()
            raise LeadershipLost
