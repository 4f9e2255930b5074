from moorage.db.leadership import Membership
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage.service import audit, status
from moorage.service.audit.cache import stale_records
from moorage.service.cloud import Cloud
from moorage.service.methods import heartbeat, own_snapshot


class DaemonEndpoint:
    """The daemon"""

    def __init__(self, cloud: Cloud, membership: Membership) -> None:
        self._cloud, self._membership = cloud, membership

    def ping(self) -> str:
        """The id of the daemon that answers, once it is ready."""
        return self._membership.id

    def list_daemons(self) -> list[Json]:
        """`[{id, host, leader, consuming, seen_at}]`"""
        return status.daemons(self._membership)

    def show_status(self) -> Json:
        """`{daemons, zones, agents, tasks, stuck: [{what, why}]}`"""
        return status.status(self._cloud, self._membership)

    @own_snapshot
    def audit(self) -> list[Json]:
        """`[{rule, breach}]`, with this daemon's cache checked too."""
        store = self._cloud.store
        return stale_records(store) + store.on_snapshot(lambda: audit.breaches(self._cloud))

    @heartbeat
    def probe(self, tx: Transaction, number: int) -> None:
        """The leader's proof that heartbeats come through. Not for callers."""
        self._membership.note_probe(tx, number)
