"""Shares the claims on cells and devices through moorage's database, with other and later daemons.

A request chooses first, and then stores its claims. If another daemon has meanwhile stored one for
the same node, the request chooses again with that claim in view.
"""

import threading
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.db import tables
from moorage.db.collection import Records
from moorage.db.store import Store, retried_on_conflict
from moorage.db.transaction import Transaction
from moorage.openstack.nova.topology.claims import LIFETIME_SECONDS, TopologyClaim, TopologyClaims

WAIT_SECONDS = 2.0  # the most that one request waits for the database

_POLL_SECONDS = 1.0
_ALLOCATION_SECONDS = 10.0  # another daemon has claimed in Placement by then
_SHOWN_SECONDS = 3600  # for how long `status` tells of a request that could not wait

_Changes = dict[str, TopologyClaim | None]  # by server; None takes a claim back


class SharedClaims:
    """Makes this daemon's claims, and learns those of the others. It takes the caches' lock."""

    def __init__(self, claims: TopologyClaims, lock: threading.RLock) -> None:
        self._claims, self._changed = claims, threading.Condition(lock)
        self._database: tuple[Store, Records[TopologyClaim]] | None = None
        self._seen: dict[str, TopologyClaim] = {}  # the records, as of the last exchange
        self._unsent = _Changes()
        self._awaited, self._contested = set[str](), set[str]()
        self._has_work, self._failures = threading.Event(), 0
        self._unconfirmed, self._unconfirmed_at = 0, float("-inf")

    def attach(self, store: Store) -> None:
        self._database = store, store.records(tables.topology_claims, TopologyClaim)

    def make(self, claims: Sequence[TopologyClaim]) -> None:
        """Counts new claims at once. The caller must then `confirm` them."""
        with self._changed:
            for claim in claims:
                self._claims.add(claim)
            self._awaited.update(claim.id for claim in claims)
            self._send({claim.id: claim for claim in claims})

    def withdraw(self, uuids: Sequence[str]) -> None:
        with self._changed:
            held = [uuid for uuid in uuids if uuid in self._claims]
            for uuid in held:
                self._claims.drop(uuid)
            self._send(dict.fromkeys(held))

    def confirm(self, uuids: Sequence[str], seconds: float) -> bool:
        """Waits until the claims are stored. Returns False if the request must choose again."""
        with self._changed:
            own, failures = self._awaited.intersection(uuids), self._failures
            self._changed.wait_for(
                lambda: own.isdisjoint(self._unsent) or self._failures > failures, seconds
            )
            self._awaited -= own
            if not own.isdisjoint(self._contested):
                self._contested -= own
                return False
            if not own.isdisjoint(self._unsent):
                self._unconfirmed, self._unconfirmed_at = self._unconfirmed + 1, time.monotonic()
            return True

    def run(self, stop: threading.Event) -> None:
        """Exchanges claims as they change. It starts once the database's schema is checked."""
        self.exchange()
        while not stop.is_set():
            self._has_work.wait(_POLL_SECONDS)
            self._has_work.clear()
            if self._unsent or len(self._claims):
                self.exchange()

    def exchange(self) -> None:
        try:
            self._exchange()
        except Exception:
            with self._changed:
                self._failures += 1
                self._changed.notify_all()
            raise

    def troubles(self) -> Iterator[tuple[str, str]]:
        if (age := time.monotonic() - self._unconfirmed_at) < _SHOWN_SECONDS:
            yield (
                "claims on cells and devices",
                f"moorage's database did not store them in time for {self._unconfirmed} requests, "
                f"the last {age // 60:.0f} min ago. Those were decided on this daemon's own claims",
            )

    def _send(self, changes: _Changes) -> None:
        if changes and self._database:
            self._unsent |= changes
            self._has_work.set()

    @retried_on_conflict
    def _exchange(self) -> None:
        assert self._database is not None
        store, records = self._database
        with store.writing() as tx, self._changed:  # the lock is released before the commit
            self._learn(tx, records)
            sent = dict(self._unsent)
            for uuid, claim in sent.items():
                if claim and uuid in self._claims:
                    tx.put(records, replace(claim, stored_at=tx.now))
                elif records.get(uuid):
                    tx.delete(records, uuid)
            stored = dict(records.by_id)
        with self._changed:
            self._seen = stored
            self._unsent = {
                u: c for u, c in self._unsent.items() if u not in sent or sent[u] is not c
            }
            self._changed.notify_all()

    def _learn(self, tx: Transaction, records: Records[TopologyClaim]) -> None:
        """Takes in the other daemons' changes, and withholds the new claims that they affect."""
        for claim in [each for each in records.all() if tx.now - each.stored_at > LIFETIME_SECONDS]:
            tx.delete(records, claim.id)
        for uuid in self._seen.keys() - records.by_id.keys() - self._unsent.keys():
            self._claims.drop(uuid)
        news = [c for c in records.all() if self._seen.get(c.id) != c and c.id not in self._unsent]
        self._seen = dict(records.by_id)
        for claim in news:
            age = tx.now - claim.stored_at
            self._claims.add(claim, age, _ALLOCATION_SECONDS - age)
        nodes = {claim.node_uuid for claim in news}
        for uuid in self._awaited:
            if (own := self._unsent.get(uuid)) and own.node_uuid in nodes:
                self._contested.add(uuid)
                self._unsent[uuid] = None
